//! Collectives on any device memory.

use std::sync::Arc;

use bytemuck::Pod;
use nvshmem_device::{Number, PeId, Reduce};

use super::arguments::{Arguments, Extent};
use super::issue::{Style, collective};
use super::operators::Reduction;
use crate::error::Result;
use crate::memory::operand::{Local, Operand};
use crate::memory::{Allocation, Destination, Source};
use crate::ops::Queue;
use crate::shim::abi::CollectiveKind as Kind;
use crate::team::Team;

#[cfg(doc)]
use crate::{Average, Error, Located};

/// Queues one team's collectives on one stream. [`Queue::among`] makes one.
///
/// Its operands are any memory that a stream can use: symmetric, registered, or a cudarc slice. It has
/// [`Queue`]'s five collectives with their rules and errors, MPI's others, and the reductions to an
/// [`Average`] and of [`Located`] values.
///
/// Where one member passes symmetric memory, all pass the same elements of the same buffer. The
/// destination of `gather` and `reduce` and the source of `scatter` matter only on the root, and may be
/// empty on the others. A cudarc slice makes the stream that allocated it wait for the collective, so
/// threads whose collectives must not wait for each other allocate theirs on their own streams.
///
/// ```
/// # nvshmem::Job::new().pes(3).emulate_without_gpu(true).run(|pe| {
/// let (q, stream) = (pe.on(pe.stream())?, pe.stream());
/// let (count, mut offset) = (stream.clone_htod(&[5u64])?, stream.alloc_zeros(1)?);
/// q.among(pe.world()).exclusive_scan(nvshmem::Sum, &mut offset, &count)?;
/// assert_eq!(q.to_vec(&offset)?, [5 * pe.id().index() as u64]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug)]
pub struct TeamQueue<'a> {
    queue: &'a Queue,
    team: &'a Team,
}

impl Queue {
    /// This queue's collectives over `team`, on any device memory.
    pub fn among<'a>(&'a self, team: &'a Team) -> TeamQueue<'a> {
        TeamQueue { queue: self, team }
    }
}

#[allow(clippy::missing_errors_doc, reason = "the block's heading gives them")]
/// Each is **collective** over the team, and can fail with [`Error::LengthMismatch`] and
/// [`Error::Overlap`]; one with a root also with [`Error::NotAMember`]. In place, the two operands are
/// the same elements, or the shorter is this member's block of the longer.
impl TeamQueue<'_> {
    /// Copies `src` on `root` into `dst` on every member, the root included.
    #[track_caller]
    pub fn broadcast<T: Pod>(
        self,
        dst: impl Destination<T>,
        src: impl Source<T>,
        root: PeId,
    ) -> Result<()> {
        self.run("broadcast", Arguments::copy::<T>(Kind::Broadcast).rooted(root), dst, Some(src))
    }

    /// Copies `values` on `root` into `values` on the other members.
    #[track_caller]
    pub fn broadcast_in_place<T: Pod>(self, values: impl Destination<T>, root: PeId) -> Result<()> {
        self.in_place("broadcast", Arguments::copy::<T>(Kind::Broadcast).rooted(root), values)
    }

    /// Fills `dst` on every member with all members' `src`, in order of rank.
    #[track_caller]
    pub fn all_gather<T: Pod>(self, dst: impl Destination<T>, src: impl Source<T>) -> Result<()> {
        self.run("all_gather", Arguments::copy::<T>(Kind::AllGather), dst, Some(src))
    }

    /// Fills `dst` on `root` with all members' `src`, in order of rank.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(3).emulate_without_gpu(true).run(|pe| {
    /// let (q, root, mine) = (pe.on(pe.stream())?, nvshmem::PeId::new(0), [pe.id().index()]);
    /// let (mut all, mut mine) = (pe.stream().alloc_zeros(pe.size())?, pe.stream().clone_htod(&mine)?);
    /// q.among(pe.world()).gather(&mut all, &mine, root)?;
    /// assert!(pe.id() != root || q.to_vec(&all)? == [0, 1, 2]); // on 3 PEs
    /// q.among(pe.world()).scatter(&mut mine, &all, root)?;
    /// assert_eq!(q.to_vec(&mine)?, [pe.id().index()]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn gather<T: Pod>(
        self,
        dst: impl Destination<T>,
        src: impl Source<T>,
        root: PeId,
    ) -> Result<()> {
        self.run("gather", Arguments::copy::<T>(Kind::Gather).rooted(root), dst, Some(src))
    }

    /// Cuts `src` on `root` into one block for each member, and copies block `i` into rank `i`'s `dst`.
    #[track_caller]
    pub fn scatter<T: Pod>(
        self,
        dst: impl Destination<T>,
        src: impl Source<T>,
        root: PeId,
    ) -> Result<()> {
        self.run("scatter", Arguments::copy::<T>(Kind::Scatter).rooted(root), dst, Some(src))
    }

    /// Cuts both operands into one block for each member, and copies block `j` of rank `i`'s `src`
    /// into block `i` of rank `j`'s `dst`.
    #[track_caller]
    pub fn all_to_all<T: Pod>(self, dst: impl Destination<T>, src: impl Source<T>) -> Result<()> {
        self.run("all_to_all", Arguments::copy::<T>(Kind::AllToAll), dst, Some(src))
    }

    /// Combines all members' `src` element by element, into `dst` on every member.
    #[track_caller]
    pub fn all_reduce<T: Pod>(
        self,
        operator: impl Reduction<T>,
        dst: impl Destination<T>,
        src: impl Source<T>,
    ) -> Result<()> {
        self.run("all_reduce", Arguments::reduce(Kind::AllReduce, operator), dst, Some(src))
    }

    /// Combines all members' `values` element by element, and replaces them with the result.
    #[track_caller]
    pub fn all_reduce_in_place<T: Pod>(
        self,
        operator: impl Reduction<T>,
        values: impl Destination<T>,
    ) -> Result<()> {
        self.in_place("all_reduce", Arguments::reduce(Kind::AllReduce, operator), values)
    }

    /// Combines all members' `src` element by element, into `dst` on `root`.
    #[track_caller]
    pub fn reduce<T: Pod>(
        self,
        operator: impl Reduction<T>,
        dst: impl Destination<T>,
        src: impl Source<T>,
        root: PeId,
    ) -> Result<()> {
        self.run("reduce", Arguments::reduce(Kind::Reduce, operator).rooted(root), dst, Some(src))
    }

    /// Combines all members' `src` element by element, and puts block `i` of the result into `dst` on
    /// rank `i`.
    #[track_caller]
    pub fn reduce_scatter<T: Pod>(
        self,
        operator: impl Reduction<T>,
        dst: impl Destination<T>,
        src: impl Source<T>,
    ) -> Result<()> {
        self.run("reduce_scatter", Arguments::reduce(Kind::ReduceScatter, operator), dst, Some(src))
    }

    /// Combines the `src` of ranks `0..=i` element by element, into `dst` on rank `i`.
    #[doc(alias("MPI_Scan", "prefix"))]
    #[track_caller]
    pub fn inclusive_scan<T: Number>(
        self,
        operator: impl Reduce<T>,
        dst: impl Destination<T>,
        src: impl Source<T>,
    ) -> Result<()> {
        self.run("inclusive_scan", Arguments::reduce(Kind::InclusiveScan, operator), dst, Some(src))
    }

    /// Combines the `src` of ranks `0..i` element by element, into `dst` on rank `i`. Rank 0 gets the
    /// value that changes no other: 0 for a sum, and the greatest or infinity for a minimum.
    #[doc(alias = "MPI_Exscan")]
    #[track_caller]
    pub fn exclusive_scan<T: Number>(
        self,
        operator: impl Reduce<T>,
        dst: impl Destination<T>,
        src: impl Source<T>,
    ) -> Result<()> {
        self.run("exclusive_scan", Arguments::reduce(Kind::ExclusiveScan, operator), dst, Some(src))
    }

    #[track_caller]
    fn in_place<T: Pod>(
        self,
        name: &'static str,
        arguments: Arguments,
        values: impl Destination<T>,
    ) -> Result<()> {
        self.run(name, arguments, values, None::<crate::View<'_, T>>)
    }

    /// Without a source, the destination is one too.
    #[track_caller]
    fn run<T: Pod>(
        self,
        name: &'static str,
        arguments: Arguments,
        dst: impl Destination<T>,
        src: Option<impl Source<T>>,
    ) -> Result<()> {
        let (call, mut is_issued) = (self.queue.call(name)?, false);
        let style = Style { scope: None, entry_barrier: self.queue.entry_barrier };
        let dst_owner = Operand::symmetric(&dst).cloned();
        let src_owner = src.as_ref().map_or(dst_owner.as_ref(), Operand::symmetric).cloned();
        let mut issue = |dst: Local, src: Local| {
            let extent = |Local { address, len, .. }, owner: &Option<Arc<Allocation>>| Extent {
                address,
                len,
                symmetric: owner.is_some(),
            };
            let arguments = arguments.on(extent(dst, &dst_owner), extent(src, &src_owner));
            is_issued = true;
            collective(
                &call,
                self.team,
                style,
                &arguments,
                Ok([dst_owner.as_ref(), src_owner.as_ref()]),
            )
        };
        let outcome = dst.lend(&call, |dst| match src {
            Some(src) => src.lend(&call, |src| issue(dst, src)),
            None => issue(dst, dst),
        });
        match outcome {
            // In checked mode the other members learn of it.
            Err(error) if !is_issued => collective(&call, self.team, style, &arguments, Err(error)),
            outcome => outcome,
        }
    }
}
