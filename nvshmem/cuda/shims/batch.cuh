// Many transfers in one kernel: a warp for each piece, then the signals.
#pragma once

#include "abi.cuh"
#include "units.cuh"

namespace nvshmem_rs::shim {

// Out of line, so that the library's network code costs the plain copies nothing.
static __device__ __noinline__ void start_networked(Piece piece) {
    void *dst = reinterpret_cast<void*>(piece.dst), *src = reinterpret_cast<void*>(piece.src);
    if (piece.kind == PieceKind::Put) {
        nvshmemx_putmem_nbi_warp(dst, src, piece.bytes, piece.pe);
    } else {
        nvshmemx_getmem_nbi_warp(dst, src, piece.bytes, piece.pe);
    }
}

static __device__ __noinline__ void finish_batch(BatchCall call, const Piece* signals) {
    if (call.networked) nvshmem_quiet();
    for (uint32_t i = 0; i < call.signals; ++i) {
        const Piece signal = signals[i];
        const int op =
            signal.kind == PieceKind::SignalSet ? NVSHMEM_SIGNAL_SET : NVSHMEM_SIGNAL_ADD;
        // A transport may keep no order, even across a fence.
        if (i > 0 && signals[i - 1].pe == signal.pe) nvshmem_quiet();
        nvshmemx_signal_op(reinterpret_cast<uint64_t*>(signal.dst), signal.src, op, signal.pe);
    }
    if (call.posts_signals) nvshmem_quiet();
}

}  // namespace nvshmem_rs::shim

extern "C" __global__ void nvshmem_rs_batch(const nvshmem_rs::shim::BatchCall call) {
    using namespace nvshmem_rs::shim;
    Piece* const pieces = reinterpret_cast<Piece*>(call.pieces);
    const unsigned warps = blockDim.x / 32;
    for (uint64_t i = blockIdx.x * warps + threadIdx.x / 32; i < call.transfers;
         i += gridDim.x * warps) {
        const Piece piece = pieces[i];
        if (piece.kind != PieceKind::Copy) {
            start_networked(piece);
            continue;
        }
        cover({threadIdx.x % 32, 32, 0, 1}, piece.dst | piece.src, piece.bytes,
              [&](auto units) { copy_units(units, piece.dst, piece.src); });
    }
    if (call.signals == 0 && !call.networked) {
        if (call.fence) publish_block();
        return;
    }
    Piece* const signals = pieces + call.transfers;
    if (is_last_block(reinterpret_cast<unsigned*>(signals + call.signals)) && threadIdx.x == 0) {
        __threadfence_system();
        finish_batch(call, signals);
    }
}
