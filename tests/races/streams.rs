//! Streams, events, threads and graphs of one PE that are in no order.

use cudarc::driver::CudaGraph;
use cudarc::driver::sys::{CUgraphInstantiate_flags as Flags, CUstreamCaptureMode as Mode};
use nvshmem::{Outcome, Queue};

use crate::scene::{A, B, Case, PART, Scene};

fn capture(
    q: &Queue,
    work: impl FnOnce() -> Outcome,
) -> Result<CudaGraph, Box<dyn std::error::Error>> {
    q.stream().begin_capture(Mode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    work()?;
    let flags = Flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    Ok(q.stream().end_capture(flags)?.expect("it was capturing"))
}

pub const CASES: &[Case] = &[
    streams_have_no_event,
    event_is_recorded_early,
    blocking_call_ignores_the_stream,
    quiet_is_on_another_stream,
    thread_ends_before_its_work,
    threads_put_to_one_place,
    branches_of_a_graph_meet,
    replay_runs_ahead,
];

/// Waiting for both afterwards does not help.
fn streams_have_no_event(s: &Scene) -> Outcome {
    let other = s.second_queue()?;
    if s.is(A) {
        s.q.get(s.part(0), s.part(1).at(B))?; // race streams_have_no_event: an event
        if s.mended {
            other.stream().join(s.q.stream())?;
        }
        other.put(s.part(2).at(B), s.part(0))?; // race streams_have_no_event
        s.q.wait()?;
        other.wait()?;
    }

    Ok(())
}

fn event_is_recorded_early(s: &Scene) -> Outcome {
    let other = s.second_queue()?;
    if s.is(A) {
        let early = s.q.stream().record_event(None)?;
        s.q.get(s.part(0), s.part(1).at(B))?; // race event_is_recorded_early: an event
        let late = s.q.stream().record_event(None)?;
        std::thread::sleep(std::time::Duration::from_millis(5));
        other.stream().wait(if s.mended { &late } else { &early })?;
        other.to_vec(s.part(0))?; // race event_is_recorded_early
    }

    Ok(())
}

fn blocking_call_ignores_the_stream(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.get(s.part(0), s.part(1).at(B))?; // race blocking_call_ignores_the_stream: an event or a wait
        if s.mended {
            s.pe.context().synchronize()?;
        }
        s.pe.put(s.part(2).at(B), s.part(0))?; // race blocking_call_ignores_the_stream
    }

    Ok(())
}

fn quiet_is_on_another_stream(s: &Scene) -> Outcome {
    let other = s.second_queue()?;
    if s.is(A) {
        s.q.put_nbi(s.part(1).at(B), s.part(0))?; // race quiet_is_on_another_stream: `quiet`
        s.mend(Queue::wait)?;
        other.quiet()?;
        other.wait()?;
        s.q.write(s.part(0), &[1; PART])?; // race quiet_is_on_another_stream
    }

    Ok(())
}

fn thread_ends_before_its_work(s: &Scene) -> Outcome {
    let other = s.second_queue()?;
    if s.is(A) {
        let work = || {
            other.get(s.part(0), s.part(1).at(B))?; // race thread_ends_before_its_work: an event or a wait
            s.mend(|_| other.wait())
        };
        std::thread::scope(|threads| threads.spawn(work).join().unwrap())?;
        s.q.to_vec(s.part(0))?; // race thread_ends_before_its_work
        other.wait()?;
    }

    Ok(())
}

fn threads_put_to_one_place(s: &Scene) -> Outcome {
    let (queues, own) = ([s.q.clone(), s.second_queue()?], usize::from(s.mended));
    let put = |thread: usize| {
        queues[thread].put(s.part(thread * own).at(B), s.part(2)) // race threads_put_to_one_place: two streams
    };
    if s.is(A) {
        std::thread::scope(|threads| {
            [0, 1]
                .map(|thread| threads.spawn(move || put(thread)))
                .into_iter()
                .try_for_each(|it| it.join().unwrap())
        })?;
        queues[1].wait()?;
    }

    Ok(())
}

fn branches_of_a_graph_meet(s: &Scene) -> Outcome {
    let other = s.second_queue()?;
    if s.is(A) {
        let graph = capture(&s.q, || {
            other.stream().join(s.q.stream())?;
            s.q.get(s.part(0), s.part(1).at(B))?; // race branches_of_a_graph_meet: an event
            if s.mended {
                other.stream().join(s.q.stream())?;
            }
            other.put(s.part(2).at(B), s.part(0))?; // race branches_of_a_graph_meet
            Ok(s.q.stream().join(other.stream())?)
        })?;
        graph.launch()?;
        s.q.to_vec(s.part(0))?;
    }

    Ok(())
}

/// One launch is right. The second needs a barrier after the read too.
fn replay_runs_ahead(s: &Scene) -> Outcome {
    let (inbox, next) = (s.part(0), s.pe.next());
    let graph = capture(&s.q, || {
        s.q.put(inbox.at(next), s.part(1))?; // race replay_runs_ahead: a barrier
        s.q.barrier_all()?;
        s.q.get(s.part(2), inbox.at(s.pe.id()))?; // race replay_runs_ahead
        Ok(s.mend(Queue::barrier_all)?)
    })?;
    (0..2).try_for_each(|_| graph.launch())?;
    s.q.wait()?;
    Ok(())
}
