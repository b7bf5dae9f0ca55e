//! The handle of this process's PE.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};
use nvshmem_device::PeId;

use crate::machine::Topology;
use crate::runtime::Runtime;
use crate::team::Team;

/// This process's part in a job: one processing element, on one GPU.
///
/// It allocates symmetric memory, makes [`Queue`](crate::Queue)s, and has the blocking form of each
/// operation. As in C, a blocking call is complete when it returns, but is **not ordered after the
/// work on your streams**: wait for them first, or use a queue.
///
/// Clones are cheap, and any thread may use one. Collective calls must come in the same order on
/// every PE, so make them from one thread at a time, or give each thread a
/// [duplicate](Team::duplicate).
///
/// ```
/// # nvshmem::Job::new().pes(3).emulate_without_gpu(true).run(|pe| {
/// let everyone = pe.all_gather_value(pe.world(), pe.id().index())?;
/// assert_eq!(everyone, Vec::from_iter(0..pe.size()));
/// assert_eq!(pe.next().index(), (pe.id().index() + 1) % pe.size());
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Pe {
    pub(crate) runtime: &'static Runtime,
    pub(crate) teams: Arc<Predefined>,
}

#[derive(Debug)]
pub(crate) struct Predefined {
    pub world: Team,
    pub node: Team,
    pub shared: Team,
}

impl Pe {
    /// This PE's number.
    #[doc(alias = "nvshmem_my_pe")]
    pub fn id(&self) -> PeId {
        self.runtime.id()
    }

    /// The number of PEs in the job.
    #[doc(alias = "nvshmem_n_pes")]
    pub fn size(&self) -> usize {
        self.runtime.world.size()
    }

    /// The PE after this one in a ring of all PEs.
    pub fn next(&self) -> PeId {
        self.runtime.world.ahead(1)
    }

    /// The PE before this one in a ring of all PEs.
    pub fn previous(&self) -> PeId {
        self.runtime.world.ahead(self.size() - 1)
    }

    /// The team of all PEs.
    #[doc(alias = "NVSHMEM_TEAM_WORLD")]
    pub fn world(&self) -> &Team {
        &self.teams.world
    }

    /// The team of the PEs on this machine.
    #[doc(alias = "NVSHMEMX_TEAM_NODE")]
    pub fn node(&self) -> &Team {
        &self.teams.node
    }

    /// The team of the PEs whose memory this GPU can load and store.
    #[doc(alias = "NVSHMEM_TEAM_SHARED")]
    pub fn shared(&self) -> &Team {
        &self.teams.shared
    }

    /// The job's GPUs, nodes and links.
    pub fn topology(&self) -> &Topology {
        &self.runtime.machine.topology
    }

    /// The CUDA context that the PE runs in.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.runtime.context
    }

    /// A stream of that context, made at start-up for the application's use.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.runtime.streams.offered
    }

    /// Whether PEs share a GPU without MPS. The library then has transfers, signal updates and the
    /// barrier over all PEs; waits, teams and other collectives fail with
    /// [`Error::NeedsMps`](crate::Error::NeedsMps).
    #[doc(alias("nvshmemx_init_status", "NVSHMEM_STATUS_LIMITED_MPG"))]
    pub fn is_limited(&self) -> bool {
        self.runtime.machine.is_limited()
    }

    /// The release of the C library that is running, as major, minor and patch numbers.
    #[doc(alias = "nvshmemx_vendor_get_version_info")]
    pub fn library_version(&self) -> (u32, u32, u32) {
        let [major, minor, patch] = crate::runtime::library_version();
        (major as u32, minor as u32, patch as u32)
    }
}

impl fmt::Debug for Pe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pe").field("id", &self.id()).field("size", &self.size()).finish()
    }
}
