//! Device addresses, and the memory behind them.
//!
//! A device address is a number above all that Linux maps, so the host faults if it follows one,
//! as on a GPU. Those outside the symmetric heap are never used twice.

mod place;
mod rows;
pub mod segment;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

pub use place::Place;
pub use rows::Rows;
use segment::Segment;

use crate::os::{Mapping, lock};

/// The memory of the pretend GPU.
pub const DEVICE_BYTES: usize = 16 << 30;
/// The lowest device address.
const DEVICE_ADDRESSES: usize = 1 << 52;

static REGIONS: Mutex<BTreeMap<usize, Arc<Region>>> = Mutex::new(BTreeMap::new());
static USED: AtomicUsize = AtomicUsize::new(0);

/// A share of the GPU's memory, given back on drop.
pub struct Share(usize);

impl Share {
    pub fn take(bytes: usize) -> Option<Self> {
        let add = |used: usize| used.checked_add(bytes).filter(|used| *used <= DEVICE_BYTES);
        USED.fetch_update(SeqCst, SeqCst, add).ok().map(|_| Self(bytes))
    }

    pub fn free_bytes() -> usize {
        DEVICE_BYTES - USED.load(SeqCst)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        USED.fetch_sub(self.0, SeqCst);
    }
}

/// The storage of device memory outside the symmetric heap.
pub struct Physical {
    pub len: usize,
    /// Where the bytes are: in `home`, or in the heap while they are registered as symmetric.
    pub host: AtomicUsize,
    pub home: Mapping,
    share: Mutex<Option<Share>>,
}

impl Physical {
    pub fn new(len: usize) -> Option<Arc<Self>> {
        let share = Mutex::new(Some(Share::take(len)?));
        let home = Mapping::private(len).ok()?;
        Some(Arc::new(Self { len, host: AtomicUsize::new(home.start), home, share }))
    }
}

pub enum Kind {
    /// From `cuMemAlloc` and its kin.
    Device(Arc<Physical>),
    /// From `cuMemAllocAsync`.
    Pooled(Arc<Physical>),
    /// From `cuMemMap`.
    Mapped(Arc<Physical>),
    /// Page-locked host memory, with its pages if the driver allocated them.
    Pinned(Option<Mapping>),
    /// An allocation in this PE's heap, which stands for its twins in the others.
    Symmetric(Arc<Segment>),
}

/// One allocation. Queued work keeps it, and so can tell that it has been freed.
pub struct Region {
    pub start: usize,
    pub len: usize,
    pub kind: Kind,
    freed: AtomicBool,
}

impl Region {
    pub fn add(start: usize, len: usize, kind: Kind) -> Arc<Self> {
        let region = Arc::new(Self { start, len, kind, freed: AtomicBool::new(false) });
        lock(&REGIONS).insert(start, Arc::clone(&region));
        region
    }

    pub fn containing(address: usize) -> Option<Arc<Self>> {
        Self::overlapping(address, 1)
    }

    pub fn overlapping(start: usize, len: usize) -> Option<Arc<Self>> {
        let regions = lock(&REGIONS);
        let (_, last) = regions.range(..start.saturating_add(len)).next_back()?;
        (start < last.start + last.len).then(|| Arc::clone(last))
    }

    pub fn starting_at(address: usize) -> Option<Arc<Self>> {
        lock(&REGIONS).get(&address).cloned()
    }

    pub fn free(&self) {
        require!(!self.freed.swap(true, SeqCst), "{:#x} is freed twice", self.start);
        lock(&REGIONS).remove(&self.start);
        if let Kind::Device(physical) | Kind::Pooled(physical) = &self.kind {
            lock(&physical.share).take();
        }
    }
}

/// Device addresses that have never been used, with a gap after them.
pub fn fresh_addresses(len: usize, alignment: usize) -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(DEVICE_ADDRESSES);
    NEXT.fetch_add(len + 2 * alignment, SeqCst).next_multiple_of(alignment)
}
