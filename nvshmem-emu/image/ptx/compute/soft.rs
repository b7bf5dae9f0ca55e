//! Correctly rounded arithmetic in every format and direction.
//!
//! Operands are `f64`, which holds any value of any format. A result is worked out in integers, with
//! a last bit that says whether anything was lost, and is rounded once.

use std::cmp::Ordering;

use super::super::code::{Format, Rounding, ones};

/// `mantissa` times 2 to the `exponent`, or a result that needs no arithmetic.
#[derive(Clone, Copy)]
pub enum Exact {
    Finite { negative: bool, mantissa: u128, exponent: i32 },
    Float(f64),
}

impl Format {
    fn bias(self) -> i32 {
        (1 << (self.exponent - 1)) - 1
    }

    pub fn sign(self) -> u64 {
        1 << (self.exponent + self.fraction)
    }

    /// What follows the largest finite value. E4M3 has no infinity, so there it is the NaN.
    pub fn infinity(self) -> u64 {
        if self == Self::E4M3 { self.nan() } else { ones(self.exponent.into()) << self.fraction }
    }

    pub fn nan(self) -> u64 {
        self.sign() - 1
    }

    pub fn is_nan(self, bits: u64) -> bool {
        bits & self.nan() > self.infinity() || bits & self.nan() == self.nan()
    }

    /// Turns a subnormal into a zero of its sign.
    pub fn flush(self, bits: u64) -> u64 {
        if bits & self.nan() < 1 << self.fraction { bits & self.sign() } else { bits }
    }

    pub fn value(self, bits: u64) -> f64 {
        let magnitude = bits & self.nan();
        let size = match self {
            Self::F64 => return f64::from_bits(bits),
            Self::F32 => return f32::from_bits(bits as u32).into(),
            _ if self.is_nan(bits) => f64::NAN,
            _ if magnitude == self.infinity() => f64::INFINITY,
            _ => {
                let field = (magnitude >> self.fraction).max(1);
                let mantissa = magnitude - ((field - 1) << self.fraction);
                let exponent = field as i32 - self.bias() - i32::from(self.fraction);
                mantissa as f64 * f64::from_bits(((exponent + 1023) as u64) << 52)
            }
        };
        if bits & self.sign() == 0 { size } else { -size }
    }

    /// The bits of a result. With `flush`, one that is too small to be normal is a zero.
    pub fn round(self, result: Exact, rounding: Rounding, flush: bool) -> u64 {
        let sign = |negative| if negative { self.sign() } else { 0 };
        let (negative, mantissa, exponent) = match result {
            Exact::Finite { negative, mantissa, exponent } => (negative, mantissa, exponent),
            Exact::Float(x) if x.is_nan() && self == Self::F64 => return x.to_bits() | 1 << 51,
            Exact::Float(x) if x.is_nan() => return self.nan(),
            Exact::Float(x) if x.is_infinite() => return sign(x < 0.0) | self.infinity(),
            Exact::Float(x) => parts(x),
        };
        if mantissa == 0 {
            return sign(negative);
        }
        let outward = rounding == if negative { Rounding::Down } else { Rounding::Up };
        let least = 1 - self.bias();
        // A result is flushed if it would be small even with no bound on the exponent.
        let top = (exponent + mantissa.ilog2() as i32).max(least - i32::from(flush));
        let shift = top - i32::from(self.fraction) - exponent;
        let (kept, lost) = match shift {
            ..=0 => (mantissa << -shift, 0),
            1..128 => (mantissa >> shift, mantissa << (128 - shift)),
            _ => (0, 1),
        };
        let up = match (rounding, lost.cmp(&(1 << 127))) {
            (Rounding::Nearest, Ordering::Equal) => kept & 1 == 1,
            (Rounding::Nearest | Rounding::Away, half) => half.is_ge(),
            _ => outward && lost != 0,
        };
        // The mantissa's leading bit adds one to the exponent's field, and so does its carry.
        let bits = (i128::from(top - least) << self.fraction) + kept as i128 + i128::from(up);
        let bounded = !outward && !matches!(rounding, Rounding::Nearest | Rounding::Away);
        let bits = bits.clamp(0, (self.infinity() - u64::from(bounded)).into()) as u64;
        if flush { self.flush(sign(negative) | bits) } else { sign(negative) | bits }
    }
}

/// The sign, mantissa and exponent of a finite value. The mantissa has 53 bits, unless it is 0.
fn parts(x: f64) -> (bool, u128, i32) {
    let magnitude = x.abs().to_bits();
    let field = (magnitude >> 52).max(1);
    let mantissa = magnitude - ((field - 1) << 52);
    let shift = mantissa.leading_zeros() - 11;
    (x.is_sign_negative(), (mantissa << shift).into(), field as i32 - 1075 - shift as i32)
}

fn is_ordinary(x: f64) -> bool {
    x.is_finite() && x != 0.0
}

pub fn from_integer(value: i128) -> Exact {
    Exact::Finite { negative: value < 0, mantissa: value.unsigned_abs(), exponent: 0 }
}

pub fn multiply(a: f64, b: f64) -> Exact {
    if !is_ordinary(a) || !is_ordinary(b) {
        return Exact::Float(a * b);
    }
    let (a, b) = (parts(a), parts(b));
    Exact::Finite { negative: a.0 != b.0, mantissa: a.1 * b.1, exponent: a.2 + b.2 }
}

/// Adds `c` to a product. The direction only decides the sign of a zero.
pub fn add(product: Exact, c: f64, rounding: Rounding) -> Exact {
    let down = rounding == Rounding::Down;
    let a = match product {
        Exact::Float(x) if down && x == 0.0 && c == 0.0 => return Exact::Float(-(-x - c)),
        Exact::Float(x) => return Exact::Float(x + c),
        _ if c == 0.0 => return product,
        _ if !c.is_finite() => return Exact::Float(c),
        Exact::Finite { negative, mantissa, exponent } => (negative, mantissa << 20, exponent - 20),
    };
    let c = parts(c);
    let c = (c.0, c.1 << 73, c.2 - 73);
    // Both have spare low bits, so terms that are close enough to cancel lose nothing.
    let exponent = a.2.max(c.2);
    let term = |(negative, mantissa, own): (bool, u128, i32)| {
        let shift = (exponent - own).min(127);
        let kept = mantissa >> shift;
        let size = (kept | u128::from(kept << shift != mantissa)) as i128;
        if negative { -size } else { size }
    };
    let sum = term(a) + term(c);
    Exact::Finite { negative: sum < 0 || sum == 0 && down, mantissa: sum.unsigned_abs(), exponent }
}

pub fn divide(a: f64, b: f64) -> Exact {
    if !is_ordinary(a) || !is_ordinary(b) {
        return Exact::Float(a / b);
    }
    let (a, b) = (parts(a), parts(b));
    let quotient = (a.1 << 64) / b.1;
    let mantissa = quotient | u128::from(quotient * b.1 != a.1 << 64);
    Exact::Finite { negative: a.0 != b.0, mantissa, exponent: a.2 - b.2 - 64 }
}

pub fn square_root(a: f64) -> Exact {
    if !is_ordinary(a) || a < 0.0 {
        return Exact::Float(a.sqrt());
    }
    let (_, mantissa, exponent) = parts(a);
    let shift = 64 + (exponent & 1);
    let root = (mantissa << shift).isqrt();
    let mantissa = root | u128::from(root * root != mantissa << shift);
    Exact::Finite { negative: false, mantissa, exponent: (exponent - shift) / 2 }
}
