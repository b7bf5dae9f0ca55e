//! Tells when a stream passed a point, on the host's clock.

use cudarc::driver::{CudaStream, result};

use crate::error::Result;
use crate::runtime::driver::{self, Mark};

/// The driver gives a difference as an `f32`, which from this many nanoseconds on is coarse.
const REACH: i64 = 500_000_000;

/// A mark whose time is known.
#[derive(Debug)]
pub(super) struct StreamClock(Mark, i64);

impl StreamClock {
    /// Sets the clock by an idle stream of the current context.
    pub fn new(stream: &CudaStream, now: impl Fn() -> i64) -> Result<Self> {
        // SAFETY: the stream is borrowed.
        let mark = unsafe { Mark::new(stream.cu_stream(), true) }?;
        driver::synchronize(stream)?;
        Ok(Self(mark, now()))
    }

    /// The times of two marks, once their stream has passed both.
    pub fn read(&self, marks: &[Mark; 2]) -> Option<[i64; 2]> {
        let _relaxed = driver::Relaxed::new();
        let between = |from: &Mark, to: &Mark| {
            // SAFETY: both events are live. One that has not been passed gives an error.
            let milliseconds = unsafe { result::event::elapsed(from.raw(), to.raw()) }.ok()?;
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
