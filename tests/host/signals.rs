//! Signals, and waits on a stream. These checks run in the jobs of [`crate::transfers`].

use std::error::Error;
use std::fmt::Debug;
use std::time::Duration;

use nvshmem::Compare::{self, Eq, Ge, Gt, Le, Lt, Ne};
use nvshmem::{Outcome, Pe, Queue, Update, WaitValue};

use crate::support::{Way, assert_same, everyone, meet, nobody, pattern};

/// Each comparison with 5: the nearest value that fails it, and the nearest that passes.
const COMPARISONS: [(Compare, u8, u8); 6] =
    [(Eq, 6, 5), (Ne, 5, 4), (Gt, 5, 6), (Ge, 4, 5), (Lt, 5, 4), (Le, 6, 5)];

/// Checks that the stream is held on every PE.
pub fn assert_held(pe: &Pe, q: &Queue) -> Outcome {
    refused!(q.wait_for(Duration::from_millis(4)), Timeout, "wait");
    Ok(meet(pe)?)
}

pub fn are_set_added_to_and_fetched(pe: &Pe) -> Outcome {
    let (q, signals) = (pe.on(pe.stream())?, pe.signals(4)?);
    let (me, previous) = (pe.id().index() as u64, pe.previous().index() as u64);
    let largest = i64::MAX as u64;
    q.signal(signals.get(0)?, pe.next(), Update::Set(99))?;
    q.signal(signals.get(0)?, pe.next(), Update::Set(largest - me))?;
    pe.signal(signals.get(1)?, pe.next(), Update::Set(1 + me))?;
    for peer in everyone(pe) {
        q.signal(signals.get(2)?, peer, Update::Add(1 << 32))?;
        pe.signal(signals.get(2)?, peer, Update::Add(1))?;
    }
    q.barrier_all()?;
    q.wait_signal(signals.get(0)?, Ge, largest - previous)?;
    q.wait()?;
    let sum = pe.size() as u64 * ((1 << 32) + 1);
    for (i, expected) in [largest - previous, 1 + previous, sum, 0].into_iter().enumerate() {
        assert_eq!(pe.fetch_signal(signals.get(i)?)?, expected, "signal {i}");
    }

    let (signal, data) = (signals.get(3)?, pe.from_slice(&[me, 0])?);
    for (round, way) in (1..).zip(&Way::queued(&q)) {
        let (dst, src) = (data.element(1)?.at(pe.next()), data.element(0)?);
        queued!(way, put_signal(dst, src, signal, Update::Set(10 * round)))?;
        q.wait_signal(signal, Eq, 10 * round)?;
        assert_eq!(q.to_vec(&data)?, [me, previous], "{way:?}");
        q.write(&data, &[me, !0])?;
        pe.barrier_all()?;
    }
    Ok(())
}

/// A network carries additions even to a PE that this GPU maps, but not stores.
pub fn updates_keep_their_order(pe: &Pe) -> Outcome {
    let (q, signals) = (pe.on(pe.stream())?, pe.signals(2)?);
    let (own, theirs) = (signals.get(0)?, signals.get(1)?);
    let mut batch = pe.batch();
    batch.signal(own, pe.id(), Update::Add(1))?;
    for round in 1..=20 {
        q.signal(own, pe.id(), Update::Add(1))?;
        q.run_once(&batch)?;
        q.signal(own, pe.id(), Update::Set(0))?;
        q.quiet()?;
        q.wait()?;
        pe.signal(own, pe.id(), Update::Add(round))?;
        assert_eq!(pe.fetch_signal(own)?, round);

        pe.signal(theirs, pe.next(), Update::Add(1))?;
        meet(pe)?;
        assert!(pe.fetch_signal(theirs)? >= round, "a blocking update has landed on return");
    }
    Ok(())
}

/// On one GPU such a put is a kernel whose blocks count each other. The lengths and alignments are
/// at the edges of one block and of the largest grid, and two streams send at once.
pub fn come_after_the_whole_of_their_put(pe: &Pe) -> Outcome {
    const LARGEST: usize = 4 << 20;
    let shapes = [(0, 16 << 10), (0, (16 << 10) + 1), (1, 99_999), (0, LARGEST), (0, LARGEST + 1)];
    let new_queue = || Ok::<_, Box<dyn Error>>(pe.on(&pe.context().new_stream()?)?);
    let (senders, receiver) = ([new_queue()?, new_queue()?], pe.on(pe.stream())?);
    let [mine, theirs] = [pe.id(), pe.previous()].map(|who| pattern::<u8>(who, LARGEST + 256));
    let (outbox, seen) = (pe.from_slice(&mine)?, pe.zeros::<u8>(mine.len())?);
    let (inboxes, signals) = ([pe.zeros(mine.len())?, pe.zeros(mine.len())?], pe.signals(2)?);
    for (round, (skew, len)) in (1..).zip(shapes) {
        let start = 16 * round as usize + skew;
        let sends = [(pe.next(), Update::Set(round)), (pe.id(), Update::Add(1))];
        for (i, (to, update)) in sends.into_iter().enumerate() {
            let (dst, src) = (inboxes[i].slice(..len)?, outbox.slice(start..start + len)?);
            senders[i].put_signal(dst.at(to), src, signals.get(i)?, update)?;
        }
        for (i, sent) in [&theirs, &mine].into_iter().enumerate() {
            receiver.wait_signal(signals.get(i)?, Eq, round)?;
            receiver.get(seen.slice(..len)?, inboxes[i].slice(..len)?.at(pe.id()))?;
            let seen = receiver.to_vec(seen.slice(..len)?)?;
            assert_same(&seen, &sent[start..][..len], format_args!("{len} bytes on stream {i}"));
        }
        meet(pe)?;
    }
    Ok(())
}

pub fn waits_hold_the_stream_until_each_comparison_is_true(pe: &Pe) -> Outcome {
    let (q, signals) = (pe.on(pe.stream())?, pe.signals(1)?);
    let signal = signals.get(0)?;
    for (compare, failing, passing) in COMPARISONS {
        pe.signal(signal, pe.id(), Update::Set(failing.into()))?;
        q.wait_signal(signal, compare, 5)?;
        assert_held(pe, &q)?;
        pe.signal(signal, pe.next(), Update::Set(passing.into()))?;
        q.wait()?;
    }
    Ok(())
}

/// The host would never reach the signal if a call waited for the stream.
pub fn calls_behind_a_wait_do_not_block_the_host(pe: &Pe) -> Outcome {
    let (q, signals) = (pe.on(pe.stream())?, pe.signals(1)?);
    let (mine, inbox) = (pe.from_slice(&[7u16])?, pe.zeros::<u16>(3)?);
    q.wait_signal(signals.get(0)?, Eq, 1)?;
    q.put_value(inbox.element(0)?.at(pe.next()), 5)?;
    q.put(inbox.element(1)?.at(pe.next()), &mine)?;
    q.get(inbox.element(2)?, mine.at(pe.next()))?;
    assert_held(pe, &q)?;
    pe.signal(signals.get(0)?, pe.next(), Update::Set(1))?;
    q.barrier_all()?;
    assert_eq!(q.to_vec(&inbox)?, [5, 7, 7]);
    Ok(())
}

pub fn typed_waits_watch_one_element_or_all(pe: &Pe) -> Outcome {
    // The signed types straddle zero and the unsigned ones their top bit, so the sign must count.
    typed(pe, |n| i16::from(n) - 5)?;
    typed(pe, |n| u16::from(n) + (1 << 15) - 5)?;
    typed(pe, |n| i32::from(n) - 5)?;
    typed(pe, |n| u32::from(n) + (1 << 31) - 5)?;
    typed(pe, |n| i64::from(n) - 5)?;
    typed(pe, |n| u64::from(n) + (1 << 63) - 5)?;
    typed(pe, |n| isize::from(n) - 5)?;
    typed(pe, |n| usize::from(n) + (1 << 63) - 5)
}

fn typed<T: WaitValue + Debug>(pe: &Pe, value: fn(u8) -> T) -> Outcome {
    // More than a warp takes at once.
    const LAST: usize = 40;
    let (q, watched) = (pe.on(pe.stream())?, pe.zeros::<T>(LAST + 1)?);
    let spread = |others: [u8; 2], last| -> Vec<T> {
        others.into_iter().cycle().take(LAST).chain([last]).map(value).collect()
    };
    let bounds = pe.from_slice(&spread([15, 25], 5))?;
    for (round, (compare, failing, passing)) in COMPARISONS.into_iter().enumerate() {
        // The forms take turns, so that each meets every comparison with some type.
        let form = (round + size_of::<T>().ilog2() as usize) % 3;
        let others = [[failing; 2], [passing; 2], [passing + 10, passing + 20]][form];
        q.write(&watched, &spread(others, failing))?;
        match form {
            0 => q.wait_until(watched.element(LAST)?, compare, value(5))?,
            1 => q.wait_until(&watched, compare, value(5))?,
            _ => q.wait_until_each(&watched, compare, &bounds)?,
        }
        assert_held(pe, &q)?;
        pe.put_value(watched.element(LAST)?.at(pe.next()), value(passing))?;
        q.wait()?;
    }
    q.wait_until(watched.slice(..0)?, Eq, value(0))?;
    Ok(q.wait()?)
}

pub fn bad_arguments_change_nothing(pe: &Pe) -> Outcome {
    let (q, signals, words) = (pe.on(pe.stream())?, pe.signals(1)?, pe.zeros::<u32>(5)?);
    let signal = signals.get(0)?;
    refused!(q.signal(signal, nobody(pe), Update::Add(1)), NoSuchPe);
    refused!(pe.signal(signal, nobody(pe), Update::Set(1)), NoSuchPe);
    refused!(q.signal(signal, pe.next(), Update::Set(1 << 63)), SignalTooLarge, "2^63");
    refused!(pe.signal(signal, pe.next(), Update::Add(u64::MAX)), SignalTooLarge);
    refused!(q.wait_signal(signal, Ge, 1 << 63), SignalTooLarge);
    refused!(q.wait_until_each(words.slice(..3)?, Ne, words.slice(3..)?), LengthMismatch);
    q.barrier_all()?;
    q.wait()?;
    assert_eq!(pe.fetch_signal(signal)?, 0);
    Ok(())
}
