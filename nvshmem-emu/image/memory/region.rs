//! Allocations.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use super::segment::Segment;
use super::share::Share;
use crate::caller::Caller;
use crate::os::{Mapping, lock};
use crate::races::{self, Buffer, BufferId, Event, Text};
use crate::report;

/// The lowest device address.
pub const DEVICE_ADDRESSES: usize = 1 << 52;

static REGIONS: Mutex<BTreeMap<usize, Arc<Region>>> = Mutex::new(BTreeMap::new());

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
    /// A module's variable, with its name.
    Variable(Arc<Physical>, String),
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
    made_by: Caller,
    freed: AtomicBool,
    pub allows_races: AtomicBool,
    name: OnceLock<Text>,
}

impl Region {
    pub fn add(start: usize, len: usize, kind: Kind) -> Arc<Self> {
        let (made_by, (freed, allows_races, name)) = (Caller::current(), Default::default());
        let region = Arc::new(Self { start, len, kind, made_by, freed, allows_races, name });
        lock(&REGIONS).insert(start, Arc::clone(&region));
        region
    }

    pub fn containing(address: usize) -> Option<Arc<Self>> {
        Self::overlapping(address, 1)
    }

    pub fn overlapping(start: usize, len: usize) -> Option<Arc<Self>> {
        Self::last_before(start.saturating_add(len)).filter(|last| start < last.start + last.len)
    }

    pub fn last_before(address: usize) -> Option<Arc<Self>> {
        lock(&REGIONS).range(..address).next_back().map(|(_, last)| Arc::clone(last))
    }

    pub fn first_after(address: usize) -> Option<Arc<Self>> {
        lock(&REGIONS).range(address..).next().map(|(_, first)| Arc::clone(first))
    }

    pub fn is_freed(&self) -> bool {
        self.freed.load(SeqCst)
    }

    pub fn starting_at(address: usize) -> Option<Arc<Self>> {
        lock(&REGIONS).get(&address).cloned()
    }

    /// As the race checker knows it. `pe` says whose twin a symmetric one is.
    pub fn buffer(&self, pe: usize) -> Buffer {
        let name = self.name.get_or_init(|| {
            let name = self.to_string();
            Text::of(&name, || name.clone())
        });
        let (len, allows_races) = (self.len, self.allows_races.load(SeqCst));
        Buffer {
            id: self.id(Some(pe)),
            len,
            name: *name,
            element: self.made_by.element,
            allows_races,
        }
    }

    fn id(&self, pe: Option<usize>) -> BufferId {
        let me = report::PE.load(SeqCst) as usize;
        match &self.kind {
            Kind::Symmetric(segment) => {
                BufferId::Symmetric { pe: pe.unwrap_or(me), offset: self.start - segment.base(me) }
            }
            _ => BufferId::Local { pe: me, address: self.start },
        }
    }

    /// Names the element at `offset`, or the byte.
    pub fn position(&self, offset: usize) -> String {
        match self.made_by.element as usize {
            0 => format!("byte {offset}"),
            size => format!("element {}", offset / size),
        }
    }

    pub fn free(&self) {
        require!(!self.freed.swap(true, SeqCst), "{:#x} is freed twice", self.start);
        lock(&REGIONS).remove(&self.start);
        races::emit(Event::Free(self.id(None)));
        if let Kind::Device(physical) | Kind::Pooled(physical) | Kind::Variable(physical, _) =
            &self.kind
        {
            lock(&physical.share).take();
        }
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { len, made_by, .. } = self;
        let kind = match &self.kind {
            Kind::Variable(_, name) => return write!(f, "the variable `{name}` of {len} bytes"),
            Kind::Symmetric(_) => "symmetric",
            Kind::Pinned(_) => "pinned",
            _ => "device",
        };
        write!(f, "the {kind} buffer of {len} bytes allocated{}", made_by.whereabouts())
    }
}

/// The safe crate's `allow_races`.
#[unsafe(no_mangle)]
extern "C" fn nvshmem_rs_emulator_allow_races(address: usize) {
    Region::containing(address).inspect(|region| region.allows_races.store(true, SeqCst));
}

/// Device addresses that have never been used, with a gap after them.
pub fn fresh_addresses(len: usize, alignment: usize) -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(DEVICE_ADDRESSES);
    NEXT.fetch_add(len + 2 * alignment, SeqCst).next_multiple_of(alignment)
}
