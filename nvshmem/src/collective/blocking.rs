//! Blocking collectives.

use std::hash::Hash;

use bytemuck::Pod;
use nvshmem_device::{Number, PeId, Reduce};

use super::arguments::Arguments;
use super::issue::{Owners, Style, collective};
use crate::error::{Error, Result};
use crate::memory::View;
use crate::pe::Pe;
use crate::runtime::agreement::Tally;
use crate::runtime::{CollectiveCall, StreamCall, lock};
use crate::shim::abi::{CollectiveKind as Kind, Element, Operator};
use crate::team::Team;

#[cfg(doc)]
use crate::Queue;

/// # Blocking collectives
///
/// Each is **collective** like the [`Queue`] method of the same name, which other members may call
/// instead. It runs after this PE's earlier collectives, but not after other work on your streams.
///
/// Each fails as that method and [`Queue::wait`] do. [`Error::Timeout`] ends this PE's collectives.
#[allow(clippy::missing_errors_doc, reason = "the block's heading gives them")]
#[cfg_attr(doc, nvshmem_macros::c_names)]
impl Pe {
    /// The blocking form of [`Queue::barrier_all`].
    #[doc(alias = "nvshmem_barrier_all")]
    #[track_caller]
    pub fn barrier_all(&self) -> Result<()> {
        self.collective("barrier_all", self.world(), Arguments::BARRIER, [None; 2])
    }

    /// The blocking form of [`Queue::sync_all`].
    #[doc(alias = "nvshmem_sync_all")]
    #[track_caller]
    pub fn sync_all(&self) -> Result<()> {
        self.collective("sync_all", self.world(), Arguments::SYNC, [None; 2])
    }

    /// The blocking form of [`Queue::barrier`].
    #[doc(alias = "nvshmem_barrier")]
    #[track_caller]
    pub fn barrier(&self, team: &Team) -> Result<()> {
        self.collective("barrier", team, Arguments::BARRIER, [None; 2])
    }

    /// The blocking form of [`Queue::sync`].
    #[doc(alias = "nvshmem_team_sync")]
    #[track_caller]
    pub fn sync(&self, team: &Team) -> Result<()> {
        self.collective("sync", team, Arguments::SYNC, [None; 2])
    }

    /// The blocking form of [`Queue::broadcast`].
    #[doc(alias("nvshmem_broadcastmem", "nvshmem_TYPENAME_broadcast"))]
    #[track_caller]
    pub fn broadcast<'a, T: Pod>(
        &self,
        team: &Team,
        dst: impl Into<View<'a, T>>,
        src: impl Into<View<'a, T>>,
        root: PeId,
    ) -> Result<()> {
        let arguments = Arguments::copy::<T>(Kind::Broadcast).rooted(root);
        self.on_views("broadcast", team, arguments, [dst.into(), src.into()])
    }

    /// The blocking form of [`Queue::all_gather`].
    #[doc(alias("nvshmem_fcollectmem", "nvshmem_TYPENAME_fcollect"))]
    #[track_caller]
    pub fn all_gather<'a, T: Pod>(
        &self,
        team: &Team,
        dst: impl Into<View<'a, T>>,
        src: impl Into<View<'a, T>>,
    ) -> Result<()> {
        self.on_views(
            "all_gather",
            team,
            Arguments::copy::<T>(Kind::AllGather),
            [dst.into(), src.into()],
        )
    }

    /// The blocking form of [`Queue::all_to_all`].
    #[doc(alias("nvshmem_alltoallmem", "nvshmem_TYPENAME_alltoall"))]
    #[track_caller]
    pub fn all_to_all<'a, T: Pod>(
        &self,
        team: &Team,
        dst: impl Into<View<'a, T>>,
        src: impl Into<View<'a, T>>,
    ) -> Result<()> {
        self.on_views(
            "all_to_all",
            team,
            Arguments::copy::<T>(Kind::AllToAll),
            [dst.into(), src.into()],
        )
    }

    /// The blocking form of [`Queue::all_reduce`].
    #[doc(alias = "nvshmem_TYPENAME_OP_reduce")]
    #[track_caller]
    pub fn all_reduce<'a, T: Number>(
        &self,
        team: &Team,
        operator: impl Reduce<T>,
        dst: impl Into<View<'a, T>>,
        src: impl Into<View<'a, T>>,
    ) -> Result<()> {
        let arguments = Arguments::reduce(Kind::AllReduce, operator);
        self.on_views("all_reduce", team, arguments, [dst.into(), src.into()])
    }

    /// The blocking form of [`Queue::reduce_scatter`].
    #[doc(alias = "nvshmem_TYPENAME_OP_reducescatter")]
    #[track_caller]
    pub fn reduce_scatter<'a, T: Number>(
        &self,
        team: &Team,
        operator: impl Reduce<T>,
        dst: impl Into<View<'a, T>>,
        src: impl Into<View<'a, T>>,
    ) -> Result<()> {
        let arguments = Arguments::reduce(Kind::ReduceScatter, operator);
        self.on_views("reduce_scatter", team, arguments, [dst.into(), src.into()])
    }

    #[track_caller]
    fn on_views<T: Pod>(
        &self,
        name: &'static str,
        team: &Team,
        arguments: Arguments,
        [dst, src]: [View<'_, T>; 2],
    ) -> Result<()> {
        self.collective(name, team, arguments.on(dst, src), [Some(dst.owner), Some(src.owner)])
    }

    #[track_caller]
    fn collective(
        &self,
        name: &'static str,
        team: &Team,
        arguments: Arguments,
        owners: Owners<'_>,
    ) -> Result<()> {
        let (runtime, style) = (self.runtime, Style { scope: None, entry_barrier: true });
        let outcome = StreamCall::blocking(runtime, name, runtime.settings.timeout, |call| {
            collective(call, team, style, &arguments, Ok(owners))
        });
        if let Err(error @ Error::Timeout { .. }) = &outcome {
            lock(&team.shared.sequence.agreements).fall_out_of_step(error);
        }
        if matches!(outcome, Err(Error::Timeout { .. } | Error::Mismatch { .. })) {
            // The work may still be queued.
            owners.into_iter().flatten().for_each(|owner| owner.uses.expose());
        }
        outcome
    }
}

impl Pe {
    /// Every member's `value`, in order of rank: for norms, sizes and handles.
    ///
    /// **Collective** over the team. It runs between the hosts, so it waits for no GPU work, and it
    /// works without MPS.
    ///
    /// # Errors
    /// [`Error::Mismatch`], [`Error::Timeout`].
    #[track_caller]
    pub fn all_gather_value<T: Pod>(&self, team: &Team, value: T) -> Result<Vec<T>> {
        const { assert!(size_of::<T>() > 0, "a gathered value cannot be zero-sized") };
        self.gather_value("all_gather_value", team, ((), std::any::type_name::<T>()), value)
    }

    /// Combines every member's `value` in order of rank, so that all get the same bits: for a dot
    /// product or a norm.
    ///
    /// **Collective** over the team, like [`all_gather_value`](Self::all_gather_value).
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let (x, y) = ([1.0, 2.0], [3.0, 4.0]); // this PE's parts of two vectors
    /// let dot = pe.all_reduce_value(pe.world(), nvshmem::Sum, x[0] * y[0] + x[1] * y[1])?;
    /// assert_eq!(dot, 11.0 * pe.size() as f64);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::Mismatch`], [`Error::Timeout`].
    #[track_caller]
    pub fn all_reduce_value<T: Number, R: Reduce<T>>(
        &self,
        team: &Team,
        operator: R,
        value: T,
    ) -> Result<T> {
        let _ = operator;
        let (element, operator) = (Element::of::<T>(), Operator::of::<T, R>());
        let arguments = format!("{operator:?}, {}", std::any::type_name::<T>());
        let call = ((element, operator), &*arguments);
        let values = self.gather_value("all_reduce_value", team, call, value)?;
        Ok(values.into_iter().reduce(T::__combine::<R>).expect("no team is empty"))
    }

    #[track_caller]
    fn gather_value<T: Pod>(
        &self,
        name: &'static str,
        team: &Team,
        (key, arguments): (impl Hash, &str),
        value: T,
    ) -> Result<Vec<T>> {
        self.runtime.check_job(name, team.runtime())?;
        self.runtime.bind(name)?;
        let mut call = CollectiveCall::on(self.runtime, team.shared.sequence, name)?;
        let key = ((name, size_of::<T>(), key), &arguments as _);
        call.agree(team.group(), key, Ok(()), Tally::default())?;
        call.all_gather(team.group(), &[value])
    }
}
