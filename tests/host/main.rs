//! The host API, checked against values computed on the CPU. The same binary runs on the emulator
//! and on a GPU.
//!
//! Starting a job on a GPU takes seconds, so each chapter runs all its checks in one job.

#[macro_use]
mod support;

mod any_memory;
mod atomics;
mod awaiting;
mod batches;
mod checked_mode;
mod collectives;
mod compile_errors;
mod coverage;
mod examples;
mod graphs;
mod interop;
mod layers;
mod lifecycle;
mod limits;
mod machines;
mod memory;
mod mismatches;
mod model;
#[cfg(feature = "mpi")]
mod mpi_start;
mod patterns;
mod pools;
mod profiles;
mod reductions;
mod releases;
mod scale;
mod services;
mod signals;
mod teams;
mod tensors;
mod threads;
mod transfers;
mod waiting;
