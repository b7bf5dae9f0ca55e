use std::time::Duration;
use std::{ptr, thread};

use nvshmem_sys::*;

use crate::harness::{ADD, AT_LEAST, Pe, SET, job};

/// Sends this PE's number to the next one with `send`, and checks what came from the one before.
fn ring(pe: &Pe, send: impl FnOnce(*mut i32, *const i32)) {
    let (inbox, mine) = (pe.share(&[-1]), pe.share(&[pe.me]));
    send(inbox, mine);
    assert_eq!(pe.read(inbox, 1), [pe.previous], "the ring is broken");
}

#[test]
fn every_form_of_put_and_get_moves_its_data() {
    for nodes in [1, 2] {
        job(4).nodes(nodes).passes(|pe| unsafe {
            for put in [nvshmemx_int_put_on_stream, nvshmemx_int_put_nbi_on_stream] {
                ring(pe, |inbox, mine| {
                    put(inbox, mine, 1, pe.next, pe.raw);
                    pe.barrier();
                });
            }
            for put in [nvshmem_int_put, nvshmem_int_put_nbi] {
                ring(pe, |inbox, mine| {
                    put(inbox, mine, 1, pe.next);
                    nvshmem_barrier_all();
                });
            }
            ring(pe, |inbox, mine| nvshmem_get32(inbox.cast(), mine.cast(), 1, pe.previous));
            ring(pe, |inbox, mine| nvshmemx_int_get_on_stream(inbox, mine, 1, pe.previous, pe.raw));
            ring(pe, |inbox, mine| {
                nvshmem_getmem_nbi(inbox.cast(), mine.cast(), 4, pe.previous);
                nvshmem_quiet();
            });
            ring(pe, |inbox, mine| {
                nvshmemx_int_get_nbi_on_stream(inbox, mine, 1, pe.previous, pe.raw);
                nvshmemx_quiet_on_stream(pe.raw);
            });
            for put in [nvshmemx_int_put_signal_on_stream, nvshmemx_int_put_signal_nbi_on_stream] {
                let signal = pe.share(&[0]);
                ring(pe, |inbox, mine| {
                    put(inbox, mine, 1, signal, 7, SET, pe.next, pe.raw);
                    nvshmemx_signal_wait_until_on_stream(signal, AT_LEAST, 7, pe.raw);
                });
            }
        });
    }
}

#[test]
fn a_ring_without_its_barrier_is_caught() {
    for (pes, seed) in [(2, 0), (2, 1), (3, 2), (4, 3), (4, 4), (8, 5)] {
        job(pes).set(nvshmem_emu::SEED, seed).fails_with("the ring is broken", |pe| unsafe {
            ring(pe, |inbox, mine| nvshmemx_int_put_on_stream(inbox, mine, 1, pe.next, pe.raw));
        });
    }
}

#[test]
fn a_get_without_its_quiet_is_caught() {
    job(2).fails_with("the ring is broken", |pe| unsafe {
        for _ in 0..10 {
            ring(pe, |inbox, mine| nvshmemx_int_get_nbi_on_stream(inbox, mine, 1, pe.next, pe.raw));
        }
    });
}

#[test]
fn work_that_nobody_waits_for_still_happens() {
    job(2).nodes(2).passes(|pe| unsafe {
        let (there, back) = (pe.share(&[0]), pe.share(&[0]));
        if pe.me == 0 {
            let mut flag = Box::new(0u64);
            let flag = ptr::from_mut(&mut *flag);
            assert_eq!(nvshmemx_buffer_register(flag.cast(), 8), 0);
            nvshmemx_signal_op_on_stream(there, 1, ADD, 1, pe.raw);
            nvshmemx_signal_wait_until_on_stream(back, AT_LEAST, 1, pe.raw);
            nvshmemx_uint64_get_on_stream(flag, there, 1, 1, pe.raw);
            while flag.read_volatile() == 0 {
                thread::sleep(Duration::from_millis(1));
            }
            assert_eq!(nvshmemx_buffer_unregister(flag.cast()), 0);
        } else {
            while nvshmem_signal_fetch(there) == 0 {}
            nvshmemx_signal_op_on_stream(back, 1, SET, 0, pe.raw);
        }
    });
}

#[test]
fn waits_compare_as_their_type_does() {
    job(1).passes(|pe| unsafe {
        let is_held = || cudarc::driver::sys::cuStreamQuery(pe.raw.cast()).result().is_err();
        let words = pe.share(&[-1i32, 5, 9]);
        // For each comparison with 0: a value that holds the stream, then one that frees it.
        let values = [(1, 0), (0, -1), (-1, 1), (1, -1), (0, -1), (-1, 0)];
        for (compare, (holds, frees)) in (0..).zip(values) {
            nvshmem_int_put(words, &holds, 1, 0);
            nvshmemx_int32_wait_until_on_stream(words, compare, 0, pe.raw);
            assert!(is_held(), "comparison {compare}");
            nvshmem_quiet();
            nvshmem_int_put(words, &frees, 1, 0);
            nvshmem_quiet();
            pe.wait();
        }
        let (skip, wanted) = (pe.share(&[1, 0, 0]), pe.share(&[99, 5, 10]));
        nvshmemx_int32_wait_until_all_on_stream(words, 3, skip, AT_LEAST, 5, pe.raw);
        pe.wait();
        nvshmemx_int32_wait_until_all_vector_on_stream(words, 3, skip, AT_LEAST, wanted, pe.raw);
        assert!(is_held());
        nvshmem_int_put(words.add(2), &10, 1, 0);
        pe.wait();
    });
}

#[test]
fn only_the_network_needs_a_registered_source() {
    let put = |pe: &Pe, src| unsafe {
        nvshmemx_putmem_on_stream(pe.share(&[0u64]).cast(), src, 8, pe.next, pe.raw);
        pe.wait();
    };
    job(2).passes(|pe| put(pe, pe.private(8)));
    job(2).nodes(2).fails_with("neither symmetric nor registered", |pe| put(pe, pe.private(8)));
    job(2).nodes(2).passes(|pe| unsafe {
        let src = pe.private(8);
        assert_eq!(nvshmemx_buffer_register(src, 8), 0);
        assert_ne!(nvshmemx_buffer_register(src, 8), 0);
        put(pe, src);
    });
}

#[test]
fn bad_operands_fail() {
    let words = |pe: &Pe| pe.share(&[0u64; 4]);
    job(2).fails_with("no PE 2 in a job of 2", |pe| unsafe {
        nvshmem_uint64_put(words(pe), words(pe), 1, 2);
    });
    job(1).fails_with("32 bytes at offset 8 overrun", |pe| unsafe {
        nvshmem_uint64_put(words(pe).add(1), words(pe), 4, 0);
    });
    job(1).fails_with("is not symmetric", |pe| unsafe {
        nvshmem_uint64_put(pe.private(8).cast(), words(pe), 1, 0);
    });
    job(2).fails_with("is not symmetric", |pe| unsafe {
        nvshmem_putmem(nvshmem_ptr(words(pe).cast(), pe.next), words(pe).cast(), 1, pe.next);
    });
    job(1).fails_with("overlap", |pe| unsafe {
        let words = words(pe);
        nvshmem_uint64_put(words.add(1), words, 2, 0);
    });
    job(1).fails_with("not a signal operator", |pe| unsafe {
        nvshmemx_signal_op_on_stream(words(pe), 1, 0, 0, pe.raw);
    });
    job(1).fails_with("not aligned", |pe| unsafe {
        nvshmemx_signal_op_on_stream(words(pe).byte_add(4), 1, SET, 0, pe.raw);
    });
}
