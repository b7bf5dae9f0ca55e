//! How fast the emulator runs kernels, in processor time.

use std::hint::black_box;
use std::sync::Arc;

use cudarc::driver::{LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use nvshmem::Outcome;

use crate::apps::jacobi::cuda::Cuda;
use crate::apps::jacobi::reference;
use crate::apps::jacobi::solver::{Grid, Solver};
use crate::harness::{Bench, processor_microseconds};

/// Each round is ten instructions: a load, a store, two on floats, five on integers and a branch.
const LOOP: &str = ".version 8.0
.target sm_90
.address_size 64
.visible .entry rounds(.param .u64 cells, .param .u32 count) {
    .reg .pred more;
    .reg .u32 index, left, state, bits;
    .reg .u64 cell;
    .reg .f32 value, step;
    ld.param.u64 cell, [cells];
    ld.param.u32 left, [count];
    mov.u32 index, %ctaid.x;
    mov.u32 state, %tid.x;
    mad.lo.u32 state, index, 256, state;
    mad.wide.u32 cell, state, 4, cell;
again:
    ld.global.f32 value, [cell];
    mad.lo.u32 state, state, 1664525, 1013904223;
    shr.u32 bits, state, 16;
    and.b32 bits, bits, 255;
    cvt.rn.f32.u32 step, bits;
    add.rn.f32 value, value, step;
    st.global.f32 [cell], value;
    sub.u32 left, left, 1;
    setp.ne.u32 more, left, 0;
    @more bra again;
}";

const THREADS: u32 = 40 * 256;
const ROUNDS: u32 = 2000;

/// The time of all this process's threads, so with the emulator's.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let now = || processor_microseconds(libc::CLOCK_PROCESS_CPUTIME_ID);
    let start = now();
    (work(), now() - start)
}

pub fn run(bench: &Bench<'_>) -> Outcome {
    instructions(bench)?;
    jacobi(bench)
}

/// The row is for a million thread-instructions.
fn instructions(bench: &Bench<'_>) -> Outcome {
    let (pe, q) = (bench.pe, &bench.queue);
    let kernel = pe.context().load_module(Ptx::from_src(LOOP))?.load_function("rounds")?;
    let cells = pe.zeros::<f32>(THREADS as usize)?;
    let shape = LaunchConfig {
        grid_dim: (THREADS / 256, 1, 1),
        block_dim: (256, 1, 1),
        shared_mem_bytes: 0,
    };
    let (found, ours) = timed(|| {
        // SAFETY: these are the kernel's arguments, and there is a cell for each thread.
        unsafe { q.stream().launch_builder(&kernel).arg(&cells).arg(&ROUNDS).launch(shape) }?;
        q.to_vec(&cells)
    });

    let thread = |mut state: u32| {
        (0..ROUNDS).fold(0.0, |value: f32, _| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            black_box(value + (state >> 16 & 255) as f32)
        })
    };
    let (expected, native) = timed(|| (0..THREADS).map(thread).collect::<Vec<_>>());
    assert!(found? == expected, "the interpreter's results differ from the CPU's");

    let millions = 10.0 * f64::from(THREADS * ROUNDS) / 1e6;
    println!("{:.0} million thread-instructions a second", millions / ours * 1e6);
    bench.write("interpreted_million", 0, [Some(ours / millions), None, Some(native / millions)])
}

/// The row is for all the iterations.
fn jacobi(bench: &Bench<'_>) -> Outcome {
    const GRID: Grid = Grid { nx: 512, ny: 512 };
    const ITERATIONS: usize = 100;
    let pe = bench.pe;
    let mut solver = Solver::new(pe, &(Arc::new(Cuda::load(pe)?) as _), GRID)?;
    let (norm, ours) = timed(|| {
        (0..ITERATIONS).try_for_each(|_| solver.step())?;
        solver.norm()
    });
    let (norm, right) = (norm?, reference::norms(GRID, ITERATIONS)[ITERATIONS - 1]);
    assert!((norm / right - 1.0).abs() < 1e-3, "the norm is {norm}, not {right}");
    bench.write("interpreted_jacobi", 4 * (GRID.nx * GRID.ny) as usize, [Some(ours), None, None])
}
