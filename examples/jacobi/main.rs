//! Jacobi iteration on strips of rows, whose halos are sent from inside the stencil kernel.
//!
//! ```sh
//! cargo run --release --example jacobi -- --pes 4 --nx 8192 --ny 8192 --iters 1000
//! ```
//!
//! The kernels are in `jacobi.cu`, and `cuda.rs` launches them. Without a GPU, set
//! `NVSHMEM_RS_EMULATE=1` and leave the grid at its default size.

mod cuda;
mod program;
mod reference;
mod solver;

fn main() -> nvshmem::Result<()> {
    program::run(cuda::Cuda::load)
}
