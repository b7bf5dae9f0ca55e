//! Operands: every pair of a type's edge values, then seeded random ones.

use fastrand::Rng;

use super::forms::bits;

/// How many edge values each type has.
pub const EDGES: usize = 32;

/// The widths of a floating-point type's exponent and fraction.
pub fn fields(ty: &str) -> Option<(u32, u32)> {
    let formats = [("f16", (5, 10)), ("bf16", (8, 7)), ("f32", (8, 23)), ("f64", (11, 52))];
    formats.iter().find(|(name, _)| ty.starts_with(name)).map(|format| format.1)
}

fn ones(bits: u32) -> u64 {
    u64::MAX >> (64 - bits)
}

fn float_edge((exponent, fraction): (u32, u32), index: usize) -> u64 {
    let (unit, infinity) = (1 << fraction, ones(exponent) << fraction);
    let one = ones(exponent - 1) << fraction;
    let power = |n: u64| (one + n * unit).min(infinity - unit);
    #[rustfmt::skip]
    let sizes = [
        0, 1, unit - 1, unit, unit + 1, one - unit, one - 1, one, one + 1, one + unit + unit / 4,
        power(31), power(63), infinity - 1, infinity, infinity + 1, infinity + unit / 2 + 5,
    ];
    sizes[index / 2] | (index as u64 % 2) << (exponent + fraction)
}

fn random_float((exponent, fraction): (u32, u32), random: &mut Rng) -> u64 {
    let bias = ones(exponent - 1) as i64;
    // Where sums cancel, integers end, results underflow or overflow, and narrower types do.
    let centres =
        [0, 0, 0, 7, 15, 31, 63, -bias, -bias / 2, bias / 2, bias, -15, -24, -127, -149, 127];
    let field = bias + centres[random.usize(..centres.len())] + random.i64(-3..=3);
    let (digits, low) = (random.u64(..) & ones(fraction), ones(random.u32(1..=fraction)));
    // Short fractions make ties, and long runs of ones make carries.
    let digits = [digits, digits & !low, digits | low][random.usize(..3)];
    (random.u64(..2) << exponent | field.clamp(0, 2 * bias) as u64) << fraction | digits
}

fn integer_edge(width: u32, index: usize) -> u64 {
    let half = 1 << (width - 1);
    #[rustfmt::skip]
    let sizes = [
        0, 1, 2, 7, 0x7f, 0x80, 0xff, 0x7fff, 0x8000, 0xffff, 0x7f_ffff, 0x100_0001, 0x7fff_ffff,
        0xffff_ffff, half - 2, half - 1,
    ];
    if index.is_multiple_of(2) { sizes[index / 2] } else { !sizes[index / 2] }
}

fn value(ty: &str, width: u32, edge: Option<usize>, random: &mut Rng) -> u64 {
    let counts = [0, 1, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, u64::MAX];
    ones(width)
        & match (fields(ty), edge) {
            (Some(fields), Some(index)) => float_edge(fields, index),
            (Some(fields), None) => random_float(fields, random),
            (None, Some(index)) if ty == "count" => counts[index % counts.len()],
            (None, None) if ty == "count" => random.u64(..70),
            (None, Some(index)) if width > 1 => integer_edge(width, index),
            (None, Some(index)) => index as u64,
            (None, None) if width > 1 && random.bool() => {
                (random.i64(..) >> random.u32(..64)) as u64
            }
            (None, None) => random.u64(..),
        }
}

/// The values of a type for the source at a position.
pub fn column(ty: &str, position: usize, cases: usize) -> Vec<u64> {
    let mut random = Rng::with_seed(position as u64);
    let parts = ty.split_once('x').map_or(1, |(_, count)| count.parse().unwrap());
    let width = bits(ty) / parts;
    let case = |case: usize| {
        let edges = [case / EDGES, case % EDGES, random.usize(..EDGES), random.usize(..EDGES)];
        let edge = (case < EDGES * EDGES).then_some(edges[position]);
        (0..parts).fold(0, |all, part| {
            let edge = edge.map(|edge| (edge + part as usize * (5 + position)) % EDGES);
            all | value(ty, width, edge, &mut random) << (part * width)
        })
    };
    (0..cases).map(case).collect()
}
