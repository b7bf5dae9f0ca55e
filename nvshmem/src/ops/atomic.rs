//! Atomics and single values. The library's host atomics are stubs, so ours run as kernels.

use nvshmem_device::{AtomicInteger, AtomicValue, Number};
use nvshmem_sys as sys;

use super::Queue;
use super::transfer::{Direction, check_len};
use crate::error::Result;
use crate::machine::path;
use crate::memory::{Destination, Remote};
use crate::pe::Pe;
use crate::runtime::{StreamCall, lock_watched};
use crate::shim::abi::{AtomicCall, AtomicKind};

#[cfg(doc)]
use crate::error::Error;

/// An atomic operation on one element, for [`Queue::atomic`], [`Queue::fetch_atomic`] or
/// [`Pe::fetch_atomic`]. It is atomic with respect to other atomics, from hosts and from kernels.
///
/// ```
/// # nvshmem::Job::new().pes(3).emulate_without_gpu(true).run(|pe| {
/// use nvshmem::{Atomic, PeId};
///
/// let counter = pe.zeros::<u64>(1)?;
/// let ticket = pe.fetch_atomic(counter.at(PeId::new(0)), Atomic::increment())?;
/// let mut tickets = pe.all_gather_value(pe.world(), ticket)?;
/// tickets.sort();
/// assert_eq!(tickets, [0, 1, 2]); // on 3 PEs
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use = "an operation does nothing until it is given to a queue or a PE"]
pub struct Atomic<T> {
    kind: AtomicKind,
    operand: T,
    expected: T,
}

impl<T: Number> Atomic<T> {
    fn new(kind: AtomicKind, operand: T) -> Self {
        Self { kind, operand, expected: T::zeroed() }
    }
}

#[cfg_attr(doc, nvshmem_macros::c_names)]
impl<T: AtomicValue> Atomic<T> {
    /// Leaves the element as it is, so that it is only fetched.
    #[doc(alias("nvshmem_TYPENAME_atomic_fetch", "load"))]
    pub fn fetch() -> Self {
        Self::new(AtomicKind::Fetch, T::zeroed())
    }

    /// Stores `value`. In a fetching call, that is a swap.
    #[doc(alias("nvshmem_TYPENAME_atomic_set", "nvshmem_TYPENAME_atomic_swap", "swap", "store"))]
    pub fn set(value: T) -> Self {
        Self::new(AtomicKind::Swap, value)
    }
}

#[allow(clippy::should_implement_trait, reason = "`add` names an operation and takes no `self`")]
#[cfg_attr(doc, nvshmem_macros::c_names)]
impl<T: AtomicInteger> Atomic<T> {
    /// Stores `new` if the element equals `expected`.
    #[doc(alias = "nvshmem_TYPENAME_atomic_compare_swap")]
    pub fn compare_swap(expected: T, new: T) -> Self {
        Self { expected, ..Self::new(AtomicKind::CompareSwap, new) }
    }

    /// Adds `value`, wrapping round.
    #[doc(alias("nvshmem_TYPENAME_atomic_add", "nvshmem_TYPENAME_atomic_fetch_add", "fetch_add"))]
    pub fn add(value: T) -> Self {
        Self::new(AtomicKind::Add, value)
    }

    /// Adds 1, wrapping round.
    #[doc(alias("nvshmem_TYPENAME_atomic_inc", "nvshmem_TYPENAME_atomic_fetch_inc"))]
    pub fn increment() -> Self {
        Self::add(from_word(1))
    }

    /// Takes the bitwise and with `value`.
    #[doc(alias("nvshmem_TYPENAME_atomic_and", "nvshmem_TYPENAME_atomic_fetch_and"))]
    pub fn and(value: T) -> Self {
        Self::new(AtomicKind::And, value)
    }

    /// Takes the bitwise or with `value`.
    #[doc(alias("nvshmem_TYPENAME_atomic_or", "nvshmem_TYPENAME_atomic_fetch_or"))]
    pub fn or(value: T) -> Self {
        Self::new(AtomicKind::Or, value)
    }

    /// Takes the bitwise exclusive or with `value`.
    #[doc(alias("nvshmem_TYPENAME_atomic_xor", "nvshmem_TYPENAME_atomic_fetch_xor"))]
    pub fn xor(value: T) -> Self {
        Self::new(AtomicKind::Xor, value)
    }
}

impl<T: AtomicValue + From<f32>> Atomic<T> {
    /// Adds `value` to an `f32` or an `f64`, on any release of the library.
    ///
    /// It repeats a compare-and-swap until no other update comes between, so it is slow on an element
    /// that many PEs update at once.
    #[doc(alias("nvshmemx_TYPENAME_atomic_add", "nvshmemx_TYPENAME_atomic_fetch_add"))]
    #[doc(alias("nvshmemx_float_atomic_add", "nvshmemx_float_atomic_fetch_add"))]
    #[doc(alias("nvshmemx_double_atomic_add", "nvshmemx_double_atomic_fetch_add"))]
    #[doc(alias("nvshmemx_half_atomic_add", "nvshmemx_half_atomic_fetch_add"))]
    pub fn add_float(value: T) -> Self {
        Self::new(AtomicKind::AddFloat, value)
    }
}

fn to_word<T: Number>(value: T) -> u64 {
    let mut bytes = [0; 8];
    bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    u64::from_le_bytes(bytes)
}

fn from_word<T: Number>(word: u64) -> T {
    bytemuck::pod_read_unaligned(&word.to_le_bytes()[..size_of::<T>()])
}

/// Queues the operation. `old` is 0, or memory for one element that outlives the stream's work.
fn issue<T: Number>(
    call: &StreamCall<'_>,
    target: Remote<'_, T>,
    operation: Atomic<T>,
    old: u64,
) -> Result<()> {
    target.view.owner.admit(call)?;
    let (machine, captured) = (&call.runtime.machine, call.capture.is_some());
    let mapped = target.view.owner.offset_at(target.pe)?.is_some();
    check_len(call.name, "target", 1, target.view.len())?;
    let (address, bytes, pe) = (target.view.address(), size_of::<T>(), target.pe.as_raw());
    if operation.kind != AtomicKind::Store {
        let plain_add = operation.kind == AtomicKind::Add && bytes == 8 && old == 0;
        path::admit_atomic(machine, call.name, plain_add)?;
    }
    let direction =
        if operation.kind == AtomicKind::Fetch { Direction::Get } else { Direction::Put };
    call.note_flows(|me| [(direction.between(me, target.pe), bytes as u64)]);
    if operation.kind == AtomicKind::Store && path::puts_from_stack(machine, mapped, captured) {
        let value = (&raw const operation.operand).cast();
        let _library = call.library()?;
        // SAFETY: the element is live and mapped, and the driver takes in a small pageable source
        // at once, without waiting for the stream.
        unsafe {
            sys::nvshmemx_putmem_on_stream(address as _, value, bytes, pe, call.stream.raw())
        };
        return Ok(());
    }
    let arguments = AtomicCall {
        target: address,
        old,
        operand: to_word(operation.operand),
        expected: to_word(operation.expected),
        kind: operation.kind,
        bytes: bytes as u32,
        pe,
        fence: captured.into(),
    };
    let _library = call.library()?;
    // SAFETY: the target is one live, aligned, symmetric element on a PE that exists.
    unsafe { call.runtime.shims.atomic.launch(&call.stream.cuda, 1, 1, &arguments) }
}

#[cfg_attr(doc, nvshmem_macros::c_names)]
impl Queue {
    /// Applies `operation` to the one element of `target`. Complete once the stream passes it.
    ///
    /// # Errors
    /// [`Error::NoSuchPe`]; [`Error::LengthMismatch`] unless the target is one element, as
    /// [`Buffer::element`](crate::Buffer::element) gives; [`Error::Unsupported`] on a machine that
    /// has no such atomic.
    #[track_caller]
    pub fn atomic<T: AtomicValue>(
        &self,
        target: Remote<'_, T>,
        operation: Atomic<T>,
    ) -> Result<()> {
        issue(&self.call("atomic")?, target, operation, 0)
    }

    /// Like [`atomic`](Self::atomic), storing the element's previous value in the one element of `old`.
    ///
    /// # Errors
    /// [`Error::NoSuchPe`], [`Error::Unsupported`]; [`Error::LengthMismatch`] unless each operand
    /// is one element.
    #[track_caller]
    pub fn fetch_atomic<T: AtomicValue>(
        &self,
        old: impl Destination<T>,
        target: Remote<'_, T>,
        operation: Atomic<T>,
    ) -> Result<()> {
        let call = self.call("fetch_atomic")?;
        old.lend(&call, |old| {
            check_len(call.name, "destination", 1, old.len)?;
            issue(&call, target, operation, old.address)
        })
    }

    /// Stores `value` in the one element of `dst`, with a single store. Complete once the stream
    /// passes it.
    ///
    /// # Errors
    /// [`Error::NoSuchPe`]; [`Error::LengthMismatch`] unless the destination is one element.
    #[doc(alias = "nvshmemx_TYPENAME_p_on_stream")]
    #[track_caller]
    pub fn put_value<T: Number>(&self, dst: Remote<'_, T>, value: T) -> Result<()> {
        issue(&self.call("put_value")?, dst, Atomic::new(AtomicKind::Store, value), 0)
    }
}

#[cfg_attr(doc, nvshmem_macros::c_names)]
impl Pe {
    /// The blocking form of [`Queue::atomic`].
    ///
    /// # Errors
    /// [`Error::NoSuchPe`], [`Error::Unsupported`]; [`Error::LengthMismatch`] unless each operand
    /// is one element.
    #[track_caller]
    pub fn atomic<T: AtomicValue>(
        &self,
        target: Remote<'_, T>,
        operation: Atomic<T>,
    ) -> Result<()> {
        StreamCall::blocking(self.runtime, "atomic", None, |call| issue(call, target, operation, 0))
    }

    /// Applies `operation` to the one element of `target`, and returns the element's previous value.
    ///
    /// # Errors
    /// [`Error::NoSuchPe`], [`Error::Unsupported`]; [`Error::LengthMismatch`] unless each operand
    /// is one element.
    #[track_caller]
    pub fn fetch_atomic<T: AtomicValue>(
        &self,
        target: Remote<'_, T>,
        operation: Atomic<T>,
    ) -> Result<T> {
        let scratch = lock_watched(&self.runtime.areas.scratch, "fetch_atomic")?;
        let old = scratch.word.address();
        StreamCall::blocking(self.runtime, "fetch_atomic", None, |call| {
            issue(call, target, operation, old)
        })?;
        // SAFETY: the kernel has written the word, which `target` keeps shut-down from freeing.
        Ok(unsafe { (old as *const T).read() })
    }

    /// The blocking form of [`Queue::put_value`].
    ///
    /// # Errors
    /// [`Error::NoSuchPe`]; [`Error::LengthMismatch`] unless the destination is one element.
    #[doc(alias = "nvshmem_TYPENAME_p")]
    #[track_caller]
    pub fn put_value<T: Number>(&self, dst: Remote<'_, T>, value: T) -> Result<()> {
        let store = Atomic::new(AtomicKind::Store, value);
        StreamCall::blocking(self.runtime, "put_value", None, |call| issue(call, dst, store, 0))
    }
}
