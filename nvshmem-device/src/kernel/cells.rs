//! Memory that only this GPU's loads and stores reach: shared, local to a PE, or a peer's.

use core::marker::PhantomData;
use core::ops::RangeBounds;

use bytemuck::Pod;

use super::memory::{accesses, from_words, into_words, pack, unpack};
use super::ptx::{self, ptx};
use super::{Remote, shims};
use crate::Span;

/// Elements that this thread can load, store and change atomically, but not put or get.
///
/// They are a block's [`shared!`](crate::shared) memory, a [`Span`]'s own copy, a
/// [mapped](Remote::mapped) peer's, or as a kernel's parameter any device memory. A load that races
/// with a store gives an unspecified value.
///
#[doc = example!("cells")]
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Cells<T> {
    /// With a generic address, which is not symmetric.
    span: Span<T>,
    /// An address in shared memory means something else to another block.
    in_this_thread: PhantomData<*const ()>,
}

/// Declares an array in the block's shared memory, as [`Cells`](crate::kernel::Cells).
///
/// Each use in the source is one array for the whole block, however often it runs. Its elements are
/// unspecified at first.
///
#[doc = example!("shared")]
#[doc(alias = "__shared__")]
#[macro_export]
macro_rules! shared {
    ($type:ty; $len:expr) => {
        $crate::kernel::Cells::<$type>::declare::<{ $len }, _>(|| ())
    };
}

/// Each instance is one array, so it must not be copied into its callers.
#[inline(never)]
#[allow(clippy::extra_unused_type_parameters)]
fn shared_array<T, const N: usize, Use>() -> *mut T {
    let address;
    // SAFETY: it declares the array and takes its address.
    unsafe {
        #[cfg(target_arch = "nvptx64")]
        core::arch::asm!(
            "{{ .shared .align {align} .b8 cells[{bytes}]; cvta.shared.u64 {address}, cells; }}",
            align = const if align_of::<T>() > 16 { align_of::<T>() } else { 16 },
            bytes = const size_of::<[T; N]>(),
            address = out(reg64) address,
            options(pure, nomem, nostack),
        );
        #[cfg(not(target_arch = "nvptx64"))]
        ptx!(""; out reg64 address);
    }
    address
}

impl<T: Pod> Cells<T> {
    /// The array of one use of `shared!`, whose closure has a type of its own.
    #[doc(hidden)]
    #[inline(always)]
    pub fn declare<const N: usize, Use>(_: Use) -> Self {
        const { assert!(size_of::<[T; N]>() > 0, "a shared array cannot be empty") };
        // SAFETY: the array lives as long as the block.
        unsafe { Self::from_raw(shared_array::<T, N, Use>(), N) }
    }

    /// As many elements as fit in the dynamic shared memory that the launch asked for. Every call
    /// gives the same bytes.
    #[inline(always)]
    pub fn dynamic_shared() -> Self {
        const { assert!(size_of::<T>() > 0, "elements cannot be zero-sized") };
        const { assert!(align_of::<T>() <= 16, "dynamic shared memory is aligned to 16 bytes") };
        let bytes: u32;
        // SAFETY: the register has no effect, and says how many bytes the shim's address has.
        unsafe {
            ptx!("mov.u32 {}, %dynamic_smem_size;"; out reg32 bytes; with pure, nomem);
            Self::from_raw(shims::dynamic_shared().cast(), bytes as usize / size_of::<T>())
        }
    }

    /// # Safety
    /// This thread can load and store the elements for as long as it runs, and they are aligned.
    #[inline(always)]
    pub(super) unsafe fn from_raw(address: *mut T, len: usize) -> Self {
        // SAFETY: this span only measures, and never reaches the library.
        unsafe { Span::from_raw(address, len) }.into()
    }

    /// The number of elements.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.span.len()
    }

    /// Whether there are no elements.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.span.is_empty()
    }

    accesses!(generic);

    /// The elements in `range`.
    #[inline(always)]
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        self.span.slice(range).into()
    }

    /// The same bytes as elements of another type, of which they must be a whole, aligned number.
    #[inline(always)]
    #[track_caller]
    pub fn cast<U: Pod>(self) -> Cells<U> {
        self.span.cast().into()
    }

    #[inline(always)]
    pub(super) fn start(self) -> *mut u8 {
        self.span.start()
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn address(self, index: usize) -> *mut u8 {
        self.span.address(index)
    }

    #[inline(always)]
    #[track_caller]
    fn wide_address<const N: usize>(self, index: usize) -> *mut u8 {
        self.span.wide_address::<N>(index)
    }
}

/// This PE's copy.
impl<T: Pod> From<Span<T>> for Cells<T> {
    #[inline(always)]
    fn from(span: Span<T>) -> Self {
        Self { span, in_this_thread: PhantomData }
    }
}

impl<T: Pod> Remote<T> {
    /// The elements, to load and store directly, unless the PE is reached by a network. Such a store
    /// is delivered as a put is.
    #[inline(always)]
    pub fn mapped(self) -> Option<Cells<T>> {
        // SAFETY: the peer's copy is as long as this PE's, and lives as long.
        self.peer_pointer().map(|address| unsafe { Cells::from_raw(address.as_ptr(), self.len()) })
    }
}
