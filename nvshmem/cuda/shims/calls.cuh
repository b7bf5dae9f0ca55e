// Atomics and collectives whose kind and type are known only at run time.
#pragma once

#include "../nvshmem_rs.cuh"
#include "abi.cuh"
#include "dispatch.cuh"

namespace nvshmem_rs::shim {

// Returns the old value, if `fetch` asks for it.
template <class T>
NVSHMEM_RS_INLINE T atomic(AtomicKind kind, bool fetch, T* word, T operand, T expected, int pe) {
    const Remote<T> target = Span<T>(word, 1).at(pe);
    if (!fetch) {
        switch (kind) {
            case AtomicKind::Swap: atomic_set(target, 0, operand); return 0;
            case AtomicKind::Add: atomic_add(target, 0, operand); return 0;
            case AtomicKind::And: atomic_and(target, 0, operand); return 0;
            case AtomicKind::Or: atomic_or(target, 0, operand); return 0;
            case AtomicKind::Xor: atomic_xor(target, 0, operand); return 0;
            default: break;
        }
    }
    switch (kind) {
        case AtomicKind::Swap: return atomic_swap(target, 0, operand);
        case AtomicKind::CompareSwap: return atomic_compare_swap(target, 0, expected, operand);
        case AtomicKind::Add: return atomic_fetch_add(target, 0, operand);
        case AtomicKind::And: return atomic_fetch_and(target, 0, operand);
        case AtomicKind::Or: return atomic_fetch_or(target, 0, operand);
        case AtomicKind::Xor: return atomic_fetch_xor(target, 0, operand);
        default: return atomic_fetch(target, 0);
    }
}

// Stores the low `bytes` of `word`, which are 1, 2, 4 or 8.
NVSHMEM_RS_INLINE void store_word(uint64_t target, uint64_t word, uint32_t bytes, int pe) {
    switch (bytes) {
        case 1: return detail::put_word(reinterpret_cast<uint8_t*>(target), word, pe);
        case 2: return detail::put_word(reinterpret_cast<uint16_t*>(target), word, pe);
        case 4: return detail::put_word(reinterpret_cast<uint32_t*>(target), word, pe);
        default: return detail::put_word(reinterpret_cast<uint64_t*>(target), word, pe);
    }
}

template <class S>
NVSHMEM_RS_INLINE void collective(TeamHandle team, const Collective& call) {
    char* const dst = reinterpret_cast<char*>(call.dst);
    const char* const src = reinterpret_cast<const char*>(call.src);
    const auto combine = [element = call.element, op = call.op](detail::Pack a, detail::Pack b) {
        return combine_packs(a, b, element, op);
    };
    switch (call.kind) {
        case CollectiveKind::Barrier: return barrier<S>(team);
        case CollectiveKind::Sync: return sync<S>(team);
        case CollectiveKind::Broadcast:
            return detail::broadcast_bytes<S>(team, dst, src, call.bytes, team.pe(call.root));
        case CollectiveKind::AllGather:
            return detail::all_gather_bytes<S>(team, dst, src, call.bytes);
        case CollectiveKind::AllToAll:
            return detail::all_to_all_bytes<S>(team, dst, src, call.bytes);
        case CollectiveKind::AllReduce:
            return detail::all_reduce_bytes<S>(team, dst, src, call.bytes, combine);
        default:
            return detail::reduce_scatter_bytes<S>(team, dst, src, call.bytes, combine);
    }
}

}  // namespace nvshmem_rs::shim
