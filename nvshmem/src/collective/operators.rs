//! The reductions that only the host's collectives have.

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use nvshmem_device::{Max, Min, Number, Reduce};

use crate::shim::abi::{Element, Operator};

#[cfg(doc)]
use crate::TeamQueue;

/// Adds floats as [`Sum`](crate::Sum) does, then divides by the number of members.
///
/// The sum has the elements' type, so in `f16` it must stay below 65,520.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let (q, mine) = (pe.on(pe.stream())?, [pe.id().index() as f32; 100]);
/// let mut gradients = pe.stream().clone_htod(&mine)?;
/// q.among(pe.world()).all_reduce_in_place(nvshmem::Average, &mut gradients)?;
/// assert_eq!(q.to_vec(&gradients)?, [0.5; 100]); // on 2 PEs
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Average;

/// A value with where it was found: a rank, or an index into a distributed array.
///
/// [`Min`] and [`Max`] reduce these by their values, and of equal ones keep the lowest location. The
/// value is an `i32`, `u32` or `f32` with a `u32` location; or an `i64`, `u64` or `f64` with a `u64`.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let (q, me) = (pe.on(pe.stream())?, pe.id().index());
/// let best = pe.from_slice(&[nvshmem::Located { value: [0.5f32, 0.25][me], location: me as u32 }])?;
/// q.among(pe.world()).all_reduce_in_place(nvshmem::Min, &best)?;
/// assert_eq!(q.to_vec(&best)?[0].location, 1);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
#[doc(alias("MPI_MINLOC", "MPI_MAXLOC", "argmin", "argmax"))]
pub struct Located<T, L> {
    /// What is compared.
    pub value: T,
    /// Any number that the caller gives it.
    pub location: L,
}

/// An operator with which a [`TeamQueue`] can reduce elements of type `T`: any [`Reduce`], [`Average`]
/// for floats, and [`Min`] and [`Max`] for [`Located`] values.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot reduce elements of type `{T}`",
    note = "`Sum` and `Product` take any number, `Min` and `Max` also a `Located` one; \
            `Average` takes floats; `And`, `Or` and `Xor` take integers"
)]
pub trait Reduction<T: Pod>: Copy + sealed::Reduction<T> {}

pub(super) mod sealed {
    /// An element and an operator, as the kernels know them.
    #[derive(Clone, Copy, Debug)]
    pub struct Codes(pub(crate) super::Element, pub(crate) super::Operator);

    pub trait Reduction<T> {
        const CODES: Codes;
    }
}

use sealed::Codes;

impl<T: Number, R: Reduce<T>> Reduction<T> for R {}
impl<T: Number, R: Reduce<T>> sealed::Reduction<T> for R {
    const CODES: Codes = Codes(Element::of::<T>(), Operator::of::<T, R>());
}

macro_rules! reduction {
    ($operator:ident as $code:ident for $element:ty as $number:ty) => {
        impl Reduction<$element> for $operator {}
        impl sealed::Reduction<$element> for $operator {
            const CODES: Codes = Codes(Element::of::<$number>(), Operator::$code);
        }
    };
}

reduction!(Average as Average for f16 as f16);
reduction!(Average as Average for bf16 as bf16);
reduction!(Average as Average for f32 as f32);
reduction!(Average as Average for f64 as f64);

// SAFETY: each field may be zero.
unsafe impl<T: Zeroable, L: Zeroable> Zeroable for Located<T, L> {}

macro_rules! located {
    ($($value:ty, $location:ty;)*) => {$(
        // SAFETY: two numbers of one size leave no padding.
        unsafe impl Pod for Located<$value, $location> {}
        reduction!(Min as MinLocated for Located<$value, $location> as $value);
        reduction!(Max as MaxLocated for Located<$value, $location> as $value);
    )*};
}

located! { i32, u32; u32, u32; f32, u32; i64, u64; u64, u64; f64, u64; }

/// Eight bytes of the element that changes no other, with which an exclusive scan begins.
pub(super) fn identity(element: Element, operator: Operator) -> u64 {
    use Element::*;
    let all = u64::MAX >> (64 - 8 * element.size());
    let (one, greatest, sign) = match element {
        I8 | I16 | I32 | I64 => (1, all >> 1, all),
        U8 | U16 | U32 | U64 => (1, all, all),
        F16 => (f16::ONE.to_bits().into(), f16::INFINITY.to_bits().into(), 1 << 15),
        Bf16 => (bf16::ONE.to_bits().into(), bf16::INFINITY.to_bits().into(), 1 << 15),
        F32 => (1f32.to_bits().into(), f32::INFINITY.to_bits().into(), 1 << 31),
        F64 => (1f64.to_bits(), f64::INFINITY.to_bits(), 1 << 63),
    };
    let bits = match operator {
        Operator::Product => one,
        Operator::Min => greatest,
        Operator::Max => greatest ^ sign,
        Operator::And => all,
        _ => 0,
    };
    bits * (u64::MAX / all)
}
