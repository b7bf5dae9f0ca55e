//! The symmetric heap.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::Arc;

use super::allocator::FirstFit;
use super::{Call, Job, collective};
use crate::memory::segment::{HEAP_SPAN, Segment};
use crate::memory::{Kind, Place, Region, Share};
use crate::os::lock;
use crate::settings;

const ALIGNMENT: usize = 512;
/// What the library reserves for each team that there may be.
const TEAM_BYTES: usize = 4 << 20;

pub struct Heap {
    free: FirstFit,
    /// The live allocations, by offset.
    live: BTreeMap<usize, Arc<Region>>,
    segment: Arc<Segment>,
    /// What the steps and the users' buffers must together stay below, unless it never grows.
    pub ceiling: Option<usize>,
    pub granularity: usize,
    /// Room for users' buffers, and where each of them ends.
    pub foreign: FirstFit,
    pub foreign_ends: BTreeSet<usize>,
}

impl Heap {
    pub fn new(segment: &Arc<Segment>, teams: usize) -> Self {
        let size = |name, default| settings::size(name).unwrap_or(default).min(1 << 60);
        let granularity = size("NVSHMEM_CUMEM_GRANULARITY", 512 << 20).clamp(2 << 20, 2 << 30);
        let fixed = !segment.machine.heap_grows;
        let ceiling = size("NVSHMEM_MAX_MEMORY_PER_GPU", 128 << 30);
        let mut heap = Self {
            free: FirstFit::default(),
            live: BTreeMap::new(),
            segment: Arc::clone(segment),
            ceiling: (!fixed).then(|| ceiling.next_multiple_of(granularity)),
            granularity,
            foreign: FirstFit::default(),
            foreign_ends: BTreeSet::new(),
        };
        let reserved = teams * TEAM_BYTES;
        let wanted = if fixed { size("NVSHMEM_SYMMETRIC_SIZE", 1 << 30) } else { 0 };
        heap.grow("start-up", reserved + wanted);
        heap.free.take(reserved, ALIGNMENT);
        if segment.room > HEAP_SPAN / 2 {
            heap.foreign.give(HEAP_SPAN / 2, segment.room - HEAP_SPAN / 2);
        }
        heap
    }

    pub fn mapped(&self) -> usize {
        lock(&self.segment.steps).last().map_or(0, |(end, _)| *end)
    }

    /// What users' buffers take of the address range, with the gaps between them.
    pub fn foreign_extent(&self) -> usize {
        self.foreign_ends.last().map_or(0, |end| end - HEAP_SPAN / 2)
    }

    fn grow(&mut self, call: &str, bytes: usize) {
        const FATE: &str = "and the library unmaps the whole heap when it cannot grow";
        let (start, len) = (self.mapped(), bytes.next_multiple_of(self.granularity));
        if let Some(ceiling) = self.ceiling {
            require!(
                start + self.foreign_extent() + len < ceiling,
                "{call}: {len} more bytes would reach the heap's ceiling of {ceiling}, {FATE}"
            );
        }
        let Some(share) = Share::take(len) else {
            fail!("{call}: the GPU has {} bytes free, not {len}, {FATE}", Share::free_bytes())
        };
        lock(&self.segment.steps).push((start + len, share));
        self.free.give(start, len);
    }

    pub fn close(&mut self) {
        std::mem::take(&mut self.live).values().for_each(|region| region.free());
        lock(&self.segment.steps).clear();
    }
}

/// What the barrier of a change to the heap compares across PEs, which the library does not.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Change {
    Allocate { bytes: usize, offset: Option<usize> },
    Free { offset: usize },
}

/// Allocates, then holds a barrier. A heap that is too small grows by `growth`, which for `calloc`
/// may not be enough.
fn allocate(
    name: &'static str,
    len: usize,
    alignment: usize,
    growth: usize,
    zeroed: bool,
) -> usize {
    let call = Call::enter(name);
    if len == 0 {
        return 0;
    }
    require!(len < 1 << 62 && growth < 1 << 62, "{name}: {len} bytes overflow the allocator");
    let padded = len.next_multiple_of(ALIGNMENT);
    let mut heap = lock(&call.heap);
    let mut offset = heap.free.take(padded, alignment);
    if offset.is_none() && heap.ceiling.is_some() {
        heap.grow(name, growth);
        offset = heap.free.take(padded, alignment);
    }
    require!(offset.is_some() || !zeroed || heap.ceiling.is_some(), "{name}: the heap is full");
    let address = offset.map_or(0, |offset| {
        let address = call.segment.base(call.segment.me) + offset;
        let region = Region::add(address, len, Kind::Symmetric(Arc::clone(&call.segment)));
        heap.live.insert(offset, region);
        let place = Place::symmetric(name, address, len);
        if zeroed {
            place.zero();
        } else {
            place.poison();
        }
        address
    });
    drop(heap);
    collective::barrier_all(&call, Change::Allocate { bytes: len, offset });
    address
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_malloc(len: usize) -> usize {
    allocate("nvshmem_malloc", len, ALIGNMENT, len, false)
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_align(alignment: usize, len: usize) -> usize {
    require!(alignment.is_power_of_two(), "nvshmem_align: {alignment} is not a power of two");
    allocate("nvshmem_align", len, alignment.max(ALIGNMENT), len.saturating_add(alignment), false)
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_calloc(count: usize, size: usize) -> usize {
    allocate("nvshmem_calloc", count.saturating_mul(size), ALIGNMENT, size, true)
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_free(address: usize) {
    let call = Call::enter("nvshmem_free");
    if address == 0 {
        return;
    }
    let offset = address.wrapping_sub(call.segment.base(call.segment.me));
    let Some(region) = lock(&call.heap).live.remove(&offset) else {
        fail!("nvshmem_free: {address:#x} is not the start of a live allocation")
    };
    collective::barrier_all(&call, Change::Free { offset });
    Place::symmetric(call.name, address, region.len).discard();
    region.free();
    lock(&call.heap).free.give(offset, region.len.next_multiple_of(ALIGNMENT));
}

impl Job {
    pub(super) fn peer_pointer(&self, address: usize, pe: c_int) -> usize {
        let (segment, pe) = (&self.segment, self.pe("nvshmem_ptr", pe));
        match segment.locate(address) {
            Some((owner, offset)) if owner == segment.me && segment.is_near(pe) => {
                segment.base(pe) + offset
            }
            _ => 0,
        }
    }

    /// The address leads nowhere, since the instructions that would use it are not emulated.
    pub(super) fn multicast_pointer(&self, team: c_int, address: usize) -> usize {
        const MULTICAST_ADDRESSES: usize = 1 << 61;
        let team = self.teams.get("nvshmemx_mc_ptr", team);
        match self.segment.locate(address) {
            Some((_, offset)) if self.segment.machine.multicasts_to(&team.members) => {
                MULTICAST_ADDRESSES + offset
            }
            _ => 0,
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_ptr(address: usize, pe: c_int) -> usize {
    Job::running("nvshmem_ptr").peer_pointer(address, pe)
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_mc_ptr(team: c_int, address: usize) -> usize {
    Job::running("nvshmemx_mc_ptr").multicast_pointer(team, address)
}
