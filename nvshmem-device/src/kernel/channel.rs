//! This PE's two ends of a channel.

use bytemuck::Pod;

use super::check::check;
use super::{Group, Remote, my_pe};
use crate::codes::ChannelWord::{self, Arrived, Credit, From, Length, Sent, Taken, To};
use crate::{Compare, PeId, Scope, SignalSpan, Span, Update};

/// A channel of the host, inside a kernel. One group at a time uses each end, in turn with the host's
/// calls. An end that this PE does not have traps.
///
#[doc = example!("channel")]
#[derive(Clone, Copy, Debug)]
pub struct Channel<T> {
    slots: Span<T>,
    state: SignalSpan,
}

impl<T: Pod> Channel<T> {
    /// From the two arguments that the host's `slots()` and `state()` become.
    #[inline(always)]
    pub fn new(slots: Span<T>, state: SignalSpan) -> Self {
        Self { slots, state }
    }

    /// The slot that the next message goes into, which is free.
    #[inline(always)]
    #[track_caller]
    pub fn next_slot(self) -> Remote<T> {
        self.slot(self.word(Sent)).at(self.pe(To))
    }

    /// Sends what the group has put into [`next_slot`](Self::next_slot), then waits until the channel
    /// has room.
    #[inline(always)]
    #[track_caller]
    pub fn commit<S: Scope>(self, group: Group<S>) {
        self.advance(group, [Sent, Credit], (To, Arrived), 0);
    }

    /// Copies one message into [`next_slot`](Self::next_slot), and commits it.
    #[inline(always)]
    #[track_caller]
    pub fn send<S: Scope>(self, group: Group<S>, message: Span<T>) {
        group.put_nbi(self.next_slot(), message);
        self.commit(group);
    }

    /// Gives up the last message, and waits for the next.
    #[inline(always)]
    #[track_caller]
    pub fn receive<S: Scope>(self, group: Group<S>) -> Span<T> {
        self.advance(group, [Taken, Arrived], (From, Credit), self.layout().0 - 2);
        self.message()
    }

    /// The message that was received last.
    #[inline(always)]
    #[track_caller]
    pub fn message(self) -> Span<T> {
        self.slot(self.word(Taken).wrapping_sub(1))
    }

    #[inline(always)]
    #[track_caller]
    fn word(self, which: ChannelWord) -> u64 {
        Group::thread().fetch_signal(self.state, which as usize)
    }

    #[inline(always)]
    #[track_caller]
    fn pe(self, end: ChannelWord) -> PeId {
        PeId::new(self.word(end) as usize)
    }

    /// The number of slots, and the elements of each.
    #[inline(always)]
    #[track_caller]
    fn layout(self) -> (u64, usize) {
        let (all, len) = (self.slots.len(), self.word(Length) as usize);
        check!(len > 0 && all / len > 2, "%lu elements are not a channel's slots of %lu", all, len);
        ((all / len) as u64, len)
    }

    #[inline(always)]
    #[track_caller]
    fn slot(self, number: u64) -> Span<T> {
        let (slots, len) = self.layout();
        let start = (number % slots) as usize * len;
        self.slots.slice(start..start + len)
    }

    /// Counts one more, tells the other end, and waits until it has let this one come so far.
    #[inline(always)]
    #[track_caller]
    fn advance<S: Scope>(
        self,
        group: Group<S>,
        [count, own]: [ChannelWord; 2],
        (end, theirs): (ChannelWord, ChannelWord),
        lead: u64,
    ) {
        group.sync_threads();
        if group.rank() == 0 {
            let (me, now, pe) = (Group::thread(), self.word(count) + 1, self.pe(end));
            me.signal(self.state.at(my_pe()), count as usize, Update::Set(now));
            me.quiet();
            me.signal(self.state.at(pe), theirs as usize, Update::Set(now + lead));
            // A transport could let the next update overtake it.
            if self.slots.at(pe).mapped().is_none() {
                me.quiet();
            }
            me.wait_signal(self.state, own as usize, Compare::Ge, now);
        }
        group.sync_threads();
    }
}
