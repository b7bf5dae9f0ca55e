//! Contexts, and which one each thread has current.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_uint, c_void};
use std::sync::{Arc, LazyLock};

use super::work::capture;
use super::work::stream::Queued;
use super::{Error, Handle, Out, Status, Stream, Table, device, new_handle};

/// Each context's legacy stream.
static CONTEXTS: Table<Arc<Stream>> = Table::new();
static PRIMARY: LazyLock<Handle> = LazyLock::new(create);

thread_local! {
    static CURRENT: Cell<Handle> = const { Cell::new(0) };
    static BENEATH: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

pub fn current() -> Status<Handle> {
    device::started()?;
    check(CURRENT.get())
}

pub fn check(context: Handle) -> Status<Handle> {
    legacy_stream(context).map(|_| context)
}

pub fn legacy_stream(context: Handle) -> Status<Arc<Stream>> {
    CONTEXTS.get(context).map_err(|_| Error::INVALID_CONTEXT)
}

/// Waits for all of the context's work, as many calls do without saying so.
pub fn drain(context: Handle) {
    Queued::in_context(context).finish();
}

pub fn synchronize(context: Handle) -> Status {
    capture::forbid_in(context)?;
    drain(context);
    Ok(())
}

/// Makes the primary context current if none is, as CUDA's runtime does.
pub fn current_or_primary() -> Status<Handle> {
    device::cuInit(0)?;
    if CURRENT.get() == 0 {
        CURRENT.set(*PRIMARY);
    }
    current()
}

fn create() -> Handle {
    let context = new_handle();
    CONTEXTS.insert(context, Stream::legacy(context));
    context
}

fn given_or_current(context: Handle) -> Status<Handle> {
    if context == 0 { current() } else { check(context) }
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: c_int) -> Status {
    device::check(device)?;
    context.give(*PRIMARY)
}

/// The primary context lives as long as the process.
#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> Status {
    device::check(device)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v2(context: Out<Handle>, _flags: c_uint, device: c_int) -> Status {
    device::check(device)?;
    let created = create();
    context.give(created)?;
    cuCtxPushCurrent_v2(created)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v3(
    context: Out<Handle>,
    _affinities: *const c_void,
    _count: c_int,
    flags: c_uint,
    device: c_int,
) -> Status {
    cuCtxCreate_v2(context, flags, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v4(
    context: Out<Handle>,
    _parameters: *const c_void,
    flags: c_uint,
    device: c_int,
) -> Status {
    cuCtxCreate_v2(context, flags, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy_v2(context: Handle) -> Status {
    drain(check(context)?);
    CONTEXTS.remove(context)?;
    if CURRENT.get() == context {
        pop();
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> Status {
    device::started()?;
    context.give(CURRENT.get())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> Status {
    if context == 0 {
        pop();
    } else {
        CURRENT.set(check(context)?);
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> Status {
    let old = CURRENT.replace(check(context)?);
    // A thread that is ending has no stack left, and nothing to go back to.
    let _ = BENEATH.try_with(|beneath| beneath.borrow_mut().push(old));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: Out<Handle>) -> Status {
    context.set(check(pop())?);
    Ok(())
}

fn pop() -> Handle {
    let next = BENEATH.try_with(|beneath| beneath.borrow_mut().pop());
    CURRENT.replace(next.ok().flatten().unwrap_or(0))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(device: Out<c_int>) -> Status {
    cuCtxGetDevice_v2(device, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice_v2(device: Out<c_int>, context: Handle) -> Status {
    given_or_current(context)?;
    device.give(0)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetId(context: Handle, id: Out<usize>) -> Status {
    id.give(given_or_current(context)?)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    cuCtxSynchronize_v2(0)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize_v2(context: Handle) -> Status {
    synchronize(given_or_current(context)?)
}

/// The flags choose how a thread waits, and here it always sleeps.
#[unsafe(no_mangle)]
extern "C" fn cuCtxSetFlags(_flags: c_uint) -> Status {
    current().map(drop)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) -> Status {
    current()?;
    least.set(0);
    greatest.set(-5);
    Ok(())
}
