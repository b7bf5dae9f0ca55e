// Read before every source that is compiled for the emulator: the device functions that the
// library's headers misdeclare.
//
// It includes nothing, since a source may define macros for the headers that it includes itself.
#pragma once

// Release 3.4 defines these with a root, and declares them without. A template yields to the right
// declaration of a later release.
#define NVSHMEM_RS_BROADCAST(scope)                                                              \
    extern "C" __device__ int nvshmemx_char_broadcast_##scope(int, char*, const char*,           \
                                                              decltype(sizeof 0), int);          \
    template <class = void>                                                                      \
    __device__ int nvshmemx_broadcastmem_##scope(int team, void* dst, const void* src,           \
                                                 decltype(sizeof 0) bytes, int root) {           \
        return nvshmemx_char_broadcast_##scope(team, (char*)dst, (const char*)src, bytes, root); \
    }
NVSHMEM_RS_BROADCAST(warp)
NVSHMEM_RS_BROADCAST(block)
#undef NVSHMEM_RS_BROADCAST
