//! What is fixed for the whole of a launch.

use std::sync::Arc;

use super::super::code::{Lanes, RESERVED_SHARED, WARP};
use super::super::read::{Kernel, Needs, Program};

/// More than any GPU gives a block.
const MOST_SHARED: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub struct Launch {
    pub program: Arc<Program>,
    /// An index into the program's kernels.
    pub kernel: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    /// Each at its parameter's offset.
    pub arguments: Vec<u8>,
    /// The address of each of the program's variables.
    pub variables: Arc<[u64]>,
    /// For a cooperative launch, the address of 8 zeros in global memory, of which the last 4 are
    /// the counter of `grid.sync()`. Otherwise 0.
    pub workspace: u64,
    /// For `%smid` and `%nsmid`.
    pub multiprocessors: u32,
    pub seed: u64,
}

/// A launch that has been checked.
#[derive(Debug)]
pub struct Setup {
    pub launch: Launch,
    pub needs: Arc<Needs>,
    pub blocks: u64,
    pub threads: u32,
    /// Where a block's shared memory ends.
    pub shared_end: u64,
    pub arguments: Vec<u64>,
    /// `%tid`, for each warp of a block.
    pub indices: Vec<[Lanes; 3]>,
}

/// The coordinates of a thread or a block, from its number.
pub fn coordinates(number: u64, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let (x, y) = (u64::from(x), u64::from(y));
    [number % x, number / x % y, number / x / y].map(|coordinate| coordinate as u32)
}

fn product(sizes: [u32; 3]) -> u64 {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size.into()))
}

impl Setup {
    pub fn new(launch: Launch) -> Result<Self, String> {
        let needs = launch.program.needs(launch.kernel).map_err(|error| error.to_string())?;
        let kernel = &launch.program.kernels()[launch.kernel];
        let shared = needs.shared_bytes + u64::from(launch.dynamic_shared);
        let (Launch { grid, block, .. }, bytes) = (&launch, launch.arguments.len());
        let (blocks, threads) = (product(*grid), product(*block));
        let most = kernel.max_threads.map_or(1024, product).min(1024);
        let problem = match (&needs.unsupported, kernel.required_threads) {
            (Some(unsupported), _) => unsupported.to_string(),
            (_, Some(shape)) if shape != *block => {
                format!("it needs blocks of {shape:?}, not {block:?}")
            }
            _ if blocks == 0 || threads == 0 => {
                format!("{grid:?} blocks of {block:?} are no threads")
            }
            _ if threads > most => format!("a block of {block:?} has more than {most} threads"),
            _ if shared > MOST_SHARED => format!("no GPU has {shared} bytes of shared memory"),
            _ if bytes != kernel.argument_bytes => {
                format!("it takes {} bytes of arguments, not {bytes}", kernel.argument_bytes)
            }
            _ => return Ok(Self::checked(launch, needs, blocks, threads as u32, shared)),
        };
        Err(format!("cannot launch {}: {problem}", kernel.name))
    }

    fn checked(launch: Launch, needs: Arc<Needs>, blocks: u64, threads: u32, shared: u64) -> Self {
        assert_eq!(launch.variables.len(), launch.program.variables().len());
        let word =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let arguments = launch.arguments.chunks(8).map(word).collect();
        let mut indices = vec![[[0; WARP]; 3]; (threads as usize).div_ceil(WARP)];
        let [x, y, z] = launch.block.map(u64::from);
        let all = (0..z).flat_map(|z| (0..y).flat_map(move |y| (0..x).map(move |x| [x, y, z])));
        all.enumerate().for_each(|(thread, index)| {
            (0..3).for_each(|axis| indices[thread / WARP][axis][thread % WARP] = index[axis]);
        });
        let shared_end = RESERVED_SHARED + shared;
        Self { launch, needs, blocks, threads, shared_end, arguments, indices }
    }

    pub fn program(&self) -> &Program {
        &self.launch.program
    }

    pub fn kernel(&self) -> &Kernel {
        &self.program().kernels()[self.launch.kernel]
    }
}
