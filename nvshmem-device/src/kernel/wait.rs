//! Signals, waits and tests.

use super::memory::bits;
use super::{Group, RemoteSignals, shims};
use crate::codes::Watch;
use crate::{Compare, Integer, SignalSpan, Span, Thread, Update};

#[inline(always)]
fn watch<T: Integer>(kind: Watch, span: Span<T>, how: Compare, value: T) -> usize {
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
impl Group<Thread> {
    /// Changes a signal on any PE. It follows earlier puts only after a [`fence`](Self::fence).
    #[doc(alias = "nvshmemx_signal_op")]
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn signal(self, signals: RemoteSignals, index: usize, update: Update) {
        let (word, (op, value)) = (signals.0.span.address(index), update.as_raw());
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
        watch(Watch::WaitAll, span, how, value);
    }

    /// Waits until some element meets the condition, and returns its index (`None` if empty).
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn wait_until_any<T: Integer>(
        self,
        span: Span<T>,
        how: Compare,
        value: T,
    ) -> Option<usize> {
        Some(watch(Watch::WaitAny, span, how, value)).filter(|&index| index < span.len())
    }

    /// Whether every element meets the condition.
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn test<T: Integer>(self, span: Span<T>, how: Compare, value: T) -> bool {
        watch(Watch::TestAll, span, how, value) != 0
    }

    /// The index of some element that meets the condition.
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn test_any<T: Integer>(self, span: Span<T>, how: Compare, value: T) -> Option<usize> {
        Some(watch(Watch::TestAny, span, how, value)).filter(|&index| index < span.len())
    }
}
