//! Launches: the driver's calls for them, and what the interpreter needs round it.

mod launch;
mod memory;
mod residency;
mod run;
mod runtime;
mod shape;
mod sites;
mod witness;
