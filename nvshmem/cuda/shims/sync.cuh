// The kernel of a barrier or a sync that the host issues. src/collective/barrier.rs says when.
#pragma once

#include "../nvshmem_rs/collective.cuh"

namespace nvshmem_rs::shim {

extern "C" __global__ void nvshmem_rs_sync(int32_t team) {
#if NVSHMEM_VENDOR_MAJOR_VERSION == 3 && NVSHMEM_VENDOR_MINOR_VERSION == 4 && defined(__CUDA_ARCH__)
    // The body of the public call, which is never inlined and spends 0.3 us on saving registers.
    nvshmemi_sync_algo_threadgroup<NVSHMEMI_THREADGROUP_WARP>(team);
#else
    sync<Warp>(TeamHandle(team));
#endif
}

}  // namespace nvshmem_rs::shim
