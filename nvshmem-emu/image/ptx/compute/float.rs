//! Floating-point instructions, comparisons and conversions, for one lane.

use std::cmp::Ordering;

use super::super::code::{Form, Format, Kind, Rounding, Type, ones};
use super::soft::{self, Exact};

impl Form {
    /// Whether `ftz` bears on a format. With two types it means only the `f32` among them.
    fn flushes(&self, format: Format) -> bool {
        let converts = self.ty.is_float() && self.ty.kind != self.from.kind;
        self.ftz && (format == Format::F32 || !converts)
    }

    fn input(&self, bits: u64) -> u64 {
        let format = self.from.format();
        if self.flushes(format) { format.flush(bits) } else { bits }
    }

    /// The value of a source.
    pub(super) fn read(&self, bits: u64) -> f64 {
        self.from.format().value(self.input(bits))
    }

    /// The bits of a result, rounded and clamped as the modifiers say.
    pub(super) fn write(&self, result: Exact) -> u64 {
        let format = self.ty.format();
        let bits = format.round(result, self.rounding, self.flushes(format));
        let (sign, magnitude) = (bits & format.sign(), bits & format.nan());
        let nan = matches!(result, Exact::Float(x) if x.is_nan());
        match () {
            () if nan && !self.sat => bits,
            () if nan || sign != 0 && (self.sat || self.relu) => 0,
            () if self.sat => bits.min(one(format)),
            () if self.satfinite => sign | magnitude.min(format.infinity() - 1),
            () => bits,
        }
    }

    /// Applies a function that is exact, or need not be.
    pub(super) fn map(&self, a: u64, function: fn(f64) -> f64) -> u64 {
        self.write(Exact::Float(function(self.read(a))))
    }
}

fn one(format: Format) -> u64 {
    ones(u32::from(format.exponent) - 1) << format.fraction
}

pub fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

pub fn double(bits: u64) -> f64 {
    f64::from_bits(bits)
}

/// A GPU makes only one `f32` NaN.
pub fn canonical(x: f32) -> u64 {
    (if x.is_nan() { 0x7fff_ffff } else { x.to_bits() }).into()
}

fn fused(form: &Form, a: f64, b: f64, c: f64) -> u64 {
    form.write(soft::add(soft::multiply(a, b), c, form.rounding))
}

pub fn add(form: &Form, [a, b, ..]: [u64; 4]) -> u64 {
    fused(form, form.read(a), 1.0, form.read(b))
}

pub fn subtract(form: &Form, [a, b, ..]: [u64; 4]) -> u64 {
    fused(form, form.read(b), -1.0, form.read(a))
}

pub fn multiply(form: &Form, [a, b, ..]: [u64; 4]) -> u64 {
    form.write(soft::multiply(form.read(a), form.read(b)))
}

pub fn multiply_add(form: &Form, [a, b, c, _]: [u64; 4]) -> u64 {
    fused(form, form.read(a), form.read(b), form.read(c))
}

pub fn divide(form: &Form, [a, b, ..]: [u64; 4]) -> u64 {
    form.write(soft::divide(form.read(a), form.read(b)))
}

/// It multiplies by the reciprocal, which for a huge divisor is 0.
pub fn divide_roughly(form: &Form, [a, b, ..]: [u64; 4]) -> u64 {
    let b = form.read(b);
    let huge = b.abs() > f64::from(f32::MIN_POSITIVE).recip();
    form.write(soft::divide(form.read(a), if huge { b * f64::INFINITY } else { b }))
}

pub fn reciprocal(form: &Form, [a, ..]: [u64; 4]) -> u64 {
    form.write(soft::divide(1.0, form.read(a)))
}

pub fn square_root(form: &Form, [a, ..]: [u64; 4]) -> u64 {
    form.write(soft::square_root(form.read(a)))
}

/// Applies a function to the upper half of an `f64`, and gives an upper half.
pub fn coarsely(form: &Form, a: u64, function: fn(f64) -> f64) -> u64 {
    let bits = form.map(a & !ones(32), function);
    (if Format::F64.is_nan(bits) { Format::F64.nan() } else { bits }) & !ones(32)
}

pub fn minimum(form: &Form, [a, b, ..]: [u64; 4]) -> u64 {
    extreme(form, a, b, Ordering::Less)
}

pub fn maximum(form: &Form, [a, b, ..]: [u64; 4]) -> u64 {
    extreme(form, a, b, Ordering::Greater)
}

fn extreme(form: &Form, a: u64, b: u64, wanted: Ordering) -> u64 {
    let sign = if form.xorsign { form.ty.format().sign() } else { 0 };
    let (x, y) = (form.read(a & !sign), form.read(b & !sign));
    let first = match (x.is_nan(), y.is_nan()) {
        (false, false) => x.total_cmp(&y) == wanted,
        (true, false) if !form.nan => false,
        (false, true) if !form.nan => true,
        _ => return form.write(Exact::Float(x + y)),
    };
    form.input(if first { a } else { b }) & !sign | (a ^ b) & sign
}

pub fn copy_sign(form: &Form, [a, b, ..]: [u64; 4]) -> u64 {
    let sign = form.ty.format().sign();
    a & sign | b & !sign
}

pub fn is_subnormal(form: &Form, a: u64) -> bool {
    form.ty.format().flush(a) != a
}

/// Whether the comparison holds.
pub fn compare(form: &Form, a: u64, b: u64) -> bool {
    let order = match form.from.kind {
        Kind::Float(_) => {
            let flushed = Form { ty: form.from, ..*form };
            flushed.read(a).partial_cmp(&flushed.read(b))
        }
        _ => Some(form.from.integer(a).cmp(&form.from.integer(b))),
    };
    form.test >> order.map_or(3, |order| order as i8 + 1) & 1 == 1
}

/// What `set` gives where its comparison holds.
pub fn truth(ty: Type) -> u64 {
    match ty.kind {
        Kind::Float(format) if ty.pair => one(format) << 16 | one(format),
        Kind::Float(format) => one(format),
        _ => u64::MAX,
    }
}

fn whole(x: f64, rounding: Rounding) -> f64 {
    match rounding {
        Rounding::Zero => x.trunc(),
        Rounding::Down => x.floor(),
        Rounding::Up => x.ceil(),
        Rounding::Nearest | Rounding::Away => x.round_ties_even(),
    }
}

pub fn from_integer(form: &Form, [a, ..]: [u64; 4]) -> u64 {
    form.write(soft::from_integer(form.from.integer(a)))
}

pub fn to_integer(form: &Form, [a, ..]: [u64; 4]) -> u64 {
    let x = form.read(a);
    if x.is_nan() && (form.from.bits == 64 || form.ty.bits == 64) {
        return form.ty.extend(1 << (form.ty.bits - 1));
    }
    form.ty.saturate(whole(x, form.rounding) as i128)
}

pub fn convert(form: &Form, [a, ..]: [u64; 4]) -> u64 {
    let x = form.read(a);
    form.write(Exact::Float(if form.integral { whole(x, form.rounding) } else { x }))
}

pub fn convert_two(form: &Form, [a, b, ..]: [u64; 4]) -> u64 {
    convert(form, [a; 4]) << form.ty.width() | convert(form, [b; 4])
}

/// A `tf32` lies in the upper bits of an `f32`.
pub fn to_tf32(form: &Form, inputs: [u64; 4]) -> u64 {
    convert(form, inputs) << 13
}
