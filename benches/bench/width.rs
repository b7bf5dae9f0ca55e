//! How the host's work grows with the number of PEs, on the emulator.
//!
//! The figure is the processor time of the calling thread, which leaves out the emulator's streams
//! and the time that a PE sleeps. It says nothing about speed on a GPU.

use nvshmem::Outcome;

use crate::harness::{Bench, processor_microseconds};

fn thread_microseconds() -> f64 {
    processor_microseconds(libc::CLOCK_THREAD_CPUTIME_ID)
}

pub fn run(bench: &Bench<'_>) -> Outcome {
    const BYTES: usize = 8;
    let (pe, q) = (bench.pe, &bench.queue);
    let (src, dst) = (pe.zeros::<u8>(BYTES)?, pe.zeros::<u8>(BYTES)?);
    let measure = |case, times: usize, operation: &dyn Fn() -> nvshmem::Result<()>| {
        pe.barrier_all()?;
        let start = thread_microseconds();
        (0..times).try_for_each(|_| operation())?;
        q.wait()?;
        let all =
            pe.all_gather_value(pe.world(), (thread_microseconds() - start) / times as f64)?;
        bench.write(case, BYTES, [Some(all.iter().sum::<f64>() / all.len() as f64), None, None])
    };
    measure("emulated_put", 5000, &|| q.put(dst.at(pe.next()), &src))?;
    measure("emulated_barrier", 1000, &|| q.barrier_all())?;
    measure("emulated_allocate", 100, &|| pe.zeros::<u8>(BYTES).map(drop))
}
