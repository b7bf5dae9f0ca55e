// Racy kernels and their mended twins. kernels.rs gives each its grid.

#include <nvshmem_rs.cuh>

using namespace nvshmem_rs;

#define CASE(name) \
    extern "C" __global__ void name(Span<unsigned> data, SignalSpan signals, bool mended)

constexpr int A = 0, B = 1;

__device__ void await_flag(volatile unsigned* flag) {
    while (*flag == 0) {
    }
}

CASE(block_barrier) {
    __shared__ unsigned cells[64];
    cells[threadIdx.x] = threadIdx.x;  // race block_barrier: a barrier of the block
    if (mended) __syncthreads();
    data[threadIdx.x] = cells[threadIdx.x ^ 32];  // race block_barrier
}

CASE(warp_barrier) {
    data[threadIdx.x] = 1;  // race warp_barrier: the warp
    if (mended) __syncwarp();
    data[64 + threadIdx.x] = data[threadIdx.x ^ 1];  // race warp_barrier
}

CASE(half_a_warp_meets) {
    data[threadIdx.x] = 1;  // race half_a_warp_meets: the warp
    __syncwarp(mended ? ~0u : 0xffffu << (threadIdx.x & 16));
    data[64 + threadIdx.x] = data[threadIdx.x ^ 16];  // race half_a_warp_meets
}

CASE(named_barrier) {
    if (threadIdx.x == 0) data[0] = 1;  // race named_barrier: a barrier of the block
    asm volatile("bar.sync %0, %1;" ::"r"(mended ? 1 : 1 + threadIdx.x / 32), "r"(mended ? 64 : 32));
    if (threadIdx.x == 32) data[1] = data[0];  // race named_barrier
}

// Neighbouring bytes are no race.
CASE(blocks_share_a_byte) {
    char* const bytes = reinterpret_cast<char*>(data.data());
    bytes[mended ? blockIdx.x : 0] = 1;  // race blocks_share_a_byte: the two blocks
}

CASE(fence_is_too_narrow) {
    if (blockIdx.x == 0) {
        data[0] = 1;  // race fence_is_too_narrow: `__threadfence()` between
        mended ? __threadfence() : __threadfence_block();
        atomicExch(&data[1], 1);
    } else {
        await_flag(&data[1]);
        __threadfence();
        data[2] = data[0];  // race fence_is_too_narrow
    }
}

CASE(reader_has_no_fence) {
    if (blockIdx.x == 0) {
        data[0] = 1;  // race reader_has_no_fence: a fence in the reader
        __threadfence();
        atomicExch(&data[1], 1);
    } else {
        await_flag(&data[1]);
        if (mended) __threadfence();
        data[2] = data[0];  // race reader_has_no_fence
    }
}

CASE(fence_stops_at_the_gpu) {
    if (my_pe() == A) {
        unsigned* const theirs = data.at(B).peer_pointer();
        theirs[0] = 1;  // race fence_stops_at_the_gpu: `__threadfence_system()`
        mended ? __threadfence_system() : __threadfence();
        signal(signals.at(B), 0, Update::set(1));
    } else if (my_pe() == B) {
        wait_signal(signals, 0, Compare::Ge, 1);
        data[1] = data[0];  // race fence_stops_at_the_gpu
    }
}

CASE(atomics_are_too_narrow) {
    if (mended) {
        atomicAdd(&data[0], 1);
    } else {
        atomicAdd_block(&data[0], 1);  // race atomics_are_too_narrow: whose scope holds both
    }
}

CASE(cuda_meets_the_network) {
    if (my_pe() == A || mended) {
        atomic_add(data.at(B), 0, 1);  // race cuda_meets_the_network: NVSHMEM's atomics for both
    } else if (my_pe() == B) {
        atomicAdd_system(&data[0], 1);  // race cuda_meets_the_network
    }
}

CASE(put_needs_a_fence) {
    if (my_pe() == A) {
        put<Warp>(data.slice(0, 32).at(B), data.slice(32, 32));  // race put_needs_a_fence: `fence`
        if (threadIdx.x != 5) return;
        if (mended) fence();
        signal(signals.at(B), 0, Update::add(1));
    } else if (my_pe() == B) {
        wait_signal(signals, 0, Compare::Ge, 1);
        data[64 + threadIdx.x] = data[threadIdx.x];  // race put_needs_a_fence
    }
}

// A quiet covers the puts of those threads only that its own has synchronised with.
CASE(quiet_comes_early) {
    if (my_pe() == A) {
        put_value(data.at(B), threadIdx.x, 1);  // race quiet_comes_early: `quiet`
        if (mended) __syncthreads();
        if (threadIdx.x == 0) quiet();
        __syncthreads();
        if (threadIdx.x == 0) signal(signals.at(B), 0, Update::set(1));
    } else if (my_pe() == B && threadIdx.x == 0) {
        wait_signal(signals, 0, Compare::Ge, 1);
        data[64] = data[40];  // race quiet_comes_early
    }
}

CASE(one_thread_waits) {
    const Span<unsigned> inbox = data.slice(0, 64), from = data.slice(64, 64);
    const Update sent = Update::set(1);
    if (my_pe() == A) {
        put_signal<Block>(inbox.at(B), from, signals, 0, sent);  // race one_thread_waits: a wait
    } else if (my_pe() == B) {
        if (threadIdx.x == 0) wait_signal(signals, 0, Compare::Ge, 1);
        if (mended) __syncthreads();
        data[128 + threadIdx.x] = inbox[threadIdx.x];  // race one_thread_waits
    }
}

// The receiver takes the first block's put to be the first to arrive.
CASE(blocks_share_a_counter) {
    const Span<unsigned> part = data.slice(4 * blockIdx.x, 4), from = data.slice(64, 4);
    const Update one = Update::add(1);
    if (my_pe() == A) {
        put_signal_nbi<Thread>(part.at(B), from, signals, 0, one);  // race blocks_share_a_counter
    } else if (my_pe() == B && blockIdx.x == 0) {
        wait_signal(signals, 0, Compare::Ge, mended ? gridDim.x : 1);
        data[128] = part[0];  // race blocks_share_a_counter: share a signal
    }
}

CASE(sync_in_a_kernel) {
    put_value(data.at(next_pe()), threadIdx.x, 1);  // race sync_in_a_kernel: in place of a `sync`
    mended ? barrier_all<Block>() : sync_all<Block>();
    data[64 + threadIdx.x] = data[threadIdx.x];  // race sync_in_a_kernel
}

__device__ __noinline__ void overwrite(unsigned* cell) {
    *cell = 1;  // race through_a_pointer: `quiet`
}

__device__ __noinline__ void complete_and_overwrite(unsigned* cell) {
    quiet();
    overwrite(cell);
}

CASE(through_a_pointer) {
    void (*volatile next)(unsigned*) = mended ? complete_and_overwrite : overwrite;
    put_nbi<Thread>(data.slice(4, 4).at(next_pe()), data.slice(0, 4));  // race through_a_pointer
    next(&data[3]);
}

// The end of a kernel completes no put.
CASE(kernel_ends) {
    put_nbi<Thread>(data.slice(4, 4).at(next_pe()), data.slice(0, 4));  // race kernel_ends: `quiet`
    if (mended) quiet();
}

CASE(copy_meets_a_kernel) {
    data[threadIdx.x] = 1;  // race copy_meets_a_kernel: an event
}

// Right only if all blocks are resident at once.
extern "C" __global__ void meet_everyone(unsigned* arrivals) {
    if (threadIdx.x == 0) {
        atomicAdd(arrivals, 1);
        while (*static_cast<volatile unsigned*>(arrivals) < gridDim.x) {
        }
    }
    __syncthreads();
}

extern "C" __global__ void wait_for_nobody(SignalSpan signals) {
    wait_signal(signals, 1, Compare::Eq, 7);
}
