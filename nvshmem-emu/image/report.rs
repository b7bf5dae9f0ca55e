//! The emulator's messages.

use std::cell::Cell;
use std::fmt::Arguments;
use std::io::{Write, stderr};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::{os, settings};

/// This process's PE in its latest job, or -1.
pub static PE: AtomicI32 = AtomicI32::new(-1);

/// Ends the process, where the real thing would exit, hang or corrupt memory.
macro_rules! fail {
    ($($message:tt)+) => { $crate::report::fail(format_args!($($message)+)) };
}

/// Fails unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            fail!($($message)+)
        }
    };
}

/// Prints one line in one write, so that the lines of several PEs do not mix.
pub fn say(message: Arguments) {
    let line = match PE.load(Relaxed) {
        -1 => format!("nvshmem-emu: {message}\n"),
        pe => format!("nvshmem-emu: PE {pe}: {message}\n"),
    };
    // There is nowhere to report a closed stderr.
    let _ = stderr().write_all(line.as_bytes());
}

thread_local!(static WHEREABOUTS: Cell<Option<*const dyn Fn() -> String>> = const { Cell::new(None) });

/// Runs `work`, so that a failure in it also says what `whereabouts` gives.
pub fn within<R>(whereabouts: &dyn Fn() -> String, work: impl FnOnce() -> R) -> R {
    // SAFETY: this only forgets the lifetime, and the pointer is gone before that ends.
    let pointer = unsafe {
        std::mem::transmute::<&dyn Fn() -> String, *const dyn Fn() -> String>(whereabouts)
    };
    let outer = WHEREABOUTS.replace(Some(pointer));
    let result = work();
    WHEREABOUTS.set(outer);
    result
}

#[cold]
pub fn fail(message: Arguments) -> ! {
    // SAFETY: `within` is still running on this thread.
    let whereabouts = WHEREABOUTS.get().map(|pointer| unsafe { (*pointer)() }).unwrap_or_default();
    say(format_args!("{message}{whereabouts} (NVSHMEM_RS_SEED={})", settings::seed()));
    os::exit()
}

/// Exports each name as a function that passes it to `$report`. C lets it ignore its arguments.
macro_rules! stubs {
    ($report:ident: $($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $crate::driver::Status {
            $report(stringify!($name))
        }
    )+};
}
