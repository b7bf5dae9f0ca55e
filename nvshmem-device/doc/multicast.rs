use nvshmem_device::kernel::Group;
use nvshmem_device::{Span, Sum, TeamHandle, kernel};

/// For one thread. Every member's `ones` holds four ones.
#[kernel]
fn count_members(team: TeamHandle, ones: Span<f32>) {
    let sums: [f32; 4] = Group::thread().multicast_load(team, Sum, ones, 0);
    assert!(sums[3] == team.size() as f32);
}
