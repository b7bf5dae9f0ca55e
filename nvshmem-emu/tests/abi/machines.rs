use std::ffi::c_void;

use cudarc::driver::result;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
use nvshmem_sys::*;

use crate::harness::{ADD, AT_LEAST, Job, Pe, SET, WORLD, job};

const MIB: usize = 1 << 20;

fn on(machine: &str, pes: usize) -> Job {
    job(pes).set("NVSHMEM_RS_MACHINE", machine)
}

fn bytes<T>(_: &Pe) -> *mut T {
    unsafe { nvshmem_malloc(2 * MIB) }.cast()
}

#[test]
fn multicast_fails_on_what_its_kernels_get_wrong() {
    on("nvswitch:newest", 2).fails_with("combines these integers as another type", |pe| unsafe {
        nvshmem_int_sum_reducescatter(WORLD, bytes(pe), bytes(pe), 1);
        nvshmem_int_sum_reducescatter(WORLD, bytes(pe), bytes(pe), 2);
    });
    on("nvswitch", 8).fails_with("5000 elements among 8 PEs: with multicast", |pe| unsafe {
        nvshmem_half_sum_reduce(WORLD, bytes(pe), bytes(pe), 5008);
        nvshmem_half_sum_reduce(WORLD, bytes(pe), bytes(pe), 5000);
    });
    on("nvswitch", 3).fails_with("24 elements among 3 PEs: with multicast", |pe| unsafe {
        nvshmem_fcollectmem(WORLD, bytes(pe), bytes(pe), 32);
        nvshmem_fcollectmem(WORLD, bytes(pe), bytes(pe), 24);
    });
    on("nvswitch:newest", 2).fails_with("every block of threads the same part", |pe| unsafe {
        nvshmem_int8_sum_reducescatter(WORLD, bytes(pe), bytes(pe), MIB / 2);
    });
    on("nvswitch:newest", 2).fails_with("skips a part of such blocks", |pe| unsafe {
        nvshmem_fcollectmem(WORLD, bytes(pe), bytes(pe), MIB / 2 + 1);
    });
    on("nvswitch", 2).set("NVSHMEM_DISABLE_NVLS", 1).passes(|pe| unsafe {
        assert!(nvshmemx_mc_ptr(WORLD, bytes::<c_void>(pe)).is_null());
        nvshmem_int_sum_reducescatter(WORLD, bytes(pe), bytes(pe), 2);
    });
}

#[test]
fn the_oldest_release_copies_a_team_at_its_first_large_collective() {
    let gather_then_reduce = |pe: &Pe| unsafe {
        nvshmem_fcollectmem(WORLD, bytes(pe), bytes(pe), MIB / 4);
        nvshmem_float_sum_reduce(WORLD, bytes(pe), bytes(pe), MIB / 16);
    };
    on("nvswitch:oldest", 4).fails_with("reads outside its table of teams", gather_then_reduce);
    on("nvswitch:oldest", 4).set("NVSHMEM_MAX_CTAS", 16).passes(gather_then_reduce);
    on("nvswitch:newest", 4).passes(gather_then_reduce);
    on("nvswitch:oldest", 2).fails_with("exits under capture", |pe| unsafe {
        let (dst, src) = (bytes(pe), bytes(pe));
        pe.stream.begin_capture(CU_STREAM_CAPTURE_MODE_RELAXED).unwrap();
        nvshmemx_float_sum_reduce_on_stream(WORLD, dst, src, MIB / 16, pe.raw);
    });
    on("nvswitch:oldest", 2).fails_with("no slots are left for 15 copies", |pe| unsafe {
        let (dst, src, mut team) = (bytes(pe), bytes(pe), 0);
        for _ in 0..4 {
            nvshmem_team_split_strided(WORLD, 0, 1, 2, std::ptr::null(), 0, &mut team);
            nvshmem_float_sum_reduce(team, dst, src, MIB / 16);
            nvshmem_team_destroy(team);
        }
    });
}

#[test]
fn nccl_has_no_scratch_area_to_overrun() {
    let large = |pe: &Pe| unsafe {
        nvshmem_int_sum_reducescatter(WORLD, bytes(pe), bytes(pe), MIB / 8);
    };
    on("infiniband", 2).passes(large);
    on("infiniband", 2).set("NVSHMEM_DISABLE_NCCL", 1).fails_with("overrun the scratch", large);
}

#[test]
fn transports_fail_on_what_they_get_wrong() {
    let add = |pe: &Pe| unsafe {
        nvshmemx_signal_op_on_stream(pe.share(&[0]), 1, ADD, pe.next, pe.raw);
        pe.wait();
    };
    on("pcie", 2).passes(add);
    on("pcie", 2).set("NVSHMEM_REMOTE_TRANSPORT", "none").fails_with("can be lost", add);

    let unfenced = |pe: &Pe| unsafe {
        let (dst, src, signal) = (bytes(pe), bytes(pe), pe.share(&[0]));
        nvshmemx_putmem_signal_nbi_on_stream(dst, src, 8, signal, 1, SET, pe.next, pe.raw);
        nvshmemx_signal_wait_until_on_stream(signal, AT_LEAST, 1, pe.raw);
        pe.barrier();
        pe.wait();
    };
    on("infiniband:oldest", 2).fails_with("its signal can overtake its data", unfenced);
    on("infiniband:newest", 2).set("NVSHMEM_DISABLE_GDRCOPY", 1).passes(unfenced);

    let flushless = on("infiniband:oldest", 2).set("NVSHMEM_DISABLE_GDRCOPY", 1);
    flushless.fails_with("does not flush", |pe| unsafe {
        nvshmemx_signal_wait_until_on_stream(pe.share(&[0]), AT_LEAST, 0, pe.raw);
    });
    on("infiniband", 2).fails_with("cannot register memory from cuMemAllocAsync", |pe| unsafe {
        assert_eq!(nvshmemx_buffer_register(pe.private(64), 64), 0);
        nvshmemx_buffer_register(result::malloc_async(pe.raw.cast(), 64).unwrap() as _, 64);
    });
}
