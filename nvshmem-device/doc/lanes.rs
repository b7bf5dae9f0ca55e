use nvshmem_device::kernel;
use nvshmem_device::kernel::Group;

#[kernel(threads = 64)]
fn swap_lanes() {
    let warp = Group::warp();
    assert!(warp.shuffle_xor(warp.rank(), 1) == warp.rank() ^ 1);
    assert!(warp.ballot(warp.rank() < 3) == 0b111);
}
