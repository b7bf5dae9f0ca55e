//! The lock round each call of the C library.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, TryLockError};

use super::mutex::lock;
use super::watchdog::{CONTENDED, QuickCall, Watch};
use crate::error::{Error, Result};
use crate::machine::Release;

static LIBRARY: Mutex<()> = Mutex::new(());

thread_local! {
    /// Whether this thread has lent the locks to foreign code.
    static LENT: Cell<bool> = const { Cell::new(false) };
}

/// Refuses a call that could take its own lock, but not the library's.
pub(crate) fn refuse_if_lent(call: &'static str) -> Result<()> {
    if LENT.get() { Err(Error::Reentered { call }) } else { Ok(()) }
}

/// Locks a mutex that may be held for long, so that waiting for it is reported.
#[inline]
pub(crate) fn lock_watched<'a, T>(
    mutex: &'a Mutex<T>,
    call: &'static str,
) -> Result<MutexGuard<'a, T>> {
    #[cold]
    fn contended<'a, T>(mutex: &'a Mutex<T>, call: &'static str) -> Result<MutexGuard<'a, T>> {
        refuse_if_lent(call)?;
        let _watch = Watch::on(call, CONTENDED);
        Ok(lock(mutex))
    }
    match mutex.try_lock() {
        Ok(guard) => Ok(guard),
        Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => contended(mutex, call),
    }
}

/// The right to call the library, or to launch a kernel that does.
pub(crate) struct LibraryLock {
    // Ends before the mutex opens, so that there is never more than one.
    watched: QuickCall,
    guard: MutexGuard<'static, ()>,
}

/// Takes the library's lock whether or not a job is running.
#[inline]
pub(crate) fn library_lock(call: &'static str) -> Result<LibraryLock> {
    let guard = lock_watched(&LIBRARY, call)?;
    Ok(LibraryLock { watched: QuickCall::begin(), guard })
}

/// The lock in the hands of foreign code on this thread, which may keep it for any time.
#[derive(Debug)]
pub(super) struct LentLock {
    _guard: MutexGuard<'static, ()>,
}

impl LibraryLock {
    pub(super) fn lend(self) -> LentLock {
        drop(self.watched);
        LENT.set(true);
        LentLock { _guard: self.guard }
    }
}

impl Drop for LentLock {
    fn drop(&mut self) {
        LENT.set(false);
    }
}

/// The release of the host library that is loaded.
pub(crate) fn library_version() -> Release {
    let (mut major, mut minor, mut patch) = (0, 0, 0);
    // SAFETY: the call only writes three constants, so it needs neither a job nor the lock.
    unsafe { nvshmem_sys::nvshmemx_vendor_get_version_info(&mut major, &mut minor, &mut patch) };
    [major, minor, patch]
}
