//! Collectives on copies in a staging area, for what the library gets wrong, lacks or cannot reach.

use super::library::{barrier, c_call, put, rotated};
use super::run::{Run, cut};
use crate::error::Result;
use crate::machine::collective_path::Pieces;
use crate::runtime::driver;
use crate::shim::BLOCK_THREADS;
use crate::shim::abi::{self, Collective, CollectiveKind as Kind, Finish, Operator, Routing};

/// Has the library all-reduce the whole source, and keeps this member's part.
pub(super) fn reduce(run: &Run<'_>, pieces: Pieces, unit: u64) -> Result<()> {
    let Collective { dst, src, bytes: block, kind, operator, .. } = run.operands;
    let (total, kept) = match kind {
        Kind::ReduceScatter => (block * run.size, block * run.rank..block * (run.rank + 1)),
        _ => (block, 0..if run.operands.has_result(run.rank) { block } else { 0 }),
    };
    let (before, after) = match run.operands.orders_floats() {
        true => (Some(Finish::ToIntegers), Some(Finish::FromIntegers)),
        false => (None, (operator == Operator::Average).then_some(Finish::Result)),
    };
    // SAFETY: each range lies within an operand or the staging area.
    let convey = |(dst, src, bytes), finish| unsafe {
        match finish {
            Some(finish) => run.fold((dst, src, bytes), (1, 0), finish),
            None => driver::copy(dst, src, bytes as usize, &run.call.stream.cuda),
        }
    };
    let memory = &run.team.shared.sequence.memory;
    let (input, output) = (memory.staging, memory.staging + memory.staging_bytes / 2);
    let most = pieces.most.min(memory.staging_bytes / 2 / unit * unit);
    cut(total, most).try_for_each(|(start, bytes)| {
        // A peer's write to the source is complete once that peer has come.
        if start == 0 {
            run.gate(true)?;
        }
        convey((input, src + start, bytes), before)?;
        barrier(run)?;
        let (kind, padded) = (Kind::AllReduce, bytes.next_multiple_of(unit));
        c_call(
            run,
            Collective {
                dst: output,
                src: input,
                bytes: padded,
                kind,
                ..run.operands.for_library()
            },
        )?;
        if pieces.closing_barrier {
            barrier(run)?;
        }
        let (from, to) = (start.max(kept.start), (start + bytes).min(kept.end));
        if from >= to {
            return Ok(());
        }
        convey((dst + from - kept.start, output + from - start, to - from), after)
    })
}

/// Any collective: each member puts its parts into its place at the others, which combine or copy
/// them.
pub(super) fn relay(run: &Run<'_>) -> Result<()> {
    let Collective { dst, src, bytes: block, kind, .. } = run.operands;
    let memory = &run.team.shared.sequence.memory;
    let place = memory.staging_bytes / 2 / run.size / 16 * 16;
    let (outbox, inbox) = (memory.staging, memory.staging + run.size * place);
    let (dst_pitch, src_pitch) = Routing::of(kind).pitches(block);
    let receivers = run.operands.receivers(run.rank, run.size);
    let senders = run.operands.senders(run.rank, run.size);
    let copy = |dst, src, rows, row_bytes: u64, (dst_pitch, src_pitch)| {
        let (shims, fence) = (&run.call.runtime.shims, 0);
        let grid = (shims.blocks_for((rows * row_bytes.div_ceil(16)) as usize), BLOCK_THREADS);
        let rows = abi::CopyRows { dst, src, rows, row_bytes, dst_pitch, src_pitch, fence };
        // SAFETY: the rows lie within an operand and the staging area.
        unsafe { run.launch(&shims.copy_rows, grid, &rows) }
    };
    cut(block, place).try_for_each(|(start, bytes)| {
        if start == 0 { run.gate(true) } else { barrier(run) }?;
        let parts = if src_pitch == 0 { 1 } else { run.size };
        if !receivers.is_empty() {
            copy(outbox, src + start, parts, bytes, (place, src_pitch))?;
        }
        rotated(run).filter(|to| receivers.contains(to)).try_for_each(|to| {
            put(run, to, inbox + run.rank * place, outbox + to % parts * place, bytes)
        })?;
        barrier(run)?;
        let (first, count) = (inbox + senders.start * place, senders.end - senders.start);
        match run.operands.has_result(run.rank) {
            false => Ok(()),
            true if dst_pitch != 0 => copy(dst + start, first, count, bytes, (dst_pitch, place)),
            // SAFETY: as for the copy.
            true => unsafe {
                run.fold((dst + start, first, bytes), (count, place), Finish::Result)
            },
        }
    })
}
