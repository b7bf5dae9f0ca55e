//! Allocating and dropping: against C, among many live buffers, and over a long run.

use std::ptr::null_mut;
use std::time::Instant;

use nvshmem::{Buffer, Outcome, Queue};

use crate::harness::{Bench, Contender};
use crate::reference::{Operands, c_allocate, c_loop, c_put};

const BYTES: usize = 4096;
const LIVE: usize = 10_000;
const ROUNDS: usize = 100_000;

fn from_c(q: &Queue) -> Contender<'_> {
    let operands = Operands {
        dst: null_mut(),
        src: null_mut(),
        signal: null_mut(),
        bytes: BYTES,
        stream: null_mut(),
        pe: 0,
    };
    // SAFETY: the loop takes only a size, which is the same on every PE.
    unsafe { c_loop(q, c_allocate, operands) }
}

pub fn run(bench: &Bench<'_>) -> Outcome {
    let (pe, q) = (bench.pe, &bench.queue);
    pe.reclaim()?;
    let allocate = || pe.zeros::<u8>(BYTES).map(drop);
    if bench.wants("allocate") {
        bench.row("allocate", BYTES, Contender::new(q, allocate), Some(from_c(q)), None)?;
    }
    // The long cases do not depend on the number of PEs.
    if pe.size() == 2 && bench.wants("crowded") {
        crowded(bench)?;
    }
    if pe.size() == 2 && bench.wants("churn") {
        churn(bench)?;
    }
    Ok(())
}

/// Times calls among many live buffers. The floor is their time among a tenth as many. The host
/// drifts between the two, which C's rows show.
fn crowded(bench: &Bench<'_>) -> Outcome {
    let (pe, q) = (bench.pe, &bench.queue);
    let mut live: Vec<Buffer<u8>> = Vec::new();
    let mut times_among = |count: usize| -> Result<_, Box<dyn std::error::Error>> {
        while live.len() < count {
            live.push(pe.zeros(BYTES)?);
        }
        let allocate = Contender::new(q, || pe.zeros::<u8>(BYTES).map(drop));
        let put = Contender::new(q, || q.put(live[0].at(pe.next()), &live[count - 1]));
        let operands = Operands {
            dst: live[0].as_raw().cast(),
            src: live[count - 1].as_raw().cast(),
            signal: null_mut(),
            bytes: BYTES,
            stream: q.as_raw(),
            pe: pe.next().as_raw(),
        };
        // SAFETY: both buffers are symmetric and of that size, and outlive the race.
        let put_from_c = unsafe { c_loop(q, c_put, operands) };
        bench.race([Some(allocate), Some(put), Some(from_c(q)), Some(put_from_c)])
    };
    let (few, many) = (times_among(LIVE / 10)?, times_among(LIVE)?);
    bench.write("crowded_allocate", BYTES, [many[0], None, few[0]])?;
    bench.write("crowded_c_allocate", BYTES, [None, many[2], few[2]])?;
    bench.write("crowded_put", BYTES, [many[1], None, few[1]])?;
    bench.write("crowded_c_put", BYTES, [None, many[3], few[3]])?;
    drop(live);
    pe.reclaim()?;
    Ok(())
}

/// Allocates and drops many times, and fails if the heap grows.
fn churn(bench: &Bench<'_>) -> Outcome {
    const LARGE: usize = 1 << 20;
    let (pe, start) = (bench.pe, Instant::now());
    let (mut lowest, mut highest) = (usize::MAX, 0);
    for _ in 0..ROUNDS {
        let address = pe.zeros::<u8>(LARGE)?.as_raw() as usize;
        (lowest, highest) = (lowest.min(address), highest.max(address));
    }
    let time = start.elapsed().as_secs_f64() * 1e6 / ROUNDS as f64;
    assert!(highest - lowest <= 8 * LARGE, "the buffers spread over {} bytes", highest - lowest);
    assert_eq!(pe.reclaim()?.live_allocations, 0);
    bench.write("churn", LARGE, [Some(time), None, None])
}
