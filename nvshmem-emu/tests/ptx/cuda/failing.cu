// One thread fails, through a call and two inlined functions. faults.rs knows these lines.
#include <cassert>

__device__ __forceinline__ void check(int code) {
    assert(code != 12321);
}

__device__ __noinline__ void called(int block) {
    check(1000 * block + 100 * threadIdx.x + 10 * threadIdx.y + threadIdx.z);
}

__device__ __forceinline__ void inlined() {
    called(10 * blockIdx.x + blockIdx.y);
}

extern "C" __global__ void fails() {
    inlined();
}
