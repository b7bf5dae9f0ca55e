// Typed NVSHMEM calls for CUDA kernels whose host side is Rust. C++17, for nvcc and NVRTC.
//
//     using namespace nvshmem_rs;
//
//     extern "C" __global__ void shift(Span<float> inbox, Span<float> mine, SignalSpan arrived) {
//         put_signal<Block>(inbox.at(next_pe()), mine, arrived, 0, Update::set(1));
//         wait_signal(arrived, 0, Compare::Eq, 1);
//     }
//
// An operation that takes a scope is called by every thread of that scope, with the same arguments.
// The others are called by one thread. With NVSHMEM_RS_DEBUG defined, a bad index, length or PE
// prints its values and traps. Everything in <nvshmem.h> and <nvshmemx.h> stays available.
// Channels are in <nvshmem_rs/channel.cuh>.
#pragma once

#include "nvshmem_rs/atomic.cuh"
#include "nvshmem_rs/collective.cuh"
#include "nvshmem_rs/combine.cuh"
#include "nvshmem_rs/multicast.cuh"
#include "nvshmem_rs/scope.cuh"
#include "nvshmem_rs/signal.cuh"
#include "nvshmem_rs/span.cuh"
#include "nvshmem_rs/transfer.cuh"
#include "nvshmem_rs/wait.cuh"
