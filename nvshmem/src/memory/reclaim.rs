//! Frees what every PE has dropped.

use nvshmem_device::PeId;
use nvshmem_sys as sys;

use super::standing::drain_past_waits;
use crate::error::{Result, check};
use crate::pe::Pe;
use crate::runtime::CollectiveCall;
use crate::runtime::agreement::Tally;
use crate::runtime::ledger::WINDOW;

/// What [`Pe::reclaim`] did and found. Sizes are those of one PE's copy, rounded up to 512 bytes.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let kept_by_0 = Some(pe.zeros::<u8>(512)?).filter(|_| pe.id().index() == 0);
/// assert_eq!(pe.reclaim()?.held[0].holders, [nvshmem::PeId::new(0)]);
/// drop(kept_by_0);
/// assert_eq!(pe.reclaim()?.freed_bytes, 512);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reclaimed {
    /// The bytes that this call freed.
    pub freed_bytes: usize,
    /// The number of allocations that remain.
    pub live_allocations: usize,
    /// Their bytes.
    pub live_bytes: usize,
    /// Those of them that some PEs have dropped and others still hold, oldest first.
    pub held: Vec<Held>,
}

/// An allocation that cannot be freed because some PEs still hold it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Held {
    /// Where it starts on this PE.
    pub address: u64,
    /// Its size.
    pub bytes: usize,
    /// The name of the type that it was allocated with.
    pub element: &'static str,
    /// The PEs that hold a handle, a batch or a graph that uses it.
    pub holders: Vec<PeId>,
}

impl Pe {
    /// Waits for this PE's GPU work, then frees the buffers, teams, modules and registered memory
    /// that have been dropped, and reports what is still held.
    ///
    /// **Collective** over all PEs. Allocating also frees dropped buffers, but only those whose work
    /// has already drained.
    ///
    /// It does not outwait a queued wait whose value has not changed for a quarter of a second. It
    /// then frees only buffers. If one that was dropped might be used behind that wait, it does outwait
    /// it, and its time-out and the watchdog name the wait.
    ///
    /// # Errors
    /// [`Error::Mismatch`](crate::Error::Mismatch), [`Error::Timeout`](crate::Error::Timeout),
    /// [`Error::NotCapturable`](crate::Error::NotCapturable).
    #[track_caller]
    pub fn reclaim(&self) -> Result<Reclaimed> {
        let runtime = self.runtime;
        let mut call = CollectiveCall::begin(runtime, "reclaim")?;
        call.agree_outside_captures(&runtime.world, ((), &""))?;
        let before = live_bytes(&call);
        // Unmapping a user's memory may wait for the whole device, as all but freeing does.
        let needs_idle = call.state.ledger.adopted_bytes > 0;
        let drain = || drain_past_waits(runtime, "reclaim", needs_idle);
        let is_idle = crate::team::drain_and_destroy(&mut call, &runtime.world, drain)?;
        if !is_idle {
            call.finish_earlier()?;
        }
        let most_drained = free_drained(&mut call)?;
        let held = find_held(&mut call, most_drained)?;
        if is_idle {
            runtime.retired.release_slow(call.name)?;
        }
        let (live_allocations, live_bytes) = (call.state.ledger.blocks.len(), live_bytes(&call));
        Ok(Reclaimed { freed_bytes: before - live_bytes, live_allocations, live_bytes, held })
    }
}

fn live_bytes(call: &CollectiveCall) -> usize {
    call.state.ledger.blocks.values().map(|block| block.bytes).sum()
}

/// How many of a tally's numbers [`summary`] takes.
pub(super) const SUMMARY: usize = 4;

/// Describes the allocations that this PE is done with, for an agreement.
pub(super) fn summary(call: &mut CollectiveCall) -> Tally {
    let ledger = &mut call.state.ledger;
    for id in call.runtime.retired.take_drained() {
        // Unmapping may wait for the whole device, which an allocation must not.
        if ledger.blocks[&id].adopted { ledger.parked.push(id) } else { ledger.mark_drained(id) }
    }
    describe(call)
}

fn describe(call: &CollectiveCall) -> Tally {
    let ledger = &call.state.ledger;
    let digest = ledger.drained_digest();
    Tally::of([digest, !digest, ledger.grown.into(), ledger.next_drained(0)])
}

/// Whether the agreed summaries show that every PE is done with the same allocations.
pub(super) fn is_unanimous(agreed: &Tally) -> bool {
    agreed.greatest[0] == !agreed.greatest[1]
}

/// Frees the allocations that every PE is done with, given the agreed summaries. Returns how many.
pub(super) fn free_common(call: &mut CollectiveCall, agreed: &Tally) -> Result<usize> {
    let [_, _, grown, mut start, ..] = agreed.greatest;
    let mut common = Vec::new();
    if is_unanimous(agreed) {
        common.extend(call.state.ledger.drained());
    } else if grown != 0 {
        // No id below the greatest of the PEs' next ones can be common to all, so skip to it.
        while start != u64::MAX {
            let ledger = &call.state.ledger;
            let mine = Tally {
                common: ledger.window(start),
                ..Tally::of([ledger.next_drained(start + WINDOW)])
            };
            let ((), all) = call.confirm(&call.runtime.world, Ok(()), mine)?;
            let set = |offset: &u64| all.common[*offset as usize / 64] >> (offset % 64) & 1 == 1;
            common.extend((0..WINDOW).filter(set).map(|offset| start + offset));
            start = all.greatest[0];
        }
    }
    call.state.ledger.grown = false;

    for &id in &common {
        let block = call.state.ledger.remove(id);
        let address = block.address as *mut _;
        if block.adopted {
            // SAFETY: every PE unmaps this block now, and none uses it any more.
            let status = call.together(|| unsafe {
                sys::nvshmemx_buffer_unregister_symmetric(address, block.bytes)
            })?;
            call.in_step(check("nvshmemx_buffer_unregister_symmetric", status))?;
        } else {
            // SAFETY: every PE frees this block now, and none uses it any more.
            call.together(|| unsafe { sys::nvshmem_free(address) })?;
            if !call.runtime.settings.attached {
                call.state.free.give(block.address..block.address + block.bytes as u64);
            }
        }
    }
    Ok(common.len())
}

/// Frees what every PE is done with, once all have drained. Returns the most that one has left.
pub(crate) fn free_drained(call: &mut CollectiveCall) -> Result<usize> {
    let ledger = &mut call.state.ledger;
    let parked = std::mem::take(&mut ledger.parked);
    parked
        .into_iter()
        .chain(call.runtime.retired.take_drained())
        .for_each(|id| ledger.mark_drained(id));
    let mut tally = describe(call);
    tally.greatest[SUMMARY] = call.state.ledger.drained().len() as u64;
    let ((), tally) = call.confirm(&call.runtime.world, Ok(()), tally)?;
    Ok(tally.greatest[SUMMARY] as usize - free_common(call, &tally)?)
}

fn find_held(call: &mut CollectiveCall, most_drained: usize) -> Result<Vec<Held>> {
    if most_drained == 0 {
        return Ok(Vec::new());
    }
    let mut mine: Vec<u64> = call.state.ledger.drained().iter().copied().collect();
    mine.resize(most_drained, u64::MAX);
    let all = call.all_gather(&call.runtime.world, &mine)?;
    let dropped: std::collections::BTreeSet<u64> = all.iter().copied().collect();
    let held = |id: u64| {
        let block = call.state.ledger.blocks.get(&id)?;
        let holders =
            all.chunks(most_drained).enumerate().filter(|(_, ids)| ids.binary_search(&id).is_err());
        let holders = holders.map(|(pe, _)| PeId::new(pe)).collect();
        Some(Held { address: block.address, bytes: block.bytes, element: block.element, holders })
    };
    Ok(dropped.into_iter().filter_map(held).collect())
}
