//! The element types and operators that reductions, atomics and waits accept.

use bytemuck::Pod;
use half::{bf16, f16};

use crate::sealed::Sealed;

/// A type that the library can add, multiply and order: the integers up to 64 bits, `f16`, `bf16`,
/// `f32` and `f64`.
pub trait Number: Sealed + Pod + Send + Sync {
    /// The type's number in the shims' interface.
    #[doc(hidden)]
    const CODE: u32;

    /// Applies the operator `O`, as the shims do. It is no method, which could clash with a user's.
    #[doc(hidden)]
    fn __combine<O: Reduce<Self>>(a: Self, b: Self) -> Self;
}

/// An integer of up to 64 bits.
pub trait Integer: Number {}

/// A type that can be fetched, set and swapped atomically: a [`Number`] of 32 or 64 bits.
pub trait AtomicValue: Number {}

/// A type that has every atomic operation: an [`Integer`] of 32 or 64 bits.
pub trait AtomicInteger: AtomicValue + Integer {}

/// By the codes of `operators!`.
macro_rules! combine {
    (integer, $code:expr, $a:expr, $b:expr) => {
        match $code {
            0 => $a.wrapping_add($b),
            1 => $a.wrapping_mul($b),
            2 => $a.min($b),
            3 => $a.max($b),
            4 => $a & $b,
            5 => $a | $b,
            _ => $a ^ $b,
        }
    };
    (float, $code:expr, $a:expr, $b:expr) => {
        match $code {
            0 => $a + $b,
            1 => $a * $b,
            _ if $a.is_nan() => $a,
            _ if $b.is_nan() => $b,
            2 if $b.total_cmp(&$a).is_lt() => $b,
            3 if $b.total_cmp(&$a).is_gt() => $b,
            _ => $a,
        }
    };
}

macro_rules! numbers {
    ($($kind:ident $type:ty = $code:literal $(: $($more:ident),+)?;)*) => {$(
        impl Sealed for $type {}
        impl Number for $type {
            const CODE: u32 = $code;

            #[inline(always)]
            fn __combine<O: Reduce<Self>>(a: Self, b: Self) -> Self {
                combine!($kind, O::CODE, a, b)
            }
        }
        $($(impl $more for $type {})+)?
    )*};
}

numbers! {
    integer i8 = 0: Integer;
    integer i16 = 1: Integer;
    integer i32 = 2: Integer, AtomicValue, AtomicInteger;
    integer i64 = 3: Integer, AtomicValue, AtomicInteger;
    integer isize = 3: Integer, AtomicValue, AtomicInteger;
    integer u8 = 4: Integer;
    integer u16 = 5: Integer;
    integer u32 = 6: Integer, AtomicValue, AtomicInteger;
    integer u64 = 7: Integer, AtomicValue, AtomicInteger;
    integer usize = 7: Integer, AtomicValue, AtomicInteger;
    float f16 = 8;
    float bf16 = 9;
    float f32 = 10: AtomicValue;
    float f64 = 11: AtomicValue;
}

const _: () = assert!(size_of::<usize>() == 8, "NVSHMEM exists for 64-bit targets only");

/// An operator that can reduce elements of type `T`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot reduce elements of type `{T}`",
    note = "`Sum`, `Product`, `Min` and `Max` take any number; `And`, `Or` and `Xor` take integers",
    note = "`Average` is for the collectives of `Queue::among`"
)]
pub trait Reduce<T: Number>: Sealed + Copy {
    /// The operator's number in the shims' interface.
    #[doc(hidden)]
    const CODE: u32;
}

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident = $code:literal for $bound:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name;
        impl Sealed for $name {}
        impl<T: $bound> Reduce<T> for $name {
            const CODE: u32 = $code;
        }
    )*};
}

operators! {
    /// Adds the elements. Integers wrap.
    Sum = 0 for Number;
    /// Multiplies the elements. Integers wrap.
    Product = 1 for Number;
    /// Takes the least element: a NaN if any is one, and -0 before 0.
    Min = 2 for Number;
    /// Takes the greatest element: a NaN if any is one, and 0 before -0.
    Max = 3 for Number;
    /// Takes the bitwise and.
    And = 4 for Integer;
    /// Takes the bitwise or.
    Or = 5 for Integer;
    /// Takes the bitwise exclusive or.
    Xor = 6 for Integer;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_combines_as_it_is_named() {
        let (a, b) = (-100i8, 6);
        assert_eq!([i8::__combine::<Sum>(a, a), i8::__combine::<Product>(a, b)], [56, -88]);
        assert_eq!([i8::__combine::<Min>(a, b), i8::__combine::<Max>(a, b)], [a, b]);
        assert_eq!([i8::__combine::<And>(a, b), i8::__combine::<Or>(a, b)], [a & b, a | b]);
        assert_eq!(i8::__combine::<Xor>(a, b), a ^ b);

        let [a, b] = [1.5, -4.0].map(bf16::from_f32);
        let all = [bf16::__combine::<Sum>, bf16::__combine::<Product>, bf16::__combine::<Min>];
        assert_eq!(all.map(|combine| combine(a, b).to_f32()), [-2.5, -6.0, -4.0]);
        assert_eq!(bf16::__combine::<Max>(a, b), a);
    }

    #[test]
    fn min_and_max_do_not_depend_on_the_order() {
        for [a, b] in [[f32::NAN, 1.0], [1.0, -f32::NAN]] {
            assert!(f32::__combine::<Min>(a, b).is_nan() && f32::__combine::<Max>(a, b).is_nan());
        }
        for [a, b] in [[0.0, -0.0], [-0.0, 0.0]] {
            assert!(f64::__combine::<Min>(a, b).is_sign_negative());
            assert!(f64::__combine::<Max>(a, b).is_sign_positive());
        }
    }
}
