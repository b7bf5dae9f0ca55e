use nvshmem_device::kernel::{Channel, Group, previous_pe};
use nvshmem_device::{SignalSpan, Span, kernel};

/// For one block, on a channel to the next PE. Each PE's `mine` holds its number.
#[kernel(collective)]
fn pass_on(slots: Span<u32>, state: SignalSpan, mine: Span<u32>) {
    let (block, channel) = (Group::block(), Channel::new(slots, state));
    channel.send(block, mine);
    assert!(channel.receive(block).load(0) == previous_pe().index() as u32);
}
