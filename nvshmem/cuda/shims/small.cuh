// An all-reduce whose operands travel inside signals, so that it needs no fence and no round.
//
// No member touches another's operands, and every member combines them in order of rank.
#pragma once

#include "abi.cuh"
#include "dispatch.cuh"
#include "slots.cuh"

namespace nvshmem_rs::shim {

// The high half of a signal whose low half holds a word of this team's.
NVSHMEM_RS_INLINE uint32_t label_of(const DirectCollective& launch) { return 2 * launch.team + 1; }

// Word `i` of an operand of any length and alignment.
NVSHMEM_RS_INLINE uint32_t read_word(uint64_t operand, unsigned bytes, unsigned i) {
    if ((operand | bytes) % 4 == 0) return __ldcg(reinterpret_cast<const uint32_t*>(operand) + i);
    uint32_t word = 0;
    for (unsigned at = 4 * i; at < min(4 * i + 4, bytes); ++at) {
        word |= uint32_t(__ldcg(reinterpret_cast<const uint8_t*>(operand) + at)) << at % 4 * 8;
    }
    return word;
}

NVSHMEM_RS_INLINE void write_word(uint64_t operand, unsigned bytes, unsigned i, uint32_t word) {
    if ((operand | bytes) % 4 == 0) {
        reinterpret_cast<uint32_t*>(operand)[i] = word;
        return;
    }
    for (unsigned at = 4 * i; at < min(4 * i + 4, bytes); ++at) {
        reinterpret_cast<uint8_t*>(operand)[at] = word >> at % 4 * 8;
    }
}

// Waits for a signal to have the label, and empties it.
NVSHMEM_RS_INLINE uint32_t unload(uint64_t* carrier, uint32_t label) {
    uint64_t value;
    do {
        value = nvshmem_signal_fetch(carrier);
    } while (value >> 32 != label);
    *carrier = 0;
    return uint32_t(value);
}

}  // namespace nvshmem_rs::shim

// One block, of one or more groups that each have a thread for every word. The groups share out the
// members, and there are at least as many threads as members.
extern "C" __global__ void __launch_bounds__(1024)
    nvshmem_rs_direct_small(const __grid_constant__ nvshmem_rs::shim::DirectCollective launch) {
    using namespace nvshmem_rs::shim;
    __shared__ uint4 operands[SMALL_TOTAL_BYTES / sizeof(uint4)];
    __shared__ unsigned parities[MAX_DIRECT_MEMBERS];

    const Collective& call = launch.call;
    const unsigned bytes = call.bytes, words = (bytes + 3) / 4, packs = (bytes + 15) / 16;
    const unsigned i = threadIdx.x % words, group = threadIdx.x / words;
    const unsigned groups = blockDim.x / words;
    const auto word_of = [&](unsigned rank) -> uint32_t& {
        return reinterpret_cast<uint32_t*>(operands + rank * packs)[i];
    };

    const uint32_t mine = read_word(call.src, bytes, i), label = label_of(launch);
    if (threadIdx.x < launch.size) {
        parities[threadIdx.x] = slot_of(launch, threadIdx.x).small_reductions++ % 2;
    }
    __syncthreads();

    for (unsigned rank = group; rank < launch.size; rank += groups) {
        if (rank == launch.rank) continue;
        nvshmemx_signal_op(&slot_of(launch, launch.rank).carriers[parities[rank]][i],
                           uint64_t(label) << 32 | mine, NVSHMEM_SIGNAL_SET, launch.members[rank].pe);
    }
    for (unsigned rank = group; rank < launch.size; rank += groups) {
        uint64_t* const carrier = &slot_of(launch, rank).carriers[parities[rank]][i];
        word_of(rank) = rank == launch.rank ? mine : unload(carrier, label);
    }
    __syncthreads();

    if (threadIdx.x < packs) {
        uint4 total = operands[threadIdx.x];
        for (unsigned rank = 1; rank < launch.size; ++rank) {
            total = combined(call, total, operands[rank * packs + threadIdx.x]);
        }
        operands[threadIdx.x] = total;
    }
    __syncthreads();
    if (group == 0) write_word(call.dst, bytes, i, word_of(0));
}
