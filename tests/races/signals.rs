//! Signals, waits and locks that say less than their programs take them to.

use nvshmem::Compare::Ge;
use nvshmem::Update::{Add, Set};
use nvshmem::{Atomic, Outcome, Queue};

use crate::scene::{A, B, C, Case, Scene};

pub const CASES: &[Case] = &[
    signal_overtakes_put,
    signal_covers_one_put,
    fence_orders_one_pe,
    chunks_share_a_counter,
    senders_share_a_counter,
    inbox_is_overwritten,
    wrong_signal_is_awaited,
    polling_stops_early,
    wait_meets_a_wide_put,
    news_is_passed_on_early,
    lock_is_released_early,
];

fn signal_overtakes_put(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.put_nbi(s.part(0).at(B), s.part(1))?; // race signal_overtakes_put: `fence`
        s.mend(Queue::fence)?;
        s.q.signal(s.signal(0), B, Set(1))?;
    }
    if s.is(B) {
        s.q.wait_signal(s.signal(0), Ge, 1)?;
        s.q.to_vec(s.part(0))?; // race signal_overtakes_put
    }

    Ok(())
}

fn signal_covers_one_put(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.put_nbi(s.part(0).at(B), s.part(2))?; // race signal_covers_one_put: `fence`
        s.mend(Queue::fence)?;
        s.q.put_signal_nbi(s.part(1).at(B), s.part(2), s.signal(0), Set(1))?;
    }
    if s.is(B) {
        s.q.wait_signal(s.signal(0), Ge, 1)?;
        s.q.to_vec(s.part(1))?;
        s.q.to_vec(s.part(0))?; // race signal_covers_one_put
    }

    Ok(())
}

fn fence_orders_one_pe(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.put_nbi(s.part(0).at(B), s.part(1))?; // race fence_orders_one_pe: `quiet`
        s.q.fence()?;
        s.mend(Queue::quiet)?;
        s.q.signal(s.signal(0), C, Set(1))?;
    }
    if s.is(C) {
        s.q.wait_signal(s.signal(0), Ge, 1)?;
        s.q.get(s.part(1), s.part(0).at(B))?; // race fence_orders_one_pe
    }

    Ok(())
}

fn chunks_share_a_counter(s: &Scene) -> Outcome {
    let (counter, from) = (s.signal(0), s.part(2));
    for chunk in 0..2 {
        if s.is(A) {
            s.q.put_signal_nbi(s.part(chunk).at(B), from, counter, Add(1))?; // race chunks_share_a_counter: share a signal
            s.mend(Queue::fence)?;
        }
        if s.is(B) {
            s.q.wait_signal(counter, Ge, 1 + chunk as u64)?;
            s.q.to_vec(s.part(chunk))?; // race chunks_share_a_counter
        }
    }
    Ok(())
}

fn senders_share_a_counter(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.put_signal(s.part(0).at(B), s.part(2), s.signal(0), Add(1))?; // race senders_share_a_counter: a signal
    }
    if s.is(C) {
        s.q.put_signal(s.part(1).at(B), s.part(2), s.signal(0), Add(1))?;
    }
    if s.is(B) {
        s.q.wait_signal(s.signal(0), Ge, 1 + u64::from(s.mended))?;
        s.q.to_vec(s.part(0))?; // race senders_share_a_counter
    }

    Ok(())
}

/// The sender cannot know that the receiver has read the step before.
fn inbox_is_overwritten(s: &Scene) -> Outcome {
    let (inbox, filled, freed) = (s.part(0), s.signal(0), s.signal(1));
    for step in 0..2 {
        if s.is(A) {
            s.mend(|q| q.wait_signal(freed, Ge, step))?;
            s.q.put_signal(inbox.at(B), s.part(1), filled, Add(1))?; // race inbox_is_overwritten: a signal
        }
        if s.is(B) {
            s.q.wait_signal(filled, Ge, step + 1)?;
            s.q.to_vec(inbox)?; // race inbox_is_overwritten
            s.q.signal(freed, A, Add(1))?;
        }
    }
    Ok(())
}

fn wrong_signal_is_awaited(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.signal(s.signal(0), B, Set(1))?;
        s.q.put_signal(s.part(0).at(B), s.part(1), s.signal(1), Set(1))?; // race wrong_signal_is_awaited: a signal
    }
    if s.is(B) {
        s.q.wait_signal(s.signal(s.mended.into()), Ge, 1)?;
        s.q.to_vec(s.part(0))?; // race wrong_signal_is_awaited
    }

    Ok(())
}

fn polling_stops_early(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.signal(s.signal(0), B, Set(1))?;
        s.q.wait_signal(s.signal(1), Ge, 1)?;
        s.q.put_signal(s.part(0).at(B), s.part(1), s.signal(0), Set(2))?; // race polling_stops_early: a signal
    }
    if s.is(B) {
        while s.pe.fetch_signal(s.signal(0))? < 1 {}
        s.pe.signal(s.signal(1), A, Set(1))?;
        while s.mended && s.pe.fetch_signal(s.signal(0))? < 2 {}
        s.q.to_vec(s.part(0))?; // race polling_stops_early
    }

    Ok(())
}

/// A put of several words may arrive in parts.
fn wait_meets_a_wide_put(s: &Scene) -> Outcome {
    if s.is(A) && s.mended {
        s.q.put_value(s.word().at(B), 1)?;
    } else if s.is(A) {
        s.pe.put(s.part(0).at(B), &[1; 4])?; // race wait_meets_a_wide_put: atomics for both
    }
    if s.is(B) {
        s.q.wait_until(s.word(), Ge, 1)?; // race wait_meets_a_wide_put
    }

    Ok(())
}

fn news_is_passed_on_early(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.put(s.part(0).at(C), s.part(1))?; // race news_is_passed_on_early: a signal
        s.q.signal(s.signal(0), B, Set(1))?;
    }
    if s.is(B) {
        s.mend(|q| q.wait_signal(s.signal(0), Ge, 1))?;
        s.q.signal(s.signal(0), C, Set(1))?;
    }
    if s.is(C) {
        s.q.wait_signal(s.signal(0), Ge, 1)?;
        s.q.to_vec(s.part(0))?; // race news_is_passed_on_early
    }

    Ok(())
}

fn lock_is_released_early(s: &Scene) -> Outcome {
    let (lock, mut taken) = (s.word().at(A), s.is(A));
    while !taken {
        taken = s.pe.fetch_atomic(lock, Atomic::compare_swap(0, 1))? == 0;
    }
    if !s.is(A) {
        s.q.put_nbi(s.part(1).at(A), s.part(2))?; // race lock_is_released_early: `quiet`
        s.mend(Queue::quiet)?;
        s.q.wait()?;
        s.pe.atomic(lock, Atomic::set(0))?;
    }
    Ok(())
}
