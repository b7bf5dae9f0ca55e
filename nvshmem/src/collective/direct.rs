//! Launches the collectives over peer pointers.

use super::operators::identity;
use super::run::{Run, cut};
use crate::error::Result;
use crate::machine::protocol::{Protocol, SlotLayout};
use crate::shim::BLOCK_THREADS;
use crate::shim::abi::{self, Collective, CollectiveKind as Kind, Routing};
use crate::shim::abi::{DIRECT_THREADS, WORD_THREADS};

/// The bytes that a thread loads or stores at once.
const PACK: u64 = 16;
/// The packs of a thread, beyond which a larger grid is worth a second launch.
const MOST_PACKS: u64 = 8;

pub(super) fn issue(run: &Run<'_>, protocol: Protocol) -> Result<()> {
    let (memory, members) = (&run.team.shared.sequence.memory, &run.team.shared.direct);
    let mut launch = abi::DirectCollective {
        call: run.operands,
        greeting: run.greeting(),
        flow: abi::Flow::default(),
        slots: memory.block_slots,
        slot_bytes: (SlotLayout::FLAG_BYTES + 2 * memory.slot.blocks) as u32,
        area: SlotLayout::FLAG_BYTES as u32,
        area_bytes: memory.slot.blocks as u32,
        rank: run.rank as u32,
        size: run.size as u32,
        greets: 1,
        waits_first: run.awaits_source.into(),
        members: Default::default(),
    };
    launch.members[..members.len()].copy_from_slice(members);

    let shims = &run.call.runtime.shims;
    let (kernel, threads, shared) = match protocol {
        Protocol::Pull => return pull(run, launch),
        Protocol::Blocks { shared } => (&shims.push_blocks, DIRECT_THREADS, shared),
        Protocol::Words { shared } => {
            (launch.slots, launch.area) = (memory.word_slots, 0);
            (launch.area_bytes, launch.slot_bytes) =
                (memory.slot.words as u32, 2 * memory.slot.words as u32);
            (&shims.push_words, WORD_THREADS, shared)
        }
    };
    let Collective { dst, src, bytes, .. } = run.operands;
    let pieces = cut(bytes, memory.slot.capacity(protocol, run.size));
    // An empty call is still compared.
    pieces.chain((bytes == 0).then_some((0, 0))).try_for_each(|(start, bytes)| {
        launch.call = Collective { dst: dst + start, src: src + start, bytes, ..run.operands };
        launch.flow = flow(run, bytes, shared);
        let grid = waiting_grid(run, launch.flow.part_bytes.into(), threads);
        // SAFETY: the operands were checked, the piece fits the slots, and every member is mapped.
        unsafe { run.launch(kernel, grid, &launch) }
    })
}

/// Who sends what to whom, for a piece of so many bytes.
fn flow(run: &Run<'_>, bytes: u64, shared: bool) -> abi::Flow {
    let Collective { kind, element, operator, bytes: block, .. } = run.operands;
    let (dst_pitch, src_pitch) = Routing::of(kind).pitches(block);
    let (to, from) =
        (run.operands.receivers(run.rank, run.size), run.operands.senders(run.rank, run.size));
    let (has_result, everyone) = (run.operands.has_result(run.rank), 0..run.size);
    let mut flow = abi::Flow {
        src_pitch,
        dst_pitch,
        identity: identity(element, operator),
        part_bytes: bytes as u32,
        shared: shared.into(),
        ..Default::default()
    };
    if shared {
        let share = bytes.div_ceil(run.size).next_multiple_of(128);
        (flow.src_pitch, flow.dst_pitch, flow.part_bytes) = (share, share, share as u32);
        flow.to = if to.is_empty() { 0..0 } else { everyone.clone() }.into();
        // Every member combines a share as the root would the whole, and serves it as the root's source.
        let root = u64::from(run.operands.root);
        flow.from = run.operands.senders(root, run.size).into();
        (flow.folds, flow.served) = (1, run.operands.receivers(root, run.size).into());
        flow.collected = if has_result { everyone } else { 0..0 }.into();
    } else if dst_pitch == 0 {
        (flow.to, flow.from, flow.folds) = (to.into(), from.into(), has_result.into());
    } else {
        (flow.to, flow.collected) = (to.into(), from.into());
    }
    flow
}

/// A grid that may wait for peers, and is the same on all of them.
fn waiting_grid(run: &Run<'_>, bytes: u64, threads: usize) -> (u32, u32) {
    let (packs, most) = (bytes.div_ceil(PACK), run.team.shared.sequence.waiting_blocks.into());
    let threads = packs.div_ceil(most).next_multiple_of(32).clamp(128, threads as u64);
    (packs.div_ceil(threads).clamp(1, most) as u32, threads as u32)
}

fn pull(run: &Run<'_>, mut launch: abi::DirectCollective) -> Result<()> {
    let (shims, Collective { bytes, kind, .. }) = (&run.call.runtime.shims, run.operands);
    let share = match Routing::of(kind) {
        Routing::Whole => bytes / run.size,
        Routing::Both => bytes * run.size,
        _ => bytes,
    };
    // A thread that copies has four packs in flight, and one that reduces has one of four members'.
    let (kernel, share) = match kind {
        Kind::AllReduce | Kind::ReduceScatter => (&shims.pull_reduce, share),
        _ => (&shims.pull_copy, share / 4),
    };
    let mut grid = waiting_grid(run, share, DIRECT_THREADS);
    if share > MOST_PACKS * PACK * u64::from(grid.0 * grid.1) {
        run.gate(false)?;
        (launch.greets, launch.greeting.fence) = (0, 0);
        grid = (shims.blocks_for((share / PACK) as usize), BLOCK_THREADS);
    }
    // SAFETY: the operands were checked and are symmetric, and every member is mapped.
    unsafe { run.launch(kernel, grid, &launch) }
}
