// One step of a mixture-of-experts layer: `dispatch`, `run_experts` and `combine`, back to back.
//
// Expert `e` lives on PE `e % n_pes()`. The first two kernels end only when every PE's puts have
// arrived, so each kernel finds its input complete, and no buffer is overwritten while in use.

#include "arithmetic.cuh"
#include "unfused.cuh"

// What `complete_exchange` keeps between launches, so that a graph can replay them.
struct Progress {
    uint64_t exchanges;
    unsigned finished_blocks;
};

// Whether every other block of the grid has already been here.
__device__ bool is_last_block(Progress& progress) {
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicInc(&progress.finished_blocks, gridDim.x - 1) == gridDim.x - 1;
        __threadfence();
    }
    return __syncthreads_or(last);
}

// Tells every PE that this grid's puts are complete, and waits to hear the same from each. Only the
// last block calls it, so PEs that share a GPU never fill it with waiting blocks.
__device__ void complete_exchange(Progress& progress, SignalSpan arrived) {
    __syncthreads();
    if (threadIdx.x == 0) {
        ++progress.exchanges;
        quiet();
    }
    __syncthreads();
    const uint64_t exchange = progress.exchanges;
    for (int pe = threadIdx.x; pe < n_pes(); pe += THREADS) {
        signal(arrived.at(pe), my_pe(), Update::set(exchange));
    }
    for (int pe = threadIdx.x; pe < n_pes(); pe += THREADS) {
        wait_signal(arrived, pe, Compare::Ge, exchange);
    }
}

// Sends each token to its experts, with a block for each token. `inbox` has a slot for every token
// of the job for each of this PE's experts, and `claimed` counts the slots that each has given out.
extern "C" __global__ void __launch_bounds__(THREADS)
    dispatch(Span<const Bf16Pack> tokens, Span<const Route> routes, Span<Message> outbox,
             Span<Message> inbox, Span<unsigned> claimed, Span<Progress> progress,
             SignalSpan arrived) {
    const unsigned token = blockIdx.x;
    Message& message = outbox[token];

    // The slots are claimed first, so that the other warps work during the round trip.
    __shared__ unsigned slots[TOP_K];
    if (threadIdx.x < TOP_K) {
        const int expert = message.experts[threadIdx.x] = routes[token].experts[threadIdx.x];
        if (expert >= 0) {
            const unsigned local = expert / n_pes();
            const unsigned slot = atomic_fetch_add(claimed.at(expert % n_pes()), local, 1);
            slots[threadIdx.x] = local * n_pes() * gridDim.x + slot;
        }
    }
    if (threadIdx.x == 0) {
        message.pe = my_pe();
        message.token = token;
    }

    quantise_token(message, tokens.slice(token * PACKS, PACKS));
    __syncthreads();

    for (unsigned k = threadIdx.x / 32; k < TOP_K; k += THREADS / 32) {
        const int expert = routes[token].experts[k];
        if (expert < 0) continue;
        put_nbi<Warp>(inbox.slice(slots[k], 1).at(expert % n_pes()), outbox.slice(token, 1));
    }

    if (is_last_block(progress[0])) complete_exchange(progress[0], arrived);
}

// Applies an expert to one message, and returns the result to where the token came from: by storing
// it there if this GPU maps that PE, and otherwise by a put from `staging`.
__device__ __forceinline__ void serve(int expert, const Message& message, Span<Bf16Pack> staging,
                                      Span<Bf16Pack> results, bool always_put) {
    const ExpertInput input(message);
    unsigned place = message.token * TOP_K;
    for (unsigned k = 1; k < TOP_K; ++k) place += message.experts[k] == expert ? k : 0;
    const Remote<Bf16Pack> home = results.slice(place * PACKS, PACKS).at(message.pe);
    Bf16Pack* const mapped = always_put ? nullptr : home.peer_pointer();
    input.apply(expert, mapped ? mapped : staging.data());
    if (!mapped) put<Block>(home, staging);
}

// Serves every message in `inbox`. The blocks take them in turn, however unevenly they are spread
// over the experts. `staging` has a token's room for each block.
extern "C" __global__ void __launch_bounds__(THREADS)
    run_experts(Span<const Message> inbox, Span<unsigned> claimed, Span<Bf16Pack> staging,
                Span<Bf16Pack> results, Span<Progress> progress, SignalSpan arrived,
                bool always_put) {
    const unsigned slots = unsigned(inbox.size()) / unsigned(claimed.size());
    unsigned turn = blockIdx.x;
    for (unsigned first = 0; first < claimed.size(); first += 32) {
        // Each lane learns where one expert's messages start and end.
        const unsigned count = first + Warp::rank() < claimed.size() ? claimed[first + Warp::rank()] : 0;
        unsigned end = count;
        for (unsigned step = 1; step < 32; step *= 2) {
            const unsigned below = __shfl_up_sync(~0u, end, step);
            if (Warp::rank() >= step) end += below;
        }
        const unsigned total = __shfl_sync(~0u, end, 31);
        for (; turn < total; turn += gridDim.x) {
            const unsigned lane = __popc(__ballot_sync(~0u, end <= turn)), local = first + lane;
            const unsigned slot = turn - __shfl_sync(~0u, end - count, lane);
            serve(local * n_pes() + my_pe(), inbox[local * slots + slot],
                  staging.slice(blockIdx.x * PACKS, PACKS), results, always_put);
        }
        turn -= total;
    }

    if (is_last_block(progress[0])) {
        for (unsigned i = threadIdx.x; i < claimed.size(); i += THREADS) claimed[i] = 0;
        complete_exchange(progress[0], arrived);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    combine(Span<Bf16Pack> output, Span<const Bf16Pack> results, Span<const Route> routes) {
    sum_results(output, results, routes, [](unsigned choice) { return choice; });
}
