// Collectives in which each member writes into its slot at the others, and no member touches
// another's operands. `DirectCollective` in direct.rs gives their protocols.
//
// One thread deals with the same 16 bytes of every part, which makes them right in place.
#pragma once

#include "fold.cuh"
#include "meeting.cuh"

namespace nvshmem_rs::shim {

// Every 32 bits travel with a flag of their own, in a word that the receiver empties.
struct FlaggedWords {
    static constexpr unsigned IN_FLIGHT = 4;
    static constexpr uint64_t FLAG = 1ull << 32;

    struct Parcel {
        ulonglong2 low, high;
    };

    // Neighbouring threads write neighbouring bytes, with each of their two stores.
    static NVSHMEM_RS_INLINE uint64_t place(uint64_t box, unsigned at) {
        return box + 2 * at - at % (32 * WIDE);
    }
    static constexpr unsigned HIGH = 32 * WIDE;

    static NVSHMEM_RS_INLINE void send(uint64_t box, unsigned at, uint4 pack) {
        store_words(place(box, at), FLAG | pack.x, FLAG | pack.y);
        store_words(place(box, at) + HIGH, FLAG | pack.z, FLAG | pack.w);
    }

    static NVSHMEM_RS_INLINE void flush(Meeting&, unsigned) {}

    static NVSHMEM_RS_INLINE Parcel fetch(uint64_t box, unsigned at) {
        return {load_words(place(box, at)), load_words(place(box, at) + HIGH)};
    }

    static NVSHMEM_RS_INLINE Parcel wrap(uint4 pack) { return {{pack.x, pack.y}, {pack.z, pack.w}}; }

    static NVSHMEM_RS_INLINE void await(uint64_t box, unsigned at, Parcel& it) {
        while (!(it.low.x & it.low.y & it.high.x & it.high.y & FLAG)) it = fetch(box, at);
        store_words(place(box, at), 0, 0);
        store_words(place(box, at) + HIGH, 0, 0);
    }

    static NVSHMEM_RS_INLINE uint4 open(const Parcel& it) {
        return {uint32_t(it.low.x), uint32_t(it.low.y), uint32_t(it.high.x), uint32_t(it.high.y)};
    }
};

// The bytes travel as they are, and each block then raises a flag.
struct FlaggedBlocks {
    static constexpr unsigned IN_FLIGHT = 8;

    using Parcel = uint4;

    static NVSHMEM_RS_INLINE void send(uint64_t box, unsigned at, uint4 pack) {
        store_unit(box + at, WIDE, pack);
    }
    static NVSHMEM_RS_INLINE void flush(Meeting& meeting, unsigned phase) {
        meeting.exchange(phase, blockIdx.x);
    }
    static NVSHMEM_RS_INLINE Parcel fetch(uint64_t box, unsigned at) {
        return load_unit(box + at, WIDE);
    }
    static NVSHMEM_RS_INLINE Parcel wrap(uint4 pack) { return pack; }
    static NVSHMEM_RS_INLINE void await(uint64_t, unsigned, Parcel&) {}
    static NVSHMEM_RS_INLINE uint4 open(Parcel parcel) { return parcel; }
};

template <class Wire>
class Push {
public:
    NVSHMEM_RS_INLINE explicit Push(const DirectCollective& launch)
        : launch_(launch), flow_(launch.flow), meeting_(launch), others_(~(1u << launch.rank)) {}

    NVSHMEM_RS_INLINE void run() {
        if (!(launch_.waits_first ? meeting_.is_agreed() : meeting_.is_open())) return;
        each_pack([&](unsigned at) { send(at); });
        if (!launch_.waits_first && !meeting_.is_agreed()) return;
        Wire::flush(meeting_, 0);
        each_pack([&](unsigned at) { flow_.folds ? fold(at) : collect(0, flow_.from, at); });
        if (flow_.shared) {
            Wire::flush(meeting_, 1);
            if (flow_.served >> launch_.rank & 1) {
                each_pack([&](unsigned at) { collect(1, all_ranks(launch_) & others_, at); });
            }
        }
        meeting_.close();
    }

private:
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
        return min(max(int(launch_.call.bytes) - int(start), 0), int(WIDE));
    }

    NVSHMEM_RS_INLINE uint4 read(unsigned rank, unsigned at) const {
        return load_pack(launch_.call.src + rank * flow_.src_pitch + at, bytes_of(rank, at));
    }

    NVSHMEM_RS_INLINE void write(unsigned rank, unsigned at, uint4 pack) const {
        store_pack(launch_.call.dst + rank * flow_.dst_pitch + at, bytes_of(rank, at), pack);
    }

    // The second phase has the second half of an area.
    NVSHMEM_RS_INLINE uint64_t half(unsigned phase) const { return phase * launch_.area_bytes / 2; }

    NVSHMEM_RS_INLINE void send(unsigned at) const {
        const auto post = [&](unsigned rank, uint4 pack) {
            Wire::send(meeting_.outbox(rank), at, pack);
        };
        const uint32_t ranks = flow_.to & others_;
        if (flow_.src_pitch != 0) {
            for_ranks<8>(ranks, [&](unsigned rank) { return read(rank, at); }, post);
        } else if (ranks != 0) {
            const uint4 pack = read(0, at);
            round_ranks(ranks, launch_.rank, [&](unsigned rank) { post(rank, pack); });
        }
    }

    template <class Use>
    NVSHMEM_RS_INLINE void receive(unsigned phase, uint32_t ranks, unsigned at, Use use) const {
        const auto box = [&](unsigned rank) { return meeting_.inbox(rank) + half(phase); };
        for_ranks<Wire::IN_FLIGHT>(
            ranks,
            [&](unsigned rank) {
                return rank == launch_.rank ? Wire::wrap(read(rank, at)) : Wire::fetch(box(rank), at);
            },
            [&](unsigned rank, typename Wire::Parcel& parcel) {
                if (rank != launch_.rank) Wire::await(box(rank), at, parcel);
                use(rank, Wire::open(parcel));
            });
    }

    NVSHMEM_RS_INLINE void collect(unsigned phase, uint32_t ranks, unsigned at) const {
        receive(phase, ranks, at, [&](unsigned rank, uint4 pack) { write(rank, at, pack); });
    }

    // Hands a result to the member that it is for.
    NVSHMEM_RS_INLINE void serve(unsigned rank, unsigned at, uint4 pack) const {
        if (rank == launch_.rank) return write(rank, at, pack);
        Wire::send(meeting_.outbox(rank) + half(1), at, pack);
    }

    NVSHMEM_RS_INLINE void fold(unsigned at) const {
        const Collective& call = launch_.call;
        const bool inclusive = call.kind == CollectiveKind::InclusiveScan;
        const bool scans = flow_.shared && (inclusive || call.kind == CollectiveKind::ExclusiveScan);
        const unsigned first = __ffs(flow_.from) - 1;
        uint4 total = repeated(flow_.identity);
        receive(0, flow_.from, at, [&](unsigned rank, uint4 pack) {
            const uint4 before = total;
            total = rank == first ? pack : combined(call, total, pack);
            if (scans) serve(rank, at, inclusive ? total : before);
        });
        if (scans) return;
        total = finished(call, total, launch_.size);
        round_ranks(flow_.served, launch_.rank, [&](unsigned rank) { serve(rank, at, total); });
    }

    const DirectCollective& launch_;
    const Flow& flow_;
    Meeting meeting_;
    const uint32_t others_;
};

}  // namespace nvshmem_rs::shim

NVSHMEM_RS_DIRECT(push_words) { nvshmem_rs::shim::Push<nvshmem_rs::shim::FlaggedWords>(launch).run(); }
NVSHMEM_RS_DIRECT(push_blocks) {
    nvshmem_rs::shim::Push<nvshmem_rs::shim::FlaggedBlocks>(launch).run();
}
