//! Launches the cases of `kernels.cu`.

use cudarc::driver::LaunchConfig;
use nvshmem::{Module, Outcome, Pe, Queue};

use crate::scene::{PART, Scene};

/// Each with its blocks and threads.
const ALONE: [(&str, u32, u32); 16] = [
    ("block_barrier", 1, 64),
    ("warp_barrier", 1, 32),
    ("half_a_warp_meets", 1, 32),
    ("named_barrier", 1, 64),
    ("blocks_share_a_byte", 2, 1),
    ("fence_is_too_narrow", 2, 1),
    ("reader_has_no_fence", 2, 1),
    ("fence_stops_at_the_gpu", 1, 1),
    ("atomics_are_too_narrow", 2, 1),
    ("cuda_meets_the_network", 1, 1),
    ("put_needs_a_fence", 1, 32),
    ("quiet_comes_early", 1, 64),
    ("one_thread_waits", 1, 64),
    ("blocks_share_a_counter", 3, 1),
    ("sync_in_a_kernel", 1, 8),
    ("through_a_pointer", 1, 1),
];

pub fn load(pe: &Pe) -> nvshmem::Result<Module> {
    Module::load(pe, nvshmem::include_module!("races"))
}

pub fn play(pe: &Pe, mended: bool) -> Outcome {
    let module = load(pe)?;
    let launch = |s: &Scene, (name, blocks, threads)| -> Outcome {
        let (grid_dim, block_dim) = ((blocks, 1, 1), (threads, 1, 1));
        let (kernel, grid) =
            (module.kernel(name)?, LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 });
        // SAFETY: every case takes these, and stays within them in its grid.
        Ok(unsafe {
            s.q.launch(&kernel).arg(&s.data).arg(&s.signals).arg(&mended).collective(grid)
        }?)
    };
    for case in ALONE {
        Scene::play(pe, mended, |s| launch(s, case))?;
    }
    Scene::play(pe, mended, |s| {
        launch(s, ("kernel_ends", 1, 1))?;
        Ok(s.q.write(s.part(0), &[1; PART])?) // race kernel_ends
    })?;
    Scene::play(pe, mended, |s| {
        launch(s, ("copy_meets_a_kernel", 1, 4))?;
        s.mend(Queue::wait)?;
        s.second_queue()?.to_vec(s.part(0))?; // race copy_meets_a_kernel
        Ok(())
    })
}
