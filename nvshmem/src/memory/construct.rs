//! Collective allocation.

use std::any::type_name;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use cudarc::driver::{CudaStream, result};
use nvshmem_sys as sys;

use super::allocation::{self, Allocation, byte_count};
use super::reclaim::{self, SUMMARY};
use super::{Buffer, Signals, space, standing};
use crate::emulator::Announced;
use crate::error::{Error, Result};
use crate::pe::Pe;
use crate::runtime::agreement::Tally;
use crate::runtime::ledger::{Block, GRAIN};
use crate::runtime::uses::Origin;
use crate::runtime::{CollectiveCall, Retiree, Runtime};

/// The most that the heaps of all PEs can be expected to be aligned to.
const MAX_ALIGN: usize = 2 << 20;
/// How long an allocation that may make the heap grow gives dropped buffers to drain.
pub(super) const GRACE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub call: &'static str,
    pub site: &'static Location<'static>,
    pub len: usize,
    /// Whether `len` is only this PE's least.
    largest: bool,
    pub size: usize,
    pub align: usize,
    element: &'static str,
}

impl Request {
    #[track_caller]
    pub fn of<T>(call: &'static str, len: usize) -> Self {
        let (size, align, element) = (size_of::<T>(), align_of::<T>(), type_name::<T>());
        Self { call, site: Location::caller(), len, largest: false, size, align, element }
    }

    /// The handle to what this request was given.
    pub fn buffer<T>(self, owner: Arc<Allocation>, address: u64) -> Buffer<T> {
        owner.uses.origin.get_or_init(|| Origin {
            site: self.site,
            address,
            element_bytes: self.size,
        });
        Buffer { owner, span: allocation::span(address, self.len) }
    }

    /// The bytes that the elements take, and those to ask the library for.
    pub fn bytes(self) -> Result<(usize, usize)> {
        if !self.align.is_power_of_two() || self.align > MAX_ALIGN {
            return Err(Error::InvalidAlignment { align: self.align });
        }
        let bytes = byte_count(self.len, self.size)?;
        Ok((bytes, bytes.max(1).next_multiple_of(GRAIN) + self.align.saturating_sub(GRAIN)))
    }
}

impl std::fmt::Display for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.largest {
            true => write!(f, "{}", self.element)?,
            false => write!(f, "{} x {}", self.len, self.element)?,
        }
        if self.align > self.size { write!(f, ", aligned to {}", self.align) } else { Ok(()) }
    }
}

pub(super) fn zero(address: u64, bytes: usize, stream: &CudaStream) -> Result<()> {
    // SAFETY: `allocate` passes the new allocation, and waits for the stream.
    Ok(unsafe { result::memset_d8_async(address, 0, bytes, stream.cu_stream()) }?)
}

impl Pe {
    /// Allocates `len` zeroed elements on every PE, aligned to 512 bytes. They are ready everywhere
    /// on return.
    ///
    /// **Collective** over all PEs, which must give the same length and an element of the same size
    /// and alignment. It runs after this PE's earlier collectives, except those of
    /// [duplicates](crate::Team::duplicate), and waits for no other GPU work.
    /// While a graph with collectives lives, all work on its stream counts as such: a replay cannot
    /// be seen. It needs a hardware queue, so it is held up while pending waits occupy them all.
    ///
    /// An element that is zero-sized, or aligned to more than 512 bytes, does not compile:
    ///
    /// ```compile_fail,E0080
    /// # nvshmem::Job::new().run(|pe| {
    /// pe.zeros::<()>(1)?;
    /// # Ok(()) });
    /// ```
    ///
    /// ```compile_fail,E0080
    /// #[derive(Clone, Copy)]
    /// #[repr(C, align(1024))]
    /// struct Page([u8; 1024]);
    /// # unsafe impl bytemuck::Zeroable for Page {}
    /// # unsafe impl bytemuck::Pod for Page {}
    /// # nvshmem::Job::new().run(|pe| {
    /// pe.zeros::<Page>(1)?;
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    /// The same on every PE: [`Error::Mismatch`], [`Error::TooLarge`], [`Error::OutOfMemory`],
    /// [`Error::NotCapturable`], [`Error::FailedOn`]. On this PE alone: [`Error::Timeout`], and
    /// [`Error::Driver`] if filling the new memory fails. Either ends this PE's collectives.
    #[doc(alias("nvshmem_malloc", "nvshmem_calloc"))]
    #[track_caller]
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.allocate(Request::of::<T>("zeros", len), &zero)
    }

    /// Like [`zeros`](Self::zeros), with the largest length that any PE asks for.
    ///
    /// **Collective** over all PEs.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let rows = pe.zeros_max::<f64>(100 + pe.id().index())?;
    /// assert_eq!(rows.len(), 100 + pe.size() - 1);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::Mismatch`], [`Error::TooLarge`], [`Error::OutOfMemory`], [`Error::NotCapturable`],
    /// [`Error::FailedOn`], [`Error::Timeout`].
    #[track_caller]
    pub fn zeros_max<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.allocate(Request { largest: true, ..Request::of::<T>("zeros_max", len) }, &zero)
    }

    /// Like [`zeros`](Self::zeros), at a multiple of `align` bytes: a power of two up to 2 MiB.
    ///
    /// **Collective** over all PEs.
    ///
    /// # Errors
    /// [`Error::InvalidAlignment`], [`Error::Mismatch`], [`Error::TooLarge`],
    /// [`Error::OutOfMemory`], [`Error::NotCapturable`], [`Error::FailedOn`], [`Error::Timeout`].
    #[doc(alias = "nvshmem_align")]
    #[track_caller]
    pub fn zeros_aligned<T: Pod>(&self, len: usize, align: usize) -> Result<Buffer<T>> {
        let align = if align.is_power_of_two() { align.max(align_of::<T>()) } else { align };
        self.allocate(Request { align, ..Request::of::<T>("zeros_aligned", len) }, &zero)
    }

    /// Like [`zeros`](Self::zeros), holding this PE's `values`. Other PEs may call `zeros` instead.
    ///
    /// **Collective** over all PEs.
    ///
    /// # Errors
    /// [`Error::Mismatch`], [`Error::TooLarge`], [`Error::OutOfMemory`], [`Error::NotCapturable`],
    /// [`Error::FailedOn`], [`Error::Timeout`].
    #[track_caller]
    pub fn from_slice<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        self.allocate(Request::of::<T>("from_slice", values.len()), &|address, _, stream| {
            // SAFETY: `allocate` passes an allocation as long as `values`, and waits for the stream.
            Ok(unsafe { result::memcpy_htod_async(address, values, stream.cu_stream()) }?)
        })
    }

    /// Allocates `count` signals on every PE, all 0.
    ///
    /// **Collective** over all PEs.
    ///
    /// # Errors
    /// [`Error::Mismatch`], [`Error::TooLarge`], [`Error::OutOfMemory`], [`Error::NotCapturable`],
    /// [`Error::FailedOn`], [`Error::Timeout`].
    #[track_caller]
    pub fn signals(&self, count: usize) -> Result<Signals> {
        self.allocate(Request::of::<u64>("signals", count), &zero).map(Signals)
    }

    /// Maps memory of the caller's into the symmetric heap. The buffer is a second address for it.
    ///
    /// **Collective** over all PEs, which must give the same length.
    ///
    /// # Safety
    /// - On every PE, `ptr` is the start of `len` elements that were made by `cuMemCreate` on the PE's
    ///   GPU with the heap's handle type (a POSIX file descriptor by default), and are mapped. The
    ///   heap is the default, growing kind. The library answers anything else by unmapping the heap.
    /// - The memory is not in the heap already, and stays mapped until every PE has dropped the buffer
    ///   and [`reclaim`](Self::reclaim) or [`finalize`](Self::finalize) has returned.
    ///
    /// # Errors
    /// [`Error::Mismatch`], [`Error::OutOfMemory`], [`Error::NotCapturable`], [`Error::Library`];
    /// [`Error::LengthMismatch`] unless the size is a positive multiple of the heap's step (512
    /// MiB, or `NVSHMEM_CUMEM_GRANULARITY`).
    #[doc(alias("nvshmemx_buffer_register_symmetric", "nvshmemx_buffer_unregister_symmetric"))]
    #[track_caller]
    pub unsafe fn register_symmetric<T: Pod>(&self, ptr: *mut T, len: usize) -> Result<Buffer<T>> {
        let (runtime, request) = (self.runtime, Request::of::<T>("register_symmetric", len));
        let (mut call, size) = (CollectiveCall::begin(runtime, request.call)?, request.size);
        call.agree_outside_captures(&runtime.world, ((len, size), &request))?;
        call.compare_callers(&runtime.world, request.site)?;
        let bytes = byte_count(len, size)?;
        let expected = bytes.max(1).next_multiple_of(runtime.settings.heap_step);
        if bytes != expected {
            return Err(Error::LengthMismatch {
                call: call.name,
                operand: "memory",
                expected: expected / size,
                found: len,
            });
        }
        space::agree_on_addresses(&mut call, bytes)?;
        call.finish_earlier()?;
        // SAFETY: every PE is here, and the caller vouches for the memory.
        let mapped = call.together(|| unsafe {
            sys::nvshmemx_buffer_register_symmetric(ptr.cast(), bytes, 0)
        })?;
        let failed =
            Error::Library { call: "nvshmemx_buffer_register_symmetric", status: -1, reason: None };
        let address =
            call.in_step(if mapped.is_null() { Err(failed) } else { Ok(mapped as u64) })?;
        let owner = enter(
            runtime,
            &mut call,
            Block { address, bytes, adopted: true, element: request.element },
        );
        // The caller has another address for the memory.
        owner.uses.expose();
        Ok(request.buffer(owner, address))
    }

    #[track_caller]
    pub(super) fn allocate<T>(&self, request: Request, fill: Fill<'_>) -> Result<Buffer<T>> {
        let _announced = Announced::allocation(request.call, request.size);
        let (owner, address, len) = allocate(self.runtime, request, fill)?;
        Ok(Request { len, ..request }.buffer(owner, address))
    }
}

/// Queues the filling of so many bytes at an address.
pub(super) type Fill<'a> = &'a dyn Fn(u64, usize, &CudaStream) -> Result<()>;

fn enter(runtime: &'static Runtime, call: &mut CollectiveCall, block: Block) -> Arc<Allocation> {
    Allocation::new(runtime, Some(Retiree::Allocation(call.state.ledger.add(block))))
}

#[track_caller]
fn allocate(
    runtime: &'static Runtime,
    mut request: Request,
    fill: Fill<'_>,
) -> Result<(Arc<Allocation>, u64, usize)> {
    let mut call = CollectiveCall::begin(runtime, request.call)?;
    let least = request.bytes().map_or(usize::MAX, |(_, needed)| needed);
    let fits = space::surely_fits(&call, least);
    let grace = if fits { Duration::ZERO } else { GRACE };
    let local = runtime
        .streams
        .refuse_any_capture(request.call)
        .and_then(|()| runtime.retired.sweep(grace));

    let mut tally = reclaim::summary(&mut call);
    tally.greatest[SUMMARY] = request.len as u64;
    tally.greatest[SUMMARY + 1] = (!fits).into();
    tally.greatest[SUMMARY + 2] = (!fits && !call.state.ledger.would_free(least)).into();
    let key = ("allocate", (!request.largest).then_some(request.len), request.size, request.align);
    let ((), tally) = call.agree(&runtime.world, (key, &request), local, tally)?;
    call.compare_callers(&runtime.world, request.site)?;
    // From here on, every decision rests on values that all PEs share.
    request.len = tally.greatest[SUMMARY] as usize;
    let (bytes, needed) = request.bytes()?;
    call.finish_earlier()?;
    reclaim::free_common(&mut call, &tally)?;
    let [fits, fits_after_freeing] = [1, 2].map(|i| tally.greatest[SUMMARY + i] == 0);
    if !(fits || fits_after_freeing && reclaim::is_unanimous(&tally)) {
        space::agree_on_room(&mut call, bytes, needed)
            .map_err(|error| standing::explain(&mut call, &runtime.world, error))?;
    }

    // SAFETY: every PE is here with the same size, which the heap has room for.
    let start = call.together(|| unsafe { sys::nvshmem_malloc(needed) })? as u64;
    if start == 0 {
        let (available, pe) = (call.state.free.longest(), runtime.world.members[0]);
        let limit = "the heap's fixed size (`Config::heap_size`)";
        let error = Error::OutOfMemory { requested: bytes, available, pe, limit, wait: None };
        return Err(standing::explain(&mut call, &runtime.world, error));
    }
    space::note_allocation(&mut call, start, needed);
    let block = Block { address: start, bytes: needed, adopted: false, element: request.element };
    let owner = enter(runtime, &mut call, block);

    let address = start.next_multiple_of(request.align as u64);
    let stream = &call.state.stream;
    let queued = if bytes > 0 { fill(address, bytes, &stream.cuda) } else { Ok(()) };
    // No PE returns, and so none puts, until all have filled.
    // SAFETY: every PE is here, as it was for the allocation, and the stream is live.
    let synced = call.together(|| unsafe { sys::nvshmemx_sync_all_on_stream(stream.raw()) });
    stream.waits.note_collective(request.call, request.site, runtime.world.size(), None);
    let filled = stream.wait(request.call, None).and(synced).and(queued);
    call.in_step(filled)?;
    if request.align > GRAIN {
        let padding = address - start;
        let ((), tally) = call.confirm(&runtime.world, Ok(()), Tally::of([padding, !padding]))?;
        if tally.greatest[0] != !tally.greatest[1] {
            return Err(Error::InvalidAlignment { align: request.align });
        }
    }
    Ok((owner, address, request.len))
}
