//! Buffers, signals and teams as a kernel receives them.

use core::fmt;
use core::marker::PhantomData;

/// Symmetric memory as a kernel receives it: an address, then a count of elements.
///
/// It keeps nothing alive. Whoever launches the kernel holds the buffer until the launch is queued.
#[repr(C)]
pub struct Span<T> {
    address: u64,
    len: u64,
    element: PhantomData<T>,
}

impl<T> Span<T> {
    /// Describes `len` elements at `ptr`.
    ///
    /// # Safety
    /// Whenever a kernel uses the span, they must be aligned, live, symmetric memory.
    #[inline]
    pub unsafe fn from_raw(ptr: *mut T, len: usize) -> Self {
        Self { address: ptr as u64, len: len as u64, element: PhantomData }
    }

    /// The device address of this PE's copy.
    #[inline]
    pub fn as_raw(self) -> *mut T {
        self.address as *mut T
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        self.len as usize
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

impl<T> Clone for Span<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Span<T> {}

impl<T> fmt::Debug for Span<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Span({:#x}, {})", self.address, self.len)
    }
}

/// Signals as a kernel receives them, laid out like a [`Span`] of `u64`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct SignalSpan(Span<u64>);

impl SignalSpan {
    /// Describes `len` signals at `ptr`.
    ///
    /// # Safety
    /// Whenever a kernel uses them, they must be aligned, live, symmetric memory.
    #[inline]
    pub unsafe fn from_raw(ptr: *mut u64, len: usize) -> Self {
        // SAFETY: the caller's promise is the same.
        Self(unsafe { Span::from_raw(ptr, len) })
    }

    /// The device address of this PE's first signal.
    #[inline]
    pub fn as_raw(self) -> *mut u64 {
        self.0.as_raw()
    }

    /// The number of signals.
    #[inline]
    pub fn len(self) -> usize {
        self.0.len()
    }

    /// Whether there are no signals.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }
}

/// A team as a kernel receives it, laid out like C's `nvshmem_team_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct TeamHandle(i32);

impl TeamHandle {
    /// Wraps the C library's handle.
    ///
    /// # Safety
    /// Whenever a kernel uses the handle, it must name a live team that includes this PE.
    #[inline]
    pub const unsafe fn from_raw(raw: i32) -> Self {
        Self(raw)
    }

    /// The C library's handle.
    #[inline]
    pub const fn as_raw(self) -> i32 {
        self.0
    }
}

const _: () = {
    assert!(size_of::<Span<u8>>() == 16 && align_of::<Span<u8>>() == 8);
    assert!(core::mem::offset_of!(Span<u8>, len) == 8);
    assert!(size_of::<SignalSpan>() == 16 && size_of::<TeamHandle>() == 4);
};
