//! Where this GPU finds the other PEs' heaps.

use nvshmem_device::PeId;

use crate::error::{Error, Result};

/// For each PE that this GPU maps, what to add (wrapping) to a symmetric address to reach its copy.
#[derive(Clone, Debug)]
pub(crate) struct PeerOffsets(pub Box<[Option<u64>]>);

impl PeerOffsets {
    /// Checks that the PE exists, and gives its offset if this GPU maps its memory.
    #[inline]
    pub fn of(&self, pe: PeId) -> Result<Option<u64>> {
        self.0.get(pe.index()).copied().ok_or(Error::NoSuchPe { pe, size: self.0.len() })
    }
}
