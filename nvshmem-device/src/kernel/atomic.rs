//! Atomic operations on one element, on any PE.

use super::memory::{bits, from_words};
use super::{Group, Remote, shims};
use crate::codes::AtomicKind as Kind;
use crate::{AtomicInteger, AtomicValue, Thread};

/// Returns the old value if `fetch` is set.
#[inline(always)]
#[track_caller]
fn apply<T: AtomicValue>(
    kind: Kind,
    fetch: bool,
    target: Remote<T>,
    index: usize,
    [operand, expected]: [u64; 2],
) -> T {
    let (word, bytes, pe) = (target.span.address(index), size_of::<T>() as u32, target.pe.as_raw());
    // SAFETY: the element is live, aligned and of 4 or 8 bytes, and `at` checked the PE.
    let old =
        unsafe { shims::atomic(kind as u32, fetch.into(), word, bytes, operand, expected, pe) };
    from_words(8, |_, _| [old, 0])
}

macro_rules! atomics {
    ($($plain:ident, $fetching:ident: $bound:ident = $kind:ident, $does:literal;)*) => {$(
        #[doc = concat!($does, ". `quiet` or a barrier completes it.")]
        #[cfg_attr(debug_assertions, inline(never))]
        #[track_caller]
        pub fn $plain<T: $bound>(self, target: Remote<T>, index: usize, value: T) {
            apply(Kind::$kind, false, target, index, [bits(value), 0]);
        }

        #[doc = concat!($does, ", and returns the old value.")]
        #[cfg_attr(debug_assertions, inline(never))]
        #[track_caller]
        pub fn $fetching<T: $bound>(self, target: Remote<T>, index: usize, value: T) -> T {
            apply(Kind::$kind, true, target, index, [bits(value), 0])
        }
    )*};
}

/// Atomics. Floats can only be fetched, set and swapped:
///
/// ```compile_fail,E0277
/// # use nvshmem_device::{Span, kernel::{Group, next_pe}};
/// fn add(sums: Span<f32>) {
///     Group::thread().atomic_add(sums.at(next_pe()), 0, 1.0);
/// }
/// ```
impl Group<Thread> {
    atomics! {
        atomic_set, atomic_swap: AtomicValue = Swap, "Stores `value`";
        atomic_add, atomic_fetch_add: AtomicInteger = Add, "Adds `value`, wrapping";
        atomic_and, atomic_fetch_and: AtomicInteger = And, "Takes the bitwise and with `value`";
        atomic_or, atomic_fetch_or: AtomicInteger = Or, "Takes the bitwise or with `value`";
        atomic_xor, atomic_fetch_xor: AtomicInteger = Xor, "Takes the exclusive or with `value`";
    }

    /// Reads the element.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn atomic_fetch<T: AtomicValue>(self, target: Remote<T>, index: usize) -> T {
        apply(Kind::Fetch, true, target, index, [0, 0])
    }

    /// Stores `value` if the element equals `expected`. Returns the old value either way.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn atomic_compare_swap<T: AtomicInteger>(
        self,
        target: Remote<T>,
        index: usize,
        expected: T,
        value: T,
    ) -> T {
        apply(Kind::CompareSwap, true, target, index, [bits(value), bits(expected)])
    }

    /// Adds 1, wrapping. `quiet` or a barrier completes it.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn atomic_increment<T: AtomicInteger>(self, target: Remote<T>, index: usize) {
        apply(Kind::Add, false, target, index, [1, 0]);
    }

    /// Adds 1, wrapping, and returns the old value.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn atomic_fetch_increment<T: AtomicInteger>(self, target: Remote<T>, index: usize) -> T {
        apply(Kind::Add, true, target, index, [1, 0])
    }
}
