//! Collectives through the C library, steered round the cases that it gets wrong.
//!
//! It does not synchronise on entry, mishandles operands that are in place or unaligned, counts in
//! `int`, and overruns its scratch space in a large reduce-scatter. Each choice here rests only on
//! values that are the same on every member.

use nvshmem_sys as sys;

use super::reductions;
use crate::error::{Result, check};
use crate::ops::strides::Shape;
use crate::ops::transfer::{Direction, Transfer};
use crate::runtime::{STAGING_BYTES, Site};
use crate::shim::abi::{Collective, CollectiveKind as Kind};
use crate::team::Team;

/// The most bytes that one of the library's calls is given, so that no count or offset overflows.
const LARGEST: u64 = 1 << 30;
const STAGING: u64 = STAGING_BYTES as u64;

pub(super) fn issue(
    site: &Site<'_>,
    team: &Team,
    call: Collective,
    entry_barrier: bool,
) -> Result<()> {
    let run = Run { site, team, call, rank: team.rank() as u64, size: team.size() as u64 };
    let Collective { dst, src, bytes, kind, .. } = call;
    let in_place = match kind {
        _ if run.size == 1 => return run.copy(dst, src, bytes),
        Kind::AllGather => src == dst + run.rank * bytes,
        Kind::ReduceScatter => dst == src + run.rank * bytes,
        _ => dst == src,
    };
    let plain = !in_place && (dst | src).is_multiple_of(16);
    let words = bytes.is_multiple_of(4);
    let whole = bytes * run.size;
    let scratch = site.runtime.settings.reduce_scatter_bytes as u64;
    match kind {
        Kind::AllReduce if plain => run.whole(entry_barrier),
        Kind::AllReduce => run.reduce_staged(bytes, 0),
        Kind::ReduceScatter if plain && words && whole <= scratch.min(LARGEST) => {
            run.whole(entry_barrier)
        }
        Kind::ReduceScatter => run.reduce_staged(whole, run.rank * bytes),
        Kind::Broadcast if (dst | src).is_multiple_of(16) && words => run.whole(entry_barrier),
        Kind::AllToAll if in_place => run.swap_staged(),
        Kind::AllGather | Kind::AllToAll if plain && words && whole <= LARGEST => {
            run.whole(entry_barrier)
        }
        _ => run.by_puts(),
    }
}

struct Run<'a> {
    site: &'a Site<'a>,
    team: &'a Team,
    call: Collective,
    rank: u64,
    size: u64,
}

/// Cuts `bytes` into pieces of at most `most`, as offset and size.
fn pieces(bytes: u64, most: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..bytes).step_by(most as usize).map(move |start| (start, most.min(bytes - start)))
}

impl Run<'_> {
    fn barrier(&self) -> Result<()> {
        self.site.meet(self.team, true)
    }

    /// The library's own collective, in pieces if it is huge.
    fn whole(&self, entry_barrier: bool) -> Result<()> {
        let Collective { dst, src, bytes, .. } = self.call;
        pieces(bytes, LARGEST).try_for_each(|(start, bytes)| {
            if entry_barrier || start > 0 {
                self.barrier()?;
            }
            self.c_call(Collective { dst: dst + start, src: src + start, bytes, ..self.call })
        })
    }

    fn c_call(&self, call: Collective) -> Result<()> {
        let (team, stream) = (self.team.as_raw(), self.site.lane.raw());
        let (dst, src, bytes) = (call.dst as _, call.src as _, call.bytes as usize);
        let _library = self.site.library()?;
        // SAFETY: the operands are symmetric, aligned, not empty, and as long as the team needs, and
        // every member's are ready.
        let status = unsafe {
            match call.kind {
                Kind::Broadcast => sys::nvshmemx_broadcastmem_on_stream(
                    team,
                    dst,
                    src,
                    bytes,
                    call.root as i32,
                    stream,
                ),
                Kind::AllGather => {
                    sys::nvshmemx_fcollectmem_on_stream(team, dst, src, bytes, stream)
                }
                Kind::AllToAll => {
                    sys::nvshmemx_alltoallmem_on_stream(team, dst, src, bytes, stream)
                }
                _ => reductions::reduce(team, &call, stream),
            }
        };
        check(self.site.call, status)
    }

    fn copy(&self, dst: u64, src: u64, bytes: u64) -> Result<()> {
        if dst == src {
            return Ok(());
        }
        // SAFETY: both ranges are parts of checked operands or of the staging areas, and lie apart.
        unsafe { self.site.copy_mapped(dst, src, bytes as usize) }
    }

    /// Starts a put to a member, which the next barrier completes.
    fn put(&self, rank: u64, dst: u64, src: u64, bytes: u64) -> Result<()> {
        if rank == self.rank {
            return self.copy(dst, src, bytes);
        }
        let pe = self.team.members()[rank as usize];
        let (offset, shape) = (self.site.runtime.offset_of(pe)?, Shape::contiguous(bytes as usize));
        self.site.copy(&Transfer { direction: Direction::Put, dst, src, shape, pe, offset }, false)
    }

    /// The members, each PE starting with another so that no one is everybody's first.
    fn ranks(&self) -> impl Iterator<Item = u64> {
        (self.rank..self.size).chain(0..self.rank)
    }

    /// All-reduces the source's `total` bytes through the staging areas, and keeps those from `kept` on.
    fn reduce_staged(&self, total: u64, kept: u64) -> Result<()> {
        let Collective { dst, src, bytes: kept_bytes, .. } = self.call;
        let (input, output) =
            (self.site.runtime.areas.staging, self.site.runtime.areas.staging + STAGING);
        pieces(total, STAGING).try_for_each(|(start, bytes)| {
            self.copy(input, src + start, bytes)?;
            self.barrier()?;
            self.c_call(Collective {
                dst: output,
                src: input,
                bytes,
                kind: Kind::AllReduce,
                ..self.call
            })?;
            let (from, to) = (start.max(kept), (start + bytes).min(kept + kept_bytes));
            if from < to {
                self.copy(dst + from - kept, output + from - start, to - from)
            } else {
                Ok(())
            }
        })
    }

    /// An all-to-all in place: each piece is set aside before anything is written over it.
    fn swap_staged(&self) -> Result<()> {
        let (Collective { dst, bytes: block, .. }, staging) =
            (self.call, self.site.runtime.areas.staging);
        let slot = 2 * STAGING / self.size / 16 * 16;
        pieces(block, slot).try_for_each(|(start, bytes)| {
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

    /// A broadcast, an all-gather or an all-to-all as plain puts between two barriers.
    fn by_puts(&self) -> Result<()> {
        let Collective { dst, src, bytes, kind, root, .. } = self.call;
        self.barrier()?;
        self.ranks().try_for_each(|to| match kind {
            Kind::Broadcast if self.rank == u64::from(root) => self.put(to, dst, src, bytes),
            Kind::Broadcast => Ok(()),
            Kind::AllGather => self.put(to, dst + self.rank * bytes, src, bytes),
            _ => self.put(to, dst + self.rank * bytes, src + to * bytes, bytes),
        })?;
        self.barrier()
    }
}
