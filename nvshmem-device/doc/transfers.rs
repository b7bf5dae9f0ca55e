use nvshmem_device::kernel::{Group, my_pe, next_pe, previous_pe};
use nvshmem_device::{Span, kernel};

/// For one block. Each PE's `mine` holds its number.
#[kernel]
fn put_and_get(inbox: Span<u32>, mine: Span<u32>) {
    let block = Group::block();
    block.put(inbox.at(next_pe()), mine);
    block.barrier_all();
    assert!(inbox.load(0) == previous_pe().index() as u32);

    block.get(mine, inbox.at(next_pe()));
    assert!(mine.load(0) == my_pe().index() as u32);
}
