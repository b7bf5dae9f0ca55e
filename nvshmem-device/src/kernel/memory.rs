//! Spans inside a kernel: their elements, their parts and their copies on other PEs.

use core::ops::{Bound, RangeBounds};
use core::ptr::NonNull;

use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};

use super::check::check;
use super::place::check_pe;
use super::{ptx, shims};
use crate::{PeId, SignalSpan, Span};

/// Defines the loads and stores of a type that has `address` and `wide_address`, in a state space.
macro_rules! accesses {
    ($space:ident) => {
        /// Reads an element.
        #[cfg_attr(debug_assertions, inline(never))]
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[track_caller]
        pub fn load(self, index: usize) -> T {
            let address = self.address(index);
            from_words(align_of::<T>().min(16), |offset, bytes| {
                // SAFETY: the word is an aligned part of a live element.
                unsafe { ptx::$space::load(address.wrapping_add(offset), bytes) }
            })
        }

        /// Writes an element.
        #[cfg_attr(debug_assertions, inline(never))]
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[track_caller]
        pub fn store(self, index: usize, value: T) {
            let address = self.address(index);
            into_words(value, align_of::<T>().min(16), |offset, bytes, word| {
                // SAFETY: the word is an aligned part of a live element.
                unsafe { ptx::$space::store(address.wrapping_add(offset), bytes, word) }
            });
        }

        /// Reads the `N` elements from `N * index` in one instruction. They make 1, 2, 4, 8 or 16
        /// bytes, and the first element of all must be aligned to that.
        #[cfg_attr(debug_assertions, inline(never))]
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[track_caller]
        pub fn load_wide<const N: usize>(self, index: usize) -> [T; N] {
            let address = self.wide_address::<N>(index);
            // SAFETY: the word is aligned, and made of live elements.
            let word = unsafe { ptx::$space::load(address, size_of::<[T; N]>()) };
            unpack(word)
        }

        /// Writes the elements that [`load_wide`](Self::load_wide) reads.
        #[cfg_attr(debug_assertions, inline(never))]
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[track_caller]
        pub fn store_wide<const N: usize>(self, index: usize, values: [T; N]) {
            let address = self.wide_address::<N>(index);
            // SAFETY: the word is aligned, and made of live elements.
            unsafe { ptx::$space::store(address, size_of::<[T; N]>(), pack(&values)) }
        }
    };
}

pub(super) use accesses;

/// Inside a kernel, this PE's copy. A span is like a slice of cells: any thread or peer may write
/// it, and a load that races with a store gives an unspecified value.
impl<T: Pod> Span<T> {
    accesses!(global);

    /// The elements in `range`.
    #[inline(always)]
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        let len = self.len();
        check!(start <= end && end <= len, "%lu..%lu is out of bounds for %lu", start, end, len);
        // SAFETY: the range lies within this span.
        unsafe { Self::from_raw(self.as_raw().wrapping_add(start), end - start) }
    }

    /// One element, as a span.
    #[inline(always)]
    #[track_caller]
    pub fn element(self, index: usize) -> Self {
        // SAFETY: `address` checks that the element is one of this span's.
        unsafe { Self::from_raw(self.address(index).cast(), 1) }
    }

    /// The same bytes as elements of another type, of which they must be a whole, aligned number.
    /// A type of 16 bytes with that alignment is loaded and stored in one instruction.
    #[inline(always)]
    #[track_caller]
    pub fn cast<U: Pod>(self) -> Span<U> {
        const { assert!(size_of::<U>() > 0, "elements cannot be zero-sized") };
        let (start, bytes, size) = (self.start().cast::<U>(), self.bytes(), size_of::<U>());
        // What the types settle costs nothing.
        let aligned = align_of::<U>() <= align_of::<T>() || start.is_aligned();
        let whole = aligned && (size_of::<T>().is_multiple_of(size) || bytes % size == 0);
        check!(
            whole,
            "%lu bytes at %#lx are not aligned elements of %lu",
            bytes,
            start.addr(),
            size
        );
        // SAFETY: the bytes are the same, and any bytes are a `U`.
        unsafe { Span::from_raw(start, bytes / size) }
    }

    /// The same elements on `pe`.
    #[inline(always)]
    #[track_caller]
    pub fn at(self, pe: PeId) -> Remote<T> {
        check_pe(pe);
        Remote { span: self, pe }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn address(self, index: usize) -> *mut u8 {
        check!(
            index < self.len(),
            "index %lu is out of bounds for %lu elements",
            index,
            self.len()
        );
        self.as_raw().wrapping_add(index).cast()
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn wide_address<const N: usize>(self, index: usize) -> *mut u8 {
        let bytes = const {
            let bytes = size_of::<[T; N]>();
            assert!(
                bytes.is_power_of_two() && bytes <= 16,
                "a wide access is 1, 2, 4, 8 or 16 bytes"
            );
            bytes
        };
        let (start, len) = (self.start().addr(), self.len());
        check!(start % bytes == 0, "%#lx is not aligned to %lu bytes", start, bytes);
        check!(
            index < len / N,
            "group %lu of %lu is out of bounds for %lu elements",
            index,
            N,
            len
        );
        self.start().wrapping_add(index * bytes)
    }

    #[inline(always)]
    pub(super) fn start(self) -> *mut u8 {
        self.as_raw().cast()
    }

    #[inline(always)]
    pub(super) fn bytes(self) -> usize {
        self.len() * size_of::<T>()
    }
}

/// Up to 16 bytes, as they are held in registers.
pub(super) type Word = [u32; 4];

/// Builds a value from words of so many bytes, which divide its size.
#[inline(always)]
pub(super) fn from_words<T: Pod>(bytes: usize, word: impl Fn(usize, usize) -> Word) -> T {
    let mut value = T::zeroed();
    for i in 0..size_of::<T>() / bytes {
        let word = word(i * bytes, bytes);
        bytes_of_mut(&mut value)[i * bytes..][..bytes].copy_from_slice(&bytes_of(&word)[..bytes]);
    }
    value
}

/// Splits a value likewise.
#[inline(always)]
pub(super) fn into_words<T: Pod>(value: T, bytes: usize, take: impl Fn(usize, usize, Word)) {
    for i in 0..size_of::<T>() / bytes {
        take(i * bytes, bytes, pack(&bytes_of(&value)[i * bytes..][..bytes]));
    }
}

/// Puts elements of up to 16 bytes at the start of a word.
#[inline(always)]
pub(super) fn pack<T: Pod>(values: &[T]) -> Word {
    let mut word = [0; 4];
    bytes_of_mut(&mut word)[..size_of_val(values)].copy_from_slice(cast_slice(values));
    word
}

/// Takes them out again.
#[inline(always)]
pub(super) fn unpack<T: Pod, const N: usize>(word: Word) -> [T; N] {
    let mut values = [T::zeroed(); N];
    cast_slice_mut(&mut values).copy_from_slice(&bytes_of(&word)[..size_of::<[T; N]>()]);
    values
}

/// The bits of a value of up to 64 bits.
#[inline(always)]
pub(super) fn bits<T: Pod>(value: T) -> u64 {
    unpack::<u64, 1>(pack(&[value]))[0]
}

/// The value that has these bits.
#[inline(always)]
pub(super) fn from_bits<T: Pod>(bits: u64) -> T {
    unpack::<T, 1>(pack(&[bits]))[0]
}

/// Another PE's copy of a span, from [`Span::at`].
#[derive(Clone, Copy, Debug)]
pub struct Remote<T> {
    pub(super) span: Span<T>,
    pub(super) pe: PeId,
}

impl<T: Pod> Remote<T> {
    /// The PE.
    #[inline]
    pub fn pe(self) -> PeId {
        self.pe
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        self.span.len()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.span.is_empty()
    }

    /// The elements in `range`.
    #[inline(always)]
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        Self { span: self.span.slice(range), pe: self.pe }
    }

    /// An address that this GPU can load and store, unless the PE is reached by a network.
    #[doc(alias = "nvshmem_ptr")]
    #[inline]
    pub fn peer_pointer(self) -> Option<NonNull<T>> {
        // SAFETY: `at` checked the PE.
        NonNull::new(unsafe { shims::peer_pointer(self.span.start(), self.pe.as_raw()) }.cast())
    }
}

/// Another PE's signals, from [`SignalSpan::at`].
#[derive(Clone, Copy, Debug)]
pub struct RemoteSignals(pub(super) Remote<u64>);

/// Inside a kernel.
impl SignalSpan {
    /// The signals in `range`.
    #[inline(always)]
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let words = self.words().slice(range);
        // SAFETY: they are some of these signals.
        unsafe { Self::from_raw(words.as_raw(), words.len()) }
    }

    /// The same signals on `pe`.
    #[inline(always)]
    #[track_caller]
    pub fn at(self, pe: PeId) -> RemoteSignals {
        RemoteSignals(self.words().at(pe))
    }

    #[inline(always)]
    pub(super) fn words(self) -> Span<u64> {
        // SAFETY: signals are symmetric `u64`s.
        unsafe { Span::from_raw(self.as_raw(), self.len()) }
    }
}

#[cfg(test)]
mod tests {
    use core::cell::Cell;

    use super::*;

    #[test]
    fn a_value_moves_in_words() {
        let words = [const { Cell::new(0) }; 3];
        into_words([7u16, 8, 9], 2, |offset, bytes, word| words[offset / bytes].set(word[0]));
        assert_eq!(words.each_ref().map(Cell::get), [7, 8, 9]);
        let value: [u16; 3] = from_words(2, |offset, bytes| pack(&[words[offset / bytes].get()]));
        assert_eq!(value, [7, 8, 9]);
    }

    #[test]
    fn slices_and_casts_keep_to_their_bytes() {
        // SAFETY: no kernel uses the span.
        let span = unsafe { Span::from_raw(core::ptr::without_provenance_mut::<u16>(4096), 12) };
        let words = span.slice(4..=11).cast::<u64>();
        assert_eq!((words.as_raw().addr(), words.len()), (4104, 2));
        assert!(span.slice(12..).is_empty());
    }

    #[test]
    #[should_panic = "runs only inside a kernel"]
    fn the_host_never_dereferences_a_span() {
        // SAFETY: no kernel uses the span.
        unsafe { Span::from_raw(NonNull::<u32>::dangling().as_ptr(), 1) }.load(0);
    }
}
