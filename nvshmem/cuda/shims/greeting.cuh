// How members learn that all have come to the same collective. `Greeting` in direct.rs gives the
// protocol.
#pragma once

#include "abi.cuh"
#include "units.cuh"

namespace nvshmem_rs::shim {

// One thread's dealings with the PE that it greets and the PE that greets it.
class Greeter {
public:
    // `offset` leads to the copy of `to`, if the caller knows that this GPU maps it.
    NVSHMEM_RS_INLINE Greeter(const Greeting& greeting, int to, int from, const uint64_t* offset)
        : greeting_(greeting), to_(to), from_(from), offset_(offset ? *offset : 0), is_mapped_(offset) {
        if (is_idle()) return;
        sent = record_of(to).sent;
        received = record_of(from).received;
    }

    static NVSHMEM_RS_INLINE SequenceState& state(const Greeting& greeting) {
        return *reinterpret_cast<SequenceState*>(greeting.state);
    }

    // Whether an earlier collective of the sequence has differed.
    static NVSHMEM_RS_INLINE bool is_broken(const Greeting& greeting) {
        return *static_cast<volatile uint32_t*>(&state(greeting).broken) != 0;
    }

    NVSHMEM_RS_INLINE void greet() const { post(tag_of(sent)); }
    NVSHMEM_RS_INLINE void recant() const { post(BROKEN); }

    enum class Answer { None, Same, Different };

    NVSHMEM_RS_INLINE Answer listen() {
        if (is_idle()) return Answer::Same;
        heard_ = load_acquire(word_of(from_, received));
        if (heard_ == (tag_of(received) | greeting_.digest)) return Answer::Same;
        const uint64_t tag = heard_ & BROKEN;
        return tag == tag_of(received) || tag == BROKEN ? Answer::Different : Answer::None;
    }

    // Counts the greetings, once no other block will read the counts.
    NVSHMEM_RS_INLINE void save() const {
        if (is_idle()) return;
        record_of(to_).sent = sent + 1;
        record_of(from_).received = received + 1;
    }

    // Tells the host what was heard, and ends the sequence's collectives.
    NVSHMEM_RS_INLINE void report() const {
        *static_cast<volatile uint32_t*>(&state(greeting_).broken) = 1;
        Difference& difference = *reinterpret_cast<Difference*>(greeting_.difference);
        difference.ours = greeting_.digest;
        difference.pe = from_;
        store_release(&difference.theirs, heard_);
    }

    uint64_t sent = 0, received = 0;

private:
    static constexpr uint64_t BROKEN = 3ull << DIGEST_BITS;

    static NVSHMEM_RS_INLINE uint64_t tag_of(uint64_t count) {
        return (1 + count / 2 % 2) << DIGEST_BITS;
    }

    NVSHMEM_RS_INLINE bool is_idle() const { return to_ == greeting_.pe; }

    NVSHMEM_RS_INLINE volatile PeerRecord& record_of(int pe) const {
        return reinterpret_cast<PeerRecord*>(&state(greeting_) + 1)[pe];
    }

    NVSHMEM_RS_INLINE uint64_t* word_of(int pe, uint64_t count) const {
        return const_cast<uint64_t*>(&record_of(pe).greetings[count % 2]);
    }

    NVSHMEM_RS_INLINE void post(uint64_t tag) const {
        if (is_idle()) return;
        uint64_t* const word = word_of(greeting_.pe, sent);
        if (!is_mapped_) return nvshmemx_signal_op(word, tag | greeting_.digest, NVSHMEM_SIGNAL_SET, to_);
        *reinterpret_cast<volatile uint64_t*>(uint64_t(word) + offset_) = tag | greeting_.digest;
    }

    const Greeting& greeting_;
    const int to_, from_;
    const uint64_t offset_;
    const bool is_mapped_;
    uint64_t heard_ = 0;
};

// A whole warp waits for all its answers, or for one that differs. Only one block `speaks`.
NVSHMEM_RS_INLINE bool all_agree(Greeter& greeter, bool speaks) {
    for (;;) {
        const Greeter::Answer answer = greeter.listen();
        if (const unsigned lanes = __ballot_sync(~0u, answer == Greeter::Answer::Different)) {
            if (speaks) greeter.recant();
            if (speaks && threadIdx.x == __ffs(lanes) - 1) greeter.report();
            return false;
        }
        if (__all_sync(~0u, answer == Greeter::Answer::Same)) return true;
    }
}

// The same, one lane after another, so that each greeting vouches for those heard before it.
NVSHMEM_RS_INLINE bool agree_in_turn(Greeter& greeter, unsigned turns) {
    for (unsigned turn = 0; turn < turns; ++turn) {
        Greeter::Answer answer = Greeter::Answer::None;
        if (threadIdx.x == turn) {
            greeter.greet();
            while (answer == Greeter::Answer::None) answer = greeter.listen();
        }
        __syncwarp();
        if (__any_sync(~0u, answer == Greeter::Answer::Different)) {
            if (threadIdx.x > turn) greeter.recant();
            if (threadIdx.x == turn) greeter.report();
            return false;
        }
    }
    return true;
}

}  // namespace nvshmem_rs::shim

// One warp.
extern "C" __global__ void nvshmem_rs_gate(const __grid_constant__ nvshmem_rs::shim::Gate gate) {
    using namespace nvshmem_rs::shim;
    const Greeting& greeting = gate.greeting;
    Greeter greeter(greeting, gate.to[threadIdx.x], gate.from[threadIdx.x], nullptr);
    bool agreed = __all_sync(~0u, !Greeter::is_broken(greeting));
    if (agreed) {
        if (gate.holds && threadIdx.x == 0) nvshmem_quiet();
        __syncwarp();
        if (greeting.fence) fence_system();
        if (gate.turns == 0) greeter.greet();
        agreed = gate.turns == 0 ? all_agree(greeter, true) : agree_in_turn(greeter, gate.turns);
        greeter.save();
    }
    if (gate.holds && !agreed && threadIdx.x == 0) {
        nvshmem_signal_wait_until(&Greeter::state(greeting).never, NVSHMEM_CMP_NE, 0);
    }
}
