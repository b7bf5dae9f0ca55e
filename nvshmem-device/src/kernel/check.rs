//! Failing inside a kernel.
//!
//! `core::fmt` would cost every kernel registers and an unbounded stack, so `printf` does the work.

use core::panic::Location;
use core::ptr::null;

use super::shims;

/// The `printf` format of a failure.
macro_rules! format_of {
    ($message:literal) => {
        concat!("nvshmem: PE %d: panicked at %s:%u: ", $message, "\n\0")
    };
}

/// Traps unless the condition holds. The message has a `%lu` for each of up to three values.
macro_rules! check {
    ($condition:expr, $message:literal, $($value:expr),+) => {
        if !$condition {
            super::check::fail(super::check::format_of!($message), [$($value),+]);
        }
    };
}

pub(super) use {check, format_of};

#[inline(always)]
#[track_caller]
pub(super) fn fail<const N: usize>(format: &'static str, values: [usize; N]) -> ! {
    let value = |i| if i < N { values[i] } else { 0 };
    let (a, b, c) = (value(0), value(1), value(2));
    let place = Location::caller();
    let (file, line) = (place.file(), place.line());
    // SAFETY: `check!` ends the format with a NUL and gives it the shim's arguments.
    unsafe {
        shims::fail(file.as_ptr(), file.len() as u32, line, format.as_ptr(), null(), 0, a, b, c)
    }
}

#[inline(always)]
#[track_caller]
pub(super) fn check_len(found: usize, needed: usize) {
    check!(found == needed, "an operand has %lu elements where %lu are needed", found, needed);
}

/// Prints `status` and stops the kernel. This PE's next wait is an error, which ends the job.
///
/// The library's own call hangs in a job that was started with a unique id.
#[doc(alias = "nvshmem_global_exit")]
#[inline(always)]
pub fn global_exit(status: i32) -> ! {
    // SAFETY: it only prints and traps.
    unsafe { shims::global_exit(status) }
}

#[cfg(all(target_arch = "nvptx64", feature = "panic-handler"))]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    let text = info.message().as_str().unwrap_or("(a message with values, which needs core::fmt)");
    let (file, line) = info.location().map_or(("?", 0), |place| (place.file(), place.line()));
    let format = format_of!("%s").as_ptr();
    // SAFETY: both strings come with their lengths, and the format ends with a NUL.
    unsafe {
        shims::fail(
            file.as_ptr(),
            file.len() as u32,
            line,
            format,
            text.as_ptr(),
            text.len() as u32,
            0,
            0,
            0,
        )
    }
}
