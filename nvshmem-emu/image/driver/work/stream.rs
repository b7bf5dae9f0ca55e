//! Streams: lanes that can also capture.

use std::sync::{Arc, Mutex};

use super::capture::{self, Branch, Seat};
use crate::driver::abi::Handle;
use crate::driver::status::{Error, Status};
use crate::engine::{self, Lane, Mark};
use crate::os::lock;

pub struct Stream {
    pub lane: Arc<Lane>,
    pub seat: Arc<Seat>,
    /// That of the legacy stream, if this one takes turns with it.
    legacy: Option<Arc<Lane>>,
}

/// What an event remembers.
#[derive(Clone)]
pub enum Point {
    Queued(Vec<Mark>),
    Captured(Branch),
}

impl Stream {
    /// One that takes no turns with the legacy stream.
    pub fn apart(context: Handle) -> Arc<Self> {
        Self::new(context, None, false)
    }

    pub fn legacy(context: Handle) -> Arc<Self> {
        Self::new(context, None, true)
    }

    /// One that takes turns with `legacy`.
    pub fn blocking(legacy: &Self) -> Arc<Self> {
        Self::new(legacy.context(), Some(Arc::clone(&legacy.lane)), false)
    }

    fn new(context: Handle, legacy: Option<Arc<Lane>>, is_legacy: bool) -> Arc<Self> {
        let blocking = is_legacy || legacy.is_some();
        let seat = Arc::new(Seat { blocking, is_legacy, branch: Mutex::default() });
        Arc::new(Self { lane: Lane::new(context, blocking), seat, legacy })
    }

    pub fn context(&self) -> Handle {
        self.lane.context
    }

    pub fn is_capturing(&self) -> bool {
        lock(&self.seat.branch).is_some()
    }

    /// Queues the task that `work` makes, or captures `work` to make one for each launch.
    pub fn submit<F: Future<Output = ()> + Send + 'static>(
        &self,
        work: impl FnOnce() -> F + Clone + Send + Sync + 'static,
    ) -> Status {
        if let Some(branch) = &mut *lock(&self.seat.branch) {
            return branch.append(Arc::new(move || Box::pin(work.clone()())));
        }
        self.take_turns()?;
        self.lane.push(work());
        Ok(())
    }

    /// Submits work that never waits.
    pub fn run(&self, work: impl FnOnce() + Clone + Send + Sync + 'static) -> Status {
        self.submit(move || async move { work() })
    }

    /// The point after all that has been submitted.
    pub fn point(&self) -> Status<Point> {
        if let Some(branch) = &*lock(&self.seat.branch) {
            branch.check()?;
            return Ok(Point::Captured(branch.clone()));
        }
        self.take_turns()?;
        Ok(Point::Queued(vec![self.lane.end()]))
    }

    /// Makes later work wait for `point`.
    pub fn wait_for(&self, point: Point) -> Status {
        match point {
            Point::Captured(branch) => branch.join_into(&self.seat),
            Point::Queued(marks) => {
                if let Some(branch) = &*lock(&self.seat.branch) {
                    return Err(branch.spoil(Error::STREAM_CAPTURE_ISOLATION));
                }
                self.follow(marks);
                Ok(())
            }
        }
    }

    pub fn synchronize(&self) -> Status {
        engine::finish(&[self.end_for_host()?]);
        Ok(())
    }

    pub fn end_for_host(&self) -> Status<Mark> {
        if let Some(branch) = &*lock(&self.seat.branch) {
            return Err(branch.spoil(Error::STREAM_CAPTURE_UNSUPPORTED));
        }
        capture::forbid_unless_relaxed()?;
        self.take_turns()?;
        Ok(self.lane.end())
    }

    fn follow(&self, marks: Vec<Mark>) {
        for mark in marks.into_iter().filter(|mark| !mark.is_reached()) {
            self.lane.push(mark.reached());
        }
    }

    /// The legacy stream waits for its context's blocking streams, and they for it.
    fn take_turns(&self) -> Status {
        if self.seat.is_legacy {
            capture::forbid_legacy(self.context())?;
            self.follow(engine::ends(|lane| {
                lane.blocking && lane.context == self.context() && !std::ptr::eq(lane, &*self.lane)
            }));
        } else if let Some(legacy) = &self.legacy {
            self.follow(vec![legacy.end()]);
        }
        Ok(())
    }
}
