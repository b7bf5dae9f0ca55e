//! The user's line on whose behalf a thread calls the driver or the library.
//!
//! The safe crate tells it through a hook. Calls that go round that crate, such as cudarc's, are
//! known only by the latest line that did not.

use std::cell::Cell;
use std::fmt::{self, Display};

/// A call of the safe crate, as that crate lays it out.
#[repr(C)]
pub struct Announcement {
    call: (*const u8, usize),
    file: (*const u8, usize),
    line: u32,
}

#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Caller {
    /// The safe crate's call, if the thread is in one.
    pub call: Option<&'static str>,
    /// Empty before the thread's first such call.
    pub file: &'static str,
    pub line: u32,
}

thread_local!(static CURRENT: Cell<Caller> = const { Cell::new(Caller { call: None, file: "", line: 0 }) });

impl Caller {
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Such as ` at src/main.rs:7`, or nothing.
    pub fn whereabouts(&self) -> impl Display {
        struct Whereabouts(Caller);
        impl Display for Whereabouts {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                match self.0 {
                    Caller { file: "", .. } => Ok(()),
                    Caller { call: Some(_), file, line } => write!(f, " at {file}:{line}"),
                    Caller { file, line, .. } => write!(f, " after {file}:{line}"),
                }
            }
        }
        Whereabouts(*self)
    }
}

/// A thread enters a call of the safe crate or, with null, leaves it.
#[unsafe(no_mangle)]
extern "C" fn nvshmem_rs_emulator_caller(call: Option<&Announcement>) {
    // SAFETY: the safe crate passes the parts of static strings.
    let text =
        |(start, len)| unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(start, len)) };
    CURRENT.set(match call {
        Some(new) => Caller { call: Some(text(new.call)), file: text(new.file), line: new.line },
        None => Caller { call: None, ..CURRENT.get() },
    });
}
