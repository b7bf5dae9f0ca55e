//! The topology, as users see it.

use std::fmt;

use nvshmem_device::PeId;
use nvshmem_launch::topology;

/// The GPUs, nodes and links of a job, as found at start-up. [`Pe::topology`](crate::Pe::topology)
/// gives it, and it prints as a few lines, the same on every PE:
///
/// ```text
/// 16 PEs on 16 GPUs in 2 nodes
/// share a node:   [0-7] [8-15]
/// share a GPU:    none
/// map each other: [0-7] [8-15]
/// atomics:        by the transport
/// transport:      driven by the CPU
/// multicast:      yes
/// NCCL:           yes
/// heap:           grows
/// ```
///
/// That text is for people, and may change. A program asks for a [`Link`]:
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// assert_eq!(pe.topology().link(pe.id(), pe.id()), Some(nvshmem::Link::SameGpu));
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology(pub(crate) topology::Topology);

/// What lies between two PEs.
///
/// ```
/// use nvshmem::{Job, Link, PeId};
///
/// Job::new().pes(4).emulate_nodes(2).run(|pe| {
///     let from_0 = [1, 2].map(|other| pe.topology().link(PeId::new(0), PeId::new(other)));
///     assert_eq!(from_0, [Some(Link::Peer), Some(Link::Network)]);
///     Ok(())
/// })?;
/// # Ok::<(), nvshmem::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Link {
    /// They run on one GPU.
    SameGpu,
    /// Their GPUs load and store each other's memory, over NVLink or PCIe.
    Peer,
    /// A transport such as InfiniBand carries their transfers.
    Network,
}

impl Topology {
    /// The link between two PEs, or `None` if the job lacks either.
    pub fn link(&self, a: PeId, b: PeId) -> Option<Link> {
        let (a, b) = (self.0.pes.get(a.index())?, self.0.pes.get(b.index())?);
        Some(match () {
            () if a.gpu == b.gpu => Link::SameGpu,
            () if a.mapped == b.mapped => Link::Peer,
            () => Link::Network,
        })
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
