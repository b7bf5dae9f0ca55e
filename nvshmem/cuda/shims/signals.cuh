// Signal updates and waits. The library has kernels like these, but launches them through CUDA's
// runtime, which costs more than all of this crate's checks.
#pragma once

#include "../nvshmem_rs/signal.cuh"
#include "abi.cuh"
#include "dispatch.cuh"
#include "units.cuh"

namespace nvshmem_rs::shim {

NVSHMEM_RS_INLINE void update(const SignalCall& call) {
    nvshmemx_signal_op(reinterpret_cast<uint64_t*>(call.signal), call.value, call.op, call.pe);
    if (call.complete) quiet();
}

extern "C" __global__ void nvshmem_rs_signal(SignalCall call) {
    if (call.fence) __threadfence_system();
    update(call);
}

extern "C" __global__ void nvshmem_rs_copy_signal(const CopySignal call) {
    cover({threadIdx.x, blockDim.x, blockIdx.x, gridDim.x}, call.dst | call.src, call.bytes,
          [&](auto units) { copy_units(units, call.dst, call.src); });
    // A fence for this GPU takes 2 us less than one for the system, on an H100 with 4 PEs.
    unsigned* const finished = reinterpret_cast<unsigned*>(call.finished);
    if (is_last_block(finished, call.signal.fence) && threadIdx.x == 0) update(call.signal);
}

// Calls `visit(elements, values)`, typed.
template <class Visit>
NVSHMEM_RS_INLINE void dispatch_wait(const WaitCall& call, Visit visit) {
    const auto as = [&](auto zero) {
        using T = decltype(zero);
        visit(reinterpret_cast<T*>(call.elements), reinterpret_cast<T*>(call.values));
    };
    const Element element = Element(call.element);
    if (element == Element::U64) return as(uint64_t{});
    if (element == Element::U32) return as(uint32_t{});
    if (element == Element::I32) return as(int32_t{});
    if (element == Element::I64) return as(int64_t{});
    element == Element::I16 ? as(int16_t{}) : as(uint16_t{});
}

// Waits for this thread's share of the elements from `first` on.
template <class T>
NVSHMEM_RS_INLINE void poll(const WaitCall& call, const volatile T* elements, const T* values,
                            uint64_t first) {
    const Compare how = Compare(call.compare);
    const bool below = how == Compare::Lt || how == Compare::Le || how == Compare::Ne;
    const bool equal = how == Compare::Eq || how == Compare::Le || how == Compare::Ge;
    const bool above = how == Compare::Gt || how == Compare::Ge || how == Compare::Ne;
    for (uint64_t i = first + threadIdx.x; i < call.len; i += blockDim.x) {
        const T value = values == nullptr ? T(call.value) : values[i];
        for (bool holds = false; !holds;) {
            const T found = elements[i];
            holds = found < value ? below : found > value ? above : equal;
        }
    }
}

extern "C" __global__ void nvshmem_rs_poll(WaitCall call) {
    dispatch_wait(call, [&](auto elements, auto values) { poll(call, elements, values, 0); });
}

// The library waits for one element, last, so that its closing fence follows them all.
template <class T>
NVSHMEM_RS_INLINE void wait(const WaitCall& call, T* elements, T* values) {
    const T value = values == nullptr ? T(call.value) : values[0];
    if (call.len > 1) poll(call, elements, values, 1);
    __syncwarp();
    if (threadIdx.x == 0) detail::WaitsOn<T>::wait_all(elements, 1, call.compare, value);
}

extern "C" __global__ void nvshmem_rs_wait(WaitCall call) {
    dispatch_wait(call, [&](auto elements, auto values) { wait(call, elements, values); });
}

}  // namespace nvshmem_rs::shim
