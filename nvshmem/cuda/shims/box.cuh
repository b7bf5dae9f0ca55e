// Boxes of rows, to or from any PEs. The blocks are dealt out among them.
#pragma once

#include "rows.cuh"

NVSHMEM_RS_PATTERN(copy_boxes, CopyBoxes) {
    using namespace nvshmem_rs::shim;
    const CopyBox& box = call.boxes[blockIdx.x % call.count];
    const uint64_t thread = blockIdx.x / call.count * blockDim.x + threadIdx.x;
    const uint64_t threads = gridDim.x / call.count * blockDim.x, rows = box.counts[0] * box.counts[1];
    const auto locate = [&](uint64_t row, uint64_t offset) {
        const uint64_t plane = row / box.counts[1], line = row - plane * box.counts[1];
        const auto at = [&](const uint64_t(&pitches)[2]) { return plane * pitches[0] + line * pitches[1]; };
        return Ends{box.dst + at(box.dst_pitches) + (call.get ? 0 : offset),
                    box.src + at(box.src_pitches) + (call.get ? offset : 0)};
    };
    if (box.offset != UNMAPPED) {
        const uint64_t bits = box.dst | box.dst_pitches[0] | box.dst_pitches[1] | box.src |
                              box.src_pitches[0] | box.src_pitches[1];
        const auto mapped = [&](uint64_t row, uint32_t) { return locate(row, box.offset); };
        copy_each_row(rows, box.row_bytes, bits, 0, mapped, thread, threads);
        if (call.fence) publish_block();
    } else if (thread < blockDim.x) {
        for (uint64_t row = thread; row < rows; row += blockDim.x) {
            start_transfer(locate(row, 0), box.row_bytes, box.pe, call.get);
        }
        __syncthreads();
        if (thread == 0) complete_transfers();
    }
}
