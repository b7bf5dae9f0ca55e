//! The twins of the kernels from `watches` on.
#![forbid(unsafe_code)]

use nvshmem_device::kernel::{Group, Watch, global_exit, my_pe, next_pe};
use nvshmem_device::{
    Compare, Max, Scope, SignalSpan, Span, Sum, TeamHandle, Thread, Update, kernel,
};

use crate::{copy, straggle};

#[kernel]
fn watches(
    words: Span<i32>,
    values: Span<i32>,
    status: Span<i32>,
    indices: Span<usize>,
    out: Span<usize>,
) {
    let me = Group::thread();
    let (each, set) = (Watch::each(words, Compare::Eq, values), Watch::new(words, Compare::Ne, 0));
    let index = |found: Option<usize>| found.unwrap_or(usize::MAX);
    let send = |index| {
        me.barrier_all();
        straggle::<Thread>();
        me.put_value(words.at(next_pe()), index, values.load(index));
    };
    out.store(0, each.test_some(indices));
    out.store(1, index(each.test_any()));
    send(2);
    out.store(2, each.wait_until_some(indices));
    out.store(3, indices.load(0));
    out.store(4, index(each.wait_until_any()));
    status.store(2, 1);
    out.store(5, index(set.skip(status).test_any()));
    send(0);
    out.store(6, set.skip(status).wait_until_some(indices));
    out.store(7, indices.load(0));
    out.store(8, set.test_some(indices));
    out.store(9, indices.load(1));
    send(3);
    status.store(1, 1);
    each.skip(status).wait_until_all();
    out.store(10, usize::from(each.skip(status).test_all()) * 2 + usize::from(each.test_all()));
    status.store_wide(0, [1; 4]);
    out.store(11, set.skip(status).wait_until_some(indices));
    out.store(12, index(set.skip(status).wait_until_any()));
}

fn deliver<S: Scope>(all: Group<S>, fences: bool, [marks, seen]: [Span<i32>; 2], sent: SignalSpan) {
    let me = Group::thread();
    straggle::<S>();
    me.put_value(marks.at(next_pe()), all.rank(), my_pe().as_raw() + 1);
    if fences {
        all.fence_group();
        if all.rank() == 0 {
            me.signal(sent.at(next_pe()), 0, Update::Set(1));
            me.wait_signal(sent, 0, Compare::Eq, 1);
        }
    } else {
        all.quiet_group();
        all.sync_all();
    }
    copy::<S, _>(seen, marks);
}

#[kernel]
fn deliver_thread(fences: bool, marks: Span<i32>, seen: Span<i32>, sent: SignalSpan) {
    deliver(Group::thread(), fences, [marks, seen], sent);
}

#[kernel]
fn deliver_warp(fences: bool, marks: Span<i32>, seen: Span<i32>, sent: SignalSpan) {
    deliver(Group::warp(), fences, [marks, seen], sent);
}

#[kernel]
fn deliver_block(fences: bool, marks: Span<i32>, seen: Span<i32>, sent: SignalSpan) {
    deliver(Group::block(), fences, [marks, seen], sent);
}

#[kernel]
fn maxloc(team: TeamHandle, dst: Span<[f64; 2]>, src: Span<[f64; 2]>) {
    Group::block().all_reduce_maxloc(team, dst, src);
}

#[kernel]
fn multicast(team: TeamHandle, table: Span<i32>, floats: Span<f32>, shorts: Span<i16>) {
    let (me, pe) = (Group::thread(), my_pe().as_raw());
    straggle::<Thread>();
    me.multicast_store(team, table, team.rank(), [pe, 1, 2, -pe]);
    me.barrier(team);
    floats.store_wide::<4>(0, me.multicast_load(team, Sum, floats, 1));
    shorts.store_wide::<8>(0, me.multicast_load(team, Max, shorts, 1));
    me.barrier(team);
}

#[kernel]
fn give_up(status: i32) {
    global_exit(status);
}

#[cfg(feature = "newer")]
#[kernel]
fn newer(
    dst: Span<i32>,
    src: Span<i32>,
    halves: Span<half::f16>,
    singles: Span<f32>,
    doubles: Span<f64>,
) {
    let (block, me, first) = (Group::block(), Group::thread(), nvshmem_device::PeId::new(0));
    block.put_nbi(dst.at(next_pe()), src);
    block.flush();
    src.store(block.rank(), 0);
    if block.rank() == 0 {
        me.atomic_add_float(halves.at(first), 0, half::f16::from_f32(0.5));
        me.atomic_add_float(doubles.at(first), 0, 0.25);
        singles.store(1, me.atomic_fetch_add_float(singles.at(first), 0, 1.5));
    }
    block.barrier_all();
}
