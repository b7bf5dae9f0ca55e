//! A word that is used to synchronise: the changes made to it, and what a wait learns from them.
//!
//! A wait does not learn from the changes that happened to come first in this run. It learns from
//! those without which it could not have ended in any run.

use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use super::super::event::{Change, Class, Condition};
use super::clock::{Clock, Progress};
use super::rules::{Record, View, Witnesses};

/// How many changes on either side of the one that ends a wait are weighed against each other.
const RIVALS: usize = 16;

/// A change, with what its maker knew.
#[derive(Clone)]
pub struct Update {
    /// Its number in the log, which has the order of the run.
    pub number: u64,
    pub change: Change,
    pub record: Record,
    pub known: Rc<Clock>,
}

impl Update {
    fn view(&self) -> View<'_> {
        View { unit: self.record.by, now: self.record.time, known: &self.known }
    }

    /// What is learnt from seeing it arrive on `pe`. CUDA's own updates release only what a fence has.
    fn lesson(&self, pe: usize) -> Rc<Clock> {
        let (mut clock, Record { by, time, class, .. }) = (Rc::clone(&self.known), &self.record);
        if !matches!(class, Class::Cuda(_)) {
            let clock = Rc::make_mut(&mut clock);
            clock.raise(*by, Progress { ran: *time, ..Progress::default() });
            clock.arrive(*by, pe);
        }
        clock
    }
}

pub struct Word {
    pe: usize,
    mask: u64,
    /// Its value before the open updates, unless an update that is not modelled has lost it.
    value: Option<u64>,
    /// The number of the update that `value` was read for. One with a lower number knows better.
    first: u64,
    /// The updates that have not been seen to arrive, in an order in which they could.
    open: VecDeque<Update>,
    /// What the others teach: those that nobody has asked about yet, and the rest.
    closed: Vec<Update>,
    past: Rc<Clock>,
    /// Of each closed update that some byte's history still holds.
    arrived: Vec<Weak<Witnesses>>,
    is_awaited: bool,
}

impl Word {
    pub fn new(pe: usize, bytes: usize) -> Self {
        let mask = u64::MAX >> (64 - 8 * bytes.min(8));
        let (open, closed, past, arrived) = Default::default();
        Self {
            pe,
            mask,
            value: None,
            first: u64::MAX,
            open,
            closed,
            past,
            arrived,
            is_awaited: false,
        }
    }

    pub fn push(&mut self, update: Update, old: u64) {
        if update.number < self.first {
            (self.first, self.value) = (update.number, Some(old));
        }
        let room = match update.record.class {
            Class::Cuda(_) => return self.close(update),
            _ if self.is_awaited => 1024,
            Class::Word => 4,
            _ => 64,
        };
        self.open.push_back(update);
        if self.open.len() > room {
            let oldest = self.open.pop_front().expect("it is not empty");
            self.close(oldest);
        }
    }

    /// Whether an update that sets this value is known.
    pub fn is_set_to(&self, value: u64) -> bool {
        self.open.iter().any(|update| update.change == Change::Set(value))
    }

    fn after(&self, value: Option<u64>, update: &Update) -> Option<u64> {
        match update.change {
            Change::Set(new) => Some(new & self.mask),
            Change::Add(amount) => Some(value?.wrapping_add(amount) & self.mask),
            Change::Other => None,
        }
    }

    fn close(&mut self, update: Update) {
        (self.first, self.value) = (0, self.after(self.value, &update));
        if let Some(witnesses) = &update.record.witnesses {
            if self.arrived.len() == self.arrived.capacity() {
                self.arrived.retain(|it| it.strong_count() > 0);
            }
            self.arrived.push(Rc::downgrade(witnesses));
        }
        let is_cuda = matches!(update.record.class, Class::Cuda(_));
        match self.closed.last() {
            Some(last) if is_cuda && Rc::ptr_eq(&last.known, &update.known) => return,
            // Ordinary data is put word by word too, and should cost no clock for each.
            Some(last) if last.record.class == Class::Word && !self.is_awaited => {
                self.closed.clear()
            }
            _ => {}
        }
        self.closed.push(Update { record: Record { witnesses: None, ..update.record }, ..update });
        if self.closed.len() > 4 {
            self.digest();
        }
    }

    fn digest(&mut self) {
        self.closed.drain(..).for_each(|update| self.past.join(&update.lesson(self.pe), true));
    }

    /// Closes the open updates that `wanted` picks by their index. One that sets the word makes the
    /// others before it meaningless.
    fn close_where(&mut self, wanted: impl Fn(usize, &Update) -> bool) {
        let Some(last) = self.open.iter().enumerate().rposition(|(i, it)| wanted(i, it)) else {
            return;
        };
        let (considered, mut kept) = (self.open.drain(..=last).collect::<Vec<_>>(), Vec::new());
        for (index, update) in considered.into_iter().enumerate() {
            if !wanted(index, &update) {
                kept.push(update);
                continue;
            }
            if matches!(update.change, Change::Set(_)) {
                kept.clear();
            }
            self.close(update);
        }
        kept.into_iter().rev().for_each(|update| self.open.push_front(update));
    }

    /// How many of `updates` it takes for the condition to hold.
    fn needed<'a>(
        &self,
        condition: Condition,
        updates: impl Iterator<Item = &'a Update>,
    ) -> Option<usize> {
        let values = updates.scan(self.value, |value, update| {
            *value = self.after(*value, update);
            Some(*value)
        });
        [self.value]
            .into_iter()
            .chain(values)
            .position(|it| it.is_some_and(|it| condition.holds(it)))
    }

    /// What `view` learns from `read`, the event with this number. The updates that it is sure of
    /// get it as a witness.
    pub fn observe(
        &mut self,
        number: u64,
        condition: Option<Condition>,
        read: &Record,
        view: View,
    ) -> Rc<Clock> {
        self.is_awaited = true;
        let (pe, window) = (self.pe, self.open.len().min(4 * RIVALS));
        // What the reader knows to have arrived cannot be what it waits for.
        self.close_where(|index, Update { record, .. }| {
            let is_own = record.by.pe() == pe && read.by.pe() == pe;
            index < window
                && (view.orders(record, read, pe)
                    || is_own && view.knows_of(record.by, record.time))
        });
        let lesson = match condition.and_then(|it| Some((it, self.needed(it, self.open.iter())?))) {
            Some((_, 0)) => None,
            Some((condition, needed)) => self.weigh(condition, needed),
            None => {
                self.close_where(|_, update| update.number < number);
                None
            }
        };
        self.digest();
        // Whoever has witnessed one has witnessed all before it.
        for witnesses in self.arrived.iter().rev().filter_map(Weak::upgrade) {
            if !witnesses.add(view) {
                break;
            }
        }
        let mut all = Rc::clone(&self.past);
        lesson.inspect(|lesson| all.join(lesson, true));
        all
    }

    /// Closes those of the first `needed` updates that must have arrived for the condition to hold.
    /// Returns what else is sure, whichever of the others did.
    fn weigh(&mut self, condition: Condition, needed: usize) -> Option<Rc<Clock>> {
        self.close_where(|index, _| index + RIVALS < needed);
        let (pe, needed) = (self.pe, needed.min(RIVALS));
        let all: Vec<_> = self.open.iter().take(needed + RIVALS).collect();
        // Whether it could hold without an update, and so without those that follow it.
        let can_spare = |index: usize, follows: &dyn Fn(&Update, &Record) -> bool| {
            let later = all[index + 1..].iter().filter(|later| !follows(later, &all[index].record));
            self.needed(condition, all[..index].iter().chain(later).copied()).is_some()
        };
        let arrives_after = |it: &Update, old: &Record| it.view().orders(old, &it.record, pe);
        let is_made_after = |it: &Update, old: &Record| it.view().knows_of(old.by, old.time);
        let sure: Vec<_> = (0..needed).map(|index| !can_spare(index, &arrives_after)).collect();

        let mut lesson = None;
        if sure.contains(&false) {
            let is_sure = |index: usize| sure.get(index) == Some(&true);
            let picked = |sure| (0..all.len()).filter(move |&i| is_sure(i) == sure).map(|i| all[i]);
            let mut clock = Rc::<Clock>::default();
            if self.needed(condition, picked(true)).is_none() {
                let could_end_it =
                    |it: &&Update| !matches!(it.change, Change::Set(new) if !condition.holds(new));
                let lessons = picked(false).filter(could_end_it).map(|update| update.lesson(pe));
                clock = lessons.reduce(|a, b| Rc::new(a.meet(&b))).unwrap_or_default();
            }
            for index in (0..needed).filter(|&i| !sure[i] && !can_spare(i, &is_made_after)) {
                clock.join(&all[index].lesson(pe), true);
            }
            lesson = Some(clock);
        }
        self.close_where(|index, _| sure.get(index) == Some(&true));
        lesson
    }
}
