//! A bf16 sum in a graph: against the better of PyTorch's two, and on memory that is not symmetric.

use std::error::Error;

use cudarc::driver::LaunchConfig;
use cudarc::driver::sys::{CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode};
use half::bf16;
use nvshmem::{Module, Outcome, Queue, Sum, include_module};

use crate::harness::{Bench, Contender};
use crate::pytorch::PyTorch;

const LARGEST: usize = 64 << 20;

/// 1 KiB to 64 MiB, by factors of 4.
fn sizes() -> impl Iterator<Item = usize> {
    (0..9).map(|step| 1 << (10 + 2 * step))
}

fn calls(bytes: usize) -> usize {
    if bytes < 4 << 20 { 50 } else { 10 }
}

/// Captures so many calls. A turn replays them twice, and the GPU times the second replay.
fn graph<'a>(
    q: &'a Queue,
    calls: usize,
    call: impl Fn() -> Outcome,
) -> Result<Contender<'a>, Box<dyn Error>> {
    let stream = q.stream();
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    (0..calls).try_for_each(|_| call())?;
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags)?.ok_or("nothing was captured")?;
    let event = || stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
    let (start, end) = (event()?, event()?);
    Ok(Contender::timed(q, move || {
        graph.launch()?;
        start.record(stream)?;
        graph.launch()?;
        end.record(stream)?;
        Ok(f64::from(start.elapsed_ms(&end)?) * 1e3 / calls as f64)
    }))
}

fn verify(found: Vec<bf16>, pes: usize) -> Outcome {
    let sum = (1..=pes).map(|value| bf16::from_f32(value as f32)).sum::<bf16>();
    match found.iter().position(|&value| value != sum) {
        Some(i) => Err(format!("element {i} of {} is {}, not {sum}", found.len(), found[i]).into()),
        None => Ok(()),
    }
}

pub fn run(bench: &Bench<'_>) -> Outcome {
    let (pe, q) = (bench.pe, &bench.queue);
    let (team, values) =
        (q.among(pe.world()), vec![bf16::from_f32(pe.id().index() as f32 + 1.0); LARGEST / 2]);
    let (src, dst) = (pe.from_slice(&values)?, pe.zeros::<bf16>(values.len())?);
    let symmetric = |bytes: usize| {
        Ok(team.all_reduce(Sum, dst.slice(..bytes / 2)?, src.slice(..bytes / 2)?)?)
    };

    if bench.wants("graph_all_reduce") {
        let pytorch = PyTorch::start(pe, LARGEST)?;
        let empty = Module::load(pe, include_module!("header_cost"))?.kernel("empty")?;
        let nothing = || {
            let mut launch = q.stream().launch_builder(empty.function());
            // SAFETY: it has no parameters, and does nothing.
            unsafe { launch.launch(LaunchConfig::for_num_elems(1)) }?;
            Ok(())
        };
        for bytes in sizes() {
            let calls = calls(bytes);
            let theirs = |algorithm| {
                pytorch
                    .as_ref()
                    .map(|it| Contender::timed(q, move || it.time(algorithm, bytes, calls)))
            };
            let (ours, floor) = (graph(q, calls, || symmetric(bytes))?, graph(q, calls, nothing)?);
            let [ours, one, two, floor] =
                bench.race([Some(ours), theirs("one_shot"), theirs("two_shot"), Some(floor)])?;
            verify(q.to_vec(dst.slice(..bytes / 2)?)?, pe.size())?;
            bench.write(
                "graph_all_reduce",
                bytes,
                [ours, one.zip(two).map(|(a, b)| a.min(b)), floor],
            )?;
        }
    }

    // These are sums of f32. Their peer is the same call on symmetric memory.
    for bytes in
        sizes().filter(|_| bench.wants("graph_registered") || bench.wants("slice_all_reduce"))
    {
        let (stream, values) = (q.stream(), vec![pe.id().index() as f32 + 1.0; bytes / 4]);
        let (dst, src) = (pe.zeros::<f32>(values.len())?, pe.from_slice(&values)?);
        let symmetric = || team.all_reduce(Sum, &dst, &src);
        let (from, mut to) =
            (stream.clone_htod(&values)?, stream.alloc_zeros::<f32>(values.len())?);
        let slices = Contender::new(q, || team.all_reduce(Sum, &mut to, &from));
        bench.row("slice_all_reduce", bytes, slices, Some(Contender::new(q, symmetric)), None)?;
        team.all_reduce(Sum, &mut to, &from)?;
        verify(q.to_vec(&to)?.into_iter().map(bf16::from_f32).collect(), pe.size())?;

        let (from, to) = (pe.register(from)?, pe.register(to)?);
        let registered = graph(q, calls(bytes), || Ok(team.all_reduce(Sum, &to, &from)?))?;
        let peer = graph(q, calls(bytes), || Ok(symmetric()?))?;
        bench.row("graph_registered", bytes, registered, Some(peer), None)?;
    }
    Ok(())
}
