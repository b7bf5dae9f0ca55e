//! Puts, gets and atomics that conflict, on the side that issues them and on the other.

use nvshmem::{Atomic, Outcome, Queue, Strides, Sum, Warp};

use crate::scene::{A, B, C, Case, PART, Scene};

pub const CASES: &[Case] = &[
    source_is_reused,
    source_is_reused_after_a_fence,
    get_is_read_early,
    two_gets_share_a_destination,
    get_is_passed_on_early,
    put_overtakes_put,
    get_overtakes_put,
    put_overtakes_get,
    put_meets_a_read,
    put_meets_a_write,
    get_meets_a_write,
    put_meets_a_third_pes_get,
    puts_overlap_by_a_byte,
    columns_coincide,
    batch_meets_a_read,
    sync_completes_nothing,
    barrier_leaves_a_pe_out,
    put_meets_a_collective,
    atomic_meets_a_get,
    atomic_meets_a_put,
    atomics_differ_in_size,
    values_meet,
    host_quiet_is_missing,
];

fn source_is_reused(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.put_nbi(s.part(1).at(B), s.part(0))?; // race source_is_reused: `quiet`
        s.q.to_vec(s.part(0))?;
        s.mend(Queue::quiet)?;
        s.q.write(s.part(0), &[1; PART])?; // race source_is_reused
    }

    Ok(())
}

fn source_is_reused_after_a_fence(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.scoped::<Warp>().put_nbi(s.part(1).at(B), s.part(0))?; // race source_is_reused_after_a_fence: `quiet`
        s.q.fence()?;
        s.mend(Queue::quiet)?;
        s.q.write(s.part(0), &[1; PART])?; // race source_is_reused_after_a_fence
    }

    Ok(())
}

fn get_is_read_early(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.get_nbi(s.part(0), s.part(1).at(B))?; // race get_is_read_early: `quiet`
        s.mend(|q| q.completion()?.wait())?;
        s.q.to_vec(s.part(0))?; // race get_is_read_early
    }

    Ok(())
}

fn two_gets_share_a_destination(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.get_nbi(s.part(0), s.part(1).at(B))?; // race two_gets_share_a_destination: `quiet`
        s.mend(Queue::quiet)?;
        s.q.get_nbi(s.part(0), s.part(1).at(C))?; // race two_gets_share_a_destination
    }

    Ok(())
}

fn get_is_passed_on_early(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.get_nbi(s.part(0), s.part(1).at(B))?; // race get_is_passed_on_early: `quiet`
        s.mend(Queue::quiet)?;
        s.q.put(s.part(2).at(C), s.part(0))?; // race get_is_passed_on_early
    }

    Ok(())
}

fn put_overtakes_put(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.put_nbi(s.part(2).at(B), s.part(0))?; // race put_overtakes_put: `fence`
        s.mend(Queue::fence)?;
        s.q.put_nbi(s.part(2).at(B), s.part(1))?; // race put_overtakes_put
    }

    Ok(())
}

fn get_overtakes_put(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.put_nbi(s.part(2).at(B), s.part(0))?; // race get_overtakes_put: `quiet`
        s.q.fence()?;
        s.mend(Queue::quiet)?;
        s.q.get(s.part(1), s.part(2).at(B))?; // race get_overtakes_put
    }

    Ok(())
}

fn put_overtakes_get(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.get_nbi(s.part(1), s.part(2).at(B))?; // race put_overtakes_get: `quiet`
        s.q.fence()?;
        s.mend(Queue::quiet)?;
        s.q.put(s.part(2).at(B), s.part(0))?; // race put_overtakes_get
    }

    Ok(())
}

fn put_meets_a_read(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.put(s.part(0).at(B), s.part(1))?; // race put_meets_a_read: a barrier
    }
    s.mend(Queue::barrier_all)?;
    if s.is(B) {
        s.q.to_vec(s.part(0))?; // race put_meets_a_read
    }

    Ok(())
}

fn put_meets_a_write(s: &Scene) -> Outcome {
    if s.is(B) {
        s.q.write(s.part(0), &[1; PART])?; // race put_meets_a_write
    }
    s.mend(Queue::barrier_all)?;
    if s.is(A) {
        s.q.put(s.part(0).at(B), s.part(1))?; // race put_meets_a_write: a barrier
    }

    Ok(())
}

fn get_meets_a_write(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.get(s.part(1), s.part(0).at(B))?; // race get_meets_a_write: a barrier
    }
    if s.is(C) {
        s.q.get(s.part(1), s.part(1).at(B))?;
    }
    s.mend(Queue::barrier_all)?;
    if s.is(B) {
        s.q.write(s.part(0), &[1; PART])?; // race get_meets_a_write
    }

    Ok(())
}

fn put_meets_a_third_pes_get(s: &Scene) -> Outcome {
    if s.is(A) {
        s.pe.put(s.part(0).at(B), &[1; PART])?; // race put_meets_a_third_pes_get: a barrier
    }
    if s.mended {
        s.pe.barrier_all()?;
    }
    if s.is(C) {
        s.pe.get(&mut [0; PART], s.part(0).at(B))?; // race put_meets_a_third_pes_get
    }

    Ok(())
}

/// Neighbouring bytes are no race.
fn puts_overlap_by_a_byte(s: &Scene) -> Outcome {
    let bytes = s.data.cast::<u8>()?;
    let start = if s.mended { 7 } else { 6 };
    if s.is(A) {
        s.pe.put(bytes.slice(..7)?.at(B), &[1; 7])?; // race puts_overlap_by_a_byte: a barrier
    }
    if s.is(C) {
        s.pe.put(bytes.slice(start..start + 7)?.at(B), &[2; 7])?; // race puts_overlap_by_a_byte
    }

    Ok(())
}

fn columns_coincide(s: &Scene) -> Outcome {
    let column = Strides::rows(PART).dst_stride(2);
    let second = s.data.slice(usize::from(s.mended)..)?;
    if s.is(A) {
        s.q.put_strided(s.data.at(B), s.part(8), column)?; // race columns_coincide: a barrier
    }
    if s.is(C) {
        s.q.put_strided(second.at(B), s.part(8), column)?; // race columns_coincide
    }

    Ok(())
}

fn batch_meets_a_read(s: &Scene) -> Outcome {
    if s.is(A) {
        let mut batch = s.pe.batch();
        batch.put(s.part(0).at(B), s.part(1))?.put(s.part(2).at(C), s.part(1))?;
        s.q.run_once(&batch)?; // race batch_meets_a_read: a barrier
    }
    s.mend(Queue::barrier_all)?;
    if s.is(C) {
        s.q.to_vec(s.part(2))?; // race batch_meets_a_read
    }

    Ok(())
}

fn sync_completes_nothing(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.put_nbi(s.part(0).at(B), s.part(1))?; // race sync_completes_nothing: in place of a `sync`
    }
    s.q.sync_all()?;
    s.mend(Queue::barrier_all)?;
    if s.is(B) {
        s.q.to_vec(s.part(0))?; // race sync_completes_nothing
    }

    Ok(())
}

fn barrier_leaves_a_pe_out(s: &Scene) -> Outcome {
    let pair = s.pe.world().split_strided(0, 1 + usize::from(s.mended), 2)?;
    if s.is(A) {
        s.q.put(s.part(0).at(C), s.part(1))?; // race barrier_leaves_a_pe_out: a barrier
    }
    pair.iter().try_for_each(|pair| s.q.barrier(pair))?;
    if s.is(C) {
        s.q.to_vec(s.part(0))?; // race barrier_leaves_a_pe_out
    }

    Ok(())
}

fn put_meets_a_collective(s: &Scene) -> Outcome {
    let (world, other) = (s.pe.world(), s.second_queue()?);
    if s.is(A) {
        other.put(s.part(0).at(A), s.part(2))?; // race put_meets_a_collective: two streams
        s.mend(|_| other.wait())?;
    }
    s.q.all_reduce(world, Sum, s.part(1), s.part(0))?; // race put_meets_a_collective
    other.wait()?;
    Ok(())
}

fn atomic_meets_a_get(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.atomic(s.word().at(B), Atomic::add(1))?; // race atomic_meets_a_get: atomics for both
    }
    if s.is(C) && s.mended {
        s.pe.fetch_atomic(s.word().at(B), Atomic::fetch())?;
    } else if s.is(C) {
        s.pe.get_value(s.word().at(B))?; // race atomic_meets_a_get
    }
    Ok(())
}

fn atomic_meets_a_put(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.atomic(s.word().at(B), Atomic::xor(1))?; // race atomic_meets_a_put: atomics for both
    }
    if s.is(C) && s.mended {
        s.q.atomic(s.word().at(B), Atomic::set(2))?;
    } else if s.is(C) {
        s.q.put_value(s.word().at(B), 2)?; // race atomic_meets_a_put
    }
    Ok(())
}

fn atomics_differ_in_size(s: &Scene) -> Outcome {
    let wide = s.data.cast::<u64>()?.element(usize::from(s.mended))?;
    if s.is(A) {
        s.q.atomic(s.data.element(1)?.at(B), Atomic::add(1))?; // race atomics_differ_in_size: one size
    }
    if s.is(C) {
        s.q.atomic(wide.at(B), Atomic::add(1))?; // race atomics_differ_in_size
    }

    Ok(())
}

fn values_meet(s: &Scene) -> Outcome {
    if s.is(A) {
        s.q.put_value(s.word().at(B), 1)?; // race values_meet: a barrier
    }
    s.mend(Queue::barrier_all)?;
    if s.is(C) {
        s.q.put_value(s.word().at(B), 2)?; // race values_meet
    }

    Ok(())
}

/// The C library's blocking put is complete only after the host's own quiet.
fn host_quiet_is_missing(s: &Scene) -> Outcome {
    if s.is(A) {
        let (dst, src) = (s.part(0).as_raw().cast(), s.part(1).as_raw().cast());
        let library = s.pe.lock()?; // race host_quiet_is_missing: `quiet` or a barrier on the host
        // SAFETY: both parts are symmetric and that long.
        unsafe { nvshmem_sys::nvshmem_putmem(dst, src, 4 * PART, B.as_raw()) };
        drop(library);
        s.q.quiet()?;
        s.mend(|_| s.pe.quiet())?;
        s.q.get(s.part(2), s.part(0).at(B))?; // race host_quiet_is_missing
    }

    Ok(())
}
