//! Seeded tokens and routes, with the results that they should give.

use std::error::Error;

use half::bf16;
use nvshmem::{Outcome, Pe, Queue};

use super::layer::Tokens;
use super::reference;
use super::types::{EXPERTS, HIDDEN, Route, TOP_K};

/// How tokens choose their experts.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Routing {
    /// Every expert is as likely as any other
    Uniform,
    /// Every token goes to expert 0, filling all its slots, and low experts are far likelier
    Skewed,
    /// Odd PEs send nothing, and the others leave half of their choices out
    Sparse,
    /// No token goes anywhere
    Empty,
}

impl Routing {
    fn route(self, pe: usize, random: &mut fastrand::Rng) -> Route {
        let mut experts = [-1; TOP_K];
        for k in 0..TOP_K {
            experts[k] = loop {
                let expert = match self {
                    Self::Skewed if k == 0 => 0,
                    Self::Skewed => (random.f32().powi(4) * EXPERTS as f32) as i16,
                    Self::Sparse if pe % 2 == 1 || random.bool() => break -1,
                    Self::Uniform | Self::Sparse => random.i16(0..EXPERTS as i16),
                    Self::Empty => break -1,
                };
                if !experts.contains(&expert) {
                    break expert;
                }
            };
        }
        Route { experts, weights: std::array::from_fn(|_| random.f32() / 4.0) }
    }
}

/// One PE's input to a step, and the output that it must give.
pub struct Workload {
    pub routing: Routing,
    pub tokens: Tokens,
    expected: Vec<bf16>,
}

impl Workload {
    /// Draws tokens and routes, which differ between PEs and between routings. Collective.
    pub fn new(pe: &Pe, routing: Routing, count: usize) -> Result<Self, Box<dyn Error>> {
        let me = pe.id().index();
        let mut random = fastrand::Rng::with_seed((routing as u64) << 32 | me as u64);
        let routes: Vec<_> = (0..count).map(|_| routing.route(me, &mut random)).collect();
        // Cubes span enough magnitudes to reach FP8's subnormals.
        let draw = |_| bf16::from_f32((4.0 * random.f32() - 2.0).powi(3));
        let values: Vec<bf16> = (0..count * HIDDEN).map(draw).collect();

        let tokens = Tokens::new(pe, &values, &routes)?;
        tokens.take_output(&pe.on(pe.stream())?)?;
        Ok(Self { routing, tokens, expected: reference::output(&values, &routes) })
    }

    /// Checks the output of a step that was queued on `q` since the last check.
    pub fn check(&self, q: &Queue) -> Outcome {
        let output = self.tokens.take_output(q)?;
        match output.iter().zip(&self.expected).position(|(found, right)| found != right) {
            None => Ok(()),
            Some(at) => {
                let (routing, found, right) = (self.routing, output[at], self.expected[at]);
                let place = format!("value {} of token {}", at % HIDDEN, at / HIDDEN);
                Err(format!("{routing:?} routing: {place} is {found}, not {right}").into())
            }
        }
    }
}
