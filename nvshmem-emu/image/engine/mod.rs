//! Runs queued work, as late as it can.
//!
//! A task is a future in a lane, and does not start until it is due. It falls due when a thread
//! waits for it, when such a thread can get no further without it or a peer, or after `LAG`. The
//! waiting thread polls the tasks itself, and a background thread does so when nobody waits. There
//! are no wakers: a task that is pending is polled again when the process's bell rings.

mod bell;
pub mod census;
pub mod delay;
pub mod threads;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Context, Poll, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

pub use bell::Bell;
use bell::Ticket;
use census::Census;
use threads::Waiting;

use crate::caller::Caller;
use crate::os::lock;

pub type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// How long work that nobody waits for lies untouched, at least.
const LAG: Duration = Duration::from_millis(3);
/// How long a query may sleep for its answer to change, so that a polling loop does not spin.
pub const PATIENCE: Duration = Duration::from_millis(1);

/// The lanes that have unfinished tasks.
static BUSY: Mutex<Vec<Arc<Lane>>> = Mutex::new(Vec::new());
/// Held while tasks are polled.
static POLLING: Mutex<()> = Mutex::new(());
/// Held by the thread that will poll next, so that a long kernel keeps no thread from its turn.
static NEXT_TO_POLL: Mutex<()> = Mutex::new(());
/// The earliest time that a pending task waits for.
static ALARM: Mutex<Option<Instant>> = Mutex::new(None);
/// Set when a task falls due.
static HURRIED: AtomicBool = AtomicBool::new(false);
/// Set by each new task, and cleared by the background thread.
static FRESH: AtomicBool = AtomicBool::new(false);
/// Whether the background thread must be woken to notice a new task.
static DOZING: AtomicBool = AtomicBool::new(false);
static BACKGROUND: LazyLock<Thread> = LazyLock::new(|| spawn("nvshmem-emu", background));

/// Tasks that run one after another.
#[derive(Default)]
pub struct Lane {
    /// The context whose synchronisation waits for this lane, or 0.
    pub context: usize,
    /// Whether it takes turns with the context's legacy stream.
    pub blocking: bool,
    tasks: Mutex<VecDeque<Task>>,
    submitted: AtomicU64,
    due: AtomicU64,
    finished: AtomicU64,
    transfers: AtomicU64,
}

impl Lane {
    pub fn new(context: usize, blocking: bool) -> Arc<Self> {
        Arc::new(Self { context, blocking, ..Self::default() })
    }

    pub fn push(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let mut busy = lock(&BUSY);
        lock(&self.tasks).push_back(Box::pin(task));
        self.submitted.fetch_add(1, SeqCst);
        if !busy.iter().any(|lane| Arc::ptr_eq(lane, self)) {
            busy.push(Arc::clone(self));
        }
        drop(busy);
        FRESH.store(true, SeqCst);
        let background = &*BACKGROUND;
        if DOZING.swap(false, SeqCst) {
            background.unpark();
            Bell::ours().ring();
        }
    }

    /// The point after all that has been pushed.
    pub fn end(self: &Arc<Self>) -> Mark {
        Mark(Arc::clone(self), self.submitted.load(SeqCst))
    }

    /// Runs due tasks until one is pending, and says whether any finished.
    fn advance(&self) -> bool {
        let before = self.finished.load(SeqCst);
        while self.finished.load(SeqCst) < self.due.load(SeqCst) {
            let mut task = lock(&self.tasks).pop_front().expect("a due task is queued");
            if !delay::counting(&self.transfers, || poll(&mut task)) {
                lock(&self.tasks).push_front(task);
                break;
            }
            drop(task);
            self.finished.fetch_add(1, SeqCst);
        }
        self.finished.load(SeqCst) > before
    }
}

/// A point in a lane.
#[derive(Clone)]
pub struct Mark(Arc<Lane>, u64);

impl Mark {
    pub fn is_reached(&self) -> bool {
        self.0.finished.load(SeqCst) >= self.1
    }

    /// Makes all before it due, and says whether that is news.
    fn hurry(&self) -> bool {
        let news = self.0.due.fetch_max(self.1, SeqCst) < self.1;
        if news {
            HURRIED.store(true, SeqCst);
        }
        news
    }

    /// Waits for it within a task.
    pub async fn reached(self) {
        self.hurry();
        until(|| self.is_reached()).await;
    }
}

/// The ends of the unfinished lanes that `wanted` picks.
pub fn ends(wanted: impl Fn(&Lane) -> bool) -> Vec<Mark> {
    lock(&BUSY).iter().filter(|lane| wanted(lane)).map(Lane::end).collect()
}

/// Polls once, and says whether the task has finished.
pub fn poll(task: &mut Task) -> bool {
    task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

/// Waits within a task for a condition. Whoever makes it true must ring the bell.
pub async fn until(mut condition: impl FnMut() -> bool) {
    poll_fn(|_| if condition() { Poll::Ready(()) } else { Poll::Pending }).await;
}

/// Like `until`, but no longer than to `deadline`.
pub async fn until_or(deadline: Instant, mut condition: impl FnMut() -> bool) {
    until(|| {
        let done = condition() || Instant::now() >= deadline;
        if !done {
            poll_again_at(deadline);
        }
        done
    })
    .await;
}

/// Has the running task polled again by then, even if the bell stays silent.
pub fn poll_again_at(time: Instant) {
    census::restless();
    look_again_at(time);
}

/// The same, for a task that is stuck unless something has changed that rings no bell.
pub fn look_again_at(time: Instant) {
    let mut alarm = lock(&ALARM);
    *alarm = earlier(*alarm, Some(time));
}

/// Blocks this thread until the marks are reached.
pub fn finish(marks: &[Mark]) {
    drive(marks, None);
}

/// Says whether the marks are reached, after a short try.
pub fn query(marks: &[Mark]) -> bool {
    drive(marks, Some(Instant::now() + PATIENCE))
}

/// Blocks this thread on a task that belongs to no stream.
pub fn block_on(task: impl Future<Output = ()> + Send + 'static) {
    let lane = Lane::new(0, false);
    lane.push(Caller::current().owns(task));
    finish(&[lane.end()]);
}

/// Runs all work as far as it goes, and asks what is left what it waits for.
pub fn census() -> Census {
    hurry(&ends(|_| true));
    run_due();
    census::take(|| _ = run_due())
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Thread {
    match thread::Builder::new().name(name.into()).spawn(work) {
        Ok(handle) => handle.thread().clone(),
        Err(error) => fail!("cannot start a thread: {error}"),
    }
}

fn drive(marks: &[Mark], deadline: Option<Instant>) -> bool {
    let reached = || marks.iter().all(Mark::is_reached);
    let _waiting = Waiting::for_marks(if deadline.is_none() { marks } else { &[] });
    hurry(marks);
    while !reached() {
        let ticket = Ticket::take();
        let alarm = run_due();
        // A peer may be waiting for any of this process's work before it does its part.
        let at_work = alarm.is_some_and(|alarm| alarm <= Instant::now());
        if reached() || !at_work && hurry(&ends(|_| true)) {
            continue;
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return false;
        }
        ticket.sleep(earlier(alarm, deadline));
    }
    true
}

fn hurry(marks: &[Mark]) -> bool {
    marks.iter().filter(|mark| mark.hurry()).count() > 0
}

/// Runs all that is due and can run, or a slice of it, and returns when to try again if the bell stays silent.
fn run_due() -> Option<Instant> {
    let next = lock(&NEXT_TO_POLL);
    let _polling = lock(&POLLING);
    drop(next);
    let mut any_finished = false;
    loop {
        *lock(&ALARM) = None;
        HURRIED.store(false, SeqCst);
        let lanes = lock(&BUSY).clone();
        let finished = lanes.iter().filter(|lane| lane.advance()).count() > 0;
        any_finished |= finished;
        lock(&BUSY).retain(|lane| !lock(&lane.tasks).is_empty());
        let at_work = lock(&ALARM).is_some_and(|alarm| alarm <= Instant::now());
        if at_work || !finished && !HURRIED.load(SeqCst) {
            break;
        }
    }
    if any_finished {
        Bell::ours().ring();
    }
    *lock(&ALARM)
}

fn background() {
    loop {
        if FRESH.swap(false, SeqCst) {
            let marks = ends(|_| true);
            thread::sleep(LAG);
            hurry(&marks);
            run_due();
            continue;
        }
        let ticket = Ticket::take();
        let alarm = run_due();
        DOZING.store(true, SeqCst);
        if !FRESH.load(SeqCst) {
            let idle = lock(&BUSY).is_empty();
            if idle { thread::park() } else { ticket.sleep(alarm) }
        }
        DOZING.store(false, SeqCst);
    }
}

fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}
