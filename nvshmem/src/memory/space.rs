//! Decides whether an allocation fits before the library tries it: when its heap fails to grow, it
//! unmaps all of it.

use cudarc::driver::sys as cu;
use nvshmem_device::PeId;
use nvshmem_launch::topology::Placement;

use crate::error::{Error, Result};
use crate::runtime::CollectiveCall;
use crate::runtime::agreement::Tally;

/// What the library reserves of its heap for each team, generously.
const TEAM_BYTES: usize = 5 << 20;
const TEAM_BYTES_PER_PE: usize = 16 << 10;
/// Device memory left to the driver, which needs some for page tables.
const MARGIN: usize = 64 << 20;

/// Stands for no limit, and is the most that `Available` can hold.
const MOST: usize = 1 << 46;

const LIMITS: [&str; 3] = [
    "the GPU's free memory",
    "the library's ceiling (NVSHMEM_MAX_MEMORY_PER_GPU)",
    "`Config::heap_size`",
];

/// The most that one PE can allocate, packed so that an agreement finds the least, with its PE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Available {
    bytes: usize,
    limit: usize,
    pe: PeId,
}

impl Available {
    fn pack(self) -> u64 {
        !((self.bytes as u64) >> 9 << 26 | (self.limit as u64) << 24 | self.pe.index() as u64)
    }

    fn unpack(word: u64) -> Self {
        let word = !word;
        let pe = PeId::new(word as usize & 0xff_ffff);
        Self { bytes: (word >> 26 << 9) as usize, limit: (word >> 24 & 3) as usize, pe }
    }
}

/// Whether this PE knows that the allocation fits without the heap growing.
pub(super) fn surely_fits(call: &CollectiveCall, bytes: usize) -> bool {
    bytes <= call.state.free.longest() && bytes <= allowance(call)
}

fn allowance(call: &CollectiveCall) -> usize {
    call.runtime
        .settings
        .heap_size
        .map_or(usize::MAX, |limit| limit.saturating_sub(call.state.ledger.bytes))
}

/// Fails on every PE unless all have room. Every PE has arrived, so none is still taking memory.
pub(super) fn agree_on_room(
    call: &mut CollectiveCall,
    requested: usize,
    bytes: usize,
) -> Result<()> {
    let local = call.runtime.context.mem_get_info().map_err(Error::from).map(|(free, _)| {
        let (settings, longest) = (&call.runtime.settings, call.state.free.longest());
        let growth = [share_of(free, call.runtime.machine.gpu_sharers()), below_ceiling(call)];
        // The heap grows by the whole request, in steps. A fixed one says itself when it is full.
        let [by_memory, by_ceiling] =
            growth.map(|bytes| match call.runtime.machine.has(Placement::FIXED_HEAP) {
                true => MOST,
                false => (bytes / settings.heap_step * settings.heap_step).max(longest),
            });
        [by_memory, by_ceiling, allowance(call)]
    });
    agree_on_limits(call, local, requested, bytes)
}

/// Fails on every PE unless a user's memory of that size fits below the ceiling.
pub(super) fn agree_on_addresses(call: &mut CollectiveCall, bytes: usize) -> Result<()> {
    let limits = [MOST, below_ceiling(call), MOST];
    agree_on_limits(call, Ok(limits), bytes, bytes)
}

/// `local` has what each of `LIMITS` leaves on this PE.
fn agree_on_limits(
    call: &mut CollectiveCall,
    local: Result<[usize; 3]>,
    requested: usize,
    bytes: usize,
) -> Result<()> {
    let least = local.as_ref().map_or(0, |limits| {
        let each = |limit: usize| {
            Available { bytes: limits[limit].min(MOST), limit, pe: call.runtime.id() }.pack()
        };
        (0..LIMITS.len()).map(each).fold(0, u64::max)
    });
    let (_, tally) = call.confirm(&call.runtime.world, local, Tally::of([least]))?;
    let Available { bytes: available, limit, pe } = Available::unpack(tally.greatest[0]);
    if bytes <= available {
        return Ok(());
    }
    Err(Error::OutOfMemory { requested, available, pe, limit: LIMITS[limit], wait: None })
}

/// What one PE may take of a GPU's free memory, since all that share it grow at once.
fn share_of(free: usize, sharers: usize) -> usize {
    free.saturating_sub(MARGIN) / sharers
}

/// What is left of the heap's address range, which must never be filled to the last byte.
fn below_ceiling(call: &CollectiveCall) -> usize {
    let (settings, free) = (&call.runtime.settings, &call.state.free);
    let team_bytes = TEAM_BYTES + call.runtime.world.size() * TEAM_BYTES_PER_PE;
    let used = (free.furthest - free.mapped.start) as usize
        + (call.runtime.machine.team_slots.limit * team_bytes).next_multiple_of(settings.heap_step)
        + call.state.ledger.adopted_extent();
    settings.heap_ceiling.saturating_sub(used + 1)
}

/// Records what a new allocation shows about the heap.
pub(crate) fn note_allocation(call: &mut CollectiveCall, address: u64, bytes: usize) {
    let end = address + bytes as u64;
    let free = &mut call.state.free;
    free.take(address..end);
    if end <= free.mapped.end {
        return;
    }
    let (mut base, mut size) = (0, 0);
    // SAFETY: both results are writable.
    let found =
        unsafe { cu::cuMemGetAddressRange_v2(&mut base, &mut size, end - 1) }.result().is_ok();
    let step = call.runtime.settings.heap_step as u64;
    // The heap grows by the whole request, from somewhere below its end. A mapping that the driver
    // reports beyond that bound may not be backed by memory.
    let bound = end + (bytes as u64).next_multiple_of(step);
    let reported = Some(base..base + size as u64).filter(|range| found && range.end <= bound);
    free.furthest = free.furthest.max(reported.as_ref().map_or(bound, |range| range.end));
    // The library gives out the lowest fit, so the rest of the highest mapping is free.
    let mapping = reported.unwrap_or(address..end);
    if !call.runtime.settings.attached {
        free.give(end..mapping.end);
    }
    let start = if free.mapped.is_empty() { mapping.start.min(address) } else { free.mapped.start };
    free.mapped = start..mapping.end;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_greatest_word_is_the_pe_with_least_room() {
        let small = Available { bytes: 1 << 29, limit: 2, pe: PeId::new(70_000) };
        let large = Available { bytes: 1 << 46, limit: 0, pe: PeId::new(0) };
        assert_eq!(Available::unpack(small.pack().max(large.pack())), small);
        assert_eq!(Available::unpack(large.pack()), large);
    }
}
