//! Jobs that run for a long time, with a stream that waits for requests.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use nvshmem::{Buffer, Compare, Config, Outcome, Pe, Queue, Signals, Sum, Update};

use crate::graphs::capture;
use crate::support::{A_WHILE, assert_same, pattern, settle_at, unchecked};

chapter! {
    pes = [2], on_two_nodes = [2], config = small_heap;
    memory_comes_back_past_a_standing_wait,
    memory_behind_a_wait_stays,
    memory_that_may_be_behind_a_wait_names_it,
    every_kind_of_wait_is_cancelled,
    a_cancellation_spares_what_has_passed,
    a_blocked_thread_hears_of_a_cancellation,
    graphs_leave_nothing_behind,
}

const MIB: usize = 1 << 20;

fn small_heap() -> Config {
    unchecked().heap_size(16 * MIB)
}

/// A queue on a stream of its own, which waits for a signal that nobody sends.
fn listener(pe: &Pe) -> nvshmem::Result<(Queue, Signals)> {
    let (q, request) = (pe.on(&pe.context().new_stream()?)?, pe.signals(1)?);
    q.wait_signal(request.get(0)?, Compare::Ge, 1)?;
    Ok((q, request))
}

fn memory_comes_back_past_a_standing_wait(pe: &Pe) -> Outcome {
    let (q, team) = (pe.on(pe.stream())?, pe.world().split_2d(1)?);
    let ((listener, request), earlier) = (listener(pe)?, pe.zeros::<u8>(8 * MIB)?);
    // This one is used on the listener's stream, but before the wait that stands.
    pe.signal(request.get(0)?, pe.id(), Update::Set(1))?;
    assert_eq!(listener.to_vec(earlier.slice(..1)?)?, [0]);
    listener.wait_signal(request.get(0)?, Compare::Ge, 2)?;
    drop((earlier, team));

    for round in 0..12 {
        let buffer = pe.zeros::<u32>(MIB + MIB / 4)?;
        let (first, second) = (buffer.element(0)?, buffer.element(1)?);
        match round % 4 {
            0 => {}
            1 => q.all_reduce(pe.world(), Sum, first, first)?,
            2 => q.run(&pe.batch().put(first.at(pe.next()), second)?.prepare()?)?,
            _ => {
                let passing = pe.on(&pe.context().new_stream()?)?;
                passing.put(first.at(pe.next()), second)?;
                passing.wait()?;
            }
        }
    }
    // Freeing holds a barrier, which must follow this one.
    q.barrier_all()?;
    assert_eq!(pe.reclaim()?.live_allocations, 1);
    refused!(listener.wait_for(Duration::ZERO), Timeout, "`wait_signal`");
    Ok(listener.cancel_waits()?)
}

fn memory_behind_a_wait_stays(pe: &Pe) -> Outcome {
    let (inbox, values) = (pe.zeros::<u32>(400)?, pattern::<u32>(pe.id(), 100));
    let part = |i: usize| inbox.slice(100 * i..100 * (i + 1)).map(|part| part.at(pe.next()));
    let ((q, request), source) = (listener(pe)?, || pe.from_slice(&values));
    q.put(part(0)?, &source()?)?;
    q.run(&pe.batch().put(part(1)?, &source()?)?.prepare()?)?;
    q.run_once(pe.batch().put(part(2)?, &source()?)?)?;
    // A stream that is destroyed still does its work.
    let (gone, after) = (pe.context().new_stream()?, q.stream().record_event(None)?);
    gone.wait(&after)?;
    pe.on(&gone)?.put(part(3)?, &source()?)?;
    let done = gone.record_event(None)?;
    drop(gone);

    let over_freed_ones = (0..6).map(|_| pe.zeros::<u32>(100)).collect::<Result<Vec<_>, _>>()?;
    pe.signal(request.get(0)?, pe.id(), Update::Set(1))?;
    done.synchronize()?;
    q.barrier_all()?;
    assert_same(&q.to_vec(&inbox)?, &pattern(pe.previous(), 100).repeat(4), "the puts");
    drop(over_freed_ones);
    Ok(())
}

/// A kernel on any stream could have been given the address.
fn memory_that_may_be_behind_a_wait_names_it(pe: &Pe) -> Outcome {
    type Exposure = fn(&Pe, &Buffer<u8>) -> Outcome;
    let exposures: [Exposure; 4] = [
        |_, buffer| {
            assert!(!buffer.as_raw().is_null());
            Ok(())
        },
        |_, buffer| {
            assert_eq!(buffer.slice(1..3)?.span().len(), 2);
            Ok(())
        },
        |pe, buffer| Ok(pe.stream().clone_dtoh(&buffer.slice(..1)?).map(drop)?),
        |pe, buffer| {
            let q = pe.on(pe.stream())?;
            Ok(capture(&q, || Ok(q.put_value(buffer.element(0)?.at(pe.id()), 1)?))?.launch()?)
        },
    ];
    for expose in exposures {
        let ((listener, request), buffer) = (listener(pe)?, pe.zeros::<u8>(9 * MIB)?);
        expose(pe, &buffer)?;
        drop(buffer);
        let wait = concat!("has queued `wait_signal` at ", file!());
        crate::support::eventually(|| match pe.zeros::<u8>(9 * MIB) {
            Err(error @ nvshmem::Error::OutOfMemory { .. }) => Ok(error.to_string().contains(wait)),
            other => panic!("{other:?}"),
        })?;
        listener.cancel_waits()?;
        drop(request);
        settle_at(pe, 0)?;
    }
    Ok(())
}

fn every_kind_of_wait_is_cancelled(pe: &Pe) -> Outcome {
    let (q, signals, done) = (pe.on(pe.stream())?, pe.signals(2)?, pe.zeros::<u8>(1)?);
    let (words, shorts) = (pe.from_slice(&[0i32, 5, 0])?, pe.zeros::<u16>(2)?);
    let (wide, limits) = (pe.zeros::<i64>(1)?, pe.from_slice(&[1u16, 40_000])?);
    let (untouched, signal) = (signals.get(0)?, signals.get(1)?);
    let graph = capture(&q, || Ok(q.wait_until(&wide, Compare::Le, -7)?))?;
    q.wait()?;

    q.wait_signal(untouched, Compare::Le, 3)?;
    for (compare, value) in [(Compare::Eq, 2), (Compare::Eq, 1), (Compare::Ne, 1), (Compare::Gt, 8)]
    {
        q.wait_signal(signal, compare, value)?;
    }
    q.wait_until(&words, Compare::Lt, -1)?;
    q.wait_until_each(&shorts, Compare::Ge, &limits)?;
    graph.launch()?;
    q.put_value(done.at(pe.id()), 1)?;
    drop((words, shorts, limits));
    refused!(q.wait_for(Duration::from_millis(1)), Timeout);

    q.cancel_waits()?;
    assert_eq!((pe.get_value(done.at(pe.id()))?, pe.fetch_signal(untouched)?), (1, 0));
    // An idle stream is left as it is, whatever it once waited for.
    pe.signal(signal, pe.id(), Update::Set(0))?;
    q.cancel_waits()?;
    assert_eq!(pe.fetch_signal(signal)?, 0);
    Ok(q.wait()?)
}

fn a_cancellation_spares_what_has_passed(pe: &Pe) -> Outcome {
    let (q, words) = (pe.on(pe.stream())?, pe.from_slice(&[1u32, 0, 0])?);
    q.wait_until(words.element(0)?, Compare::Eq, 1)?;
    q.completion()?.wait()?;
    for cancelled in 1..3 {
        pe.put(words.at(pe.id()), &[0; 3])?;
        q.wait_until(words.element(cancelled)?, Compare::Eq, 1)?;
        // Holds the stream for longer than one turn of the cancellation.
        q.wait_until(words.element(cancelled)?, Compare::Eq, 2)?;
        q.cancel_waits()?;
        let found = q.to_vec(&words)?;
        assert!((0..3).all(|it| (found[it] != 0) == (it == cancelled)), "{found:?}");
    }
    Ok(())
}

fn a_blocked_thread_hears_of_a_cancellation(pe: &Pe) -> Outcome {
    let (q, request) = listener(pe)?;
    thread::scope(|scope| {
        // A thread that has not blocked yet hears nothing, and so waits for the next request.
        let server = scope.spawn(|| {
            (2..).try_for_each(|next| {
                q.wait()?;
                q.wait_signal(request.get(0)?, Compare::Ge, next)
            })
        });
        while !server.is_finished() {
            thread::sleep(A_WHILE);
            q.cancel_waits()?;
        }
        refused!(server.join().unwrap(), Cancelled { call: "wait" });
        Ok(())
    })
}

/// The bytes that this program's Rust code has allocated, without the driver's or the emulator's.
static ALLOCATED: AtomicIsize = AtomicIsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it is the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size() as isize, Relaxed);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        ALLOCATED.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

fn graphs_leave_nothing_behind(pe: &Pe) -> Outcome {
    const GRAPHS: isize = 200;
    let (q, word) = (pe.on(pe.stream())?, pe.zeros::<u32>(1)?);
    let run = |count: isize| -> Result<isize, Box<dyn std::error::Error>> {
        for _ in 0..count {
            let step = || Ok(q.barrier_all().and_then(|()| q.wait_until(&word, Compare::Eq, 0))?);
            capture(&q, step)?.launch()?;
            q.wait()?;
        }
        Ok(ALLOCATED.load(Relaxed))
    };
    // The driver lets go of a graph in its own time, so one round may end with a backlog.
    let totals =
        [20, GRAPHS, GRAPHS, GRAPHS].map(run).into_iter().collect::<Result<Vec<_>, _>>()?;
    let is_flat = totals.windows(2).any(|pair| pair[1] - pair[0] < 40 * GRAPHS);
    assert!(is_flat, "{totals:?} bytes after each {GRAPHS} graphs");
    Ok(())
}

/// Start-up is under the same limit, so it cannot be very short.
fn impatient() -> Config {
    unchecked().timeout(Duration::from_secs(3))
}

#[nvshmem::test(pes = 1, config = impatient)]
fn a_job_shuts_down_after_a_time_out(pe: &Pe) -> Outcome {
    let (q, request) = listener(pe)?;
    assert!(!pe.zeros::<u8>(1)?.as_raw().is_null());
    let address = format!("{:p}", request.as_raw());
    refused!(pe.reclaim(), Timeout { call: "reclaim" }, "`wait_signal`", address, "cancel_waits");
    q.cancel_waits()?;
    assert_eq!(pe.reclaim()?.freed_bytes, 512);
    Ok(())
}
