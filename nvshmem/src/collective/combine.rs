//! The operators of reductions, on the host. They give what the direct kernels give.

use std::ops::{Add, Mul};

use bytemuck::Pod;
use half::{bf16, f16};
use nvshmem_device::{Number, Reduce};

use crate::shim::abi::{Element, Operator};

pub(super) fn combine<T: Number, R: Reduce<T>>(a: T, b: T) -> T {
    let operator = Operator::of::<T, R>();
    macro_rules! integer {
        ($type:ty) => {
            cast(a, b, |a: $type, b| match operator {
                Operator::Sum => a.wrapping_add(b),
                Operator::Product => a.wrapping_mul(b),
                Operator::Min => a.min(b),
                Operator::Max => a.max(b),
                Operator::And => a & b,
                Operator::Or => a | b,
                Operator::Xor => a ^ b,
            })
        };
    }
    match Element::of::<T>() {
        Element::I8 => integer!(i8),
        Element::I16 => integer!(i16),
        Element::I32 => integer!(i32),
        Element::I64 => integer!(i64),
        Element::U8 => integer!(u8),
        Element::U16 => integer!(u16),
        Element::U32 => integer!(u32),
        Element::U64 => integer!(u64),
        Element::F16 => cast(a, b, |a: f16, b| float(operator, a, b)),
        Element::Bf16 => cast(a, b, |a: bf16, b| float(operator, a, b)),
        Element::F32 => cast(a, b, |a: f32, b| float(operator, a, b)),
        Element::F64 => cast(a, b, |a: f64, b| float(operator, a, b)),
    }
}

fn cast<T: Pod, U: Pod>(a: T, b: T, apply: impl FnOnce(U, U) -> U) -> T {
    bytemuck::cast(apply(bytemuck::cast(a), bytemuck::cast(b)))
}

fn float<F: PartialOrd + Add<Output = F> + Mul<Output = F>>(operator: Operator, a: F, b: F) -> F {
    match operator {
        Operator::Sum => a + b,
        Operator::Product => a * b,
        Operator::Min if b < a => b,
        Operator::Max if b > a => b,
        _ => a,
    }
}
