//! Streams: lanes that can also capture.

use std::sync::{Arc, Mutex};

use super::capture::{self, Branch, Seat};
use crate::caller::Caller;
use crate::driver::abi::Handle;
use crate::driver::status::{Error, Status};
use crate::engine::{self, Lane, Mark};
use crate::os::lock;
use crate::races::{self, Actor, Marked};

pub struct Stream {
    pub lane: Arc<Lane>,
    pub seat: Arc<Seat>,
    /// Those of the legacy stream, if this one takes turns with it.
    legacy: Option<(Arc<Lane>, Arc<Actor>)>,
    pub actor: Arc<Actor>,
}

/// What an event remembers.
#[derive(Clone)]
pub enum Point {
    Queued(Queued),
    Captured(Branch),
}

/// The end of some work that has been queued.
#[derive(Clone)]
pub struct Queued {
    point: races::Point,
    marks: Vec<Mark>,
}

impl Queued {
    fn on(lane: &Arc<Lane>, actor: &Actor) -> Self {
        Self { point: races::Point::after(Marked::Stream(actor.unit())), marks: vec![lane.end()] }
    }

    pub fn in_context(context: Handle) -> Self {
        let point = races::Point::after(Marked::AllStreams);
        Self { point, marks: engine::ends(|lane| lane.context == context) }
    }

    /// Blocks this thread until it is reached.
    pub fn finish(&self) {
        engine::finish(&self.marks);
        self.point.follow();
    }

    pub fn query(&self) -> Status {
        engine::query(&self.marks).then(|| self.point.follow()).ok_or(Error::NOT_READY)
    }

    /// Waits for it within a task.
    pub async fn reached(self) {
        for mark in self.marks {
            mark.reached().await;
        }
        self.point.follow();
    }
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
        Self::new(
            legacy.context(),
            Some((Arc::clone(&legacy.lane), Arc::clone(&legacy.actor))),
            false,
        )
    }

    fn new(context: Handle, legacy: Option<(Arc<Lane>, Arc<Actor>)>, is_legacy: bool) -> Arc<Self> {
        let blocking = is_legacy || legacy.is_some();
        let seat = Arc::new(Seat { blocking, is_legacy, branch: Mutex::default() });
        Arc::new(Self { lane: Lane::new(context, blocking), seat, legacy, actor: Actor::new() })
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
        let caller = Caller::current();
        if let Some(branch) = &mut *lock(&self.seat.branch) {
            return branch.append(Arc::new(move || Box::pin(caller.owns(work.clone()()))));
        }
        self.take_turns()?;
        self.push(caller.owns(work()));
        Ok(())
    }

    fn push(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.lane.push(self.actor.task(self.lane.blocking, task));
    }

    pub fn end(&self) -> Queued {
        Queued::on(&self.lane, &self.actor)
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
        Ok(Point::Queued(self.end()))
    }

    /// Makes later work wait for `point`.
    pub fn wait_for(&self, point: Point) -> Status {
        match point {
            Point::Captured(branch) => branch.join_into(&self.seat),
            Point::Queued(queued) => {
                if let Some(branch) = &*lock(&self.seat.branch) {
                    return Err(branch.spoil(Error::STREAM_CAPTURE_ISOLATION));
                }
                self.follow(queued);
                Ok(())
            }
        }
    }

    pub fn synchronize(&self) -> Status {
        self.end_for_host()?.finish();
        Ok(())
    }

    pub fn end_for_host(&self) -> Status<Queued> {
        if let Some(branch) = &*lock(&self.seat.branch) {
            return Err(branch.spoil(Error::STREAM_CAPTURE_UNSUPPORTED));
        }
        capture::forbid_unless_relaxed()?;
        self.take_turns()?;
        Ok(self.end())
    }

    fn follow(&self, queued: Queued) {
        if races::is_on() || !queued.marks.iter().all(Mark::is_reached) {
            self.push(queued.reached());
        }
    }

    /// The legacy stream waits for its context's blocking streams, and they for it.
    fn take_turns(&self) -> Status {
        if self.seat.is_legacy {
            capture::forbid_legacy(self.context())?;
            let point = races::Point::after(Marked::BlockingStreams);
            let marks = engine::ends(|lane| {
                lane.blocking && lane.context == self.context() && !std::ptr::eq(lane, &*self.lane)
            });
            self.follow(Queued { point, marks });
        } else if let Some((lane, actor)) = &self.legacy {
            self.follow(Queued::on(lane, actor));
        }
        Ok(())
    }
}
