//! One start of the library.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::CudaContext;
use nvshmem_device::PeId;

use super::driver;
use super::fault::FaultCells;
use super::group::Group;
use super::ledger::{FreeRanges, Ledger};
use super::library::{LibraryLock, library_lock};
use super::peers::PeerOffsets;
use super::pins::HeapUsers;
use super::profile::Profiler;
use super::retired::Retired;
use super::sequence::Sequences;
use super::settings::Settings;
use super::streams::Streams;
use super::watched_stream::WatchedStream;
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::machine::team_path::TeamPath;
use crate::shim::Shims;

/// The size of the area through which host memory reaches the network.
pub(crate) const BOUNCE_BYTES: usize = 1 << 20;

/// The crate's own symmetric memory: one allocation besides the mailbox, zeroed at start-up.
#[derive(Debug)]
pub(crate) struct Areas {
    /// The start of the allocation, from which places in the heap are counted.
    pub base: u64,
    pub scratch: Mutex<Scratch>,
    pub faults: FaultCells,
}

/// Memory for one blocking call at a time.
#[derive(Debug)]
pub(crate) struct Scratch {
    /// `BOUNCE_BYTES` of symmetric memory.
    pub bounce: u64,
    /// One word that receives an atomic's old value.
    pub word: driver::Pinned,
}

/// A team that this crate made and has not destroyed.
#[derive(Debug)]
pub(crate) struct OwnedTeam {
    pub raw: i32,
    pub group: Arc<Group>,
    pub path: TeamPath,
    /// The index of its sequence.
    pub sequence: usize,
    /// Dead once every handle has been dropped.
    pub handle: Weak<dyn Any + Send + Sync>,
}

/// What only the calls of the job's sequence touch.
#[derive(Debug)]
pub(crate) struct Collectives {
    /// Where constructors fill memory and wait for earlier collectives.
    pub stream: WatchedStream,
    pub ledger: Ledger,
    pub free: FreeRanges,
    /// In the order of their making.
    pub teams: Vec<OwnedTeam>,
    /// The slots that destroyed teams have not returned.
    pub leaked_team_slots: usize,
}

impl Collectives {
    pub fn new(stream: WatchedStream) -> Self {
        let (ledger, free, teams, leaked_team_slots) = Default::default();
        Self { stream, ledger, free, teams, leaked_team_slots }
    }
}

/// It is never freed, so handles hold a plain reference and dropping the last one calls nothing.
/// Shut-down releases what it owns on the GPU.
#[derive(Debug)]
pub(crate) struct Runtime {
    pub context: Arc<CudaContext>,
    pub settings: Settings,
    pub machine: Machine,
    pub world: Arc<Group>,
    pub offsets: PeerOffsets,
    pub running: AtomicBool,
    pub profiler: Profiler,
    pub areas: Areas,
    pub shims: Shims,
    pub streams: Streams,
    pub collectives: Mutex<Collectives>,
    pub sequences: Sequences,
    pub heap_users: HeapUsers,
    pub retired: Retired,
    /// The `CUmodule`s of users that are registered with the library. Shut-down unregisters them.
    pub modules: Mutex<Vec<usize>>,
}

impl Runtime {
    #[inline]
    pub fn id(&self) -> PeId {
        self.machine.me
    }

    /// Checks that the job is running, and makes its context current on this thread.
    #[inline]
    pub fn bind(&self, call: &'static str) -> Result<()> {
        self.check_running(call)?;
        driver::bind(&self.context)
    }

    #[inline]
    pub(super) fn check_running(&self, call: &'static str) -> Result<()> {
        if self.running.load(Ordering::Relaxed) { Ok(()) } else { Err(Error::NotRunning { call }) }
    }

    /// Takes the lock under which one C call is made. The job cannot end while it is held.
    #[inline]
    pub fn library(&self, call: &'static str) -> Result<LibraryLock> {
        let guard = library_lock(call)?;
        self.check_running(call)?;
        Ok(guard)
    }

    /// Refuses a handle that an earlier job of this process made.
    #[inline]
    pub fn check_job(&self, call: &'static str, owner: &Runtime) -> Result<()> {
        if std::ptr::eq(self, owner) { Ok(()) } else { Err(Error::NotRunning { call }) }
    }
}
