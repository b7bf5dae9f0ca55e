//! Where a pattern gets its symmetric memory, and how its members agree on it.

use std::fmt::Debug;

use bytemuck::Pod;
use nvshmem_device::Max;

use crate::error::Result;
use crate::memory::{Buffer, Pool};
use crate::pe::Pe;
use crate::runtime::CollectiveCall;
use crate::runtime::agreement::Tally;
use crate::team::Team;

/// Where a [`Channel`](crate::Channel), an exchange or a [`Field`](crate::Field) is allocated.
///
/// With a [`Pe`] it is in the heap, and making it is collective over all PEs, each with its own team.
/// With a [`Pool`], making it is collective over the team alone.
pub trait Allocator: sealed::Allocator {}

pub(super) mod sealed {
    use super::*;

    /// These are no methods, which could clash with a user's.
    pub trait Allocator {
        /// Whether every PE of the job takes part in allocating.
        const NEEDS_ALL: bool;

        fn pe(this: &Self) -> &Pe;

        /// The most zeroed elements that any PE asks for.
        fn zeros<T: Pod>(this: &Self, team: &Team, len: usize) -> Result<Buffer<T>>;
    }
}

impl Allocator for Pe {}
impl sealed::Allocator for Pe {
    const NEEDS_ALL: bool = true;

    fn pe(this: &Self) -> &Pe {
        this
    }

    #[track_caller]
    fn zeros<T: Pod>(this: &Self, _: &Team, len: usize) -> Result<Buffer<T>> {
        this.zeros_max(len)
    }
}

impl Allocator for Pool {}
impl sealed::Allocator for Pool {
    const NEEDS_ALL: bool = false;

    fn pe(this: &Self) -> &Pe {
        &this.pe
    }

    #[track_caller]
    fn zeros<T: Pod>(this: &Self, team: &Team, len: usize) -> Result<Buffer<T>> {
        this.zeros(team, this.pe.all_reduce_value(team, Max, len)?)
    }
}

/// The first step of a constructor. If all members have their `own` values and give the same `arguments`,
/// `check` gets all those values in order of rank. It fails on every PE that would allocate, or on none.
#[track_caller]
pub(super) fn settle<A: Allocator, T: Pod, R>(
    allocator: &A,
    team: &Team,
    (name, arguments): (&'static str, impl Debug),
    own: Result<Vec<T>>,
    check: impl FnOnce(Vec<T>) -> Result<R>,
) -> Result<R> {
    let pe = A::pe(allocator);
    let outcome = gather(pe, team, (name, arguments), own).and_then(check);
    if !A::NEEDS_ALL || team.size() == pe.size() {
        return outcome;
    }
    let mut call = CollectiveCall::begin(pe.runtime, name)?;
    Ok(call.agree(&pe.runtime.world, (name, &".."), outcome, Tally::default())?.0)
}

#[track_caller]
fn gather<T: Pod>(
    pe: &Pe,
    team: &Team,
    (name, arguments): (&'static str, impl Debug),
    own: Result<Vec<T>>,
) -> Result<Vec<T>> {
    let (runtime, arguments) = (pe.runtime, format!("{arguments:?}"));
    runtime.bind(name)?;
    runtime.check_job(name, team.runtime())?;
    let mut call = CollectiveCall::on(runtime, team.shared.sequence, name)?;
    let own = runtime.machine.require_mps(name).and(own);
    let (own, _) =
        call.agree(team.group(), ((name, &arguments), &arguments), own, Tally::default())?;
    call.all_gather(team.group(), &own)
}
