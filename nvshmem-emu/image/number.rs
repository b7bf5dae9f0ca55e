//! Arithmetic on elements whose type is known only at run time.

use std::ops::{BitAnd, BitOr, BitXor};

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Element {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    /// A double, and the index where it was found.
    Located,
}

/// A reduction's operator.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Operator {
    Sum,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
}

/// What a wait asks of a word.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Comparison {
    Equal,
    Unequal,
    Greater,
    AtMost,
    Less,
    AtLeast,
    /// At least, for a counter that wraps: the difference is not negative.
    Reached,
}

impl std::fmt::Display for Comparison {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(["==", "!=", ">", "<=", "<", ">=", ">="][*self as usize])
    }
}

impl Comparison {
    pub fn from_code(call: &str, code: i32) -> Self {
        use Comparison::*;
        let all = [Equal, Unequal, Greater, AtMost, Less, AtLeast];
        *all.get(code as usize).unwrap_or_else(|| fail!("{call}: {code} is not a comparison"))
    }

    pub fn holds(self, element: Element, word: u64, value: u64) -> bool {
        let (a, b) = (element.widen(word), element.widen(value));
        match self {
            Self::Equal => a == b,
            Self::Unequal => a != b,
            Self::Greater => a > b,
            Self::AtMost => a <= b,
            Self::Less => a < b,
            Self::AtLeast => a >= b,
            Self::Reached => word.wrapping_sub(value).cast_signed() >= 0,
        }
    }
}

use Element::*;
use Operator::*;

impl Element {
    /// C's `char`.
    pub const CHAR: Self = if std::ffi::c_char::MIN == 0 { U8 } else { I8 };

    pub const fn size(self) -> usize {
        match self {
            I8 | U8 => 1,
            I16 | U16 | F16 | Bf16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
            Located => 16,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, F16 | Bf16 | F32 | F64)
    }

    /// The value of the integer of this type that is in the low bits, or a float's bits.
    pub fn widen(self, bits: u64) -> i128 {
        let spare = 64 - 8 * self.size();
        match self {
            I8 | I16 | I32 | I64 => ((bits << spare) as i64 >> spare).into(),
            _ => (bits << spare >> spare).into(),
        }
    }
}

impl Operator {
    /// Folds `next` into `total`, element by element.
    pub fn fold(self, element: Element, total: &mut [u8], next: &[u8]) {
        macro_rules! integers {
            ($type:ty) => {
                fold(total, next, <$type>::from_ne_bytes, <$type>::to_ne_bytes, |a, b| match self {
                    Sum => a.wrapping_add(b),
                    Product => a.wrapping_mul(b),
                    _ => self.logic(a, b),
                })
            };
        }
        macro_rules! floats {
            ($type:ty, $read:expr, $write:expr) => {
                fold(total, next, $read, $write, |a: $type, b| match self {
                    Sum => a + b,
                    Product => a * b,
                    Min => a.min(b),
                    Max => a.max(b),
                    And | Or | Xor => fail!("{self:?} cannot reduce {element:?}"),
                })
            };
        }
        match element {
            I8 => integers!(i8),
            I16 => integers!(i16),
            I32 => integers!(i32),
            I64 => integers!(i64),
            U8 => integers!(u8),
            U16 => integers!(u16),
            U32 => integers!(u32),
            U64 => integers!(u64),
            F16 => floats!(f32, from_f16, to_f16),
            Bf16 => floats!(f32, from_bf16, to_bf16),
            F32 => floats!(f32, f32::from_ne_bytes, f32::to_ne_bytes),
            F64 => floats!(f64, f64::from_ne_bytes, f64::to_ne_bytes),
            Located => {
                let value = |pair: &[u8; 16]| f64::from_ne_bytes(pair.as_chunks().0[0]);
                fold(
                    total,
                    next,
                    |it| it,
                    |it| it,
                    |a, b| if value(&b) > value(&a) { b } else { a },
                )
            }
        }
    }

    fn logic<T: Ord + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>>(
        self,
        a: T,
        b: T,
    ) -> T {
        match self {
            Min => a.min(b),
            Max => a.max(b),
            And => a & b,
            Or => a | b,
            _ => a ^ b,
        }
    }
}

fn fold<T, const N: usize>(
    total: &mut [u8],
    next: &[u8],
    read: impl Fn([u8; N]) -> T,
    write: impl Fn(T) -> [u8; N],
    combine: impl Fn(T, T) -> T,
) {
    for (total, next) in total.as_chunks_mut().0.iter_mut().zip(next.as_chunks().0) {
        *total = write(combine(read(*total), read(*next)));
    }
}

fn from_bf16(bytes: [u8; 2]) -> f32 {
    f32::from_bits(u32::from(u16::from_ne_bytes(bytes)) << 16)
}

fn to_bf16(value: f32) -> [u8; 2] {
    let bits = if value.is_nan() { 0x7fff } else { round_off(value.to_bits(), 16) };
    (bits as u16).to_ne_bytes()
}

/// 2^112, the gap between the exponent biases of `f32` and `f16`.
const F16_SCALE: f32 = f32::from_bits((127 + 112) << 23);

fn from_f16(bytes: [u8; 2]) -> f32 {
    let bits = u32::from(u16::from_ne_bytes(bytes));
    let magnitude = match bits & 0x7fff {
        0x7c00 => f32::INFINITY,
        0x7c01.. => f32::NAN,
        finite => f32::from_bits(finite << 13) * F16_SCALE,
    };
    if bits & 0x8000 == 0 { magnitude } else { -magnitude }
}

fn to_f16(value: f32) -> [u8; 2] {
    const STEPS_IN_ONE: f32 = (1 << 24) as f32;
    let magnitude = value.abs();
    let bits = if value.is_nan() {
        0x7fff
    } else if magnitude * STEPS_IN_ONE < 1024.0 {
        (magnitude * STEPS_IN_ONE).round_ties_even() as u32
    } else {
        round_off((magnitude / F16_SCALE).to_bits(), 13).min(0x7c00)
    };
    (bits as u16 | u16::from(value.is_sign_negative()) << 15).to_ne_bytes()
}

/// Drops the low `count` bits, rounding to nearest and ties to even.
fn round_off(bits: u32, count: u32) -> u32 {
    (bits + (1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn sixteen_bit_floats_agree_with_the_half_crate() {
        for a in 0..=u16::MAX {
            let b = a.wrapping_mul(40_503).rotate_left(5);
            let ours = |operator: Operator, element| {
                let mut total = a.to_ne_bytes();
                operator.fold(element, &mut total, &b.to_ne_bytes());
                u16::from_ne_bytes(total)
            };
            macro_rules! compare {
                ($type:ident, $element:ident) => {
                    let (x, y) = ($type::from_bits(a), $type::from_bits(b));
                    for (operator, expected) in [(Sum, x + y), (Product, x * y)] {
                        let got = $type::from_bits(ours(operator, $element));
                        let both_nan = got.is_nan() && expected.is_nan();
                        assert!(both_nan || got.to_bits() == expected.to_bits(), "{x} and {y}");
                    }
                };
            }
            compare!(f16, F16);
            compare!(bf16, Bf16);
        }
    }

    #[test]
    fn integers_wrap_and_keep_their_sign() {
        let one = |operator: Operator, element| {
            let mut total = [0xf0];
            operator.fold(element, &mut total, &[0x31]);
            total[0]
        };
        assert_eq!([one(Sum, U8), one(Product, I8)], [0x21, 0xf0]);
        assert_eq!([one(Min, U8), one(Min, I8), one(Max, I8)], [0x31, 0xf0, 0x31]);
        assert_eq!([one(And, U8), one(Or, U8), one(Xor, U8)], [0x30, 0xf1, 0xc1]);
        assert_eq!([I16.widen(0x1_ffff), U16.widen(0x1_ffff)], [-1, 0xffff]);
    }
}
