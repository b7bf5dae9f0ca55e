//! What goes on while a stream waits for a peer, and what is said when the peer never comes.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::CudaStream;
use nvshmem::{Atomic, Compare, Config, Outcome, Pe, PeId, Strides, Update};

use crate::support::{assert_same, checked, meet, pattern, unchecked};

/// Holds each stream at a wait that only ends after the PEs have allocated `bytes` several times.
fn allocate_past(pe: &Pe, streams: &[Arc<CudaStream>], bytes: usize) -> Outcome {
    let (gate, inbox) = (pe.signals(1)?, pe.zeros::<u32>(100 * streams.len())?);
    let (src, counter) = (pe.from_slice(&pattern::<u32>(pe.id(), 100))?, pe.zeros::<u32>(1)?);
    let queues = streams.iter().map(|stream| pe.on(stream)).collect::<Result<Vec<_>, _>>()?;
    queues[0].barrier_all()?;
    for (i, q) in queues.iter().enumerate() {
        // One comparison is the driver's, and the other a spinning kernel.
        q.wait_signal(gate.get(0)?, [Compare::Ge, Compare::Ne][i % 2], [1, 0][i % 2])?;
        q.put(inbox.slice(100 * i..)?.slice(..100)?.at(pe.next()), &src)?;
    }
    let (completion, address) = (queues[0].completion()?, src.as_raw().addr());
    drop(src);

    for _ in 0..3 {
        println!("allocating");
        let newer = pe.zeros::<u8>(bytes)?;
        assert_ne!(newer.as_raw().addr(), address, "queued puts still need the dropped buffer");
    }
    println!("blocking calls");
    pe.atomic(counter.at(pe.next()), Atomic::increment())?;
    pe.barrier_all()?;
    assert_eq!(pe.get_value(counter.at(pe.id()))?, 1);
    assert_eq!(pe.fetch_signal(gate.get(0)?)?, 0);
    assert!(!completion.is_complete()?);
    refused!(completion.wait_for(Duration::from_millis(1)), Timeout, "wait_signal");
    meet(pe)?;

    println!("releasing");
    pe.signal(gate.get(0)?, pe.next(), Update::Set(1))?;
    queues.iter().try_for_each(|q| q.wait())?;
    assert!(completion.is_complete()?);
    pe.barrier_all()?;
    let expected = pattern(pe.previous(), 100).repeat(streams.len());
    assert_same(&queues[0].to_vec(&inbox)?, &expected, "the puts behind the waits");
    assert_eq!(pe.reclaim()?.live_allocations, 3);
    Ok(())
}

fn new_streams(pe: &Pe, count: usize) -> nvshmem::Result<Vec<Arc<CudaStream>>> {
    (0..count).map(|_| Ok(pe.context().new_stream()?)).collect()
}

#[nvshmem::test(pes = 4)]
fn allocation_goes_past_a_wait(pe: &Pe) -> Outcome {
    allocate_past(pe, &new_streams(pe, 2)?, 400)
}

#[nvshmem::test(pes = 4, nodes = 2)]
fn allocation_goes_past_a_wait_across_nodes(pe: &Pe) -> Outcome {
    allocation_goes_past_a_wait(pe)
}

fn giving_up() -> Config {
    checked().warn_after(Duration::from_secs(4)).abort_when_blocked(true)
}

/// With more such streams than the GPU has queues for, nothing else can run.
#[nvshmem::test(pes = 2, needs_gpu, config = giving_up, should_fail = "every hardware queue")]
fn waits_on_too_many_streams_are_named_as_the_cause(pe: &Pe) -> Outcome {
    allocate_past(pe, &new_streams(pe, 40)?, 400)
}

#[nvshmem::test(pes = 2)]
fn allocation_goes_past_a_wait_on_the_default_stream(pe: &Pe) -> Outcome {
    allocate_past(pe, &[pe.context().default_stream()], 400)
}

fn small_steps() -> Config {
    checked().set("NVSHMEM_CUMEM_GRANULARITY", "32M")
}

#[nvshmem::test(pes = 2, config = small_steps)]
fn the_heap_grows_past_a_wait(pe: &Pe) -> Outcome {
    allocate_past(pe, &new_streams(pe, 2)?, 33 << 20)
}

/// The driver copies only a short table without waiting for the stream.
#[nvshmem::test(pes = 1)]
fn a_long_batch_is_queued_behind_a_wait(pe: &Pe) -> Outcome {
    const COUNT: usize = 200_000;
    let (q, gate, mut batch) = (pe.on(pe.stream())?, pe.signals(1)?, pe.batch());
    let (values, dst) = (pattern::<u8>(0, 2 * COUNT), pe.zeros::<u8>(COUNT)?);
    let src = pe.from_slice(&values)?;
    batch.get_strided(&dst, src.at(pe.id()), Strides::rows(COUNT).src_stride(2))?;
    q.wait_signal(gate.get(0)?, Compare::Eq, 1)?;
    println!("prepare");
    q.run(&batch.prepare()?)?;
    println!("run_once");
    (0..3).try_for_each(|_| q.run_once(&batch))?;
    pe.signal(gate.get(0)?, pe.id(), Update::Set(1))?;
    assert_same(&q.to_vec(&dst)?, &Vec::from_iter(values.into_iter().step_by(2)), "the column");
    Ok(())
}

/// Start-up is under the same limit, so it cannot be very short.
const LIMIT: Duration = Duration::from_secs(3);

fn impatient() -> Config {
    unchecked().timeout(LIMIT)
}

/// Waits for the launcher to end the job.
fn stall() -> ! {
    loop {
        std::thread::park();
    }
}

#[nvshmem::test(
    pes = 4,
    config = impatient,
    should_fail = "PE 0 failed: `barrier_all` cannot run, because this PE is out of step"
)]
fn a_timeout_names_who_is_missing_and_ends_collectives(pe: &Pe) -> Outcome {
    let buffer = pe.from_slice(&[pe.id().index()])?;
    if pe.id().index() % 2 == 1 {
        stall();
    }
    refused!(
        pe.zeros::<u8>(1),
        Timeout { call: "zeros", limit: LIMIT, missing } if *missing == [1, 3].map(PeId::new),
        "PEs 1, 3 to make the same call"
    );
    assert_eq!(pe.get_value(buffer.at(pe.next()))?, pe.next().index(), "transfers still work");
    if pe.id().index() > 0 {
        stall();
    }
    Ok(pe.barrier_all()?)
}

/// It leaves a kernel spinning for good, so it stays off the GPU.
#[nvshmem::test(
    pes = 2,
    emulated,
    config = impatient,
    should_fail = "PE 0 failed: `reclaim` cannot run, because this PE is out of step"
)]
fn a_blocking_collective_gives_up(pe: &Pe) -> Outcome {
    if pe.id().index() == 1 {
        stall();
    }
    refused!(pe.barrier_all(), Timeout, "`barrier_all` among 2 PEs");
    Ok(pe.reclaim().map(drop)?)
}

#[nvshmem::test(pes = 1, config = impatient)]
fn a_wait_is_named_by_its_line_and_its_buffers(pe: &Pe) -> Outcome {
    let (q, words, line) = (pe.on(pe.stream())?, pe.zeros::<u32>(9)?, line!());
    q.wait_until(words.slice(2..5)?, Compare::Ge, 7)?;
    let wait = format!("`wait_until` at {}:{} for elements 2..5", file!(), line + 1);
    refused!(q.wait(), Timeout, wait, format!("the buffer allocated at {}:{line}", file!()));
    Ok(q.cancel_waits()?)
}

#[nvshmem::test(pes = 1, config = impatient)]
fn a_stream_that_timed_out_can_still_finish(pe: &Pe) -> Outcome {
    let (q, gate) = (pe.on(pe.stream())?, pe.signals(1)?);
    q.wait_signal(gate.get(0)?, Compare::Ge, 7)?;
    let address = format!("{:p}", gate.as_raw());
    refused!(q.wait(), Timeout { limit: LIMIT }, "`wait_signal`", address, "Ge 7");
    pe.signal(gate.get(0)?, pe.id(), Update::Set(7))?;
    q.wait()?;
    Ok(q.barrier_all()?)
}
