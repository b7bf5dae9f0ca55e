// Declares NVSHMEM's device functions to NVRTC, for the emulator, which supplies them.
//
// The library declares them only in its host headers, which NVRTC is not meant to read. The C
// headers that those include are empty here, so this declares what their inline functions use.
#pragma once

#include "emulated.cuh"
#include "nvrtc.cuh"

extern "C" int fprintf(void*, const char*, ...);
extern "C" char* strerror(int);
extern "C" void exit(int);
#define stderr nullptr
#define errno 0
#define NVSHMEM_INIT_ATTR_V1_IDENTIFIER 1
#define NVSHMEM_INIT_ATTR_V2_IDENTIFIER 2
#define nvshmemx_init_init_attr_ver_only(attributes)

#include <nvshmem_host.h>
#if __has_include(<cpp_api/nvshmemx_tile_api.hpp>)
#include <cpp_api/nvshmemx_tile_api.hpp>
#elif __has_include(<device/tile/nvshmemx_tile_api.hpp>)
#include <device/tile/nvshmemx_tile_api.hpp>
#endif

#undef stderr
#undef errno
