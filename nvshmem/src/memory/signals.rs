//! The words by which PEs tell each other that data has arrived.

use nvshmem_device::SignalSpan;

use super::{Buffer, View};
use crate::error::Result;
use crate::pe::Pe;

/// Symmetric 64-bit flags, which only signal operations touch. [`Pe::signals`] makes them.
///
/// Values must stay below 2⁶³. They are dropped like a [`Buffer`], and cudarc takes them as a kernel
/// argument for a `uint64_t*` or a signal span.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// use nvshmem::{Compare, Update};
///
/// let (q, signals) = (pe.on(pe.stream())?, pe.signals(2)?);
/// q.signal(signals.get(1)?, pe.next(), Update::Set(7))?;
/// q.wait_signal(signals.get(1)?, Compare::Ge, 1)?;
/// q.wait()?;
/// assert_eq!(pe.fetch_signal(signals.get(1)?)?, 7);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Debug)]
pub struct Signals(pub(crate) Buffer<u64>);

/// One of some [`Signals`], whose example uses one.
#[derive(Clone, Copy, Debug)]
pub struct Signal<'a>(pub(crate) View<'a, u64>);

impl Signals {
    /// Wraps signals that other code owns. They are never freed from here.
    ///
    /// # Safety
    /// `ptr` points to `len` aligned words in `pe`'s symmetric heap. They stay allocated on every PE
    /// until this handle is dropped and its GPU work is done.
    pub unsafe fn from_raw(pe: &Pe, ptr: *mut u64, len: usize) -> Self {
        // SAFETY: the caller's promise is the same.
        Self(unsafe { Buffer::from_raw(pe, ptr, len) })
    }

    /// The number of signals.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no signals.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The signal at `index`.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
    #[inline]
    pub fn get(&self, index: usize) -> Result<Signal<'_>> {
        self.0.element(index).map(Signal)
    }

    /// The signals as a kernel receives them, to put in a struct of arguments.
    pub fn span(&self) -> SignalSpan {
        // SAFETY: only kernels use a span as symmetric memory, and launching one is `unsafe`.
        unsafe { SignalSpan::from_raw(self.as_raw(), self.len()) }
    }

    /// The device address of the first signal, valid while they live.
    pub fn as_raw(&self) -> *mut u64 {
        self.0.as_raw()
    }
}

impl Signal<'_> {
    /// The device address of the signal on this PE, valid while its owner lives.
    pub fn as_raw(self) -> *mut u64 {
        self.0.as_raw()
    }
}
