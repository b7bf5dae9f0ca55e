// What threads do together: shapes, shared memory, barriers, warps and atomics.
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline_primitives.h>

#include <cassert>

constexpr unsigned ALL = ~0u;

__device__ unsigned visits[12][105];

// <<<3x2x2, 5x7x3>>>
extern "C" __global__ void shapes() {
    assert(gridDim.x == 3 && gridDim.z == 2 && blockDim.y == 7 && blockDim.z == 3);
    const unsigned t = threadIdx.x + 5 * (threadIdx.y + 7 * threadIdx.z);
    visits[blockIdx.x + 3 * (blockIdx.y + 2 * blockIdx.z)][t]++;
    unsigned lane, below, above;
    asm("mov.u32 %0, %%laneid; mov.u32 %1, %%lanemask_lt; mov.u32 %2, %%lanemask_ge;"
        : "=r"(lane), "=r"(below), "=r"(above));
    assert(lane == t % 32 && below == (1u << lane) - 1 && above == ~below);
}

// <<<12, 105>>>
extern "C" __global__ void every_thread_ran_once() { assert(visits[blockIdx.x][threadIdx.x] == 1); }

extern __shared__ double dynamic[];
__shared__ char odd[3];

__device__ __noinline__ int reversed(int value) {
    __shared__ int values[96];
    values[threadIdx.x] = value;
    __syncthreads();
    return values[95 - threadIdx.x];
}

// <<<3, 96, 768>>>
extern "C" __global__ void shared_memory() {
    const int t = threadIdx.x;
    dynamic[t] = t + 0.5;
    if (t < 3) odd[t] = t + 1;
    assert(reversed(t + blockIdx.x) == 95 - t + blockIdx.x);
    assert(dynamic[(t + 40) % 96] == (t + 40) % 96 + 0.5 && odd[t % 3] == t % 3 + 1);
    unsigned size;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(size));
    assert(size == 768);
}

// <<<2, 100>>>
extern "C" __global__ void barriers_reduce() {
    const int t = threadIdx.x;
    assert(__syncthreads_count(t % 3 == 0) == 34);
    assert(__syncthreads_and(t < 100) && !__syncthreads_and(t != 99));
    assert(__syncthreads_or(t == 70) && !__syncthreads_or(t > 99));
    // Nobody waits for a thread that has gone.
    if (t >= 50) return;
    assert(__syncthreads_count(1) == 50);
}

// One warp hands values to another, while a third has nothing to do with it.
// <<<1, 96>>>
extern "C" __global__ void named_barriers() {
    __shared__ int box[32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    for (int step = 0; step < 5; step++) {
        if (warp == 0) {
            box[lane] = step + lane;
            asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
        } else if (warp == 1) {
            asm volatile("barrier.sync 1, 64;" ::: "memory");
            assert(box[31 - lane] == step + 31 - lane);
            asm volatile("barrier.arrive 2, 64;" ::: "memory");
        }
    }
    __syncthreads();
}

// <<<1, 44>>>
extern "C" __global__ void warps() {
    const unsigned lane = threadIdx.x % 32, present = threadIdx.x < 32 ? ALL : 0xfff;
    assert(__activemask() == present && __ballot_sync(present, lane % 2) == (present & 0xaaaaaaaa));
    if (threadIdx.x >= 32) return;

    // The halves meet at different instructions.
    int other;
    if (lane < 16) {
        other = __shfl_xor_sync(ALL, lane * 3, 16);
    } else {
        other = __shfl_xor_sync(ALL, lane * 5, 16) + 1;
    }
    assert(other == (lane < 16 ? (lane + 16) * 5 : (lane - 16) * 3 + 1));

    // One half meets twice before both do.
    __shared__ unsigned sums[2];
    if (lane >= 16) sums[1] = __reduce_add_sync(0xffff0000, __reduce_max_sync(0xffff0000, lane));
    __syncwarp();
    assert(sums[1] == 16 * 31);
    assert(__shfl_down_sync(ALL, 0.5 + lane, 1, 8) == 0.5 + lane + (lane % 8 != 7));
    assert(__match_any_sync(ALL, lane / 4) == 0xfu << lane / 4 * 4);
}

__device__ int lock;
__device__ volatile int guarded;

// <<<2, 48>>>
extern "C" __global__ void lanes_contend_for_a_lock() {
    while (atomicCAS(&lock, 0, 1) != 0) {
    }
    __threadfence();
    guarded = guarded + 1;
    __threadfence();
    atomicExch(&lock, 0);
}

// Each lane waits for the one above it.
// <<<1, 32>>>
extern "C" __global__ void lanes_take_turns() {
    assert(guarded == 96);
    __shared__ volatile int turn;
    turn = 31;
    __syncwarp();
    while (turn != threadIdx.x) __nanosleep(20);
    turn = threadIdx.x - 1;
}

__device__ struct {
    unsigned finished, wrapped;
    unsigned long long wide;
    int least;
    float single;
    double real;
} totals;

// <<<5, 64>>>
extern "C" __global__ void atomics() {
    __shared__ unsigned own;
    if (threadIdx.x == 0) own = 0;
    __syncthreads();
    atomicAdd_block(&own, threadIdx.x);
    atomicInc(&totals.wrapped, 99);
    atomicAdd_system(&totals.wide, 1ull << 30);
    atomicMin(&totals.least, -int(threadIdx.x * blockIdx.x));
    atomicAdd(&totals.single, 0.25f);
    atomicAdd(&totals.real, 0.5);
    __threadfence();
    __syncthreads();
    assert(own == 63 * 32);
    if (threadIdx.x == 0 && atomicAdd(&totals.finished, 1) == 4) {
        const volatile auto& all = totals;
        assert(all.wrapped == 20 && all.wide == 320ull << 30 && all.least == -252);
        assert(all.single == 80 && all.real == 160);
    }
}

__device__ uint4 source[64];

// <<<1, 64>>>
extern "C" __global__ void fill_source() { source[threadIdx.x] = {threadIdx.x, 1, 0x04030201, 3}; }

// <<<1, 64>>>
extern "C" __global__ void asynchronous_copies() {
    __shared__ uint4 whole[64], part[64];
    __shared__ __mbarrier_t barrier;
    const unsigned t = threadIdx.x;
    if (t == 0) __mbarrier_init(&barrier, 64);
    __syncthreads();

    __pipeline_memcpy_async(&part[t], &source[t], 16, 6);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    assert(part[t].x == t && part[t].z == 0x0201 && part[t].w == 0);

    __pipeline_memcpy_async(&whole[t], &source[t], 16);
    __pipeline_arrive_on(&barrier);
    const auto token = t % 2 ? __mbarrier_arrive(&barrier) : __mbarrier_arrive_and_drop(&barrier);
    while (t % 2 && !__mbarrier_test_wait(&barrier, token)) {
    }
    if (t % 2 == 0) return;
    assert(whole[63 - t].x == 63 - t && whole[63 - t].w == 3);
    // The next phase needs only those that stayed.
    const auto next = __mbarrier_arrive(&barrier);
    while (!__mbarrier_test_wait(&barrier, next)) {
    }
}

// <<<1, 1>>>
extern "C" __global__ void time_passes() {
    const long long start = clock64();
    while (clock64() - start < 5000) {
    }
}
