// What the blocks of a direct collective share: the greeting, the members' slots and the flags.
#pragma once

#include "greeting.cuh"

namespace nvshmem_rs::shim {

// Thread `i` of a block deals with rank `i`. Every thread calls each method that is not `const`.
class Meeting {
public:
    NVSHMEM_RS_INLINE explicit Meeting(const DirectCollective& launch)
        : launch(launch), greeter_(launch.greeting, partner(launch), partner(launch)) {
        const bool is_first_warp = threadIdx.x < MAX_DIRECT_MEMBERS;
        if (is_first_warp) {
            if (launch.greeting.fence && blockIdx.x == 0) fence_system();
            is_open_ = __all_sync(~0u, !Greeter::is_broken(launch.greeting));
            if (launch.greets && is_open_ && blockIdx.x == 0) greeter_.greet();
            counts()[0][threadIdx.x] = greeter_.sent + launch.greets;
            counts()[1][threadIdx.x] = greeter_.received + launch.greets;
        }
    }

    // Whether the sequence is still in use. The slots are known from here on.
    NVSHMEM_RS_INLINE bool is_open() { return __syncthreads_and(is_open_); }

    // Waits for every member's greeting, and says whether all have made this call.
    NVSHMEM_RS_INLINE bool is_agreed() {
        if (launch.greets && is_open_ && threadIdx.x < MAX_DIRECT_MEMBERS) {
            is_open_ = all_agree(greeter_, blockIdx.x == 0);
        }
        return is_open();
    }

    // Shows this block's writes to the block of that number on every member, and sees theirs.
    NVSHMEM_RS_INLINE void exchange(unsigned phase, unsigned block) {
        __syncthreads();
        const unsigned rank = threadIdx.x;
        if (rank < launch.size && rank != launch.rank) {
            const auto flag = [&](uint64_t slot) { return reinterpret_cast<uint64_t*>(slot) + block; };
            store_release(flag(our_slot_at(rank)), 2 * counts()[0][rank] + phase);
            while (load_acquire(flag(slot_of(rank))) < 2 * counts()[1][rank] + phase) {}
        }
        __syncthreads();
    }

    // Where this member writes for `rank`, and where it reads what `rank` wrote.
    NVSHMEM_RS_INLINE uint64_t outbox(unsigned rank) const {
        return our_slot_at(rank) + launch.area + counts()[0][rank] % 2 * launch.area_bytes;
    }
    NVSHMEM_RS_INLINE uint64_t inbox(unsigned rank) const {
        return slot_of(rank) + launch.area + counts()[1][rank] % 2 * launch.area_bytes;
    }

    // Has the last block to get here count the greetings.
    NVSHMEM_RS_INLINE void close() {
        if (!launch.greets || threadIdx.x >= MAX_DIRECT_MEMBERS) return;
        bool is_last = gridDim.x == 1;
        __syncwarp();
        if (!is_last && threadIdx.x == 0) is_last = counts_out(Greeter::state(launch.greeting).blocks);
        __syncwarp();
        if (__any_sync(~0u, is_last)) greeter_.save();
    }

    const DirectCollective& launch;

private:
    static NVSHMEM_RS_INLINE int partner(const DirectCollective& launch) {
        return threadIdx.x < launch.size ? launch.members[threadIdx.x].pe : launch.greeting.pe;
    }

    // Of the greetings to each rank and from it, with this call's.
    static NVSHMEM_RS_INLINE uint64_t (&counts())[2][MAX_DIRECT_MEMBERS] {
        __shared__ uint64_t counts[2][MAX_DIRECT_MEMBERS];
        return counts;
    }

    NVSHMEM_RS_INLINE uint64_t slot_of(unsigned rank) const {
        return launch.slots + launch.members[rank].slot * launch.slot_bytes;
    }
    NVSHMEM_RS_INLINE uint64_t our_slot_at(unsigned rank) const {
        return slot_of(launch.rank) + launch.members[rank].offset;
    }

    Greeter greeter_;
    bool is_open_ = true;
};

// Calls `use(rank, load(rank))` for each bit of `ranks`, in order. `N` loads are in flight at once.
template <unsigned N, class Load, class Use>
NVSHMEM_RS_INLINE void for_ranks(uint32_t ranks, Load load, Use use) {
    while (ranks != 0) {
        decltype(load(0u)) values[N];
        uint32_t ahead = ranks;
#pragma unroll
        for (unsigned i = 0; i < N && ahead != 0; ++i, ahead &= ahead - 1) {
            values[i] = load(__ffs(ahead) - 1);
        }
#pragma unroll
        for (unsigned i = 0; i < N && ranks != 0; ++i, ranks &= ranks - 1) {
            use(__ffs(ranks) - 1, values[i]);
        }
    }
}

// Calls `visit(rank)` for each bit of `ranks`. It begins after `first`, so that members do not all
// turn to the same peer.
template <class Visit>
NVSHMEM_RS_INLINE void round_ranks(uint32_t ranks, unsigned first, Visit visit) {
    for (uint32_t left = __funnelshift_r(ranks, ranks, first + 1); left != 0; left &= left - 1) {
        visit((__ffs(left) + first) % 32);
    }
}

NVSHMEM_RS_INLINE uint32_t all_ranks(const DirectCollective& launch) {
    return ~0u >> (32 - launch.size);
}

}  // namespace nvshmem_rs::shim

// Two blocks fit a multiprocessor, which the host counts on.
#define NVSHMEM_RS_DIRECT(name)                                                            \
    extern "C" __global__ void __launch_bounds__(nvshmem_rs::shim::DIRECT_THREADS, 2)      \
        nvshmem_rs_##name(const __grid_constant__ nvshmem_rs::shim::DirectCollective launch)
