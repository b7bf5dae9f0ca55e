use nvshmem_device::kernel::Group;
use nvshmem_device::{Max, Span, TeamHandle, kernel};

/// For one block. Each member's `values` hold its rank.
#[kernel]
fn highest_rank(team: TeamHandle, values: Span<u32>) {
    Group::block().all_reduce(team, Max, values, values);
    assert!(values.load(0) as usize == team.size() - 1);
}
