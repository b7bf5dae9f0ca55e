//! The shared owner behind every handle to memory, and the arithmetic of ranges.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use nvshmem_device::{PeId, Span};

use crate::error::{Error, Result};
use crate::runtime::group::Group;
use crate::runtime::pins::HeapHold;
use crate::runtime::uses::Uses;
use crate::runtime::{Retiree, Runtime, StreamCall};

/// Keeps memory alive. Dropping it only retires the memory.
///
/// It is `pub` only because sealed traits name it; nothing outside the crate can.
pub struct Allocation {
    runtime: &'static Runtime,
    _heap: HeapHold,
    /// `None` for memory that other code owns.
    retiree: Option<Retiree>,
    pub(crate) uses: Arc<Uses>,
    /// `None` for memory that every PE has.
    share: Option<Share>,
}

/// A part of a pool, which only a team's members have.
struct Share {
    group: Arc<Group>,
    /// By the PE's number.
    is_member: Box<[bool]>,
    _pool: Arc<Allocation>,
}

impl Share {
    #[inline]
    fn require(&self, pe: PeId) -> Result<()> {
        let outside = || Error::NotAMember { pe, members: self.group.members.to_vec() };
        if self.is_member[pe.index()] { Ok(()) } else { Err(outside()) }
    }
}

impl Allocation {
    pub(crate) fn new(runtime: &'static Runtime, retiree: Option<Retiree>) -> Arc<Self> {
        let (_heap, uses) = (runtime.heap_users.hold(), Arc::default());
        Arc::new(Self { runtime, _heap, retiree, uses, share: None })
    }

    /// A part of `pool` that exists on the members of `group`.
    pub(super) fn part_of(pool: &Arc<Self>, group: &Arc<Group>, retiree: Retiree) -> Arc<Self> {
        let (runtime, uses) = (pool.runtime, Arc::default());
        let mut is_member: Box<[bool]> = vec![false; runtime.world.size()].into();
        group.members.iter().for_each(|pe| is_member[pe.index()] = true);
        let share = Some(Share { group: group.clone(), is_member, _pool: pool.clone() });
        let _heap = runtime.heap_users.hold();
        Arc::new(Self { runtime, _heap, retiree: Some(retiree), uses, share })
    }

    /// Checks that the memory exists on `pe`, and gives its offset there if this GPU maps it.
    #[inline]
    pub(crate) fn offset_at(&self, pe: PeId) -> Result<Option<u64>> {
        let offset = self.runtime.offsets.of(pe)?;
        self.share.as_ref().map_or(Ok(()), |share| share.require(pe)).map(|()| offset)
    }

    /// Checks that the memory exists on every member of one of its job's teams.
    #[inline]
    pub(crate) fn require_on(&self, team: &Group) -> Result<()> {
        match self.share.as_ref().filter(|share| share.group.id != team.id) {
            None => Ok(()),
            Some(share) => team.members.iter().try_for_each(|&pe| share.require(pe)),
        }
    }

    /// Hands a span of the memory to code whose use of it the crate cannot see.
    #[inline]
    pub(crate) fn expose<S>(&self, span: S) -> S {
        self.uses.expose();
        span
    }

    #[inline]
    pub(crate) fn runtime(&self) -> &'static Runtime {
        self.runtime
    }

    /// Checks that the memory is this job's, records its use, and pins it under capture.
    #[inline]
    pub(crate) fn admit(self: &Arc<Self>, call: &StreamCall<'_>) -> Result<()> {
        call.admit(self.runtime, self)?;
        call.note_use(&self.uses);
        Ok(())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(retiree) = self.retiree.take() {
            self.runtime().retired.add(retiree, Some(self.uses.clone()));
        }
    }
}

impl std::fmt::Debug for Allocation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Allocation").finish_non_exhaustive()
    }
}

/// Describes memory that an `Allocation` keeps alive. Every handle's element type passes through here.
#[inline]
pub(crate) fn span<T>(address: u64, len: usize) -> Span<T> {
    const {
        assert!(size_of::<T>() > 0, "elements of symmetric memory cannot be zero-sized");
        assert!(
            align_of::<T>() <= 512,
            "elements of symmetric memory are aligned to at most 512 bytes"
        );
    }
    // SAFETY: only kernels use a span as symmetric memory, and launching one is `unsafe`.
    unsafe { Span::from_raw(address as *mut T, len) }
}

/// The part of `whole` that `range` selects.
#[inline]
pub(crate) fn part<T>(whole: Span<T>, range: impl RangeBounds<usize>) -> Result<Span<T>> {
    let len = whole.len();
    let start = match range.start_bound() {
        Bound::Included(&start) => start as u128,
        Bound::Excluded(&start) => start as u128 + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end as u128 + 1,
        Bound::Excluded(&end) => end as u128,
        Bound::Unbounded => len as u128,
    };
    if start > end || end > len as u128 {
        return Err(Error::OutOfBounds { start, end, len });
    }
    Ok(span(whole.as_raw() as u64 + start as u64 * size_of::<T>() as u64, (end - start) as usize))
}

/// The same bytes as elements of another type.
pub(crate) fn cast<T, U>(whole: Span<T>) -> Result<Span<U>> {
    let (address, bytes) = (whole.as_raw() as u64, whole.len() * size_of::<T>());
    let (size, align) = (size_of::<U>(), align_of::<U>());
    if !bytes.is_multiple_of(size) || !address.is_multiple_of(align as u64) {
        return Err(Error::InvalidCast {
            address,
            bytes,
            element: std::any::type_name::<U>(),
            size,
            align,
        });
    }
    Ok(span(address, bytes / size))
}

/// The size of `len` elements of `size` bytes, if memory can be that large.
pub(crate) fn byte_count(len: usize, size: usize) -> Result<usize> {
    let bytes = len.checked_mul(size).filter(|&bytes| bytes <= isize::MAX as usize);
    bytes.ok_or(Error::TooLarge { len, size })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape<T>(span: Result<Span<T>>) -> Option<(u64, usize)> {
        span.ok().map(|span| (span.as_raw() as u64, span.len()))
    }

    #[test]
    #[allow(clippy::reversed_empty_ranges, reason = "a reversed range is one of the cases")]
    fn ranges_are_checked_without_overflow() {
        let whole = span::<u32>(512, 10);
        assert_eq!(shape(part(whole, 2..=4)), Some((520, 3)));
        assert_eq!(shape(part(whole, 10..)), Some((552, 0)));
        assert_eq!(shape(part(whole, ..11)), None);
        assert_eq!(shape(part(whole, 5..4)), None);
        assert_eq!(shape(part(whole, ..=usize::MAX)), None);
        assert_eq!(shape(part(whole, (Bound::Excluded(usize::MAX), Bound::Unbounded))), None);
    }

    #[test]
    fn casts_need_whole_aligned_elements() {
        assert_eq!(shape(cast::<u8, u32>(span(516, 8))), Some((516, 2)));
        assert_eq!(shape(cast::<u8, u64>(span(516, 8))), None);
        assert_eq!(shape(cast::<u8, u32>(span(512, 6))), None);
    }
}
