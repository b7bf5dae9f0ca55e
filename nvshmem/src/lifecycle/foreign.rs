//! Sharing the library with C or C++ code in the same process.

use super::bootstrap::Bootstrap;
use super::start::{Context, start};
use crate::config::Config;
use crate::error::Result;
use crate::pe::Pe;
use crate::runtime::{CollectiveCall, Exclusive};
use crate::team::Team;

/// Joins a library that other code in this process has started, checking that it runs as PE `rank`
/// of `size`. [`Pe::finalize`] detaches again, and the library ends when both sides have finalized.
///
/// **Collective** over all PEs. The library has already read its options, so `config` must repeat
/// any that the other code set by other means than the environment.
///
/// # Safety
/// - The library was started in `context`, and no other thread calls it during this call.
/// - Until the PE is finalized, other code calls the library only while no call of this crate is
///   under way, which [`Pe::lock`] ensures.
/// - Its collectives, allocation included, have finished on the GPU before this crate's next begins.
/// - It frees no buffer and destroys no team that this crate made or still wraps.
///
/// # Errors
/// [`Error::StartUp`](crate::Error::StartUp) if the library is not running, or has another rank or
/// size.
pub unsafe fn attach(
    context: &impl Context,
    rank: usize,
    size: usize,
    config: &Config,
) -> Result<Pe> {
    start(context, rank, size, Bootstrap::Attach, config)
}

/// While it lives, only this thread calls the library, and it may do so directly. See [`Pe::lock`].
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let guard = pe.lock()?;
/// // SAFETY: the library is running, and no other thread is in it.
/// assert_eq!(unsafe { nvshmem_sys::nvshmem_n_pes() } as usize, pe.size());
/// drop(guard);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Debug)]
#[must_use = "the library is locked only while the guard lives"]
pub struct LibraryGuard {
    _locks: Exclusive,
}

impl Pe {
    /// Keeps this crate out of the library, so that this thread can call it through C++ or
    /// `nvshmem-sys`.
    ///
    /// It first waits for this PE's queued collectives, and makes the PE's context current. Let any
    /// collective that you queue finish before dropping the guard. Meanwhile, other threads' calls
    /// to this crate wait, and this thread's fail with [`Error::Reentered`](crate::Error::Reentered).
    ///
    /// # Errors
    /// [`Error::NotRunning`](crate::Error::NotRunning), [`Error::Timeout`](crate::Error::Timeout).
    #[track_caller]
    pub fn lock(&self) -> Result<LibraryGuard> {
        let mut call = CollectiveCall::begin(self.runtime, "lock")?;
        self.runtime.streams.refuse_any_capture(call.name)?;
        call.finish_earlier()?;
        call.state.free.forget();
        Ok(LibraryGuard { _locks: call.lend()? })
    }
}

impl Team {
    /// Wraps a team that other code owns, or returns `None` for `NVSHMEM_TEAM_INVALID`. It is never
    /// destroyed from here, and its collectives are always the library's.
    ///
    /// Every member must use such a wrapper for the same calls.
    ///
    /// # Safety
    /// `raw` is invalid, or a team of `pe`'s job that outlives this handle and its GPU work.
    ///
    /// # Errors
    /// [`Error::NotRunning`](crate::Error::NotRunning).
    pub unsafe fn from_raw(pe: &Pe, raw: i32) -> Result<Option<Self>> {
        // SAFETY: the caller vouches for the team.
        (raw >= 0).then(|| unsafe { Self::foreign(pe.runtime, raw) }).transpose()
    }
}
