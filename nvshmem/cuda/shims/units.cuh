// Loads and stores in the widest unit that the addresses allow.
#pragma once

#include "../nvshmem_rs/base.cuh"

namespace nvshmem_rs::shim {

constexpr unsigned WIDE = sizeof(uint4);

// The widest unit, up to 16 bytes, that divides all the addresses and sizes or-ed into `bits`.
NVSHMEM_RS_INLINE unsigned unit_of(uint64_t bits) {
    return 1u << (__ffs(unsigned(bits) | WIDE) - 1);
}

// Loads past the L1 cache, which does not see what peers write. A narrow unit fills the low lanes.
NVSHMEM_RS_INLINE uint4 load_unit(uint64_t from, unsigned unit) {
    if (unit == 16) return __ldcg(reinterpret_cast<const uint4*>(from));
    uint2 low{};
    if (unit == 8) low = __ldcg(reinterpret_cast<const uint2*>(from));
    if (unit == 4) low.x = __ldcg(reinterpret_cast<const unsigned*>(from));
    if (unit == 2) low.x = __ldcg(reinterpret_cast<const unsigned short*>(from));
    if (unit == 1) low.x = __ldcg(reinterpret_cast<const unsigned char*>(from));
    return {low.x, low.y, 0, 0};
}

NVSHMEM_RS_INLINE void store_unit(uint64_t to, unsigned unit, uint4 value) {
    if (unit == 16) *reinterpret_cast<uint4*>(to) = value;
    if (unit == 8) *reinterpret_cast<uint2*>(to) = {value.x, value.y};
    if (unit == 4) *reinterpret_cast<unsigned*>(to) = value.x;
    if (unit == 2) *reinterpret_cast<unsigned short*>(to) = value.x;
    if (unit == 1) *reinterpret_cast<unsigned char*>(to) = value.x;
}

// What one thread holds of a run of bytes: `N` units, `step` bytes apart, as far as the run goes.
// Loading them all before the first store keeps that many requests in flight.
template <unsigned N>
struct Units {
    unsigned unit;
    uint64_t first, step, end;

    template <class Visit>
    NVSHMEM_RS_INLINE void each(Visit visit) const {
#pragma unroll
        for (unsigned i = 0; i < N; ++i) {
            if (first + i * step < end) visit(i, first + i * step);
        }
    }
    NVSHMEM_RS_INLINE void load(uint4 (&values)[N], uint64_t from) const {
        each([&](unsigned i, uint64_t at) { values[i] = load_unit(from + at, unit); });
    }
    NVSHMEM_RS_INLINE void store(uint64_t to, const uint4 (&values)[N]) const {
        each([&](unsigned i, uint64_t at) { store_unit(to + at, unit, values[i]); });
    }
};

// Where one thread stands among those that share a run: in a group, which is one of several.
struct Sharer {
    unsigned lane, lanes, group, groups;
};

// Calls `visit(units)` until the sharers have covered `bytes` at addresses with the low `bits`.
template <class Visit>
NVSHMEM_RS_INLINE void cover(Sharer me, uint64_t bits, uint64_t bytes, Visit visit) {
    constexpr unsigned N = 4;
    const uint64_t wide = bits % WIDE == 0 ? bytes / WIDE * WIDE : 0;
    const uint64_t step = me.lanes * WIDE;
    for (uint64_t at = me.group * step * N + me.lane * WIDE; at < wide;
         at += me.groups * step * N) {
        visit(Units<N>{WIDE, at, step, wide});
    }
    const unsigned unit = unit_of(bits | bytes);
    const uint64_t all = uint64_t(me.groups) * me.lanes * unit;
    for (uint64_t at = wide + (uint64_t(me.group) * me.lanes + me.lane) * unit; at < bytes;
         at += all) {
        visit(Units<1>{unit, at, 0, bytes});
    }
}

template <unsigned N>
NVSHMEM_RS_INLINE void copy_units(Units<N> units, uint64_t dst, uint64_t src) {
    uint4 values[N];
    units.load(values, src);
    units.store(dst, values);
}

// Makes this block's writes visible to all peers. Every thread calls it.
NVSHMEM_RS_INLINE void publish_block() {
    __syncthreads();
    if (threadIdx.x == 0) __threadfence_system();
}

// Whether this block is the last of its grid to get here, in which case every block's writes are
// visible to all peers before whatever it does next. `finished` starts at 0 and returns to it.
NVSHMEM_RS_INLINE bool is_last_block(unsigned* finished) {
    bool last = false;
    __syncthreads();
    if (threadIdx.x == 0) {
        if (gridDim.x > 1) __threadfence();
        last = gridDim.x == 1 || atomicInc(finished, gridDim.x - 1) == gridDim.x - 1;
        // Fences are cumulative, so this one also covers the blocks that were counted before.
        if (last) __threadfence_system();
    }
    return __syncthreads_or(last);
}

}  // namespace nvshmem_rs::shim
