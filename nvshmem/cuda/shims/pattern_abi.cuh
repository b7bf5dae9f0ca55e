// The arguments of the patterns' kernels. src/shim/abi/pattern.rs says what each field means.
#pragma once

#include "abi.cuh"

namespace nvshmem_rs::shim {

enum class FaultCode : uint32_t { None, Differs, Counts, Index, Room, Slot };

struct Fault {
    uint64_t value;
    uint64_t limit;
    int32_t pe;
    FaultCode code;
};

constexpr size_t UNMAPPED = 1;

struct Step {
    uint64_t dst;
    uint64_t src;
    uint64_t bytes;
    uint64_t offset;
    uint64_t count;
    uint64_t own;
    uint64_t theirs;
    uint64_t lead;
    uint64_t blocks;
    uint64_t fault;
    uint32_t slots;
    uint32_t slot;
    int32_t pe;
    uint32_t sends;
};

struct CopyBox {
    uint64_t dst;
    uint64_t src;
    uint64_t offset;
    uint64_t row_bytes;
    uint64_t counts[2];
    uint64_t dst_pitches[2];
    uint64_t src_pitches[2];
    int32_t pe;
};

constexpr size_t MOST_BOXES = 8;

struct CopyBoxes {
    CopyBox boxes[MOST_BOXES];
    uint32_t count;
    uint32_t get;
    uint32_t fence;
};

struct Route {
    uint64_t offset;
    uint32_t end;
    uint32_t shift;
    int32_t pe;
    uint32_t rank;
};

struct Progress {
    uint64_t calls;
    uint64_t planned;
    uint32_t sent_blocks;
    uint32_t done_blocks;
};

struct Rows {
    uint64_t dst;
    uint64_t src;
    uint64_t row_bytes;
    uint64_t indices;
    uint64_t routes;
    uint64_t progress;
    uint64_t fault;
    uint32_t route_count;
    uint32_t rank;
    uint32_t networked;
    uint32_t first_phase;
    uint32_t second_phase;
};

struct ForestCall {
    Rows rows;
    uint64_t areas;
    uint64_t area_bytes;
    uint64_t targets;
    uint64_t starts;
    uint64_t sources;
    uint32_t target_count;
    Element element;
    Operator op;  // `operator` in Rust
};

struct UnevenCall {
    Rows rows;
    uint64_t counts;
    uint64_t received;
    uint32_t dst_rows;
    uint32_t src_rows;
    uint32_t most;
    uint32_t gathers;
    uint32_t digest;
};

}  // namespace nvshmem_rs::shim
