//! The two applications, each checked and then timed for one iteration or step.

#[path = "../../examples/moe"]
mod moe {
    pub mod layer;
    mod reference;
    pub mod types;
    pub mod workload;
}
#[path = "../../examples/jacobi"]
pub mod jacobi {
    pub mod cuda;
    pub mod reference;
    #[cfg(feature = "rust-kernels")]
    #[path = "../rust_jacobi/rust.rs"]
    pub mod rust;
    pub mod solver;
}

use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use nvshmem::{Kernel, Outcome, SignalSpan, Span};

use self::jacobi::solver::{Grid, Solver, Stencil, THREADS};
use self::moe::layer::{Language, Layer, TOKENS};
use self::moe::types::{HIDDEN, Message, TOP_K};
use self::moe::workload::{Routing, Workload};
use crate::harness::{Bench, Contender};
use crate::reference::{Operands, c_all_to_all};

const GRID: Grid = Grid { nx: 8192, ny: 8192 };
/// The norm of that grid's iteration 100, computed in `f64`.
const NORM: f64 = 0.634943;

/// The bytes of one token on its way to an expert, and on its way back.
const TOKEN_BYTES: [usize; 2] = [size_of::<Message>(), 2 * HIDDEN];

pub fn run(bench: &Bench<'_>) -> Outcome {
    if bench.wants("jacobi") {
        jacobi(bench)?;
    }
    #[cfg(feature = "rust-kernels")]
    if bench.wants("rust_jacobi") {
        rust_jacobi(bench)?;
    }
    if bench.wants("moe") {
        moe(bench)?;
    }
    #[cfg(feature = "rust-kernels")]
    if bench.wants("rust_moe") {
        rust_moe(bench)?;
    }
    let (pes, choices) = (bench.pe.size(), TOKENS * TOP_K);
    // What the layer would cost if the routing were exactly even and known beforehand.
    dense(bench, "moe_dense_even", choices / pes)?;
    // What it costs for any routing, since all of a PE's choices may fall on one peer.
    dense(bench, "moe_dense_padded", choices)?;
    bench.pe.reclaim()?;
    Ok(())
}

#[repr(C)]
struct Strip {
    relax: *mut c_void,
    stream: *mut c_void,
    copies: [Span<f32>; 2],
    arrived: SignalSpan,
    blocks: u32,
    threads: u32,
    nx: u32,
    rows: u32,
    rows_above: u32,
}

unsafe extern "C" {
    fn c_jacobi(strip: &mut Strip, first: u64, count: u64) -> i32;
}

/// Lets the C++ host carry the solver on, so that both hosts use the same kernel and memory.
fn step_from_cpp(solver: &mut Solver, relax: &Kernel, count: usize) {
    let mut strip = Strip {
        relax: relax.as_raw(),
        stream: solver.q.as_raw(),
        copies: solver.copies.each_ref().map(|copy| copy.span()),
        arrived: solver.arrived.span(),
        blocks: solver.tiles() as u32,
        threads: THREADS as u32,
        nx: solver.grid.nx,
        rows: solver.rows,
        rows_above: solver.rows_above,
    };
    // SAFETY: it makes the launches that `Solver::step` makes, on the same stream.
    let status = unsafe { c_jacobi(&mut strip, solver.iteration, count as u64) };
    assert_eq!(status, 0, "the C++ host's launch failed");
    solver.iteration += count as u64;
}

/// Runs the solver on to iteration 100, and checks its norm there.
fn verify(solver: &mut Solver) -> Outcome {
    (solver.iteration..=100).try_for_each(|_| solver.step())?;
    let norm = solver.norm()?;
    assert!((norm / NORM - 1.0).abs() < 1e-3, "the norm is {norm}, not {NORM}");
    Ok(())
}

/// The cells that a PE updates, on average.
fn cells(bench: &Bench<'_>) -> usize {
    GRID.nx as usize * (GRID.ny as usize - 2) / bench.pe.size()
}

/// Against the C++ host. In the floor, each PE copies its strip.
fn jacobi(bench: &Bench<'_>) -> Outcome {
    let (pe, q) = (bench.pe, &bench.queue);
    let kernels = jacobi::cuda::Cuda::load(pe)?;
    let relax = kernels.kernel("relax")?;
    let mut solver = Solver::new(pe, &(Arc::new(kernels) as Arc<dyn Stencil>), GRID)?;
    step_from_cpp(&mut solver, &relax, 51);
    verify(&mut solver)?;

    let from = solver.copies[0].slice(..cells(bench))?.into_owned();
    let mut to = pe.zeros::<f32>(from.len())?;
    let solver = RefCell::new(solver);
    bench.row(
        "jacobi",
        4 * from.len(),
        Contender::new(q, || solver.borrow_mut().step()),
        Some(Contender::foreign(q, |count| step_from_cpp(&mut solver.borrow_mut(), &relax, count))),
        Some(Contender::new(q, || q.stream().memcpy_dtod(&from, &mut to))),
    )
}

/// The kernel in Rust against the one in CUDA C, under the same host.
#[cfg(feature = "rust-kernels")]
fn rust_jacobi(bench: &Bench<'_>) -> Outcome {
    let (pe, q) = (bench.pe, &bench.queue);
    let contender = |stencil: Arc<dyn Stencil>| -> Result<_, Box<dyn std::error::Error>> {
        let mut solver = Solver::new(pe, &stencil, GRID)?;
        verify(&mut solver)?;
        Ok(Contender::new(q, move || solver.step()))
    };
    let rust = contender(Arc::new(jacobi::rust::Rust::load(pe)?))?;
    let cuda = contender(Arc::new(jacobi::cuda::Cuda::load(pe)?))?;
    bench.row("rust_jacobi", 4 * cells(bench), rust, Some(cuda), None)
}

/// A whole step, with quantising, the experts and the weighted sum. In the floor, each PE copies the
/// bytes that it puts.
fn moe(bench: &Bench<'_>) -> Outcome {
    let (pe, q) = (bench.pe, &bench.queue);
    let layer = Layer::new(pe, TOKENS, Language::Cuda)?;
    let bytes = TOKENS * TOP_K * TOKEN_BYTES.iter().sum::<usize>();
    let (from, mut to) = (pe.from_slice(&noise(bytes))?, pe.zeros::<u8>(bytes)?);

    for (case, routing) in [("moe", Routing::Uniform), ("moe_skewed", Routing::Skewed)] {
        let workload = Workload::new(pe, routing, TOKENS)?;
        let ours = Contender::new(q, || layer.step(q, &workload.tokens));
        let floor = Contender::new(q, || q.stream().memcpy_dtod(&from, &mut to));
        bench.row(case, bytes, ours, None, Some(floor))?;
        workload.check(q)?;
    }
    Ok(())
}

/// The kernels in Rust against those in CUDA C, under the same host.
#[cfg(feature = "rust-kernels")]
fn rust_moe(bench: &Bench<'_>) -> Outcome {
    let (pe, q) = (bench.pe, &bench.queue);
    let rust =
        (Layer::new(pe, TOKENS, Language::Rust)?, Workload::new(pe, Routing::Uniform, TOKENS)?);
    let cuda =
        (Layer::new(pe, TOKENS, Language::Cuda)?, Workload::new(pe, Routing::Uniform, TOKENS)?);
    let [ours, theirs] =
        [&rust, &cuda].map(|(layer, work)| Contender::new(q, || layer.step(q, &work.tokens)));
    let bytes = TOKENS * TOP_K * TOKEN_BYTES.iter().sum::<usize>();
    bench.row("rust_moe", bytes, ours, Some(theirs), None)?;
    rust.1.check(q)?;
    cuda.1.check(q)
}

/// An all-to-all out and another back, with room for so many tokens between each pair of PEs.
fn dense(bench: &Bench<'_>, case: &str, tokens: usize) -> Outcome {
    if !bench.wants(case) {
        return Ok(());
    }
    let (pe, q) = (bench.pe, &bench.queue);
    let lens = TOKEN_BYTES.map(|bytes| pe.size() * tokens * bytes);
    let (src, dst) = (pe.from_slice(&noise(lens[1]))?, pe.zeros::<u8>(lens[1])?);

    let exchange = |len| q.all_to_all(pe.world(), dst.slice(..len)?, src.slice(..len)?);
    let ours = Contender::new(q, || lens.into_iter().try_for_each(exchange));
    let operands = lens.map(|len| Operands {
        dst: dst.as_raw().cast(),
        src: src.as_raw().cast(),
        signal: null_mut(),
        bytes: len / pe.size(),
        stream: q.as_raw(),
        pe: 0,
    });
    let c = Contender::foreign(q, |times| {
        for operands in operands.iter().cycle().take(2 * times) {
            // SAFETY: both buffers are symmetric and hold a block for each PE.
            unsafe { c_all_to_all(operands, 1) };
        }
    });
    bench.row(case, lens.iter().sum(), ours, Some(c), None)
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(0).fill(&mut bytes);
    bytes
}
