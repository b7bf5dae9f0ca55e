//! The owning handle to symmetric memory.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;
use nvshmem_device::{PeId, Span};

use super::allocation::{self, Allocation};
use super::{Remote, View};
use crate::error::Result;
use crate::pe::Pe;

/// Symmetric memory: elements that exist at the same place on every PE. [`Pe::zeros`] makes one.
///
/// Dropping it is local and never blocks. The memory is freed by a later allocation or by
/// [`Pe::reclaim`], once every PE has dropped all its handles and finished the GPU work that it had
/// queued by then. So a put to a peer that has dropped its handle still lands in live memory.
///
/// cudarc takes it as a device pointer, and as a kernel argument for a pointer or a span.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let mine = pe.from_slice(&[pe.id().index(); 4])?; // every PE gets one of the same size
/// assert_eq!(pe.stream().clone_dtoh(&mine)?, [pe.id().index(); 4]); // cudarc reads it
/// assert_eq!(pe.get_value(mine.element(3)?.at(pe.next()))?, pe.next().index()); // so do peers
/// # Ok(()) }).unwrap();
/// ```
#[doc(alias = "nvshmem_free")]
pub struct Buffer<T> {
    pub(crate) owner: Arc<Allocation>,
    pub(crate) span: Span<T>,
}

impl<T: Pod> Buffer<T> {
    /// Wraps symmetric memory that other code owns. It is never freed from here.
    ///
    /// # Safety
    /// `ptr` points to `len` aligned elements in `pe`'s symmetric heap. They stay allocated on every
    /// PE until this handle and all that were made from it are dropped and their GPU work is done.
    pub unsafe fn from_raw(pe: &Pe, ptr: *mut T, len: usize) -> Self {
        Self { owner: Allocation::new(pe.runtime, None), span: allocation::span(ptr as u64, len) }
    }

    /// Tells the emulator's race checker that races on this buffer are deliberate. It covers the
    /// whole allocation that the buffer is part of, in this PE's accesses to any PE's copy, so call
    /// it on every PE. On a GPU it does nothing.
    pub fn allow_races(&self) {
        crate::emulator::allow_races(self.span.as_raw() as u64);
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.span.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.span.is_empty()
    }

    /// All the elements.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        self.into()
    }

    /// The elements in `range`.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        self.view().slice(range)
    }

    /// The one element at `index`, as atomics and single values take it.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
    #[inline]
    pub fn element(&self, index: usize) -> Result<View<'_, T>> {
        self.view().element(index)
    }

    /// The same bytes as elements of another type.
    ///
    /// # Errors
    /// [`Error::InvalidCast`](crate::Error::InvalidCast) unless they are a whole number of aligned
    /// elements.
    pub fn cast<U: Pod>(&self) -> Result<View<'_, U>> {
        self.view().cast()
    }

    /// The same elements on `pe`. The operation that is given them checks that the PE exists.
    #[inline]
    pub fn at(&self, pe: PeId) -> Remote<'_, T> {
        self.view().at(pe)
    }

    /// The elements as a kernel receives them, to put in a struct of arguments.
    pub fn span(&self) -> Span<T> {
        self.owner.expose(self.span)
    }

    /// The device address of the first element, valid while the buffer lives.
    pub fn as_raw(&self) -> *mut T {
        self.span().as_raw()
    }
}

impl<'a, T> From<&'a Buffer<T>> for View<'a, T> {
    #[inline]
    fn from(buffer: &'a Buffer<T>) -> Self {
        View { owner: &buffer.owner, span: buffer.span }
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Buffer").field(&self.span).finish()
    }
}
