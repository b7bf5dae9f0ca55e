//! Shows each call to a profiler, and to the trace. With neither, a call only reads one flag.

mod note;
#[cfg(feature = "nvtx")]
mod nvtx;
mod stream_clock;
mod timeline;

use std::cell::RefCell;
use std::panic::Location;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cudarc::driver::CudaStream;

pub(crate) use self::note::{Flows, Note};
use self::timeline::Begun;
pub(crate) use self::timeline::{Timeline, now};

/// Stands in for NVTX where it is not built.
#[cfg(not(feature = "nvtx"))]
mod nvtx {
    pub fn is_watched() -> bool {
        false
    }

    pub struct Range;

    impl Range {
        pub fn push(_: impl FnOnce() -> String, _: Option<u64>) -> Option<Self> {
            None
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Profiler {
    is_on: AtomicBool,
    timeline: OnceLock<Timeline>,
}

/// The user's call that a thread is in. Calls that are parts of it add to it.
struct Open {
    name: &'static str,
    /// The range of its latest note, which must end before its own.
    ranges: [Option<nvtx::Range>; 2],
    traced: Option<Begun>,
}

thread_local!(static OPEN: RefCell<Option<Open>> = const { RefCell::new(None) });

/// Ends a call when it is dropped, on the thread that began it.
#[derive(Debug)]
#[must_use]
pub(crate) struct Profiled(Option<&'static Profiler>);

impl Profiler {
    pub fn start(&self, timeline: Option<Timeline>) {
        let is_traced = timeline.is_some_and(|timeline| self.timeline.set(timeline).is_ok());
        self.is_on.store(is_traced || nvtx::is_watched(), Relaxed);
    }

    pub fn timeline(&self) -> Option<&Timeline> {
        self.timeline.get()
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Begins a call. Its work is timed on `stream`, which must outlive the result and not be captured.
    #[inline]
    #[track_caller]
    pub fn call(&'static self, name: &'static str, stream: Option<&CudaStream>) -> Profiled {
        let site = Location::caller();
        Profiled((self.is_on() && self.open(name, site, stream)).then_some(self))
    }

    /// Says what the current call is about to do.
    #[inline]
    pub fn note(&self, note: impl FnOnce() -> Note) {
        if self.is_on() {
            add(note());
        }
    }

    /// Says that the current call waits for its stream, so that it has no work of its own there.
    #[inline]
    pub fn note_host_wait(&self) {
        if self.is_on() {
            with_open(|open| open.traced.iter_mut().for_each(Begun::leave_stream));
        }
    }

    #[cold]
    fn open(
        &self,
        name: &'static str,
        site: &'static Location<'static>,
        stream: Option<&CudaStream>,
    ) -> bool {
        let begin = || Open {
            name,
            ranges: [None, nvtx::Range::push(|| name.into(), None)],
            traced: self.timeline().map(|timeline| timeline.begin(name, site, stream)),
        };
        // A thread that is ending has no locals, and its calls go unseen.
        let is_outermost = OPEN.try_with(|open| {
            let mut open = open.borrow_mut();
            open.is_none() && open.replace(begin()).is_none()
        });
        is_outermost == Ok(true)
    }

    #[cold]
    fn close(&self) {
        let open = OPEN.try_with(RefCell::take).ok().flatten();
        if let (Some(timeline), Some(begun)) = (self.timeline(), open.and_then(|it| it.traced)) {
            timeline.end(begun);
        }
    }
}

fn with_open(change: impl FnOnce(&mut Open)) {
    _ = OPEN.try_with(|open| open.borrow_mut().as_mut().map(change));
}

#[cold]
fn add(note: Note) {
    with_open(|open| {
        open.ranges[0] = None;
        open.ranges[0] = nvtx::Range::push(|| format!("{} {}", open.name, note.text), note.bytes);
        if let Some(begun) = &mut open.traced {
            begun.notes.push(note);
        }
    });
}

impl Drop for Profiled {
    #[inline]
    fn drop(&mut self) {
        if let Some(profiler) = self.0 {
            profiler.close();
        }
    }
}
