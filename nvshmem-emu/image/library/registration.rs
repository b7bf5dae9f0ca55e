//! Users' memory, registered for transfers over the network or made part of the heap.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use super::heap::Change;
use super::{Call, INTERNAL, INVALID_VALUE, Job, collective};
use crate::driver;
use crate::machine::Kind::Plain;
use crate::memory::{Kind, Physical, Place, Region};
use crate::os::{self, PAGE, lock};

/// A user's buffer as part of the heap, and its storage.
type Adopted = (Arc<Region>, Arc<Physical>);

#[derive(Default)]
pub struct Registered {
    /// The end of each local buffer, and whether registering pinned it, by its start.
    local: Mutex<BTreeMap<usize, (usize, bool)>>,
    /// Each symmetric one, by its address in the heap.
    symmetric: Mutex<BTreeMap<usize, Adopted>>,
}

impl Job {
    /// Fails unless the network can reach this local side of a transfer with `pe`.
    pub(super) fn check_registered(&self, call: &str, local: &Place, pe: usize) {
        if local.len == 0 || local.is_symmetric() {
            return;
        }
        let buffers = lock(&self.registered.local);
        let holder = buffers.range(..=local.address).next_back();
        require!(
            holder.is_some_and(|(_, (end, _))| local.address + local.len <= *end),
            "{call}: PE {pe} is on another node, and the local memory at {:#x} is neither \
             symmetric nor registered",
            local.address
        );
    }
}

pub(super) fn release_all(call: &Call) {
    unregister_all(call);
    for (region, physical) in std::mem::take(&mut *lock(&call.registered.symmetric)).values() {
        move_out(call, region, physical);
    }
}

fn unregister_all(call: &Call) {
    let buffers = std::mem::take(&mut *lock(&call.registered.local));
    for (start, _) in buffers.into_iter().filter(|(_, (_, pinned))| *pinned) {
        call.cuda(driver::unpin(start));
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_buffer_register(start: usize, len: usize) -> c_int {
    let call = Call::enter("nvshmemx_buffer_register");
    if len == 0 || call.segment.locate(start).is_some() {
        return INVALID_VALUE;
    }
    let mut buffers = lock(&call.registered.local);
    let last = buffers.range(..start.saturating_add(len)).next_back();
    if last.is_some_and(|(_, (end, _))| start < *end) {
        return INVALID_VALUE;
    }
    let is_pooled = |region: Arc<Region>| matches!(&region.kind, Kind::Pooled(_));
    let machine = &call.segment.machine;
    require!(
        !machine.has_transport()
            || machine.kind == Plain
            || !Region::containing(start).is_some_and(is_pooled),
        "{}: a transport cannot register memory from cuMemAllocAsync; use cuMemAlloc",
        call.name
    );
    let pin = Place::any(call.name, start, len).is_pageable();
    if pin && driver::pin(start, len).is_err() {
        return INTERNAL;
    }
    buffers.insert(start, (start + len, pin));
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_buffer_unregister(start: usize) -> c_int {
    let call = Call::enter("nvshmemx_buffer_unregister");
    let Some((_, pinned)) = lock(&call.registered.local).remove(&start) else {
        return INVALID_VALUE;
    };
    if pinned {
        call.cuda(driver::unpin(start));
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_buffer_unregister_all() {
    unregister_all(&Call::enter("nvshmemx_buffer_unregister_all"));
}

/// Moves the buffer's bytes into the heap, where peers can reach them, and lets the buffer's own
/// address lead there too. The library maps whole steps of the heap, so nothing smaller will do.
fn move_in(call: &Call, start: usize, len: usize) -> Option<usize> {
    let buffer = Region::starting_at(start)?;
    let Kind::Mapped(physical) = &buffer.kind else { return None };
    let mut heap = lock(&call.heap);
    let len = len.checked_next_multiple_of(heap.granularity).filter(|len| *len == physical.len)?;
    let moved = physical.host.load(SeqCst) != physical.home.start;
    require!(!moved, "{}: registering one buffer twice is not emulated", call.name);
    let (ceiling, offset) = (heap.ceiling?, heap.foreign.take(len, PAGE)?);
    heap.foreign_ends.insert(offset + len);
    require!(
        heap.mapped() + heap.foreign_extent() < ceiling,
        "{}: {len} more bytes reach the heap's ceiling, and the library unmaps the whole heap",
        call.name
    );

    let address = call.segment.base(call.segment.me) + offset;
    let region = Region::add(address, len, Kind::Symmetric(Arc::clone(&call.segment)));
    let twin = Place::symmetric(call.name, address, len);
    twin.zero();
    Place::any(call.name, start, len).inspect(|bytes| twin.modify(|twin| copy_sparse(twin, bytes)));
    physical.host.store(twin.host() as usize, SeqCst);
    // SAFETY: the range is all of `home`, to which nothing leads any more.
    unsafe { os::discard(physical.home.start, len, false) };
    lock(&call.registered.symmetric).insert(address, (region, Arc::clone(physical)));
    Some(offset)
}

fn move_out(call: &Call, region: &Region, physical: &Physical) {
    let twin = Place::symmetric(call.name, region.start, region.len);
    // SAFETY: `home` has this length, and nothing leads there until the store below.
    let home = unsafe { std::slice::from_raw_parts_mut(physical.home.start as _, physical.len) };
    twin.inspect(|bytes| copy_sparse(home, bytes));
    physical.host.store(physical.home.start, SeqCst);
    twin.discard();
    region.free();
    let mut heap = lock(&call.heap);
    heap.foreign.give(twin.heap_offset(), region.len);
    heap.foreign_ends.remove(&(twin.heap_offset() + region.len));
}

/// Copies onto zeros, touching no page that would stay zero.
fn copy_sparse(dst: &mut [u8], src: &[u8]) {
    let zeros = vec![0; PAGE];
    for (dst, src) in dst.chunks_mut(PAGE).zip(src.chunks(PAGE)).filter(|(_, src)| **src != zeros) {
        dst.copy_from_slice(src);
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_buffer_register_symmetric(start: usize, len: usize, flags: c_int) -> usize {
    let call = Call::enter("nvshmemx_buffer_register_symmetric");
    let offset = if flags == 0 { move_in(&call, start, len) } else { None };
    collective::barrier_all(&call, Change::Allocate { bytes: len, offset });
    offset.map_or(0, |offset| call.segment.base(call.segment.me) + offset)
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_buffer_unregister_symmetric(address: usize, len: usize) -> c_int {
    let call = Call::enter("nvshmemx_buffer_unregister_symmetric");
    let offset = address.wrapping_sub(call.segment.base(call.segment.me));
    collective::barrier_all(&call, Change::Free { offset });
    let len = len.checked_next_multiple_of(lock(&call.heap).granularity);
    let mut buffers = lock(&call.registered.symmetric);
    let Some((region, physical)) = buffers.get(&address).filter(|it| Some(it.0.len) == len) else {
        return INVALID_VALUE;
    };
    move_out(&call, region, physical);
    buffers.remove(&address);
    0
}
