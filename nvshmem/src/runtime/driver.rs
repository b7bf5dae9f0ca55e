//! What this crate needs of the CUDA driver beyond cudarc's safe layer.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUcontext, CUevent, CUgraph, CUresult, CUstream};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, result};
use nvshmem_launch::Driver;

use crate::error::{Error, Result, refused_by_system};

type RecordContext = unsafe extern "C" fn(CUcontext, CUevent) -> CUresult;
type CaptureInfo = unsafe extern "C" fn(
    CUstream,
    *mut sys::CUstreamCaptureStatus,
    *mut u64,
    *mut CUgraph,
    *mut c_void,
    *mut c_void,
    *mut usize,
) -> CUresult;

/// Calls that cudarc declares only under some of its version features, which are the application's
/// to choose.
struct Recent {
    record_context: RecordContext,
    capture_info: CaptureInfo,
}

/// Finds a function of the driver by name.
///
/// # Safety
/// `F` is a function pointer with the signature that cuda.h gives the symbol.
pub(crate) unsafe fn symbol<F: Copy>(name: &CStr) -> Result<F> {
    const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
    // The order of names is cudarc's, so that both talk to the same library.
    let library = [c"libcuda.so", c"libcuda.so.1"]
        .iter()
        // SAFETY: the name is a C string, and the driver's initialisers are sound to run.
        .find_map(|name| NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) }))
        .ok_or_else(|| Error::NoDriver { reason: "libcuda.so.1 cannot be loaded".into() })?;
    // SAFETY: the library stays open for ever, and the name is a C string.
    let address = NonNull::new(unsafe { libc::dlsym(library.as_ptr(), name.as_ptr()) })
        .ok_or_else(|| Error::NoDriver { reason: format!("the driver lacks {name:?}") })?;
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

fn recent() -> Result<&'static Recent> {
    static RECENT: OnceLock<Result<Recent>> = OnceLock::new();
    // SAFETY: the fields have the signatures that cuda.h gives the two symbols.
    let find = || unsafe {
        Ok(Recent {
            record_context: symbol(c"cuCtxRecordEvent")?,
            capture_info: symbol(c"cuStreamGetCaptureInfo_v3")?,
        })
    };
    RECENT.get_or_init(find).as_ref().map_err(Clone::clone)
}

/// Loads and starts the driver, with an error where cudarc would panic.
pub(crate) fn load() -> Result<()> {
    Driver::check_descriptors().map_err(refused_by_system)?;
    recent()?;
    match result::init().and_then(|()| result::device::get_count()).map_err(|error| error.0) {
        Ok(0) | Err(CUresult::CUDA_ERROR_NO_DEVICE) => Err(Error::NoGpu {}),
        Ok(_) => Ok(()),
        Err(code) => {
            Driver::check_address_space(code as _).map_err(refused_by_system)?;
            Err(Error::NoDriver { reason: format!("`cuInit` failed with {code:?}") })
        }
    }
}

/// The newest CUDA that the driver serves, as in 13030 for 13.3.
pub(crate) fn version() -> i32 {
    let mut version = 0;
    // SAFETY: the result is writable, which is all that could make the call fail.
    unsafe { sys::cuDriverGetVersion(&mut version) };
    version
}

/// An event that completes when all work now queued in the context has.
///
/// Recording it spoils any capture that is under way in the context.
pub(crate) fn record_context(context: &std::sync::Arc<CudaContext>) -> Result<CudaEvent> {
    let event = context.new_event(None)?;
    // SAFETY: both handles are live.
    unsafe { (recent()?.record_context)(context.cu_ctx(), event.cu_event()) }.result()?;
    Ok(event)
}

// cudarc's forms of the next four first return any error that another thread has parked in the
// context. A wait that protects a borrow must not be skipped for that.

/// Makes the context current on this thread.
#[inline]
pub(crate) fn bind(context: &CudaContext) -> Result<()> {
    if result::ctx::get_current()? != Some(context.cu_ctx()) {
        // SAFETY: the context is live.
        unsafe { result::ctx::set_current(context.cu_ctx()) }?;
    }
    Ok(())
}

/// Blocks until the stream has finished its work.
#[inline]
pub(crate) fn synchronize(stream: &CudaStream) -> Result<()> {
    // SAFETY: the stream is live.
    Ok(unsafe { result::stream::synchronize(stream.cu_stream()) }?)
}

/// A point in a stream.
#[derive(Debug)]
pub(crate) struct Mark(usize);

impl Mark {
    /// # Safety
    /// `stream` is live, and its context is current.
    pub unsafe fn new(stream: CUstream, keeps_time: bool) -> Result<Self> {
        use sys::CUevent_flags::{CU_EVENT_DEFAULT, CU_EVENT_DISABLE_TIMING};
        let flags = if keeps_time { CU_EVENT_DEFAULT } else { CU_EVENT_DISABLE_TIMING };
        let mark = Self(result::event::create(flags)? as usize);
        // SAFETY: the event is new, and the caller vouches for the stream.
        unsafe { result::event::record(mark.raw(), stream) }?;
        Ok(mark)
    }

    pub fn raw(&self) -> CUevent {
        self.0 as CUevent
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        // SAFETY: the event is this value's, and the driver keeps it until the waits for it are over.
        _ = unsafe { result::event::destroy(self.raw()) };
    }
}

/// Makes `waiter` wait for the work that is now on `stream`.
pub(crate) fn join(waiter: &CudaStream, stream: &CudaStream) -> Result<()> {
    let plainly = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
    // SAFETY: both streams are live.
    unsafe {
        let end = Mark::new(stream.cu_stream(), false)?;
        Ok(result::stream::wait_event(waiter.cu_stream(), end.raw(), plainly)?)
    }
}

/// Whether the stream has finished its work.
pub(crate) fn is_idle(stream: &CudaStream) -> Result<bool> {
    // SAFETY: the stream is live.
    match unsafe { sys::cuStreamQuery(stream.cu_stream()) } {
        CUresult::CUDA_ERROR_NOT_READY => Ok(false),
        status => Ok(status.result().map(|()| true)?),
    }
}

/// A graph capture that is under way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capture {
    pub id: u64,
    pub graph: CUgraph,
}

/// The capture that the stream is part of. One that is already spoilt is an error, since the library
/// would exit on it.
#[inline]
pub(crate) fn capture_of(stream: &CudaStream) -> Result<Option<Capture>> {
    let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the stream is live and the status is writable.
    unsafe { sys::cuStreamIsCapturing(stream.cu_stream(), &mut status) }.result()?;
    match status {
        sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE => Ok(None),
        _ => describe_capture(stream).map(Some),
    }
}

#[cold]
fn describe_capture(stream: &CudaStream) -> Result<Capture> {
    let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let (mut id, mut graph, info) = (0, null_mut(), recent()?.capture_info);
    let raw = stream.cu_stream();
    // SAFETY: the stream is live, three results are writable and the others may be null.
    unsafe { info(raw, &mut status, &mut id, &mut graph, null_mut(), null_mut(), null_mut()) }
        .result()?;
    if status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE {
        CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED.result()?;
    }
    Ok(Capture { id, graph })
}

/// While it lives, this thread may wait for a stream, allocate, or copy host memory without spoiling
/// the capture of another stream.
pub(crate) struct Relaxed(sys::CUstreamCaptureMode, std::marker::PhantomData<*const ()>);

impl Relaxed {
    #[inline]
    pub fn new() -> Self {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the mode is valid and writable, which is all that could make the call fail.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) };
        Self(mode, std::marker::PhantomData)
    }
}

impl Drop for Relaxed {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: as in `new`.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut self.0) };
    }
}

/// Page-locked host memory, which the GPU addresses as the host does. It is freed only on request,
/// because freeing it waits for the device.
#[derive(Debug)]
pub(crate) struct Pinned(u64);

impl Pinned {
    pub fn zeroed(bytes: usize) -> Result<Self> {
        // SAFETY: exactly the new memory is written, before anything reads it.
        unsafe {
            let start = result::malloc_host(bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP)?;
            start.cast::<u8>().write_bytes(0, bytes);
            Ok(Self(start as u64))
        }
    }

    pub fn address(&self) -> u64 {
        self.0
    }

    /// # Safety
    /// Nothing may use the memory any more.
    pub unsafe fn free(&self) -> Result<()> {
        // SAFETY: it came from `malloc_host`, and the caller is done with it.
        Ok(unsafe { result::free_host(self.0 as *mut c_void) }?)
    }
}

/// Queues a copy between any two addresses that the driver knows.
///
/// # Safety
/// Both ranges must stay valid until the stream has passed the copy.
pub(crate) unsafe fn copy(dst: u64, src: u64, bytes: usize, stream: &CudaStream) -> Result<()> {
    // SAFETY: the caller vouches for the ranges.
    Ok(unsafe { sys::cuMemcpyAsync(dst, src, bytes, stream.cu_stream()) }.result()?)
}
