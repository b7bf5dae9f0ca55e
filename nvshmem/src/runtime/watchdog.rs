//! Reports calls that stay blocked, from a thread of its own, since they may be stuck inside C.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nvshmem_launch::{Context, note, warn};

use super::mutex::lock;
use super::settings::Settings;
use crate::error::{Result, refused_by_system};

/// What a thread that waits for one of the crate's locks is said to wait for.
pub(super) const CONTENDED: &str = "another thread of this PE to leave its call";

/// What a blocked call waits for. It is put into words only when it is reported.
#[derive(Clone)]
pub(crate) enum Awaited {
    Fixed(&'static str),
    Changing(Arc<dyn fmt::Display + Send + Sync>),
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(text) => f.write_str(text),
            Self::Changing(subject) => subject.fmt(f),
        }
    }
}

struct Entry {
    id: u64,
    call: &'static str,
    awaited: Awaited,
    /// When the watchdog first saw the call, so that the call itself need not read the clock.
    seen: Option<Instant>,
    reports: u32,
}

struct Board {
    entries: Vec<Entry>,
    next_id: u64,
    pe: usize,
    warn_after: Duration,
    abort: bool,
    is_patrolled: bool,
}

static BOARD: Mutex<Board> = Mutex::new(Board {
    entries: Vec::new(),
    next_id: 0,
    pe: 0,
    warn_after: Duration::MAX,
    abort: false,
    is_patrolled: false,
});
static CONFIGURED: Condvar = Condvar::new();

/// Sets the rules for this process, and starts the thread if it is not running.
pub(crate) fn configure(pe: usize, settings: &Settings) -> Result<()> {
    let mut board = lock(&BOARD);
    (board.pe, board.warn_after, board.abort) =
        (pe, settings.warn_after, settings.abort_when_blocked);
    CONFIGURED.notify_one();
    if !board.is_patrolled {
        let thread = std::thread::Builder::new().name("nvshmem-watchdog".into());
        thread.spawn(patrol).cannot("start a thread").map_err(refused_by_system)?;
        board.is_patrolled = true;
    }
    Ok(())
}

/// Counts the starts and the ends of quick calls, and so is odd during one.
static QUICK_CALLS: AtomicU64 = AtomicU64::new(0);

/// A call that only queues work, of which there is one at a time. It is too quick to enter itself
/// on the board, but the driver blocks it when its stream holds too much.
pub(super) struct QuickCall(());

impl QuickCall {
    #[inline]
    pub fn begin() -> Self {
        QUICK_CALLS.store(QUICK_CALLS.load(Relaxed) + 1, Relaxed);
        Self(())
    }
}

impl Drop for QuickCall {
    #[inline]
    fn drop(&mut self) {
        QUICK_CALLS.store(QUICK_CALLS.load(Relaxed) + 1, Relaxed);
    }
}

/// Puts a quick call on the board once two samples have found it.
#[derive(Default)]
struct QuickCallSampler {
    holder: Option<u64>,
    watch: Option<Watch>,
}

impl QuickCallSampler {
    fn sample(&mut self) {
        let holder = Some(QUICK_CALLS.load(Relaxed)).filter(|count| count % 2 == 1);
        let explains = |e: &Entry| !matches!(e.awaited, Awaited::Fixed(CONTENDED));
        if holder.is_none() || holder != self.holder {
            *self = Self { holder, watch: None };
        } else if self.watch.is_none() && !lock(&BOARD).entries.iter().any(explains) {
            let awaited =
                "the driver to take more work: its stream is full behind a wait for a peer";
            self.watch = Some(Watch::on("Queue", awaited));
        }
    }
}

fn patrol() {
    let mut sampler = QuickCallSampler::default();
    loop {
        sampler.sample();
        let board = lock(&BOARD);
        let tick = (board.warn_after / 8).clamp(Duration::from_millis(10), Duration::from_secs(1));
        let (mut board, _) =
            CONFIGURED.wait_timeout(board, tick).unwrap_or_else(PoisonError::into_inner);
        let (pe, warn_after, abort) = (board.pe, board.warn_after, board.abort);
        let mut due = Vec::new();
        for entry in &mut board.entries {
            let waited = entry.seen.get_or_insert_with(Instant::now).elapsed();
            // Each report of one call comes after twice the time of the one before.
            if waited >= warn_after.max(tick).saturating_mul(1 << entry.reports.min(31)) {
                entry.reports += 1;
                due.push((entry.call, entry.awaited.clone(), waited.as_secs_f64()));
            }
        }
        drop(board);
        for (call, awaited, waited) in &due {
            let text = format!("PE {pe} has waited {waited:.1} s in `{call}` for {awaited}");
            // Last words must not be left in a logger's buffer.
            if abort { note(text) } else { warn(text) }
        }
        if let Some((call, awaited, waited)) = due.first().filter(|_| abort) {
            // Our own launcher can stop a PE safely even while its kernels run.
            if let Some(member) = nvshmem_launch::Member::connected() {
                member.fail(
                    1,
                    format!("gave up after {waited:.1} s in `{call}`, waiting for {awaited}"),
                );
            }
            // SAFETY: always sound. Exit handlers are skipped because they would wait for the GPU.
            unsafe { libc::_exit(1) };
        }
    }
}

/// The calls that threads of this process are blocked in, and what each waits for.
pub(crate) fn blocked_in() -> Option<String> {
    let calls: Vec<_> = lock(&BOARD).entries.iter().map(|e| (e.call, e.awaited.clone())).collect();
    let described =
        calls.iter().map(|(call, awaited)| format!("in `{call}`, waiting for {awaited}"));
    Some(described.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
}

/// Keeps a call under watch until it is dropped.
#[must_use]
pub(crate) struct Watch(u64);

impl Watch {
    pub fn new(call: &'static str, awaited: Awaited) -> Self {
        let mut board = lock(&BOARD);
        board.next_id += 1;
        let id = board.next_id;
        board.entries.push(Entry { id, call, awaited, seen: None, reports: 0 });
        Self(id)
    }

    /// Watches a call whose cause of delay is known beforehand.
    pub fn on(call: &'static str, awaited: &'static str) -> Self {
        Self::new(call, Awaited::Fixed(awaited))
    }

    /// Says more exactly what the call waits for.
    pub fn refine(&self, awaited: String) {
        if let Some(entry) = lock(&BOARD).entries.iter_mut().find(|entry| entry.id == self.0) {
            entry.awaited = Awaited::Changing(Arc::new(awaited));
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        lock(&BOARD).entries.retain(|entry| entry.id != self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_keeps_the_library_locked_comes_under_watch() {
        let mut sampler = QuickCallSampler::default();
        let mut sample_twice = || {
            sampler.sample();
            sampler.sample();
            blocked_in()
        };
        let library = crate::runtime::library_lock("put").unwrap();
        assert!(sample_twice().unwrap().contains("its stream is full"));
        drop(library);
        assert_eq!(sample_twice(), None);
    }
}
