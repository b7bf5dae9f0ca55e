//! Updating and reading signals.

use nvshmem_device::{PeId, Update};
use nvshmem_sys as sys;

use super::Queue;
use crate::error::{Error, Result};
use crate::memory::Signal;
use crate::pe::Pe;
use crate::runtime::Site;
use crate::shim::abi::SignalCall;

/// Refuses a value that the driver's stream waits would take for a negative one.
#[inline]
pub(super) fn check_value(value: u64) -> Result<u64> {
    if value < 1 << 63 { Ok(value) } else { Err(Error::SignalTooLarge { value }) }
}

/// A checked change to a signal.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SignalUpdate {
    pub address: u64,
    pub operator: i32,
    pub value: u64,
}

impl SignalUpdate {
    #[inline]
    pub fn check(signal: Signal<'_>, update: Update) -> Result<Self> {
        let (operator, value) = update.as_raw();
        Ok(Self { address: signal.0.address(), operator, value: check_value(value)? })
    }

    pub fn is_set(self) -> bool {
        self.operator == Update::Set(0).as_raw().0
    }
}

impl Site<'_> {
    /// Queues an update of a signal that has been admitted.
    #[inline]
    pub(crate) fn signal(&self, update: SignalUpdate, pe: PeId) -> Result<()> {
        let SignalUpdate { address, operator, value } = update;
        let mapped = self.runtime.offset_of(pe)?.is_some();
        let _library = self.library()?;
        // The library sets a mapped signal without a kernel. But it may copy the value from its
        // stack, which a graph's replay would read again.
        if mapped && update.is_set() && self.capture.is_none() {
            let (pe, stream) = (pe.as_raw(), self.lane.raw());
            // SAFETY: the signal is a live symmetric word, the operator is valid and the PE exists.
            unsafe { sys::nvshmemx_signal_op_on_stream(address as _, value, operator, pe, stream) };
            return Ok(());
        }
        let call = self.signal_call(update, pe, mapped);
        // SAFETY: as above.
        unsafe { self.runtime.shims.signal.launch(&self.lane.stream, 1, 1, &call) }
    }

    /// The update as a kernel on this stream must make it.
    #[inline]
    pub(super) fn signal_call(&self, update: SignalUpdate, pe: PeId, mapped: bool) -> SignalCall {
        let SignalUpdate { address: signal, operator, value } = update;
        // With a network, even an addition to a mapped signal crosses it, and a store could overtake.
        let lands_late = !mapped || !update.is_set();
        let complete = (self.runtime.networked && lands_late && (self.blocking || mapped)).into();
        let fence = self.capture.is_some().into();
        SignalCall { signal, value, operator, pe: pe.as_raw(), fence, complete }
    }

    #[inline]
    fn update(&self, signal: Signal<'_>, pe: PeId, update: Update) -> Result<()> {
        self.admit(signal.0.owner)?;
        self.signal(SignalUpdate::check(signal, update)?, pe)
    }
}

impl Queue {
    /// Updates `signal` on `pe`, after the complete transfers queued before it.
    ///
    /// # Errors
    /// [`Error::NoSuchPe`], [`Error::SignalTooLarge`].
    #[doc(alias = "nvshmemx_signal_op_on_stream")]
    #[inline]
    pub fn signal(&self, signal: Signal<'_>, pe: PeId, update: Update) -> Result<()> {
        self.site("signal")?.update(signal, pe, update)
    }
}

impl Pe {
    /// The blocking form of [`Queue::signal`].
    ///
    /// # Errors
    /// As for that.
    pub fn signal(&self, signal: Signal<'_>, pe: PeId, update: Update) -> Result<()> {
        self.runtime.blocking("signal", None, |site| site.update(signal, pe, update))
    }

    /// The value that `signal` has on this PE now.
    ///
    /// # Errors
    /// [`Error::NotRunning`].
    #[doc(alias = "nvshmem_signal_fetch")]
    pub fn fetch_signal(&self, signal: Signal<'_>) -> Result<u64> {
        // The library's call would queue behind the default stream.
        self.get_value(signal.0.at(self.id()))
    }
}
