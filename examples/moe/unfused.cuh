// The layer's kernels for an uneven exchange, which moves the tokens between them.
#pragma once

#include "arithmetic.cuh"

// One block sorts the choices by their experts' PEs.
extern "C" __global__ void sort_choices(Span<unsigned> counts, Span<unsigned> tokens,
                                        Span<int16_t> experts, Span<unsigned> places,
                                        Span<const Route> routes) {
    // No more PEs than that have an expert.
    __shared__ unsigned next[EXPERTS];
    const unsigned pes = counts.size();
    const auto each_choice = [&](auto visit) {
        __syncthreads();
        for (unsigned choice = threadIdx.x; choice < places.size(); choice += blockDim.x) {
            const int expert = routes[choice / TOP_K].experts[choice % TOP_K];
            if (expert >= 0) visit(choice, expert, atomicAdd(&next[expert % pes], 1));
        }
        __syncthreads();
    };
    for (unsigned pe = threadIdx.x; pe < EXPERTS; pe += blockDim.x) next[pe] = 0;
    each_choice([](unsigned, int, unsigned) {});
    for (unsigned pe = 0, start = 0; threadIdx.x == 0 && pe < min(pes, EXPERTS); ++pe) {
        counts[pe] = next[pe];
        next[pe] = start;
        start += counts[pe];
    }
    each_choice([&](unsigned choice, int expert, unsigned place) {
        tokens[place] = choice / TOP_K;
        experts[place] = expert;
        places[choice] = place;
    });
}

// A block for each token.
extern "C" __global__ void __launch_bounds__(THREADS)
    quantise_tokens(Span<Message> outbox, Span<const Bf16Pack> tokens) {
    quantise_token(outbox[blockIdx.x], tokens.slice(blockIdx.x * PACKS, PACKS));
}

extern "C" __global__ void __launch_bounds__(THREADS)
    run_received(Span<Bf16Pack> results, Span<const Message> inbox, Span<const int16_t> experts,
                 Span<const unsigned> total) {
    for (size_t row = blockIdx.x; row < total[0]; row += gridDim.x) {
        ExpertInput(inbox[row]).apply(experts[row], &results[row * PACKS]);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    combine_returned(Span<Bf16Pack> output, Span<const Bf16Pack> results, Span<const unsigned> places,
                     Span<const Route> routes) {
    sum_results(output, results, routes, [&](unsigned choice) { return places[choice]; });
}
