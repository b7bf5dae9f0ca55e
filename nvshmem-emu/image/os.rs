//! The few Linux calls that `std` lacks.

use std::ffi::{CStr, c_char, c_int, c_long, c_uint, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

unsafe extern "C" {
    fn mmap(at: usize, len: usize, access: c_int, flags: c_int, fd: c_int, offset: i64) -> usize;
    fn munmap(at: usize, len: usize) -> c_int;
    fn madvise(at: usize, len: usize, advice: c_int) -> c_int;
    fn memfd_create(name: *const c_char, flags: c_uint) -> c_int;
    safe fn getrlimit(resource: c_int, limits: &mut [usize; 2]) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
    fn dlsym(scope: isize, name: *const c_char) -> *mut c_void;
    safe fn _exit(status: c_int) -> !;
    pub safe fn atexit(handler: extern "C" fn()) -> c_int;
    pub safe fn geteuid() -> u32;
}

const SYS_FUTEX: c_long = if cfg!(target_arch = "x86_64") { 202 } else { 98 };
const SYS_GETTID: c_long = if cfg!(target_arch = "x86_64") { 186 } else { 178 };
const FUTEX_WAIT: c_long = 0;
const FUTEX_WAIT_BITSET: c_long = 9;
const FUTEX_WAKE: c_long = 1;
const PROT_READ_WRITE: c_int = 3;
const MAP_SHARED: c_int = 1;
const MAP_PRIVATE_ANONYMOUS: c_int = 0x22;
const MAP_NORESERVE: c_int = 0x4000;
const MADV_DONTNEED: c_int = 4;
const MADV_REMOVE: c_int = 9;
const MADV_DONTDUMP: c_int = 16;
const MFD_CLOEXEC: c_uint = 1;
const RLIMIT_AS: c_int = 9;

/// A multiple of every page size in use.
pub const PAGE: usize = 64 << 10;

/// Exits with the library's status for errors, running no handler that might call back in.
pub fn exit() -> ! {
    exit_with(255)
}

pub fn exit_with(status: c_int) -> ! {
    _exit(status)
}

/// A panic aborts the process, so no lock is ever found poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A symbol of a library that was loaded after this one.
pub fn next_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: -1 is `RTLD_NEXT`, and the name is a C string.
    NonNull::new(unsafe { dlsym(-1, name.as_ptr()) })
}

/// A symbol as the program sees it.
pub fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: 0 is `RTLD_DEFAULT`, and the name is a C string.
    NonNull::new(unsafe { dlsym(0, name.as_ptr()) })
}

/// Sleeps while `word` holds `expected`. It may return early.
pub fn futex_wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    let limit = limit.map(|limit| [limit.as_secs(), limit.subsec_nanos().into()]);
    let limit = limit.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the word is live, and `limit` is null or has the layout of a `timespec`.
    unsafe { syscall(SYS_FUTEX, word.as_ptr(), FUTEX_WAIT, c_long::from(expected), limit) };
}

pub fn futex_wake_all(word: &AtomicU32) {
    // SAFETY: the word is live.
    unsafe { syscall(SYS_FUTEX, word.as_ptr(), FUTEX_WAKE, c_long::from(i32::MAX)) };
}

/// Whether a thread's `syscall` file under `/proc` shows a wait that only another thread can end.
pub fn is_endless_futex_wait(syscall: &str) -> bool {
    let [number, _, operation, _, limit, ..] = syscall.split(' ').collect::<Vec<_>>()[..] else {
        return false;
    };
    let operation = c_long::from_str_radix(operation.trim_start_matches("0x"), 16);
    number.parse() == Ok(SYS_FUTEX)
        && operation.is_ok_and(|it| [FUTEX_WAIT, FUTEX_WAIT_BITSET].contains(&(it & 0x7f)))
        && limit == "0x0"
}

pub fn thread_id() -> u32 {
    // SAFETY: the call takes nothing and changes nothing.
    unsafe { syscall(SYS_GETTID) as u32 }
}

/// The most address space that this process may have.
pub fn address_space() -> usize {
    let mut limits = [usize::MAX; 2];
    getrlimit(RLIMIT_AS, &mut limits);
    limits[0]
}

/// A sparse file of zeros that has no name, and so goes with its last user.
pub fn memory_file(name: &CStr, len: usize) -> io::Result<File> {
    // SAFETY: the name is a C string.
    let fd = unsafe { memfd_create(name.as_ptr(), MFD_CLOEXEC) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let file = unsafe { File::from_raw_fd(fd) };
    file.set_len(len as u64)?;
    Ok(file)
}

/// Pages that cost nothing until they are touched.
pub struct Mapping {
    pub start: usize,
    len: usize,
}

impl Mapping {
    pub fn private(len: usize) -> io::Result<Self> {
        Self::new(len, MAP_PRIVATE_ANONYMOUS, -1, 0)
    }

    pub fn shared(file: &File, offset: usize, len: usize) -> io::Result<Self> {
        let mapping = Self::new(len, MAP_SHARED, file.as_raw_fd(), offset)?;
        // SAFETY: this changes no contents. Without it a core dump would fill in every hole.
        unsafe { madvise(mapping.start, len, MADV_DONTDUMP) };
        Ok(mapping)
    }

    fn new(len: usize, flags: c_int, fd: c_int, offset: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks an address that is unused.
        match unsafe { mmap(0, len, PROT_READ_WRITE, flags | MAP_NORESERVE, fd, offset as i64) } {
            usize::MAX => Err(io::Error::last_os_error()),
            start => Ok(Self { start, len }),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this value's own.
        unsafe { munmap(self.start, self.len) };
    }
}

/// Zeroes whole pages by giving them back, and says whether that worked.
///
/// # Safety
/// The range lies in a `Mapping`, shared or not as stated, and the caller may overwrite it.
pub unsafe fn discard(start: usize, len: usize, shared: bool) -> bool {
    // SAFETY: the caller's promise.
    unsafe { madvise(start, len, if shared { MADV_REMOVE } else { MADV_DONTNEED }) == 0 }
}
