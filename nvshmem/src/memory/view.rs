//! Borrowed parts of symmetric memory, here and on other PEs.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;
use nvshmem_device::{PeId, Span};

use super::Buffer;
use super::allocation::{self, Allocation};
use crate::error::Result;

/// A borrowed part of a [`Buffer`], on this PE.
///
/// It is like a `&[Cell<T>]` on the GPU: cheap to copy, and writable through any copy, since peers
/// write to it too. cudarc takes it as a device pointer and as a kernel argument.
///
/// ```
/// # nvshmem::Job::new().pes(1).emulate_without_gpu(true).run(|pe| {
/// let bytes = pe.from_slice(&[0u8, 0, 1, 0, 2, 0])?;
/// let pairs = bytes.slice(2..)?.cast::<u16>()?;
/// assert_eq!(pe.on(pe.stream())?.to_vec(pairs)?, [1, 2]);
/// assert!(pairs.slice(..3).is_err());
/// # Ok(()) }).unwrap();
/// ```
pub struct View<'a, T> {
    pub(crate) owner: &'a Arc<Allocation>,
    pub(crate) span: Span<T>,
}

impl<'a, T: Pod> View<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.span.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.span.is_empty()
    }

    /// The elements in `range`.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(Self { span: allocation::part(self.span, range)?, ..self })
    }

    /// The one element at `index`, as atomics and single values take it.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
    #[inline]
    pub fn element(self, index: usize) -> Result<Self> {
        self.slice(index..=index)
    }

    /// The same bytes as elements of another type.
    ///
    /// # Errors
    /// [`Error::InvalidCast`](crate::Error::InvalidCast) unless they are a whole number of aligned
    /// elements.
    pub fn cast<U: Pod>(self) -> Result<View<'a, U>> {
        Ok(View { owner: self.owner, span: allocation::cast(self.span)? })
    }

    /// The same elements on `pe`. The operation that is given them checks that the PE exists.
    #[inline]
    pub fn at(self, pe: PeId) -> Remote<'a, T> {
        Remote { view: self, pe }
    }

    /// An owning handle to these elements, which keeps the whole allocation alive. Nothing is copied.
    pub fn into_owned(self) -> Buffer<T> {
        Buffer { owner: self.owner.clone(), span: self.span }
    }

    /// The elements as a kernel receives them, to put in a struct of arguments.
    pub fn span(self) -> Span<T> {
        self.owner.expose(self.span)
    }

    /// The device address of the first element, valid while the buffer lives.
    pub fn as_raw(self) -> *mut T {
        self.span().as_raw()
    }

    #[inline]
    pub(crate) fn address(self) -> u64 {
        self.span.as_raw() as u64
    }
}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<'_, T> {}

impl<'a, T> From<&View<'a, T>> for View<'a, T> {
    fn from(view: &Self) -> Self {
        *view
    }
}

impl<T> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("View").field(&self.span).finish()
    }
}

/// Symmetric memory on a given PE: the far side of a transfer. It is never a device pointer.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let values = pe.from_slice(&[0, 1, 10 * pe.id().index()])?;
/// let (theirs, mut tail) = (values.at(pe.next()), [0; 2]);
/// pe.get(&mut tail, theirs.slice(1..)?)?;
/// assert_eq!((theirs.len(), tail), (3, [1, 10 * theirs.pe().index()]));
/// # Ok(()) }).unwrap();
/// ```
pub struct Remote<'a, T> {
    pub(crate) view: View<'a, T>,
    pub(crate) pe: PeId,
}

impl<'a, T: Pod> Remote<'a, T> {
    /// The PE.
    pub fn pe(self) -> PeId {
        self.pe
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.view.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.view.is_empty()
    }

    /// The elements in `range`, on the same PE.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(Self { view: self.view.slice(range)?, ..self })
    }

    /// The same elements on this PE.
    pub fn local(self) -> View<'a, T> {
        self.view
    }
}

impl<T> Clone for Remote<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Remote<'_, T> {}

impl<T> fmt::Debug for Remote<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remote").field(&self.view.span).field(&self.pe).finish()
    }
}
