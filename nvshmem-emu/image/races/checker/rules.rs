//! Which two accesses conflict, and when one is over before the other.

use std::cell::RefCell;
use std::rc::Rc;

use super::super::event::{Class, Completion};
use super::super::unit::Unit;
use super::clock::{Clock, Progress, scope_between};

/// With more witnesses than this, an operation counts as complete for everyone.
const MOST_WITNESSES: usize = 128;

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
    /// The size of its word, if it is atomic.
    pub width: u8,
    pub witnesses: Option<Rc<Witnesses>>,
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

impl Record {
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
