//! What a Rust kernel has besides NVSHMEM, and what happens when it is misused.
#![forbid(unsafe_code)]

use half::{bf16, f16};
use nvshmem_device::kernel::math::{self, E4m3, Float, Short, narrow, widen};
use nvshmem_device::kernel::{
    Cells, Group, block_idx, global_exit, grid_dim, my_pe, next_pe, thread_fence,
    thread_fence_system,
};
use nvshmem_device::{
    AtomicInteger, Max, Min, PeId, Scope, SignalSpan, Span, Sum, TeamHandle, Update, Xor,
    device_println, kernel, shared,
};

fn tally<S: Scope>(group: Group<S>) -> [i64; 8] {
    let (rank, last) = (group.rank(), group.size() - 1);
    [
        group.reduce(Sum, rank as i64 + (1 << 40)),
        group.reduce(Min, 5 - (rank % 100) as i8).into(),
        group.reduce(Max, bf16::from_f32(rank as f32)).to_f32() as i64,
        group.reduce(Xor, rank as u32).into(),
        group.count(rank % 3 == 0) as i64,
        group.any(rank == last).into(),
        group.all(rank != last).into(),
        group.all(true).into(),
    ]
}

/// Every thread reports what its thread, its block and, if it may, its warp came to.
#[kernel]
fn tallies(out: Span<[[i64; 8]; 3]>) {
    let block = Group::block();
    let whole = block.size() < 32 || block.size().is_multiple_of(32);
    let warp = if whole { tally(Group::warp()) } else { [0; 8] };
    out.store(block.rank(), [tally(Group::thread()), warp, tally(block)]);
}

#[kernel(threads = 64)]
fn shuffles(out: Cells<[[u16; 3]; 4]>, ballots: Cells<u32>) {
    let (warp, rank) = (Group::warp(), Group::block().rank());
    let mine = [rank as u16, 7, !(rank as u16)];
    let (up, down) = (warp.shuffle_up(mine, 3), warp.shuffle_down(mine, 2));
    out.store(rank, [warp.shuffle(mine, 5), up, down, warp.shuffle_xor(mine, 9)]);
    ballots.store(rank, warp.ballot(rank % 5 == 0));
}

/// One array, however often this is inlined.
#[inline(always)]
fn mirror() -> Cells<u32> {
    shared![u32; 40]
}

/// Each thread writes to three arrays of its block, and reads what its opposite wrote.
#[kernel(threads = 40)]
fn sharing(out: Span<[u32; 4]>) {
    let (rank, base) = (Group::block().rank(), 1000 * block_idx().x);
    let (second, dynamic) = (shared![u32; 40], Cells::<u32>::dynamic_shared());
    mirror().store(rank, base + rank as u32);
    second.store(rank, base + 100 + rank as u32);
    dynamic.slice(2..).cast::<[u8; 4]>().store(rank, (base + 200 + rank as u32).to_ne_bytes());
    Group::block().sync_threads();
    let other = 39 - rank;
    let pair = second.load_wide::<2>(other / 2);
    let seen =
        [mirror().load(other), pair[other % 2], dynamic.load(2 + other), dynamic.len() as u32];
    out.cast::<u32>().store_wide(40 * block_idx().x as usize + rank, seen);
}

fn change<T: AtomicInteger>(words: Cells<T>, value: T, bit: T) {
    words.atomic_fetch_add(0, value);
    words.atomic_fetch_min(1, value);
    words.atomic_fetch_max(2, value);
    words.atomic_fetch_or(3, bit);
    words.atomic_fetch_xor(4, value);
    words.atomic_fetch_and(5, value);
}

/// Every thread changes the words with its number less 50. The last block to end counts the blocks,
/// from what each counted in shared memory.
#[kernel]
fn local_atomics(narrow: Cells<i32>, wide: Cells<u64>, floats: Cells<f32>, counts: Cells<u32>) {
    let (block, here) = (Group::block(), shared![u32; 1]);
    let value = (block_idx().x as usize * block.size() + block.rank()) as i32 - 50;
    change(narrow, value, 1 << block_idx().x);
    change(wide, value as u64, 1 << 40 << block_idx().x);
    floats.atomic_fetch_add(0, 0.5);
    floats.slice(2..).cast::<f64>().atomic_fetch_add(0, 0.25);
    let mut old = wide.atomic_fetch(6);
    while let found = wide.atomic_compare_swap(6, old, old + 3)
        && found != old
    {
        old = found;
    }

    if block.rank() == 0 {
        here.store(0, 0);
    }
    block.sync_threads();
    if here.atomic_fetch_add(0, 1) as usize + 1 == block.size() {
        counts.store(2 + block_idx().x as usize, here.atomic_swap(0, 0));
        thread_fence();
        if counts.atomic_fetch_add(0, 1) + 1 == grid_dim().x {
            thread_fence_system();
            counts.store(1, (2..counts.len()).map(|index| counts.load(index)).sum());
        }
    }
}

fn functions<T: Float>(x: T, y: T) -> [T; 17] {
    use math::*;
    [
        sqrt(y),
        rsqrt(y),
        mul_add(x, y, x),
        floor(x),
        ceil(x),
        trunc(x),
        round_ties_even(x),
        exp(x),
        exp2(x),
        ln(y),
        log2(y),
        powf(y, x),
        sin(x),
        cos(x),
        atan2(x, y),
        tanh(x),
        erf(x),
    ]
}

#[kernel]
fn maths(x: f32, y: f64, singles: Span<[f32; 17]>, doubles: Span<[f64; 17]>) {
    singles.store(0, functions(x, y as f32));
    doubles.store(0, functions(x.into(), y));
}

/// Rounds three values to each short float and back.
#[kernel]
fn shorts(values: [f32; 3], out: Span<[f32; 3]>) {
    fn through<T: Short>(values: [f32; 3]) -> [f32; 3] {
        widen(narrow::<T, 3>(values))
    }
    out.store(0, through::<f16>(values));
    out.store(1, through::<bf16>(values));
    out.store(2, through::<E4m3>(values));
}

/// Writes this PE's number on the next one, directly if it can.
#[kernel]
fn store_on_peer(word: Span<i32>) {
    match word.at(next_pe()).mapped() {
        Some(peer) => peer.store(0, my_pe().as_raw()),
        None => Group::thread().put_value(word.at(next_pe()), 0, my_pe().as_raw()),
    }
    Group::thread().barrier_all();
}

#[kernel]
fn prints(count: i8, share: f32) {
    device_println!(
        "PE {}: {count} of {:04x}, {{{share}}} {:.2}% {share:.1e}",
        my_pe(),
        255u64,
        share
    );
    global_exit(0);
}

/// Each of these must trap, given 64 threads and four elements.
#[kernel]
fn misuse(which: u32, data: Span<i32>, signals: SignalSpan) {
    let (block, warp, me) = (Group::block(), Group::warp(), Group::thread());
    let (odd_one, there) = (block.rank() == 37, data.at(next_pe()));
    let part = usize::from(odd_one);
    match which {
        0 => block.put(there.slice(2..3), data.element(part)),
        1 => warp.put(there.slice(2..3), data.element(part)),
        2 | 3 if odd_one => {}
        2 => block.barrier_all(),
        3 => warp.get(data.element(0), there.slice(2..3)),
        4 if odd_one => _ = block.count(true),
        4 => block.sync_all(),
        5 if odd_one => warp.put_nbi(there.slice(..1), data.element(1)),
        5 => warp.put(there.slice(..1), data.element(1)),
        6 => shared![u8; 60].store(block.rank(), 0),
        7 => data.slice(1..).store_wide(0, [0; 2]),
        8 => data.store_wide(2, [0; 2]),
        9 => warp.barrier_all(),
        10 => me.atomic_add(there, 0, 1),
        // The broadcast's last word is the put's first.
        12 if block.rank() == 0 => {
            block.broadcast(TeamHandle::WORLD, data.element(0), data.element(1), PeId::new(0))
        }
        12 => block.put(data.element(0).at(PeId::new(2)), data.element(1)),
        _ => me.signal(signals.at(next_pe()), 0, Update::Add(1)),
    }
}
