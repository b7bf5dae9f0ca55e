// A signal's update, where the library's own kernel would leave it posted or unfenced.
#pragma once

#include "../nvshmem_rs/signal.cuh"
#include "abi.cuh"

extern "C" __global__ void nvshmem_rs_signal(nvshmem_rs::shim::SignalCall call) {
    if (call.fence) __threadfence_system();
    nvshmemx_signal_op(reinterpret_cast<uint64_t*>(call.signal), call.value, call.op, call.pe);
    if (call.complete) nvshmem_rs::quiet();
}
