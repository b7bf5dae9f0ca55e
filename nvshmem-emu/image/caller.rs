//! The user's line on whose behalf a thread calls the driver or the library.
//!
//! The safe crate tells it through a hook. Calls that go round that crate, such as cudarc's, are
//! known only by the latest line that did not.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::future::poll_fn;
use std::hash::Hash;
use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::races::allocation;

/// What a call of the safe crate promises, where the C calls that it makes do not show that. The
/// crate's `emulator.rs` has the same list.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
#[allow(dead_code, reason = "the safe crate makes the values")]
pub enum Promise {
    AsInC,
    /// Its transfer is complete only after a quiet.
    PutLater,
    PutAndSignalLater,
    GetLater,
    /// Its quiet is only a fence.
    Orders,
    /// It completes earlier transfers, with or without a quiet.
    Completes,
    /// Its copy reads 64-bit words that peers may be setting, and synchronises with them.
    Watches,
    /// The same, for words that start at 0 and never have a value twice.
    WatchesNews,
    /// Its accesses only look into a wait that takes long, and any value will do.
    Peeks,
    /// The user makes the C calls, so their own promises count.
    Lends,
}

/// A call of the safe crate, as that crate lays it out.
#[repr(C)]
pub struct Announcement {
    call: (*const u8, usize),
    file: (*const u8, usize),
    line: u32,
    promise: Promise,
    /// The size of the elements that it allocates from the heap, or 0.
    element: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Caller {
    /// The safe crate's call, if the thread is in one.
    pub call: Option<&'static str>,
    /// Empty before the thread's first such call.
    pub file: &'static str,
    pub line: u32,
    pub promise: Promise,
    pub element: u32,
    /// Tells this call from the others, and is neither 0 nor over 2 to the 31.
    pub number: u32,
}

thread_local!(static CURRENT: Cell<Caller> = const { Cell::new(Caller::NONE) });

impl Caller {
    const NONE: Self =
        Self { call: None, file: "", line: 0, promise: Promise::AsInC, element: 0, number: 1 };

    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Makes a task count as this caller's, whichever thread runs it.
    pub async fn owns(self, task: impl Future<Output = ()>) {
        let mut task = pin!(task);
        poll_fn(|context| {
            let outer = CURRENT.replace(self);
            let outcome = task.as_mut().poll(context);
            CURRENT.set(outer);
            outcome
        })
        .await;
    }

    /// Equal for callers that read the same.
    pub fn key(&self) -> impl Hash + use<> {
        (self.call.map(str::as_ptr), self.file.as_ptr(), self.line)
    }

    /// Such as ` at src/main.rs:7`, or nothing.
    pub fn whereabouts(&self) -> impl Display {
        struct Whereabouts(Caller);
        impl Display for Whereabouts {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                match self.0 {
                    Caller { file: "", .. } => Ok(()),
                    Caller { call: Some(_), file, line, .. } => write!(f, " at {file}:{line}"),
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
    static CALLS: AtomicU32 = AtomicU32::new(0);
    // SAFETY: the safe crate passes the parts of static strings.
    let text =
        |(start, len)| unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(start, len)) };
    let Caller { call: outer, file, line, .. } = CURRENT.get();
    CURRENT.set(match call {
        Some(&Announcement { call, file, line, promise, element }) => {
            let number = 1 + CALLS.fetch_add(1, Relaxed) % (1 << 30);
            Caller { call: Some(text(call)), file: text(file), line, promise, element, number }
        }
        None => Caller { file, line, ..Caller::NONE },
    });
    match call {
        Some(call) if call.element != 0 && outer.is_none() => allocation::begin(),
        Some(_) => {}
        None => allocation::end(),
    }
}
