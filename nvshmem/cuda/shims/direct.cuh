// Multi-block collectives over peer pointers. `DirectCollective` in abi.rs gives their protocol.
//
// Every byte that is written is read and written by one thread of one member, which makes them
// right in place. Each result is computed in order of rank, so it has the same bits everywhere.
#pragma once

#include "abi.cuh"
#include "dispatch.cuh"
#include "slots.cuh"
#include "units.cuh"

namespace nvshmem_rs::shim {

// The rounds with other members. Thread `i` of a block deals with rank `i`.
class Rounds {
public:
    NVSHMEM_RS_INLINE explicit Rounds(const DirectCollective& launch)
        : launch_(launch), mine_(threadIdx.x < launch.size && threadIdx.x != launch.rank) {
        if (mine_) count_ = slot_of(launch, threadIdx.x).rounds;
    }

    // Holds a round, for which one block must `announce` this member. The writes that peers are to
    // see must have been fenced. Theirs are seen after the kernel, or at once with `acquire`.
    NVSHMEM_RS_INLINE void hold(bool announce, bool acquire) {
        if (mine_) {
            const uint64_t round = ++count_ << TEAM_BITS, next = round + (1 << TEAM_BITS);
            if (announce) {
                nvshmemx_signal_op(&slot_of(launch_, launch_.rank).signal, round | launch_.team,
                                   NVSHMEM_SIGNAL_SET, launch_.members[threadIdx.x].pe);
            }
            // A peer that is a round ahead has compared the teams. One in another team never gets
            // there, and the hosts report it.
            uint64_t* const theirs = &slot_of(launch_, threadIdx.x).signal;
            nvshmem_signal_wait_until(theirs, NVSHMEM_CMP_GE, round);
            // What the wait returns is a plain load, which the cache may answer.
            const uint64_t seen = nvshmem_signal_fetch(theirs);
            if (seen < next && seen != (round | launch_.team)) {
                nvshmem_signal_wait_until(theirs, NVSHMEM_CMP_GE, next);
            }
            if (acquire) __threadfence_system();
        }
        __syncthreads();
    }

    // Stores the counts, once no other block will read them.
    NVSHMEM_RS_INLINE void save() const {
        if (mine_) slot_of(launch_, threadIdx.x).rounds = count_;
    }

private:
    static constexpr unsigned TEAM_BITS = 16;

    const DirectCollective& launch_;
    const bool mine_;
    uint64_t count_ = 0;
};

template <class Body>
NVSHMEM_RS_INLINE void between_rounds(const DirectCollective& launch, Body body) {
    Rounds rounds(launch);
    if (launch.fence && blockIdx.x == 0 && threadIdx.x < launch.size) __threadfence_system();
    if (launch.enter) rounds.hold(blockIdx.x == 0, launch.call.bytes > 0);
    if (launch.call.bytes > 0) body(Sharer{threadIdx.x, blockDim.x, blockIdx.x, gridDim.x});
    if (launch.leave || gridDim.x > 1) {
        if (!is_last_block(reinterpret_cast<unsigned*>(launch.state))) return;
    }
    if (launch.leave) rounds.hold(true, false);
    rounds.save();
}

// Part `index` of `parts` that `bytes` are cut into, at multiples of 128 bytes.
struct Share {
    uint64_t start, bytes;

    NVSHMEM_RS_INLINE Share(uint64_t whole, unsigned index, unsigned parts) {
        const uint64_t most = (whole / parts / 128 + 1) * 128;
        start = min(index * most, whole);
        bytes = min(most, whole - start);
    }
};

// The rank that is `i` after this member's, so that members do not all turn to the same peer.
NVSHMEM_RS_INLINE unsigned staggered(const DirectCollective& launch, unsigned i) {
    const unsigned rank = launch.rank + i;
    return rank < launch.size ? rank : rank - launch.size;
}

template <unsigned N>
NVSHMEM_RS_INLINE void store_everywhere(const DirectCollective& launch, Units<N> units,
                                        uint64_t dst, const uint4 (&values)[N]) {
    for (unsigned i = 0; i < launch.size; ++i) {
        units.store(dst + launch.members[staggered(launch, i)].offset, values);
    }
}

template <unsigned N>
NVSHMEM_RS_INLINE void spread(const DirectCollective& launch, Units<N> units, uint64_t dst,
                              uint64_t from) {
    uint4 values[N];
    units.load(values, from);
    store_everywhere(launch, units, dst, values);
}

template <unsigned N>
NVSHMEM_RS_INLINE void swap(Units<N> units, uint64_t here, uint64_t there) {
    uint4 ours[N], theirs[N];
    units.load(ours, here);
    units.load(theirs, there);
    units.store(there, ours);
    units.store(here, theirs);
}

NVSHMEM_RS_INLINE void all_to_all(const DirectCollective& launch, Sharer me) {
    const Collective& call = launch.call;
    // The blocks are dealt out among the peers, or take several each if they are fewer.
    const unsigned first = me.group % launch.size;
    const Sharer turn{me.lane, me.lanes, me.group / launch.size,
                      (me.groups - first + launch.size - 1) / launch.size};
    for (unsigned i = first; i < launch.size; i += me.groups) {
        const unsigned rank = staggered(launch, i);
        const uint64_t here = call.src + rank * call.bytes;
        const uint64_t there = call.dst + launch.rank * call.bytes + launch.members[rank].offset;
        if (call.dst != call.src) {
            cover(turn, here | there, call.bytes,
                  [&](auto units) { copy_units(units, there, here); });
        } else if (i > 0) {
            // In place, each of two members swaps half of the pair of blocks between them.
            const Share half(call.bytes, rank < launch.rank, 2);
            cover(turn, here | there, half.bytes,
                  [&](auto units) { swap(units, here + half.start, there + half.start); });
        }
    }
}

template <unsigned N>
NVSHMEM_RS_INLINE void reduce_units(const DirectCollective& launch, Units<N> units, uint64_t dst,
                                    uint64_t src) {
    uint4 total[N];
    units.load(total, src + launch.members[0].offset);
    for (unsigned rank = 1; rank < launch.size; ++rank) {
        uint4 next[N];
        units.load(next, src + launch.members[rank].offset);
        units.each(
            [&](unsigned i, uint64_t) { total[i] = combined(launch.call, total[i], next[i]); });
    }
    if (launch.call.kind == CollectiveKind::AllReduce) {
        store_everywhere(launch, units, dst, total);
    } else {
        units.store(dst, total);
    }
}

}  // namespace nvshmem_rs::shim

extern "C" __global__ void nvshmem_rs_direct_copy(
    const __grid_constant__ nvshmem_rs::shim::DirectCollective launch) {
    using namespace nvshmem_rs::shim;
    const Collective& call = launch.call;
    between_rounds(launch, [&](Sharer me) {
        if (call.kind == CollectiveKind::AllToAll) return all_to_all(launch, me);
        uint64_t dst = call.dst + launch.rank * call.bytes, from = call.src, bytes = call.bytes;
        if (call.kind == CollectiveKind::Broadcast) {
            // Every member passes on a share, so that the root's links carry the data once or
            // twice.
            const Share share(call.bytes, launch.rank, launch.size);
            dst = call.dst + share.start;
            from = call.src + share.start + launch.members[call.root].offset;
            bytes = share.bytes;
        }
        cover(me, dst | from, bytes, [&](auto units) { spread(launch, units, dst, from); });
    });
}

extern "C" __global__ void nvshmem_rs_direct_reduce(
    const __grid_constant__ nvshmem_rs::shim::DirectCollective launch) {
    using namespace nvshmem_rs::shim;
    const Collective& call = launch.call;
    between_rounds(launch, [&](Sharer me) {
        uint64_t dst = call.dst, src = call.src + launch.rank * call.bytes, bytes = call.bytes;
        if (call.kind == CollectiveKind::AllReduce) {
            const Share share(call.bytes, launch.rank, launch.size);
            dst = call.dst + share.start;
            src = call.src + share.start;
            bytes = share.bytes;
        }
        cover(me, dst | src, bytes, [&](auto units) { reduce_units(launch, units, dst, src); });
    });
}
