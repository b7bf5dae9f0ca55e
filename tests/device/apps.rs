//! The two applications, on their examples' own host code and kernels.

#[path = "../../examples/jacobi"]
mod jacobi {
    pub mod cuda;
    pub mod reference;
    #[cfg(feature = "rust-kernels")]
    #[path = "../rust_jacobi/rust.rs"]
    pub mod rust;
    pub mod solver;
}
#[path = "../../examples/moe"]
mod moe {
    pub mod layer;
    mod reference;
    pub mod types;
    pub mod workload;
}

use std::sync::Arc;

use nvshmem::{Outcome, Pe};

use self::jacobi::reference;
use self::jacobi::solver::{Grid, Solver, Stencil};
use self::moe::layer::{Language, Layer, TOKENS, Tokens};
use self::moe::types::{HIDDEN, Route};
use self::moe::workload::{Routing, Workload};
use crate::rig::scaled;

/// The side of a square grid, and the norms of its iterations 0, 100, 500 and 900 in `f64`.
const NORMS: [(u32, [f64; 4]); 2] = [
    (512, [5.651327, 0.157987, 0.046781, 0.029667]),
    (8192, [22.626036, 0.634943, 0.190875, 0.122892]),
];

#[nvshmem::test(pes = [1, 2, 3, 4, 8])]
fn jacobi_and_moe_match_their_references(pe: &Pe) -> Outcome {
    let stencils: &[Arc<dyn Stencil>] = &[
        Arc::new(jacobi::cuda::Cuda::load(pe)?),
        #[cfg(feature = "rust-kernels")]
        Arc::new(jacobi::rust::Rust::load(pe)?),
    ];
    for stencil in stencils {
        if scaled(true, false) {
            known_norms(pe, stencil)?;
        }
        awkward_grids(pe, stencil)?;
    }
    routings_in_turn(pe, Language::Cuda)?;
    bad_routes_are_refused(pe);
    Ok(())
}

#[cfg(feature = "rust-kernels")]
#[nvshmem::test(pes = 3)]
fn moe_in_rust_matches_its_reference(pe: &Pe) -> Outcome {
    routings_in_turn(pe, Language::Rust)
}

#[test]
fn the_cpu_solver_gives_the_known_norms() {
    for (side, norms) in NORMS {
        assert_close(reference::norms(Grid { nx: side, ny: side }, 1)[0], norms[0], "iteration 0");
    }
    let norms = reference::norms(Grid { nx: 512, ny: 512 }, 101);
    assert_close(norms[100], NORMS[0].1[1], "iteration 100");
}

fn assert_close(norm: f64, right: f64, what: &str) {
    assert!((norm - right).abs() <= 1e-3 * right + 1e-6, "{what}: the norm is {norm}, not {right}");
}

fn known_norms(pe: &Pe, stencil: &Arc<dyn Stencil>) -> Outcome {
    for (side, norms) in NORMS {
        let mut solver = Solver::new(pe, stencil, Grid { nx: side, ny: side })?;
        for (iteration, right) in [0, 100, 500, 900].into_iter().zip(norms) {
            (solver.iteration..=iteration).try_for_each(|_| solver.step())?;
            assert_close(solver.norm()?, right, &format!("side {side}, iteration {iteration}"));
        }
    }
    Ok(())
}

/// Rows that divide evenly and rows that do not, strips of one row, and widths that end anywhere in
/// a thread's four columns or just past a tile.
fn awkward_grids(pe: &Pe, stencil: &Arc<dyn Stencil>) -> Outcome {
    let pes = pe.size() as u32;
    let (tall, iterations) = scaled((8, 24), (1, 4));
    for (nx, rows) in
        [(3, 5 * pes), (21, pes), (30, 2 * pes - 1), (1027, 2 * tall * pes), (2052, tall * pes + 1)]
    {
        let grid = Grid { nx, ny: rows + 2 };
        let mut solver = Solver::new(pe, stencil, grid)?;
        for (iteration, right) in reference::norms(grid, iterations).into_iter().enumerate() {
            solver.step()?;
            if iteration % 4 == 3 {
                assert_close(solver.norm()?, right, &format!("{grid:?}, iteration {iteration}"));
            }
        }
    }
    let refusal =
        Solver::new(pe, stencil, Grid { nx: 8, ny: pes + 1 }).err().expect("a PE has no row");
    assert!(refusal.to_string().contains(&format!("ny at least {}", pes + 2)), "{refusal}");
    Ok(())
}

/// Steps follow each other with no wait between them, in orders that keep changing.
fn routings_in_turn(pe: &Pe, language: Language) -> Outcome {
    let (tokens, rounds) = scaled((TOKENS, 12), (2, 2));
    let (q, mut layer) = (pe.on(pe.stream())?, Layer::new(pe, tokens, language)?);
    let routings = [Routing::Uniform, Routing::Skewed, Routing::Sparse, Routing::Empty];
    let workloads = routings.into_iter().map(|routing| Workload::new(pe, routing, tokens));
    let mut workloads = workloads.collect::<Result<Vec<_>, _>>()?;

    let mut order = fastrand::Rng::with_seed(0);
    for round in 0..rounds {
        layer.always_put = round % 2 == 1;
        order.shuffle(&mut workloads);
        workloads.iter().try_for_each(|workload| layer.step(&q, &workload.tokens))?;
        workloads.iter().try_for_each(|workload| workload.check(&q))?;
    }
    Ok(())
}

fn bad_routes_are_refused(pe: &Pe) {
    let values = vec![half::bf16::ZERO; TOKENS * HIDDEN];
    for experts in [[0, 1, 2, 3, 4, 5, 6, 256], [0, 1, 2, 3, -1, -1, 6, 3]] {
        let routes = [Route { experts, weights: [1.0; 8] }; TOKENS];
        let refusal = Tokens::new(pe, &values, &routes).err().expect("the routes are bad");
        assert!(refusal.to_string().contains("distinct and below 256"), "{refusal}");
    }
}
