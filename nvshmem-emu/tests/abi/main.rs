//! The emulator, as a C program sees it. Each test starts itself again as the PEs of a job.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "these are C programs, some wrong on purpose"
)]

mod collectives;
mod driver;
mod harness;
mod kernels;
mod lifecycle;
mod machines;
mod memory;
mod teams;
mod transfers;
