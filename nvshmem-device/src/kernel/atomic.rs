//! Atomic operations on one element, on any PE.

use half::f16;

use super::check::check;
use super::memory::{bits, from_bits};
use super::place::my_pe;
use super::{Group, Remote, shims};
use crate::codes::{AtomicKind as Kind, Refused};
use crate::{AtomicInteger, AtomicValue, Number, PeId, Thread, Update};

/// Traps if the library would fault or exit on an atomic, on this machine.
#[inline(always)]
#[track_caller]
fn admit(plain_add: bool, pe: PeId) {
    // SAFETY: it reads a constant.
    let refused = unsafe { shims::refused() };
    check!(
        refused & Refused::Atomics as u32 == 0,
        "no atomic reaches PE %lu: the GPUs have none between each other, and no transport is up",
        pe.index()
    );
    check!(
        plain_add || refused & Refused::AllButPlainAdd as u32 == 0,
        "without GDRCopy, only a 64-bit addition that fetches nothing reaches PE %lu",
        pe.index()
    );
}

/// Traps if an addition to a signal could be lost, on this machine.
#[inline(always)]
#[track_caller]
pub(super) fn admit_update(update: Update, pe: PeId) {
    if matches!(update, Update::Add(_)) && pe != my_pe() {
        admit(true, pe);
    }
}

#[inline(always)]
#[track_caller]
fn add_float<T: Number>(fetch: bool, target: Remote<T>, index: usize, value: T) -> T {
    const {
        assert!(shims::sdk_has(7), "atomic addition of floats needs NVSHMEM 3.7 or later");
        let known = matches!(T::CODE, f16::CODE | f32::CODE | f64::CODE);
        assert!(known, "this atomic takes f16, f32 or f64");
    };
    let (word, pe) = (target.span.address(index), target.pe.as_raw());
    admit(false, target.pe);
    // SAFETY: the element is live and aligned, the shim knows its type, and `at` checked the PE.
    from_bits(unsafe { shims::add_float(T::CODE, fetch.into(), word, bits(value), pe) })
}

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
    admit(kind == Kind::Add && !fetch && bytes == 8, target.pe);
    // SAFETY: the element is live, aligned and of 4 or 8 bytes, and `at` checked the PE.
    let old =
        unsafe { shims::atomic(kind as u32, fetch.into(), word, bytes, operand, expected, pe) };
    from_bits(old)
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

/// Atomics. Floats are fetched, set and swapped, and have additions of their own:
///
/// ```compile_fail,E0277
/// # use nvshmem_device::{Span, kernel::{Group, next_pe}};
/// fn add(sums: Span<f32>) {
///     Group::thread().atomic_add(sums.at(next_pe()), 0, 1.0);
/// }
/// ```
///
#[doc = example!("atomics")]
impl Group<Thread> {
    atomics! {
        atomic_set, atomic_swap: AtomicValue = Swap, "Stores `value`";
        atomic_add, atomic_fetch_add: AtomicInteger = Add, "Adds `value`, wrapping";
        atomic_and, atomic_fetch_and: AtomicInteger = And, "Takes the bitwise and with `value`";
        atomic_or, atomic_fetch_or: AtomicInteger = Or, "Takes the bitwise or with `value`";
        atomic_xor, atomic_fetch_xor: AtomicInteger = Xor, "Takes the exclusive or with `value`";
    }

    /// Adds to an `f16`, `f32` or `f64`. `quiet` or a barrier completes it. It needs NVSHMEM 3.7, and
    /// over a network the `ibrc` transport.
    #[doc(alias = "nvshmemx_float_atomic_add")]
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn atomic_add_float<T: Number>(self, target: Remote<T>, index: usize, value: T) {
        add_float(false, target, index, value);
    }

    /// An [`atomic_add_float`](Self::atomic_add_float) that returns the old value.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn atomic_fetch_add_float<T: Number>(self, target: Remote<T>, index: usize, value: T) -> T {
        add_float(true, target, index, value)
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
