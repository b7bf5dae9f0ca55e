//! CUDA code that is linked into the executable, with its own launchers.

use std::ffi::c_void;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use nvshmem::{Outcome, Pe};
use nvshmem_workspace as _;

unsafe extern "C" {
    fn launch_increment(data: *mut i32, len: i32, stream: *mut c_void) -> i32;
    safe fn use_the_runtime() -> i32;
    safe fn use_what_is_not_emulated() -> i32;
}

#[nvshmem::test(pes = 1)]
fn launchers_use_the_runtime_and_can_be_captured(pe: &Pe) -> Outcome {
    assert_eq!(use_the_runtime(), 0, "this line of launchers.cu failed");

    let (q, data) = (pe.on(pe.stream())?, pe.from_slice(&[1, 2, 3])?);
    pe.stream().begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
    // SAFETY: the buffer has so many elements, and outlives the graph.
    assert_eq!(unsafe { launch_increment(data.as_raw(), 2, q.as_raw()) }, 0);
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = pe.stream().end_capture(flags)?.ok_or("nothing was captured")?;
    (0..5).try_for_each(|_| graph.launch())?;
    assert_eq!(q.to_vec(&data)?, [6, 7, 3]);
    Ok(())
}

#[nvshmem::test(pes = 1, emulated, should_fail = "cudaMallocManaged")]
fn a_function_of_the_runtime_that_is_lacking_is_named(_: &Pe) -> Outcome {
    assert_eq!(use_what_is_not_emulated(), 0);
    Ok(())
}

#[cfg(feature = "cmake")]
#[nvshmem::test(pes = 3)]
fn an_archive_that_cmake_built(pe: &Pe) -> Outcome {
    unsafe extern "C" {
        fn greet_plainly(inbox: *mut i32, stream: *mut c_void) -> i32;
        fn greet_collectively(inbox: *mut i32, stream: *mut c_void) -> i32;
        fn announce_greeting(heard: *mut i32, inbox: *const i32, stream: *mut c_void) -> i32;
    }
    for greet in [greet_plainly, greet_collectively] {
        let inbox = pe.zeros::<i32>(1)?;
        let guard = pe.lock()?;
        // SAFETY: the inbox is one symmetric `int`, and no other thread is in the library.
        assert_eq!(unsafe { greet(inbox.as_raw(), pe.stream().cu_stream().cast()) }, 0);
        drop(guard);
        assert_eq!(pe.on(pe.stream())?.to_vec(&inbox)?, [pe.previous().as_raw() + 1]);

        let (q, heard) = (pe.on(pe.stream())?, pe.zeros::<i32>(1)?);
        // SAFETY: each is one symmetric `int`.
        assert_eq!(unsafe { announce_greeting(heard.as_raw(), inbox.as_raw(), q.as_raw()) }, 0);
        assert_eq!(q.to_vec(&heard)?, [2]);
    }
    Ok(())
}

#[cfg(feature = "mpi")]
#[nvshmem::test(pes = 2)]
fn a_source_file_with_templates(pe: &Pe) -> Outcome {
    unsafe extern "C" {
        fn heat_step(next: *mut f64, now: *const f64, n: i32, stream: *mut c_void) -> i32;
    }
    let level = |pe: nvshmem::PeId| pe.index() as f64 + 1.0;
    let (q, mine) = (pe.on(pe.stream())?, level(pe.id()));
    let (now, next) = (pe.from_slice(&[mine; 4])?, pe.zeros::<f64>(4)?);
    // SAFETY: both buffers are symmetric, with two cells and two edges.
    let status = unsafe { heat_step(next.as_raw(), now.as_raw(), 2, q.as_raw()) };
    assert_eq!(status, 0);
    q.barrier_all()?;
    assert_eq!(q.to_vec(&next)?, [level(pe.previous()), mine, mine, level(pe.next())]);
    Ok(())
}
