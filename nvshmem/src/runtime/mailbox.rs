//! Small messages between the hosts of two PEs, carried by puts on a private stream.
//!
//! Each PE has two slots for every sender, used in turn. Two are enough: an exchange sends at most
//! one message from one PE to another, and nobody leaves it before all have entered it, so a sender
//! is never two messages ahead of the reader. A put is not atomic, so a message counts as delivered
//! once its number is the expected one and its checksum is right.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use cudarc::driver::{CudaStream, result};
use nvshmem_device::PeId;
use nvshmem_sys as sys;

use super::backoff::{Backoff, poll};
use super::driver::{self, Pinned};
use super::group::{Group, digest};
use super::library::library_lock;
use super::peers::PeerOffsets;
use super::settings::Settings;
use super::watchdog::Watch;
use crate::error::{Error, Result, name_pes};

/// The words of one message's content.
pub(crate) const WORDS: usize = 28;
pub(crate) type Payload = [u64; WORDS];

#[derive(Clone, Copy)]
#[repr(C)]
struct Message {
    /// Counts the messages from this sender to this reader, from 1.
    number: u64,
    group: u64,
    exchange: u64,
    payload: Payload,
    checksum: u64,
}

// SAFETY: nothing but `u64`s, so there is no padding and every bit pattern is valid.
unsafe impl Zeroable for Message {}
// SAFETY: as above.
unsafe impl Pod for Message {}

const SLOT: usize = size_of::<Message>();

/// The senders whose slots one look fetches, since a copy of them all costs no more than of one.
const GLANCE: usize = 16;

impl Message {
    fn sum(&self) -> u64 {
        digest(&(self.number, self.group, self.exchange, &self.payload))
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
    /// Symmetric: two slots a sender, then two that stage what crosses the network.
    pub slots: u64,
    /// The latest copy of those slots.
    pinned: Pinned,
    /// Whether a message may still be on the stream.
    sending: bool,
    sent: Vec<u64>,
    received: Vec<u64>,
}

impl Mailbox {
    /// The symmetric memory that a job of this size needs.
    pub fn bytes(pes: usize) -> usize {
        (pes + 1) * 2 * SLOT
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
            sending: false,
            sent: vec![0; pes],
            received: vec![0; pes],
        })
    }

    /// # Safety
    /// The mailbox must not be used again.
    pub unsafe fn close(&self) -> Result<()> {
        // SAFETY: every exchange ends with its stream idle, and there will be no other.
        unsafe { self.pinned.free() }
    }

    fn slot(&self, sender: usize, number: u64) -> u64 {
        self.slots + ((2 * sender + (number % 2) as usize) * SLOT) as u64
    }

    fn staging(&self) -> u64 {
        self.slot(self.sent.len(), 0)
    }

    /// Where the host's copy of a slot is.
    fn copy_of(&self, slot: u64) -> u64 {
        self.pinned.address() + (slot - self.slots)
    }

    /// What a slot held when it was last fetched.
    fn last_seen(&self, slot: u64) -> Message {
        // SAFETY: the copy is initialised, any bytes are a `Message`, and no fetch is under way.
        unsafe { (self.copy_of(slot) as *const Message).read() }
    }

    /// Queues a message, which has left by the end of the next `receive`.
    pub fn send(&mut self, exchange: &Exchange<'_>, to: PeId, payload: &Payload) -> Result<()> {
        self.sent[to.index()] += 1;
        let mut message = Message {
            number: self.sent[to.index()],
            group: exchange.group.id,
            exchange: exchange.number,
            payload: *payload,
            checksum: 0,
        };
        message.checksum = message.sum();

        let slot = self.slot(exchange.group.me().index(), message.number);
        let mapped = self.offsets.of(to)?.map(|offset| slot.wrapping_add(offset));
        let (landing, stream) = (mapped.unwrap_or(self.staging()), self.stream.cu_stream());
        self.sending = true;
        // SAFETY: the landing is one slot that lives as long as the job, and the driver takes in a
        // small pageable source at once.
        unsafe { result::memcpy_htod_async(landing, &[message], stream) }?;
        if mapped.is_none() {
            let _library = library_lock(exchange.call)?;
            let (slot, staged) = (slot as _, landing as _);
            // SAFETY: both slots are symmetric, and `to` is a member.
            unsafe {
                sys::nvshmemx_putmem_on_stream(slot, staged, SLOT, to.as_raw(), stream.cast())
            };
        }
        Ok(())
    }

    /// Waits for the next message from a PE, naming the absent members when that takes long.
    pub fn receive(&mut self, exchange: &Exchange<'_>, from: PeId) -> Result<Payload> {
        let number = self.received[from.index()] + 1;
        let backoff = Backoff::new();
        let mut next_inquiry = self.first_inquiry;
        let (slot, first) = (self.slot(from.index(), number), from.index() / GLANCE * GLANCE);
        let arrived =
            |message: &Message| message.number == number && message.checksum == message.sum();
        loop {
            let waited = backoff.waited();
            if !arrived(&self.last_seen(slot)) {
                self.fetch(exchange, self.slot(first, 0), 2 * GLANCE.min(self.sent.len() - first))?;
            } else if self.sending {
                self.drain(exchange)?;
            }
            let message = self.last_seen(slot);
            if arrived(&message) {
                self.received[from.index()] = number;
                if message.group != exchange.group.id {
                    let here = (vec![exchange.group.me()], format!("`{}`", exchange.call));
                    let there = (vec![from], "a collective on another team".into());
                    return Err(Error::Mismatch { calls: vec![here, there] });
                }
                return Ok(message.payload);
            }
            let limit = self.timeout.filter(|&limit| waited >= limit);
            if limit.is_some() || waited >= next_inquiry {
                let (missing, awaited) = self.inquire(exchange, from)?;
                if let Some(limit) = limit {
                    return Err(Error::Timeout { call: exchange.call, limit, awaited, missing });
                }
                exchange.watch.refine(awaited);
                next_inquiry += next_inquiry / 2;
            }
            backoff.pause();
        }
    }

    /// Finds the members that have not entered the exchange. Each one's first message goes to the
    /// member after it, so it shows in that one's slots.
    fn inquire(&mut self, exchange: &Exchange<'_>, awaited: PeId) -> Result<(Vec<PeId>, String)> {
        let group = exchange.group;
        let mut missing = Vec::new();
        for distance in 1..group.size() {
            let (member, reader) = (group.ahead(distance), group.ahead(distance + 1));
            let (to, from) = (self.staging() as _, self.slot(member.index(), 0) as _);
            let library = library_lock(exchange.call)?;
            let stream = self.stream.cu_stream().cast();
            // SAFETY: both sides are two slots of symmetric memory, and `reader` is a member.
            unsafe { sys::nvshmemx_getmem_on_stream(to, from, 2 * SLOT, reader.as_raw(), stream) };
            drop(library);
            self.fetch(exchange, self.staging(), 2)?;
            let seen = [0, SLOT as u64].map(|offset| self.last_seen(self.staging() + offset));
            if !seen.iter().any(|m| m.group == group.id && m.exchange >= exchange.number) {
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

    /// Copies so many slots to the host, and leaves the stream idle.
    fn fetch(&mut self, exchange: &Exchange<'_>, first: u64, count: usize) -> Result<()> {
        // SAFETY: the slots and their copies live as long as the mailbox.
        unsafe { driver::copy(self.copy_of(first), first, count * SLOT, &self.stream) }?;
        self.drain(exchange)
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
        self.sending = false;
        Ok(())
    }
}
