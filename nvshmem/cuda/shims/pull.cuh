// Collectives that load and store the members' own operands. `DirectCollective` in direct.rs gives their
// protocol.
//
// Every byte that is written is read and written by one thread of one member, which makes them
// right in place. Each result is computed in order of rank, so it has the same bits everywhere.
#pragma once

#include "fold.cuh"
#include "meeting.cuh"

namespace nvshmem_rs::shim {

// Runs `body` once every member has come, and ends once every member has run it.
template <class Body>
NVSHMEM_RS_INLINE void while_all_are_here(const DirectCollective& launch, Body body) {
    Meeting meeting(launch);
    if (!meeting.is_agreed()) return;
    body(Sharer{threadIdx.x, blockDim.x, blockIdx.x, gridDim.x});
    // Behind a gate, the grid is too large for all its blocks to wait.
    if (launch.greets || is_last_block(&Greeter::state(launch.greeting).blocks)) {
        meeting.exchange(1, launch.greets ? blockIdx.x : 0);
    }
    meeting.close();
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

template <class Combine>
NVSHMEM_RS_INLINE void reduce_unit(const DirectCollective& launch, Units<1> units, uint64_t dst,
                                   uint64_t src, Combine combine) {
    constexpr unsigned AT_ONCE = 4;
    uint4 total[1];
    for (unsigned first = 0; first < launch.size; first += AT_ONCE) {
        uint4 next[AT_ONCE][1];
        unrolled<AT_ONCE>(launch.size - first, [&](unsigned i) {
            units.load(next[i], src + launch.members[first + i].offset);
        });
        unrolled<AT_ONCE>(launch.size - first, [&](unsigned i) {
            total[0] = first + i == 0 ? next[i][0] : combine(total[0], next[i][0]);
        });
    }
    total[0] = finished(launch.call, total[0], launch.size);
    if (launch.call.kind == CollectiveKind::AllReduce) {
        store_everywhere(launch, units, dst, total);
    } else {
        units.store(dst, total);
    }
}

}  // namespace nvshmem_rs::shim

NVSHMEM_RS_DIRECT(pull_copy, DIRECT_THREADS) {
    using namespace nvshmem_rs::shim;
    const Collective& call = launch.call;
    while_all_are_here(launch, [&](Sharer me) {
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

NVSHMEM_RS_DIRECT(pull_reduce, DIRECT_THREADS) {
    using namespace nvshmem_rs::shim;
    const Collective& call = launch.call;
    while_all_are_here(launch, [&](Sharer me) {
        uint64_t dst = call.dst, src = call.src + launch.rank * call.bytes, bytes = call.bytes;
        if (call.kind == CollectiveKind::AllReduce) {
            const Share share(call.bytes, launch.rank, launch.size);
            dst = call.dst + share.start;
            src = call.src + share.start;
            bytes = share.bytes;
        }
        with_combiner(call, [&](auto combine) {
            cover<1>(me, dst | src, bytes,
                     [&](Units<1> units) { reduce_unit(launch, units, dst, src, combine); });
        });
    });
}
