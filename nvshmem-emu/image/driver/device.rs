//! The one pretend GPU that each process sees.

use std::ffi::{c_char, c_int, c_uint};
use std::process;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::status::describe;
use super::{Error, Out, Status};
use crate::memory::DEVICE_BYTES;
use crate::memory::segment::Segment;
use crate::{machine, report, settings};

pub const MULTIPROCESSORS: c_int = 8;
pub const THREADS_PER_MULTIPROCESSOR: c_int = 2048;
pub const BLOCKS_PER_MULTIPROCESSOR: c_int = 32;
pub const THREADS_PER_BLOCK: c_int = 1024;
/// The bytes of shared memory that a block has without asking, and that a multiprocessor has.
pub const SHARED_PER_BLOCK: c_int = 48 << 10;
pub const SHARED_PER_MULTIPROCESSOR: c_int = 228 << 10;
/// What the driver keeps of that for each block.
pub const SHARED_RESERVED: c_int = 1 << 10;

static STARTED: AtomicBool = AtomicBool::new(false);

pub fn started() -> Status {
    if STARTED.load(Relaxed) { Ok(()) } else { Err(Error::NOT_INITIALIZED) }
}

pub fn check(device: c_int) -> Status {
    started()?;
    if device == 0 { Ok(()) } else { Err(Error::INVALID_DEVICE) }
}

/// Equal in processes that pretend to share a GPU.
fn identity() -> u32 {
    match Segment::current() {
        Some(job) => job.machine.pes[job.me].gpu as u32,
        None if settings::no_mps() => 0,
        None => process::id(),
    }
}

/// The PCI domain and bus.
fn pci() -> (c_int, c_int) {
    ((identity() >> 8) as c_int, (identity() & 0xff) as c_int)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(_flags: c_uint) -> Status {
    STARTED.store(true, Relaxed);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> Status {
    version.give(13_000)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> Status {
    started()?;
    count.give(1)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) -> Status {
    check(ordinal)?;
    device.give(0)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetName(name: Out<c_char>, room: c_int, device: c_int) -> Status {
    check(device)?;
    name.give_text(room, "NVSHMEM emulator (no GPU)")
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetPCIBusId(id: Out<c_char>, room: c_int, device: c_int) -> Status {
    check(device)?;
    let (domain, bus) = pci();
    id.give_text(room, &format!("{domain:04X}:{bus:02X}:00.0"))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, device: c_int) -> Status {
    cuDeviceGetUuid_v2(uuid, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: c_int) -> Status {
    check(device)?;
    let mut bytes = *b"nvshmem-emu-....";
    bytes[12..].copy_from_slice(&identity().to_be_bytes());
    uuid.give(bytes)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: c_int) -> Status {
    check(device)?;
    bytes.give(DEVICE_BYTES)
}

/// What is not listed is 0, which for a capability means that it is absent.
#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetAttribute(
    value: Out<c_int>,
    attribute: c_uint,
    device: c_int,
) -> Status {
    check(device)?;
    value.give(match attribute {
        1..=3 => THREADS_PER_BLOCK, // in all, in x and in y
        4 => 64,                    // threads in z
        5 | 11 => c_int::MAX,       // blocks in x; pitch
        6 | 7 => 65_535,            // blocks in y and in z
        8 => SHARED_PER_BLOCK,
        10 => 32, // warp size
        16 => MULTIPROCESSORS,
        33 => pci().1,
        39 => THREADS_PER_MULTIPROCESSOR,
        50 => pci().0,
        75 => 9, // major compute capability
        // Flushing remote writes. Only some real GPUs can, so only every other PE's does.
        98 => (report::PE.load(Relaxed) % 2 == 1).into(),
        132 => machine::has_switch().into(), // multicast
        81 => SHARED_PER_MULTIPROCESSOR,
        97 => SHARED_PER_MULTIPROCESSOR - SHARED_RESERVED,
        106 => BLOCKS_PER_MULTIPROCESSOR,
        111 => SHARED_RESERVED,
        // Mapped host memory, concurrent kernels, unified addresses, stream priorities, cooperative
        // launches, host registration, virtual memory, its POSIX handles, RDMA to it, and memory pools.
        19 | 31 | 41 | 78 | 95 | 99 | 102 | 103 | 110 | 115 => 1,
        _ => 0,
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorName(code: u32, name: Out<*const c_char>) -> Status {
    name.give(describe(code).0.as_ptr().cast())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorString(code: u32, text: Out<*const c_char>) -> Status {
    text.give(describe(code).1.as_ptr())
}
