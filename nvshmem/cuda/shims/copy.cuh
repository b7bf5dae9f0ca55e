// Strided copies between addresses that this GPU maps.
#pragma once

#include "abi.cuh"
#include "units.cuh"

extern "C" __global__ void nvshmem_rs_copy_rows(const nvshmem_rs::shim::CopyRows call) {
    using namespace nvshmem_rs::shim;
    const unsigned unit =
        unit_of(call.dst | call.src | call.row_bytes | call.dst_pitch | call.src_pitch);
    const uint64_t per_row = call.row_bytes / unit, threads = uint64_t(gridDim.x) * blockDim.x;
    for (uint64_t i = uint64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < call.rows * per_row;
         i += threads) {
        const uint64_t row = i / per_row, at = i % per_row * unit;
        const uint4 value = load_unit(call.src + row * call.src_pitch + at, unit);
        store_unit(call.dst + row * call.dst_pitch + at, unit, value);
    }
    if (call.fence) publish_block();
}
