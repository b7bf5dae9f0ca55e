//! Checked ranges of memory: the only way in which the emulator reads or writes a program's data.
//!
//! Other processes may write the same bytes at once. As on a GPU, that race yields mixed bytes.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{fmt, ptr, slice};

use super::region::{DEVICE_ADDRESSES, Kind, Region};
use super::segment::Segment;
use crate::engine::{self, Bell};
use crate::os::{self, PAGE, lock};
use crate::races::note::Timing;
use crate::races::{self, Access, Buffer, Change, Class, Condition, Effect};

/// What new memory holds, since the real thing is not zeroed.
const POISON: u8 = 0xa5;

/// A range that lay within one live allocation when a call named it, or pageable host memory.
#[derive(Clone)]
pub struct Place {
    /// The call that named it, for messages.
    pub call: &'static str,
    region: Option<Arc<Region>>,
    /// For a symmetric range, the address of its twin in this PE's heap.
    pub address: usize,
    pub len: usize,
    /// Whose heap a symmetric range is in.
    pe: usize,
}

/// Names its allocation.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.region {
            Some(region) if self.is_on_a_peer() => write!(f, "{region}, on PE {}", self.pe),
            Some(region) => region.fmt(f),
            None => f.write_str("pageable host memory"),
        }
    }
}

/// An address that is in no allocation.
pub struct Stray {
    given: usize,
    /// Its twin in this PE's heap, if it is in a peer's.
    address: usize,
}

impl fmt::Display for Stray {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const NEAR: usize = 1 << 20;
        let Self { given, address } = *self;
        write!(f, "{given:#x} is in no live allocation")?;
        let after = Region::last_before(address)
            .map(|it| (address - it.start - it.len, "past the end", it));
        let before =
            Region::first_after(address).map(|it| (it.start - address, "before the start", it));
        match after.into_iter().chain(before).min_by_key(|(distance, ..)| *distance) {
            Some((distance @ ..NEAR, side, region)) => {
                write!(f, ": it is {distance} bytes {side} of {region}")
            }
            _ if (4096..DEVICE_ADDRESSES).contains(&given) => f.write_str(": it is the host's"),
            _ => Ok(()),
        }
    }
}

impl Place {
    /// Memory of any kind. An address that could be the host's is taken on trust.
    pub fn any(call: &'static str, given: usize, len: usize) -> Self {
        let on_host = (4096..DEVICE_ADDRESSES).contains(&given);
        match Self::allocation_holding(call, given) {
            _ if len == 0 => Self::on_host(call, given, 0),
            Ok((whole, offset)) => whole.checked_part(offset, len),
            Err(_) if on_host => Self::on_host(call, given, len),
            Err(problem) => fail!("{call}: {problem}"),
        }
    }

    /// Memory that a kernel can reach.
    pub fn device(call: &'static str, address: usize, len: usize) -> Self {
        let place = Self::any(call, address, len);
        require!(!place.is_pageable(), "{call}: {address:#x} is neither device nor pinned memory");
        place
    }

    /// The whole of the allocation that a kernel reaches at `given`, and the offset there.
    pub fn allocation_holding(call: &'static str, given: usize) -> Result<(Self, usize), Stray> {
        let in_heap = Segment::current().and_then(|segment| {
            let (pe, offset) = segment.locate(given)?;
            Some((pe, segment.base(segment.me) + offset))
        });
        let (pe, address) = in_heap.unwrap_or((0, given));
        let region = Region::containing(address).ok_or(Stray { given, address })?;
        let (start, len) = (region.start, region.len);
        Ok((Self { call, region: Some(region), address: start, len, pe }, address - start))
    }

    fn on_host(call: &'static str, address: usize, len: usize) -> Self {
        Self { call, region: None, address, len, pe: 0 }
    }

    fn checked_part(self, offset: usize, len: usize) -> Self {
        let call = self.call;
        require!(len <= self.len - offset, "{call}: {len} bytes at offset {offset} overrun {self}");
        Self { address: self.address + offset, len, ..self }
    }

    /// Memory in this PE's own heap.
    pub fn symmetric(call: &'static str, address: usize, len: usize) -> Self {
        let place = Self::any(call, address, len);
        require!(len == 0 || place.is_symmetric(), "{call}: {address:#x} is not symmetric memory");
        place
    }

    /// The twin of a symmetric range on `pe`, which must exist.
    pub fn on(&self, pe: usize) -> Self {
        Self { pe, ..self.clone() }
    }

    pub fn part(&self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.len);
        Self { address: self.address + offset, len, ..self.clone() }
    }

    pub fn aligned(self, to: usize) -> Self {
        let Self { call, address, .. } = self;
        require!(address % to == 0, "{call}: {address:#x} is not aligned to {to} bytes");
        self
    }

    pub fn is_pageable(&self) -> bool {
        self.len > 0 && self.region.is_none()
    }

    pub fn is_on_host(&self) -> bool {
        self.region.as_ref().is_none_or(|region| matches!(region.kind, Kind::Pinned(_)))
    }

    pub fn is_symmetric(&self) -> bool {
        self.segment().is_some_and(|segment| segment.me == self.pe)
    }

    pub fn is_in_a_heap(&self) -> bool {
        self.segment().is_some()
    }

    pub fn is_word(&self) -> bool {
        matches!(self.len, 1 | 2 | 4 | 8) && self.address.is_multiple_of(self.len)
    }

    pub fn is_on_a_peer(&self) -> bool {
        self.segment().is_some_and(|segment| segment.me != self.pe)
    }

    /// Where a symmetric range begins in the heap, which is the same on every PE.
    pub fn heap_offset(&self) -> usize {
        self.segment().map_or(0, |segment| self.address - segment.base(segment.me))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (self.host() as usize, other.host() as usize);
        a.max(b) < (a + self.len).min(b + other.len)
    }

    pub fn read(&self) -> Vec<u8> {
        self.inspect(<[u8]>::to_vec)
    }

    pub fn inspect<R>(&self, look: impl FnOnce(&[u8]) -> R) -> R {
        // SAFETY: `host` is good for `len` bytes.
        look(unsafe { slice::from_raw_parts(self.host(), self.len) })
    }

    pub fn write(&self, bytes: &[u8]) {
        self.modify(|own| own.copy_from_slice(bytes));
    }

    /// Changes the bytes, then wakes whoever may be waiting for them.
    pub fn modify(&self, change: impl FnOnce(&mut [u8])) {
        // SAFETY: `host` is good for `len` bytes.
        change(unsafe { slice::from_raw_parts_mut(self.host(), self.len) });
        self.announce();
    }

    pub fn copy_from(&self, src: &Self) {
        src.note(Class::Transfer, Effect::Read);
        self.note(Class::Transfer, Effect::Write);
        self.copy_part(0, src, 0, src.len);
        self.announce();
    }

    /// Copies without `announce`.
    pub(super) fn copy_part(&self, to: usize, src: &Self, from: usize, len: usize) {
        assert!(to + len <= self.len && from + len <= src.len);
        // SAFETY: both parts are within their places, and `copy` allows overlap.
        unsafe { ptr::copy(src.host().add(from), self.host().add(to), len) };
    }

    /// Zeroes the range. Large ones stay sparse, so a test can afford buffers of many GiB.
    pub fn zero(&self) {
        let zeroed = self.discard();
        self.part(0, zeroed.start).modify(|bytes| bytes.fill(0));
        self.part(zeroed.end, self.len - zeroed.end).modify(|bytes| bytes.fill(0));
    }

    /// Gives the whole pages of a large range back to the system, and returns what that zeroed.
    pub fn discard(&self) -> Range<usize> {
        let start = self.host() as usize;
        let head = start.next_multiple_of(PAGE) - start;
        let len = self.len.saturating_sub(head) / PAGE * PAGE;
        let shared = match self.region.as_ref().map(|region| &region.kind) {
            Some(Kind::Device(_) | Kind::Pooled(_)) if len >= 16 * PAGE => false,
            Some(Kind::Symmetric(_)) if len >= 16 * PAGE => true,
            _ => return 0..0,
        };
        // SAFETY: the pages are within this place, whose kind says what sort of mapping holds it.
        if unsafe { os::discard(start + head, len, shared) } { head..head + len } else { 0..0 }
    }

    /// Spoils the range, or both ends of a large one.
    pub fn poison(&self) {
        let len = self.len.min(PAGE);
        self.part(0, len).modify(|bytes| bytes.fill(POISON));
        if self.len > len {
            self.part(self.len - len, len).modify(|bytes| bytes.fill(POISON));
        }
    }

    /// Reads a word of 1, 2, 4 or 8 bytes atomically.
    pub fn load(&self) -> u64 {
        self.update_word(|_| None)
    }

    /// Changes a word of 1, 2, 4 or 8 bytes atomically, and returns its old value.
    pub fn update(&self, change: impl Fn(u64) -> u64) -> u64 {
        let old = self.update_word(|old| Some(change(old)));
        self.announce();
        old
    }

    /// Sleeps briefly if this is a small read of the heap that repeats the last one with no write
    /// in between. That is a polling loop, which would otherwise take the CPU from the PE it needs.
    pub async fn pace_polling(&self) {
        static LAST: Mutex<[u64; 3]> = Mutex::new([0; 3]);
        let Some(segment) = self.segment().filter(|_| self.len <= 8192) else { return };
        let writes = &segment.desk(self.pe).writes;
        let now = || [self.host() as u64, self.len as u64, writes.load(SeqCst)];
        let last = *lock(&LAST);
        engine::until_or(Instant::now() + engine::PATIENCE, || now() != last).await;
        *lock(&LAST) = now();
    }

    fn update_word(&self, change: impl Fn(u64) -> Option<u64>) -> u64 {
        macro_rules! update {
            ($atomic:ty) => {{
                // SAFETY: `host` is good for `len` bytes, which is the word's size and alignment.
                let word = unsafe { <$atomic>::from_ptr(self.host().cast()) };
                let change = |old| change(u64::from(old)).map(|new| new as _);
                word.fetch_update(SeqCst, SeqCst, change).unwrap_or_else(|old| old).into()
            }};
        }
        let Self { call, address, len, .. } = *self;
        require!(address % len == 0, "{call}: {address:#x} is not aligned to {len} bytes");
        match len {
            1 => update!(AtomicU8),
            2 => update!(AtomicU16),
            4 => update!(AtomicU32),
            8 => update!(AtomicU64),
            _ => fail!("{call}: no atomic word has {len} bytes"),
        }
    }

    /// Wakes whoever may be waiting for the bytes.
    pub fn announce(&self) {
        match self.segment() {
            Some(segment) => segment.desk(self.pe).wake(),
            None => Bell::ours().ring(),
        }
    }

    /// Its allocation as the race checker knows it, if that is running, and the offset there.
    pub fn buffer(&self) -> Option<(Buffer, usize)> {
        let region = self.region.as_ref().filter(|_| races::is_on() && self.len > 0)?;
        Some((region.buffer(self.pe), self.address - region.start))
    }

    pub fn access(&self, class: Class, effect: Effect) -> Option<Access> {
        let (buffer, offset) = self.buffer()?;
        Some(Access::new(self.call, buffer, offset..offset + self.len, class, effect))
    }

    /// Tells the race checker of an access that is over at once.
    pub fn note(&self, class: Class, effect: Effect) {
        self.access(class, effect).into_iter().for_each(Access::log);
    }

    /// The same for the destination of a put, an update or a get, which may be over later.
    pub fn note_put(&self, class: Class, effect: Effect, Timing { dst, pair, .. }: Timing) {
        self.access(class, effect).inspect(|&it| Access { completion: dst, pair, ..it }.log());
    }

    /// The same for an atomic read of this word that has given `value`.
    pub fn note_value(&self, value: u64, acquires: bool) {
        let condition = Some(Condition::equal_to(value));
        self.note(Class::Library, Effect::Observe { condition, acquires });
    }

    /// The effect of a change to this word that is about to be made.
    pub fn change(&self, change: Change) -> Effect {
        Effect::Change { change, old: self.load() }
    }

    /// Such as `element 3 of the symmetric buffer …`, for the byte at `offset`.
    pub fn name_of(&self, offset: usize) -> String {
        let within = self.region.as_ref().map(|it| it.position(self.address + offset - it.start));
        format!("{} of {self}", within.unwrap_or_default())
    }

    fn segment(&self) -> Option<&Segment> {
        match &self.region.as_ref()?.kind {
            Kind::Symmetric(segment) => Some(segment),
            _ => None,
        }
    }

    /// Where the bytes really are. The region keeps them mapped.
    pub fn host(&self) -> *mut u8 {
        let Some(region) = &self.region else {
            return if self.len == 0 { ptr::dangling_mut() } else { self.address as *mut u8 };
        };
        require!(!region.is_freed(), "{}: {region} was freed before the work ran", self.call);
        (match &region.kind {
            Kind::Device(physical)
            | Kind::Pooled(physical)
            | Kind::Mapped(physical)
            | Kind::Variable(physical, _) => {
                physical.host.load(SeqCst) + (self.address - region.start)
            }
            Kind::Pinned(_) => self.address,
            Kind::Symmetric(segment) => segment.host(self.pe) + self.heap_offset(),
        }) as *mut u8
    }
}
