//! Compiling at run time. The benchmark's first job fills the cache, and later ones find it filled.

use std::time::Instant;

use nvshmem::{CudaSource, Max, Module, Outcome};

use crate::harness::Bench;

pub fn run(bench: &Bench<'_>) -> Outcome {
    if !bench.wants("compile") {
        return Ok(());
    }
    let (pe, source) = (bench.pe, include_str!("../../examples/jacobi/jacobi.cu"));
    let started = Instant::now();
    Module::compile(pe, &CudaSource::new(source))?;
    let time = pe.all_reduce_value(pe.world(), Max, started.elapsed().as_secs_f64() * 1e6)?;
    bench.write("compile", source.len(), [Some(time), None, None])
}
