//! The host's side of the layer: its symmetric buffers, and the three launches of a step.

use std::error::Error;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use half::bf16;
use nvshmem::{Blocks, Buffer, Pe, Queue, Signals};

use super::types::{Bf16Pack, EXPERTS, Message, PACKS, Progress, Route, THREADS, TOP_K};

/// A PE's tokens in a step of a real model.
pub const TOKENS: usize = 128;

/// The blocks of `run_experts` that fill one multiprocessor.
const EXPERT_BLOCKS_EACH: usize = 4;

// The kernels' structs are the types of the same names here, and the compiler compares their sizes.
nvshmem::kernels!(struct Cuda = "moe");
#[cfg(feature = "rust-kernels")]
nvshmem::kernels!(struct Rust = "rust_moe");

/// What the kernels are written in.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Language {
    /// Those of moe.cu
    Cuda,
    /// Those of kernel/, with the feature `rust-kernels`
    #[cfg(feature = "rust-kernels")]
    Rust,
}

enum Kernels {
    Cuda(Cuda),
    #[cfg(feature = "rust-kernels")]
    Rust(Rust),
}

/// One PE's tokens for a step, with their routes and the room for their results.
pub struct Tokens {
    pub values: Buffer<Bf16Pack>,
    pub routes: Buffer<Route>,
    pub output: Buffer<Bf16Pack>,
}

impl Tokens {
    /// Copies the tokens to the GPU. Collective.
    pub fn new(pe: &Pe, values: &[bf16], routes: &[Route]) -> Result<Self, Box<dyn Error>> {
        // An expert has one slot for each token of the job, so a repeated one could overflow.
        for (token, Route { experts, .. }) in routes.iter().enumerate() {
            let bad =
                |(k, &e): (usize, &i16)| e >= EXPERTS as i16 || e >= 0 && experts[..k].contains(&e);
            if experts.iter().enumerate().any(bad) {
                let rule = format!("they must be distinct and below {EXPERTS}");
                return Err(format!("token {token} goes to experts {experts:?}, but {rule}").into());
            }
        }
        let tokens = Self {
            values: pe.zeros(routes.len() * PACKS)?,
            routes: pe.from_slice(routes)?,
            output: pe.zeros(routes.len() * PACKS)?,
        };
        pe.on(pe.stream())?.write(tokens.values.cast::<bf16>()?, values)?;
        Ok(tokens)
    }

    /// Waits for `q`, then takes the results and leaves NaNs, which show if a step misses any.
    pub fn take_output(&self, q: &Queue) -> nvshmem::Result<Vec<bf16>> {
        let output = self.output.cast::<bf16>()?;
        let values = q.to_vec(output)?;
        q.write(output, &vec![bf16::NAN; values.len()])?;
        Ok(values)
    }
}

/// One PE's experts, and the buffers through which tokens reach them and return.
pub struct Layer {
    /// Whether results return by a put even to a PE that this GPU maps, as they do over a network.
    pub always_put: bool,
    kernels: Kernels,
    outbox: Buffer<Message>,
    inbox: Buffer<Message>,
    claimed: Buffer<u32>,
    staging: Buffer<Bf16Pack>,
    results: Buffer<Bf16Pack>,
    progress: Buffer<Progress>,
    arrived: Signals,
    expert_blocks: usize,
}

impl Layer {
    /// Allocates for so many tokens a PE in the worst routing, in which all go to the same experts.
    /// Collective.
    pub fn new(pe: &Pe, tokens: usize, language: Language) -> nvshmem::Result<Self> {
        let multiprocessors = pe.context().attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let expert_blocks = EXPERT_BLOCKS_EACH * multiprocessors as usize;
        let local_experts = EXPERTS.div_ceil(pe.size());
        Ok(Self {
            always_put: false,
            kernels: match language {
                Language::Cuda => Kernels::Cuda(Cuda::load(pe)?),
                #[cfg(feature = "rust-kernels")]
                Language::Rust => Kernels::Rust(Rust::load(pe)?),
            },
            outbox: pe.zeros(tokens)?,
            inbox: pe.zeros(local_experts * pe.size() * tokens)?,
            claimed: pe.zeros(local_experts)?,
            staging: pe.zeros_max(expert_blocks * PACKS)?,
            results: pe.zeros(tokens * TOP_K * PACKS)?,
            progress: pe.zeros(1)?,
            arrived: pe.signals(pe.size())?,
            expert_blocks,
        })
    }

    /// Queues one step and returns at once. Every PE must queue as many, each on one stream.
    pub fn step(&self, q: &Queue, tokens: &Tokens) -> nvshmem::Result<()> {
        let count = self.outbox.len();
        assert_eq!(tokens.routes.len(), count, "the layer was made for another number of tokens");
        let Self { kernels, outbox, inbox, claimed, staging, results, progress, arrived, .. } =
            self;
        let Tokens { values, routes, output } = tokens;
        let blocks = |count| Blocks::new(count, THREADS as u32);
        let (each, experts, put) = (blocks(count), blocks(self.expert_blocks), self.always_put);
        let packs = Blocks::covering(output.len(), THREADS as u32);

        match kernels {
            // SAFETY: `new` sized the buffers for these grids, and `Tokens::new` checked the routes.
            Kernels::Cuda(k) => unsafe {
                k.dispatch(q, each, values, routes, outbox, inbox, claimed, progress, arrived)?;
                k.run_experts(
                    q, experts, inbox, claimed, staging, results, progress, arrived, put,
                )?;
                k.combine(q, packs, output, results, routes)
            },
            #[cfg(feature = "rust-kernels")]
            Kernels::Rust(k) => {
                k.dispatch(q, each, values, routes, outbox, inbox, claimed, progress, arrived)?;
                k.run_experts(
                    q, experts, inbox, claimed, staging, results, progress, arrived, put,
                )?;
                k.combine(q, packs, output, results, routes)
            }
        }
    }
}
