//! Launches the kernels of `kernel/`.

use nvshmem::{Result, View};

use super::solver::{Solver, Stencil, blocks};

nvshmem::kernels!(pub struct Rust = "rust_jacobi");

impl Stencil for Rust {
    fn queue_relax(&self, solver: &Solver, next: View<'_, f32>, now: View<'_, f32>) -> Result<()> {
        let Solver { q, grid, arrived, rows, rows_above, iteration, .. } = solver;
        let tiles = blocks(solver.tiles());
        self.relax(q, tiles, next, now, arrived, grid.nx, *rows, *rows_above, *iteration)
    }

    fn queue_sums(
        &self,
        solver: &Solver,
        after: View<'_, f32>,
        before: View<'_, f32>,
    ) -> Result<()> {
        self.squared_change(&solver.q, solver.summers(), &solver.sums, after, before)
    }
}
