//! Makes a stream wait for a peer's write.

use nvshmem_device::{Compare, Integer};
use nvshmem_sys as sys;

use super::Queue;
use super::signal::check_value;
use super::transfer::check_len;
use crate::error::Result;
use crate::memory::{Resident, Signal, View};
use crate::runtime::lane::QueuedWait;
use crate::runtime::{Runtime, Site};
use crate::shim::abi::WaitCall;
use crate::token::Token;

#[cfg(doc)]
use crate::error::Error;

mod sealed {
    pub trait Sealed: Sized {
        fn widen(self, _: super::Token) -> i128;
    }
}

/// A type that a stream can wait on: an integer of 16, 32 or 64 bits.
pub trait WaitValue: Integer + sealed::Sealed {}

macro_rules! wait_values {
    ($($type:ty),*) => {$(
        impl WaitValue for $type {}
        impl sealed::Sealed for $type {
            fn widen(self, _: Token) -> i128 {
                self as i128
            }
        }
    )*};
}

wait_values!(i16, u16, i32, u32, i64, u64, isize, usize);

/// What the elements are compared with.
#[derive(Clone, Copy)]
enum Against {
    One(i128),
    /// The address of a value for each.
    Each(u64),
}

impl Site<'_> {
    /// Does all that must precede a wait on these elements.
    #[inline]
    fn prepare_wait<T: Integer>(
        &self,
        on: View<'_, T>,
        compare: Compare,
        value: Option<i128>,
    ) -> Result<()> {
        self.runtime.require_mps(self.call)?;
        self.admit(on.owner)?;
        self.before_waiting()?;
        self.lane.obstacles.note_wait(QueuedWait {
            call: self.call,
            address: on.address(),
            compare,
            value,
        });
        Ok(())
    }

    #[inline]
    fn wait<T: WaitValue>(
        &self,
        on: View<'_, T>,
        compare: Compare,
        against: Against,
    ) -> Result<()> {
        let (value, values) = match against {
            Against::One(value) => (Some(value), 0),
            Against::Each(values) => (None, values),
        };
        self.prepare_wait(on, compare, value)?;
        if on.is_empty() {
            return Ok(());
        }
        let call = WaitCall {
            elements: on.address(),
            len: on.len() as u64,
            values,
            value: value.unwrap_or(0) as u64,
            compare: compare.as_raw(),
            element: T::CODE,
        };
        let Runtime { shims, networked, .. } = self.runtime;
        let kernel = if *networked { &shims.wait } else { &shims.poll };
        let _library = self.library()?;
        // SAFETY: the elements are live and symmetric, and the caller checked the values' length.
        unsafe { kernel.launch(&self.lane.stream, 1, 32, &call) }
    }
}

#[cfg_attr(doc, nvshmem_macros::c_names)]
impl Queue {
    /// Makes the stream wait until this PE's `signal` compares so with `value`. The host does not
    /// block.
    ///
    /// # Errors
    /// [`Error::SignalTooLarge`], [`Error::NeedsMps`].
    #[doc(alias = "nvshmemx_signal_wait_until_on_stream")]
    pub fn wait_signal(&self, signal: Signal<'_>, compare: Compare, value: u64) -> Result<()> {
        let (site, value) = (self.site("wait_signal")?, check_value(value)?);
        if !(site.runtime.driver_waits && matches!(compare, Compare::Ge | Compare::Eq)) {
            return site.wait(signal.0, compare, Against::One(value.into()));
        }
        site.prepare_wait(signal.0, compare, Some(value.into()))?;
        let _library = site.library()?;
        // SAFETY: the signal is a live symmetric word, and the comparison is valid.
        unsafe {
            sys::nvshmemx_signal_wait_until_on_stream(
                signal.as_raw(),
                compare.as_raw(),
                value,
                self.lane.raw(),
            )
        };
        Ok(())
    }

    /// Makes the stream wait until each of this PE's `elements`, one or many, has compared so with
    /// `value`. Peers should write them with atomics or [`put_value`](Self::put_value), since a put
    /// may arrive in parts.
    ///
    /// # Errors
    /// [`Error::NeedsMps`].
    #[doc(alias(
        "nvshmemx_TYPENAME_wait_until_on_stream",
        "nvshmemx_TYPENAME_wait_until_all_on_stream"
    ))]
    pub fn wait_until<'a, T: WaitValue>(
        &self,
        elements: impl Into<View<'a, T>>,
        compare: Compare,
        value: T,
    ) -> Result<()> {
        self.site("wait_until")?.wait(elements.into(), compare, Against::One(value.widen(Token)))
    }

    /// Like [`wait_until`](Self::wait_until), comparing each element with its own one of `values`.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::NeedsMps`].
    #[doc(alias = "nvshmemx_TYPENAME_wait_until_all_vector_on_stream")]
    pub fn wait_until_each<'a, T: WaitValue>(
        &self,
        elements: impl Into<View<'a, T>>,
        compare: Compare,
        values: impl Resident<T>,
    ) -> Result<()> {
        let (site, elements) = (self.site("wait_until_each")?, elements.into());
        values.lend(&site, |values| {
            check_len(site.call, "values", elements.len(), values.len)?;
            site.wait(elements, compare, Against::Each(values.address))
        })
    }
}
