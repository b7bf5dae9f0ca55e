//! Small messages between the hosts of two PEs, carried by puts on a private stream.
//!
//! Each PE has two slots for every sender, used in turn. Two are enough: an exchange sends at most
//! one message from one PE to another, and nobody leaves it before all have entered it, so a sender
//! is never two messages ahead of the reader. A slot has a label of one word, which the sender sets
//! after the content, and the reader looks at the content only once it has seen that label.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::{CudaStream, result};
use nvshmem_device::PeId;
use nvshmem_sys as sys;

use super::backoff::{Backoff, poll};
use super::driver::{self, Pinned};
use super::group::Group;
use super::library::library_lock;
use super::peers::PeerOffsets;
use super::settings::Settings;
use super::summary::Summary;
use super::watchdog::Watch;
use crate::emulator::{self, Announced, Promise};
use crate::error::{Error, Result, name_pes};

/// The words of one message's content.
pub(crate) const WORDS: usize = 28;
pub(crate) type Payload = [u64; WORDS];

const CONTENT: usize = size_of::<Payload>();
const LABEL: usize = size_of::<Label>();

/// The low bits of a message's number between its two PEs, from 1, of its exchange's number, and of
/// its group's id. It is 0 before the first.
#[derive(Clone, Copy)]
struct Label(u64);

impl Label {
    fn new(number: u64, exchange: &Exchange<'_>) -> Self {
        Self(exchange.group.id << 32 | u64::from(exchange.number as u16) << 16 | number & 0xffff)
    }

    fn has_number(self, number: u64) -> bool {
        self.0 as u16 == number as u16
    }

    fn is_of(self, group: &Group) -> bool {
        self.0 >> 32 == group.id & 0xffff_ffff
    }

    /// Whether its sender has come as far as this exchange.
    fn has_entered(self, exchange: &Exchange<'_>) -> bool {
        let lead = ((self.0 >> 16) as u16).wrapping_sub(exchange.number as u16) as i16;
        self.0 != 0 && self.is_of(exchange.group) && lead >= 0
    }
}

const HELD_UP: &str = "its own messages to leave. Either the network is stuck, or waits on other \
                       streams hold every hardware queue: use fewer streams, or raise \
                       CUDA_DEVICE_MAX_CONNECTIONS";

/// The longest that a `receive` waits before it asks who is missing.
const FIRST_INQUIRY: Duration = Duration::from_secs(1);

/// What an exchange that began at this time waits for, until an inquiry says more.
pub(crate) struct Unanswered(pub Instant);

impl fmt::Display for Unanswered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_held_up = self.0.elapsed() > 3 * FIRST_INQUIRY;
        f.write_str(if is_held_up { HELD_UP } else { "the other PEs to make the same call" })
    }
}

/// One exchange among a group: its identity, and the wait that it is part of.
pub(crate) struct Exchange<'a> {
    pub call: &'static str,
    pub group: &'a Group,
    pub number: u64,
    pub watch: &'a Watch,
}

#[derive(Debug)]
pub(crate) struct Mailbox {
    stream: Arc<CudaStream>,
    offsets: PeerOffsets,
    timeout: Option<Duration>,
    first_inquiry: Duration,
    /// Symmetric: two slots a sender, then two that stage what crosses the network. All the labels
    /// come first, then the contents.
    pub slots: u64,
    /// The latest copy of those slots.
    pinned: Pinned,
    /// Where a kernel reports a `Difference`, after which a peer may never send.
    pub difference: Option<u64>,
    /// Whether a copy may still be on the stream.
    copying: bool,
    /// The number of the latest message to each PE, and from each the latest that has been copied
    /// to the host, and that has been handed on.
    sent: Vec<u64>,
    fetched: Vec<u64>,
    received: Vec<u64>,
}

impl Mailbox {
    /// The symmetric memory that a job of this size needs.
    pub fn bytes(pes: usize) -> usize {
        (pes + 1) * 2 * (LABEL + CONTENT)
    }

    /// `slots` must be that much symmetric memory, zeroed on every PE.
    pub fn new(
        stream: Arc<CudaStream>,
        slots: u64,
        offsets: PeerOffsets,
        settings: &Settings,
    ) -> Result<Self> {
        let pes = offsets.0.len();
        let pinned = Pinned::zeroed(Self::bytes(pes))?;
        Ok(Self {
            stream,
            offsets,
            timeout: settings.timeout,
            first_inquiry: (settings.warn_after / 2).min(FIRST_INQUIRY),
            slots,
            pinned,
            difference: None,
            copying: false,
            sent: vec![0; pes],
            fetched: vec![0; pes],
            received: vec![0; pes],
        })
    }

    /// # Safety
    /// The mailbox must not be used again.
    pub unsafe fn close(&self) -> Result<()> {
        // SAFETY: every exchange ends with its stream idle, and there will be no other.
        unsafe { self.pinned.free() }
    }

    fn label(&self, sender: usize, number: u64) -> u64 {
        self.slots + ((2 * sender + (number % 2) as usize) * LABEL) as u64
    }

    fn content(&self, sender: usize, number: u64) -> u64 {
        self.label(self.staging() + 1, 0) + ((2 * sender + (number % 2) as usize) * CONTENT) as u64
    }

    /// The sender whose slots are the two for staging.
    fn staging(&self) -> usize {
        self.sent.len()
    }

    /// Queues a copy of a part of the slots to the host.
    fn fetch(&self, part: u64, bytes: usize) -> Result<()> {
        let copy = self.pinned.address() + (part - self.slots);
        // SAFETY: the slots and their copies live as long as the mailbox.
        unsafe { driver::copy(copy, part, bytes, &self.stream) }
    }

    /// What a part held when it was last fetched.
    fn last_seen<T: bytemuck::Pod>(&self, part: u64) -> T {
        // SAFETY: the copy is initialised and aligned, any bytes will do, and no fetch is under way.
        unsafe { ((self.pinned.address() + (part - self.slots)) as *const T).read() }
    }

    /// Queues a message, which has left by the end of the next `receive`.
    pub fn send(&mut self, exchange: &Exchange<'_>, to: PeId, payload: &Payload) -> Result<()> {
        let _step = Announced::step(Promise::AsInC);
        self.sent[to.index()] += 1;
        self.copying = true;
        let (me, number) = (exchange.group.me().index(), self.sent[to.index()]);
        let (mapped, stream) = (self.offsets.of(to)?, self.stream.cu_stream());
        let label = [Label::new(number, exchange).0];
        for (words, part) in
            [(&payload[..], Self::content as fn(&_, _, _) -> _), (&label, Self::label)]
        {
            let (slot, staged) = (part(self, me, number), part(self, self.staging(), 0));
            let landing = mapped.map_or(staged, |offset| slot.wrapping_add(offset));
            // SAFETY: the landing has the size of the words and lives as long as the job, and the
            // driver takes in a small pageable source at once.
            unsafe { result::memcpy_htod_async(landing, words, stream) }?;
            if mapped.is_none() {
                let (_library, bytes) = (library_lock(exchange.call)?, size_of_val(words));
                let (slot, staged) = (slot as _, staged as _);
                // SAFETY: both sides are symmetric, and `to` is a member.
                unsafe {
                    sys::nvshmemx_putmem_on_stream(slot, staged, bytes, to.as_raw(), stream.cast())
                };
            }
        }
        Ok(())
    }

    /// Waits for the next message from a PE, naming the absent members when that takes long.
    pub fn receive(&mut self, exchange: &Exchange<'_>, from: PeId) -> Result<Payload> {
        let (sender, number) = (from.index(), self.received[from.index()] + 1);
        if self.fetched[sender] < number {
            self.await_label(exchange, from, number)?;
            // One wait serves all whose messages have come meanwhile.
            let _step = Announced::step(Promise::AsInC);
            for sender in 0..self.sent.len() {
                let next = self.received[sender] + 1;
                if self.fetched[sender] < next && self.seen_label(sender, next).has_number(next) {
                    self.fetch(self.content(sender, next), CONTENT)?;
                    (self.fetched[sender], self.copying) = (next, true);
                }
            }
        }
        if self.copying {
            self.drain(exchange)?;
        }
        self.received[sender] = number;
        if !self.seen_label(sender, number).is_of(exchange.group) {
            let here = (vec![exchange.group.me()], format!("`{}`", exchange.call));
            let there = (vec![from], "a collective on another team".into());
            return Err(Error::Mismatch { calls: vec![here, there] });
        }
        Ok(self.last_seen(self.content(sender, number)))
    }

    fn seen_label(&self, sender: usize, number: u64) -> Label {
        Label(self.last_seen(self.label(sender, number)))
    }

    fn await_label(&mut self, exchange: &Exchange<'_>, from: PeId, number: u64) -> Result<()> {
        let _step = Announced::step(Promise::WatchesNews);
        let (backoff, mut next_inquiry) = (Backoff::new(), self.first_inquiry);
        let has_come = |this: &Self| this.seen_label(from.index(), number).has_number(number);
        while !has_come(self) {
            let waited = backoff.waited();
            self.fetch(self.label(0, 0), 2 * self.sent.len() * LABEL)?;
            self.drain(exchange)?;
            if has_come(self) {
                break;
            }
            // SAFETY: that memory is never freed.
            let reported = |at| unsafe { Summary::reported(at, exchange.group.me()) };
            self.difference.and_then(reported).map_or(Ok(()), Err)?;
            let limit = self.timeout.filter(|&limit| waited >= limit);
            if limit.is_some() || waited >= next_inquiry {
                let (missing, awaited) = self.inquire(exchange, from)?;
                if let Some(limit) = limit {
                    return Err(Error::Timeout { call: exchange.call, limit, awaited, missing });
                }
                exchange.watch.refine(awaited);
                next_inquiry += next_inquiry / 2;
            }
            if self.timeout.is_none() {
                emulator::polled(from.index());
            }
            backoff.pause();
        }
        Ok(())
    }

    /// Finds the members that have not entered the exchange. Each one's first message goes to the
    /// member after it, so it shows in that one's labels.
    fn inquire(&mut self, exchange: &Exchange<'_>, awaited: PeId) -> Result<(Vec<PeId>, String)> {
        let (group, staging) = (exchange.group, self.staging());
        let mut missing = Vec::new();
        for distance in 1..group.size() {
            let (member, reader) = (group.ahead(distance), group.ahead(distance + 1));
            let (to, from) = (self.label(staging, 0), self.label(member.index(), 0));
            let (library, step) = (library_lock(exchange.call)?, Announced::step(Promise::Watches));
            let (stream, reader) = (self.stream.cu_stream().cast(), reader.as_raw());
            // SAFETY: both sides are two labels in symmetric memory, and `reader` is a member.
            unsafe {
                sys::nvshmemx_getmem_on_stream(to as _, from as _, 2 * LABEL, reader, stream)
            };
            drop((library, step));
            let _step = Announced::step(Promise::AsInC);
            self.fetch(to, 2 * LABEL)?;
            self.drain(exchange)?;
            if !(0..2).any(|number| self.seen_label(staging, number).has_entered(exchange)) {
                missing.push(member);
            }
        }
        missing.sort();
        Ok(if missing.is_empty() {
            (vec![awaited], format!("PE {awaited}, which has stopped answering"))
        } else {
            let text = format!("{} to make the same call", name_pes(&missing));
            (missing, text)
        })
    }

    fn drain(&mut self, exchange: &Exchange<'_>) -> Result<()> {
        match self.timeout {
            None => driver::synchronize(&self.stream)?,
            Some(limit) if poll(limit, || driver::is_idle(&self.stream))? => {}
            Some(limit) => {
                let awaited = HELD_UP.into();
                return Err(Error::Timeout {
                    call: exchange.call,
                    limit,
                    awaited,
                    missing: vec![],
                });
            }
        }
        self.copying = false;
        Ok(())
    }
}
