//! Collectives through the C library, none of which synchronises on entry.

use nvshmem_sys as sys;

use super::reductions;
use crate::error::{Result, check};
use crate::machine::collective_path::Pieces;
use crate::ops::issue::issue;
use crate::ops::strides::Shape;
use crate::ops::transfer::{Direction, Transfer, TransferOptions};
use crate::runtime::{STAGING_BYTES, StreamCall};
use crate::shim::abi::{Collective, CollectiveKind as Kind};
use crate::team::Team;

const STAGING: u64 = STAGING_BYTES as u64;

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

/// One collective that moves data. Its public methods are the paths that it can take.
pub(super) struct Run<'a> {
    call: &'a StreamCall<'a>,
    team: &'a Team,
    operands: Collective,
    rank: u64,
    size: u64,
}

/// Cuts `bytes` into pieces of at most `most`, as offset and size.
fn cut(bytes: u64, most: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..bytes).step_by(most as usize).map(move |start| (start, most.min(bytes - start)))
}

impl<'a> Run<'a> {
    pub fn new(call: &'a StreamCall<'a>, team: &'a Team, operands: Collective) -> Self {
        Self { call, team, operands, rank: team.rank() as u64, size: team.size() as u64 }
    }

    /// The library's own collective.
    pub fn whole(&self, pieces: Pieces, entry_barrier: bool) -> Result<()> {
        let Collective { dst, src, bytes, .. } = self.operands;
        cut(bytes, pieces.most).try_for_each(|(start, bytes)| {
            if entry_barrier || start > 0 {
                self.barrier()?;
            }
            self.c_call(Collective { dst: dst + start, src: src + start, bytes, ..self.operands })
        })?;
        if pieces.closing_barrier { self.barrier() } else { Ok(()) }
    }

    /// All-reduces the whole source through the staging areas, and keeps this member's part.
    pub fn reduce_staged(&self, pieces: Pieces, unit: u64) -> Result<()> {
        let Collective { dst, src, bytes: kept_bytes, kind, .. } = self.operands;
        let (total, kept) = match kind {
            Kind::ReduceScatter => (kept_bytes * self.size, kept_bytes * self.rank),
            _ => (kept_bytes, 0),
        };
        let input = self.call.runtime.areas.staging;
        let output = input + STAGING;
        cut(total, pieces.most.min(STAGING / unit * unit)).try_for_each(|(start, bytes)| {
            self.copy(input, src + start, bytes)?;
            self.barrier()?;
            self.c_call(Collective {
                dst: output,
                src: input,
                bytes: bytes.next_multiple_of(unit),
                kind: Kind::AllReduce,
                ..self.operands
            })?;
            if pieces.closing_barrier {
                self.barrier()?;
            }
            let (from, to) = (start.max(kept), (start + bytes).min(kept + kept_bytes));
            if from < to {
                self.copy(dst + from - kept, output + from - start, to - from)
            } else {
                Ok(())
            }
        })
    }

    /// A broadcast, an all-gather or an all-to-all as plain puts between two barriers; or any
    /// collective of a team of one.
    pub fn by_puts(&self) -> Result<()> {
        let Collective { dst, src, bytes, kind, root, .. } = self.operands;
        if self.size == 1 {
            return self.copy(dst, src, bytes);
        }
        if kind == Kind::AllToAll && dst == src {
            return self.swap_staged();
        }
        self.barrier()?;
        self.ranks().try_for_each(|to| match kind {
            Kind::Broadcast if self.rank == u64::from(root) => self.put(to, dst, src, bytes),
            Kind::Broadcast => Ok(()),
            Kind::AllGather => self.put(to, dst + self.rank * bytes, src, bytes),
            _ => self.put(to, dst + self.rank * bytes, src + to * bytes, bytes),
        })?;
        self.barrier()
    }

    /// An all-to-all in place: each piece is set aside before anything is written over it.
    fn swap_staged(&self) -> Result<()> {
        let Collective { dst, bytes: block, .. } = self.operands;
        let (staging, slot) = (self.call.runtime.areas.staging, 2 * STAGING / self.size / 16 * 16);
        cut(block, slot).try_for_each(|(start, bytes)| {
            self.ranks().try_for_each(|to| {
                self.copy(staging + to * slot, dst + to * block + start, bytes)
            })?;
            self.barrier()?;
            self.ranks().try_for_each(|to| {
                self.put(to, dst + self.rank * block + start, staging + to * slot, bytes)
            })?;
            self.barrier()
        })
    }

    fn barrier(&self) -> Result<()> {
        meet(self.call, self.team, true)
    }

    fn c_call(&self, piece: Collective) -> Result<()> {
        let (team, stream) = (self.team.as_raw(), self.call.stream.raw());
        let (dst, src, bytes) = (piece.dst as _, piece.src as _, piece.bytes as usize);
        let _library = self.call.library()?;
        // SAFETY: the operands are symmetric, aligned, not empty, and as long as the team needs, and
        // every member's are ready.
        let status = unsafe {
            match piece.kind {
                Kind::Broadcast => sys::nvshmemx_broadcastmem_on_stream(
                    team,
                    dst,
                    src,
                    bytes,
                    piece.root as i32,
                    stream,
                ),
                Kind::AllGather => {
                    sys::nvshmemx_fcollectmem_on_stream(team, dst, src, bytes, stream)
                }
                Kind::AllToAll => {
                    sys::nvshmemx_alltoallmem_on_stream(team, dst, src, bytes, stream)
                }
                _ => reductions::reduce(team, &piece, stream),
            }
        };
        check(self.call.name, status)
    }

    fn copy(&self, dst: u64, src: u64, bytes: u64) -> Result<()> {
        self.put(self.rank, dst, src, bytes)
    }

    /// Starts a put to a member, which the next barrier completes. One to this member is complete.
    fn put(&self, rank: u64, dst: u64, src: u64, bytes: u64) -> Result<()> {
        if rank == self.rank && dst == src {
            return Ok(());
        }
        let pe = self.team.members()[rank as usize];
        let (offset, shape) =
            (self.call.runtime.offsets.of(pe)?, Shape::contiguous(bytes as usize));
        let transfer = Transfer { direction: Direction::Put, dst, src, shape, pe, offset };
        issue(
            self.call,
            &transfer,
            &TransferOptions { complete: false, ..TransferOptions::PUT },
            false,
        )
    }

    /// The members, each PE starting with another so that no one is everybody's first.
    fn ranks(&self) -> impl Iterator<Item = u64> {
        (self.rank..self.size).chain(0..self.rank)
    }
}
