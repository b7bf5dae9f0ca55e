use nvshmem_device::kernel::{Group, n_pes};
use nvshmem_device::{PeId, Span, kernel};

/// For one block. Every thread of every PE draws a number from a counter that starts at 0.
#[kernel]
fn draw_tickets(counter: Span<u32>) {
    let ticket = Group::thread().atomic_fetch_increment(counter.at(PeId::new(0)), 0);
    assert!((ticket as usize) < n_pes() * Group::block().size());
}
