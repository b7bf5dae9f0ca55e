//! Runs the kernels of `kernels/`, whichever language they were written in.

use cudarc::driver::LaunchConfig;
use nvshmem::{Module, Pe, Queue};

/// Each scope's name and threads. The block is no multiple of a warp.
pub const SCOPES: [(&str, u32); 3] = [("thread", 1), ("warp", 32), ("block", 80)];

pub struct Rig {
    pub pe: Pe,
    pub q: Queue,
    pub module: Module,
}

impl Rig {
    pub fn new(pe: &Pe, module: Module) -> nvshmem::Result<Self> {
        Ok(Self { pe: pe.clone(), q: pe.on(pe.stream())?, module })
    }
}

/// The first on a GPU, and the second on the emulator, which is far slower.
pub fn scaled<T>(full: T, small: T) -> T {
    if nvshmem::is_emulated() { small } else { full }
}

pub fn grid(blocks: u32, threads: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 }
}

/// Launches a kernel collectively.
macro_rules! run {
    ($rig:expr, $name:expr, $grid:expr, $($argument:expr),+) => {{
        let (kernel, grid) = ($rig.module.kernel(&$name)?, $grid);
        // SAFETY: each use passes the arguments that its kernel declares.
        unsafe { $rig.q.launch(&kernel)$(.arg(&$argument))+.collective(grid) }?
    }};
}

pub(crate) use run;
