//! Blocks the host until a peer has written.

use nvshmem_device::Compare;

use super::cancel::cancel;
use super::wait::{self, WaitValue};
use crate::error::{Error, Result};
use crate::memory::{Resident, Signal, View};
use crate::pe::Pe;
use crate::runtime::StreamCall;

#[cfg(doc)]
use crate::{Config, Queue};

#[allow(clippy::missing_errors_doc, reason = "the block's heading gives them")]
/// # Blocking waits
///
/// Each can fail with [`Error::NeedsMps`], and after [`Config::timeout`] with [`Error::Timeout`]. The wait
/// is then cancelled as by [`Queue::cancel_waits`], so the awaited elements mean nothing afterwards.
impl Pe {
    /// Blocks until this PE's `signal` compares so with `value`, which must be below 2⁶³. The data that
    /// was sent before it has then arrived.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// use nvshmem::{Compare, Update};
    ///
    /// let (inbox, arrived) = (pe.zeros::<u32>(1)?, pe.signals(1)?);
    /// pe.put_signal(inbox.at(pe.next()), &[42], arrived.get(0)?, Update::Set(1))?;
    /// pe.wait_signal(arrived.get(0)?, Compare::Eq, 1)?;
    /// assert_eq!(pe.get_value(inbox.at(pe.id()))?, 42);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn wait_signal(&self, signal: Signal<'_>, compare: Compare, value: u64) -> Result<()> {
        self.block_on("wait_signal", |call| wait::for_signal(call, signal, compare, value))
    }

    /// Blocks until each of this PE's `elements` has compared so with `value`.
    #[track_caller]
    pub fn wait_until<'a, T: WaitValue>(
        &self,
        elements: impl Into<View<'a, T>>,
        compare: Compare,
        value: T,
    ) -> Result<()> {
        self.block_on("wait_until", |call| wait::for_all(call, elements.into(), compare, value))
    }

    /// Blocks until each of this PE's `elements` has compared so with its own one of `values`, which must
    /// be as many.
    #[track_caller]
    pub fn wait_until_each<'a, T: WaitValue>(
        &self,
        elements: impl Into<View<'a, T>>,
        compare: Compare,
        values: impl Resident<T>,
    ) -> Result<()> {
        self.block_on("wait_until_each", |call| {
            wait::for_each(call, elements.into(), compare, values)
        })
    }

    #[track_caller]
    fn block_on(
        &self,
        name: &'static str,
        queue: impl FnOnce(&StreamCall<'_>) -> Result<()>,
    ) -> Result<()> {
        StreamCall::blocking(self.runtime, name, None, |call| {
            queue(call)?;
            let outcome = call.stream.wait(name, self.runtime.settings.timeout);
            if let Err(Error::Timeout { .. }) = outcome {
                // No one else could end a wait on a private stream.
                cancel(self, call.stream)?;
            }
            outcome
        })
    }
}
