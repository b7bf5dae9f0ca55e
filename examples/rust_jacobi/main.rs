//! The `jacobi` example with its kernels written in Rust, in `kernel/`. The solver is the same.
//!
//! ```sh
//! cargo run --release --features rust-kernels --example rust_jacobi -- --pes 4
//! ```
#![forbid(unsafe_code)]

#[path = "../jacobi/program.rs"]
mod program;
#[path = "../jacobi/reference.rs"]
mod reference;
mod rust;
#[path = "../jacobi/solver.rs"]
mod solver;

fn main() -> nvshmem::Result<()> {
    program::run(rust::Rust::load)
}
