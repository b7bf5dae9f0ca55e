//! A copy of evenly spaced runs of bytes, of which a plain copy is the case of one run.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::place::Place;
use crate::caller::{Caller, Promise};
use crate::os::lock;
use crate::races::note::Timing;
use crate::races::{self, Access, Change, Class, Condition, Effect};

/// What each watched word of `Promise::WatchesNews` last held, by its address on the host.
static NEWS: Mutex<BTreeMap<usize, u64>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub struct Rows {
    pub dst: Place,
    pub src: Place,
    count: usize,
    bytes: usize,
    dst_pitch: usize,
    src_pitch: usize,
    /// Whether the race checker has been told. If not, it is when the copy is made.
    pub noted: bool,
}

fn word_of(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

fn is_watch() -> bool {
    matches!(Caller::current().promise, Promise::Watches | Promise::WatchesNews)
}

impl Rows {
    pub fn one(dst: Place, src: Place) -> Self {
        Self { count: 1, bytes: src.len, dst_pitch: 0, src_pitch: 0, dst, src, noted: false }
    }

    /// `count` runs of `bytes`. Each side is its pitch, and what makes its place from its extent.
    pub fn new(
        count: usize,
        bytes: usize,
        (dst_pitch, dst): (usize, impl FnOnce(usize) -> Place),
        (src_pitch, src): (usize, impl FnOnce(usize) -> Place),
    ) -> Self {
        let count = if bytes == 0 { 0 } else { count };
        let extent = |pitch: usize| match count {
            0 => 0,
            _ => (count - 1).saturating_mul(pitch).saturating_add(bytes),
        };
        let (dst, src) = (dst(extent(dst_pitch)), src(extent(src_pitch)));
        Self { dst, src, count, bytes, dst_pitch, src_pitch, noted: false }
    }

    /// Fails if a plain copy would read what it writes, for which the result is undefined.
    pub fn disjoint(self, call: &str) -> Self {
        let overlap = self.count == 1 && self.dst.overlaps(&self.src);
        require!(!overlap, "{call}: the source and the destination overlap");
        self
    }

    fn is_word(&self) -> bool {
        self.count == 1 && self.dst.is_word()
    }

    /// Tells the race checker that the transfer starts, unless it knows.
    pub fn note(&mut self, timing: Timing) {
        self.note_with(timing, |src| src.inspect(word_of));
    }

    fn note_with(&mut self, timing: Timing, word: impl FnOnce(&Place) -> u64) {
        if !races::is_on() || is_watch() || std::mem::replace(&mut self.noted, true) {
            return;
        }
        let Self { count, bytes, .. } = *self;
        let log = |place: &Place, pitch: usize, class, effect, completion| {
            if let Some(access) = place.access(class, effect) {
                let (stride, pair) = (pitch as isize, timing.pair);
                Access { bytes, count, stride, completion, pair, ..access }.log();
            }
        };
        log(&self.src, self.src_pitch, Class::Transfer, Effect::Read, timing.src);
        let (class, effect) = match self.is_word() && self.dst.is_in_a_heap() {
            true => (Class::Word, self.dst.change(Change::Set(word(&self.src)))),
            false => (Class::Transfer, Effect::Write),
        };
        log(&self.dst, self.dst_pitch, class, effect, timing.dst);
    }

    pub fn copy(mut self) {
        if is_watch() && self.src.is_in_a_heap() {
            return self.watch();
        }
        self.note(Timing::NOW.as_promised(true));
        for row in 0..self.count {
            self.dst.copy_part(row * self.dst_pitch, &self.src, row * self.src_pitch, self.bytes);
        }
        self.dst.announce();
    }

    /// Copies word by word, and tells the race checker what each held.
    fn watch(self) {
        let is_unique = Caller::current().promise == Promise::WatchesNews;
        for offset in (0..self.bytes).step_by(8) {
            let word = self.src.part(offset, 8);
            let value = word.load();
            if !is_unique || lock(&NEWS).insert(word.host() as usize, value).unwrap_or(0) != value {
                let condition = Some(Condition { is_unique, ..Condition::equal_to(value) });
                word.note(Class::Library, Effect::Observe { condition, acquires: true });
            }
            self.dst.part(offset, 8).write(&value.to_ne_bytes());
        }
    }

    /// A new job's words start at 0 again.
    pub fn forget_news() {
        lock(&NEWS).clear();
    }

    /// Reads the source now, and returns what writes the destination.
    pub fn stage(mut self) -> impl FnOnce() + Clone + Send + Sync {
        let staged = self.src.read();
        move || {
            self.note_with(Timing::NOW.as_promised(true), |_| word_of(&staged));
            // A GPU writes a word once. `memcpy` may do so twice, and undo a reader's answer.
            if self.is_word() {
                self.dst.update(|_| word_of(&staged));
                return;
            }
            self.dst.modify(|dst| {
                for row in 0..self.count {
                    let from = &staged[row * self.src_pitch..][..self.bytes];
                    dst[row * self.dst_pitch..][..self.bytes].copy_from_slice(from);
                }
            });
        }
    }
}
