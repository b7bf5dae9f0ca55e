//! Waits whose awaited value the device counts, so that a graph can replay them.

use std::sync::Arc;

use nvshmem_device::Compare;

use super::Queue;
use crate::error::{Error, Result};
use crate::memory::{Allocation, Signal};
use crate::runtime::StreamCall;
use crate::runtime::queued_wait::{Expected, IntegerKind, QueuedWait};
use crate::shim::BLOCK_THREADS;
use crate::shim::abi::{Step, UNMAPPED};

/// Queues a step whose count and signal lie in `memory`.
///
/// # Safety
/// Its addresses are what [`Step`] asks for, in memory that the call has admitted.
#[inline]
pub(crate) unsafe fn step(
    call: &StreamCall<'_>,
    memory: &Arc<Allocation>,
    step: Step,
) -> Result<()> {
    // SAFETY: the caller's promise is the same.
    unsafe { step_between(call, [memory; 2], step) }
}

#[inline]
unsafe fn step_between(
    call: &StreamCall<'_>,
    [signal, count]: [&Arc<Allocation>; 2],
    step: Step,
) -> Result<()> {
    let shims = &call.runtime.shims;
    let (blocks, threads) = match step.bytes == 0 || step.sends == 1 && step.offset == UNMAPPED {
        true => (1, 1),
        false => (shims.blocks_for(step.bytes.div_ceil(64) as usize), BLOCK_THREADS),
    };
    call.before_waiting(None)?;
    // SAFETY: the caller vouches for the addresses.
    call.library().and_then(|_library| unsafe {
        shims.step.launch(&call.stream.cuda, blocks, threads, &step)
    })?;
    if step.own != 0 {
        call.stream.waits.note_wait(QueuedWait {
            call: call.name,
            site: call.site,
            address: step.own,
            len: 1,
            integer: IntegerKind { bytes: 8, signed: false },
            compare: Compare::Ge,
            against: Expected::Each(step.count, Arc::downgrade(&count.uses)),
            memory: Arc::downgrade(&signal.uses),
            graph: call.capture.as_ref().map(Arc::downgrade),
        });
    }
    Ok(())
}

impl Queue {
    /// Makes the stream add 1 to this PE's `count`, and wait until its `signal` has reached that.
    ///
    /// Each call so waits for one more `Update::Add(1)`, in every replay of a graph too, where
    /// [`wait_signal`](Self::wait_signal) would wait for the same value again. Nothing keeps the sender
    /// from overwriting its data meanwhile; a [`Channel`](crate::Channel) does.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let (q, signals) = (pe.on(pe.stream())?, pe.signals(2)?);
    /// let (arrived, count) = (signals.get(0)?, signals.get(1)?);
    /// for _ in 0..3 {
    ///     q.signal(arrived, pe.next(), nvshmem::Update::Add(1))?;
    ///     q.wait_next(arrived, count)?;
    /// }
    /// q.wait()?;
    /// assert_eq!(pe.fetch_signal(count)?, 3);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::Overlap`] if the two are one signal, [`Error::NeedsMps`].
    #[track_caller]
    pub fn wait_next(&self, signal: Signal<'_>, count: Signal<'_>) -> Result<()> {
        let (call, owners) = (self.call("wait_next")?, [signal.0.owner, count.0.owner]);
        call.runtime.machine.require_mps(call.name)?;
        owners.iter().try_for_each(|owner| owner.admit(&call))?;
        let (own, count) = (signal.0.address(), count.0.address());
        if own == count {
            return Err(Error::Overlap { call: call.name, remedy: "Count in a signal of its own" });
        }
        // SAFETY: both are live signals, and the step has no other part.
        unsafe { step_between(&call, owners, Step { own, count, ..Step::default() }) }
    }
}
