//! The host's side of the solver: one PE's strip of the grid, and the launches that update it.

use std::error::Error;
use std::f64::consts::TAU;
use std::ops::Range;

use cudarc::driver::{LaunchConfig, PushKernelArg};
use nvshmem::{Buffer, Kernel, Module, Pe, PeId, Queue, Signals};

// The tile that one block updates. The kernels have the same numbers.
const THREADS: usize = 256;
const TILE_ROWS: usize = 4;
const TILE_COLUMNS: usize = 4 * THREADS;

/// The most blocks that sum the change.
const SUM_BLOCKS: usize = 512;

/// The whole problem. Its first and last columns are fixed, and its top and bottom wrap round.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub nx: u32,
    pub ny: u32,
}

impl Grid {
    /// The value at both ends of a row.
    pub fn boundary(self, row: usize) -> f64 {
        (TAU * row as f64 / f64::from(self.ny - 1)).sin()
    }

    /// The floats from one row to the next. Rows are padded for 16-byte loads.
    fn pitch(self) -> usize {
        (self.nx as usize).next_multiple_of(4)
    }

    /// The rows that `owner` updates. The first PEs take one more if they do not divide evenly.
    fn strip(self, owner: PeId, pes: usize) -> Range<usize> {
        let rows = self.ny as usize - 2;
        let start = |index: usize| 1 + index * (rows / pes) + index.min(rows % pes);
        start(owner.index())..start(owner.index() + 1)
    }
}

/// One PE's part in solving a [`Grid`].
pub struct Solver {
    pe: Pe,
    q: Queue,
    pub relax: Kernel,
    squared_change: Kernel,
    pub grid: Grid,
    /// The strip between its two halo rows, twice. Iteration `i` reads copy `i % 2`.
    pub copies: [Buffer<f32>; 2],
    pub arrived: Signals,
    sums: Buffer<f64>,
    pub rows: u32,
    pub rows_above: u32,
    pub iteration: u64,
}

impl Solver {
    /// Sets up this PE's strip, for the kernels `relax` and `squared_change` of `module`. Collective.
    pub fn new(pe: &Pe, module: &Module, grid: Grid) -> Result<Self, Box<dyn Error>> {
        let (nx, ny, pes) = (grid.nx as usize, grid.ny as usize, pe.size());
        if nx < 3 || ny < pes + 2 {
            let least = format!("nx must be at least 3, and ny at least {}", pes + 2);
            return Err(format!("a grid of {ny} x {nx} is too small for {pes} PEs: {least}").into());
        }

        // Symmetric buffers are equally long everywhere, so each has room for the tallest strip.
        let len = ((ny - 2).div_ceil(pes) + 2) * grid.pitch();
        let copies = [pe.zeros::<f32>(len)?, pe.zeros::<f32>(len)?];
        let strip = grid.strip(pe.id(), pes);
        let mut start = vec![0.0; len];
        for (cells, row) in start.chunks_mut(grid.pitch()).skip(1).zip(strip.clone()) {
            cells[0] = grid.boundary(row) as f32;
            cells[nx - 1] = cells[0];
        }
        let q = pe.on(pe.stream())?;
        for copy in &copies {
            q.write(copy, &start)?;
        }
        // No neighbour may send a halo before this PE has written its copies.
        q.barrier_all()?;

        Ok(Self {
            pe: pe.clone(),
            q,
            relax: module.kernel("relax")?,
            squared_change: module.kernel("squared_change")?,
            grid,
            copies,
            arrived: pe.signals(2 * nx.div_ceil(TILE_COLUMNS))?,
            sums: pe.zeros(len.div_ceil(8 * THREADS).min(SUM_BLOCKS) * THREADS)?,
            rows: strip.len() as u32,
            rows_above: grid.strip(pe.previous(), pes).len() as u32,
            iteration: 0,
        })
    }

    /// A block for each tile of the strip.
    pub fn tiles(&self) -> LaunchConfig {
        let across = (self.grid.nx as usize).div_ceil(TILE_COLUMNS);
        blocks(across * (self.rows as usize).div_ceil(TILE_ROWS))
    }

    /// Queues one iteration on the PE's stream. Every PE must queue as many.
    pub fn step(&mut self) -> nvshmem::Result<()> {
        let current = (self.iteration % 2) as usize;

        let mut launch = self.q.stream().launch_builder(self.relax.function());
        launch.arg(&self.copies[1 - current]).arg(&self.copies[current]).arg(&self.arrived);
        launch.arg(&self.grid.nx).arg(&self.rows).arg(&self.rows_above).arg(&self.iteration);
        // SAFETY: these are the kernel's parameters, and `new` sized the buffers for them.
        unsafe { launch.launch(self.tiles()) }?;
        self.iteration += 1;
        Ok(())
    }

    /// The root of the summed squared change that the last iteration made. Collective.
    pub fn norm(&self) -> nvshmem::Result<f64> {
        let own = self.grid.pitch()..(self.rows as usize + 1) * self.grid.pitch();
        let (even, odd) = (self.copies[0].slice(own.clone())?, self.copies[1].slice(own)?);

        let mut launch = self.q.stream().launch_builder(self.squared_change.function());
        launch.arg(&self.sums).arg(&even).arg(&odd);
        // SAFETY: these are the kernel's parameters, and there is a thread for each sum.
        unsafe { launch.launch(blocks(self.sums.len() / THREADS)) }?;

        let mine: f64 = self.q.to_vec(&self.sums)?.iter().sum();
        Ok(self.pe.all_gather_value(self.pe.world(), mine)?.iter().sum::<f64>().sqrt())
    }
}

fn blocks(count: usize) -> LaunchConfig {
    let (grid_dim, block_dim) = ((count as u32, 1, 1), (THREADS as u32, 1, 1));
    LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 }
}
