//! Collectives through the C library, whose own do not synchronise on entry.

use nvshmem_sys as sys;

use super::reductions;
use super::run::{Run, cut};
use crate::error::{Result, check};
use crate::machine::collective_path::Pieces;
use crate::ops::issue::issue;
use crate::ops::strides::Shape;
use crate::ops::transfer::{Direction, Transfer, TransferOptions};
use crate::runtime::{Awaited, StreamCall, lock};
use crate::shim::abi::{Collective, CollectiveKind as Kind, Routing};
use crate::team::Team;

/// Queues a sync, after completing this PE's transfers if `complete`.
#[inline]
pub(super) fn meet(call: &StreamCall<'_>, team: &Team, complete: bool) -> Result<()> {
    let (raw, stream) = (team.as_raw(), call.stream.raw());
    let _library = call.library()?;
    // SAFETY: the team and the stream are live. Only the world's forms exist without MPS.
    unsafe {
        match (team.is_world(), complete) {
            (true, true) => sys::nvshmemx_barrier_all_on_stream(stream),
            (true, false) => sys::nvshmemx_sync_all_on_stream(stream),
            (false, true) => check(call.name, sys::nvshmemx_barrier_on_stream(raw, stream))?,
            (false, false) => check(call.name, sys::nvshmemx_team_sync_on_stream(raw, stream))?,
        }
    }
    Ok(())
}

pub(super) fn barrier(run: &Run<'_>) -> Result<()> {
    meet(run.call, run.team, true)
}

/// The library's own collective.
pub(super) fn whole(run: &Run<'_>, pieces: Pieces) -> Result<()> {
    let Collective { dst, src, bytes, .. } = run.operands;
    cut(bytes, pieces.most).try_for_each(|(start, bytes)| {
        if start > 0 {
            barrier(run)?;
        } else if run.awaits_source {
            run.gate(true)?;
        }
        c_call(run, Collective { dst: dst + start, src: src + start, bytes, ..run.operands })
    })?;
    if pieces.closing_barrier { barrier(run) } else { Ok(()) }
}

/// A broadcast, an all-gather or an all-to-all as plain puts, and a barrier.
pub(super) fn by_puts(run: &Run<'_>) -> Result<()> {
    let Collective { dst, src, bytes, kind, .. } = run.operands;
    let (dst_pitch, src_pitch) = Routing::of(kind).pitches(bytes);
    let receivers = run.operands.receivers(run.rank, run.size);
    run.gate(true)?;
    rotated(run)
        .filter(|to| receivers.contains(to))
        .try_for_each(|to| put(run, to, dst + run.rank * dst_pitch, src + to * src_pitch, bytes))?;
    barrier(run)
}

/// The driver loads a kernel at its first launch, and waits for the GPU to do so. That wait would never
/// end behind a gate that holds, so this one, which finds out why, comes first.
fn before_first_use(run: &Run<'_>, piece: &Collective) -> Result<()> {
    let (call, kernel) = (run.call, (piece.kind as u32, piece.element, piece.operator));
    let is_new =
        lock(&call.runtime.shims.library_kernels).insert((kernel, run.team.shared.kind.multicast));
    let is_lazy = || std::env::var_os("CUDA_MODULE_LOADING").is_none_or(|mode| mode != "EAGER");
    if !is_new || call.capture.is_some() || !is_lazy() {
        return Ok(());
    }
    let (event, inquest) =
        (call.stream.cuda.record_event(None)?, call.runtime.inquest(run.team.shared.sequence));
    let awaited = Awaited::Fixed("the other members, before the library loads a kernel");
    inquest.wait_event(call.name, &event, awaited, None)
}

pub(super) fn c_call(run: &Run<'_>, piece: Collective) -> Result<()> {
    let (team, stream) = (run.team.as_raw(), run.call.stream.raw());
    let (dst, src, bytes) = (piece.dst as _, piece.src as _, piece.bytes as usize);
    before_first_use(run, &piece)?;
    let _library = run.call.library()?;
    // SAFETY: the operands are symmetric, aligned, not empty, and as long as the team needs, and
    // every member's are ready.
    let status = unsafe {
        match piece.kind {
            Kind::Broadcast => {
                let root = piece.root as i32;
                sys::nvshmemx_broadcastmem_on_stream(team, dst, src, bytes, root, stream)
            }
            Kind::AllGather => sys::nvshmemx_fcollectmem_on_stream(team, dst, src, bytes, stream),
            Kind::AllToAll => sys::nvshmemx_alltoallmem_on_stream(team, dst, src, bytes, stream),
            _ => reductions::reduce(team, &piece, stream),
        }
    };
    check(run.call.name, status)
}

/// Starts a put to a member, which the next barrier completes.
pub(super) fn put(run: &Run<'_>, rank: u64, dst: u64, src: u64, bytes: u64) -> Result<()> {
    if rank == run.rank && dst == src {
        return Ok(());
    }
    let pe = run.team.members()[rank as usize];
    let (offset, shape) = (run.call.runtime.offsets.of(pe)?, Shape::contiguous(bytes as usize));
    let transfer = Transfer { direction: Direction::Put, dst, src, shape, pe, offset };
    issue(run.call, &transfer, &TransferOptions { complete: false, ..TransferOptions::PUT }, false)
}

/// The ranks, each member starting with another so that no one is everybody's first.
pub(super) fn rotated(run: &Run<'_>) -> impl Iterator<Item = u64> {
    (run.rank..run.size).chain(0..run.rank)
}
