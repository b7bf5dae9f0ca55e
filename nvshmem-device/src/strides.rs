//! The layout of a strided or two-dimensional transfer.

/// Which elements a strided transfer moves: so many rows, evenly spaced on each side.
///
/// All figures count elements. Column `x` of a grid with `ny` rows of `nx` is
/// `Strides::rows(ny).src_stride(nx)`, taken from `grid.slice(x..)`.
///
/// ```
/// // Two columns of a grid with 8 rows of 10, packed at the destination.
/// let columns = nvshmem_device::Strides::rows(8).width(2).src_stride(10);
/// assert_eq!(columns.parts(), [8, 2, 2, 10]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Strides {
    rows: usize,
    width: usize,
    dst: Option<usize>,
    src: Option<usize>,
}

impl Strides {
    /// So many rows of one element, packed tightly on both sides.
    pub const fn rows(rows: usize) -> Self {
        Self { rows, width: 1, dst: None, src: None }
    }

    /// The number of elements in a row.
    pub const fn width(self, width: usize) -> Self {
        Self { width, ..self }
    }

    /// The distance from one row's start to the next one's in the destination.
    pub const fn dst_stride(self, stride: usize) -> Self {
        Self { dst: Some(stride), ..self }
    }

    /// The distance from one row's start to the next one's in the source.
    pub const fn src_stride(self, stride: usize) -> Self {
        Self { src: Some(stride), ..self }
    }

    /// The rows, their width, and the destination's and the source's stride.
    #[doc(hidden)]
    #[inline]
    pub fn parts(self) -> [usize; 4] {
        [self.rows, self.width, self.dst.unwrap_or(self.width), self.src.unwrap_or(self.width)]
    }
}
