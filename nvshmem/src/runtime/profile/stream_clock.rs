//! Tells when a stream passed a point, on the host's clock.

use cudarc::driver::{CudaStream, result, sys};

use crate::error::Result;
use crate::runtime::driver;

/// The driver gives a difference as an `f32`, which from this many nanoseconds on is coarse.
const REACH: i64 = 500_000_000;

/// An event that keeps time.
#[derive(Debug)]
pub(super) struct Mark(usize);

impl Mark {
    /// # Safety
    /// `stream` is live, and its context is current.
    pub unsafe fn new(stream: sys::CUstream) -> Result<Self> {
        let mark = Self(result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT)? as usize);
        // SAFETY: the event is new, and the caller vouches for the stream.
        unsafe { result::event::record(mark.0 as _, stream) }?;
        Ok(mark)
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        // SAFETY: the event is this value's, and the driver keeps it until it has been passed.
        _ = unsafe { result::event::destroy(self.0 as _) };
    }
}

/// A mark whose time is known.
#[derive(Debug)]
pub(super) struct StreamClock(Mark, i64);

impl StreamClock {
    /// Sets the clock by an idle stream of the current context.
    pub fn new(stream: &CudaStream, now: impl Fn() -> i64) -> Result<Self> {
        // SAFETY: the stream is borrowed.
        let mark = unsafe { Mark::new(stream.cu_stream()) }?;
        driver::synchronize(stream)?;
        Ok(Self(mark, now()))
    }

    /// The times of two marks, once their stream has passed both.
    pub fn read(&self, marks: &[Mark; 2]) -> Option<[i64; 2]> {
        let _relaxed = driver::Relaxed::new();
        let between = |from: &Mark, to: &Mark| {
            // SAFETY: both events are live. One that has not been passed gives an error.
            let milliseconds = unsafe { result::event::elapsed(from.0 as _, to.0 as _) }.ok()?;
            Some((f64::from(milliseconds) * 1e6) as i64)
        };
        let length = between(&marks[0], &marks[1])?;
        let end = self.1 + between(&self.0, &marks[1])?;
        Some([end - length, end])
    }

    /// Offers a mark that has been read, to count from.
    pub fn follow(&mut self, mark: Mark, time: i64) {
        if time - self.1 > REACH {
            *self = Self(mark, time);
        }
    }
}
