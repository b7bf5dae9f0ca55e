//! The command line, the main loop and the check, for the kernels in either language.

use std::sync::Arc;

use clap::Parser;
use nvshmem::{Job, Outcome, Pe};

use super::reference;
use super::solver::{Grid, Solver, Stencil};

/// The iterations from one printed norm to the next.
const EVERY: usize = 100;

/// Solves Laplace's equation by Jacobi iteration, and prints `iteration, norm` every 100.
#[derive(Parser)]
struct Options {
    /// How many PEs to start [default: one on each GPU]
    #[arg(long)]
    pes: Option<usize>,
    /// The grid's columns
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u32).range(3..=1 << 24))]
    nx: u32,
    /// The grid's rows
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u32).range(3..=1 << 24))]
    ny: u32,
    /// How many iterations to run
    #[arg(long, default_value_t = 1000)]
    iters: usize,
}

/// Runs the solver with the kernels that `load` gives.
pub fn run<S: Stencil + 'static>(load: fn(&Pe) -> nvshmem::Result<S>) -> nvshmem::Result<()> {
    let options = Options::parse();
    let grid = Grid { nx: options.nx, ny: options.ny };

    options.pes.map_or_else(Job::new, |pes| Job::new().pes(pes)).run(|pe| {
        let stencil: Arc<dyn Stencil> = Arc::new(load(pe)?);
        let mut solver = Solver::new(pe, &stencil, grid)?;
        let reports = pe.id().index() == 0;

        let mut norms = Vec::new();
        for iteration in 0..options.iters {
            solver.step()?;
            if iteration % EVERY == 0 {
                let norm = solver.norm()?;
                norms.push(norm);
                if reports {
                    println!("{iteration}, {norm:.6}");
                }
            }
        }
        pe.on(pe.stream())?.wait()?;
        if reports { check(grid, &norms) } else { Ok(()) }
    })
}

fn check(grid: Grid, norms: &[f64]) -> Outcome {
    let iterations = (norms.len() * EVERY).saturating_sub(EVERY - 1);
    let expected: Vec<f64> =
        reference::norms(grid, iterations).into_iter().step_by(EVERY).collect();
    for (i, (norm, right)) in norms.iter().zip(&expected).enumerate() {
        // Near convergence the change is all rounding, so the second term allows for that.
        let agrees = (norm - right).abs() <= 1e-3 * right + 1e-5 * expected[0];
        if !agrees {
            return Err(format!("iteration {}: the norm is {norm}, not {right}", i * EVERY).into());
        }
    }
    eprintln!("the first {} of {} norms were checked on the CPU", expected.len(), norms.len());
    Ok(())
}
