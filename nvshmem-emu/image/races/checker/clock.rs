//! What someone knows of everyone's past.
//!
//! Time is the count of events that the checker has judged. An entry says of a unit, and so of all
//! that it holds, up to which time its accesses have come how far.

use std::rc::Rc;

use super::super::event::Fence;
use super::super::unit::Unit;
use crate::ptx::Scope;

/// With more entries than this for parts of kernels, threads and then blocks are no longer told
/// apart, which can only hide a race.
const MOST_ENTRIES: usize = 96;

/// How far accesses have come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    /// They have been issued, so reads are over.
    pub ran: u64,
    /// The plain loads of whoever knows this see the writes.
    pub seen: u64,
    /// A fence of each `Scope` has come after the writes.
    pub flushed: [u64; 3],
    /// NVSHMEM's fence has come after the puts.
    pub ordered: u64,
    /// The library's transfers are complete.
    pub complete: u64,
}

impl Progress {
    /// What a thread knows of itself, and of those that it has met at a barrier.
    pub fn in_block(time: u64) -> Self {
        Self { ran: time, seen: time, ..Self::default() }
    }

    /// What the end of a stream's task brings.
    pub fn on_stream(time: u64) -> Self {
        Self { flushed: [time; 3], ..Self::in_block(time) }
    }

    fn combine(self, other: Self, pick: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            ran: pick(self.ran, other.ran),
            seen: pick(self.seen, other.seen),
            flushed: [0, 1, 2].map(|scope| pick(self.flushed[scope], other.flushed[scope])),
            ordered: pick(self.ordered, other.ordered),
            complete: pick(self.complete, other.complete),
        }
    }

    pub fn max(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    fn covers(self, other: Self) -> bool {
        self.max(other) == self
    }

    /// Up to when the writes of `writer` have reached the memory that `reader` uses.
    pub fn reached(self, writer: Unit, reader: Unit) -> u64 {
        self.flushed[scope_between(writer, reader) as usize].max(self.seen)
    }
}

/// The narrowest scope that holds both.
pub fn scope_between(a: Unit, b: Unit) -> Scope {
    match () {
        _ if a.block() == b.block() => Scope::Block,
        _ if a.pe() == b.pe() => Scope::Device,
        _ => Scope::System,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Entry {
    unit: Unit,
    /// A PE, if the entry speaks only of puts to it.
    target: Option<u16>,
    progress: Progress,
}

impl Entry {
    fn key(&self) -> (Unit, Option<u16>) {
        (self.unit, self.target)
    }
}

/// Sorted by key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clock(Vec<Entry>);

impl Clock {
    /// What it knows of a unit's accesses, or only of its puts to `target`.
    pub fn of(&self, unit: Unit, target: Option<usize>) -> Progress {
        let (target, actor) = (target.map(|pe| pe as u16), unit.actor());
        let mut rest = &self.0[..];
        let mut progress = Progress::default();
        for holder in [actor, unit.block(), unit.warp(), unit] {
            if rest.first().is_some_and(|entry| entry.unit < holder) {
                rest = &rest[rest.partition_point(|entry| entry.unit < holder)..];
            }
            while let Some(entry) = rest.first().filter(|entry| entry.unit == holder) {
                if entry.target.is_none() || entry.target == target {
                    progress = progress.max(entry.progress);
                }
                rest = &rest[1..];
            }
            if rest.first().is_none_or(|entry| entry.unit.actor() != actor) {
                break;
            }
        }
        progress
    }

    pub fn raise(&mut self, unit: Unit, progress: Progress) {
        match self.0.binary_search_by_key(&(unit, None), Entry::key) {
            Ok(at) => self.0[at].progress = self.0[at].progress.max(progress),
            Err(at) => self.0.insert(at, Entry { unit, target: None, progress }),
        }
    }

    /// Learns what `other` knows. What was visible to its owner need not be to this one's.
    pub fn join(self: &mut Rc<Self>, other: &Rc<Self>, visible: bool) {
        if Rc::ptr_eq(self, other) {
            return;
        }
        if self.0.is_empty() && visible {
            return *self = Rc::clone(other);
        }
        let (mut at, mut news, mut raised) = (0, Vec::new(), false);
        for mut entry in other.0.iter().copied() {
            entry.progress.seen *= u64::from(visible);
            at += self.0[at..].iter().take_while(|own| own.key() < entry.key()).count();
            match self.0.get(at).filter(|own| own.key() == entry.key()) {
                Some(own) if own.progress.covers(entry.progress) => {}
                Some(own) => {
                    let progress = own.progress.max(entry.progress);
                    Rc::make_mut(self).0[at].progress = progress;
                    raised = true;
                }
                None if self
                    .of(entry.unit, entry.target.map(usize::from))
                    .covers(entry.progress) => {}
                None => news.push(entry),
            }
        }
        if raised || !news.is_empty() {
            let clock = Rc::make_mut(self);
            if !news.is_empty() {
                clock.0.extend(news);
                clock.0.sort_by_key(Entry::key);
            }
            clock.tidy();
        }
    }

    /// Joins many clocks at once, each of which has grown from this one.
    pub fn pooled_with(self: &Rc<Self>, others: &[&Rc<Self>]) -> Rc<Self> {
        let mut news = Vec::new();
        for other in others.iter().filter(|other| !Rc::ptr_eq(self, other)) {
            let mut own = self.0.iter().peekable();
            news.extend(other.0.iter().filter(|entry| {
                while own.next_if(|it| it.key() < entry.key()).is_some() {}
                own.peek() != Some(entry)
            }));
        }
        if news.is_empty() {
            return Rc::clone(self);
        }
        news.extend(&self.0);
        let mut pooled = Self::sorted(news);
        pooled.tidy();
        Rc::new(pooled)
    }

    /// What both know.
    pub fn meet(&self, other: &Self) -> Self {
        let common = |entry: &Entry| {
            let [a, b] = [self, other].map(|it| it.of(entry.unit, entry.target.map(usize::from)));
            Entry { progress: a.combine(b, u64::min), ..*entry }
        };
        Self::sorted(self.0.iter().chain(&other.0).map(common).collect())
    }

    /// Makes visible to `reader` what has reached it from its own block, or from `anywhere`.
    pub fn acquire(&mut self, reader: Unit, anywhere: bool) {
        for Entry { unit, progress, .. } in &mut self.0 {
            if anywhere || unit.block() == reader.block() {
                progress.seen = progress.reached(*unit, reader);
            }
        }
    }

    /// Applies a fence of `by`. Fences are cumulative: it also covers what `by` knows of others.
    pub fn fence(&mut self, by: Unit, fence: Fence) {
        let scope = if let Fence::Cuda(scope) = fence { scope } else { Scope::System };
        self.acquire(by, scope > Scope::Block);
        for Entry { unit, progress, .. } in &mut self.0 {
            if scope_between(*unit, by) <= scope {
                let reached = progress.reached(*unit, by);
                progress.flushed[..=scope as usize]
                    .iter_mut()
                    .for_each(|it| *it = reached.max(*it));
            }
            // The host and the GPU each complete only their own transfers.
            if unit.pe() == by.pe() && unit.is_host() == by.is_host() {
                match fence {
                    Fence::Cuda(_) => {}
                    Fence::Order => progress.ordered = progress.ran,
                    Fence::Quiet => progress.complete = progress.ran,
                }
            }
        }
    }

    /// Adds what is learnt from a put of `by` having arrived at `target`: so have those that a fence
    /// has put before it.
    pub fn arrive(&mut self, by: Unit, target: usize) {
        let is_fenced =
            |it: &&Entry| it.unit.pe() == by.pe() && it.progress.ordered > it.progress.complete;
        let arrived = |entry: &Entry| Entry {
            unit: entry.unit,
            target: Some(target as u16),
            progress: Progress { complete: entry.progress.ordered, ..Progress::default() },
        };
        let arrived: Vec<_> = self.0.iter().filter(is_fenced).map(arrived).collect();
        if !arrived.is_empty() {
            *self = Self::sorted([&self.0[..], &arrived].concat());
        }
    }

    fn sorted(mut entries: Vec<Entry>) -> Self {
        entries.sort_by_key(Entry::key);
        entries.dedup_by(|next, kept| {
            let same = next.key() == kept.key();
            if same {
                kept.progress = kept.progress.max(next.progress);
            }
            same
        });
        Self(entries)
    }

    /// Drops the entries that say no more than those of their holders, and keeps to the limit.
    pub fn tidy(&mut self) {
        if self.0.iter().all(|entry| entry.key() == (entry.unit.actor(), None)) {
            return;
        }
        let mut kept = 0;
        // Where the latest actor's entries start, and the latest block's.
        let mut starts = [0; 2];
        for index in 0..self.0.len() {
            let entry = self.0[index];
            let mut implied = Progress::default();
            for (start, holder) in starts.iter_mut().zip([entry.unit.actor(), entry.unit.block()]) {
                if *start < kept && self.0[*start].unit < holder {
                    *start = kept - usize::from(self.0[kept - 1].unit == holder);
                }
                for other in self.0[*start..kept].iter().take_while(|it| it.unit == holder) {
                    if other.target.is_none() || other.target == entry.target {
                        implied = implied.max(other.progress);
                    }
                }
            }
            if !implied.covers(entry.progress) {
                self.0[kept] = entry;
                kept += 1;
            }
        }
        self.0.truncate(kept);
        for holder in [Unit::block, Unit::actor] {
            if self.0.iter().filter(|it| it.unit != it.unit.actor()).count() > MOST_ENTRIES {
                let coarse = |entry: &Entry| Entry { unit: holder(entry.unit), ..*entry };
                *self = Self::sorted(self.0.iter().map(coarse).collect());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn knowing(unit: Unit, progress: Progress) -> Rc<Clock> {
        let mut clock = Clock::default();
        clock.raise(unit, progress);
        Rc::new(clock)
    }

    #[test]
    fn an_entry_speaks_for_all_that_its_unit_holds() {
        let block = Unit::new(1, 2).with_block(3);
        let mut clock = knowing(block.with_warp(1), Progress::in_block(9));
        clock.join(&knowing(block, Progress::in_block(5)), true);
        let ran = |unit| clock.of(unit, None).ran;
        assert_eq!([31, 32, 63, 64].map(|thread| ran(block.with_thread(thread))), [5, 9, 9, 5]);
        assert_eq!(ran(block.with_block(4).with_thread(32)), 0);

        clock.join(&knowing(block.actor(), Progress::on_stream(9)), true);
        assert_eq!(clock, knowing(block.actor(), Progress::on_stream(9)));
    }

    #[test]
    fn a_clock_stays_short_and_forgets_nothing() {
        let threads = (0..2000).map(|block| Unit::new(0, 1).with_block(block).with_thread(0));
        let mut clock = Rc::<Clock>::default();
        for (thread, time) in threads.clone().zip(1..) {
            clock.join(&knowing(thread, Progress::in_block(time)), true);
            assert!(clock.0.len() <= MOST_ENTRIES + 1);
        }
        assert!(threads.zip(1..).all(|(thread, time)| clock.of(thread, None).ran >= time));
    }
}
