//! Atomics from the host, which in the library are stubs that return 0. These checks run in the
//! jobs of [`crate::transfers`].

use nvshmem::{Atomic, AtomicInteger, AtomicValue, Outcome, Pe, PeId};

use crate::support::{Operator, Sample, assert_same, last, nobody, pattern};

/// Operations, each with the value that it leaves.
type Script<T> = Vec<(Atomic<T>, T)>;

/// Plays the script on the next PE in each of the four forms, on elements that have neighbours.
fn play<T: AtomicValue + Sample>(pe: &Pe, script: impl Fn(PeId) -> Script<T>) -> Outcome {
    let (q, mine) = (pe.on(pe.stream())?, script(pe.id()));
    let (cells, olds) = (pe.zeros::<T>(9)?, pe.zeros::<T>(mine.len())?);
    let cell = |form: usize| cells.element(2 * form + 1).map(|cell| cell.at(pe.next()));
    let mut before = vec![T::zeroed()];
    for (i, &(operation, after)) in mine.iter().enumerate() {
        assert_eq!(pe.fetch_atomic(cell(0)?, operation)?, before[i], "{operation:?}");
        pe.atomic(cell(1)?, operation)?;
        assert_eq!(pe.get_value(cell(1)?)?, after, "{operation:?}");
        q.fetch_atomic(olds.element(i)?, cell(2)?, operation)?;
        q.atomic(cell(3)?, operation)?;
        before.push(after);
    }
    q.sync_all()?;
    assert_same(&q.to_vec(&olds)?, &before[..mine.len()], "the fetched values");
    let (_, end) = script(pe.previous())[mine.len() - 1];
    let expected: Vec<_> = (0..9).map(|i| if i % 2 == 1 { end } else { T::zeroed() }).collect();
    assert_same(&q.to_vec(&cells)?, &expected, "the final values");
    Ok(())
}

pub fn every_operation_on_every_integer(pe: &Pe) -> Outcome {
    fn check<T: AtomicInteger + Sample>(pe: &Pe, one: T, max: T) -> Outcome {
        play(pe, |who| {
            let v = pattern::<T>(who, 7);
            let mut script = vec![
                (Atomic::set(max), max),
                (Atomic::increment(), max.combine(Operator::Sum, one)),
                (Atomic::set(v[0]), v[0]),
                (Atomic::fetch(), v[0]),
                (Atomic::compare_swap(v[1], v[2]), v[0]),
                (Atomic::compare_swap(v[0], v[2]), v[2]),
            ];
            for (operation, operator, operand) in [
                (Atomic::add(v[3]), Operator::Sum, v[3]),
                (Atomic::and(v[4]), Operator::And, v[4]),
                (Atomic::or(v[5]), Operator::Or, v[5]),
                (Atomic::xor(v[6]), Operator::Xor, v[6]),
            ] {
                script.push((operation, script[script.len() - 1].1.combine(operator, operand)));
            }
            script
        })
    }
    check(pe, 1, i32::MAX)?;
    check(pe, 1, u32::MAX)?;
    check(pe, 1, i64::MAX)?;
    check(pe, 1, u64::MAX)?;
    check(pe, 1, isize::MAX)?;
    check(pe, 1, usize::MAX)
}

pub fn floats_are_fetched_swapped_and_added(pe: &Pe) -> Outcome {
    fn script<T: AtomicValue + From<f32>>(who: PeId) -> Script<T> {
        let (a, b) = (T::from(-0.1), T::from(who.index() as f32 + 0.25));
        let added = (Atomic::add_float(T::from(-2.0)), T::from(who.index() as f32 - 1.75));
        vec![(Atomic::set(a), a), (Atomic::fetch(), a), (Atomic::set(b), b), added]
    }
    play(pe, script::<f32>)?;
    play(pe, script::<f64>)?;

    let (q, total) = (pe.on(pe.stream())?, pe.zeros::<f64>(1)?);
    (0..8).try_for_each(|_| q.atomic(total.at(last(pe)), Atomic::add_float(0.5)))?;
    q.barrier_all()?;
    q.wait()?;
    assert_eq!(pe.get_value(total.at(last(pe)))?, 4.0 * pe.size() as f64);
    Ok(())
}

pub fn contended_updates_are_not_lost(pe: &Pe) -> Outcome {
    const EACH: usize = 16;
    let (q, words, drawn) = (pe.on(pe.stream())?, pe.zeros::<usize>(2)?, pe.zeros(EACH)?);
    let (counter, lock) = (words.element(0)?.at(last(pe)), words.element(1)?.at(last(pe)));
    let mut tickets = [0; 2 * EACH];
    for (i, ticket) in tickets[..EACH].iter_mut().enumerate() {
        q.fetch_atomic(drawn.element(i)?, counter, Atomic::increment())?;
        *ticket = pe.fetch_atomic(counter, Atomic::increment())?;
    }
    tickets[EACH..].copy_from_slice(&q.to_vec(&drawn)?);
    let mut all = pe.all_gather_value(pe.world(), tickets)?.concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..2 * EACH * pe.size()), "each ticket is drawn once");

    let owner = pe.fetch_atomic(lock, Atomic::compare_swap(0, 1 + pe.id().index()))?;
    let seen = pe.all_gather_value(pe.world(), owner)?;
    let winner = pe.get_value(lock)?;
    assert!((1..).zip(&seen).all(|(id, &owner)| owner == if id == winner { 0 } else { winner }));
    Ok(())
}

pub fn bad_arguments_change_nothing(pe: &Pe) -> Outcome {
    let (q, words, one) = (pe.on(pe.stream())?, pe.zeros::<u32>(2)?, Atomic::increment());
    let (word, none) = (words.element(0)?, words.slice(2..)?);
    refused!(q.atomic(word.at(nobody(pe)), one), NoSuchPe);
    refused!(pe.fetch_atomic(word.at(nobody(pe)), one), NoSuchPe);
    refused!(pe.atomic(words.at(pe.next()), one), LengthMismatch { expected: 1, found: 2 });
    refused!(q.atomic(none.at(pe.next()), one), LengthMismatch { found: 0 });
    refused!(q.fetch_atomic(none, word.at(pe.next()), one), LengthMismatch { found: 0 });
    q.barrier_all()?;
    assert_eq!(q.to_vec(&words)?, [0, 0]);
    Ok(())
}
