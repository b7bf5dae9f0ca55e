//! Events. They keep no time, since the emulator's would mean nothing.

use std::ffi::c_uint;
use std::sync::{Arc, Mutex};

use super::work::capture;
use super::work::stream::{Point, Queued};
use super::{Handle, Out, Status, Table, context, stream};
use crate::os::lock;

/// Each is `None` until it is first recorded.
static EVENTS: Table<Arc<Mutex<Option<Point>>>> = Table::new();

/// Under capture, this flag makes a node that waits for the event as it stands at each launch.
const EXTERNAL: c_uint = 1;

fn point(event: Handle) -> Status<Option<Point>> {
    Ok(lock(&*EVENTS.get(event)?).clone())
}

fn for_host(event: Handle) -> Status<Option<Queued>> {
    let queued = match point(event)? {
        None => None,
        Some(Point::Queued(queued)) => Some(queued),
        Some(Point::Captured(branch)) => return Err(branch.refuse_host()),
    };
    capture::forbid_unless_relaxed()?;
    Ok(queued)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventCreate(event: Out<Handle>, _flags: c_uint) -> Status {
    context::current()?;
    event.give(EVENTS.add(Arc::default()))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    EVENTS.remove(event).map(drop)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Status {
    let point = stream::find(stream)?.point()?;
    *lock(&*EVENTS.get(event)?) = Some(point);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxRecordEvent(context: Handle, event: Handle) -> Status {
    capture::forbid_in(context::check(context)?)?;
    *lock(&*EVENTS.get(event)?) = Some(Point::Queued(Queued::in_context(context)));
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventQuery(event: Handle) -> Status {
    for_host(event)?.map_or(Ok(()), |queued| queued.query())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    for_host(event)?.inspect(Queued::finish);
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) -> Status {
    let stream = stream::find(stream)?;
    if flags & EXTERNAL == 0 || !stream.is_capturing() {
        return point(event)?.map_or(Ok(()), |point| stream.wait_for(point));
    }
    let event = EVENTS.get(event)?;
    stream.submit(move || {
        let point = lock(&event).clone();
        async move {
            if let Some(Point::Queued(queued)) = point {
                queued.reached().await;
            }
        }
    })
}
