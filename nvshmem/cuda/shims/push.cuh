// Collectives in which each member writes into its slot at the others, and no member touches
// another's operands. `DirectCollective` in direct.rs gives their protocols.
//
// One thread deals with the same 16 bytes of every part, which makes them right in place.
#pragma once

#include "fold.cuh"
#include "meeting.cuh"

namespace nvshmem_rs::shim {

// The ranks whose loads are in flight at once.
constexpr unsigned IN_FLIGHT = 8;

// Every 32 bits travel with a flag of their own, in a word that the receiver empties.
struct FlaggedWords {
    static constexpr uint64_t FLAG = 1ull << 32;
    // Neighbouring threads write neighbouring bytes, with each of their two stores.
    static constexpr unsigned HIGH = 32 * WIDE;

    static NVSHMEM_RS_INLINE unsigned place(unsigned at) { return 2 * at - at % HIGH; }

    static NVSHMEM_RS_INLINE void send(uint64_t to, uint4 pack) {
        store_words(to, FLAG | pack.x, FLAG | pack.y);
        store_words(to + HIGH, FLAG | pack.z, FLAG | pack.w);
    }

    static NVSHMEM_RS_INLINE void flush(Meeting&, unsigned) {}

    static NVSHMEM_RS_INLINE void receive(uint4 (&packs)[IN_FLIGHT], const uint64_t* boxes,
                                          unsigned count, unsigned place) {
        for (uint64_t flags = 0; !(flags & FLAG);) {
            ulonglong2 low[IN_FLIGHT], high[IN_FLIGHT];
#pragma unroll
            for (unsigned i = 0; i < IN_FLIGHT; ++i) low[i] = high[i] = {FLAG, FLAG};
            unrolled<IN_FLIGHT>(count, [&](unsigned i) {
                low[i] = load_words(boxes[i] + place);
                high[i] = load_words(boxes[i] + place + HIGH);
            });
            flags = FLAG;
#pragma unroll
            for (unsigned i = 0; i < IN_FLIGHT; ++i) {
                flags &= low[i].x & low[i].y & high[i].x & high[i].y;
                packs[i] = make_uint4(low[i].x, low[i].y, high[i].x, high[i].y);
            }
        }
    }

    static NVSHMEM_RS_INLINE void release(uint64_t from) {
        store_words(from, 0, 0);
        store_words(from + HIGH, 0, 0);
    }
};

// The bytes travel as they are, and each block then raises a flag.
struct FlaggedBlocks {
    static NVSHMEM_RS_INLINE unsigned place(unsigned at) { return at; }
    static NVSHMEM_RS_INLINE void send(uint64_t to, uint4 pack) { store_unit(to, WIDE, pack); }
    static NVSHMEM_RS_INLINE void flush(Meeting& meeting, unsigned phase) {
        meeting.exchange(phase, blockIdx.x);
    }
    static NVSHMEM_RS_INLINE void receive(uint4 (&packs)[IN_FLIGHT], const uint64_t* boxes,
                                          unsigned count, unsigned place) {
        unrolled<IN_FLIGHT>(count, [&](unsigned i) { packs[i] = load_unit(boxes[i] + place, WIDE); });
    }
    static NVSHMEM_RS_INLINE void release(uint64_t) {}
};

// A member sends to itself as to the others, which keeps the loops short.
template <class Wire>
class Push {
public:
    NVSHMEM_RS_INLINE explicit Push(const DirectCollective& launch)
        : launch_(launch), call_(launch.call), flow_(launch.flow) {}

    NVSHMEM_RS_INLINE void run() {
        Meeting meeting(launch_);
        if (threadIdx.x < launch_.size) {
            boxes().out[threadIdx.x] = meeting.outbox();
            boxes().in[threadIdx.x] = meeting.inbox();
        }
        if (!(launch_.waits_first ? meeting.is_agreed() : meeting.is_open())) return;
        each_pack([&](unsigned at) { send(at); });
        if (!launch_.waits_first && !meeting.is_agreed()) return;
        Wire::flush(meeting, 0);
        if (flow_.folds) each_pack([&](unsigned at) { fold(at); });
        if (flow_.shared) Wire::flush(meeting, 1);
        each_pack([&](unsigned at) { collect(at); });
        meeting.close();
    }

private:
    struct Boxes {
        uint64_t out[MAX_DIRECT_MEMBERS], in[MAX_DIRECT_MEMBERS];
    };
    static NVSHMEM_RS_INLINE Boxes& boxes() {
        __shared__ Boxes boxes;
        return boxes;
    }

    template <class Visit>
    NVSHMEM_RS_INLINE void each_pack(Visit visit) const {
        const unsigned step = gridDim.x * blockDim.x * WIDE;
        for (unsigned at = (blockIdx.x * blockDim.x + threadIdx.x) * WIDE; at < flow_.part_bytes;
             at += step) {
            visit(at);
        }
    }

    // How much of a pack of this rank's part exists. The last shares can be short or empty.
    NVSHMEM_RS_INLINE unsigned bytes_of(unsigned rank, unsigned at) const {
        const unsigned start = at + (flow_.shared ? rank * flow_.part_bytes : 0);
        return min(max(int(call_.bytes) - int(start), 0), int(WIDE));
    }

    // Whether the pack is whole and aligned in every rank's part.
    NVSHMEM_RS_INLINE bool is_plain(uint64_t start, uint64_t pitch, unsigned at) const {
        return (start | pitch) % WIDE == 0 && bytes_of(launch_.size - 1, at) == WIDE;
    }

    // The second phase has the second half of an area.
    NVSHMEM_RS_INLINE unsigned second_half() const {
        return flow_.shared ? launch_.area_bytes / 2 : 0;
    }

    NVSHMEM_RS_INLINE void send_to_all(Ranks ranks, unsigned place, uint4 pack) const {
#pragma unroll 2
        for (unsigned rank = ranks.first; rank < ranks.end; ++rank) {
            Wire::send(boxes().out[rank] + place, pack);
        }
    }

    NVSHMEM_RS_INLINE void send(unsigned at) const {
        const uint64_t pitch = flow_.src_pitch, src = call_.src + at;
        const unsigned place = Wire::place(at), end = flow_.to.end;
        if (pitch != 0 && is_plain(call_.src, pitch, at)) {
            for (unsigned first = flow_.to.first; first < end; first += IN_FLIGHT) {
                uint4 packs[IN_FLIGHT];
                unrolled<IN_FLIGHT>(end - first, [&](unsigned i) {
                    packs[i] = load_unit(src + (first + i) * pitch, WIDE);
                });
                unrolled<IN_FLIGHT>(end - first, [&](unsigned i) {
                    Wire::send(boxes().out[first + i] + place, packs[i]);
                });
            }
            return;
        }
        const unsigned step = pitch == 0 ? MAX_DIRECT_MEMBERS : 1;
#pragma unroll 1
        for (unsigned rank = flow_.to.first; rank < end; rank += step) {
            const uint4 pack = load_pack(src + rank * pitch, bytes_of(rank, at));
            send_to_all({rank, min(rank + step, end)}, place, pack);
        }
    }

    // Calls `use(first, packs, count)` until it has had a pack from each of the ranks.
    template <class Use>
    NVSHMEM_RS_INLINE void receive(Ranks ranks, unsigned place, Use use) const {
        for (unsigned first = ranks.first; first < ranks.end; first += IN_FLIGHT) {
            uint4 packs[IN_FLIGHT];
            Wire::receive(packs, boxes().in + first, ranks.end - first, place);
            use(first, packs, ranks.end - first);
        }
    }

    NVSHMEM_RS_INLINE void release(Ranks ranks, unsigned place) const {
#pragma unroll 2
        for (unsigned rank = ranks.first; rank < ranks.end; ++rank) Wire::release(boxes().in[rank] + place);
    }

    NVSHMEM_RS_INLINE void fold(unsigned at) const {
        const unsigned place = Wire::place(at);
        uint4 total = repeated(flow_.identity);
        receive(flow_.from, place, [&](unsigned first, uint4(&packs)[IN_FLIGHT], unsigned count) {
            total = first == flow_.from.first ? packs[0] : combined(total, packs[0], call_.element, call_.op);
            with_combiner(call_, [&](auto combine) {
                unrolled<IN_FLIGHT - 1>(count - 1, [&](unsigned i) { total = combine(total, packs[i + 1]); });
            });
        });
        total = finished(call_, total, launch_.size);
        if (flow_.shared) {
            send_to_all(flow_.served, place + second_half(), total);
        } else {
            store_pack(call_.dst + at, bytes_of(0, at), total);
        }
        release(flow_.from, place);
    }

    NVSHMEM_RS_INLINE void collect(unsigned at) const {
        const unsigned place = Wire::place(at) + second_half();
        const uint64_t pitch = flow_.dst_pitch, dst = call_.dst + at;
        receive(flow_.collected, place, [&](unsigned first, uint4(&packs)[IN_FLIGHT], unsigned count) {
            const uint64_t start = dst + first * pitch;
            if (is_plain(call_.dst, pitch, at)) {
                unrolled<IN_FLIGHT>(count, [&](unsigned i) { store_unit(start + i * pitch, WIDE, packs[i]); });
            } else {
                unrolled<IN_FLIGHT>(count, [&](unsigned i) {
                    store_rest(start + i * pitch, bytes_of(first + i, at), packs[i]);
                });
            }
        });
        release(flow_.collected, place);
    }

    const DirectCollective& launch_;
    const Collective& call_;
    const Flow& flow_;
};

}  // namespace nvshmem_rs::shim

NVSHMEM_RS_DIRECT(push_words, WORD_THREADS) {
    nvshmem_rs::shim::Push<nvshmem_rs::shim::FlaggedWords>(launch).run();
}
NVSHMEM_RS_DIRECT(push_blocks, DIRECT_THREADS) {
    nvshmem_rs::shim::Push<nvshmem_rs::shim::FlaggedBlocks>(launch).run();
}
