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
    if (is_last_block(reinterpret_cast<unsigned*>(call.finished)) && threadIdx.x == 0) {
        update(call.signal);
    }
}

template <class T>
NVSHMEM_RS_INLINE void wait(const WaitCall& call) {
    T* const elements = reinterpret_cast<T*>(call.elements);
    if (call.values == 0) {
        detail::WaitsOn<T>::wait_all(elements, call.len, call.compare, T(call.value));
    } else {
        T* const values = reinterpret_cast<T*>(call.values);
        detail::WaitsOn<T>::wait_each(elements, call.len, call.compare, values);
    }
}

extern "C" __global__ void nvshmem_rs_wait(WaitCall call) {
    if (call.unfenced) {
        nvshmem_signal_wait_until(reinterpret_cast<uint64_t*>(call.elements), call.compare,
                                  call.value);
        return;
    }
    switch (Element(call.element)) {
        case Element::I16: return wait<int16_t>(call);
        case Element::I32: return wait<int32_t>(call);
        case Element::I64: return wait<int64_t>(call);
        case Element::U16: return wait<uint16_t>(call);
        case Element::U32: return wait<uint32_t>(call);
        default: return wait<uint64_t>(call);
    }
}

}  // namespace nvshmem_rs::shim
