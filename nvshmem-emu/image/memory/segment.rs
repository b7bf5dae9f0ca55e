//! The memory that a job's PEs share: a control block, then every PE's heap.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::share::{DEVICE_BYTES, Share};
use crate::engine::Bell;
use crate::machine::Machine;
use crate::os::{self, Mapping, lock};
use crate::races::Log;

pub const MAX_PES: usize = 1024;
pub const MAX_TEAMS: usize = 4096;
/// The most that any release has.
const PREDEFINED_TEAMS: usize = 9;
/// How many teams a job can create in its life. Their counters are never used twice.
const COUNTERS: usize = 1 << 22;
/// The span of one heap: allocations in its lower half, and users' buffers in its upper.
pub const HEAP_SPAN: usize = 2 * DEVICE_BYTES;
const CONTROL_BYTES: usize = size_of::<Control>().next_multiple_of(os::PAGE);

static CURRENT: Mutex<Option<Arc<Segment>>> = Mutex::new(None);

/// All atomics, and valid as zeros.
#[repr(C)]
pub struct Control {
    counters_taken: AtomicUsize,
    pub log: Log,
    pub pes: [Desk; MAX_PES],
    pub counters: [Counter; COUNTERS],
}

/// What one PE shows the others.
#[repr(C, align(128))]
pub struct Desk {
    pub bell: Bell,
    /// Counts the writes to its heap, and the ends of its meetings.
    pub writes: AtomicU64,
    /// The job's `news` on which it is stuck, or 0, and what it then waits for.
    pub stuck_on: AtomicU64,
    account: [AtomicU8; 3000],
    /// A digest of the machine that it pretends to be on; 0 until it has joined.
    pub machine: AtomicU64,
    /// The counter of the team that it is about to lead.
    pub offer: AtomicUsize,
    /// The id of the team that it is joining, and its rank there plus one, or 0.
    pub joining_id: AtomicU64,
    pub joining_rank: AtomicUsize,
    /// A bit for each team handle in use.
    pub teams: [AtomicU64; MAX_TEAMS / 64],
}

impl Desk {
    /// Tells it of something that it may be waiting for.
    pub fn wake(&self) {
        self.writes.fetch_add(1, SeqCst);
        self.bell.ring();
    }

    pub fn say_stuck(&self, news: u64, account: &str) {
        let bytes = account.bytes().chain(std::iter::repeat(0));
        self.account.iter().zip(bytes).for_each(|(place, byte)| place.store(byte, SeqCst));
        self.stuck_on.store(news, SeqCst);
    }

    pub fn account(&self) -> String {
        let bytes = self.account.iter().map(|byte| byte.load(SeqCst));
        String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>()).into()
    }
}

/// One team's meeting point.
#[repr(C)]
pub struct Counter {
    pub arrivals: AtomicU64,
    /// The latest arrival's round and a digest of its call.
    pub call: AtomicU64,
}

impl Control {
    /// The index of an unused counter, which comes after those of the predefined teams.
    pub fn new_counter(&self) -> usize {
        let index = PREDEFINED_TEAMS * MAX_PES + self.counters_taken.fetch_add(1, SeqCst);
        require!(index < COUNTERS, "more than {COUNTERS} teams in one job are not emulated");
        index
    }
}

pub struct Segment {
    pub me: usize,
    pub pes: usize,
    pub machine: Machine,
    /// Mapped for good, since a thread may still sleep on its bell after the job.
    pub control: &'static Control,
    /// How much of each heap's span is mapped.
    pub room: usize,
    heaps: Vec<Mapping>,
    /// The pieces that the heap has grown by: their ends, with the device memory that they take.
    pub steps: Mutex<Vec<(usize, Share)>>,
    /// The device address of PE 0's heap, which differs from PE to PE and from job to job.
    origin: usize,
}

impl Segment {
    pub fn file_len(pes: usize) -> usize {
        CONTROL_BYTES + pes * HEAP_SPAN
    }

    pub fn open(file: &File, me: usize, machine: Machine) -> io::Result<Arc<Self>> {
        let pes = machine.pes.len();
        static JOBS: AtomicUsize = AtomicUsize::new(0);
        let control = Box::leak(Box::new(Mapping::shared(file, 0, CONTROL_BYTES)?));
        // SAFETY: the mapping is large enough, aligned and never unmapped, and any bits will do.
        let control = unsafe { &*(control.start as *const Control) };
        // Under a limit, the program keeps 3/8 of the address space, and the GPU shrinks to the rest.
        let room =
            (os::address_space() / 8 * 5 / pes / os::PAGE * os::PAGE).clamp(1 << 30, HEAP_SPAN);
        let heap = |pe| Mapping::shared(file, CONTROL_BYTES + pe * HEAP_SPAN, room);
        let heaps = (0..pes).map(heap).collect::<io::Result<_>>()?;
        Share::leave(room);
        let origin = (1 << 53) + ((JOBS.fetch_add(1, SeqCst) % 64) << 47) + me * (HEAP_SPAN / 2);
        let steps = Mutex::default();
        let segment = Arc::new(Self { me, pes, machine, control, room, heaps, steps, origin });
        control.pes[me].bell.adopt();
        *lock(&CURRENT) = Some(Arc::clone(&segment));
        Ok(segment)
    }

    pub fn current() -> Option<Arc<Self>> {
        lock(&CURRENT).clone()
    }

    /// Gives this PE's heap back to the system.
    pub fn close(&self) {
        *lock(&CURRENT) = None;
        // SAFETY: the range is this PE's part of the shared mapping, and the job is over.
        unsafe { os::discard(self.host(self.me), self.room, true) };
    }

    pub fn desk(&self, pe: usize) -> &'static Desk {
        &self.control.pes[pe]
    }

    /// Grows with anything that one PE does and another may be waiting for. It is never 0.
    pub fn news(&self) -> u64 {
        1 + (0..self.pes).map(|pe| self.desk(pe).writes.load(SeqCst)).sum::<u64>()
    }

    /// Whether `pe` is on this pretend node, so that its heap has a device address here.
    pub fn is_near(&self, pe: usize) -> bool {
        self.machine.pes[pe].node == self.machine.pes[self.me].node
    }

    /// The device address of `pe`'s heap.
    pub fn base(&self, pe: usize) -> usize {
        self.origin + pe * HEAP_SPAN
    }

    /// The PE and the offset in its heap that a device address stands for.
    pub fn locate(&self, address: usize) -> Option<(usize, usize)> {
        let distance = address.checked_sub(self.origin)?;
        let pe = distance / HEAP_SPAN;
        (pe < self.pes && self.is_near(pe)).then_some((pe, distance % HEAP_SPAN))
    }

    /// The start and the length of the step of a heap that holds `address`.
    pub fn step_holding(&self, address: usize) -> Option<(usize, usize)> {
        let ((pe, offset), steps) = (self.locate(address)?, lock(&self.steps));
        let index = steps.iter().position(|(end, _)| offset < *end)?;
        let start = index.checked_sub(1).map_or(0, |before| steps[before].0);
        Some((self.base(pe) + start, steps[index].0 - start))
    }

    /// The host address of `pe`'s heap.
    pub fn host(&self, pe: usize) -> usize {
        self.heaps[pe].start
    }
}
