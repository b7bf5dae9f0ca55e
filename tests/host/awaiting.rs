//! Waiting on the host: by blocking, and as a future.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use nvshmem::{Compare, Config, Outcome, Pe, Update};

use crate::support::{A_WHILE, delay, eventually, last, pattern, unchecked};

chapter! {
    pes = [2], on_two_nodes = [2], config = unchecked;
    the_host_blocks_until_data_has_come,
    a_task_is_woken_once,
    a_future_times_out_and_may_be_dropped,
}

/// Counts how often it is woken.
struct Task(Thread, AtomicUsize);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.1.fetch_add(1, Relaxed);
        self.0.unpark();
    }
}

/// The outcome, and the number of wakes.
fn block_on<F: IntoFuture<IntoFuture: Send>>(future: F) -> (F::Output, usize) {
    let task = Arc::new(Task(thread::current(), 0.into()));
    let (waker, mut future) = (Waker::from(task.clone()), pin!(future.into_future()));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return (outcome, task.1.load(Relaxed)),
            Poll::Pending => thread::park(),
        }
    }
}

fn the_host_blocks_until_data_has_come(pe: &Pe) -> Outcome {
    let (inbox, flags, signals) = (pe.zeros::<u32>(9)?, pe.zeros::<i16>(2)?, pe.signals(1)?);
    let (expected, there) = (pe.from_slice(&[3, -4])?, inbox.at(pe.next()).slice(2..)?);
    assert_eq!((there.len(), there.is_empty(), there.pe()), (7, false, pe.next()));
    refused!(there.slice(..8), OutOfBounds);

    delay(pe, last(pe));
    pe.put_signal(there, &pattern::<u32>(pe.id(), 7), signals.get(0)?, Update::Set(5))?;
    pe.wait_signal(signals.get(0)?, Compare::Eq, 5)?;
    let mut found = [0; 7];
    pe.get(&mut found, inbox.at(pe.id()).slice(2..)?)?;
    assert_eq!(found[..], pattern::<u32>(pe.previous(), 7));

    for (index, value) in [(0, 3), (1, -4)] {
        delay(pe, last(pe));
        pe.put_value(flags.element(index)?.at(pe.next()), value)?;
        match index {
            0 => pe.wait_until(flags.element(0)?, Compare::Gt, 2)?,
            _ => pe.wait_until_each(&flags, Compare::Eq, &expected)?,
        }
        assert_eq!(pe.get_value(flags.element(index)?.at(pe.id()))?, value);
    }
    Ok(())
}

fn a_task_is_woken_once(pe: &Pe) -> Outcome {
    let (q, signals) = (pe.on(pe.stream())?, pe.signals(1)?);
    let signal = signals.get(0)?;
    q.wait_signal(signal, Compare::Eq, 1)?;
    let completion = q.completion()?;
    let (outcome, wakes) = thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(3 * A_WHILE);
            pe.signal(signal, pe.id(), Update::Set(1)).unwrap();
        });
        block_on(completion)
    });
    assert!(outcome.is_ok() && wakes <= 1, "{outcome:?} after {wakes} wakes");
    Ok(block_on(q.completion()?).0?)
}

fn a_future_times_out_and_may_be_dropped(pe: &Pe) -> Outcome {
    let (q, signals) = (pe.on(pe.stream())?, pe.signals(1)?);
    q.wait_signal(signals.get(0)?, Compare::Eq, 1)?;
    refused!(block_on(q.completion()?.within(A_WHILE)).0, Timeout, "`wait_signal` at");

    let is_watched = || {
        let mut tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        tasks.any(|it| {
            std::fs::read(it.path().join("comm")).is_ok_and(|it| it == b"nvshmem-await\n")
        })
    };
    let mut future = Box::pin(q.completion()?.into_future());
    assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    eventually(|| Ok(is_watched()))?;
    drop(future);
    eventually(|| Ok(!is_watched()))?;
    Ok(q.cancel_waits()?)
}

fn impatient() -> Config {
    unchecked().timeout(Duration::from_millis(500))
}

#[nvshmem::test(pes = 1, config = impatient)]
fn a_blocking_wait_gives_up_and_leaves_nothing_behind(pe: &Pe) -> Outcome {
    let signals = pe.signals(1)?;
    refused!(pe.wait_signal(signals.get(0)?, Compare::Ge, 7), Timeout, "to be Ge 7");
    Ok(pe.reclaim().map(drop)?)
}
