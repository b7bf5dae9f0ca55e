//! Updating and reading signals.

use nvshmem_device::{PeId, Update};
use nvshmem_sys as sys;

use super::Queue;
use crate::emulator::Announced;
use crate::error::{Error, Result};
use crate::machine::path::{self, SignalPath};
use crate::memory::Signal;
use crate::pe::Pe;
use crate::runtime::{Runtime, StreamCall};
use crate::shim::abi::SignalCall;

/// Refuses a value that the driver's stream waits would take for a negative one.
#[inline]
pub(super) fn check_value(value: u64) -> Result<u64> {
    if value < 1 << 63 { Ok(value) } else { Err(Error::SignalTooLarge { value }) }
}

/// A checked change to a signal, on a PE that exists.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SignalUpdate {
    pub address: u64,
    pub operator: i32,
    pub value: u64,
    pub pe: PeId,
    pub add: bool,
    pub mapped: bool,
}

impl SignalUpdate {
    #[inline]
    pub fn check(
        runtime: &Runtime,
        call: &'static str,
        signal: Signal<'_>,
        pe: PeId,
        update: Update,
    ) -> Result<Self> {
        let ((operator, value), add) = (update.as_raw(), matches!(update, Update::Add(_)));
        let (value, mapped) = (check_value(value)?, signal.0.owner.offset_at(pe)?.is_some());
        if add {
            path::admit_signal_add(&runtime.machine, call, pe)?;
        }
        Ok(Self { address: signal.0.address(), operator, value, pe, add, mapped })
    }
}

/// Queues an update of a signal that has been admitted.
#[inline]
pub(super) fn issue(call: &StreamCall<'_>, update: SignalUpdate) -> Result<()> {
    let SignalUpdate { address: signal, operator, value, add, mapped, .. } = update;
    let (pe, captured) = (update.pe.as_raw(), call.capture.is_some());
    let _library = call.library()?;
    match path::signal(&call.runtime.machine, mapped, add, captured) {
        SignalPath::Library => {
            let stream = call.stream.raw();
            // SAFETY: the signal is a live symmetric word, the operator is valid and the PE exists.
            unsafe { sys::nvshmemx_signal_op_on_stream(signal as _, value, operator, pe, stream) };
            Ok(())
        }
        SignalPath::Kernel { complete } => {
            let (fence, complete) = (captured.into(), complete.into());
            let arguments = SignalCall { signal, value, operator, pe, fence, complete };
            // SAFETY: as above.
            unsafe { call.runtime.shims.signal.launch(&call.stream.cuda, 1, 1, &arguments) }
        }
    }
}

#[inline]
fn update(call: &StreamCall<'_>, signal: Signal<'_>, pe: PeId, update: Update) -> Result<()> {
    signal.0.owner.admit(call)?;
    call.note_text(|| format!("to PE {pe}"));
    issue(call, SignalUpdate::check(call.runtime, call.name, signal, pe, update)?)
}

impl Queue {
    /// Updates `signal` on `pe`, after the complete transfers queued before it.
    ///
    /// # Errors
    /// [`Error::NoSuchPe`], [`Error::SignalTooLarge`]; [`Error::Unsupported`] for an addition
    /// between GPUs that have no atomics.
    #[doc(alias = "nvshmemx_signal_op_on_stream")]
    #[inline]
    #[track_caller]
    pub fn signal(&self, signal: Signal<'_>, pe: PeId, update: Update) -> Result<()> {
        self::update(&self.call("signal")?, signal, pe, update)
    }
}

impl Pe {
    /// The blocking form of [`Queue::signal`].
    ///
    /// # Errors
    /// [`Error::NoSuchPe`], [`Error::SignalTooLarge`]; [`Error::Unsupported`] for an addition
    /// between GPUs that have no atomics.
    #[track_caller]
    pub fn signal(&self, signal: Signal<'_>, pe: PeId, update: Update) -> Result<()> {
        StreamCall::blocking(self.runtime, "signal", None, |call| {
            self::update(call, signal, pe, update)
        })
    }

    /// The value that `signal` has on this PE now.
    ///
    /// # Errors
    /// [`Error::NotRunning`].
    #[doc(alias = "nvshmem_signal_fetch")]
    #[track_caller]
    pub fn fetch_signal(&self, signal: Signal<'_>) -> Result<u64> {
        let _announced = Announced::call("fetch_signal");
        // The library's call would queue behind the default stream.
        self.get_value(signal.0.at(self.id()))
    }
}
