//! Makes a stream wait for a peer's write.

use std::sync::Arc;

use nvshmem_device::{Compare, Integer, Span};
use nvshmem_sys as sys;

use super::Queue;
use super::signal::check_value;
use super::transfer::check_len;
use crate::error::Result;
use crate::machine::path;
use crate::memory::{Resident, Signal, View};
use crate::runtime::StreamCall;
use crate::runtime::queued_wait::{Expected, IntegerKind, QueuedWait};
use crate::token::Token;

#[cfg(doc)]
use crate::error::Error;

mod sealed {
    pub trait Sealed: Sized {
        fn widen(self, _: super::Token) -> i128;

        /// Queues the library's wait for `len` elements.
        ///
        /// # Safety
        /// As for the C call.
        unsafe fn wait(on: super::Watched<Self>, stream: *mut std::ffi::c_void, _: super::Token);
    }
}

/// A type that a stream can wait on: an integer of 16, 32 or 64 bits.
pub trait WaitValue: Integer + sealed::Sealed {}

/// The arguments of a wait. It is `pub` only because the sealed trait names it.
#[derive(Debug)]
pub struct Watched<T> {
    elements: Span<T>,
    compare: Compare,
    against: Against<T>,
}

/// What the elements are compared with.
#[derive(Clone, Copy, Debug)]
enum Against<T> {
    One(T),
    /// The address of a value for each.
    Each(u64),
}

macro_rules! wait_values {
    ($($($type:ty),+ => $one:ident, $each:ident;)*) => {$($(
        impl WaitValue for $type {}
        impl sealed::Sealed for $type {
            fn widen(self, _: Token) -> i128 {
                self as i128
            }

            unsafe fn wait(on: Watched<Self>, stream: *mut std::ffi::c_void, _: Token) {
                let (at, len, stream) = (on.elements.as_raw().cast(), on.elements.len(), stream.cast());
                let (all, compare) = (std::ptr::null(), on.compare.as_raw());
                // SAFETY: the caller's promise is that of these calls.
                unsafe {
                    match on.against {
                        Against::One(value) => sys::$one(at, len, all, compare, value as _, stream),
                        Against::Each(values) => sys::$each(at, len, all, compare, values as _, stream),
                    }
                }
            }
        }
    )+)*};
}

wait_values! {
    i16 => nvshmemx_short_wait_until_all_on_stream, nvshmemx_short_wait_until_all_vector_on_stream;
    u16 => nvshmemx_ushort_wait_until_all_on_stream, nvshmemx_ushort_wait_until_all_vector_on_stream;
    i32 => nvshmemx_int32_wait_until_all_on_stream, nvshmemx_int32_wait_until_all_vector_on_stream;
    u32 => nvshmemx_uint32_wait_until_all_on_stream, nvshmemx_uint32_wait_until_all_vector_on_stream;
    i64, isize =>
        nvshmemx_int64_wait_until_all_on_stream, nvshmemx_int64_wait_until_all_vector_on_stream;
    u64, usize =>
        nvshmemx_uint64_wait_until_all_on_stream, nvshmemx_uint64_wait_until_all_vector_on_stream;
}

/// Has `queue` make the C call for a wait on these elements.
#[inline]
fn issue<T: WaitValue>(
    call: &StreamCall<'_>,
    on: View<'_, T>,
    compare: Compare,
    against: Expected,
    queue: impl FnOnce(),
) -> Result<()> {
    call.runtime.machine.require_mps(call.name)?;
    on.owner.admit(call)?;
    call.before_waiting(None)?;
    if on.is_empty() {
        return Ok(());
    }
    call.library().map(|_library| queue())?;
    let signed = bytemuck::pod_read_unaligned::<T>(&[!0; 8][..size_of::<T>()]).widen(Token) < 0;
    call.stream.waits.note_wait(QueuedWait {
        call: call.name,
        site: call.site,
        address: on.address(),
        len: on.len(),
        integer: IntegerKind { bytes: size_of::<T>(), signed },
        compare,
        against,
        memory: Arc::downgrade(&on.owner.uses),
        graph: call.capture.as_ref().map(Arc::downgrade),
    });
    Ok(())
}

#[inline]
fn wait<T: WaitValue>(
    call: &StreamCall<'_>,
    on: View<'_, T>,
    compare: Compare,
    expected: Expected,
) -> Result<()> {
    let against = match expected {
        Expected::One(value) => {
            Against::One(bytemuck::pod_read_unaligned(&value.to_le_bytes()[..size_of::<T>()]))
        }
        Expected::Each(address, _) => Against::Each(address),
    };
    // SAFETY: the elements are live and symmetric, and the caller checked the values' length.
    issue(call, on, compare, expected, || unsafe {
        T::wait(Watched { elements: on.span, compare, against }, call.stream.raw(), Token)
    })
}

#[inline]
pub(super) fn for_signal(
    call: &StreamCall<'_>,
    signal: Signal<'_>,
    compare: Compare,
    value: u64,
) -> Result<()> {
    let value = check_value(value)?;
    if !path::has_signal_wait(&call.runtime.machine) {
        return wait(call, signal.0, compare, Expected::One(value.into()));
    }
    let (address, stream) = (signal.0.address() as _, call.stream.raw());
    // SAFETY: the signal is a live symmetric word, and the comparison is valid.
    issue(call, signal.0, compare, Expected::One(value.into()), || unsafe {
        sys::nvshmemx_signal_wait_until_on_stream(address, compare.as_raw(), value, stream)
    })
}

#[inline]
pub(super) fn for_all<T: WaitValue>(
    call: &StreamCall<'_>,
    elements: View<'_, T>,
    compare: Compare,
    value: T,
) -> Result<()> {
    wait(call, elements, compare, Expected::One(value.widen(Token)))
}

pub(super) fn for_each<T: WaitValue>(
    call: &StreamCall<'_>,
    elements: View<'_, T>,
    compare: Compare,
    values: impl Resident<T>,
) -> Result<()> {
    let memory = Arc::downgrade(&values.parts(Token).0.uses);
    values.lend(call, |values| {
        check_len(call.name, "values", elements.len(), values.len)?;
        wait(call, elements, compare, Expected::Each(values.address, memory))
    })
}

#[cfg_attr(doc, nvshmem_macros::c_names)]
impl Queue {
    /// Makes the stream wait until this PE's `signal` compares so with `value`. The host does not
    /// block. [`cancel_waits`](Self::cancel_waits) ends a wait that no peer will.
    ///
    /// # Errors
    /// [`Error::SignalTooLarge`], [`Error::NeedsMps`].
    #[doc(alias = "nvshmemx_signal_wait_until_on_stream")]
    #[track_caller]
    pub fn wait_signal(&self, signal: Signal<'_>, compare: Compare, value: u64) -> Result<()> {
        for_signal(&self.call("wait_signal")?, signal, compare, value)
    }

    /// Makes the stream wait until each of this PE's `elements`, one or many, has compared so with
    /// `value`. Peers should write them with atomics or [`put_value`](Self::put_value), since a put
    /// may arrive in parts.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let (q, step) = (pe.on(pe.stream())?, pe.zeros::<i32>(1)?);
    /// q.put_value(step.at(pe.next()), 3)?;
    /// q.wait_until(&step, nvshmem::Compare::Gt, 0)?;
    /// assert_eq!(q.to_vec(&step)?, [3]);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::NeedsMps`].
    #[doc(alias(
        "nvshmemx_TYPENAME_wait_until_on_stream",
        "nvshmemx_TYPENAME_wait_until_all_on_stream"
    ))]
    #[track_caller]
    pub fn wait_until<'a, T: WaitValue>(
        &self,
        elements: impl Into<View<'a, T>>,
        compare: Compare,
        value: T,
    ) -> Result<()> {
        for_all(&self.call("wait_until")?, elements.into(), compare, value)
    }

    /// Like [`wait_until`](Self::wait_until), comparing each element with its own one of `values`.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::NeedsMps`].
    #[doc(alias = "nvshmemx_TYPENAME_wait_until_all_vector_on_stream")]
    #[track_caller]
    pub fn wait_until_each<'a, T: WaitValue>(
        &self,
        elements: impl Into<View<'a, T>>,
        compare: Compare,
        values: impl Resident<T>,
    ) -> Result<()> {
        for_each(&self.call("wait_until_each")?, elements.into(), compare, values)
    }
}
