//! The kernels of `moe.cu`, which explains the exchange, in Rust.
#![no_std]
#![forbid(unsafe_code)]

#[path = "../../types.rs"]
pub mod types;

use core::array::from_fn;
use core::mem::offset_of;

use bytemuck::{Pod, Zeroable, cast};
use nvshmem_device::kernel::math::{E4m3, mul_add, narrow, widen};
use nvshmem_device::kernel::{
    Cells, Group, block_idx, grid_dim, my_pe, n_pes, thread_fence, thread_idx,
};
use nvshmem_device::{Compare, PeId, SignalSpan, Span, Update, Warp, kernel, shared};

use self::types::{
    Bf16Pack, EXPERTS, GROUP, HIDDEN, Message, PACKS, Progress, Route, THREADS, TOP_K,
};

const PACKS_PER_GROUP: usize = GROUP / 8;
const PACKS_PER_THREAD: usize = PACKS / THREADS;
const FP8_MAX: f32 = 448.0;

/// This thread's index. Once it is known to be in range, most checks of bounds fall away.
#[inline(always)]
fn thread() -> usize {
    let thread = thread_idx().x as usize;
    assert!(thread < THREADS);
    thread
}

/// The `len` elements that begin `offset` bytes into a struct.
#[inline(always)]
fn field<T: Pod, F: Pod>(whole: Span<T>, offset: usize, len: usize) -> Span<F> {
    whole.cast().slice(offset / size_of::<F>()..offset / size_of::<F>() + len)
}

/// The fields of one message.
#[derive(Clone, Copy)]
struct Fields {
    values: Span<u64>,
    scales: Span<f32>,
    experts: Span<i16>,
    origin: Span<u32>,
}

impl Fields {
    #[inline(always)]
    fn of(message: Span<Message>) -> Self {
        Self {
            values: field(message, offset_of!(Message, values), PACKS),
            scales: field(message, offset_of!(Message, scales), HIDDEN / GROUP),
            experts: field(message, offset_of!(Message, experts), TOP_K),
            origin: field(message, offset_of!(Message, origin), 2),
        }
    }
}

/// Whether every other block of the grid has already been here.
#[inline(always)]
fn is_last_block(progress: Span<Progress>) -> bool {
    let finished: Cells<u32> = field(progress, offset_of!(Progress, finished_blocks), 1).into();
    let (block, mut last) = (Group::block(), false);
    block.sync_threads();
    if thread() == 0 {
        thread_fence();
        last = finished.atomic_fetch_add(0, 1) == grid_dim().x - 1;
        if last {
            finished.atomic_swap(0, 0);
            thread_fence();
        }
    }
    block.any(last)
}

/// Tells every PE that this grid's puts are complete, and waits to hear the same from each.
#[inline(always)]
fn complete_exchange(progress: Span<Progress>, arrived: SignalSpan) {
    let (me, exchanges) = (Group::thread(), field(progress, offset_of!(Progress, exchanges), 1));
    if thread() == 0 {
        exchanges.store(0, exchanges.load(0) + 1u64);
    }
    Group::block().quiet_group();
    let (exchange, pes) = (exchanges.load(0), (thread()..n_pes()).step_by(THREADS));
    for pe in pes.clone() {
        me.signal(arrived.at(PeId::new(pe)), my_pe().index(), Update::Set(exchange));
    }
    for pe in pes {
        me.wait_signal(arrived, pe, Compare::Ge, exchange);
    }
}

/// Stores one pack in `message`, scaled so that the largest value of its group is `FP8_MAX`.
#[inline(always)]
fn quantise(warp: Group<Warp>, message: Fields, pack: usize, Bf16Pack(values): Bf16Pack) {
    let values = widen(values);
    let mut largest = values.iter().fold(1e-4, |largest, value| value.abs().max(largest));
    for step in 0..PACKS_PER_GROUP.ilog2() {
        largest = largest.max(warp.shuffle_xor(largest, 1 << step));
    }
    let up = FP8_MAX / largest;
    message.values.store(pack, cast::<[E4m3; 8], _>(narrow(values.map(|value| value * up))));
    if pack.is_multiple_of(PACKS_PER_GROUP) {
        message.scales.store(pack / PACKS_PER_GROUP, largest / FP8_MAX);
    }
}

/// Sends each token to its experts, with a block for each token.
#[kernel(threads = THREADS)]
fn dispatch(
    tokens: Span<Bf16Pack>,
    routes: Span<Route>,
    outbox: Span<Message>,
    inbox: Span<Message>,
    claimed: Span<u32>,
    progress: Span<Progress>,
    arrived: SignalSpan,
) {
    let (warp, thread, token) = (Group::warp(), thread(), block_idx().x as usize);
    let (outgoing, pes) = (outbox.element(token), n_pes() as u32);
    let message = Fields::of(outgoing);
    let experts: Span<i16> = field(routes.element(token), offset_of!(Route, experts), TOP_K);
    let home = |expert: u32| PeId::new((expert % pes) as usize);

    // The slots are claimed first, so that the other warps work during the round trip.
    let slots = shared![u32; TOP_K];
    if thread < TOP_K {
        let expert = experts.load(thread);
        message.experts.store(thread, expert);
        if let Ok(expert) = u32::try_from(expert) {
            let (counts, local) = (claimed.at(home(expert)), expert / pes);
            let slot = Group::thread().atomic_fetch_add(counts, local as usize, 1);
            slots.store(thread, local * pes * grid_dim().x + slot);
        }
    }
    if thread == 0 {
        message.origin.store_wide(0, [my_pe().index() as u32, token as u32]);
    }

    let packs = tokens.slice(token * PACKS..(token + 1) * PACKS);
    let values: [_; PACKS_PER_THREAD] = from_fn(|i| packs.load(i * THREADS + thread));
    // Not a loop, which LLVM would keep, with the values on the stack.
    let [a, b, c, d] = values;
    quantise(warp, message, thread, a);
    quantise(warp, message, THREADS + thread, b);
    quantise(warp, message, 2 * THREADS + thread, c);
    quantise(warp, message, 3 * THREADS + thread, d);
    Group::block().sync_threads();

    for k in (thread / 32..TOP_K).step_by(THREADS / 32) {
        if let Ok(expert) = u32::try_from(experts.load(k)) {
            warp.put_nbi(inbox.element(slots.load(k) as usize).at(home(expert)), outgoing);
        }
    }

    if is_last_block(progress.element(0)) {
        complete_exchange(progress.element(0), arrived);
    }
}

/// Applies an expert to one message, and returns the result to where the token came from.
#[inline(always)]
fn serve(
    expert: i16,
    message: Fields,
    staging: Span<Bf16Pack>,
    results: Span<Bf16Pack>,
    always_put: bool,
) {
    let thread = thread();
    let pack = |i| i * THREADS + thread;
    let values: [_; PACKS_PER_THREAD] = from_fn(|i| message.values.load(pack(i)));
    let scales: [_; PACKS_PER_THREAD] = from_fn(|i| message.scales.load(pack(i) / PACKS_PER_GROUP));
    let (experts, [pe, token]) =
        (message.experts.load_wide::<TOP_K>(0), message.origin.load_wide(0));
    let choice: usize = (1..TOP_K).map(|k| if experts[k] == expert { k } else { 0 }).sum();
    let start = (token as usize * TOP_K + choice) * PACKS;
    let home = results.slice(start..start + PACKS).at(PeId::new(pe as usize));
    let mapped = if always_put { None } else { home.mapped() };
    let out = mapped.unwrap_or(staging.into());

    // This stands in for the expert's network.
    let (gain, bias) = (1.0 + f32::from(expert) / EXPERTS as f32, f32::from(expert % 7 - 3));
    for i in 0..PACKS_PER_THREAD {
        let values = widen(cast::<_, [E4m3; 8]>(values[i]));
        let result = values.map(|value| mul_add(value * scales[i], gain, bias));
        out.store(pack(i), Bf16Pack(narrow(result)));
    }
    if mapped.is_none() {
        Group::block().put(home, staging);
    }
}

/// Serves every message in `inbox`. The blocks take them in turn.
#[kernel(threads = THREADS)]
fn run_experts(
    inbox: Span<Message>,
    claimed: Span<u32>,
    staging: Span<Bf16Pack>,
    results: Span<Bf16Pack>,
    progress: Span<Progress>,
    arrived: SignalSpan,
    always_put: bool,
) {
    let (block, locals) = (block_idx().x as usize, claimed.len() as u32);
    let staging = staging.slice(block * PACKS..(block + 1) * PACKS);
    let (slots, pes, me) = (inbox.len() as u32 / locals, n_pes() as u32, my_pe().index() as u32);
    let (warp, mut turn) = (Group::warp(), block_idx().x);
    for first in (0..locals).step_by(32) {
        // Each lane learns where one expert's messages start and end.
        let local = first + warp.rank() as u32;
        let count = if local < locals { claimed.load(local as usize) } else { 0 };
        let end = [1, 2, 4, 8, 16].into_iter().fold(count, |end, step| {
            let below = warp.shuffle_up(end, step);
            if warp.rank() >= step { end + below } else { end }
        });
        let total = warp.shuffle(end, 31);
        while turn < total {
            let lane = warp.count(end <= turn);
            let (local, slot) = (first + lane as u32, turn - warp.shuffle(end - count, lane));
            let message = Fields::of(inbox.element((local * slots + slot) as usize));
            serve((local * pes + me) as i16, message, staging, results, always_put);
            turn += grid_dim().x;
        }
        turn -= total;
    }

    if is_last_block(progress.element(0)) {
        (thread()..claimed.len()).step_by(THREADS).for_each(|i| claimed.store(i, 0));
        complete_exchange(progress.element(0), arrived);
    }
}

/// Sums each token's results by their weights, with a thread for each pack of `output`.
#[kernel(threads = THREADS)]
fn combine(output: Span<Bf16Pack>, results: Span<Bf16Pack>, routes: Span<Route>) {
    let thread = (block_idx().x * THREADS as u32 + thread_idx().x) as usize;
    let (token, pack) = (thread / PACKS, thread % PACKS);
    let Route { experts, weights } = routes.load(token);
    let results = results.slice(token * TOP_K * PACKS..(token + 1) * TOP_K * PACKS);

    let values: [Bf16Pack; TOP_K] =
        from_fn(
            |k| if experts[k] >= 0 { results.load(k * PACKS + pack) } else { Zeroable::zeroed() },
        );
    let mut sums = [0.0; 8];
    for k in 0..TOP_K {
        let values = widen(values[k].0);
        sums = from_fn(|i| mul_add(values[i], weights[k], sums[i]));
    }
    output.store(thread, Bf16Pack(narrow(sums)));
}
