//! Jobs in which no PE can go on, and some that only look so.

use std::time::Duration;

use cudarc::driver::{LaunchConfig, PushKernelArg};
use nvshmem::{Compare, Error, Outcome, Pe, Update};

use crate::kernels;

/// Longer than the emulator takes to find a deadlock.
const LONG: Duration = Duration::from_millis(900);

#[nvshmem::test(
    pes = 2,
    emulated,
    should_fail = "PE 1: `wait_signal` at tests/races/deadlocks.rs:23 waits for element 1 of the \
                   symmetric buffer of 512 bytes allocated at tests/races/deadlocks.rs:21 to be >= 5, \
                   and it is 4"
)]
fn each_waits_before_it_signals(pe: &Pe) -> Outcome {
    let (q, signals) = (pe.on(pe.stream())?, pe.signals(2)?);
    q.signal(signals.get(1)?, pe.next(), Update::Set(4))?;
    q.wait_signal(signals.get(1)?, Compare::Ge, 5)?;
    q.signal(signals.get(1)?, pe.next(), Update::Set(5))?;
    Ok(q.wait()?)
}

#[nvshmem::test(pes = 2, emulated, should_fail = "waits for PE 1 to make the same call")]
fn a_collective_meets_a_wait_in_a_thread(pe: &Pe) -> Outcome {
    let (q, signals) = (pe.on(pe.stream())?, pe.signals(1)?);
    if pe.id().index() == 1 {
        q.wait_signal(signals.get(0)?, Compare::Ne, 0)?;
        std::thread::scope(|threads| threads.spawn(|| q.wait()).join().unwrap())?;
    }
    pe.zeros::<u8>(1)?;
    Ok(())
}

#[nvshmem::test(pes = 1, emulated, should_fail = "in `wait_for_nobody` at")]
fn a_kernel_waits_for_nobody(pe: &Pe) -> Outcome {
    let (q, signals) = (pe.on(pe.stream())?, pe.signals(2)?);
    let kernel = kernels::load(pe)?.kernel("wait_for_nobody")?;
    let grid = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (64, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: it takes two signals.
    unsafe { q.launch(&kernel).arg(&signals).collective(grid) }?;
    Ok(q.wait()?)
}

fn meet_everyone(pe: &Pe, extra_blocks: u32) -> Outcome {
    let (arrivals, kernel) = (pe.zeros::<u32>(1)?, kernels::load(pe)?.kernel("meet_everyone")?);
    let grid_dim = (kernel.max_blocks(1024, 0)? + extra_blocks, 1, 1);
    let grid = LaunchConfig { grid_dim, block_dim: (1024, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: it takes one counter.
    unsafe { pe.stream().launch_builder(kernel.function()).arg(&arrivals).launch(grid) }?;
    assert_eq!(pe.on(pe.stream())?.to_vec(&arrivals)?, [grid_dim.0]);
    Ok(())
}

#[nvshmem::test(pes = 1, emulated)]
fn a_grid_that_fits_can_wait_for_itself(pe: &Pe) -> Outcome {
    meet_everyone(pe, 0)
}

#[nvshmem::test(pes = 1, emulated, should_fail = "has 3 blocks that the GPU has no room for")]
fn a_larger_grid_is_caught(pe: &Pe) -> Outcome {
    meet_everyone(pe, 3)
}

#[nvshmem::test(pes = 2, emulated)]
fn a_sleeping_thread_and_a_time_limit_are_no_deadlock(pe: &Pe) -> Outcome {
    let (q, signals) = (pe.on(pe.stream())?, pe.signals(2)?);
    let (first, second) = (signals.get(0)?, signals.get(1)?);
    q.wait_signal(first, Compare::Ge, 1)?;
    std::thread::scope(|threads| {
        threads.spawn(|| {
            std::thread::sleep(LONG);
            pe.signal(first, pe.next(), Update::Set(1)).unwrap();
        });
        q.wait()
    })?;

    q.wait_signal(second, Compare::Ge, 1)?;
    assert!(matches!(q.wait_for(LONG), Err(Error::Timeout { .. })));
    pe.signal(second, pe.id(), Update::Set(1))?;
    Ok(q.wait()?)
}
