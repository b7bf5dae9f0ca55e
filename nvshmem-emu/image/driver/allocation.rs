//! Device memory, pinned host memory, and questions about addresses.

use std::ffi::{c_uint, c_void};
use std::sync::Arc;

use super::work::capture;
use super::{Error, Handle, Out, Status, context, stream, valid};
use crate::memory::segment::Segment;
use crate::memory::{self, DEVICE_BYTES, Kind, Physical, Place, Region, Share};
use crate::os::Mapping;

/// Pins host memory that the program owns.
pub fn pin(start: usize, len: usize) -> Status {
    valid(start != 0 && len > 0)?;
    if Region::overlapping(start, len).is_some() {
        return Err(Error::HOST_MEMORY_ALREADY_REGISTERED);
    }
    Region::add(start, len, Kind::Pinned(None));
    Ok(())
}

pub fn unpin(start: usize) -> Status {
    let region = find(start, |kind| matches!(kind, Kind::Pinned(None)));
    free_when_idle(&*region.map_err(|_| Error::HOST_MEMORY_NOT_REGISTERED)?)
}

fn allocate(
    call: &'static str,
    address: Out<usize>,
    len: usize,
    kind: fn(Arc<Physical>) -> Kind,
) -> Status {
    let physical = Physical::new(len).ok_or(Error::OUT_OF_MEMORY)?;
    let start = memory::fresh_addresses(len, 512);
    Region::add(start, len, kind(physical));
    Place::any(call, start, len).poison();
    address.give(start)
}

pub(super) fn find(start: usize, wanted: fn(&Kind) -> bool) -> Status<Arc<Region>> {
    Region::starting_at(start).filter(|region| wanted(&region.kind)).ok_or(Error::INVALID_VALUE)
}

/// The driver's frees wait for the whole context, so they hang behind a wait for a peer.
fn free_when_idle(region: &Region) -> Status {
    capture::forbid_unless_relaxed()?;
    context::drain(context::current()?);
    region.free();
    Ok(())
}

/// The start and the length of the allocation, or of the heap's step, that holds `address`.
fn range(address: usize) -> Option<(usize, usize)> {
    Segment::current()
        .and_then(|segment| segment.step_holding(address))
        .or_else(|| Region::containing(address).map(|region| (region.start, region.len)))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAlloc_v2(address: Out<usize>, len: usize) -> Status {
    context::current()?;
    capture::forbid_unless_relaxed()?;
    valid(len > 0)?;
    allocate("cuMemAlloc", address, len, Kind::Device)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<usize>, len: usize, stream: Handle) -> Status {
    if stream::find(stream)?.is_capturing() {
        return Err(Error::unsupported(format_args!("allocating in a capture is not emulated")));
    }
    if len == 0 { address.give(0) } else { allocate("cuMemAllocAsync", address, len, Kind::Pooled) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFree_v2(address: usize) -> Status {
    if address == 0 {
        return Ok(());
    }
    free_when_idle(&*find(address, |kind| matches!(kind, Kind::Device(_) | Kind::Pooled(_)))?)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: usize, stream: Handle) -> Status {
    if address == 0 {
        return Ok(());
    }
    let stream = stream::find(stream)?;
    // A graph can free only what a graph allocated.
    valid(!stream.is_capturing())?;
    let region = find(address, |kind| matches!(kind, Kind::Device(_) | Kind::Pooled(_)))?;
    stream.run(move || region.free())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<usize>, len: usize, _flags: c_uint) -> Status {
    context::current()?;
    capture::forbid_unless_relaxed()?;
    if len == 0 {
        return address.give(0);
    }
    let pages = Mapping::private(len).map_err(|_| Error::OUT_OF_MEMORY)?;
    let start = pages.start;
    Region::add(start, len, Kind::Pinned(Some(pages)));
    Place::any("cuMemHostAlloc", start, len).poison();
    address.give(start)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocHost_v2(address: Out<usize>, len: usize) -> Status {
    cuMemHostAlloc(address, len, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: usize) -> Status {
    if address == 0 {
        return Ok(());
    }
    free_when_idle(&*find(address, |kind| matches!(kind, Kind::Pinned(Some(_))))?)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostRegister_v2(address: usize, len: usize, _flags: c_uint) -> Status {
    context::current()?;
    pin(address, len)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostUnregister(address: usize) -> Status {
    unpin(address)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(device: Out<usize>, host: usize, _: c_uint) -> Status {
    valid(Region::containing(host).is_some_and(|region| matches!(region.kind, Kind::Pinned(_))))?;
    device.give(host)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> Status {
    context::current()?;
    free.set(Share::free_bytes());
    total.set(DEVICE_BYTES);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAddressRange_v2(
    base: Out<usize>,
    size: Out<usize>,
    address: usize,
) -> Status {
    context::current()?;
    let (start, len) = range(address).ok_or(Error::NOT_FOUND)?;
    base.set(start);
    size.set(len);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttribute(
    value: Out<c_void>,
    attribute: c_uint,
    address: usize,
) -> Status {
    let (start, len) = range(address).ok_or(Error::INVALID_VALUE)?;
    let on_host = Region::containing(address).is_some_and(|it| matches!(it.kind, Kind::Pinned(_)));
    match attribute {
        1 => value.cast().give(context::current()?),
        2 => value.cast::<c_uint>().give(if on_host { 1 } else { 2 }), // the memory type
        3 => value.cast().give(address),                               // the device pointer
        4 => valid(on_host).and_then(|()| value.cast().give(address)), // the host pointer
        8 | 9 => value.cast::<c_uint>().give(0),                       // is it managed; the device
        7 | 11 | 19 => value.cast().give(start),                       // its id; its start
        12 | 18 => value.cast().give(len),
        _ => Err(Error::unsupported(format_args!("pointer attribute {attribute} is not emulated"))),
    }
}
