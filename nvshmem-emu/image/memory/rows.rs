//! A copy of evenly spaced runs of bytes, of which a plain copy is the case of one run.

use super::place::Place;

#[derive(Clone)]
pub struct Rows {
    pub dst: Place,
    pub src: Place,
    count: usize,
    bytes: usize,
    dst_pitch: usize,
    src_pitch: usize,
}

impl Rows {
    pub fn one(dst: Place, src: Place) -> Self {
        Self { count: 1, bytes: src.len, dst_pitch: 0, src_pitch: 0, dst, src }
    }

    /// `count` runs of `bytes`. Each side is its pitch, and what makes its place from its extent.
    pub fn new(
        count: usize,
        bytes: usize,
        (dst_pitch, dst): (usize, impl FnOnce(usize) -> Place),
        (src_pitch, src): (usize, impl FnOnce(usize) -> Place),
    ) -> Self {
        let count = if bytes == 0 { 0 } else { count };
        let extent = |pitch: usize| match count {
            0 => 0,
            _ => (count - 1).saturating_mul(pitch).saturating_add(bytes),
        };
        let (dst, src) = (dst(extent(dst_pitch)), src(extent(src_pitch)));
        Self { dst, src, count, bytes, dst_pitch, src_pitch }
    }

    /// Fails if a plain copy would read what it writes, for which the result is undefined.
    pub fn disjoint(self, call: &str) -> Self {
        let overlap = self.count == 1 && self.dst.overlaps(&self.src);
        require!(!overlap, "{call}: the source and the destination overlap");
        self
    }

    pub fn copy(&self) {
        for row in 0..self.count {
            self.dst.copy_part(row * self.dst_pitch, &self.src, row * self.src_pitch, self.bytes);
        }
        self.dst.announce();
    }

    /// Reads the source now, and returns what writes the destination.
    pub fn stage(self) -> impl FnOnce() + Clone + Send + Sync {
        let staged = self.src.read();
        move || {
            // A GPU writes a word once. `memcpy` may do so twice, and undo a reader's answer.
            if self.count == 1 && self.dst.is_word() {
                let word = staged.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
                self.dst.update(|_| word);
                return;
            }
            self.dst.modify(|dst| {
                for row in 0..self.count {
                    let from = &staged[row * self.src_pitch..][..self.bytes];
                    dst[row * self.dst_pitch..][..self.bytes].copy_from_slice(from);
                }
            });
        }
    }
}
