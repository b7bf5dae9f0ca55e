//! CUDA code that is linked into the executable, with its own launchers.

use std::ffi::c_void;

use nvshmem::{Outcome, Pe};
use nvshmem_workspace as _;

#[cfg(feature = "cmake")]
#[nvshmem::test(pes = 3)]
fn an_archive_that_cmake_built(pe: &Pe) -> Outcome {
    unsafe extern "C" {
        fn greet_plainly(inbox: *mut i32, stream: *mut c_void) -> i32;
        fn greet_collectively(inbox: *mut i32, stream: *mut c_void) -> i32;
    }
    for greet in [greet_plainly, greet_collectively] {
        let inbox = pe.zeros::<i32>(1)?;
        let guard = pe.lock()?;
        // SAFETY: the inbox is one symmetric `int`, and no other thread is in the library.
        assert_eq!(unsafe { greet(inbox.as_raw(), pe.stream().cu_stream().cast()) }, 0);
        drop(guard);
        assert_eq!(pe.on(pe.stream())?.to_vec(&inbox)?, [pe.previous().as_raw() + 1]);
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
