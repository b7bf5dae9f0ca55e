//! Collectives on a stream.

use bytemuck::Pod;
use nvshmem_device::{Number, PeId, Reduce};

use super::arguments::Arguments;
use super::issue::{Owners, Style, collective};
use crate::error::Result;
use crate::memory::View;
use crate::ops::{Issuer, Queue};
use crate::shim::abi::CollectiveKind as Kind;
use crate::team::Team;

#[cfg(doc)]
use crate::{Config, Error};

/// # Collectives
///
/// Every member of the team must make the same call, with the same elements of the same buffers. A
/// difference is an [`Error::Mismatch`] on every member, by its next [`wait`](Self::wait). No
/// destination is written, and the job can then only fail. With [`Config::checked`] the call itself
/// returns the error, and the job can go on. Only that mode is sure to find a barrier where another
/// member moves data, since a kernel or C code may rightly join a barrier unseen.
///
/// A collective starts once every member's stream has reached it, so no barrier is needed before it.
/// Once this stream has passed it, this PE's destination is filled and its source may be changed.
/// One PE's collectives run in the order of its calls, across all streams and all teams but
/// [duplicates](Team::duplicate), each of which has an order of its own.
///
/// These take symmetric memory. [`among`](Queue::among) has them for any, and has more.
///
/// All but `barrier_all` and `sync_all` can fail with [`Error::NeedsMps`].
#[cfg_attr(doc, nvshmem_macros::c_names)]
impl<I: Issuer> Queue<I> {
    /// A [`barrier`](Self::barrier) over all PEs.
    ///
    /// **Collective** over all PEs.
    ///
    /// # Errors
    /// Only those of any collective.
    #[doc(alias = "nvshmemx_barrier_all_on_stream")]
    #[track_caller]
    pub fn barrier_all(&self) -> Result<()> {
        self.collective("barrier_all", self.pe.world(), Arguments::BARRIER, [None; 2])
    }

    /// A [`sync`](Self::sync) over all PEs.
    ///
    /// **Collective** over all PEs.
    ///
    /// # Errors
    /// Only those of any collective.
    #[doc(alias = "nvshmemx_sync_all_on_stream")]
    #[track_caller]
    pub fn sync_all(&self) -> Result<()> {
        self.collective("sync_all", self.pe.world(), Arguments::SYNC, [None; 2])
    }

    /// Holds the stream until every member's has reached this call, with the transfers that each
    /// queued before it complete.
    ///
    /// **Collective** over the team.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let (q, inbox) = (pe.on(pe.stream())?, pe.zeros::<u8>(1)?);
    /// q.put_value(inbox.at(pe.next()), 9)?;
    /// q.barrier(pe.world())?;
    /// assert_eq!(q.to_vec(&inbox)?, [9]);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// Only those of any collective.
    #[doc(alias = "nvshmemx_barrier_on_stream")]
    #[track_caller]
    pub fn barrier(&self, team: &Team) -> Result<()> {
        self.collective("barrier", team, Arguments::BARRIER, [None; 2])
    }

    /// Like [`barrier`](Self::barrier), without completing non-blocking transfers.
    ///
    /// **Collective** over the team.
    ///
    /// # Errors
    /// Only those of any collective.
    #[doc(alias = "nvshmemx_team_sync_on_stream")]
    #[track_caller]
    pub fn sync(&self, team: &Team) -> Result<()> {
        self.collective("sync", team, Arguments::SYNC, [None; 2])
    }

    /// Copies `src` on `root` into `dst` on every member, the root included. They may be the same.
    ///
    /// **Collective** over the team.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let (q, value) = (pe.on(pe.stream())?, pe.from_slice(&[10 * pe.id().index()])?);
    /// q.broadcast(pe.world(), &value, &value, nvshmem::PeId::new(1))?;
    /// assert_eq!(q.to_vec(&value)?, [10]);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::NotAMember`], [`Error::LengthMismatch`], [`Error::Overlap`].
    #[doc(alias("nvshmemx_broadcastmem_on_stream", "nvshmemx_TYPENAME_broadcast_on_stream"))]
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

    /// Fills `dst` on every member with all members' `src`, in order of rank. In place, `src` is
    /// this member's block of `dst`.
    ///
    /// **Collective** over the team.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let (q, all) = (pe.on(pe.stream())?, pe.zeros(2 * pe.size())?);
    /// q.all_gather(pe.world(), &all, &pe.from_slice(&[pe.id().index(); 2])?)?;
    /// assert_eq!(q.to_vec(&all)?, [0, 0, 1, 1]); // on 2 PEs
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::Overlap`].
    #[doc(alias("nvshmemx_fcollectmem_on_stream", "nvshmemx_TYPENAME_fcollect_on_stream"))]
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

    /// Cuts both operands into one block for each member, and copies block `j` of rank `i`'s `src`
    /// into block `i` of rank `j`'s `dst`. They may be the same.
    ///
    /// **Collective** over the team.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let (q, me) = (pe.on(pe.stream())?, pe.id().index());
    /// let row = pe.from_slice(&[[11, 12], [21, 22]][me])?;
    /// q.all_to_all(pe.world(), &row, &row)?;
    /// assert_eq!(q.to_vec(&row)?, [[11, 21], [12, 22]][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::Overlap`].
    #[doc(alias("nvshmemx_alltoallmem_on_stream", "nvshmemx_TYPENAME_alltoall_on_stream"))]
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

    /// Combines all members' `src` element by element, into `dst` on every member. They may be the
    /// same.
    ///
    /// **Collective** over the team.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let (q, values) = (pe.on(pe.stream())?, pe.from_slice(&[[1, 9], [5, 2]][pe.id().index()])?);
    /// q.all_reduce(pe.world(), nvshmem::Max, &values, &values)?;
    /// assert_eq!(q.to_vec(&values)?, [5, 9]);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::Overlap`].
    #[doc(alias = "nvshmemx_TYPENAME_OP_reduce_on_stream")]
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

    /// Combines all members' `src` element by element, and puts block `i` of the result into `dst` on
    /// rank `i`. In place, `dst` is this member's block of `src`.
    ///
    /// **Collective** over the team.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let (q, mine) = (pe.on(pe.stream())?, pe.zeros::<i32>(1)?);
    /// q.reduce_scatter(pe.world(), nvshmem::Sum, &mine, &pe.from_slice(&[1, 10])?)?;
    /// assert_eq!(q.to_vec(&mine)?, [[2], [20]][pe.id().index()]); // on 2 PEs
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::Overlap`].
    #[doc(alias = "nvshmemx_TYPENAME_OP_reducescatter_on_stream")]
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
        let style = Style { scope: Self::SCOPE, entry_barrier: self.entry_barrier };
        collective(&self.call(name)?, team, style, &arguments, Ok(owners))
    }
}
