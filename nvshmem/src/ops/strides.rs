//! Checks the layout of a strided or two-dimensional transfer.

use nvshmem_device::Strides;

use crate::error::{Error, Result};

/// A checked layout, in bytes. A contiguous one has one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub rows: usize,
    pub row_bytes: usize,
    pub dst_pitch: usize,
    pub src_pitch: usize,
}

impl Shape {
    /// Checks the rows against both operands' lengths.
    pub fn fit(strides: Strides, size: usize, dst_len: usize, src_len: usize) -> Result<Self> {
        let [rows, width, dst_stride, src_stride] = strides.parts();
        let pitch = |operand, stride: usize, len: usize| {
            if stride < width {
                return Err(Error::InvalidStride { operand, stride, width });
            }
            if rows <= 1 || width == 0 {
                let end = if rows == 0 { 0 } else { width };
                return if end <= len {
                    Ok(end * size)
                } else {
                    Err(Error::OutOfBounds { start: 0, end: end as u128, len })
                };
            }
            let start = (rows as u128 - 1) * stride as u128;
            match start + width as u128 {
                end if end <= len as u128 => Ok(stride * size),
                end => Err(Error::OutOfBounds { start, end, len }),
            }
        };
        let dst_pitch = pitch("destination", dst_stride, dst_len)?;
        let src_pitch = pitch("source", src_stride, src_len)?;
        Ok(match (rows, width) {
            (0, _) | (_, 0) => Shape::contiguous(0),
            _ if dst_pitch == width * size && src_pitch == dst_pitch => {
                Shape::contiguous(rows * dst_pitch)
            }
            _ => Shape { rows, row_bytes: width * size, dst_pitch, src_pitch },
        })
    }

    #[inline]
    pub const fn contiguous(bytes: usize) -> Self {
        Self { rows: 1, row_bytes: bytes, dst_pitch: bytes, src_pitch: bytes }
    }

    /// The figures as the kernels take them.
    pub fn words(self) -> [u64; 4] {
        [self.rows, self.row_bytes, self.dst_pitch, self.src_pitch].map(|figure| figure as u64)
    }

    /// Whether some byte is in a row of both sides. Rows may interleave, as two columns do.
    pub fn overlaps(self, dst: u64, src: u64) -> bool {
        let width = self.row_bytes as u64;
        let (dst_pitch, src_pitch) = (self.dst_pitch as u64, self.src_pitch as u64);
        let end = |start: u64, pitch: u64| start + (self.rows as u64 - 1) * pitch + width;
        let (dst_end, src_end) = (end(dst, dst_pitch), end(src, src_pitch));
        if width == 0 || dst_end <= src || src_end <= dst {
            return false;
        }
        if dst_pitch == src_pitch {
            let shift = dst.abs_diff(src) % dst_pitch;
            return shift < width || dst_pitch - shift < width;
        }
        let (mut dst, mut src) = (dst, src);
        while dst < dst_end && src < src_end {
            if dst.abs_diff(src) < width {
                return true;
            }
            if dst < src { dst += dst_pitch } else { src += src_pitch }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_must_lie_within_both_operands() {
        let column = Strides::rows(4).src_stride(10);
        assert_eq!(
            Shape::fit(column, 4, 4, 31),
            Ok(Shape { rows: 4, row_bytes: 4, dst_pitch: 4, src_pitch: 40 })
        );
        assert_eq!(
            Shape::fit(column, 4, 4, 30),
            Err(Error::OutOfBounds { start: 30, end: 31, len: 30 })
        );
        assert!(Shape::fit(column, 4, 3, 31).is_err());
        assert!(
            Shape::fit(Strides::rows(usize::MAX).src_stride(usize::MAX), 4, usize::MAX, 9).is_err()
        );
        assert!(matches!(
            Shape::fit(column.dst_stride(0), 4, 4, 31),
            Err(Error::InvalidStride { .. })
        ));
    }

    #[test]
    fn degenerate_layouts_become_contiguous() {
        assert_eq!(Shape::fit(Strides::rows(3).width(2), 4, 6, 6), Ok(Shape::contiguous(24)));
        assert_eq!(
            Shape::fit(Strides::rows(1).width(2).src_stride(usize::MAX), 4, 2, 2),
            Ok(Shape::contiguous(8))
        );
        assert_eq!(
            Shape::fit(Strides::rows(0).width(usize::MAX), 4, 0, 0),
            Ok(Shape::contiguous(0))
        );
        assert_eq!(
            Shape::fit(Strides::rows(9).width(0).src_stride(7), 4, 0, 0),
            Ok(Shape::contiguous(0))
        );
    }

    #[test]
    fn overlap_agrees_with_comparing_every_byte() {
        for (rows, row_bytes) in [(1, 3), (2, 1), (3, 2), (4, 3)] {
            for (dst_pitch, src_pitch) in (3..8).flat_map(|dst| (3..8).map(move |src| (dst, src))) {
                let shape = Shape { rows, row_bytes, dst_pitch, src_pitch };
                let bytes = |start: usize, pitch: usize| -> Vec<usize> {
                    (0..rows * row_bytes)
                        .map(|i| start + i / row_bytes * pitch + i % row_bytes)
                        .collect()
                };
                for dst in 0..60 {
                    let expected =
                        bytes(dst, dst_pitch).iter().any(|b| bytes(30, src_pitch).contains(b));
                    assert_eq!(shape.overlaps(dst as u64, 30), expected, "{shape:?} at {dst}");
                }
            }
        }
    }
}
