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

// The units of `RANKS` members are in flight at once.
template <unsigned RANKS, unsigned N, class Combine>
NVSHMEM_RS_INLINE void reduce_units(const DirectCollective& launch, Units<N> units, uint64_t dst,
                                    uint64_t src, Combine combine) {
    uint4 total[N];
    for (unsigned first = 0; first < launch.size; first += RANKS) {
        uint4 next[RANKS][N];
        unrolled<RANKS>(launch.size - first, [&](unsigned r) {
            units.load(next[r], src + launch.members[first + r].offset);
        });
        unrolled<RANKS>(launch.size - first, [&](unsigned r) {
#pragma unroll
            for (unsigned i = 0; i < N; ++i) {
                total[i] = first + r == 0 ? next[r][i] : combine(total[i], next[r][i]);
            }
        });
    }
#pragma unroll
    for (unsigned i = 0; i < N; ++i) total[i] = finished(launch.call, total[i], launch.size);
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
            if (launch.flow.identity == 1) {
                cover<4>(me, dst | src, bytes, [&](auto units) { reduce_units<1>(launch, units, dst, src, combine); });
            } else if (launch.flow.identity == 2) {
                cover<2>(me, dst | src, bytes, [&](auto units) { reduce_units<2>(launch, units, dst, src, combine); });
            } else if (launch.flow.identity == 3) {
                cover<1>(me, dst | src, bytes, [&](auto units) { reduce_units<4>(launch, units, dst, src, combine); });
            } else {
                cover<1>(me, dst | src, bytes, [&](auto units) { reduce_units<8>(launch, units, dst, src, combine); });
            }
        });
    });
}
