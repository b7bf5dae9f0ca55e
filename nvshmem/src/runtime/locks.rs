//! The lock round each C call, and the one that gives collectives their order.

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError, Weak};

use super::group::Group;
use super::lane::Lane;
use super::ledger::{Ledger, Room};
use super::mailbox::Mailbox;
use super::{Runtime, Watch};
use crate::error::{Error, Result};

static LIBRARY: Mutex<()> = Mutex::new(());

/// Counts the takings of that lock, and is 0 while it is lent to foreign code.
static TICKET: AtomicU64 = AtomicU64::new(0);

/// What a thread that waits for one of these locks is said to wait for.
pub(super) const CONTENDED: &str = "another thread of this PE to leave its call";

thread_local! {
    /// Whether this thread has lent both locks to foreign code.
    static LENT: Cell<bool> = const { Cell::new(false) };
}

/// Locks a mutex whose data a panic cannot leave half changed.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Locks a mutex that may be held for long, so that waiting for it is reported.
#[inline]
pub(crate) fn lock_watched<'a, T>(
    mutex: &'a Mutex<T>,
    call: &'static str,
) -> Result<MutexGuard<'a, T>> {
    #[cold]
    fn contended<'a, T>(mutex: &'a Mutex<T>, call: &'static str) -> Result<MutexGuard<'a, T>> {
        if LENT.get() {
            return Err(Error::Reentered { call });
        }
        let _watch = Watch::on(call, CONTENDED);
        Ok(lock(mutex))
    }
    match mutex.try_lock() {
        Ok(guard) => Ok(guard),
        Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => contended(mutex, call),
    }
}

/// Takes the library's lock whether or not a job is running.
#[inline]
pub(crate) fn library_lock(call: &'static str) -> Result<MutexGuard<'static, ()>> {
    let guard = lock_watched(&LIBRARY, call)?;
    TICKET.store(TICKET.load(Relaxed) + 1, Relaxed);
    Ok(guard)
}

/// A number that stays the same for as long as one of this crate's calls holds the library's lock.
pub(super) fn library_holder() -> Option<u64> {
    let held = matches!(LIBRARY.try_lock(), Err(TryLockError::WouldBlock));
    Some(TICKET.load(Relaxed)).filter(|&ticket| held && ticket != 0)
}

/// A team that this crate made and has not destroyed.
#[derive(Debug)]
pub(crate) struct OwnedTeam {
    pub raw: i32,
    pub group: Arc<Group>,
    /// The slots that the library spent on teams of its own for this one.
    pub extra_slots: usize,
    /// Dead once every handle has been dropped.
    pub handle: Weak<dyn Any + Send + Sync>,
}

/// What only collective calls touch.
#[derive(Debug)]
pub(crate) struct Collectives {
    pub mailbox: Mailbox,
    /// Where constructors fill memory and wait for earlier collectives.
    pub lane: Lane,
    pub ledger: Ledger,
    pub room: Room,
    /// In the order of their making.
    pub teams: Vec<OwnedTeam>,
    /// Why this PE can no longer take part.
    pub out_of_step: Option<String>,
}

/// This thread's turn to make a collective call.
#[derive(Debug)]
pub(crate) struct Turn<'a> {
    pub runtime: &'a Runtime,
    pub call: &'static str,
    pub state: MutexGuard<'a, Collectives>,
}

impl Runtime {
    #[inline]
    pub fn turn(&self, call: &'static str) -> Result<Turn<'_>> {
        let state = lock_watched(&self.collectives, call)?;
        self.check_running(call)?;
        match &state.out_of_step {
            None => Ok(Turn { runtime: self, call, state }),
            Some(cause) => Err(Error::OutOfStep { call, cause: cause.clone() }),
        }
    }

    /// Binds the context and takes the turn, for a call that has no stream.
    pub fn begin(&self, call: &'static str) -> Result<Turn<'_>> {
        self.bind(call)?;
        self.turn(call)
    }

    /// Ends this PE's collectives, after one that it gave up waiting for.
    pub fn fall_out_of_step(&self, cause: &Error) {
        lock(&self.collectives).out_of_step.get_or_insert_with(|| cause.to_string());
    }
}

impl Turn<'_> {
    /// Passes on the outcome of a step that the other PEs count on. A failure ends this PE's
    /// collectives.
    pub fn in_step<T>(&mut self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| self.state.out_of_step = Some(error.to_string()))
    }

    /// Blocks until this PE's earlier collectives have finished, as the library's blocking
    /// collectives need.
    pub fn finish_collectives(&mut self) -> Result<()> {
        let outcome = self.runtime.finish_collectives(self.call, &self.state.lane);
        self.in_step(outcome)
    }

    /// Makes one blocking C call that every member has agreed to make.
    pub fn together<R>(&self, c_call: impl FnOnce() -> R) -> Result<R> {
        let _library = library_lock(self.call)?;
        let _watch = Watch::on(self.call, "the other PEs, inside the library");
        // It waits for a stream, and exits if a capture that this crate has not seen forbids that.
        let _relaxed = super::driver::Relaxed::new();
        Ok(c_call())
    }
}

/// Both locks, lent to foreign code on this thread.
#[derive(Debug)]
pub(crate) struct Exclusive {
    _library: MutexGuard<'static, ()>,
    _turn: Turn<'static>,
}

impl Exclusive {
    pub fn new(turn: Turn<'static>) -> Result<Self> {
        let library = turn.runtime.library(turn.call)?;
        LENT.set(true);
        turn.runtime.lent.store(true, Relaxed);
        TICKET.store(0, Relaxed);
        Ok(Self { _library: library, _turn: turn })
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        LENT.set(false);
    }
}
