//! The PTX reader and interpreter, alone.

#[path = "../../image/ptx/mod.rs"]
mod ptx;

mod differential;
mod faults;
mod host;
mod machine;
mod mutation;
mod programs_needs_cargo;
mod reading;
mod toolkit;
mod waiting;
