//! Virtual memory management, which makes the only memory that can be registered as symmetric.

use std::ffi::{c_uint, c_void};
use std::sync::Arc;

use super::allocation::find;
use super::{Error, Handle, Out, Status, Table, device, valid};
use crate::memory::{self, Kind, Physical, Region};

const GRANULARITY: usize = 2 << 20;

static PHYSICAL: Table<Arc<Physical>> = Table::new();

fn whole_granules(len: usize) -> Status {
    device::started()?;
    valid(len > 0 && len.is_multiple_of(GRANULARITY))
}

fn mapped(address: usize, len: usize) -> Status<Arc<Region>> {
    let region = find(address, |kind| matches!(kind, Kind::Mapped(_)))?;
    valid(region.len == len).map(|()| region)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAllocationGranularity(
    granularity: Out<usize>,
    _properties: *const c_void,
    _option: c_uint,
) -> Status {
    granularity.give(GRANULARITY)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemCreate(handle: Out<Handle>, len: usize, _: *const c_void, _: u64) -> Status {
    whole_granules(len)?;
    handle.give(PHYSICAL.add(Physical::new(len).ok_or(Error::OUT_OF_MEMORY)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRelease(handle: Handle) -> Status {
    PHYSICAL.remove(handle).map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressReserve(
    address: Out<usize>,
    len: usize,
    alignment: usize,
    _wish: usize,
    _flags: u64,
) -> Status {
    whole_granules(len)?;
    valid(alignment == 0 || alignment.is_power_of_two())?;
    if len.max(alignment) > 1 << 40 {
        return Err(Error::OUT_OF_MEMORY);
    }
    address.give(memory::fresh_addresses(len, alignment.max(GRANULARITY)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressFree(address: usize, len: usize) -> Status {
    valid(Region::overlapping(address, len).is_none())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemMap(
    address: usize,
    len: usize,
    offset: usize,
    handle: Handle,
    _: u64,
) -> Status {
    let physical = PHYSICAL.get(handle)?;
    valid(offset == 0 && len == physical.len && address.is_multiple_of(GRANULARITY))?;
    valid(Region::overlapping(address, len).is_none())?;
    Region::add(address, len, Kind::Mapped(physical));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemSetAccess(address: usize, len: usize, _: *const c_void, _: usize) -> Status {
    mapped(address, len).map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemUnmap(address: usize, len: usize) -> Status {
    mapped(address, len).map(|region| region.free())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRetainAllocationHandle(handle: Out<Handle>, address: usize) -> Status {
    match &Region::containing(address).ok_or(Error::INVALID_VALUE)?.kind {
        Kind::Mapped(physical) => handle.give(PHYSICAL.add(Arc::clone(physical))),
        // It stands for a step of the heap, and is good only for releasing.
        Kind::Symmetric(segment) if segment.machine.heap_grows => {
            handle.give(PHYSICAL.add(Physical::new(1).ok_or(Error::OUT_OF_MEMORY)?))
        }
        _ => Err(Error::INVALID_VALUE),
    }
}
