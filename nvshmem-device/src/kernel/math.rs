//! The functions of floats that `core` lacks, and conversions of short floats.
//!
//! Each is as accurate as CUDA's function of that kind. `abs`, `min`, `max`, `clamp` and `copysign`
//! are methods in `core`.

use bytemuck::cast;

use super::memory::{bits, from_bits};
use super::ptx::ptx;
use super::shims;
pub use super::short::{E4m3, Short, narrow, widen};
use crate::Number;

/// `f32` or `f64`.
pub trait Float: Number {}

impl Float for f32 {}
impl Float for f64 {}

macro_rules! instructions {
    ($($(#[$doc:meta])* fn $name:ident($($x:ident),+) = $single:literal | $double:literal, $operands:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name<T: Float>($($x: T),+) -> T {
            // SAFETY: it only computes.
            unsafe {
                if size_of::<T>() == 4 {
                    let y: f32;
                    ptx!(concat!($single, $operands); in $(reg32 cast::<T, f32>($x)),+; out reg32 y; with pure, nomem);
                    cast(y)
                } else {
                    let y: f64;
                    ptx!(concat!($double, $operands); in $(reg64 cast::<T, f64>($x)),+; out reg64 y; with pure, nomem);
                    cast(y)
                }
            }
        }
    )*};
}

instructions! {
    /// The square root.
    fn sqrt(x) = "sqrt.rn.f32" | "sqrt.rn.f64", " {1}, {0};";
    /// One over the square root.
    fn rsqrt(x) = "rsqrt.approx.f32" | "rsqrt.approx.f64", " {1}, {0};";
    /// `a * b + c`, rounded once. Unlike nvcc, rustc never fuses the two by itself.
    #[doc(alias = "fma")]
    fn mul_add(a, b, c) = "fma.rn.f32" | "fma.rn.f64", " {3}, {0}, {1}, {2};";
    /// Rounds down.
    fn floor(x) = "cvt.rmi.f32.f32" | "cvt.rmi.f64.f64", " {1}, {0};";
    /// Rounds up.
    fn ceil(x) = "cvt.rpi.f32.f32" | "cvt.rpi.f64.f64", " {1}, {0};";
    /// Rounds towards zero.
    fn trunc(x) = "cvt.rzi.f32.f32" | "cvt.rzi.f64.f64", " {1}, {0};";
    /// Rounds to the nearest integer, and halves to the even one.
    #[doc(alias = "rint")]
    fn round_ties_even(x) = "cvt.rni.f32.f32" | "cvt.rni.f64.f64", " {1}, {0};";
}

macro_rules! calls {
    ($($(#[$doc:meta])* fn $name:ident($($x:ident),+) = $single:ident | $double:ident;)*) => {$(
        shims::shims! {
            fn $single($($x: u64),+) -> u64;
            fn $double($($x: u64),+) -> u64;
        }

        $(#[$doc])*
        #[inline(always)]
        pub fn $name<T: Float>($($x: T),+) -> T {
            // SAFETY: it only computes.
            from_bits(unsafe {
                if size_of::<T>() == 4 { $single($(bits($x)),+) } else { $double($(bits($x)),+) }
            })
        }
    )*};
}

calls! {
    /// e to the power of `x`.
    fn exp(x) = exp_float | exp_double;
    /// 2 to the power of `x`.
    fn exp2(x) = exp2_float | exp2_double;
    /// The natural logarithm.
    fn ln(x) = log_float | log_double;
    /// The logarithm to base 2.
    fn log2(x) = log2_float | log2_double;
    /// `x` to the power of `n`.
    fn powf(x, n) = pow_float | pow_double;
    /// The sine.
    fn sin(x) = sin_float | sin_double;
    /// The cosine.
    fn cos(x) = cos_float | cos_double;
    /// The angle of the point (`x`, `up`).
    fn atan2(up, x) = atan2_float | atan2_double;
    /// The hyperbolic tangent.
    fn tanh(x) = tanh_float | tanh_double;
    /// The error function.
    fn erf(x) = erf_float | erf_double;
}
