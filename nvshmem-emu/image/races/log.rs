//! The queue of events from a job's PEs, and the thread of PE 0 that empties it.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use super::checker::Checker;
use super::event::Event;
use super::polls;
use super::text::Text;
use crate::{engine, os, report, settings};

const SLOTS: u64 = 1 << 14;
/// How long a thread sleeps, unless it is woken.
const NAP: Duration = Duration::from_millis(20);
/// How long a checker that does not move is waited for, by a process that is about to end.
const SILENCE: Duration = Duration::from_secs(5);

static CURRENT: AtomicPtr<Log> = AtomicPtr::new(ptr::null_mut());
static TEXTS_SENT: AtomicUsize = AtomicUsize::new(0);

#[repr(C, align(64))]
struct Slot {
    /// The number of the event that it holds, plus one.
    filled: AtomicU64,
    content: UnsafeCell<MaybeUninit<(usize, Event)>>,
}

#[repr(C, align(64))]
struct Count(AtomicU64);

/// In the memory that the PEs share, and valid as zeros.
#[repr(C)]
pub struct Log {
    /// Events are numbered as they are claimed.
    claimed: Count,
    taken: Count,
    /// Up to which event a PE wants a verdict at once, and up to which there has been one.
    wanted: AtomicU64,
    settled: AtomicU64,
    beats: AtomicU64,
    is_open: AtomicBool,
    /// Count the times that the checker has been called for, and has finished a round.
    calls: AtomicU32,
    rounds: AtomicU32,
    slots: [Slot; SLOTS as usize],
}

// SAFETY: `filled` and `taken` hand each slot's content from one thread to the next.
unsafe impl Sync for Log {}

fn current() -> Option<&'static Log> {
    // SAFETY: only `'static` references are ever stored.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

pub fn is_on() -> bool {
    current().is_some()
}

pub fn emit(event: Event) {
    let Some(log) = current() else { return };
    if polls::is_repeat(&event) {
        return;
    }
    let texts = match event {
        Event::Access(access) => [access.site, access.buffer.name],
        Event::AllocateAtOnce(sites) => sites,
        _ => return log.push(event),
    };
    if texts.iter().any(|text| text.0 as usize >= TEXTS_SENT.load(Acquire)) {
        TEXTS_SENT.fetch_max(Text::send_new(|text| log.push_text(text)), Release);
    }
    log.push(event);
}

/// Waits for the verdict on all that has been logged. The checker otherwise holds some back.
pub fn settle() {
    let Some(log) = current() else { return };
    let end = log.claimed.0.load(SeqCst);
    log.wanted.fetch_max(end, SeqCst);
    let mut heard = (log.beats.load(Relaxed), Instant::now());
    log.await_checker(|| {
        if log.beats.load(Relaxed) != heard.0 {
            heard = (log.beats.load(Relaxed), Instant::now());
        }
        log.settled.load(SeqCst) >= end || heard.1.elapsed() >= SILENCE
    });
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_rs_emulator_settle() {
    settle();
}

impl Log {
    /// Starts PE 0's checker, unless it is turned off. That decides for every PE.
    pub fn open(&'static self, pes: usize) {
        const NAME: &str = "NVSHMEM_RS_RACES";
        let deny = match settings::text(NAME).map(|text| text.to_ascii_lowercase()).as_deref() {
            Some("off") => return,
            Some("warn") | None => false,
            Some("deny") => true,
            Some(other) => fail!("{NAME} is {other:?}; it must be deny, warn or off"),
        };
        self.is_open.store(true, SeqCst);
        engine::spawn("nvshmem-races", move || self.check(Checker::new(pes), deny));
    }

    /// Sends this process's events here, once PE 0 has had its chance to open it.
    pub fn join(&'static self) {
        extern "C" fn at_exit() {
            settle();
            current().inspect(|log| log.leave());
        }
        if self.is_open.load(SeqCst) {
            Text::forget_sent();
            TEXTS_SENT.store(0, SeqCst);
            CURRENT.store(ptr::from_ref(self).cast_mut(), Release);
            report::before_failing(settle);
            os::atexit(at_exit);
        }
    }

    pub fn leave(&self) {
        CURRENT.store(ptr::null_mut(), Release);
        if report::PE.load(Relaxed) == 0 {
            self.is_open.store(false, SeqCst);
        }
    }

    fn push_text(&self, text: &str) {
        let mut bytes = [0; 96];
        let mut pieces = text.as_bytes().chunks_exact(bytes.len());
        let rest = pieces.remainder();
        for piece in pieces.by_ref().chain([rest]) {
            bytes[..piece.len()].copy_from_slice(piece);
            self.push(Event::Text { len: piece.len() as u8, bytes });
        }
    }

    fn push(&self, event: Event) {
        let number = self.claimed.0.fetch_add(1, SeqCst);
        if !self.await_checker(|| number < self.taken.0.load(Acquire) + SLOTS) {
            return;
        }
        let slot = &self.slots[(number % SLOTS) as usize];
        // SAFETY: the slot's last event has been taken, and no other thread has this number.
        unsafe { (*slot.content.get()).write((report::PE.load(Relaxed) as usize, event)) };
        slot.filled.store(number + 1, Release);
        if number.is_multiple_of(SLOTS / 4) {
            self.call_checker();
        }
    }

    fn call_checker(&self) {
        self.calls.fetch_add(1, SeqCst);
        os::futex_wake_all(&self.calls);
    }

    /// Sleeps until `done`, or returns false once there is no checker.
    fn await_checker(&self, mut done: impl FnMut() -> bool) -> bool {
        loop {
            let rounds = self.rounds.load(SeqCst);
            if done() {
                return true;
            } else if !self.is_open.load(SeqCst) {
                return false;
            }
            self.call_checker();
            os::futex_wait(&self.rounds, rounds, Some(NAP));
        }
    }

    fn check(&self, mut checker: Checker, deny: bool) {
        let mut next = 0;
        while self.is_open.load(SeqCst) {
            let (first, calls, wanted) = (next, self.calls.load(SeqCst), self.wanted.load(SeqCst));
            while next < first + SLOTS / 4 {
                let slot = &self.slots[(next % SLOTS) as usize];
                if slot.filled.load(Acquire) != next + 1 {
                    break;
                }
                // SAFETY: it has been written, and stays until `taken` has passed it.
                let (pe, event) = unsafe { (*slot.content.get()).assume_init() };
                checker.take(next, pe, event);
                next += 1;
            }
            self.taken.0.store(next, Release);
            let settles = (self.settled.load(SeqCst) + 1..=next).contains(&wanted);
            checker.advance(settles, || _ = self.beats.fetch_add(1, Relaxed));

            let reports = checker.reports();
            reports.iter().for_each(|text| report::say_of_job(format_args!("{text}")));
            if deny && !reports.is_empty() {
                report::say_of_job(format_args!(
                    "a race fails the job, since NVSHMEM_RS_RACES is deny (NVSHMEM_RS_SEED={})",
                    settings::seed()
                ));
                os::exit();
            }
            if settles {
                self.settled.store(next, SeqCst);
            }
            if next == first && !settles {
                os::futex_wait(&self.calls, calls, Some(NAP));
            } else {
                self.rounds.fetch_add(1, SeqCst);
                os::futex_wake_all(&self.rounds);
            }
        }
    }
}
