//! The calls on streams.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::work::capture;
use super::{Error, Handle, Out, Status, Stream, Table, context};
use crate::engine::{self, Bell};
use crate::os::lock;

static STREAMS: Table<Arc<Stream>> = Table::new();

const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;
const NON_BLOCKING: c_uint = 1;

pub fn find(handle: Handle) -> Status<Arc<Stream>> {
    thread_local!(static OWN: Mutex<Vec<Arc<Stream>>> = const { Mutex::new(Vec::new()) });
    match handle {
        0 | LEGACY => context::legacy_stream(context::current()?),
        PER_THREAD => {
            let context = context::current()?;
            let legacy = context::legacy_stream(context)?;
            let own = OWN.try_with(|own| {
                let mut own = lock(own);
                if !own.iter().any(|stream| stream.context() == context) {
                    own.push(Stream::blocking(&legacy));
                }
                own.iter().find(|stream| stream.context() == context).cloned()
            });
            own.ok().flatten().ok_or(Error::INVALID_HANDLE)
        }
        _ => STREAMS.get(handle),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: c_uint) -> Status {
    let context = context::current()?;
    stream.give(STREAMS.add(match flags & NON_BLOCKING {
        0 => Stream::blocking(&*context::legacy_stream(context)?),
        _ => Stream::apart(context),
    }))
}

/// A priority is only a hint.
#[unsafe(no_mangle)]
extern "C" fn cuStreamCreateWithPriority(stream: Out<Handle>, flags: c_uint, _: c_int) -> Status {
    cuStreamCreate(stream, flags)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    capture::abandon(&STREAMS.remove(stream)?.seat);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCtx(stream: Handle, context: Out<Handle>) -> Status {
    context.give(find(stream)?.context())
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCtx_v2(
    stream: Handle,
    context: Out<Handle>,
    green: Out<Handle>,
) -> Status {
    green.set(0);
    cuStreamGetCtx(stream, context)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetFlags(stream: Handle, flags: Out<c_uint>) -> Status {
    flags.give(if find(stream)?.lane.blocking { 0 } else { NON_BLOCKING })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetId(stream: Handle, id: Out<usize>) -> Status {
    let found = find(stream)?;
    id.give(if stream > PER_THREAD { stream } else { Arc::as_ptr(&found) as usize })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    find(stream)?.synchronize()
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamQuery(stream: Handle) -> Status {
    find(stream)?.end_for_host()?.query()
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchHostFunc(
    stream: Handle,
    function: Option<extern "C" fn(usize)>,
    data: usize,
) -> Status {
    let function = function.ok_or(Error::INVALID_VALUE)?;
    find(stream)?.submit(move || async move {
        // It may block, or take a lock that the polling thread holds, so it gets a thread.
        let done = Arc::new(AtomicBool::new(false));
        let report = Arc::clone(&done);
        engine::spawn("cuda-callback", move || {
            function(data);
            report.store(true, SeqCst);
            Bell::ours().ring();
        });
        engine::until(|| done.load(SeqCst)).await;
    })
}
