//! Jacobi iteration on strips of rows, whose halos are sent from inside the stencil kernel.
//!
//! ```sh
//! cargo run --release --example jacobi -- --pes 4 --nx 8192 --ny 8192 --iters 1000
//! ```
//!
//! The kernels are in `jacobi.cu`, and `solver.rs` launches them. Without a GPU, set
//! `NVSHMEM_RS_EMULATE=1` and leave the grid at its default size.

mod program;
mod reference;
mod solver;

fn main() -> nvshmem::Result<()> {
    program::run(nvshmem::include_module!("jacobi"))
}
