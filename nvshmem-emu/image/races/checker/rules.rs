//! Which two accesses conflict, and when one is over before the other.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use super::super::event::{Class, Completion};
use super::super::unit::Unit;
use super::clock::{Clock, Progress, scope_between};

/// With more witnesses than this, an operation counts as complete for everyone.
const MOST_WITNESSES: usize = 16;

/// A past access.
#[derive(Clone)]
pub struct Record {
    pub by: Unit,
    pub time: u64,
    /// An index among the checker's texts.
    pub site: u32,
    pub class: Class,
    pub writes: bool,
    pub completion: Completion,
    /// The size of its word if it is atomic, or of each thread's part if it is spread.
    pub width: u8,
    /// Present if `by` is only the first of a warp's threads, which made evenly spaced parts.
    pub spread: Option<Spread>,
    pub witnesses: Option<Rc<Witnesses>>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Spread {
    /// The low bits of the first part's offset.
    pub start: u16,
    pub step: u8,
}

/// Those who have seen an update arrive, and when. A put shares them with its signal.
#[derive(Default)]
pub struct Witnesses {
    pub of_a_put: bool,
    all: RefCell<Vec<(Unit, u64)>>,
}

impl Witnesses {
    pub fn of_a_put() -> Self {
        Self { of_a_put: true, ..Self::default() }
    }

    /// Adds one, and says whether it is news to it.
    pub fn add(&self, view: View) -> bool {
        let news = !self.have_told(view);
        if news {
            self.all.borrow_mut().push((view.unit, view.now));
        }
        news
    }

    fn have_told(&self, view: View) -> bool {
        let all = self.all.borrow();
        all.len() > MOST_WITNESSES || all.iter().rev().any(|&(by, time)| view.knows_of(by, time))
    }
}

/// What a unit knows at one time.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub unit: Unit,
    pub now: u64,
    pub known: &'a Clock,
}

impl View<'_> {
    pub fn of(self, unit: Unit, target: Option<usize>) -> Progress {
        let known = self.known.of(unit, target);
        if self.unit.holds(unit) { known.max(Progress::in_block(self.now)) } else { known }
    }

    pub fn knows_of(self, unit: Unit, time: u64) -> bool {
        self.of(unit, None).ran >= time
    }

    /// Whether `old` is over before `new`, which this unit makes to the memory of `pe`.
    pub fn orders(self, old: &Record, new: &Record, pe: usize) -> bool {
        let delivered = old.completion == Completion::OnDelivery;
        let known = self.of(old.by, delivered.then_some(pe));
        let until = match old.completion {
            Completion::Now if !old.writes => known.ran,
            Completion::Now if new.class == Class::Plain && !new.writes => known.seen,
            Completion::Now => known.reached(old.by, self.unit),
            Completion::OnDelivery if new.is_put() && old.by.pe() == new.by.pe() => {
                known.complete.max(known.ordered)
            }
            _ => known.complete,
        };
        until >= old.time || old.witnesses.as_ref().is_some_and(|it| it.have_told(self))
    }
}

/// What the threads of a block know at one time, or what an actor does.
#[derive(Clone, Copy)]
pub struct Views<'a> {
    pub now: u64,
    pub common: &'a Clock,
    /// Of the first threads, which may know more.
    pub own: &'a [Rc<Clock>],
}

impl<'a> Views<'a> {
    pub fn of(self, unit: Unit) -> View<'a> {
        let own = unit.thread_number().and_then(|thread| self.own.get(thread));
        View { unit, now: self.now, known: own.map_or(self.common, |known| known) }
    }

    /// The pieces of `part` where `old` is not over before `new`, each with the two threads' records.
    pub fn unordered(
        self,
        (old, new): (&Record, &Record),
        part: Range<usize>,
        pe: usize,
    ) -> impl Iterator<Item = (Record, Record, Range<usize>)> {
        let mut next = if self.orders_all(old, new, pe) { part.end } else { part.start };
        std::iter::from_fn(move || {
            while next < part.end {
                let ((old, old_end), (new, new_end)) = (old.at(next), new.at(next));
                let piece = next..part.end.min(old_end).min(new_end);
                next = piece.end;
                if let Some((old, new)) = old.zip(new)
                    && !self.of(new.by).orders(&old, &new, pe)
                {
                    return Some((old, new, piece));
                }
            }
            None
        })
    }

    /// Whether that can be told without a look at each thread.
    fn orders_all(self, old: &Record, new: &Record, pe: usize) -> bool {
        let reader = if new.spread.is_some() { new.by.stranger() } else { new.by };
        if old.spread.is_none() {
            return self.of(reader).orders(old, new, pe);
        }
        (old.by, old.spread, old.width) == (new.by, new.spread, new.width)
            || self.of(reader).orders(&Record { by: old.by.warp(), ..old.clone() }, new, pe)
    }
}

impl Record {
    /// The access of the thread that touched this offset, if one did, and where that changes.
    fn at(&self, offset: usize) -> (Option<Self>, usize) {
        let Some((Spread { start, step }, first)) = self.spread.zip(self.by.thread_number()) else {
            return (Some(self.clone()), usize::MAX);
        };
        let (distance, step) = ((offset as u16).wrapping_sub(start) as usize, step as usize);
        let (by, part) = (self.by.with_thread(first + distance / step), offset - distance % step);
        match part + self.width as usize {
            end if offset < end => (Some(Self { by, spread: None, ..self.clone() }), end),
            _ => (None, part + step),
        }
    }

    /// Whether it touches every byte that `other` does, where both are remembered.
    pub fn covers(&self, other: &Self) -> bool {
        self.spread.is_none_or(|it| it.step == self.width)
            || (self.spread, self.width) == (other.spread, other.width)
    }

    pub fn is_atomic(&self) -> bool {
        !matches!(self.class, Class::Plain | Class::Transfer)
    }

    /// Whether NVSHMEM's fence orders it.
    pub fn is_put(&self) -> bool {
        self.writes
            && self.completion != Completion::AtQuiet
            && !matches!(self.class, Class::Plain | Class::Cuda(_))
    }

    /// Whether the two need an order, if they overlap.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        match (self.class, other.class) {
            _ if !self.writes && !other.writes => false,
            (Class::Cuda(a), Class::Cuda(b)) => a.min(b) < scope_between(self.by, other.by),
            _ if !self.is_atomic() || !other.is_atomic() => true,
            _ if !self.writes || !other.writes => false,
            // The network's atomics are atomic only among themselves, and only at one size.
            (Class::Library, Class::Library) => self.width != other.width,
            _ => true,
        }
    }
}
