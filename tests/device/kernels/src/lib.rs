//! The twins in Rust of the kernels in `operations.cu`, which says what each does.
#![no_std]
#![feature(abi_ptx, asm_experimental_arch)]

mod language;
mod reference;
mod whole_api;

use bytemuck::{Pod, Zeroable};
use half::bf16;
use nvshmem_device::kernel::{
    Channel, Group, block_idx, grid_dim, my_pe, n_pes, next_pe, previous_pe,
};
use nvshmem_device::{
    AtomicInteger, AtomicValue, Block, Compare, Integer, Min, Number, PeId, Product, Reduce, Scope,
    SignalSpan, Span, Strides, Sum, TeamHandle, Thread, Update, Warp,
};

type Rgb = [u16; 3];

#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Quad([u32; 4]);
// SAFETY: four integers, without padding.
unsafe impl Zeroable for Quad {}
// SAFETY: as above.
unsafe impl Pod for Quad {}

macro_rules! kernels {
    ($($name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "ptx-kernel" fn $name($($argument: $type),*) $body
    )*};
}

fn group<S: Scope>() -> Group<S> {
    // SAFETY: no kernel here calls its group's methods under a condition that differs by thread.
    unsafe { Group::new() }
}

fn straggle<S: Scope>() {
    if my_pe().index() == n_pes() - 1 {
        // SAFETY: it only sleeps.
        unsafe { core::arch::asm!("nanosleep.u32 500000;") };
    }
    group::<S>().sync_threads();
}

fn share<S: Scope>(count: usize) -> impl Iterator<Item = usize> {
    (group::<S>().rank()..count).step_by(group::<S>().size())
}

fn copy<S: Scope, T: Pod>(to: Span<T>, from: Span<T>) {
    group::<S>().sync_threads();
    share::<S>(from.len()).for_each(|i| to.store(i, from.load(i)));
    group::<S>().sync_threads();
}

fn transfer<S: Scope>(kind: u32, [dst, src, seen]: [Span<Rgb>; 3], signals: SignalSpan) {
    let (all, me) = (group::<S>(), Group::thread());
    let (to, from) = (dst.at(next_pe()), src.at(previous_pe()));
    let strides = Strides::rows(src.len() / 5).width(2).dst_stride(5).src_stride(3);
    straggle::<S>();
    match kind {
        0 => all.put(to, src),
        1 => all.put_nbi(to, src),
        2 => all.get(dst, from),
        3 => all.get_nbi(dst, from),
        4 => all.put_strided(to, src, strides),
        5 => all.get_strided(dst, from, strides),
        6 => all.put_signal(to, src, signals, 1, Update::Set(7)),
        _ => all.put_signal_nbi(to, src, signals, 1, Update::Add(7)),
    }
    match kind {
        0 | 1 | 4 => all.barrier_all(),
        3 if all.rank() == 0 => me.quiet(),
        6 | 7 if all.rank() == 0 => me.wait_signal(signals, 1, Compare::Ge, 7),
        _ => {}
    }
    copy::<S, _>(seen, dst);
}

fn meet<S: Scope>(kind: u32, team: TeamHandle, marks: Span<i32>, seen: Span<i32>) {
    let (all, me) = (group::<S>(), Group::thread());
    straggle::<S>();
    for rank in share::<S>(team.size()) {
        me.put_value(marks.at(team.pe(rank)), team.rank(), my_pe().as_raw() + 1);
    }
    if kind % 2 == 1 {
        me.quiet();
    }
    match kind {
        0 => all.barrier(team),
        1 => all.sync(team),
        2 => all.barrier_all(),
        _ => all.sync_all(),
    }
    copy::<S, _>(seen, marks);
}

fn collective<S: Scope, T: Number>(
    kind: u32,
    team: TeamHandle,
    op: impl Reduce<T>,
    [dst, src, input, seen]: [Span<T>; 4],
) {
    let all = group::<S>();
    straggle::<S>();
    copy::<S, _>(src, input);
    match kind {
        0 => all.broadcast(team, dst, src, team.pe(team.size() - 1)),
        1 => all.all_gather(team, dst, src),
        2 => all.all_to_all(team, dst, src),
        3 => all.all_reduce(team, op, dst, src),
        _ => all.reduce_scatter(team, op, dst, src),
    }
    copy::<S, _>(seen, dst);
    share::<S>(src.len()).for_each(|i| src.store(i, T::zeroed()));
}

macro_rules! scopes {
    ($($transfer:ident, $meet:ident, $collective:ident: $S:ty, $T:ty, $op:expr;)*) => {$(
        kernels! {
            $transfer(kind: u32, dst: Span<Rgb>, src: Span<Rgb>, seen: Span<Rgb>, to: SignalSpan) {
                transfer::<$S>(kind, [dst, src, seen], to)
            }
            $meet(kind: u32, team: TeamHandle, marks: Span<i32>, seen: Span<i32>) {
                meet::<$S>(kind, team, marks, seen)
            }
            $collective(
                kind: u32, team: TeamHandle,
                dst: Span<$T>, src: Span<$T>, input: Span<$T>, seen: Span<$T>
            ) {
                collective::<$S, $T>(kind, team, $op, [dst, src, input, seen])
            }
        }
    )*};
}

scopes! {
    transfer_thread, meet_thread, collective_thread: Thread, i8, Min;
    transfer_warp, meet_warp, collective_warp: Warp, bf16, Sum;
    transfer_block, meet_block, collective_block: Block, i64, Product;
}

fn pass<S: Scope>(channel: Channel<u32>, dst: Span<u32>, src: Span<u32>) {
    let len = channel.next_slot().len();
    for start in (len..src.len()).step_by(len) {
        straggle::<S>();
        copy::<S, _>(dst.slice(start - len..start), channel.receive(group::<S>()));
        channel.send(group::<S>(), src.slice(start..start + len));
    }
}

kernels! {
    channel_thread(slots: Span<u32>, state: SignalSpan, dst: Span<u32>, src: Span<u32>) {
        pass::<Thread>(Channel::new(slots, state), dst, src);
    }
    channel_warp(slots: Span<u32>, state: SignalSpan, dst: Span<u32>, src: Span<u32>) {
        pass::<Warp>(Channel::new(slots, state), dst, src);
    }
    channel_block(slots: Span<u32>, state: SignalSpan, dst: Span<u32>, src: Span<u32>) {
        pass::<Block>(Channel::new(slots, state), dst, src);
    }
}

fn values<T: Pod>(data: Span<T>) {
    let me = Group::thread();
    me.put_value(data.at(next_pe()), 1, data.load(0));
    data.store(2, me.get_value(data.at(next_pe()), 0));
    me.quiet();
}

fn value_atomics<T: AtomicValue>(words: Span<T>, old: Span<T>, operand: T, _initial: T) {
    let (me, target) = (Group::thread(), words.at(next_pe()));
    old.store(0, me.atomic_fetch(target, 0));
    old.store(1, me.atomic_swap(target, 1, operand));
    me.atomic_set(target, 2, operand);
    me.quiet();
}

fn integer_atomics<T: AtomicInteger>(words: Span<T>, old: Span<T>, operand: T, initial: T) {
    let (me, target) = (Group::thread(), words.at(next_pe()));
    old.store(3, me.atomic_compare_swap(target, 3, initial, operand));
    old.store(4, me.atomic_compare_swap(target, 4, operand, operand));
    old.store(5, me.atomic_fetch_add(target, 5, operand));
    me.atomic_add(target, 6, operand);
    old.store(7, me.atomic_fetch_and(target, 7, operand));
    me.atomic_and(target, 8, operand);
    old.store(9, me.atomic_fetch_or(target, 9, operand));
    me.atomic_or(target, 10, operand);
    old.store(11, me.atomic_fetch_xor(target, 11, operand));
    me.atomic_xor(target, 12, operand);
    old.store(13, me.atomic_fetch_increment(target, 13));
    me.atomic_increment(target, 14);
    value_atomics(words, old, operand, initial);
}

fn waits<T: Integer + From<u8> + Eq>(words: Span<T>, out: Span<u64>, value: T) {
    use Compare::{Eq, Ge, Gt, Le, Lt, Ne};
    let me = Group::thread();
    let index = |found: Option<usize>| found.map_or(u64::MAX, |index| index as u64);
    let send = |index| {
        straggle::<Thread>();
        me.put_value(words.at(next_pe()), index, value);
    };
    out.store(0, me.test(words.element(1), Eq, value).into());
    out.store(1, index(me.test_any(words, Eq, value)));
    me.barrier_all();
    send(2);
    out.store(2, index(me.wait_until_any(words, Eq, value)));
    out.store(3, index(me.test_any(words, Ne, 0.into())));
    out.store(4, me.test(words, Eq, value).into());
    me.barrier_all();
    send(1);
    me.wait_until(words.element(1), Ne, 0.into());
    out.store(5, (words.load(1) == value).into());
    send(0);
    me.wait_until(words, Eq, value);
    out.store(6, me.test(words, Eq, value).into());
    out.store(7, index(me.wait_until_any(words.slice(3..), Eq, value)));
    for (i, how) in [Eq, Ne, Gt, Le, Lt, Ge].into_iter().enumerate() {
        let test = |value| u64::from(me.test(words.element(0), how, value));
        out.store(8 + i, test(1.into()) * 2 + test(value));
    }
}

macro_rules! atomics {
    ($($name:ident: $T:ty = $body:ident;)*) => {
        kernels! { $($name(words: Span<$T>, old: Span<$T>, operand: $T, initial: $T) {
            $body(words, old, operand, initial)
        })* }
    };
}

atomics! {
    atomics_i32: i32 = integer_atomics;
    atomics_u32: u32 = integer_atomics;
    atomics_i64: i64 = integer_atomics;
    atomics_u64: u64 = integer_atomics;
    atomics_f32: f32 = value_atomics;
    atomics_f64: f64 = value_atomics;
}

kernels! {
    values_u8(data: Span<u8>) { values(data) }
    values_f32(data: Span<f32>) { values(data) }
    values_rgb(data: Span<Rgb>) { values(data) }
    values_quad(data: Span<Quad>) { values(data) }

    waits_i16(words: Span<i16>, out: Span<u64>, value: i16) { waits(words, out, value) }
    waits_u16(words: Span<u16>, out: Span<u64>, value: u16) { waits(words, out, value) }
    waits_i32(words: Span<i32>, out: Span<u64>, value: i32) { waits(words, out, value) }
    waits_u32(words: Span<u32>, out: Span<u64>, value: u32) { waits(words, out, value) }
    waits_i64(words: Span<i64>, out: Span<u64>, value: i64) { waits(words, out, value) }
    waits_u64(words: Span<u64>, out: Span<u64>, value: u64) { waits(words, out, value) }

    tickets(counter: Span<u32>, drawn: Span<u32>) {
        let block = group::<Block>();
        let ticket = Group::thread().atomic_fetch_increment(counter.at(PeId::new(0)), 0);
        drawn.store(block_idx().x as usize * block.size() + block.rank(), ticket);
    }

    signals(signals: SignalSpan, out: Span<u64>) {
        let (me, second) = (Group::thread(), signals.slice(1..2));
        straggle::<Thread>();
        me.put_value(out.at(next_pe()), 0, my_pe().index() as u64 + 100);
        me.fence();
        me.signal(signals.at(next_pe()), 0, Update::Set(5));
        me.wait_signal(signals, 0, Compare::Gt, 0);
        out.store(1, me.fetch_signal(signals, 0));
        out.store(2, out.load(0));
        (0..n_pes()).for_each(|pe| me.signal(second.at(PeId::new(pe)), 0, Update::Add(2)));
        me.wait_signal(second, 0, Compare::Eq, 2 * n_pes() as u64);
        out.store(3, me.fetch_signal(signals, 1));
        let test = |how| u64::from(me.test_signal(signals, 0, how, 5));
        out.store(4, test(Compare::Le) * 2 + test(Compare::Lt));
    }

    whereabouts(team: TeamHandle, out: Span<i32>) {
        let (block, warp) = (group::<Block>(), group::<Warp>());
        if block.rank() + 1 != block.size() || block_idx().y + 1 != grid_dim().y {
            return;
        }
        let facts = [
            my_pe().index(), n_pes(), next_pe().index(), previous_pe().index(),
            team.rank(), team.size(), team.pe(0).index(),
            team.rank_of(PeId::new(0)).unwrap_or(usize::MAX),
            block.rank(), warp.rank(), block_idx().y as usize,
        ];
        facts.into_iter().enumerate().for_each(|(i, fact)| out.store(i, fact as i32));
        let last = out.at(next_pe()).slice(11..);
        match last.peer_pointer() {
            // SAFETY: it points to a live element that nothing else touches.
            Some(peer) => unsafe { peer.write(my_pe().as_raw()) },
            None => Group::thread().put_value(last, 0, my_pe().as_raw()),
        }
    }

    fault(which: i32, data: Span<i32>) {
        let (me, here) = (Group::thread(), data.at(PeId::new(0)));
        match which {
            0 => me.put_value(here, 4, 1),
            1 => me.put_value(data.at(PeId::new(5)), 0, 1),
            2 => me.put(here.slice(..1), data.slice(2..)),
            _ => panic!("the kernel gave up"),
        }
    }
}
