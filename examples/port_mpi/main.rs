//! `original.cpp`, ported. `heat.cu` is as it was; the build script links it in.
//!
//! ```sh
//! cargo build --release --features mpi --example port_mpi
//! mpirun -n 2 target/release/examples/port_mpi
//! ```

use std::ffi::c_void;

use cudarc::driver::CudaContext;
use mpi::collective::SystemOperation;
use mpi::traits::{Communicator, CommunicatorCollectives};
use nvshmem::{Buffer, Config, Queue};
// Cargo links the kernels into the package's library.
use nvshmem_workspace as _;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const CELLS: usize = 1000;
const STEPS: usize = 200;

unsafe extern "C" {
    fn heat_step(next: *mut f64, now: *const f64, n: i32, stream: *mut c_void) -> i32;
}

/// The launcher, with what it takes for granted checked.
fn step(q: &Queue, next: &Buffer<f64>, now: &Buffer<f64>) -> Result<()> {
    assert!(next.len() == CELLS + 2 && now.len() == CELLS + 2);
    // SAFETY: both buffers are symmetric, and hold the cells and their two edges.
    match unsafe { heat_step(next.as_raw(), now.as_raw(), CELLS as i32, q.as_raw()) } {
        0 => Ok(()),
        status => Err(format!("`heat_step` failed with CUDA error {status}").into()),
    }
}

fn initial(cell: usize) -> f64 {
    (cell % 700) as f64
}

fn main() -> Result<()> {
    // Without a GPU this runs the program again on the emulator, so it comes before MPI's start-up.
    nvshmem::emulate_without_gpu()?;
    let universe = mpi::initialize().ok_or("MPI is running")?;
    let world = universe.world();
    let (rank, size) = (world.rank() as usize, world.size() as usize);
    let local_rank = world.split_shared(world.rank()).rank() as usize;
    let gpus = CudaContext::device_count()?.max(1) as usize;
    let context = CudaContext::new(local_rank % gpus)?;

    let pe = nvshmem::init_mpi(&context, &world, &Config::new())?;
    let q = pe.on(pe.stream())?;

    let ring = size * CELLS;
    let host: Vec<_> =
        (0..CELLS + 2).map(|i| initial((rank * CELLS + i + ring - 1) % ring)).collect();
    let mut now = pe.from_slice(&host)?;
    let mut next = pe.zeros::<f64>(CELLS + 2)?;

    for _ in 0..STEPS {
        step(&q, &next, &now)?;
        q.barrier_all()?;
        std::mem::swap(&mut now, &mut next);
    }

    let cells = q.to_vec(now.slice(1..=CELLS)?)?;
    let (mine, mut energy) = (cells.iter().map(|cell| cell * cell).sum::<f64>(), 0.0);
    world.all_reduce_into(&mine, &mut energy, SystemOperation::sum());
    if rank == 0 {
        println!("energy after {STEPS} steps: {energy:.1}");
    }

    drop((now, next));
    pe.finalize()?;

    let expected = &on_the_cpu(ring)[rank * CELLS..];
    let agree = |(gpu, cpu): (&f64, &f64)| (gpu - cpu).abs() < 1e-9;
    match cells.iter().zip(expected).position(|pair| !agree(pair)) {
        None => Ok(()),
        Some(i) => {
            Err(format!("cell {i} of PE {rank} is {}, not {}", cells[i], expected[i]).into())
        }
    }
}

/// The whole ring, to check against.
fn on_the_cpu(ring: usize) -> Vec<f64> {
    (0..STEPS).fold((0..ring).map(initial).collect(), |now: Vec<f64>, _| {
        let relax = |i: usize| {
            now[i] + 0.25 * (now[(i + ring - 1) % ring] - 2.0 * now[i] + now[(i + 1) % ring])
        };
        (0..ring).map(relax).collect()
    })
}
