//! Ends this process's PE.

use std::sync::atomic::Ordering::SeqCst;

use nvshmem_device::PeId;
use nvshmem_sys as sys;

use super::process::{self, Refusal};
use crate::error::{Result, check};
use crate::pe::Pe;
use crate::runtime::agreement::Tally;
use crate::runtime::{CollectiveCall, library_lock, lock, lock_watched};

impl Pe {
    /// Waits for this PE's GPU work and ends the job. After [`attach`](crate::attach) it only
    /// detaches, and leaves the library to the code that started it.
    ///
    /// **Collective** over all PEs. Every later operation fails with
    /// [`Error::NotRunning`](crate::Error::NotRunning). If any PE still holds a buffer or a captured
    /// graph, the heap stays mapped until the process exits, so that cudarc can still read it; no PE
    /// can then start another job.
    ///
    /// # Errors
    /// [`Error::Mismatch`](crate::Error::Mismatch) if another PE is in another collective call, in
    /// which case the job goes on, or if queued collectives have differed; [`Error::Timeout`](crate::Error::Timeout).
    #[doc(alias("nvshmem_finalize", "nvshmemx_hostlib_finalize", "detach"))]
    #[track_caller]
    pub fn finalize(self) -> Result<()> {
        let runtime = self.runtime;
        let mut call = CollectiveCall::begin(runtime, "finalize")?;
        call.agree_outside_captures(&runtime.world, ((), &""))?;
        // It finds collectives that never end while the others can still be asked why.
        call.finish_earlier()?;

        // Under the lock, so that no other thread is between its check and its C call.
        let library = library_lock(call.name)?;
        runtime.running.store(false, SeqCst);
        drop(library);
        let outcome = close(&mut call);
        runtime.sequences.all().for_each(|sequence| sequence.order.clear());
        runtime.streams.destroy_private();
        process::release(match outcome {
            Ok(holder) => holder.map(Refusal::StillMapped),
            Err(_) => Some(Refusal::Abandoned),
        });
        outcome.map(drop)
    }

    /// Leaves the job without waiting for anyone, as after an error. The other PEs are not told, so
    /// exit with a failure next, and let the launcher stop them.
    ///
    /// Every later operation fails with [`Error::NotRunning`](crate::Error::NotRunning), and the
    /// heap stays mapped.
    #[doc(alias = "nvshmem_global_exit")]
    pub fn abandon(self) {
        // Nothing is freed, so a call that another thread has begun can run to its end.
        if self.runtime.running.swap(false, SeqCst) {
            process::release(Some(Refusal::Abandoned));
        }
    }
}

/// Releases everything, unless a handle on some PE still needs it. Returns such a PE.
fn close(call: &mut CollectiveCall) -> Result<Option<PeId>> {
    let runtime = call.runtime;
    // Other threads' calls in the sequences of duplicates end first, and no more begin.
    for sequence in runtime.sequences.duplicates() {
        drop(lock_watched(&sequence.agreements, call.name)?);
    }
    let drained = runtime.drain(call.name);
    // A borrowed tensor may be the last holder of a buffer.
    #[cfg(feature = "dlpack")]
    let drained = drained.and_then(|()| match crate::memory::dlpack::return_finished(runtime) {
        true => runtime.drain(call.name),
        false => Ok(()),
    });
    let held = if runtime.heap_users.any() { runtime.id().index() as u64 + 1 } else { 0 };
    let ((), tally) = call.confirm(&runtime.world, drained, Tally::of([held]))?;
    // The library's barrier also completes what is still crossing the network.
    // SAFETY: every PE is here, with its streams idle.
    call.together(|| unsafe { sys::nvshmem_barrier_all() })?;
    super::trace::finish(call)?;
    runtime.retired.release_last(call.name)?;
    let modules = std::mem::take(&mut *lock(&runtime.modules));
    for module in modules {
        // SAFETY: the module is registered, so its owner keeps it loaded.
        let status = call.together(|| unsafe { sys::nvshmemx_cumodule_finalize(module as _) })?;
        check("nvshmemx_cumodule_finalize", status)?;
    }
    if let Some(holder) = tally.greatest[0].checked_sub(1) {
        return Ok(Some(PeId::new(holder as usize)));
    }

    // Users' memory must leave the heap, and a library that lives on must get its own back.
    if runtime.settings.attached || call.state.ledger.adopted_bytes > 0 {
        crate::memory::free_drained(call)?;
        crate::team::destroy_all(call)?;
    }
    let mailbox = &call.agreements.mailbox;
    let scratch = lock(&runtime.areas.scratch);
    // SAFETY: every PE is here, the GPU is idle, and no handle can reach the library any more.
    call.together(|| unsafe {
        sys::nvshmem_free(runtime.areas.base as _);
        sys::nvshmem_free(mailbox.slots as _);
        runtime.shims.unload()?;
        mailbox.close()?;
        runtime
            .sequences
            .duplicates()
            .try_for_each(|sequence| lock(&sequence.agreements).mailbox.close())?;
        scratch.word.free()?;
        sys::static_state::detach();
        sys::nvshmemx_hostlib_finalize();
        Ok(None)
    })?
}
