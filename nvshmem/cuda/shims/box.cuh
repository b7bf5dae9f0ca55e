// A box of rows, to or from any PE.
#pragma once

#include "rows.cuh"

NVSHMEM_RS_PATTERN(copy_box, CopyBox) {
    using namespace nvshmem_rs::shim;
    const uint64_t rows = call.counts[0] * call.counts[1];
    const auto locate = [&](uint64_t row, uint64_t offset) {
        const uint64_t plane = row / call.counts[1], line = row - plane * call.counts[1];
        const auto at = [&](const uint64_t(&pitches)[2]) { return plane * pitches[0] + line * pitches[1]; };
        return Ends{call.dst + at(call.dst_pitches) + (call.get ? 0 : offset),
                    call.src + at(call.src_pitches) + (call.get ? offset : 0)};
    };
    if (call.offset != UNMAPPED) {
        const uint64_t bits = call.dst | call.dst_pitches[0] | call.dst_pitches[1] | call.src |
                              call.src_pitches[0] | call.src_pitches[1];
        copy_each_row(rows, call.row_bytes, bits, [&](uint64_t row) { return locate(row, call.offset); });
        if (call.fence) publish_block();
        return;
    }
    for (uint64_t row = grid_thread(); row < rows; row += grid_threads()) {
        start_transfer(locate(row, 0), call.row_bytes, call.pe, call.get);
    }
    __syncthreads();
    if (call.complete && threadIdx.x == 0) complete_transfers();
}
