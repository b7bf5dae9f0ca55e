//! The calls that begin, end and ask about a capture.

use std::ffi::{c_uint, c_void};
use std::ptr;

use super::work::capture::{self, RELAXED, THREAD_MODE};
use super::{Error, Handle, Out, Status, stream, valid};

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: c_uint) -> Status {
    valid(mode <= RELAXED)?;
    let stream = stream::find(stream)?;
    capture::begin(&stream.seat, stream.context(), mode)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> Status {
    graph.set(0);
    graph.give(capture::end(&stream::find(stream)?.seat)?)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<c_uint>) -> Status {
    let state = capture::state(&stream::find(stream)?.seat);
    status.give(state.map_or(0, |(_, spoiled)| 1 + c_uint::from(spoiled)))
}

/// Nodes have no handles here, so it lists no dependencies.
#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo_v2(
    stream: Handle,
    status: Out<c_uint>,
    id: Out<Handle>,
    graph: Out<Handle>,
    dependencies: Out<*const c_void>,
    count: Out<usize>,
) -> Status {
    if let Some((handle, _)) = capture::state(&stream::find(stream)?.seat) {
        id.set(handle);
        graph.set(handle);
        dependencies.set(ptr::null());
        count.set(0);
    }
    cuStreamIsCapturing(stream, status)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo_v3(
    stream: Handle,
    status: Out<c_uint>,
    id: Out<Handle>,
    graph: Out<Handle>,
    dependencies: Out<*const c_void>,
    edges: Out<*const c_void>,
    count: Out<usize>,
) -> Status {
    edges.set(ptr::null());
    cuStreamGetCaptureInfo_v2(stream, status, id, graph, dependencies, count)
}

#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut c_uint>) -> Status {
    let mode = mode.filter(|mode| **mode <= RELAXED).ok_or(Error::INVALID_VALUE)?;
    *mode = THREAD_MODE.replace(*mode);
    Ok(())
}
