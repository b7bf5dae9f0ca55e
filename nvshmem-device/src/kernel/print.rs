//! What `device_println!` expands to.

use half::{bf16, f16};

use super::shims;
use crate::PeId;

/// A value that `printf` takes as eight bytes.
#[diagnostic::on_unimplemented(message = "a kernel prints numbers and PEs, not `{Self}`")]
pub trait Printable: Copy + crate::sealed::Sealed {
    /// The letter that converts it.
    const LETTER: u8;

    /// Its bytes.
    fn word(self) -> u64;
}

macro_rules! printable {
    ($($($type:ty),+ = $letter:literal, |$value:ident| $word:expr;)*) => {$($(
        impl Printable for $type {
            const LETTER: u8 = $letter;

            #[inline(always)]
            #[allow(clippy::unnecessary_cast, clippy::useless_conversion)]
            fn word(self) -> u64 {
                let $value = self;
                $word
            }
        }
    )+)*};
}

printable! {
    i8, i16, i32, i64, isize = b'd', |value| value as u64;
    u8, u16, u32, u64, usize = b'u', |value| value as u64;
    f16, bf16, f32, f64 = b'g', |value| f64::from(value).to_bits();
    PeId = b'u', |pe| pe.index() as u64;
}

impl crate::sealed::Sealed for PeId {}

/// The letter for a `T`, given the one that the format asks for or `?`.
pub const fn letter<T: Printable>(asked: u8) -> u8 {
    match (asked, T::LETTER) {
        (b'?', usual) => usual,
        (b'x', b'd' | b'u') | (b'e' | b'f', b'g') => asked,
        _ => panic!("`x` is for integers, and a precision or `e` is for floats"),
    }
}

/// Prints.
///
/// # Safety
/// The format ends with a NUL, and converts each word as a number of eight bytes.
#[inline(always)]
pub unsafe fn print(format: &'static [u8], words: &[u64]) {
    // SAFETY: the caller vouches for the format.
    unsafe { shims::vprintf(format.as_ptr(), words.as_ptr()) };
}
