//! Signals, and waits on a stream.

use std::fmt::Debug;

use nvshmem::{Compare, Outcome, Update, WaitValue};

use crate::links::Pair;
use crate::transfers::SHAPES;
use crate::trial::Placing::{Aligned, InPlace};
use crate::trial::{Arrival, Rig, SIGNAL_START};
use crate::way::Way;

/// Each kind of update, with the value that it leaves. They carry beyond 32 bits.
const UPDATES: [(Update, u64); 2] =
    [(Update::Set(5 << 32), 5 << 32), (Update::Add(0xffff_ffff), SIGNAL_START + 0xffff_ffff)];

/// What updates leave, seen after a barrier.
pub fn updates(rig: &Rig, pair: &Pair) -> Outcome {
    let signal = rig.signal()?;
    for (update, value) in UPDATES {
        for &way in Way::BY_HOST {
            let mut t = pair.trial::<u8>(rig, format!("signal {update:?}"), way, (0, Aligned))?;
            t.signal = Some(value);
            t.expect(Arrival::Barrier, &[], || match way {
                Way::Blocking => rig.pe.signal(signal, pair.peer, update),
                _ => rig.q.signal(signal, pair.peer, update),
            })?;
        }
    }
    put_signals(rig, pair, Arrival::Barrier)
}

/// With no barrier, the data must be there once a wait for its signal has ended.
fn put_signals(rig: &Rig, pair: &Pair, arrival: Arrival) -> Outcome {
    let (peer, signal, waits) = (pair.peer, rig.signal()?, arrival == Arrival::Own);
    let shapes = if waits { [SHAPES[1], SHAPES[3]] } else { [SHAPES[0], SHAPES[2]] };
    let calls = shapes.map(|shape| [("put_signal", shape), ("put_signal_nbi", shape)]).concat();
    for &way in Way::QUEUED {
        for &(call, shape) in &calls {
            for (update, value) in UPDATES {
                let mut t = pair.trial::<u8>(rig, format!("{call} {update:?}"), way, shape)?;
                t.signal = Some(value);
                t.expect(arrival, &t.source(peer), || {
                    let (dst, src) = (t.dst.at(peer), t.src);
                    match call {
                        "put_signal" => queued!(rig, way, put_signal(dst, src, signal, update)),
                        _ => queued!(rig, way, put_signal_nbi(dst, src, signal, update)),
                    }?;
                    let waited = waits.then(|| rig.q.wait_signal(signal, Compare::Eq, value));
                    rig.q.quiet().and(waited.unwrap_or(Ok(())))
                })?;
            }
        }
    }
    Ok(())
}

pub fn waits(rig: &Rig, pair: &Pair) -> Outcome {
    use Compare::*;
    let (q, peer, signal, start) = (&rig.q, pair.peer, rig.signal()?, SIGNAL_START);
    put_signals(rig, pair, Arrival::Own)?;
    // Each comparison is false at the start, and true of the value that is set.
    let (low, high) = (start - 1, start + 1);
    for (compare, against, set) in [
        (Eq, low, low),
        (Ne, start, low),
        (Gt, start, high),
        (Ge, high, high),
        (Lt, start, low),
        (Le, low, low),
    ] {
        for (way, order) in [(Way::Stream, "quiet"), (Way::Graph, "fence")] {
            let name = format!("put_nbi, {order}, signal, wait_signal {compare:?}");
            let mut t = pair.trial::<u8>(rig, name, way, SHAPES[3])?;
            t.signal = Some(set);
            t.expect(Arrival::Own, &t.source(peer), || {
                q.put_nbi(t.dst.at(peer), t.src)?;
                if order == "quiet" { q.quiet() } else { q.fence() }?;
                q.signal(signal, peer, Update::Set(set))?;
                q.wait_signal(signal, compare, against)?;
                // Only then may the source change.
                q.quiet()
            })?;
        }
    }
    for_types!([i16, u16, i32, u32, i64, u64, isize, usize]: wait_for_elements(rig, pair))
}

fn wait_for_elements<T: WaitValue + Debug + From<u8>>(rig: &Rig, pair: &Pair) -> Outcome {
    let (q, peer) = (&rig.q, pair.peer);
    let sent = [7, 8, 9].map(T::from);
    for (call, way) in [("wait_until", Way::Graph), ("wait_until_each", Way::Stream)] {
        // Three elements that start at 0, then the values that they are to get.
        let mut t = pair.trial::<T>(rig, call, way, (6, InPlace(0)))?;
        t.values = [[T::from(0); 3], sent].concat();
        let (watched, values) = (t.dst.slice(..3)?, t.dst.slice(3..)?);
        t.expect(Arrival::Own, &[sent; 2].concat(), || {
            (0..3).try_for_each(|i| q.put_value(watched.element(i)?.at(peer), sent[i]))?;
            match call {
                "wait_until" => q.wait_until(watched, Compare::Ge, sent[0]),
                _ => q.wait_until_each(watched, Compare::Eq, values),
            }
        })?;
    }
    Ok(())
}
