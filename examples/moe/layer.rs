//! The host's side of the layer: its symmetric buffers, and the three launches of a step.

use std::error::Error;

use bytemuck::{Pod, Zeroable};
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use half::bf16;
use nvshmem::{Blocks, Buffer, Pe, Queue, Signals};

/// A PE's tokens in a step of a real model.
pub const TOKENS: usize = 128;

// moe.cu has the same numbers.
pub const HIDDEN: usize = 7168;
pub const TOP_K: usize = 8;
pub const EXPERTS: usize = 256;
/// The values that share an FP8 scale.
pub const GROUP: usize = 128;
const THREADS: u32 = 224;

/// The blocks of `run_experts` that fill one multiprocessor.
const EXPERT_BLOCKS_EACH: usize = 4;

/// The experts that a token goes to, and the weights of their results.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Route {
    /// A negative one stands for none.
    pub experts: [i16; TOP_K],
    pub weights: [f32; TOP_K],
}

/// Eight values, which a thread loads at once.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
struct Pack([bf16; 8]);

const PACKS: usize = HIDDEN / 8;

/// A token in FP8 with its scales and its origin. Only the kernels look inside.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
pub struct Message([[u8; 256]; 29]);

/// The kernels' count of their exchanges and finished blocks.
type Progress = [u64; 2];

// The kernels' structs are the types of the same names here, and the compiler compares their sizes.
type Bf16Pack = Pack;
nvshmem::kernels!(struct Kernels = "moe");

/// One PE's tokens for a step, with their routes and the room for their results.
pub struct Tokens {
    values: Buffer<Pack>,
    routes: Buffer<Route>,
    output: Buffer<Pack>,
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
    staging: Buffer<Pack>,
    results: Buffer<Pack>,
    progress: Buffer<Progress>,
    arrived: Signals,
    expert_blocks: usize,
}

impl Layer {
    /// Allocates for so many tokens a PE in the worst routing, in which all go to the same experts.
    /// Collective.
    pub fn new(pe: &Pe, tokens: usize) -> nvshmem::Result<Self> {
        let multiprocessors = pe.context().attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let expert_blocks = EXPERT_BLOCKS_EACH * multiprocessors as usize;
        let local_experts = EXPERTS.div_ceil(pe.size());
        Ok(Self {
            always_put: false,
            kernels: Kernels::load(pe)?,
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
        let blocks = |count| Blocks::new(count, THREADS);
        let (experts, put) = (blocks(self.expert_blocks), self.always_put);

        // SAFETY: `new` sized the buffers for these grids, and `Tokens::new` checked the routes.
        unsafe {
            kernels.dispatch(
                q,
                blocks(count),
                values,
                routes,
                outbox,
                inbox,
                claimed,
                progress,
                arrived,
            )?;
            kernels.run_experts(
                q, experts, inbox, claimed, staging, results, progress, arrived, put,
            )?;
            kernels.combine(q, Blocks::covering(output.len(), THREADS), output, results, routes)
        }
    }
}
