//! The emulator's shared library: NVSHMEM's host ABI and the CUDA driver's, on the CPU.
//!
//! The build script compiles it with nothing but `std`. Imports point one way: `ptx` interprets
//! kernels, `engine` runs queued work, `races` judges what they do, `memory` checks and translates
//! addresses, `deadlock` watches for a standstill, `driver` and `library` export the two ABIs, and
//! `kernel` launches kernels, which call the library.
//!
//! Exported functions trust the host pointers that they are given, as the C functions do. They
//! trust no device address.

#![allow(non_snake_case)]

#[macro_use]
mod report;

mod caller;
mod deadlock;
mod driver;
mod engine;
mod kernel;
mod library;
mod machine;
mod memory;
mod number;
mod os;
#[allow(dead_code, unused_imports, reason = "`tests/ptx` compiles it alone, and uses the rest")]
mod ptx;
mod races;
mod settings;

/// The symbol whose presence shows that the preload worked.
#[unsafe(no_mangle)]
extern "C" fn nvshmem_rs_emulator() {}
