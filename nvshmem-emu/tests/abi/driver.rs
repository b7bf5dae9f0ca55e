use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::CUstreamCaptureMode::*;
use cudarc::driver::sys::{self as cu};
use cudarc::driver::{CudaContext, result};
use nvshmem_sys::*;

use crate::harness::{ADD, AT_LEAST, Pe, job};

const FLAGS: cu::CUgraphInstantiate_flags = cu::CUgraphInstantiate_flags(0);

/// Holds the PE's stream until the result is called.
fn hold(pe: &Pe) -> impl FnOnce() {
    let gate = pe.share(&[0]);
    unsafe { nvshmemx_signal_wait_until_on_stream(gate, AT_LEAST, 1, pe.raw) };
    move || unsafe { nvshmem_uint64_put(gate, &1, 1, 0) }
}

#[test]
fn cudarcs_slices_and_streams_work() {
    job(1).passes(|_| {
        let context = CudaContext::new(0).unwrap();
        let (first, second) = (context.default_stream(), context.new_stream().unwrap());
        let source = first.clone_htod(&[1u16, 2, 3]).unwrap();
        let mut copy = second.alloc_zeros::<u16>(5).unwrap();
        second.memcpy_dtod(&source, &mut copy.slice_mut(1..4)).unwrap();
        drop(source);
        let mut pinned = unsafe { context.alloc_pinned::<u16>(5) }.unwrap();
        first.memcpy_dtoh(&copy, &mut pinned).unwrap();
        assert_eq!(pinned.as_slice().unwrap(), [0, 1, 2, 3, 0]);
        assert_eq!(first.alloc_zeros::<u8>(17 << 30).unwrap_err().0, CUDA_ERROR_OUT_OF_MEMORY);
        assert!(CudaContext::new(1).is_err());
    });
}

#[test]
fn a_2d_copy_moves_rows() {
    job(1).passes(|pe| unsafe {
        let (src, dst) = (pe.share(&[1u8, 2, 3, 4, 5, 6]), pe.share(&[0u8; 7]));
        let copy = cu::CUDA_MEMCPY2D {
            srcXInBytes: 1,
            srcY: 0,
            srcMemoryType: cu::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: ptr::null(),
            srcDevice: src as _,
            srcArray: ptr::null_mut(),
            srcPitch: 3,
            dstXInBytes: 0,
            dstY: 1,
            dstMemoryType: cu::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            dstHost: ptr::null_mut(),
            dstDevice: dst as _,
            dstArray: ptr::null_mut(),
            dstPitch: 2,
            WidthInBytes: 2,
            Height: 2,
        };
        cu::cuMemcpy2DAsync_v2(&copy, pe.raw.cast()).result().unwrap();
        assert_eq!(pe.read(dst, 7), [0, 0, 2, 3, 5, 6, 0]);
    });
}

#[test]
fn freed_device_memory_is_trapped() {
    job(1).fails_with("is in no live allocation", |pe| unsafe {
        let memory = pe.private(8);
        result::free_sync(memory as _).unwrap();
        pe.private(8);
        pe.read(memory.cast::<u8>(), 1);
    });
}

#[test]
fn a_function_that_is_lacking_says_so() {
    job(1).fails_with("cuProfilerStart is not emulated", |_| unsafe {
        cu::cuProfilerStart().result().unwrap();
    });
}

#[test]
fn a_contexts_event_covers_every_stream_and_spoils_a_capture() {
    job(1).passes(|pe| unsafe {
        let record = libc::dlsym(libc::RTLD_DEFAULT, c"cuCtxRecordEvent".as_ptr());
        let record: extern "C" fn(cu::CUcontext, cu::CUevent) -> cu::CUresult =
            std::mem::transmute(record);
        let (event, release) = (pe.context.new_event(None).unwrap(), hold(pe));
        assert_eq!(record(pe.context.cu_ctx(), event.cu_event()), CUDA_SUCCESS);
        assert!(!event.is_complete());
        release();
        event.synchronize().unwrap();

        pe.stream.begin_capture(CU_STREAM_CAPTURE_MODE_RELAXED).unwrap();
        assert_eq!(record(pe.context.cu_ctx(), event.cu_event()) as u32, 900);
        assert_eq!(pe.stream.end_capture(FLAGS).err().unwrap().0 as u32, 901);
    });
}

#[test]
fn a_graph_replays_with_new_data_and_runs_its_branches_together() {
    job(3).passes(|pe| unsafe {
        let (words, signal) = (pe.share(&[0, 0]), pe.share(&[0]));
        let side = pe.context.new_stream().unwrap();
        pe.stream.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        pe.barrier();
        side.join(&pe.stream).unwrap();
        // Captured first, this wait needs the previous PE's other branch.
        nvshmemx_signal_wait_until_on_stream(signal, AT_LEAST, 1, side.cu_stream().cast());
        nvshmemx_int_put_signal_nbi_on_stream(
            words.add(1),
            words,
            1,
            signal,
            1,
            ADD,
            pe.next,
            pe.raw,
        );
        pe.barrier();
        pe.stream.join(&side).unwrap();
        let graph = pe.stream.end_capture(FLAGS).unwrap().unwrap();
        assert_eq!(pe.read(signal, 1), [0]);

        for round in 1..=3 {
            pe.write(words, &[10 * round + pe.me]);
            graph.launch().unwrap();
            assert_eq!(pe.read(words.add(1), 1), [10 * round + pe.previous]);
        }
    });
}

#[test]
fn a_capture_is_spoiled_by_what_spoils_the_drivers() {
    job(2).passes(|pe| unsafe {
        let (words, other) = (pe.share(&[0, 0]), pe.context.new_stream().unwrap());
        let outside = other.record_event(None).unwrap();
        let outcome = |mode, work: &dyn Fn() -> bool| {
            pe.stream.begin_capture(mode).unwrap();
            (work(), pe.stream.end_capture(FLAGS).map_or_else(|error| error.0 as u32, |_| 0))
        };
        let (strict, relaxed) = (CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED);
        assert_eq!(outcome(relaxed, &|| pe.stream.synchronize().is_ok()), (false, 901));
        assert_eq!(outcome(relaxed, &|| pe.stream.wait(&outside).is_ok()), (false, 901));
        assert_eq!(outcome(relaxed, &|| other.synchronize().is_ok()), (true, 0));
        assert_eq!(outcome(strict, &|| other.synchronize().is_ok()), (false, 901));
        let without_quiet = || {
            nvshmemx_int_put_nbi_on_stream(words.add(1), words, 1, pe.next, pe.raw);
            true
        };
        assert_eq!(outcome(relaxed, &without_quiet), (true, 904));
    });
}

#[test]
fn a_graph_keeps_a_users_object_until_its_last_launch_ends() {
    static DESTROYED: AtomicBool = AtomicBool::new(false);
    extern "C" fn destroy(_: *mut c_void) {
        DESTROYED.store(true, SeqCst);
    }
    job(1).passes(|pe| unsafe {
        let (mut graph, mut object) = (ptr::null_mut(), ptr::null_mut());
        pe.stream.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        cu::cuStreamEndCapture(pe.raw.cast(), &mut graph).result().unwrap();
        cu::cuUserObjectCreate(&mut object, ptr::null_mut(), Some(destroy), 1, 1).result().unwrap();
        cu::cuGraphRetainUserObject(graph, object, 1, 1).result().unwrap();
        let executable = result::graph::instantiate(graph, FLAGS).unwrap();
        result::graph::destroy(graph).unwrap();

        let release = hold(pe);
        result::graph::launch(executable, pe.raw.cast()).unwrap();
        result::graph::exec_destroy(executable).unwrap();
        assert!(!DESTROYED.load(SeqCst));
        release();
        while !DESTROYED.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}

#[test]
fn a_host_function_may_block_its_stream_and_no_other() {
    static OPEN: std::sync::Barrier = std::sync::Barrier::new(2);
    extern "C" fn block(_: *mut c_void) {
        OPEN.wait();
    }
    job(1).passes(|pe| unsafe {
        let held = pe.context.new_stream().unwrap();
        cu::cuLaunchHostFunc(held.cu_stream(), Some(block), ptr::null_mut()).result().unwrap();
        assert_eq!(cu::cuStreamQuery(held.cu_stream()), CUDA_ERROR_NOT_READY);
        assert_eq!(pe.read(pe.share(&[3]), 1), [3]);
        OPEN.wait();
        held.synchronize().unwrap();
    });
}
