// Cooperative groups, and the atomics and barriers of CUDA's standard library.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cassert>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/semaphore>

namespace cg = cooperative_groups;

// <<<1, 128>>>
extern "C" __global__ void tiles() {
    const auto block = cg::this_thread_block();
    const int t = block.thread_rank();
    const auto eight = cg::tiled_partition<8>(block);
    assert(cg::reduce(eight, t, cg::plus<int>()) == t / 8 * 64 + 28);
    assert(cg::inclusive_scan(eight, 0.5f) == 0.5f * (t % 8 + 1));
    assert(eight.shfl(t, 3) == t / 8 * 8 + 3 && eight.ballot(t % 2) == 0xaa);

    // Wider than a warp, so it works through reserved shared memory.
    const auto wide = cg::tiled_partition<64>(block);
    assert(cg::reduce(wide, t, cg::greater<int>()) == t / 64 * 64 + 63);
    wide.sync();

    const auto alike = cg::labeled_partition(cg::tiled_partition<32>(block), t % 4);
    assert(alike.size() == 8 && alike.thread_rank() == t % 32 / 4);
}

__device__ int taken;

// <<<1, 64>>>
extern "C" __global__ void coalesced() {
    __shared__ int owners[22];
    if (threadIdx.x % 3 == 0) {
        const auto active = cg::coalesced_threads();
        int first;
        if (active.thread_rank() == 0) first = atomicAdd(&taken, active.size());
        owners[active.shfl(first, 0) + active.thread_rank()] = threadIdx.x;
        assert(cg::reduce(active, 1, cg::plus<int>()) == active.size());
    }
    __syncthreads();
    int sum = 0;
    for (int owner : owners) sum += owner;
    assert(taken == 22 && sum == 3 * 21 * 11);
}

__device__ int ring[2][6];

// <<<6, 40>>>
extern "C" __global__ void whole_grid() {
    const auto grid = cg::this_grid();
    for (int step = 0; step < 3; step++) {
        if (threadIdx.x == 39) ring[step % 2][blockIdx.x] = step + blockIdx.x;
        grid.sync();
        assert(ring[step % 2][(blockIdx.x + 1) % 6] == step + (blockIdx.x + 1) % 6);
    }
}

__device__ cuda::atomic<int, cuda::thread_scope_device> published;
__device__ cuda::atomic<unsigned char, cuda::thread_scope_system> small;
__device__ cuda::binary_semaphore<cuda::thread_scope_device> semaphore{1};
__device__ int message, guarded;

// <<<3, 4>>>
extern "C" __global__ void standard_atomics() {
    small.fetch_add(30);
    semaphore.acquire();
    const bool last = ++guarded == 12;
    semaphore.release();
    if (last) {
        message = 42;
        published.store(1, cuda::memory_order_release);
        published.notify_all();
    }
    published.wait(0, cuda::memory_order_acquire);
    assert(message == 42 && small.load() == 360 % 256);
}

__device__ int4 rows[2][16];

// <<<1, 64>>>
extern "C" __global__ void standard_barrier() {
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ int4 copy[16];
    const auto block = cg::this_thread_block();
    const int t = threadIdx.x;
    if (t == 0) init(&barrier, 64);
    block.sync();
    for (int step = 0; step < 2; step++) {
        reinterpret_cast<int*>(rows[step])[t] = t + step;
        barrier.wait(barrier.arrive());
        cg::memcpy_async(block, copy, rows[step], sizeof copy);
        cg::wait(block);
        assert(reinterpret_cast<int*>(copy)[63 - t] == 63 - t + step);
        barrier.arrive_and_wait();
    }
}
