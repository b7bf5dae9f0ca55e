// Plain NVSHMEM code that knows nothing of Rust: each PE sends its number plus one to the next.
#include <nvshmem.h>
#include <nvshmemx.h>

template <int Offset>
__global__ void greet(int* inbox) {
    nvshmem_int_p(inbox, nvshmem_my_pe() + Offset, (nvshmem_my_pe() + 1) % nvshmem_n_pes());
    nvshmem_barrier_all();
}

// Every PE gets what the last one received.
__global__ void announce(int* heard, const int* inbox) {
#ifdef __CUDA_ARCH__  // Release 3.4 declares it to the host without its root.
    nvshmemx_broadcastmem_warp(NVSHMEM_TEAM_WORLD, heard, inbox, sizeof(int), nvshmem_n_pes() - 1);
#endif
}

extern "C" int announce_greeting(int* heard, const int* inbox, cudaStream_t stream) {
    announce<<<1, 32, 0, stream>>>(heard, inbox);
    return cudaGetLastError();
}

extern "C" int greet_plainly(int* inbox, cudaStream_t stream) {
    greet<1><<<1, 1, 0, stream>>>(inbox);
    return cudaGetLastError();
}

extern "C" int greet_collectively(int* inbox, cudaStream_t stream) {
    void* arguments[] = {&inbox};
    return nvshmemx_collective_launch((const void*)greet<1>, 1, 1, arguments, 0, stream);
}
