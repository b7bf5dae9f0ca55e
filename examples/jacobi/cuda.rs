//! Launches the kernels of `jacobi.cu`.

use nvshmem::{Result, View};

use super::solver::{Solver, Stencil, blocks};

nvshmem::kernels!(pub struct Cuda = "jacobi");

impl Stencil for Cuda {
    fn queue_relax(&self, solver: &Solver, next: View<'_, f32>, now: View<'_, f32>) -> Result<()> {
        let Solver { q, grid, arrived, rows, rows_above, iteration, .. } = solver;
        let tiles = blocks(solver.tiles());
        // SAFETY: the solver sized its buffers for these tiles.
        unsafe { self.relax(q, tiles, next, now, arrived, grid.nx, *rows, *rows_above, *iteration) }
    }

    fn queue_sums(
        &self,
        solver: &Solver,
        after: View<'_, f32>,
        before: View<'_, f32>,
    ) -> Result<()> {
        // SAFETY: there is a thread for each sum, and the two views are equally long.
        unsafe { self.squared_change(&solver.q, solver.summers(), &solver.sums, after, before) }
    }
}
