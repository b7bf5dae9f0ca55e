// Moves rows that each have addresses of their own.
#pragma once

#include "../nvshmem_rs/signal.cuh"
#include "pattern_abi.cuh"
#include "units.cuh"

namespace nvshmem_rs::shim {

template <class T>
NVSHMEM_RS_INLINE T* array(uint64_t address) {
    return reinterpret_cast<T*>(address);
}

NVSHMEM_RS_INLINE uint64_t grid_thread() { return uint64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
NVSHMEM_RS_INLINE uint64_t grid_threads() { return uint64_t(gridDim.x) * blockDim.x; }

// A row's two addresses. It is left out if `dst` is 0.
struct Ends {
    uint64_t dst, src;
};

// Copies each row between the `Ends` that `locate(row, index)` gives, which have the low `bits`. `index`
// is the row's entry in `indices`, if there are any. This is one of so many threads that do.
template <class Locate>
NVSHMEM_RS_INLINE void copy_each_row(uint64_t rows, uint64_t row_bytes, uint64_t bits,
                                     uint64_t indices, Locate locate, uint64_t thread = grid_thread(), uint64_t threads = grid_threads()) {
    constexpr unsigned N = 4;
    const unsigned unit = unit_of(bits | row_bytes);
    const auto index_of = [&](uint64_t row) { return indices == 0 ? 0 : array<uint32_t>(indices)[row]; };
    if (row_bytes >= 2 * N * WIDE) {
        // A thread's units lie in one row, which it then locates only once.
        const uint64_t lanes = ((row_bytes >> (__ffs(unit) - 1)) + N - 1) / N;
        for (uint64_t at = thread; at < rows * lanes; at += threads) {
            const uint64_t row = at / lanes, first = (at - row * lanes) * unit;
            const Ends ends = locate(row, index_of(row));
            if (ends.dst == 0) continue;
            if (unit == WIDE) {
                copy_units(Units<N>{WIDE, first, lanes * WIDE, row_bytes}, ends.dst, ends.src);
            } else {
                copy_units(Units<N>{unit, first, lanes * unit, row_bytes}, ends.dst, ends.src);
            }
        }
        return;
    }
    const uint64_t per_row = row_bytes >> (__ffs(unit) - 1), total = rows * per_row;
    for (uint64_t first = thread; first < total; first += N * threads) {
        Ends ends[N] = {};
        uint4 values[N];
        uint64_t row[N];
        uint32_t index[N];
#pragma unroll
        for (unsigned i = 0; i < N; ++i) {
            const uint64_t at = min(first + i * threads, total - 1);
            row[i] = per_row == 1 ? at : at / per_row;
        }
#pragma unroll
        for (unsigned i = 0; i < N; ++i) index[i] = index_of(row[i]);
#pragma unroll
        for (unsigned i = 0; i < N; ++i) {
            const uint64_t at = first + i * threads, within = (at - row[i] * per_row) * unit;
            const Ends start = at < total ? locate(row[i], index[i]) : Ends{};
            ends[i] = {start.dst == 0 ? 0 : start.dst + within, start.src + within};
        }
#pragma unroll
        for (unsigned i = 0; i < N; ++i) {
            if (ends[i].dst != 0) values[i] = load_unit(ends[i].src, unit);
        }
#pragma unroll
        for (unsigned i = 0; i < N; ++i) {
            if (ends[i].dst != 0) store_unit(ends[i].dst, unit, values[i]);
        }
    }
}

// The number of the route that a row takes.
NVSHMEM_RS_INLINE unsigned route_of(const Rows& rows, uint32_t row) {
    unsigned low = 0;
    for (unsigned left = rows.route_count; left > 1; left -= left / 2) {
        if (array<Route>(rows.routes)[low + left / 2 - 1].end <= row) low += left / 2;
    }
    return low;
}

NVSHMEM_RS_INLINE uint32_t start_of(const Route* routes, unsigned route) {
    return route == 0 ? 0 : routes[route - 1].end;
}

// One of the three signals that `rank` sets.
NVSHMEM_RS_INLINE uint64_t* signal_of(const Rows& rows, unsigned rank, unsigned which) {
    return array<uint64_t>(rows.progress + sizeof(Progress)) + 3 * rank + which;
}

NVSHMEM_RS_INLINE void report(uint64_t address, Fault fault) {
    volatile Fault& cell = *array<Fault>(address);
    cell.value = fault.value;
    cell.limit = fault.limit;
    cell.pe = fault.pe;
    fence_system();
    cell.code = fault.code;
}

// These are out of line, so that the library's network code costs the plain copies nothing.
static __device__ __noinline__ void start_transfer(Ends ends, uint64_t bytes, int pe, bool get) {
    void *const dst = array<void>(ends.dst), *const src = array<void>(ends.src);
    get ? nvshmem_getmem_nbi(dst, src, bytes, pe) : nvshmem_putmem_nbi(dst, src, bytes, pe);
}

static __device__ __noinline__ void complete_transfers() { nvshmem_quiet(); }

static __device__ __noinline__ void post_signal(uint64_t* signal, uint64_t value, int pe) {
    nvshmemx_signal_op(signal, value, NVSHMEM_SIGNAL_SET, pe);
}

static __device__ __noinline__ void put_then_signal(Ends ends, uint64_t bytes, uint64_t* signal,
                                                    uint64_t value, int pe) {
    nvshmem_putmem_signal(array<void>(ends.dst), array<void>(ends.src), bytes, signal, value,
                          NVSHMEM_SIGNAL_SET, pe);
}

static __device__ __noinline__ void await_transport(uint64_t* signal, uint64_t least) {
    wait_signal(SignalSpan(signal, 1), 0, Compare::Ge, least);
}

// What a transport has delivered may need the library's flush.
NVSHMEM_RS_INLINE void await_signal(uint64_t* signal, uint64_t least, bool is_mapped) {
    if (!is_mapped) return await_transport(signal, least);
    while (load_acquire(signal) < least) {}
}

// `offset` leads to the memory of `pe`.
NVSHMEM_RS_INLINE void set_signal(uint64_t* signal, uint64_t value, int pe, uint64_t offset) {
    if (offset == UNMAPPED) return post_signal(signal, value, pe);
    *array<volatile uint64_t>(uint64_t(signal) + offset) = value;
}

}  // namespace nvshmem_rs::shim

// Two blocks of the most threads fit a multiprocessor, which the host counts on.
#define NVSHMEM_RS_PATTERN(name, Call)                                                \
    extern "C" __global__ void __launch_bounds__(nvshmem_rs::shim::DIRECT_THREADS, 2) \
        nvshmem_rs_##name(const __grid_constant__ nvshmem_rs::shim::Call call)
