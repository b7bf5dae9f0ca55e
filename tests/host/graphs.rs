//! Capturing calls into CUDA graphs through cudarc, and replaying them.

use cudarc::driver::CudaGraph;
use cudarc::driver::sys::CUgraphInstantiate_flags;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
use nvshmem::{Algorithm, Atomic, Compare, Outcome, Pe, PeId, Queue, Strides, Sum, Update};

use crate::batches::Mixed;
use crate::support::trial::{Collective, routes};
use crate::support::{Way, assert_same, delay, everyone, last, pattern, settle_at, unchecked};

chapter! {
    pes = [1, 2, 3, 4, 8], on_two_nodes = [4], config = unchecked;
    transfers_and_signals_replay,
    values_and_atomics_replay,
    collectives_replay,
    a_plan_replays,
    a_graph_keeps_what_was_dropped,
    replays_are_ordered_with_other_collectives,
    refusals_leave_the_capture_intact,
    a_capture_that_the_crate_has_not_seen_ends_no_process,
}

/// Captures in the strictest mode.
pub fn capture(
    q: &Queue,
    calls: impl FnOnce() -> Outcome,
) -> Result<CudaGraph, Box<dyn std::error::Error>> {
    q.stream().begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    calls()?;
    Ok(q.stream().end_capture(CUgraphInstantiate_flags(0))?.ok_or("the capture gave no graph")?)
}

fn transfers_and_signals_replay(pe: &Pe) -> Outcome {
    const LEN: usize = 300;
    let q = pe.on(pe.stream())?;
    let (src, dst, signals) = (pe.zeros::<u32>(LEN)?, pe.zeros(7 * LEN)?, pe.signals(2)?);
    let (set, added) = (signals.get(0)?, signals.get(1)?);
    let part = |i: usize| dst.slice(i * LEN..(i + 1) * LEN);
    for way in &Way::queued(&q) {
        let graph = capture(&q, || {
            q.signal(set, pe.id(), Update::Set(0))?;
            q.signal(added, pe.id(), Update::Set(0))?;
            queued!(way, sync_all())?;
            queued!(way, put(part(0)?.at(pe.next()), &src))?;
            queued!(way, get(part(1)?, src.at(pe.previous())))?;
            queued!(way, put_nbi(part(2)?.at(pe.next()), &src))?;
            queued!(way, get_nbi(part(3)?, src.at(pe.previous())))?;
            let every_other = Strides::rows(LEN / 2).dst_stride(2).src_stride(2);
            for start in [0, 1] {
                let (dst, src) = (part(4)?.slice(start..)?, src.slice(start..)?);
                queued!(way, put_strided(dst.at(pe.next()), src, every_other))?;
            }
            queued!(way, put_signal_nbi(part(5)?.at(pe.next()), &src, added, Update::Add(3)))?;
            queued!(way, quiet())?;
            queued!(way, put_signal(part(6)?.at(pe.next()), &src, set, Update::Set(77)))?;
            q.signal(added, pe.next(), Update::Add(4))?;
            q.wait_signal(set, Compare::Eq, 77)?;
            Ok(q.wait_signal(added, Compare::Gt, 6)?)
        })?;
        for replay in 0..3 {
            q.write(&src, &pattern((pe.id(), replay), LEN))?;
            graph.launch()?;
            let expected = pattern((pe.previous(), replay), LEN).repeat(7);
            assert_same(&q.to_vec(&dst)?, &expected, format_args!("replay {replay} {way:?}"));
            pe.barrier_all()?;
        }
    }
    Ok(())
}

fn values_and_atomics_replay(pe: &Pe) -> Outcome {
    let (q, words) = (pe.on(pe.stream())?, pe.zeros::<u32>(3)?);
    let (value, counter, old) = (words.element(0)?, words.element(1)?, words.element(2)?);
    let graph = capture(&q, || {
        q.put_value(value.at(pe.id()), 0)?;
        q.barrier_all()?;
        q.fetch_atomic(old, counter.at(pe.next()), Atomic::add(10))?;
        q.put_value(value.at(pe.next()), 42)?;
        Ok(q.wait_until(value, Compare::Eq, 42)?)
    })?;
    assert_eq!(q.to_vec(&words)?, [0; 3], "a capture runs nothing");
    for replay in 0..3 {
        graph.launch()?;
        assert_eq!(q.to_vec(&words)?, [42, 10 * (replay + 1), 10 * replay]);
    }
    Ok(())
}

fn collectives_replay(pe: &Pe) -> Outcome {
    let (q, rank, root) = (pe.on(pe.stream())?, pe.id().index(), last(pe));
    // The second is unaligned and too long for the small kernel.
    for (block, shift) in [(8, 0), (1501, 1)] {
        let len = block * pe.size();
        let (src, dst) = (pe.zeros::<u32>(len)?, pe.zeros::<u32>(5 * len + shift)?);
        for (way, team) in routes(pe, &q, pe.world()).iter().filter(|route| !route.0.is_blocking())
        {
            let operands = |what: Collective| {
                let (dst_len, src_len) = what.lengths(block, pe.size());
                let dst = dst.slice(what as usize * len + shift..)?.slice(..dst_len)?;
                Ok::<_, nvshmem::Error>((dst, src.slice(..src_len)?))
            };
            let issue = |what: Collective| Ok(what.issue(way, team, operands(what)?, root)?);
            let graph = capture(&q, || Collective::ALL.into_iter().try_for_each(issue))?;
            for replay in 0..3 {
                let source = |pe: PeId| pattern::<u32>((pe, replay), len);
                let sources: Vec<_> = everyone(pe).map(source).collect();
                q.write(&src, &sources[rank])?;
                graph.launch()?;
                for what in Collective::ALL {
                    let (dst, src) = operands(what)?;
                    let sources: Vec<_> = sources.iter().map(|all| &all[..src.len()]).collect();
                    let call = format!("{what:?} of {block} {way:?}, {:?}", team.algorithm());
                    assert_same(&q.to_vec(dst)?, &what.result(&sources, rank, root.index()), call);
                }
            }
        }
    }
    Ok(())
}

fn a_plan_replays(pe: &Pe) -> Outcome {
    let (q, mixed) = (pe.on(pe.stream())?, Mixed::new(pe)?);
    let plan = mixed.batch()?.prepare()?;
    let graph = capture(&q, || Ok(q.run(&plan)?))?;
    drop(plan);
    pe.reclaim()?;
    (1..=3).try_for_each(|round| mixed.round(&q, round, || Ok(graph.launch()?)))
}

fn a_graph_keeps_what_was_dropped(pe: &Pe) -> Outcome {
    let (q, result) = (pe.on(pe.stream())?, pe.zeros::<usize>(64)?);
    let (ones, signals) = (pe.from_slice(&[1usize; 64])?, pe.signals(1)?);
    let (sums, mut copy) = (pe.zeros::<usize>(64)?, pe.zeros::<usize>(64)?);
    let untouched_by_us = pe.from_slice(&[5usize; 32])?;
    let team = pe.world().split_strided(0, 1, pe.size())?.ok_or("every PE is a member")?;
    let graph = capture(&q, || {
        q.all_reduce(&team.with_algorithm(Algorithm::Library), Sum, &sums, &ones)?;
        q.stream().memcpy_dtod(&sums, &mut copy)?;
        q.stream().memcpy_dtod(&untouched_by_us, &mut copy.slice(32..)?)?;
        q.put_signal(result.at(pe.next()), &copy, signals.get(0)?, Update::Add(1))?;
        Ok(q.barrier(&team)?)
    })?;
    drop((ones, signals, sums, copy, untouched_by_us, team));
    assert_eq!(pe.reclaim()?.freed_bytes, 0);

    let newer = pe.from_slice(&[9usize; 64])?;
    for _ in 0..3 {
        q.write(&result, &[0; 64])?;
        graph.launch()?;
        assert_eq!(q.to_vec(&result)?, [[pe.size(); 32], [5; 32]].concat());
    }
    assert_eq!(q.to_vec(&newer)?, [9; 64]);
    drop(graph);
    settle_at(pe, 2)
}

/// A replay is invisible to the crate, and must still take its place among the collectives.
fn replays_are_ordered_with_other_collectives(pe: &Pe) -> Outcome {
    let (q, other) = (pe.on(pe.stream())?, pe.on(&pe.context().new_stream()?)?);
    let (a, b, mut expected) = (pe.from_slice(&[1u64; 8])?, pe.zeros(8)?, 1);
    let graph = capture(&q, || Ok(q.all_reduce(pe.world(), Sum, &b, &a)?))?;
    for round in 0..3 {
        delay(pe, PeId::new(round % pe.size()));
        graph.launch()?;
        other.all_reduce(pe.world(), Sum, &a, &b)?;
        expected *= pe.size().pow(2) as u64;
        if round == 1 {
            pe.zeros::<u8>(1)?;
        }
    }
    assert_eq!(other.to_vec(&a)?, [expected; 8]);
    Ok(())
}

fn refusals_leave_the_capture_intact(pe: &Pe) -> Outcome {
    let (q, other) = (pe.on(pe.stream())?, pe.on(&pe.context().new_stream()?)?);
    let (src, dst) = (pe.from_slice(&[pe.id().index()])?, pe.from_slice(&[usize::MAX])?);
    let (mut slice, mut batch) = (pe.stream().alloc_zeros::<usize>(1)?, pe.batch());
    let spare = pe.zeros::<usize>(2)?;
    batch.put(dst.at(pe.next()), &src)?;
    q.wait()?;
    let graph = capture(&q, || {
        q.put(dst.at(pe.next()), &src)?;
        q.barrier_all()?;
        refused!(q.wait(), NotCapturable { call: "wait" });
        refused!(q.to_vec(&src), NotCapturable);
        refused!(q.write(&src, &[0]), NotCapturable);
        refused!(q.completion(), NotCapturable);
        refused!(q.run_once(&batch), NotCapturable, "prepare");
        refused!(batch.prepare(), NotCapturable);
        refused!(q.put(dst.at(pe.id()), &slice), NotCapturable, "cudarc slice");
        refused!(q.get(&mut slice, src.at(pe.id())), NotCapturable);
        refused!(other.put(dst.at(pe.id()), &slice), NotCapturable);
        refused!(other.barrier_all(), NotCapturable);
        refused!(pe.barrier_all(), NotCapturable);
        refused!(pe.zeros::<u8>(1), NotCapturable);
        refused!(pe.reclaim(), NotCapturable);
        refused!(pe.register(vec![0u8]).map_err(|failure| failure.error), NotCapturable);
        refused!(pe.world().split_2d(1), NotCapturable);
        refused!(pe.lock(), NotCapturable);
        refused!(pe.clone().finalize(), NotCapturable);
        refused!(q.put(dst.at(pe.next()), src.slice(1..)?), LengthMismatch);
        // Other streams go on as usual, the private ones of blocking calls included.
        let short_lived = pe.on(other.stream())?;
        short_lived.write(&spare, &[1, 2])?;
        short_lived.run_once(pe.batch().get(spare.element(0)?, src.at(pe.id()))?)?;
        short_lived.completion()?.wait()?;
        assert_eq!(short_lived.to_vec(&spare)?, [pe.id().index(), 2]);
        drop(short_lived);
        assert_eq!(pe.get_value(src.at(pe.next()))?, pe.next().index());
        assert_eq!(pe.fetch_atomic(src.at(pe.next()), Atomic::fetch())?, pe.next().index());
        assert_eq!(pe.all_gather_value(pe.world(), 1u8)?.len(), pe.size());
        Ok(())
    })?;
    graph.launch()?;
    assert_eq!(q.to_vec(&dst)?, [pe.previous().index()]);
    Ok(())
}

/// The library's allocation waits for a stream, and exits if the driver refuses.
fn a_capture_that_the_crate_has_not_seen_ends_no_process(pe: &Pe) -> Outcome {
    let (unseen, flags) = (pe.context().new_stream()?, CUgraphInstantiate_flags(0));
    let mut cleared = pe.from_slice(&[1u8])?;
    unseen.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    unseen.memset_zeros(&mut cleared)?;
    let buffer = pe.from_slice(&[pe.id().index()])?;
    unseen.end_capture(flags)?.ok_or("the capture gave no graph")?.launch()?;
    assert_eq!(unseen.clone_dtoh(&cleared)?, [0]);

    // Waiting for the whole context is an error of the driver's, which spoils the capture.
    unseen.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    refused!(pe.world().split_2d(1), Driver, "CAPTURE");
    assert!(unseen.end_capture(flags).is_err());
    assert_eq!(pe.get_value(buffer.at(pe.next()))?, pe.next().index());
    Ok(())
}
