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

// The first `bytes` of a pack that is short or unaligned. Out of line, because it is rare.
static __device__ __noinline__ uint4 load_rest(uint64_t from, unsigned bytes) {
    const unsigned unit = min(unit_of(from | bytes), 4);
    uint64_t low = 0, high = 0;
    for (unsigned at = 0; at < bytes; at += unit) {
        (at < 8 ? low : high) |= uint64_t(load_unit(from + at, unit).x) << at % 8 * 8;
    }
    return detail::bit_cast<uint4>(ulonglong2{low, high});
}

static __device__ __noinline__ void store_rest(uint64_t to, unsigned bytes, uint4 pack) {
    const unsigned unit = min(unit_of(to | bytes), 4);
    const ulonglong2 halves = detail::bit_cast<ulonglong2>(pack);
    for (unsigned at = 0; at < bytes; at += unit) {
        store_unit(to + at, unit, {uint32_t((at < 8 ? halves.x : halves.y) >> at % 8 * 8)});
    }
}

// The first `bytes` of a pack, at any address.
NVSHMEM_RS_INLINE uint4 load_pack(uint64_t from, unsigned bytes) {
    return bytes == WIDE && from % WIDE == 0 ? load_unit(from, WIDE) : load_rest(from, bytes);
}

NVSHMEM_RS_INLINE void store_pack(uint64_t to, unsigned bytes, uint4 pack) {
    bytes == WIDE && to % WIDE == 0 ? store_unit(to, WIDE, pack) : store_rest(to, bytes, pack);
}

// Two words, each of which every GPU sees whole.
NVSHMEM_RS_INLINE ulonglong2 load_words(uint64_t from) {
    ulonglong2 words;
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(words.x), "=l"(words.y)
                 : "l"(from));
    return words;
}

NVSHMEM_RS_INLINE void store_words(uint64_t to, uint64_t first, uint64_t second) {
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(first), "l"(second));
}

NVSHMEM_RS_INLINE uint64_t load_acquire(const uint64_t* from) {
    uint64_t word;
    asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
    return word;
}

NVSHMEM_RS_INLINE void store_release(uint64_t* to, uint64_t word) {
    asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(to), "l"(word) : "memory");
}

NVSHMEM_RS_INLINE void fence_system() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

// Counts this block, and says whether it is the grid's last. `blocks` starts at 0 and returns to it.
NVSHMEM_RS_INLINE bool counts_out(uint32_t& blocks) {
    uint32_t before;
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(&blocks), "r"(gridDim.x - 1)
                 : "memory");
    return before == gridDim.x - 1;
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
template <unsigned N = 4, class Visit>
NVSHMEM_RS_INLINE void cover(Sharer me, uint64_t bits, uint64_t bytes, Visit visit) {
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

// Whether this block is the last of its grid to get here, in which case it has seen every block's
// writes. Fences are cumulative, so one of its own then shows them all to the peers.
NVSHMEM_RS_INLINE bool is_last_block(uint32_t* blocks) {
    __syncthreads();
    return __syncthreads_or(threadIdx.x == 0 && (gridDim.x == 1 || counts_out(*blocks)));
}

}  // namespace nvshmem_rs::shim
