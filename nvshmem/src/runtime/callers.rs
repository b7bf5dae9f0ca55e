//! Tells apart calls that have equal arguments, but come from different layers of a program.
//!
//! Right programs make one call from several places, or from threads that differ between PEs. So
//! neither counts alone: only both together do, or two threads that change places.

use std::panic::Location;

use super::agreement::Tally;
use super::collective_call::CollectiveCall;
use super::group::{Group, digest};
use super::mutex::lock;
use crate::error::Result;

/// Digests of the place in the source and of the thread.
type Caller = [u64; 2];

impl<S> CollectiveCall<S> {
    /// In checked mode, refuses a call that the members have agreed on but mean differently.
    pub fn compare_callers(&mut self, group: &Group, site: &Location<'_>) -> Result<()> {
        if !self.runtime.settings.checked {
            return Ok(());
        }
        let current = std::thread::current();
        let name = current.name().map_or_else(|| format!("{:?}", current.id()), String::from);
        let (place, thread) = (digest(&(site.file(), site.line(), site.column())), digest(&name));
        let ((), tally) = self.confirm(group, Ok(()), Tally::of([thread, !thread]))?;
        if tally.greatest[0] == !tally.greatest[1] {
            return Ok(());
        }
        let words = self.all_gather(group, &[place, thread])?;
        let callers: &[Caller] = bytemuck::cast_slice(&words);
        let threads = callers.iter().map(|caller| caller[1]).collect();
        let before = std::mem::replace(&mut *lock(&group.uneven_threads), threads);
        if !are_crossed(callers, &before) {
            return Ok(());
        }
        let text = format!("on thread {name}, at {site}");
        self.agree(group, ((place, thread), &text), Ok(()), Tally::default()).map(drop)
    }
}

/// `before` has each member's thread at the last call where those differed.
fn are_crossed(callers: &[Caller], before: &[u64]) -> bool {
    let members = || callers.iter().enumerate();
    members().any(|(a, &[place_a, thread_a])| {
        members().any(|(b, &[place_b, thread_b])| {
            let swapped = before.get(a) == Some(&thread_b) && before.get(b) == Some(&thread_a);
            thread_a != thread_b && (place_a != place_b || swapped)
        })
    })
}
