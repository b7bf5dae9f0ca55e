//! Data that any PE can compute for any other, and the host's version of each reduction.

use std::fmt::Debug;
use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};
use nvshmem::{And, Max, Min, Number, Or, PeId, Product, Reduce, Sum, Xor};

/// Data repeats after so many items, which bounds the host's work. It is a prime, so that a block
/// in the wrong place shows.
const PERIOD: usize = 1021;
/// The most members that give one element of a reduction anything but the neutral operand. With so
/// few, results neither round nor saturate in a team of any size.
const CONTRIBUTORS: usize = 8;

/// Calls a generic function with each of these types, or with each number.
macro_rules! for_types {
    (numbers: $($call:tt)+) => {
        for_types!(integers: $($call)+).and_then(|()| for_types!(floats: $($call)+))
    };
    (integers: $($call:tt)+) => {
        for_types!([i8, i16, i32, i64, isize, u8, u16, u32, u64, usize]: $($call)+)
    };
    (floats: $($call:tt)+) => { for_types!([half::f16, half::bf16, f32, f64]: $($call)+) };
    ([$($type:ty),+]: $function:ident $arguments:tt) => {
        Ok(())$(.and_then(|()| $function::<$type> $arguments))+
    };
}

/// A type's name, without its path.
pub fn name_of<T>() -> &'static str {
    std::any::type_name::<T>().rsplit(':').next().unwrap_or_default()
}

/// SplitMix64's step.
fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

fn word(seed: u64, owner: usize, index: usize) -> u64 {
    mix(seed ^ ((owner as u64) << 32 | index as u64))
}

/// These elements of an endless repetition of `period`.
fn repeat<T: Pod>(period: &[u8], range: Range<usize>) -> Vec<T> {
    let (head, tail) = period.split_at(range.start * size_of::<T>() % period.len());
    let (turned, mut values) = ([tail, head].concat(), vec![T::zeroed(); range.len()]);
    for chunk in cast_slice_mut::<T, u8>(&mut values).chunks_mut(turned.len()) {
        chunk.copy_from_slice(&turned[..chunk.len()]);
    }
    values
}

/// These elements of the random bits that belong to `pe`.
pub fn noise<T: Pod>(seed: u64, pe: PeId, range: Range<usize>) -> Vec<T> {
    let words: Vec<_> = (0..PERIOD.div_ceil(8)).map(|i| word(seed, pe.index(), i)).collect();
    repeat(&cast_slice(&words)[..PERIOD], range)
}

/// An operator, as the host applies it.
pub trait Model<T: Number>: Reduce<T> + Debug {
    const NEUTRAL: T;
    /// Turns random bits into an operand for which a result is exact in any order.
    const DRAW: fn(u64) -> T;
    const APPLY: fn(T, T) -> T;
}

macro_rules! models {
    ($type:ty: $($operator:ty: $neutral:expr, $draw:expr, $apply:expr;)+) => {$(
        impl Model<$type> for $operator {
            const NEUTRAL: $type = $neutral;
            const DRAW: fn(u64) -> $type = $draw;
            const APPLY: fn($type, $type) -> $type = $apply;
        }
    )+};
}

macro_rules! integers {
    ($($type:ty),+) => {$(models! { $type:
        Sum: 0, |bits| bits as _, <$type>::wrapping_add;
        Product: 1, |bits| (bits | 1) as _, <$type>::wrapping_mul;
        Min: <$type>::MAX, |bits| bits as _, Ord::min;
        Max: <$type>::MIN, |bits| bits as _, Ord::max;
        And: !0, |bits| (bits | mix(bits) | mix(!bits)) as _, |a, b| a & b;
        Or: 0, |bits| (bits & mix(bits) & mix(!bits)) as _, |a, b| a | b;
        Xor: 0, |bits| bits as _, |a, b| a ^ b;
    })+};
}

integers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

/// An odd number as large as a mantissa of so many digits can sum exactly.
fn summand(bits: u64, digits: u32) -> f64 {
    (bits as i64 >> (63 + CONTRIBUTORS.ilog2() - digits) | 1) as f64
}

macro_rules! floats {
    ($($type:ty = $zero:expr, $one:expr, $from:expr;)+) => {$(models! { $type:
        Sum: $zero, |bits| $from(summand(bits, <$type>::MANTISSA_DIGITS)), |a, b| a + b;
        Product: $one, |bits| $from([-2.0, -0.5, -1.0, 0.5, 2.0][bits as usize % 5]), |a, b| a * b;
        Min: <$type>::MAX, <Sum as Model<$type>>::DRAW, <$type>::min;
        Max: <$type>::MIN, <Sum as Model<$type>>::DRAW, <$type>::max;
    })+};
}

floats! {
    f16 = f16::ZERO, f16::ONE, f16::from_f64;
    bf16 = bf16::ZERO, bf16::ONE, bf16::from_f64;
    f32 = 0.0, 1.0, |value: f64| value as f32;
    f64 = 0.0, 1.0, f64::from;
}

/// These elements of the reduction of the operands of `ranks`, in a team of `size`. For one rank,
/// that is its operand.
pub fn reduced<T: Number, M: Model<T>>(
    seed: u64,
    size: usize,
    ranks: Range<usize>,
    range: Range<usize>,
) -> Vec<T> {
    let step = size.div_ceil(CONTRIBUTORS);
    let element = |i: usize| {
        let contributors = (mix(seed ^ i as u64) as usize % step..size).step_by(step);
        let chosen = contributors.filter(|rank| ranks.contains(rank));
        chosen.map(|rank| M::DRAW(word(seed, rank, i))).fold(M::NEUTRAL, M::APPLY)
    };
    let period: Vec<T> = (0..range.end.clamp(1, PERIOD)).map(element).collect();
    repeat(cast_slice(&period), range)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_the_noise_is_that_part_of_the_whole() {
        let whole = noise::<u16>(1, PeId::new(2), 0..3000);
        assert_eq!(noise::<u16>(1, PeId::new(2), 700..2900), whole[700..2900]);
        assert_ne!(noise::<u16>(1, PeId::new(3), 0..3000), whole);
        assert_ne!(noise::<u16>(2, PeId::new(2), 0..3000), whole);
    }

    #[test]
    fn hundreds_of_members_all_count_and_no_order_rounds() {
        fn check<T: Number, M: Model<T>>() {
            const SIZE: usize = 100;
            let (all, mut total) = (0..200, vec![M::NEUTRAL; 200]);
            for rank in (0..SIZE).rev() {
                let operand = reduced::<T, M>(7, SIZE, rank..rank + 1, all.clone());
                let neutral = vec![M::NEUTRAL; all.len()];
                assert_ne!(cast_slice::<T, u8>(&operand), cast_slice::<T, u8>(&neutral));
                total = total.iter().zip(operand).map(|(&a, b)| M::APPLY(a, b)).collect();
            }
            let expected = reduced::<T, M>(7, SIZE, 0..SIZE, all);
            assert_eq!(cast_slice::<T, u8>(&total), cast_slice::<T, u8>(&expected));
        }
        check::<bf16, Sum>();
        check::<f16, Sum>();
        check::<f16, Product>();
        check::<f32, Sum>();
        check::<f64, Sum>();
        check::<i8, And>();
    }
}
