// The kernels through which the host issues the device header's operations.
#pragma once

#include "calls.cuh"
#include "units.cuh"

namespace nvshmem_rs::shim {

NVSHMEM_RS_INLINE Span<char> bytes_at(uint64_t address, uint64_t count) {
    return Span<char>(reinterpret_cast<char*>(address), count);
}

// Starts this group's share of the rows, and returns whether it had one. Rows are cut into parts
// when there are more groups than rows.
template <class S>
NVSHMEM_RS_INLINE bool start_rows(const Transfer& call) {
    if (call.rows == 0 || call.row_bytes == 0) return false;
    const uint64_t groups_in_block = blockDim.x / S::size();
    const uint64_t groups = gridDim.x * groups_in_block;
    const uint64_t group = blockIdx.x * groups_in_block + threadIdx.x / S::size();
    const uint64_t width = detail::Step<S>::width();
    const uint64_t wanted = call.rows < groups ? groups / call.rows : 1;
    const uint64_t part_bytes = detail::divide_up(call.row_bytes, wanted * width) * width;
    const uint64_t parts = detail::divide_up(call.row_bytes, part_bytes);

    for (uint64_t part = group; part < call.rows * parts; part += groups) {
        const uint64_t row = part / parts, start = part % parts * part_bytes;
        const uint64_t count = detail::least(part_bytes, call.row_bytes - start);
        const Span<char> dst = bytes_at(call.dst + row * call.dst_pitch + start, count);
        const Span<char> src = bytes_at(call.src + row * call.src_pitch + start, count);
        if (call.get) {
            get_nbi<S>(dst, src.at(call.pe));
        } else {
            put_nbi<S>(dst.at(call.pe), src);
        }
    }
    return group < call.rows * parts;
}

template <class S>
NVSHMEM_RS_INLINE void transfer(const Transfer& call) {
    if (call.signal != 0) {
        const uint64_t count = call.rows * call.row_bytes;
        put_signal_nbi<S>(bytes_at(call.dst, count).at(call.pe), bytes_at(call.src, count),
                          SignalSpan(reinterpret_cast<uint64_t*>(call.signal), 1), 0,
                          Update{call.signal_op, call.signal_value});
    } else if (!start_rows<S>(call) ||
               detail::mapped(reinterpret_cast<char*>(call.get ? call.src : call.dst), call.pe)) {
        return;  // Loads and stores are complete when the kernel ends.
    }
    if (call.complete) {
        S::sync();
        if (S::rank() == 0) quiet();
    }
}

// Adds to the float whose bits the word holds. The library has that only from 3.7, on one transport.
template <class T>
NVSHMEM_RS_INLINE T fetch_add_float(Remote<T> target, T operand) {
    for (T old = atomic_fetch(target, 0);;) {
        T sum;
        if constexpr (sizeof(T) == 4) {
            sum = __float_as_uint(__uint_as_float(old) + __uint_as_float(operand));
        } else {
            sum = __double_as_longlong(__longlong_as_double(old) + __longlong_as_double(operand));
        }
        const T found = atomic_compare_swap(target, 0, old, sum);
        if (found == old) return old;
        old = found;
    }
}

template <class T>
NVSHMEM_RS_INLINE void atomic(const AtomicCall& call) {
    T* const word = reinterpret_cast<T*>(call.target);
    const T old =
        call.kind == AtomicKind::AddFloat
            ? fetch_add_float<T>(Span<T>(word, 1).at(call.pe), call.operand)
            : atomic<T>(call.kind, call.old != 0, word, call.operand, call.expected, call.pe);
    if (call.old != 0) *reinterpret_cast<T*>(call.old) = old;
}

extern "C" __global__ void nvshmem_rs_atomic(AtomicCall call) {
    if (call.fence) __threadfence_system();
    if (call.kind == AtomicKind::Store) {
        store_word(call.target, call.operand, call.bytes, call.pe);
    } else if (call.bytes == 4) {
        atomic<uint32_t>(call);
    } else {
        atomic<uint64_t>(call);
    }
    quiet();
}

#define NVSHMEM_RS_KERNELS(name, S)                                                             \
    extern "C" __global__ void nvshmem_rs_transfer_##name(Transfer call) {                      \
        transfer<S>(call);                                                                      \
        if (call.fence) publish_block();                                                        \
    }                                                                                           \
    extern "C" __global__ void nvshmem_rs_collective_##name(ScopedCollective call) {            \
        collective<S>(TeamHandle(call.team), call.call);                                        \
    }
NVSHMEM_RS_KERNELS(thread, Thread)
NVSHMEM_RS_KERNELS(warp, Warp)
NVSHMEM_RS_KERNELS(block, Block)
#undef NVSHMEM_RS_KERNELS

}  // namespace nvshmem_rs::shim
