//! Puts and gets.

use std::fmt::Debug;

use nvshmem::{Number, Outcome, PeId, Strides, Update};

use crate::links::Pair;
use crate::trial::Placing::{self, Aligned, Unaligned};
use crate::trial::{Arrival, GUARD, Rig, SIGNAL_START, Trial};
use crate::way::Way;

/// Lengths in bytes that are empty, odd, whole words, and more than a block of threads takes.
pub const SHAPES: [(usize, Placing); 4] =
    [(0, Aligned), (1, Unaligned), (4099, Unaligned), (20_004, Aligned)];
/// More than goes through the bounce area at once.
const LARGE: (usize, Placing) = ((1 << 20) + 17, Aligned);
/// The most PEs that each one exchanges data with.
const RING_STEPS: usize = 16;

pub fn every_way(rig: &Rig, pair: &Pair) -> Outcome {
    for &way in Way::ALL {
        for shape in SHAPES.into_iter().chain((way == Way::Stream).then_some(LARGE)) {
            contiguous(rig, pair, way, shape)?;
        }
        for rows in [[37, 1, 3, 2], [5, 12, 20, 28], [9, 48, 64, 80]] {
            strided(rig, pair, way, rows)?;
        }
    }
    for_types!(numbers: elements(rig, pair))
}

fn contiguous(rig: &Rig, pair: &Pair, way: Way, shape: (usize, Placing)) -> Outcome {
    let (peer, trial) = (pair.peer, |call| pair.trial::<u8>(rig, call, way, shape));
    let t = trial("put")?;
    t.expect(Arrival::Barrier, &t.source(peer), || via!(rig, way, put(t.dst.at(peer), t.src)))?;
    let t = trial("get")?;
    t.expect(Arrival::Own, &t.source(peer), || via!(rig, way, get(t.dst, t.src.at(peer))))?;
    if way == Way::Blocking {
        return Ok(());
    }
    let t = trial("put_nbi")?;
    t.expect(Arrival::Barrier, &t.source(peer), || {
        queued!(rig, way, put_nbi(t.dst.at(peer), t.src))
    })?;
    let t = trial("get_nbi")?;
    t.expect(Arrival::Own, &t.source(peer), || {
        queued!(rig, way, get_nbi(t.dst, t.src.at(peer)))?;
        match (way, shape.1) {
            (Way::Stream, Aligned) => rig.q.completion()?.wait(),
            (Way::Stream, _) => rig.q.wait().and_then(|()| rig.pe.quiet()),
            _ => queued!(rig, way, quiet()),
        }
    })
}

/// The rows, their width, and the destination's and the source's stride.
type Rows = [usize; 4];

fn strides([rows, width, dst, src]: Rows) -> Strides {
    Strides::rows(rows).width(width).dst_stride(dst).src_stride(src)
}

fn copy_rows(dst: &mut [u8], src: &[u8], [rows, width, to, from]: Rows) {
    for (dst, src) in dst.chunks_mut(to).zip(src.chunks(from)).take(rows) {
        dst[..width].copy_from_slice(&src[..width]);
    }
}

fn strided(rig: &Rig, pair: &Pair, way: Way, rows: Rows) -> Outcome {
    let (peer, shape) = (pair.peer, (rows[0] * rows[2].max(rows[3]), Aligned));
    let name = |call| format!("{call} of {} rows of {}", rows[0], rows[1]);
    let t = pair.trial(rig, name("put_strided"), way, shape)?;
    let put = || via!(rig, way, put_strided(t.dst.at(peer), t.src, strides(rows)));
    t.expect_change(Arrival::Barrier, |dst| copy_rows(dst, &t.source(peer), rows), put)?;
    let t = pair.trial(rig, name("get_strided"), way, shape)?;
    let get = || via!(rig, way, get_strided(t.dst, t.src.at(peer), strides(rows)));
    t.expect_change(Arrival::Own, |dst| copy_rows(dst, &t.source(peer), rows), get)
}

/// The calls that know of the elements' type.
fn elements<T: Number + Debug>(rig: &Rig, pair: &Pair) -> Outcome {
    let (Rig { pe, q, .. }, peer) = (rig, pair.peer);
    let t = pair.trial::<T>(rig, "put", Way::Stream, (33, Unaligned))?;
    t.expect(Arrival::Barrier, &t.source(peer), || q.put(t.dst.at(peer), t.src))?;
    for &way in Way::BY_HOST {
        let t = pair.trial::<T>(rig, "put_value", way, (1, Unaligned))?;
        t.expect(Arrival::Barrier, &t.source(peer), || match way {
            Way::Blocking => pe.put_value(t.dst.at(peer), t.values[0]),
            _ => q.put_value(t.dst.at(peer), t.values[0]),
        })?;
    }
    let t = pair.trial::<T>(rig, "get_value", Way::Blocking, (1, Unaligned))?;
    t.expect(Arrival::Own, &t.source(peer), || q.write(t.dst, &[pe.get_value(t.src.at(peer))?]))
}

/// Local operands outside the heap. A destination is a copy of the trial's, guards and all.
pub fn local_memory(rig: &Rig, pair: &Pair) -> Outcome {
    let (Rig { pe, q, .. }, peer) = (rig, pair.peer);
    for shape in [SHAPES[2], LARGE] {
        let t = pair.trial::<u8>(rig, "put from a host slice", Way::Blocking, shape)?;
        t.expect(Arrival::Barrier, &t.source(peer), || pe.put(t.dst.at(peer), &t.values))?;
        let t = pair.trial::<u8>(rig, "get into a host slice", Way::Blocking, shape)?;
        t.expect(Arrival::Own, &t.source(peer), || {
            let mut host = q.to_vec(t.guarded_dst()?)?;
            pe.get(&mut host[GUARD..][..shape.0], t.src.at(peer))?;
            q.write(t.guarded_dst()?, &host)
        })?;
    }
    let (shape @ (len, _), here) = (SHAPES[2], pe.id());
    let blank = vec![0u8; len + 2 * GUARD];
    let device = pe.register(q.stream().clone_htod(&blank)?)?;
    for (kind, whole) in [("GPU", device), ("host", pe.register(blank)?)] {
        let part = whole.slice(GUARD..GUARD + len)?;
        for &way in Way::ALL {
            let t = pair.trial(rig, format!("put from registered {kind} memory"), way, shape)?;
            q.write(&part, &t.values)?;
            let put = || via!(rig, way, put(t.dst.at(peer), &part));
            t.expect(Arrival::Barrier, &t.source(peer), put)?;
            let t = pair.trial(rig, format!("get into registered {kind} memory"), way, shape)?;
            t.expect(Arrival::Own, &t.source(peer), || {
                via!(rig, way, get(&whole, t.guarded_dst()?.at(here)))?;
                via!(rig, way, get(&part, t.src.at(peer)))?;
                via!(rig, way, put(t.guarded_dst()?.at(here), &whole))
            })?;
        }
    }
    // No network takes a cudarc slice.
    for way in [Way::Blocking, Way::Stream, Way::Warp].into_iter().filter(|_| !pair.is_networked())
    {
        let t = pair.trial::<u8>(rig, "put from a cudarc slice", way, shape)?;
        let slice = q.stream().clone_htod(&t.values)?;
        t.expect(Arrival::Barrier, &t.source(peer), || {
            via!(rig, way, put(t.dst.at(peer), &slice))
        })?;
        let t = pair.trial::<u8>(rig, "get into a cudarc slice", way, shape)?;
        t.expect(Arrival::Own, &t.source(peer), || {
            let mut slice = q.stream().clone_htod(&q.to_vec(t.guarded_dst()?)?)?;
            via!(rig, way, get(&mut slice.slice_mut(GUARD..GUARD + len), t.src.at(peer)))?;
            q.put(t.guarded_dst()?.at(here), &slice)
        })?;
    }
    Ok(())
}

/// Puts and gets in turn, with gaps between them, then rows each way, then a signal.
pub fn batches(rig: &Rig, pair: &Pair) -> Outcome {
    const ROWS: Rows = [7, 9, 16, 11];
    const LEN: usize = 90_000;
    let peer = pair.peer;
    // From empty to tens of kilobytes, after the rows.
    let pieces = || (0..11).map(|i| 256 + 3usize.pow(i) / 2..255 + 3usize.pow(i + 1) / 2);
    let model = |dst: &mut [u8], src: &[u8]| {
        pieces().for_each(|range| dst[range.clone()].copy_from_slice(&src[range]));
        [0, 128].into_iter().for_each(|at| copy_rows(&mut dst[at..], &src[at..], ROWS));
    };
    for (call, way) in [("run_once", Way::Stream), ("run", Way::Stream), ("run", Way::Graph)] {
        for (update, signal) in [(Update::Set(7), 7), (Update::Add(7), SIGNAL_START + 7)] {
            let mut t = pair.trial(rig, format!("{call} with {update:?}"), way, (LEN, Aligned))?;
            let (dst, src, mut batch) = (t.dst, t.src, rig.pe.batch());
            for (i, range) in pieces().enumerate() {
                let (dst, src) = (dst.slice(range.clone())?, src.slice(range)?);
                match i % 2 {
                    0 => batch.put(dst.at(peer), src)?,
                    _ => batch.get(dst, src.at(peer))?,
                };
            }
            batch.put_strided(dst.at(peer), src, strides(ROWS))?;
            batch.get_strided(dst.slice(128..)?, src.slice(128..)?.at(peer), strides(ROWS))?;
            let plan = batch.signal(rig.signal()?, peer, update).and_then(|batch| batch.prepare());
            t.signal = Some(signal);
            let run = || match (plan.clone()?, call) {
                (plan, "run") => rig.q.run(&plan),
                _ => rig.q.run_once(&batch),
            };
            t.expect_change(Arrival::Barrier, |dst| model(dst, &t.source(peer)), run)?;
        }
    }
    Ok(())
}

/// Every PE with every other or, in a large job, with a sample of them.
pub fn round_the_ring(rig: &Rig) -> Outcome {
    let (q, me, size) = (&rig.q, rig.pe.id().index(), rig.pe.size());
    for step in (1..size).step_by((size - 1).div_ceil(RING_STEPS)) {
        let [to, from] = [step, size - step].map(|step| PeId::new((me + step) % size));
        for (call, arrival) in [("put", Arrival::Barrier), ("get", Arrival::Own)] {
            let name = format!("{call} over {step} PEs, 1025 x u32");
            let mut t = Trial::<u32>::new(rig, name, Way::Stream, [1025; 2], Aligned)?;
            t.peer = Some(from);
            t.expect(arrival, &t.source(from), || match arrival {
                Arrival::Barrier => q.put(t.dst.at(to), t.src),
                _ => q.get(t.dst, t.src.at(from)),
            })?;
        }
    }
    Ok(())
}
