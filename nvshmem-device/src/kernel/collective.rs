//! Collectives inside a kernel.

use bytemuck::Pod;

use super::agreement::Call;
use super::check::{check, check_len};
use super::{Group, shims};
use crate::codes::CollectiveKind as Kind;
use crate::{Number, PeId, Reduce, Scope, Span, TeamHandle};

/// Checks that `whole` is `parts` times as long as `part`, which is its part `place` or lies outside.
#[inline(always)]
#[track_caller]
fn check_operands<T: Pod>(whole: Span<T>, part: Span<T>, parts: usize, place: usize) {
    check_len(whole.len(), part.len().saturating_mul(parts));
    let (outer, inner) = (whole.start().addr(), part.start().addr());
    let apart = inner + part.bytes() <= outer || outer + whole.bytes() <= inner;
    let in_place = inner == outer + place * part.bytes();
    check!(
        apart || in_place,
        "the operands at %#lx and %#lx overlap but are not in place",
        outer,
        inner
    );
}

/// Collectives. One group on each member of the team makes the same call; otherwise the kernel
/// hangs or its results are unspecified. A second group of a PE that enters meanwhile traps.
///
/// A data collective begins and ends with a barrier of the team: operands need only be ready on
/// this PE, and on return the result is here and both operands may be reused. Operands are either
/// in place, as each call describes, or do not overlap.
///
/// ```compile_fail,E0277
/// # use nvshmem_device::{Span, TeamHandle, Xor, kernel::Group};
/// fn bitwise_floats(data: Span<f32>) {
///     Group::thread().all_reduce(TeamHandle::WORLD, Xor, data, data);
/// }
/// ```
///
#[doc = example!("collectives")]
impl<S: Scope> Group<S> {
    /// Completes this PE's earlier puts, gets and atomics, then waits for every member to have
    /// done so.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn barrier(self, team: TeamHandle) {
        // SAFETY: the team is live, and the whole group makes this call.
        self.alone_in(team, Call::Barrier, [], || unsafe { shims::barrier::<S>(team.as_raw()) });
    }

    /// Waits for every member to arrive. It completes nothing.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn sync(self, team: TeamHandle) {
        // SAFETY: the team is live, and the whole group makes this call.
        self.alone_in(team, Call::Sync, [], || unsafe { shims::sync::<S>(team.as_raw()) });
    }

    /// A [`barrier`](Self::barrier) of all PEs.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn barrier_all(self) {
        self.barrier(TeamHandle::WORLD);
    }

    /// A [`sync`](Self::sync) of all PEs.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn sync_all(self) {
        self.sync(TeamHandle::WORLD);
    }

    /// Copies `src` on `root` to `dst` on every member. In place: `dst` is `src`.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn broadcast<T: Pod>(self, team: TeamHandle, dst: Span<T>, src: Span<T>, root: PeId) {
        check_operands(dst, src, 1, 0);
        let rank = team.rank_of(root);
        check!(rank.is_some(), "the root, PE %lu, is not in the team", root.index());
        self.run(team, Kind::Broadcast, [dst, src], src.len(), [0, 0, rank.unwrap_or(0) as u32]);
    }

    /// Fills `dst` with every member's `src`, in order of rank. In place: `src` is this rank's block.
    #[doc(alias = "fcollect")]
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn all_gather<T: Pod>(self, team: TeamHandle, dst: Span<T>, src: Span<T>) {
        check_operands(dst, src, team.size(), team.rank());
        self.run(team, Kind::AllGather, [dst, src], src.len(), [0; 3]);
    }

    /// Sends block `j` of `src` on rank `i` to block `i` of `dst` on rank `j`. In place: `dst` is
    /// `src`.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn all_to_all<T: Pod>(self, team: TeamHandle, dst: Span<T>, src: Span<T>) {
        check_operands(dst, src, 1, 0);
        let (len, size) = (src.len(), team.size().max(1));
        check!(len % size == 0, "%lu elements do not divide among %lu members", len, size);
        self.run(team, Kind::AllToAll, [dst, src], len / size, [0; 3]);
    }

    /// Reduces every member's `src` into `dst`, element by element and in order of rank, so that all
    /// members get the same bits. In place: `dst` is `src`.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn all_reduce<T: Number, O: Reduce<T>>(
        self,
        team: TeamHandle,
        _operator: O,
        dst: Span<T>,
        src: Span<T>,
    ) {
        check_operands(dst, src, 1, 0);
        self.run(team, Kind::AllReduce, [dst, src], dst.len(), [T::CODE, O::CODE, 0]);
    }

    /// Leaves in each pair of `dst` the pair of `src`, among all members', whose first number is the
    /// greatest. Of equals, the lowest rank's wins. In place: `dst` is `src`.
    #[doc(alias = "nvshmemx_double2_maxloc_reduce_block")]
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn all_reduce_maxloc(self, team: TeamHandle, dst: Span<[f64; 2]>, src: Span<[f64; 2]>) {
        check_operands(dst, src, 1, 0);
        let (dst, src, bytes) = (dst.start(), src.start(), dst.bytes());
        self.alone_in(team, Call::MaxLoc, [dst as u64, src as u64, bytes as u64], || {
            // SAFETY: as in `run`.
            unsafe { shims::collective_maxloc::<S>(team.as_raw(), dst, src, bytes) }
        });
    }

    /// Leaves block `i` of an [`all_reduce`](Self::all_reduce) in `dst` on rank `i`. In place: `dst` is this rank's block.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn reduce_scatter<T: Number, O: Reduce<T>>(
        self,
        team: TeamHandle,
        _operator: O,
        dst: Span<T>,
        src: Span<T>,
    ) {
        check_operands(src, dst, team.size(), team.rank());
        self.run(team, Kind::ReduceScatter, [dst, src], dst.len(), [T::CODE, O::CODE, 0]);
    }

    #[inline(always)]
    #[track_caller]
    fn run<T: Pod>(
        self,
        team: TeamHandle,
        kind: Kind,
        [dst, src]: [Span<T>; 2],
        block: usize,
        [element, op, root]: [u32; 3],
    ) {
        let (dst, src, bytes) = (dst.start(), src.start(), block * size_of::<T>());
        let what = u64::from(root) << 32 | u64::from(element << 16 | op << 8 | kind as u32);
        self.alone_in(team, Call::Collective, [dst as u64, src as u64, bytes as u64, what], || {
            let (team, kind) = (team.as_raw(), kind as u32);
            // SAFETY: each caller has checked the operands, the shim touches on other PEs only the
            // ranges that it was given here, and the whole group makes this call.
            unsafe { shims::collective::<S>(team, kind, dst, src, bytes, element, op, root) }
        });
    }
}
