//! Kernels: the device header, Rust kernels, modules and launches.

mod apps;
mod channels;
mod collectives;
mod compiling;
mod elements;
mod failing;
mod launching;
#[cfg(any(feature = "cmake", feature = "mpi"))]
mod linked;
mod manual;
mod modules;
mod operations;
mod plain;
mod raw;
#[cfg(feature = "rust-kernels")]
mod reference;
mod rig;
#[cfg(feature = "rust-kernels")]
mod rust_language;
mod shims;
mod transfers;
mod typed;
mod whole_api;
