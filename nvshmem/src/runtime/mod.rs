//! The state of this process's PE, and the two locks that guard the library.

pub(crate) mod agreement;
pub(crate) mod driver;
pub(crate) mod environment;
pub(crate) mod group;
pub(crate) mod lane;
pub(crate) mod ledger;
mod locks;
pub(crate) mod mailbox;
mod patience;
mod pins;
mod retired;
pub(crate) mod sequence;
pub(crate) mod settings;
mod site;
pub(crate) mod streams;
pub(crate) mod watchdog;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use cudarc::driver::{CudaContext, CudaStream};
use nvshmem_device::PeId;

pub(crate) use self::locks::{
    Collectives, Exclusive, OwnedTeam, Turn, library_lock, lock, lock_watched,
};
pub(crate) use self::retired::Retiree;
pub use self::site::Site;
pub(crate) use self::watchdog::{Awaited, Watch};
use crate::error::{Error, Result};
use crate::shim::Shims;

/// The size of each of the two areas through which collectives are staged.
pub(crate) const STAGING_BYTES: usize = 8 << 20;
/// The size of the area through which host memory reaches the network.
pub(crate) const BOUNCE_BYTES: usize = 1 << 20;

/// The crate's own symmetric memory: one allocation, zeroed at start-up.
#[derive(Debug)]
pub(crate) struct Areas {
    /// Two areas of `STAGING_BYTES`, at the start of the allocation.
    pub staging: u64,
    /// The state of the direct collectives.
    pub direct: u64,
}

/// Memory for one blocking call at a time.
#[derive(Debug)]
pub(crate) struct Scratch {
    /// `BOUNCE_BYTES` of symmetric memory.
    pub bounce: u64,
    /// One word that receives an atomic's old value.
    pub word: driver::Pinned,
}

/// One start of the library. It is never freed, so handles hold a plain reference and dropping the
/// last one calls nothing; shut-down releases what it owns on the GPU.
#[derive(Debug)]
pub(crate) struct Runtime {
    pub id: PeId,
    pub context: Arc<CudaContext>,
    /// The stream that `Pe::stream` offers.
    pub stream: Arc<CudaStream>,
    pub settings: settings::Settings,
    /// For each PE that this GPU maps, what to add to a symmetric address to reach its copy.
    pub offsets: Box<[Option<u64>]>,
    /// Whether PEs share a GPU without MPS.
    pub limited: bool,
    /// Whether other code started the library.
    pub attached: bool,
    pub multiprocessors: u32,
    /// False on a later library, which keeps teams' counters where the shims do not look.
    pub shims_know_teams: bool,
    /// Whether the job may have a network transport, which then carries all atomic updates.
    pub networked: bool,
    /// Whether the library's barrier is known to be no more than `quiet` and a warp's sync.
    pub launches_barriers: bool,
    /// Whether the library's `quiet` is known only to join its own streams, outside a graph.
    pub quiet_only_joins: bool,
    /// Whether foreign code may have called the library since this crate's last `quiet`.
    pub lent: AtomicBool,
    /// Whether the library can leave a wait for a signal to the driver, which needs no kernel.
    pub driver_waits: bool,
    /// The most blocks of a kernel that both copies and signals.
    pub copy_signal_blocks: u64,
    /// For each PE, whether it runs on this GPU. Set during start-up.
    pub on_this_gpu: OnceLock<Box<[bool]>>,
    pub world: Arc<group::Group>,
    pub areas: Areas,
    pub shims: Shims,
    pub running: AtomicBool,
    /// The handles that need the heap to stay mapped.
    pub holds: AtomicUsize,
    pub collectives: Mutex<Collectives>,
    pub sequence: sequence::Order,
    pub scratch: Mutex<Scratch>,
    pub spare_lanes: Mutex<Vec<lane::Lane>>,
    pub streams: streams::KnownStreams,
    pub graphs: pins::Graphs,
    pub retired: retired::Retired,
    /// The `CUmodule`s of users that are registered with the library. Shut-down unregisters them.
    pub modules: Mutex<Vec<usize>>,
}

impl Runtime {
    pub fn size(&self) -> usize {
        self.offsets.len()
    }

    /// Checks that the job is running, and makes its context current on this thread.
    #[inline]
    pub fn bind(&self, call: &'static str) -> Result<()> {
        self.check_running(call)?;
        driver::bind(&self.context)
    }

    #[inline]
    fn check_running(&self, call: &'static str) -> Result<()> {
        if self.running.load(Ordering::Relaxed) { Ok(()) } else { Err(Error::NotRunning { call }) }
    }

    /// The PEs on this GPU, this one included.
    pub fn gpu_sharers(&self) -> usize {
        self.on_this_gpu.get().map_or(1, |pes| pes.iter().filter(|&&here| here).count())
    }

    /// Whether a PE, which exists, runs on this GPU.
    #[inline]
    pub fn shares_gpu(&self, pe: PeId) -> bool {
        self.on_this_gpu.get().is_some_and(|pes| pes[pe.index()])
    }

    /// Takes the lock under which one C call is made. The job cannot end while it is held.
    #[inline]
    pub fn library(&self, call: &'static str) -> Result<MutexGuard<'static, ()>> {
        let guard = library_lock(call)?;
        self.check_running(call)?;
        Ok(guard)
    }

    /// Refuses a handle that an earlier job of this process made.
    #[inline]
    pub fn check_job(&self, call: &'static str, owner: &Runtime) -> Result<()> {
        if std::ptr::eq(self, owner) { Ok(()) } else { Err(Error::NotRunning { call }) }
    }

    /// Checks that the PE exists, and gives its offset if this GPU maps its memory.
    #[inline]
    pub fn offset_of(&self, pe: PeId) -> Result<Option<u64>> {
        self.offsets
            .get(pe.index())
            .copied()
            .ok_or_else(|| Error::NoSuchPe { pe, size: self.size() })
    }

    /// Refuses what the library exits on when PEs share a GPU without MPS.
    #[inline]
    pub fn require_mps(&self, call: &'static str) -> Result<()> {
        if self.limited { Err(Error::NeedsMps { call }) } else { Ok(()) }
    }

    pub fn hold(&'static self) -> Hold {
        self.holds.fetch_add(1, Ordering::SeqCst);
        Hold(self)
    }
}

/// Keeps shut-down from unmapping the heap.
pub(crate) struct Hold(pub &'static Runtime);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds.fetch_sub(1, Ordering::SeqCst);
    }
}

impl std::fmt::Debug for Hold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Hold(PE {})", self.0.id)
    }
}

/// A stream of the highest priority, so that the crate's own work does not queue behind the user's.
pub(crate) fn private_stream(context: &Arc<CudaContext>) -> Result<Arc<CudaStream>> {
    // The driver clamps a priority to the range that the device has.
    Ok(context.new_stream_with_priority(-100)?)
}

/// The release of the host library that is loaded.
pub(crate) fn library_version() -> settings::Version {
    let (mut major, mut minor, mut patch) = (0, 0, 0);
    // SAFETY: the call only writes three constants, so it needs neither a job nor the lock.
    unsafe { nvshmem_sys::nvshmemx_vendor_get_version_info(&mut major, &mut minor, &mut patch) };
    (major, minor, patch)
}
