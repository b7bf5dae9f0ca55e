// What the blocks of a direct collective share: the greeting, the members' slots and the flags.
#pragma once

#include "greeting.cuh"

namespace nvshmem_rs::shim {

// Thread `i` of a block deals with rank `i`. Every thread calls each method that is not `const`.
class Meeting {
public:
    NVSHMEM_RS_INLINE explicit Meeting(const DirectCollective& launch)
        : launch_(launch),
          partner_(launch.members[threadIdx.x < launch.size ? threadIdx.x : launch.rank]),
          greeter_(launch.greeting, partner_.pe, partner_.pe, &partner_.offset) {
        if (threadIdx.x >= MAX_DIRECT_MEMBERS) return;
        is_open_ = __all_sync(~0u, !Greeter::is_broken(launch.greeting));
        if (!launch.greets || !is_open_ || blockIdx.x != 0) return;
        if (launch.greeting.fence) fence_system();
        greeter_.greet();
    }

    // Whether the sequence is still in use.
    NVSHMEM_RS_INLINE bool is_open() { return __syncthreads_and(is_open_); }

    // Waits for every member's greeting, and says whether all have made this call.
    NVSHMEM_RS_INLINE bool is_agreed() {
        if (!launch_.greets) return is_open();
        if (is_open_ && threadIdx.x < MAX_DIRECT_MEMBERS) is_open_ = all_agree(greeter_, blockIdx.x == 0);
        const bool agreed = is_open();
        // The block has used its counts. Nothing waits for the answer until `close`.
        if (threadIdx.x == 0 && gridDim.x > 1) {
            earlier_blocks_ = atomicInc(&Greeter::state(launch_.greeting).blocks, gridDim.x - 1);
        }
        return agreed;
    }

    // Shows this block's writes to the block of that number on every member, and sees theirs.
    NVSHMEM_RS_INLINE void exchange(unsigned phase, unsigned block) {
        __syncthreads();
        if (threadIdx.x < launch_.size && threadIdx.x != launch_.rank) {
            const auto flag = [&](uint64_t slot) { return reinterpret_cast<uint64_t*>(slot) + block; };
            store_release(flag(our_slot_there()), 2 * sent() + phase);
            while (load_acquire(flag(slot_of(partner_))) < 2 * received() + phase) {}
        }
        __syncthreads();
    }

    // Where this member writes for the thread's rank, and where it reads what that one wrote.
    NVSHMEM_RS_INLINE uint64_t outbox() const { return our_slot_there() + area(sent()); }
    NVSHMEM_RS_INLINE uint64_t inbox() const { return slot_of(partner_) + area(received()); }

    // Has the last block that was agreed count the greetings.
    NVSHMEM_RS_INLINE void close() {
        if (!launch_.greets || threadIdx.x >= MAX_DIRECT_MEMBERS) return;
        if (__shfl_sync(~0u, earlier_blocks_, 0) == gridDim.x - 1) greeter_.save();
    }

private:
    // The greetings to the thread's rank and from it, with this call's.
    NVSHMEM_RS_INLINE uint64_t sent() const { return greeter_.sent + launch_.greets; }
    NVSHMEM_RS_INLINE uint64_t received() const { return greeter_.received + launch_.greets; }

    NVSHMEM_RS_INLINE uint32_t area(uint64_t count) const {
        return launch_.area + count % 2 * launch_.area_bytes;
    }
    NVSHMEM_RS_INLINE uint64_t slot_of(const Member& member) const {
        return launch_.slots + member.slot * launch_.slot_bytes;
    }
    NVSHMEM_RS_INLINE uint64_t our_slot_there() const {
        return slot_of(launch_.members[launch_.rank]) + partner_.offset;
    }

    const DirectCollective& launch_;
    const Member partner_;
    Greeter greeter_;
    bool is_open_ = true;
    unsigned earlier_blocks_ = 0;
};

// Calls `visit(i)` for each `i` below `count`, which is at most `N`, with constant indices.
template <unsigned N, class Visit>
NVSHMEM_RS_INLINE void unrolled(unsigned count, Visit visit) {
#pragma unroll
    for (unsigned i = 0; i < N; ++i) {
        if (i < count) visit(i);
    }
}

}  // namespace nvshmem_rs::shim

// A block takes at most half a multiprocessor's registers, which the host counts on.
#define NVSHMEM_RS_DIRECT(name, threads)                                     \
    extern "C" __global__ void __launch_bounds__(nvshmem_rs::shim::threads, 2) \
        nvshmem_rs_##name(const __grid_constant__ nvshmem_rs::shim::DirectCollective launch)
