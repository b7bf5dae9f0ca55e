use nvshmem_device::kernel::Group;
use nvshmem_device::{kernel, shared};

#[kernel(threads = 64)]
fn mirror_ranks() {
    let (block, tile) = (Group::block(), shared![usize; 64]);
    tile.store(block.rank(), block.rank());
    block.sync_threads();
    assert!(tile.load(63 - block.rank()) + block.rank() == 63);
}
