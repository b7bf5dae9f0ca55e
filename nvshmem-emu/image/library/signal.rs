//! Signals and waits.

use std::ffi::c_int;
use std::sync::Arc;

use super::{Call, Job};
use crate::driver::{Handle, copy, stream};
use crate::engine::{self, census, delay};
use crate::machine::Reach;
use crate::memory::{Place, Rows};
use crate::number::{Comparison, Element};
use crate::races::note::Timing;
use crate::races::{self, Change, Class, Doer, Effect};

pub const SET: c_int = 9;
pub const ADD: c_int = 10;

/// A checked change to a signal.
#[derive(Clone)]
pub struct Update {
    word: Place,
    value: u64,
    add: bool,
    call: &'static str,
    pe: usize,
    /// Whether the race checker has been told.
    pub noted: bool,
}

impl Update {
    pub fn new(call: &'static str, address: usize, value: u64, op: c_int, pe: usize) -> Self {
        require!(op == SET || op == ADD, "{call}: {op} is not a signal operator");
        let word = Place::symmetric(call, address, 8).aligned(8).on(pe);
        Self { word, value, add: op == ADD, call, pe, noted: false }
    }

    /// Tells the race checker that it starts, unless it knows.
    pub fn note(&mut self, timing: Timing) {
        if !std::mem::replace(&mut self.noted, true) {
            let change = if self.add { Change::Add } else { Change::Set };
            self.word.note_put(Class::Library, self.word.change(change(self.value)), timing);
        }
    }

    pub fn check(&self, job: &Job) {
        if self.add {
            job.check_signal_add(self.call, self.pe);
        }
    }

    pub fn apply(&self) {
        self.word.update(|old| if self.add { old.wrapping_add(self.value) } else { self.value });
    }

    /// Does it as a kernel does, which does not wait for the network. If atomics are not
    /// native everywhere, the transport carries all additions.
    pub fn in_kernel(mut self, job: &Job) {
        self.check(job);
        self.note(Timing::PUT.as_promised(job.segment.is_near(self.pe)));
        let carried =
            !job.segment.is_near(self.pe) || self.add && job.segment.machine.has_transport();
        job.transport.start(self.pe, carried, move || self.apply());
    }
}

/// A checked wait for one word.
#[derive(Clone)]
pub struct Condition {
    pub word: Place,
    pub element: Element,
    pub comparison: Comparison,
    pub value: u64,
}

impl Condition {
    /// The word, if the condition holds of it.
    pub fn test(&self) -> Option<u64> {
        Some(self.word.load()).filter(|&word| self.comparison.holds(self.element, word, self.value))
    }

    /// Tells the race checker that it has been seen to hold.
    pub fn note(&self) {
        let Self { element, comparison, value, .. } = *self;
        let condition = Some(races::Condition { element, comparison, value, is_unique: false });
        self.word.note(Class::Library, Effect::Observe { condition, acquires: true });
    }

    /// Tells a census that it is waited for.
    pub fn tell_census(&self) {
        let Self { word, element, comparison, value } = self;
        census::waiting(|| {
            let (site, name) = (Doer::current().site(word.call).read(), word.name_of(0));
            let [value, now] = [*value, word.load()].map(|bits| element.widen(bits));
            format!("{site} waits for {name} to be {comparison} {value}, and it is {now}")
        });
    }

    /// Returns the word that ended the wait.
    pub async fn wait(&self) -> u64 {
        let mut seen = None;
        engine::until(|| {
            seen = self.test();
            if seen.is_none() {
                self.tell_census();
            }
            seen.is_some()
        })
        .await;
        self.note();
        seen.expect("the wait has ended")
    }
}

/// What the elements of a wait are compared with.
pub enum Against {
    /// The bits of one value.
    One(u64),
    /// The address of a value for each.
    Each(usize),
}

/// A checked wait for each element in turn, except those whose `int` at `skip` is not 0.
#[derive(Clone)]
pub struct Wait {
    element: Element,
    words: Place,
    skip: Option<Place>,
    comparison: Comparison,
    one: u64,
    each: Option<Place>,
}

impl Wait {
    pub fn new(
        name: &'static str,
        element: Element,
        [address, count, skip]: [usize; 3],
        compare: c_int,
        against: Against,
    ) -> Self {
        let (size, comparison) = (element.size(), Comparison::from_code(name, compare));
        let words = Place::symmetric(name, address, count.saturating_mul(size)).aligned(size);
        let skip = (skip != 0).then(|| Place::device(name, skip, count * 4).aligned(4));
        let (one, each) = match against {
            Against::One(value) => (value, None),
            Against::Each(at) => (0, Some(Place::device(name, at, words.len).aligned(size))),
        };
        Self { element, words, skip, comparison, one, each }
    }

    pub async fn run(self) {
        let Self { element, words, skip, comparison, one, each } = self;
        let size = element.size();
        skip.iter().chain(&each).for_each(|it| it.note(Class::Transfer, Effect::Read));
        for index in 0..words.len / size {
            if skip.as_ref().is_some_and(|skip| skip.part(index * 4, 4).load() != 0) {
                continue;
            }
            let word = words.part(index * size, size);
            let value = each.as_ref().map_or(one, |each| each.part(index * size, size).load());
            Condition { word, element, comparison, value }.wait().await;
        }
    }
}

pub(super) fn wait_all(
    name: &'static str,
    element: Element,
    operands: [usize; 3],
    compare: c_int,
    against: Against,
    stream: Handle,
) {
    let call = Call::enter_unlimited(name);
    let wait = Wait::new(name, element, operands, compare, against);
    call.cuda(call.stream(stream).submit(move || wait.run()));
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_signal_wait_until_on_stream(
    address: usize,
    compare: c_int,
    value: u64,
    stream: Handle,
) {
    const NAME: &str = "nvshmemx_signal_wait_until_on_stream";
    const AT_LEAST: c_int = 5;
    let machine = &Job::running(NAME).segment.machine;
    require!(
        machine.reach != Reach::FlushedNetwork || !machine.has_fault_until([3, 9, 0]),
        "{NAME}: it does not flush what a transport without GDRCopy wrote; wait for a uint64 instead"
    );
    if compare != AT_LEAST {
        return wait_all(NAME, Element::U64, [address, 1, 0], compare, Against::One(value), stream);
    }
    // The library leaves this case to the driver.
    let call = Call::enter_unlimited(NAME);
    let word = Place::symmetric(NAME, address, 8).aligned(8);
    let condition =
        Condition { word, element: Element::U64, comparison: Comparison::Reached, value };
    call.cuda(call.stream(stream).submit(move || async move { _ = condition.wait().await }));
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_signal_op_on_stream(
    address: usize,
    value: u64,
    op: c_int,
    pe: c_int,
    stream: Handle,
) {
    let call = Call::enter("nvshmemx_signal_op_on_stream");
    let (job, pe) = (Arc::clone(&call), call.pe(call.name, pe));
    let update = Update::new(call.name, address, value, op, pe);
    call.cuda(call.stream(stream).submit(move || async move {
        delay::perhaps().await;
        update.in_kernel(&job);
    }));
}

/// A synchronous copy, and so in the legacy stream.
#[unsafe(no_mangle)]
extern "C" fn nvshmem_signal_fetch(address: usize) -> u64 {
    let call = Call::enter("nvshmem_signal_fetch");
    let mut value = 0u64;
    let word = Place::symmetric(call.name, address, 8).aligned(8);
    let mut rows = Rows::one(Place::any(call.name, &raw mut value as usize, 8), word.clone());
    rows.noted = true;
    call.cuda(stream::find(0).and_then(|legacy| copy::submit(&legacy, rows, false)));
    word.note_value(value, true);
    value
}
