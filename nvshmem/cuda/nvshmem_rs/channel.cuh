// This PE's two ends of a channel. <nvshmem_rs.cuh> leaves it out, as the name is a common one.
#pragma once

#include "signal.cuh"

namespace nvshmem_rs {

// A `Channel<T>` of the host, from the two arguments that its `slots()` and `state()` become. One
// group at a time uses each end, in turn with the host's calls.
template <class T>
class Channel {
public:
    // The signals of the state.
    enum Word { Arrived, Taken, Credit, Sent, Length, To, From };

    NVSHMEM_RS_INLINE Channel(Span<T> slots, SignalSpan state) : slots_(slots), state_(state) {}

    // The slot that the next message goes into, which is free.
    NVSHMEM_RS_INLINE Remote<T> next_slot() const { return slot(word(Sent)).at(int(word(To))); }

    // Sends what the scope has put into `next_slot`, then waits until the channel has room.
    template <class S>
    NVSHMEM_RS_INLINE void commit() const {
        detail::once<S>([&] { advance(Sent, Credit, int(word(To)), Arrived, 0); });
    }

    // Copies one message into `next_slot`, and commits it.
    template <class S>
    NVSHMEM_RS_INLINE void send(Source<T> message) const {
        put_nbi<S>(next_slot(), message);
        commit<S>();
    }

    // Gives up the last message, and waits for the next.
    template <class S>
    NVSHMEM_RS_INLINE Span<T> receive() const {
        detail::once<S>([&] { advance(Taken, Arrived, int(word(From)), Credit, slots() - 2); });
        return message();
    }

    // The message that was received last.
    NVSHMEM_RS_INLINE Span<T> message() const { return slot(word(Taken) - 1); }

private:
    NVSHMEM_RS_INLINE uint64_t word(Word which) const { return fetch_signal(state_, which); }
    NVSHMEM_RS_INLINE size_t slots() const { return slots_.size() / word(Length); }
    NVSHMEM_RS_INLINE Span<T> slot(uint64_t number) const {
        return slots_.slice(number % slots() * word(Length), word(Length));
    }

    // Counts one more, tells `pe`, and waits until that PE has let this one come so far.
    NVSHMEM_RS_INLINE void advance(Word count, Word own, int pe, Word theirs, uint64_t lead) const {
        const uint64_t now = word(count) + 1;
        signal(state_.at(my_pe()), count, Update::set(now));
        quiet();
        signal(state_.at(pe), theirs, Update::set(now + lead));
        // A transport could let the next update overtake it.
        if (!slots_.at(pe).peer_pointer()) quiet();
        wait_signal(state_, own, Compare::Ge, now);
    }

    Span<T> slots_;
    SignalSpan state_;
};

}  // namespace nvshmem_rs
