//! The emulator's messages.

use std::cell::Cell;
use std::fmt::Arguments;
use std::io::{Write, stderr};
use std::sync::OnceLock;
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
pub fn say_of_job(message: Arguments) {
    // There is nowhere to report a closed stderr.
    let _ = stderr().write_all(format!("nvshmem-emu: {message}\n").as_bytes());
}

/// The same, with this process's PE in front.
pub fn say(message: Arguments) {
    match PE.load(Relaxed) {
        -1 => say_of_job(message),
        pe => say_of_job(format_args!("PE {pe}: {message}")),
    }
}

static LAST_WORDS: OnceLock<fn()> = OnceLock::new();

/// Gives a failure something to do after its message, since it runs no exit handler.
pub fn before_failing(last_words: fn()) {
    LAST_WORDS.get_or_init(|| last_words);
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
    LAST_WORDS.get().inspect(|last_words| last_words());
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
