//! Atomics.

use std::fmt::Debug;

use nvshmem::{And, Atomic, AtomicInteger, AtomicValue, Or, Outcome, PeId, Sum, Update, Xor};

use crate::data::Model;
use crate::links::Pair;
use crate::log::Finding;
use crate::trial::Placing::{Aligned, InPlace};
use crate::trial::{Arrival, Rig, SIGNAL_START, Trial};
use crate::way::Way;

/// A name; the operation, given the target's value and a random one; and the value that it leaves.
type Operation<T> = (&'static str, fn(T, T) -> Atomic<T>, fn(T, T) -> T);

pub fn every_type(rig: &Rig, pair: &Pair) -> Outcome {
    for_types!([i32, u32, i64, u64, isize, usize, f32, f64]: any_value(rig, pair))?;
    for_types!([i32, u32, i64, u64, isize, usize]: integer(rig, pair))
}

fn any_value<T: AtomicValue + Debug>(rig: &Rig, pair: &Pair) -> Outcome {
    let fetch: Operation<T> = ("fetch", |_, _| Atomic::fetch(), |old, _| old);
    check(rig, pair, &[fetch, ("set", |_, new| Atomic::set(new), |_, new| new)])
}

fn integer<T: AtomicInteger + Debug + From<u8> + std::ops::Not<Output = T>>(
    rig: &Rig,
    pair: &Pair,
) -> Outcome
where
    Sum: Model<T>,
    And: Model<T>,
    Or: Model<T>,
    Xor: Model<T>,
{
    let operations: [Operation<T>; 7] = [
        ("add", |_, value| Atomic::add(value), Sum::APPLY),
        ("increment", |_, _| Atomic::increment(), |old, _| Sum::APPLY(old, T::from(1))),
        ("and", |_, value| Atomic::and(value), And::APPLY),
        ("or", |_, value| Atomic::or(value), Or::APPLY),
        ("xor", |_, value| Atomic::xor(value), Xor::APPLY),
        ("compare_swap that matches", Atomic::compare_swap, |_, new| new),
        ("compare_swap that misses", |old, new| Atomic::compare_swap(!old, new), |old, _| old),
    ];
    check(rig, pair, &operations)
}

/// Each PE has a target, a place for the old value of its peer's, and an operand.
fn check<T: AtomicValue + Debug>(rig: &Rig, pair: &Pair, operations: &[Operation<T>]) -> Outcome {
    let Rig { pe, q, .. } = rig;
    // One kernel serves every way, so they take turns.
    let mut ways = Way::BY_HOST.iter().cycle().skip(size_of::<T>());
    for &(name, make, apply) in operations {
        for (call, &way) in ["atomic", "fetch_atomic"].into_iter().zip(&mut ways) {
            let t = pair.trial::<T>(rig, format!("{call} {name}"), way, (3, InPlace(0)))?;
            let (own, theirs, fetches) = (&t.values, t.source(pair.peer), call != "atomic");
            let (target, old) = (t.dst.element(0)?.at(pair.peer), t.dst.element(1)?);
            let fetched = if fetches { theirs[0] } else { own[1] };
            let (atomic, expected) =
                (make(theirs[0], own[2]), [apply(own[0], theirs[2]), fetched, own[2]]);
            t.expect(Arrival::Barrier, &expected, || match (way, fetches) {
                (Way::Blocking, false) => pe.atomic(target, atomic),
                (Way::Blocking, true) => q.write(old, &[pe.fetch_atomic(target, atomic)?]),
                (_, false) => q.atomic(target, atomic),
                (_, true) => q.fetch_atomic(old, target, atomic),
            })?;
        }
    }
    Ok(())
}

/// All PEs add to one word of PE 0 at once, over whatever links they have, and no addition is lost.
pub fn contended(rig: &Rig) -> Outcome {
    const EACH: u64 = 16;
    let (Rig { pe, q, log, .. }, first, signal) = (rig, PeId::new(0), rig.signal()?);
    let added = if pe.id() == first { EACH * pe.size() as u64 } else { 0 };
    for call in ["atomic add", "fetch_atomic add", "signal Add"] {
        let name = format!("{call} on PE 0, 1 x u64");
        let mut t = Trial::<u64>::new(rig, name, Way::Stream, [1, 1], Aligned)?;
        let add = |value| match call {
            "atomic add" => q.atomic(t.dst.at(first), Atomic::add(value)),
            "fetch_atomic add" => pe.fetch_atomic(t.dst.at(first), Atomic::add(value)).map(drop),
            _ => q.signal(signal, first, Update::Add(value)),
        };
        // The machine may refuse only some PEs, so all try first, once PE 0 has read the last trial.
        pe.barrier_all()?;
        let refusal = add(0).err();
        q.wait()?;
        if pe.all_gather_value(pe.world(), u8::from(refusal.is_some()))?.contains(&1) {
            if let Some(error) = refusal {
                log.record(Finding::of_refusal(pe, error)?);
            }
            continue;
        }
        let [to_word, to_signal] = if call == "signal Add" { [0, added] } else { [added, 0] };
        t.signal = Some(SIGNAL_START + to_signal);
        let model = |dst: &mut [u64]| dst[0] = dst[0].wrapping_add(to_word);
        t.expect_change(Arrival::Barrier, model, || (0..EACH).try_for_each(|_| add(1)))?;
    }
    Ok(())
}
