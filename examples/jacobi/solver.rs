//! The host's side of the solver: one PE's strip of the grid, and the launches that update it.

use std::error::Error;
use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::Arc;

use nvshmem::{Blocks, Buffer, Pe, PeId, Queue, Signals, View};

// The tile that one block updates. The kernels have the same numbers.
pub const THREADS: usize = 256;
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

/// The two kernels, in either language.
pub trait Stencil {
    /// Queues the solver's next iteration.
    fn queue_relax(
        &self,
        solver: &Solver,
        next: View<'_, f32>,
        now: View<'_, f32>,
    ) -> nvshmem::Result<()>;

    /// Queues the summing of the squared differences into the solver's `sums`.
    fn queue_sums(
        &self,
        solver: &Solver,
        after: View<'_, f32>,
        before: View<'_, f32>,
    ) -> nvshmem::Result<()>;
}

/// One PE's part in solving a [`Grid`].
pub struct Solver {
    pe: Pe,
    stencil: Arc<dyn Stencil>,
    pub q: Queue,
    pub grid: Grid,
    /// The strip between its two halo rows, twice. Iteration `i` reads copy `i % 2`.
    pub copies: [Buffer<f32>; 2],
    pub arrived: Signals,
    pub sums: Buffer<f64>,
    pub rows: u32,
    pub rows_above: u32,
    pub iteration: u64,
}

impl Solver {
    /// Sets up this PE's strip. Collective.
    pub fn new(pe: &Pe, stencil: &Arc<dyn Stencil>, grid: Grid) -> Result<Self, Box<dyn Error>> {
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
            stencil: stencil.clone(),
            q,
            grid,
            copies,
            arrived: pe.signals(2 * nx.div_ceil(TILE_COLUMNS))?,
            sums: pe.zeros(len.div_ceil(8 * THREADS).min(SUM_BLOCKS) * THREADS)?,
            rows: strip.len() as u32,
            rows_above: grid.strip(pe.previous(), pes).len() as u32,
            iteration: 0,
        })
    }

    /// The tiles of the strip.
    pub fn tiles(&self) -> usize {
        (self.grid.nx as usize).div_ceil(TILE_COLUMNS) * (self.rows as usize).div_ceil(TILE_ROWS)
    }

    /// A thread for each of the sums.
    pub fn summers(&self) -> Blocks {
        blocks(self.sums.len() / THREADS)
    }

    /// Queues one iteration on the PE's stream. Every PE must queue as many.
    pub fn step(&mut self) -> nvshmem::Result<()> {
        let current = (self.iteration % 2) as usize;
        self.stencil.queue_relax(
            self,
            self.copies[1 - current].view(),
            self.copies[current].view(),
        )?;
        self.iteration += 1;
        Ok(())
    }

    /// The root of the summed squared change that the last iteration made. Collective.
    pub fn norm(&self) -> nvshmem::Result<f64> {
        let own = self.grid.pitch()..(self.rows as usize + 1) * self.grid.pitch();
        let (even, odd) = (self.copies[0].slice(own.clone())?, self.copies[1].slice(own)?);
        self.stencil.queue_sums(self, even, odd)?;

        let mine: f64 = self.q.to_vec(&self.sums)?.iter().sum();
        Ok(self.pe.all_gather_value(self.pe.world(), mine)?.iter().sum::<f64>().sqrt())
    }
}

/// So many blocks, of the size that the kernels expect.
pub fn blocks(count: usize) -> Blocks {
    Blocks::new(count, THREADS as u32)
}
