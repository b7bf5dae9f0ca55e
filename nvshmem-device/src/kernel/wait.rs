//! Signals, waits and tests.

use core::ptr::null_mut;

use super::atomic::admit_update;
use super::check::check_len;
use super::memory::bits;
use super::{Cells, Group, RemoteSignals, shims};
use crate::codes::Watch as Kind;
use crate::{Compare, Integer, SignalSpan, Span, Thread, Update};

#[inline(always)]
fn watch<T: Integer>(kind: Kind, span: Span<T>, how: Compare, value: T) -> usize {
    const { assert!(size_of::<T>() >= 2, "waits take integers of 16, 32 or 64 bits") };
    // SAFETY: the span is live, and the shim knows every integer but the bytes.
    unsafe {
        shims::watch(kind as u32, T::CODE, span.start(), span.len(), how.as_raw(), bits(value))
    }
}

/// Signals, and waits on this PE's integers of 16, 32 or 64 bits.
///
/// After a wait, or a test that succeeds, this thread sees whatever was delivered before the value
/// that it saw. Other threads see it once they synchronise with this one.
///
#[doc = example!("signals")]
impl Group<Thread> {
    /// Changes a signal on any PE. It follows earlier puts only after a [`fence`](Self::fence).
    #[doc(alias = "nvshmemx_signal_op")]
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn signal(self, signals: RemoteSignals, index: usize, update: Update) {
        let (word, (op, value)) = (signals.0.span.address(index), update.as_raw());
        admit_update(update, signals.0.pe);
        // SAFETY: the signal is live, and `at` checked the PE.
        unsafe { shims::signal(word.cast(), op, value, signals.0.pe.as_raw()) }
    }

    /// Reads one of this PE's signals, without making its data visible.
    #[doc(alias = "nvshmem_signal_fetch")]
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn fetch_signal(self, signals: SignalSpan, index: usize) -> u64 {
        // SAFETY: the signal is live.
        unsafe { shims::fetch_signal(signals.words().address(index).cast()) }
    }

    /// Waits until one of this PE's signals meets the condition, and makes its data visible.
    #[doc(alias = "nvshmem_signal_wait_until")]
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn wait_signal(self, signals: SignalSpan, index: usize, how: Compare, value: u64) {
        // SAFETY: the signal is live.
        unsafe { shims::wait_signal(signals.words().address(index).cast(), how.as_raw(), value) }
    }

    /// Whether one of this PE's signals meets the condition.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn test_signal(self, signals: SignalSpan, index: usize, how: Compare, value: u64) -> bool {
        self.test(signals.words().element(index), how, value)
    }

    /// Waits until each element has met the condition. [`Span::element`] picks one.
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn wait_until<T: Integer>(self, span: Span<T>, how: Compare, value: T) {
        watch(Kind::WaitAll, span, how, value);
    }

    /// Waits until some element meets the condition, and returns its index (`None` if empty).
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn wait_until_any<T: Integer>(
        self,
        span: Span<T>,
        how: Compare,
        value: T,
    ) -> Option<usize> {
        Some(watch(Kind::WaitAny, span, how, value)).filter(|&index| index < span.len())
    }

    /// Whether every element meets the condition.
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn test<T: Integer>(self, span: Span<T>, how: Compare, value: T) -> bool {
        watch(Kind::TestAll, span, how, value) != 0
    }

    /// The index of some element that meets the condition.
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn test_any<T: Integer>(self, span: Span<T>, how: Compare, value: T) -> Option<usize> {
        Some(watch(Kind::TestAny, span, how, value)).filter(|&index| index < span.len())
    }
}

/// A condition on this PE's integers that has a value for each or leaves some out, or whose wait
/// says which have met it. Its waits and tests make data visible as [`Group`]'s do.
///
#[doc = example!("watch")]
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Watch<T> {
    span: Span<T>,
    how: Compare,
    value: u64,
    /// Null, or as many as the span has.
    values: *mut u8,
    skipped: *mut u8,
}

impl<T: Integer> Watch<T> {
    /// Compares every element with `value`.
    #[inline(always)]
    pub fn new(span: Span<T>, how: Compare, value: T) -> Self {
        const { assert!(size_of::<T>() >= 2, "waits take integers of 16, 32 or 64 bits") };
        Self { span, how, value: bits(value), values: null_mut(), skipped: null_mut() }
    }

    /// Compares each element with its own of `values`.
    #[doc(alias = "vector")]
    #[inline(always)]
    #[track_caller]
    pub fn each(span: Span<T>, how: Compare, values: impl Into<Cells<T>>) -> Self {
        let watch = Self::new(span, how, T::zeroed());
        Self { values: watch.one_each(values.into()), ..watch }
    }

    /// Leaves out the elements whose `status` is not 0 when a wait or a test begins.
    #[inline(always)]
    #[track_caller]
    pub fn skip(self, status: impl Into<Cells<i32>>) -> Self {
        Self { skipped: self.one_each(status.into()), ..self }
    }

    /// Waits until each element has met the condition.
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn wait_until_all(self) {
        self.run(Kind::WaitAll, null_mut());
    }

    /// Waits until some element meets the condition, and returns its index (`None` if none is left).
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn wait_until_any(self) -> Option<usize> {
        Some(self.run(Kind::WaitAny, null_mut())).filter(|&index| index < self.span.len())
    }

    /// Waits until some elements meet the condition, and returns how many (0 if none is left). Their
    /// indices are at the start of `indices`, which is as long as the span.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn wait_until_some(self, indices: impl Into<Cells<usize>>) -> usize {
        self.run(Kind::WaitSome, self.one_each(indices.into()))
    }

    /// Whether every element meets the condition.
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn test_all(self) -> bool {
        self.run(Kind::TestAll, null_mut()) != 0
    }

    /// The index of some element that meets the condition.
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn test_any(self) -> Option<usize> {
        Some(self.run(Kind::TestAny, null_mut())).filter(|&index| index < self.span.len())
    }

    /// As [`wait_until_some`](Self::wait_until_some), without waiting.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn test_some(self, indices: impl Into<Cells<usize>>) -> usize {
        self.run(Kind::TestSome, self.one_each(indices.into()))
    }

    #[inline(always)]
    #[track_caller]
    fn one_each<U: Integer>(self, cells: Cells<U>) -> *mut u8 {
        check_len(cells.len(), self.span.len());
        cells.start()
    }

    #[inline(always)]
    fn run(self, kind: Kind, indices: *mut u8) -> usize {
        let Self { span, how, value, values, skipped } = self;
        let (kind, at, count, how) = (kind as u32, span.start(), span.len(), how.as_raw());
        // SAFETY: the span is live, and each other array is null or as long.
        unsafe { shims::watch_set(kind, T::CODE, at, count, how, value, values, skipped, indices) }
    }
}
