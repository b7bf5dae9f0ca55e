//! One thread's collective call, during which no other thread makes one in the same sequence.

use std::fmt::Display;
use std::hash::Hash;
use std::sync::MutexGuard;

use bytemuck::Pod;

use super::agreement::{Agreements, Tally};
use super::driver::Relaxed;
use super::group::Group;
use super::library::{LentLock, library_lock, lock_watched, refuse_if_lent};
use super::mutex::lock;
use super::profile::Profiled;
use super::sequence::Sequence;
use super::state::{Collectives, Runtime};
use super::watchdog::Watch;
use crate::emulator::Announced;
use crate::error::Result;

/// By default it is a call in the job's sequence, which may change the heap and the teams.
#[derive(Debug)]
pub(crate) struct CollectiveCall<S = MutexGuard<'static, Collectives>> {
    pub runtime: &'static Runtime,
    pub name: &'static str,
    pub sequence: &'static Sequence,
    pub state: S,
    pub agreements: MutexGuard<'static, Agreements>,
    _announced: Announced,
    _profiled: Profiled,
}

impl CollectiveCall<()> {
    /// For a call that needs only a sequence, and has already made the context current.
    #[inline]
    #[track_caller]
    pub fn on(
        runtime: &'static Runtime,
        sequence: &'static Sequence,
        name: &'static str,
    ) -> Result<Self> {
        let _announced = Announced::call(name);
        let _profiled = runtime.profiler.call(name, None);
        if sequence.index > 0 {
            refuse_if_lent(name)?;
        }
        let mut agreements = lock_watched(&sequence.agreements, name)?;
        runtime.check_running(name)?;
        if let Err(verdict) = sequence.verdict() {
            // The first call to meet it returns it, unless a wait has.
            let is_news = agreements.check_in_step(name).is_ok() && !sequence.history.tell();
            agreements.fall_out_of_step(&verdict);
            if is_news {
                return Err(verdict);
            }
        }
        agreements.check_in_step(name)?;
        Ok(Self { runtime, name, sequence, state: (), agreements, _announced, _profiled })
    }
}

impl<S> CollectiveCall<S> {
    /// See [`Agreements::agree`].
    pub fn agree<T>(
        &mut self,
        group: &Group,
        call: (impl Hash, &dyn Display),
        local: Result<T>,
        tally: Tally,
    ) -> Result<(T, Tally)> {
        self.agreements.agree(self.name, group, call, local, tally)
    }

    /// The first step of a call that needs the whole context, and so no capture under way.
    pub fn agree_outside_captures(
        &mut self,
        group: &Group,
        (key, arguments): (impl Hash, &dyn Display),
    ) -> Result<()> {
        let local = self.runtime.streams.refuse_any_capture(self.name);
        self.agree(group, ((self.name, key), arguments), local, Tally::default()).map(drop)
    }

    /// A further step of a call that the members have already agreed on.
    pub fn confirm<T>(
        &mut self,
        group: &Group,
        local: Result<T>,
        tally: Tally,
    ) -> Result<(T, Tally)> {
        self.agree(group, ("a further step", &".."), local, tally)
    }

    /// Every member's values, in order of rank. The members must have agreed on their number.
    pub fn all_gather<T: Pod>(&mut self, group: &Group, values: &[T]) -> Result<Vec<T>> {
        self.agreements.all_gather(self.name, group, values)
    }

    /// Passes on the outcome of a step that the other PEs count on. A failure ends this PE's
    /// collectives in the sequence.
    pub fn in_step<T>(&mut self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| self.agreements.fall_out_of_step(error))
    }
}

impl CollectiveCall {
    /// For a call that has already made the context current.
    #[track_caller]
    pub fn new(runtime: &'static Runtime, name: &'static str) -> Result<Self> {
        let CollectiveCall { sequence, agreements, _announced, _profiled, .. } =
            CollectiveCall::on(runtime, &runtime.sequences.job, name)?;
        Ok(Self {
            runtime,
            name,
            sequence,
            state: lock(&runtime.collectives),
            agreements,
            _announced,
            _profiled,
        })
    }

    /// For a call that has no stream.
    #[track_caller]
    pub fn begin(runtime: &'static Runtime, name: &'static str) -> Result<Self> {
        runtime.bind(name)?;
        Self::new(runtime, name)
    }

    /// Blocks until this PE's earlier collectives have finished, as the library's blocking
    /// collectives need.
    pub fn finish_earlier(&mut self) -> Result<()> {
        let inquest = self.runtime.inquest(self.sequence);
        let outcome = self.sequence.order.finish(self.name, &self.state.stream, inquest);
        self.in_step(outcome)
    }

    /// Makes one blocking C call that every member has agreed to make.
    pub fn together<R>(&self, c_call: impl FnOnce() -> R) -> Result<R> {
        let _library = library_lock(self.name)?;
        let _watch = Watch::on(self.name, "the other PEs, inside the library");
        // It waits for a stream, and exits if a capture that this crate has not seen forbids that.
        let _relaxed = Relaxed::new();
        Ok(c_call())
    }

    /// Lends this call's lock, and the library's, to foreign code on this thread.
    pub fn lend(self) -> Result<Exclusive> {
        self.runtime.sequences.ignore_barriers();
        Ok(Exclusive { _library: self.runtime.library(self.name)?.lend(), _call: self })
    }
}

#[derive(Debug)]
pub(crate) struct Exclusive {
    _library: LentLock,
    _call: CollectiveCall,
}
