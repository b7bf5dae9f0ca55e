//! Where PTX does not ask for the same bits.

use half::{bf16, f16};

use super::forms::{Form, bits};
use super::operands::fields;

/// The error that an approximate instruction may have, given its sources, the true result, and the
/// distance between floats there.
type Bound = fn(&[f64], f64, f64) -> f64;

fn power(exponent: f64) -> f64 {
    exponent.exp2()
}

/// By the start of the instruction. These are PTX's figures, except where a comment says otherwise.
const BOUNDS: [(&str, Bound); 17] = [
    ("div.approx", |_, _, ulp| 2.0 * ulp),
    ("div.full", |_, _, ulp| 2.0 * ulp),
    // PTX gives none for these three. The first two keep 20 bits.
    ("rcp.approx.ftz.f64", |_, y, _| y * power(-19.0)),
    ("rsqrt.approx.ftz.f64", |_, y, _| y * power(-19.0)),
    ("rsqrt.approx.f64", |_, _, ulp| 2.0 * ulp),
    ("rcp.approx", |_, _, ulp| ulp),
    ("sqrt.approx", |_, y, _| y * power(-23.0)),
    ("rsqrt.approx", |_, y, _| y * power(-22.9)),
    ("sin.approx", wave),
    ("cos.approx", wave),
    ("lg2.approx", |_, y, _| y.max(1.0) * power(-22.0)),
    ("ex2.approx.f16", |_, y, ulp| ulp.max(y * power(-9.9))),
    ("ex2.approx.ftz.bf16", |_, y, _| y * power(-7.0)),
    ("ex2.approx", |_, _, ulp| 2.0 * ulp),
    ("tanh.approx.f32", |_, y, _| y * power(-11.0)),
    ("tanh.approx.f16", |_, _, _| power(-10.987)),
    ("tanh.approx.bf16", |_, _, _| power(-8.0)),
];

fn wave(sources: &[f64], _: f64, _: f64) -> f64 {
    match sources[0].abs() / std::f64::consts::PI {
        ..=2.0 => power(-20.5),
        ..=100.0 => power(-14.7),
        _ => 2.0,
    }
}

/// The value in the low bits.
fn value(ty: &str, word: u64) -> f64 {
    match ty.split('x').next() {
        Some("f16") => f16::from_bits(word as u16).into(),
        Some("bf16") => bf16::from_bits(word as u16).into(),
        Some("f32") => f32::from_bits(word as u32).into(),
        _ => f64::from_bits(word),
    }
}

impl Form {
    pub fn bound(&self) -> Option<Bound> {
        BOUNDS.iter().find(|(start, _)| self.code.starts_with(start)).map(|found| found.1)
    }

    /// A result, with what is unspecified made alike. That is which NaN it is, where an `f64` takes
    /// part or nothing is computed; and what `cvt.rna` makes of a NaN, which a GPU may not keep.
    pub fn specified(&self, sources: &[u64], index: usize, word: u64) -> u64 {
        let Some(ty) = self.results.get(index).filter(|ty| fields(ty).is_some()) else {
            return word;
        };
        let open = [ty, &self.sources[0]].iter().any(|ty| *ty == "f64")
            || ["cvt.f32.f32", "cvt.f32.bf16"].iter().any(|start| self.code.starts_with(start));
        let lost = self.code.starts_with("cvt.rna") && value("f32", sources[0]).is_nan();
        if open && value(ty, word).is_nan() || lost { u64::MAX } else { word }
    }

    /// Whether a result is near enough to one that is correctly rounded.
    pub fn is_near(&self, sources: &[u64], rounded: u64, found: u64) -> bool {
        let (Some(bound), ty) = (self.bound(), &self.results[0]) else { return false };
        let ((exponent, fraction), halves) = (fields(ty).unwrap(), ty.ends_with("x2"));
        let least = 2.0 - power(f64::from(exponent - 1));
        (0..=u32::from(halves)).map(|half| half * bits(ty) / 2).all(|shift| {
            let [rounded, found] = [rounded, found].map(|word| value(ty, word >> shift));
            let sources: Vec<_> = sources.iter().map(|word| value(ty, word >> shift)).collect();
            let ulp = power(rounded.abs().log2().floor().max(least) - f64::from(fraction));
            let error = (rounded - found).abs();
            rounded.total_cmp(&found).is_eq()
                || error.is_finite() && error <= bound(&sources, rounded.abs(), ulp) + ulp / 2.0
        })
    }
}
