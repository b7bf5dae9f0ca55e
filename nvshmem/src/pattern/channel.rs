//! Bounded streams of messages from one PE to another.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytemuck::Pod;
use nvshmem_device::PeId;
use nvshmem_device::codes::ChannelWord::{self, Arrived, Credit, Sent, Taken};

use super::allocator::{Allocator, settle};
use crate::error::{Error, Result, name_pes};
use crate::memory::operand::Place;
use crate::memory::{Buffer, Destination, Remote, Signals, Source, View};
use crate::ops::Queue;
use crate::ops::counted::step;
use crate::ops::transfer::check_len;
use crate::runtime::StreamCall;
use crate::runtime::fault::FaultCell;
use crate::shim::abi::{Step, UNMAPPED};
use crate::team::Team;

/// Besides its capacity, a channel has the slot that is being filled and the one that is being read.
const OPEN_SLOTS: usize = 2;
/// The word of the state that counts a grid's blocks. It follows those that kernels know.
const BLOCKS: usize = ChannelWord::From as usize + 1;

/// This PE's ends of channels that carry messages of one length: one to a PE, and one from a PE.
///
/// Messages arrive in order, and none is overwritten before it has been read. They are counted on the
/// device, so graphs replay them, and kernels can send and receive too: pass them
/// [`slots`](Self::slots) and [`state`](Self::state). Use each end from one stream at a time.
/// [`Queue::cancel_waits`] ends its waits, after which it is of no more use.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let q = pe.on(pe.stream())?;
/// let ring = nvshmem::Channel::new(pe, pe.world(), Some(pe.next()), 3, 1)?;
/// let message = pe.from_slice(&[pe.id().index(); 3])?;
/// ring.send(&q, &message)?;
/// ring.receive(&q, &message)?;
/// assert_eq!(q.to_vec(&message)?, [pe.previous().index(); 3]);
/// # Ok(()) }).unwrap();
/// ```
pub struct Channel<T> {
    slots: Buffer<T>,
    state: Signals,
    len: usize,
    to: End,
    from: End,
    fault: Arc<FaultCell>,
    /// Whether messages may have been sent that the host has not counted.
    sends_unseen: AtomicBool,
}

#[derive(Debug)]
struct End {
    pe: Option<PeId>,
    /// The messages that the host has queued here.
    calls: AtomicU64,
}

impl<T: Pod> Channel<T> {
    /// Opens a channel from this PE `to` a member, or none, for messages of `len` elements. A sender
    /// waits once it is `capacity` messages ahead, and each PE holds two more than that.
    ///
    /// **Collective**, as the [`Allocator`] says. Members give the same `len` and `capacity`, and no two
    /// name the same PE.
    ///
    /// # Errors
    /// [`Error::InvalidPattern`], [`Error::NotAMember`], [`Error::NeedsMps`], and those of allocating.
    #[track_caller]
    pub fn new<A: Allocator>(
        allocator: &A,
        team: &Team,
        to: Option<PeId>,
        len: usize,
        capacity: usize,
    ) -> Result<Self> {
        let (call, pe) = ("Channel::new", A::pe(allocator));
        let own = to.map_or(Ok(usize::MAX), |to| team.require_member(to)).map(|rank| vec![rank]);
        let from = settle(
            allocator,
            team,
            (call, (len, capacity, size_of::<T>())),
            own,
            |ranks| {
                let senders = |rank| {
                    let members = team.members().iter().zip(&ranks);
                    Vec::from_iter(members.filter(|it| *it.1 == rank).map(|it| *it.0))
                };
                let reason = if let Some(rank) =
                    (0..team.size()).find(|&rank| senders(rank).len() > 1)
                {
                    let (senders, to) = (name_pes(&senders(rank)), team.members()[rank]);
                    format!("{senders} all send to PE {to}. Open a channel for each")
                } else if len == 0 || !(1..1 << 31).contains(&capacity) {
                    format!(
                        "it would hold {capacity} messages of {len} elements. Ask for 1 or more of each, \
                     and fewer than 2^31 messages"
                    )
                } else {
                    return Ok(senders(team.rank()).pop());
                };
                Err(Error::InvalidPattern { call, reason })
            },
        )?;

        let all = len.saturating_mul(capacity + OPEN_SLOTS);
        let slots = A::zeros(allocator, team, all)?.slice(..all)?.into_owned();
        let state = A::zeros(allocator, team, BLOCKS + 1)?;
        let number = |end: Option<PeId>| end.map_or(pe.size(), PeId::index);
        // From `Credit` on, in the order of `ChannelWord`.
        let words = [capacity, 0, len, number(to), number(from)].map(|word| word as u64);
        pe.put(state.slice(Credit as usize..BLOCKS)?.at(pe.id()), &words)?;
        // No receiver may give credit before that.
        pe.all_gather_value(team, 0u8)?;
        let [to, from] = [to, from].map(|pe| End { pe, calls: 0.into() });
        let fault = pe.runtime.areas.faults.take("Channel", pe.id())?;
        Ok(Self { slots, state: Signals(state), len, to, from, fault, sends_unseen: false.into() })
    }

    /// The PE that this one sends to.
    pub fn receiver(&self) -> Option<PeId> {
        self.to.pe
    }

    /// The PE that sends to this one.
    pub fn sender(&self) -> Option<PeId> {
        self.from.pe
    }

    /// The first of the two arguments from which a kernel makes its `Channel`.
    pub fn slots(&self) -> View<'_, T> {
        self.slots.view()
    }

    /// The second of the two arguments from which a kernel makes its `Channel`.
    pub fn state(&self) -> &Signals {
        self.sends_unseen.store(true, Relaxed);
        &self.state
    }

    /// Queues the sending of one message. The stream then waits while the channel is over its capacity.
    ///
    /// # Errors
    /// [`Error::InvalidPattern`] if this PE has no receiver, [`Error::LengthMismatch`],
    /// [`Error::Unregistered`].
    #[track_caller]
    pub fn send(&self, queue: &Queue, message: impl Source<T>) -> Result<()> {
        let call = queue.call("Channel::send")?;
        let (pe, plain) = self.begin(&call, true)?;
        message.lend(&call, |message| {
            check_len(call.name, "message", self.len, message.len)?;
            if plain.offset == UNMAPPED && message.place == Place::Device {
                return Err(Error::Unregistered { pe });
            }
            let (dst, src, bytes) = (self.slots.view().address(), message.address, self.bytes());
            call.note_flows(|me| [([me, pe], bytes)]);
            self.advance(&call, Step { dst, src, bytes, ..plain })
        })
    }

    /// The receiver's slot for the next message, to put into on this queue before a
    /// [`commit`](Self::commit).
    ///
    /// The host tells the slot from its own calls, so this is refused once graphs or kernels may have
    /// sent. A kernel's `next_slot` is always right.
    ///
    /// # Errors
    /// [`Error::InvalidPattern`] then, or if this PE has no receiver; [`Error::NotCapturable`].
    #[track_caller]
    pub fn next_slot(&self, queue: &Queue) -> Result<Remote<'_, T>> {
        let call = queue.call("Channel::next_slot")?;
        call.refuse_capture("each replay has another slot. Use `send`, or a kernel's `next_slot`")?;
        if self.sends_unseen.load(Relaxed) {
            let reason =
                "a graph or a kernel may have sent. Use `send`, or a kernel's `next_slot`".into();
            return Err(Error::InvalidPattern { call: call.name, reason });
        }
        let (pe, plain) = self.begin(&call, true)?;
        Ok(self.slot(plain.slot)?.at(pe))
    }

    /// Queues the sending of what earlier work on the stream has put into the next slot. The stream then
    /// waits as after [`send`](Self::send).
    ///
    /// # Errors
    /// [`Error::InvalidPattern`] if this PE has no receiver.
    #[track_caller]
    pub fn commit(&self, queue: &Queue) -> Result<()> {
        let call = queue.call("Channel::commit")?;
        self.advance(&call, self.begin(&call, true)?.1)
    }

    /// Makes the stream wait for the next message, and copy it into `message`.
    ///
    /// # Errors
    /// [`Error::InvalidPattern`] if this PE has no sender, [`Error::LengthMismatch`].
    #[track_caller]
    pub fn receive(&self, queue: &Queue, message: impl Destination<T>) -> Result<()> {
        let call = queue.call("Channel::receive")?;
        let (_, plain) = self.begin(&call, false)?;
        message.lend(&call, |message| {
            check_len(call.name, "message", self.len, message.len)?;
            self.advance(&call, plain)?;
            let (dst, src, bytes) = (message.address, self.slots.view().address(), self.bytes());
            // SAFETY: the slots and the message are admitted, and as long as that.
            unsafe { step(&call, &self.state.0.owner, Step { dst, src, bytes, own: 0, ..plain }) }
        })
    }

    /// Makes the stream wait for the next message, and gives the slot that holds it until the stream
    /// comes to the next receive.
    ///
    /// The host tells the slot from its own calls. That stays right if no kernel receives, and if graphs,
    /// and the calls between their replays, each have a multiple of `capacity + 2` receives. Otherwise
    /// the next wait fails with [`Error::FailedOn`]. A kernel's `message` is always right.
    ///
    /// # Errors
    /// [`Error::InvalidPattern`] if this PE has no sender.
    #[track_caller]
    pub fn receive_in_place(&self, queue: &Queue) -> Result<View<'_, T>> {
        let call = queue.call("Channel::receive_in_place")?;
        let (_, plain) = self.begin(&call, false)?;
        call.note_fault(&self.fault)?;
        self.advance(&call, Step { fault: self.fault.address, ..plain })?;
        self.slot(plain.slot)
    }

    fn bytes(&self) -> u64 {
        (self.len * size_of::<T>()) as u64
    }

    fn slot(&self, slot: u32) -> Result<View<'_, T>> {
        self.slots.slice(slot as usize * self.len..)?.slice(..self.len)
    }

    /// The PE at the other end, and the next step without its copy.
    fn begin(&self, call: &StreamCall<'_>, sends: bool) -> Result<(PeId, Step)> {
        let slots = self.slots.len() / self.len;
        let (end, words, lead, lacks) = match sends {
            true => (&self.to, [Sent, Credit, Arrived], 0, "receiver"),
            false => (&self.from, [Taken, Arrived, Credit], slots - OPEN_SLOTS, "sender"),
        };
        let pe = end.pe.ok_or_else(|| Error::InvalidPattern {
            call: call.name,
            reason: format!(
                "PE {} has no {lacks} on this channel. Ask `{lacks}()` first",
                call.runtime.id()
            ),
        })?;
        self.slots.owner.admit(call)?;
        self.state.0.owner.admit(call)?;
        let address = |index: usize| self.state.0.view().address() + 8 * index as u64;
        let [count, own, theirs] = words.map(|word| address(word as usize));
        let step = Step {
            offset: call.runtime.offsets.of(pe)?.unwrap_or(UNMAPPED),
            count,
            own,
            theirs,
            lead: lead as u64,
            blocks: address(BLOCKS),
            slots: slots as u32,
            slot: (end.calls.load(Relaxed) % slots as u64) as u32,
            pe: pe.as_raw(),
            sends: sends.into(),
            ..Step::default()
        };
        Ok((pe, step))
    }

    fn advance(&self, call: &StreamCall<'_>, next: Step) -> Result<()> {
        // SAFETY: `begin` has admitted the channel's memory, and the caller any message.
        unsafe { step(call, &self.state.0.owner, next) }?;
        if next.sends == 1 && call.capture.is_some() {
            self.sends_unseen.store(true, Relaxed);
        }
        if next.sends == 1 { &self.to } else { &self.from }.calls.fetch_add(1, Relaxed);
        Ok(())
    }
}

impl<T> fmt::Debug for Channel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { len, to, from, .. } = self;
        let mut fields = f.debug_struct("Channel");
        fields.field("len", len).field("receiver", &to.pe).field("sender", &from.pe).finish()
    }
}
