//! What the host and the Rust kernels share. `arithmetic.cuh` has the same numbers and structs.

use bytemuck::{Pod, Zeroable};
use half::bf16;

pub const HIDDEN: usize = 7168;
pub const TOP_K: usize = 8;
pub const EXPERTS: usize = 256;
/// The values that share an FP8 scale.
pub const GROUP: usize = 128;
pub const THREADS: usize = 224;
pub const PACKS: usize = HIDDEN / 8;

/// Eight values, which a thread loads at once.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Bf16Pack(pub [bf16; 8]);

/// The experts that a token goes to, and the weights of their results.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Route {
    /// A negative one stands for none.
    pub experts: [i16; TOP_K],
    pub weights: [f32; TOP_K],
}

/// A token on its way to an expert. The arrays are nested because bytemuck knows only some lengths.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
pub struct Message {
    /// Eight FP8 values in each.
    pub values: [[u64; 32]; PACKS / 32],
    pub scales: [[f32; 8]; HIDDEN / GROUP / 8],
    pub experts: [i16; TOP_K],
    /// The PE that sent it, and its number there.
    pub origin: [u32; 2],
    pub padding: u64,
}

/// What the kernels keep between launches, so that a graph can replay them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Progress {
    pub exchanges: u64,
    pub finished_blocks: u32,
    pub padding: u32,
}
