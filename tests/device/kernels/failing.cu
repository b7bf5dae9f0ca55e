// Kernels that go wrong, for the emulator alone. The tests know the numbers of these lines.
#include <assert.h>
#include <nvshmem.h>
#include <nvshmemx.h>

#define KERNEL extern "C" __global__ void

static __device__ bool is_culprit() { return blockIdx.x == 1 && threadIdx.x == 35; }

static __device__ __noinline__ void store(int* at) { *at = 1; }

KERNEL overrun(int* data) {
    if (is_culprit()) store(data + 128);
}

KERNEL misaligned(int* data) {
    if (is_culprit()) data[0] = *(volatile int*)((char*)data + 6);
}

KERNEL asserting(int*) { assert(!is_culprit()); }

KERNEL trapping(int* data) {
    if (is_culprit()) printf("%s %d has %.2f\n", "thread", threadIdx.x, data[0] + 0.25), __trap();
}

KERNEL no_such_pe(int* data) {
    if (is_culprit()) nvshmem_int_p(data, 1, 7);
}

KERNEL part_of_a_block(int* data) {
    if (is_culprit()) nvshmemx_int_put_block(data, data + 1, 1, 0);
}

#define MMA "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%2}, {%2, %2};"
KERNEL tensor_core(int* data) { asm(MMA : "=r"(data[1]), "=r"(data[2]) : "r"(data[0])); }
