//! The layer on the CPU. It rounds where the kernels do, so the results agree to the bit.

use half::bf16;

use super::types::{EXPERTS, GROUP, HIDDEN, Route};

const FP8_MAX: f32 = 448.0;

/// What a step makes of these tokens. Nothing in it depends on where an expert lives.
pub fn output(values: &[bf16], routes: &[Route]) -> Vec<bf16> {
    let mut output = Vec::with_capacity(values.len());
    for (token, route) in values.chunks(HIDDEN).zip(routes) {
        let received: Vec<f32> = token.chunks(GROUP).flat_map(through_fp8).collect();
        let mut sums = vec![0.0; HIDDEN];
        for (&expert, weight) in route.experts.iter().zip(route.weights) {
            if expert >= 0 {
                for (sum, &value) in sums.iter_mut().zip(&received) {
                    *sum = expert_function(expert, value).to_f32().mul_add(weight, *sum);
                }
            }
        }
        output.extend(sums.into_iter().map(bf16::from_f32));
    }
    output
}

fn expert_function(expert: i16, value: f32) -> bf16 {
    let gain = 1.0 + f32::from(expert) / EXPERTS as f32;
    bf16::from_f32(value.mul_add(gain, f32::from(expert % 7 - 3)))
}

/// A group of values as an expert sees them.
fn through_fp8(group: &[bf16]) -> impl Iterator<Item = f32> {
    let largest = group.iter().map(|value| value.to_f32().abs()).fold(1e-4, f32::max);
    let (up, down) = (FP8_MAX / largest, largest / FP8_MAX);
    group.iter().map(move |value| round_to_fp8(value.to_f32() * up) * down)
}

/// The nearest E4M3 number: three bits follow the leading one, and subnormals begin below 1/64.
fn round_to_fp8(value: f32) -> f32 {
    let leading_one = f32::from_bits(value.to_bits() & f32::INFINITY.to_bits());
    let spacing = leading_one.max(1.0 / 64.0) / 8.0;
    ((value / spacing).round_ties_even() * spacing).clamp(-FP8_MAX, FP8_MAX)
}
