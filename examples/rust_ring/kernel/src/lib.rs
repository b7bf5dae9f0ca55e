//! The ring shift, issued by a thread, a warp or a block.
#![no_std]
#![forbid(unsafe_code)]

use nvshmem_device::kernel::{Group, next_pe};
use nvshmem_device::{Compare, Scope, SignalSpan, Span, Update, kernel};

/// Sends `mine` to the next PE, and ends when the previous PE's has arrived.
fn shift<S: Scope>(group: Group<S>, inbox: Span<i32>, mine: Span<i32>, arrived: SignalSpan) {
    group.put_signal(inbox.at(next_pe()), mine, arrived, 0, Update::Set(1));
    if group.rank() == 0 {
        Group::thread().wait_signal(arrived, 0, Compare::Eq, 1);
    }
}

#[kernel(threads = 1)]
fn shift_thread(inbox: Span<i32>, mine: Span<i32>, arrived: SignalSpan) {
    shift(Group::thread(), inbox, mine, arrived);
}

#[kernel(threads = 32)]
fn shift_warp(inbox: Span<i32>, mine: Span<i32>, arrived: SignalSpan) {
    shift(Group::warp(), inbox, mine, arrived);
}

#[kernel]
fn shift_block(inbox: Span<i32>, mine: Span<i32>, arrived: SignalSpan) {
    shift(Group::block(), inbox, mine, arrived);
}
