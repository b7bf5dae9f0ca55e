use nvshmem_device::kernel::{Group, next_pe, previous_pe};
use nvshmem_device::{Compare, SignalSpan, Span, Update, kernel};

/// For one thread. Each PE's `mine` holds its number.
#[kernel(collective)]
fn send_and_wait(inbox: Span<u32>, mine: Span<u32>, arrived: SignalSpan) {
    let thread = Group::thread();
    thread.put_signal(inbox.at(next_pe()), mine, arrived, 0, Update::Set(1));
    thread.wait_signal(arrived, 0, Compare::Eq, 1);
    assert!(inbox.load(0) == previous_pe().index() as u32);
}
