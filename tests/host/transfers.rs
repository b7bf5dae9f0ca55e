//! Puts and gets: plain, non-blocking, signalled and strided.

use std::fmt::Debug;

use bytemuck::Pod;
use half::f16;
use nvshmem::{Compare, Number, Outcome, Pe, PeId, Strides, Update};

use crate::support::{Way, assert_same, eventually, everyone, nobody, pattern, unchecked};
use crate::{atomics, batches, signals};

chapter! {
    pes = [1, 2, 3, 4, 8], on_two_nodes = [2, 4], config = unchecked;
    every_form_moves_exactly_its_elements,
    strided_forms_move_exactly_their_rows,
    host_memory_is_an_operand_of_blocking_calls,
    single_values_of_every_width,
    a_completion_covers_operands_that_were_dropped,
    a_fence_orders_puts,
    bad_arguments_change_nothing,
    a_pe_copies_to_itself_unless_the_ranges_overlap,
    signals::are_set_added_to_and_fetched,
    signals::updates_keep_their_order,
    signals::come_after_the_whole_of_their_put,
    signals::waits_hold_the_stream_until_each_comparison_is_true,
    signals::calls_behind_a_wait_do_not_block_the_host,
    signals::typed_waits_watch_one_element_or_all,
    signals::bad_arguments_change_nothing,
    atomics::every_operation_on_every_integer,
    atomics::floats_are_fetched_swapped_and_added,
    atomics::contended_updates_are_not_lost,
    atomics::bad_arguments_change_nothing,
    batches::a_plan_is_replayed_with_new_data,
    batches::a_batch_is_run_once,
    batches::a_thousand_small_puts,
    batches::one_off_batches_queue_up_behind_a_wait,
    batches::a_plan_keeps_its_memory_alive,
    batches::a_refused_entry_leaves_the_batch_as_it_was,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
enum Form {
    Put,
    Get,
    PutNbi,
    GetNbi,
    PutSignal,
    PutSignalNbi,
}

fn every_form_moves_exactly_its_elements(pe: &Pe) -> Outcome {
    exchange::<u8>(pe, 0, (3, 1))?;
    exchange::<u8>(pe, 1, (0, 0))?;
    exchange::<u8>(pe, 4099, (1, 6))?;
    exchange::<u16>(pe, 33, (1, 0))?;
    exchange::<[u8; 3]>(pe, 171, (5, 5))?;
    exchange::<f64>(pe, 5000, (0, 0))
}

/// Every PE transfers `len` elements with every PE, starting so far into each side.
fn exchange<T: Pod + Debug>(pe: &Pe, len: usize, (to, from): (usize, usize)) -> Outcome {
    use Form::*;
    let (q, me, slot) = (pe.on(pe.stream())?, pe.id(), len + 16);
    let source = |pe: PeId| pattern::<T>(pe, slot);
    let sources: Vec<_> = everyone(pe).map(source).collect();
    let blank = pattern::<T>("blank", slot * pe.size());
    let mut expected = blank.clone();
    for (landed, sent) in expected.chunks_mut(slot).zip(&sources) {
        landed[to..][..len].copy_from_slice(&sent[from..][..len]);
    }

    let (outbox, inbox) = (pe.from_slice(&source(me))?, pe.zeros::<T>(blank.len())?);
    let (signals, src) = (pe.signals(1)?, outbox.slice(from..from + len)?);
    let (arrived, mut arrivals) = (signals.get(0)?, 0);
    let dst = |owner: PeId| inbox.slice(owner.index() * slot + to..)?.slice(..len);
    for way in &Way::all(pe, &q) {
        let forms = [Put, Get, PutNbi, GetNbi, PutSignal, PutSignalNbi];
        for &form in &forms[..if way.is_blocking() { 2 } else { 6 }] {
            q.write(&inbox, &blank)?;
            pe.barrier_all()?;
            for peer in everyone(pe) {
                let (there, one) = (dst(me)?.at(peer), Update::Add(1));
                match form {
                    Put => via!(way, put(there, src))?,
                    Get => via!(way, get(dst(peer)?, src.at(peer)))?,
                    PutNbi => queued!(way, put_nbi(there, src))?,
                    GetNbi => queued!(way, get_nbi(dst(peer)?, src.at(peer)))?,
                    PutSignal => queued!(way, put_signal(there, src, arrived, one))?,
                    PutSignalNbi => queued!(way, put_signal_nbi(there, src, arrived, one))?,
                }
            }
            // Each form gets the least that its contract asks for.
            match form {
                Put => via!(way, sync_all())?,
                Get => {}
                PutNbi => queued!(way, barrier_all())?,
                GetNbi => queued!(way, quiet())?,
                PutSignal | PutSignalNbi => {
                    if form == PutSignalNbi {
                        queued!(way, quiet())?;
                    }
                    arrivals += pe.size() as u64;
                    q.wait_signal(arrived, Compare::Ge, arrivals)?;
                }
            }
            assert_same(&q.to_vec(&inbox)?, &expected, format_args!("{form:?} of {len} {way:?}"));
        }
    }
    Ok(())
}

/// The library exits on a strided transfer with a network peer.
fn strided_forms_move_exactly_their_rows(pe: &Pe) -> Outcome {
    strided::<f32>(pe, [37, 1, 1, 10])?;
    strided::<u8>(pe, [19, 3, 7, 5])?;
    strided::<u16>(pe, [5, 129, 131, 129])?;
    strided::<u64>(pe, [8, 32, 64, 48])?;
    strided::<u32>(pe, [4, 5, 5, 5])?;
    strided::<u32>(pe, [0, 5, 6, 7])
}

fn strided<T: Pod + Debug>(pe: &Pe, layout: [usize; 4]) -> Outcome {
    let [rows, width, dst_stride, src_stride] = layout;
    let strides = Strides::rows(rows).width(width).dst_stride(dst_stride).src_stride(src_stride);
    let (q, len) = (pe.on(pe.stream())?, rows * dst_stride.max(src_stride) + 2);
    let (blank, theirs) = (pattern::<T>("blank", len), pattern::<T>(pe.previous(), len));
    let mut expected = blank.clone();
    for row in 0..rows {
        expected[row * dst_stride..][..width].copy_from_slice(&theirs[row * src_stride..][..width]);
    }

    let (src, dst) = (pe.from_slice(&pattern::<T>(pe.id(), len))?, pe.zeros::<T>(len)?);
    for way in &Way::all(pe, &q) {
        q.write(&dst, &blank)?;
        via!(way, get_strided(&dst, src.at(pe.previous()), strides))?;
        assert_same(&q.to_vec(&dst)?, &expected, format_args!("get of {layout:?} {way:?}"));

        q.write(&dst, &blank)?;
        pe.barrier_all()?;
        via!(way, put_strided(dst.at(pe.next()), &src, strides))?;
        q.sync_all()?;
        assert_same(&q.to_vec(&dst)?, &expected, format_args!("put of {layout:?} {way:?}"));
    }
    Ok(())
}

fn host_memory_is_an_operand_of_blocking_calls(pe: &Pe) -> Outcome {
    // The longest crosses the network in pieces.
    for len in [0, 3, 150_001] {
        let (buffer, mut back) = (pe.zeros::<u64>(len)?, vec![0; len]);
        pe.put(buffer.at(pe.next()), &pattern(pe.id(), len))?;
        pe.sync_all()?;
        pe.get(&mut back[..], buffer.at(pe.previous()))?;
        let sender = PeId::new((pe.id().index() + 2 * pe.size() - 2) % pe.size());
        assert_same(&back, &pattern(sender, len), len);
    }
    Ok(())
}

/// The library's forms on a stream hand out addresses on the caller's stack.
fn single_values_of_every_width(pe: &Pe) -> Outcome {
    fn check<T: Number + Debug>(pe: &Pe) -> Outcome {
        let (q, mine) = (pe.on(pe.stream())?, pattern::<T>(pe.id(), 5));
        let buffer = pe.zeros::<T>(5)?;
        q.put_value(buffer.element(1)?.at(pe.next()), mine[1])?;
        pe.put_value(buffer.element(3)?.at(pe.next()), mine[3])?;
        assert_same(&[pe.get_value(buffer.element(3)?.at(pe.next()))?], &[mine[3]], "get_value");
        q.sync_all()?;
        let (theirs, zero) = (pattern::<T>(pe.previous(), 5), T::zeroed());
        assert_same(&q.to_vec(&buffer)?, &[zero, theirs[1], zero, theirs[3], zero], "put_value");
        Ok(())
    }
    [check::<i8>, check::<f16>, check::<u32>, check::<f64>].iter().try_for_each(|check| check(pe))
}

fn a_completion_covers_operands_that_were_dropped(pe: &Pe) -> Outcome {
    let (q, inbox) = (pe.on(pe.stream())?, pe.zeros::<u32>(5000)?);
    let source = pe.from_slice(&pattern::<u32>(pe.id(), 5000))?;
    q.put_nbi(inbox.at(pe.next()), &source)?;
    drop(source);
    let _could_take_its_place = [pe.zeros::<u32>(5000)?, pe.zeros(5000)?];

    let completion = q.completion()?;
    eventually(|| completion.is_complete())?;
    completion.wait()?;
    let mut landed = vec![0; 5000];
    pe.get(&mut landed, inbox.at(pe.next()))?;
    assert_same(&landed, &pattern(pe.id(), 5000), "the put");
    Ok(())
}

fn a_fence_orders_puts(pe: &Pe) -> Outcome {
    let (q, inbox) = (pe.on(pe.stream())?, pe.zeros::<u32>(1000)?);
    let (first, second) = (pe.from_slice(&[1; 1000])?, pe.from_slice(&[2; 1000])?);
    q.put_nbi(inbox.at(pe.next()), &first)?;
    q.fence()?;
    q.put_nbi(inbox.at(pe.next()), &second)?;
    q.wait()?;
    pe.fence()?;
    pe.quiet()?;
    pe.sync_all()?;
    assert_same(&q.to_vec(&inbox)?, &[2; 1000], "the later put");
    Ok(())
}

fn bad_arguments_change_nothing(pe: &Pe) -> Outcome {
    let (q, signals) = (pe.on(pe.stream())?, pe.signals(1)?);
    let (dst, src) = (pe.zeros::<u32>(8)?, pe.from_slice(&[1u32; 8])?);
    let (there, short, signal) = (dst.at(pe.next()), src.slice(1..)?, signals.get(0)?);
    for way in &Way::all(pe, &q) {
        refused!(via!(way, put(there, short)), LengthMismatch { expected: 7, found: 8 }, "`put`");
        refused!(via!(way, get(&dst, short.at(pe.next()))), LengthMismatch);
        for stranger in [nobody(pe), PeId::new(1 << 32), PeId::new(usize::MAX)] {
            refused!(via!(way, put(dst.at(stranger), &src)), NoSuchPe { size } if *size == pe.size());
            refused!(via!(way, get(&dst, src.at(stranger))), NoSuchPe);
            refused!(via!(way, put(dst.slice(..0)?.at(stranger), src.slice(..0)?)), NoSuchPe);
        }
        let rows = Strides::rows(3);
        refused!(via!(way, put_strided(there, &src, rows.dst_stride(0))), InvalidStride);
        refused!(via!(way, put_strided(there, &src, rows.width(2).src_stride(1))), InvalidStride);
        refused!(via!(way, put_strided(there, &src, rows.dst_stride(4))), OutOfBounds { end: 9 });
        let wrapping = rows.src_stride(1 << 63);
        refused!(via!(way, get_strided(&dst, src.at(pe.next()), wrapping)), OutOfBounds);
    }
    for way in &Way::queued(&q) {
        refused!(queued!(way, put_nbi(there, short)), LengthMismatch);
        refused!(queued!(way, get_nbi(&dst, src.at(nobody(pe)))), NoSuchPe);
        refused!(queued!(way, put_signal(there, short, signal, Update::Add(1))), LengthMismatch);
        refused!(queued!(way, put_signal(there, &src, signal, Update::Set(!0))), SignalTooLarge);
    }
    refused!(pe.put(there, &[1; 9]), LengthMismatch);
    refused!(pe.get_value(there), LengthMismatch { expected: 1 });
    refused!(q.put_value(there, 1), LengthMismatch { expected: 1 });
    refused!(q.write(&dst, &[1; 9]), LengthMismatch);

    q.barrier_all()?;
    assert_eq!((q.to_vec(&dst)?, pe.fetch_signal(signal)?), (vec![0; 8], 0));
    Ok(())
}

fn a_pe_copies_to_itself_unless_the_ranges_overlap(pe: &Pe) -> Outcome {
    let (q, me) = (pe.on(pe.stream())?, pe.id());
    let buffer = pe.zeros::<u32>(6)?;
    let (low, high) = (buffer.slice(..4)?, buffer.slice(2..)?);
    let column = Strides::rows(3).dst_stride(2).src_stride(2);
    for way in &Way::all(pe, &q) {
        q.write(&buffer, &[0, 1, 2, 3, 4, 5])?;
        refused!(via!(way, put(high.at(me), low)), Overlap);
        refused!(via!(way, get(low, high.at(me))), Overlap);
        let two = Strides::rows(2).dst_stride(2).src_stride(2);
        refused!(via!(way, put_strided(high.at(me), low, two)), Overlap);

        via!(way, put(buffer.at(me), &buffer))?;
        via!(way, put(buffer.slice(3..)?.at(me), buffer.slice(..3)?))?;
        assert_eq!(q.to_vec(&buffer)?, [0, 1, 2, 0, 1, 2], "neighbouring ranges {way:?}");
        via!(way, put_strided(buffer.slice(1..)?.at(me), &buffer, column))?;
        assert_eq!(q.to_vec(&buffer)?, [0, 0, 2, 2, 1, 1], "interleaved columns {way:?}");
    }
    Ok(())
}
