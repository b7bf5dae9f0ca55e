// One step of a channel's end, or one counted wait. Only one thread ever waits, and only at the end.
#pragma once

#include "rows.cuh"

NVSHMEM_RS_PATTERN(step, Step) {
    using namespace nvshmem_rs::shim;
    volatile uint64_t& count = *array<uint64_t>(call.count);
    const uint64_t before = count;
    // A sender mostly has its credit already, and need not wait for a second look at it.
    const bool has_credit = call.sends && threadIdx.x == 0 && load_acquire(array<uint64_t>(call.own)) > before;
    const bool is_far = call.offset == UNMAPPED, puts = call.bytes != 0 && call.sends && is_far;
    if (call.bytes != 0 && !puts) {
        const uint64_t slot = (call.sends ? before : before - 1) % call.slots * call.bytes;
        const uint64_t dst = call.dst + (call.sends ? slot + call.offset : 0);
        const uint64_t src = call.src + (call.sends ? 0 : slot);
        cover({threadIdx.x, blockDim.x, blockIdx.x, gridDim.x}, dst | src, call.bytes,
              [&](auto units) { copy_units(units, dst, src); });
    }
    if (call.own == 0 || !is_last_block(array<uint32_t>(call.blocks)) || threadIdx.x != 0) return;

    count = before + 1;
    if (call.fault != 0 && before % call.slots != call.slot) {
        report(call.fault, {before % call.slots, call.slot, nvshmem_my_pe(), FaultCode::Slot});
    }
    uint64_t* const theirs = array<uint64_t>(call.theirs);
    if (puts) {
        const Ends ends{call.dst + before % call.slots * call.bytes, call.src};
        put_then_signal(ends, call.bytes, theirs, before + 1, call.pe);
    } else if (theirs) {
        if (call.sends) call.bytes == 0 ? complete_transfers() : fence_system();
        set_signal(theirs, before + 1 + call.lead, call.pe, call.offset);
    }
    // A transport could let the next update overtake it.
    if (is_far) complete_transfers();
    if (!has_credit) await_signal(array<uint64_t>(call.own), before + 1, theirs && !is_far);
}
