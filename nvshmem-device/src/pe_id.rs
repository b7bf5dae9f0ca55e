//! The number of a PE.

use core::fmt;

/// A PE's number in the whole job. Operations never take a rank in a team.
///
/// Any number can be written down; the operation that is given it checks it against the job's size.
///
/// ```
/// let third = nvshmem_device::PeId::new(2);
/// assert_eq!((third.index(), format!("PE {third}")), (2, "PE 2".into()));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct PeId(i32);

impl PeId {
    /// The PE with this index. An index beyond C's `int` becomes the largest one, which no job has.
    #[inline]
    pub const fn new(index: usize) -> Self {
        Self(if index > i32::MAX as usize { i32::MAX } else { index as i32 })
    }

    /// The index, from 0.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    /// The number as the C library takes it.
    #[inline]
    pub const fn as_raw(self) -> i32 {
        self.0
    }
}

impl fmt::Display for PeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
