//! Watches the PEs until the job ends, and sees the last of their output out.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::cleanup::Cleanup;
use crate::message::Message;
use crate::process::{Event, Process};
use crate::progress::Progress;
use crate::relay::Relay;
use crate::signals::Catcher;
use crate::{Cause, Failure, Launch, Reservation};

/// How often the deadline and the signals are looked at.
const TICK: Duration = Duration::from_millis(50);
/// How long the PEs of a failed job have to say where they are.
const TIME_TO_ANSWER: Duration = Duration::from_millis(500);
/// How long the output of a job that was told to stop may wait for its reader.
const TIME_TO_READ: Duration = Duration::from_secs(1);
/// Signals this close together are one: `timeout` sends it to a process and also to its group.
const ECHO: Duration = Duration::from_millis(500);

/// A job under way. Dropping it ends the job: the clean-up goes first, since it knows how to stop a
/// client of MPS safely.
pub(crate) struct Running {
    pub cleanup: Cleanup,
    pub pes: Vec<Process>,
    pub events: Receiver<(usize, Event)>,
    /// PE 0's unique id, until the others may have it.
    pub id: Option<Message>,
    pub start: Start,
}

/// When the PEs may start the library.
pub(crate) enum Start {
    Free,
    /// One job at a time. On a GPU shared without MPS, the library meets in a segment whose name
    /// is the same for every job.
    OneAtATime(Option<Reservation>),
}

impl Running {
    fn handle(&mut self, event: Option<(usize, Event)>, progress: &mut Progress) {
        match event {
            Some((pe, Event::Said(Message::Process(pid)))) => {
                self.pes[pe].member = Some(pid);
                self.cleanup.add_process(pid);
            }
            Some((_, Event::Said(id @ Message::Id(_)))) => self.id = Some(id),
            Some((pe, Event::Said(message))) => progress.heard(pe, message),
            Some((pe, Event::Ended(how))) => progress.ended(pe, how),
            None => {}
        }
        if let Start::OneAtATime(reservation) = &mut self.start {
            if progress.all_started() {
                *reservation = None;
            } else if reservation.is_none() && self.id.is_some() && progress.all_joined() {
                *reservation = Reservation::try_take("start-without-mps");
            }
        }
        if let Some(id) = self.id.take_if(|_| !matches!(self.start, Start::OneAtATime(None))) {
            self.pes[1..].iter().for_each(|pe| pe.tell(&id));
        }
    }
}

pub(crate) struct Supervisor {
    progress: Progress,
    relay: Relay,
    started: Instant,
    timeout: Option<Duration>,
    grace: Duration,
    catcher: Option<Catcher>,
    /// The first signal, and when it came.
    signal: Option<(i32, Instant)>,
}

impl Supervisor {
    pub(crate) fn new(
        launch: &Launch,
        grace: Duration,
        relay: Relay,
        catcher: Option<Catcher>,
    ) -> Self {
        let (progress, timeout) = (Progress::new(launch.pes, launch.must_join), launch.timeout);
        Self { progress, relay, started: Instant::now(), timeout, grace, catcher, signal: None }
    }

    /// Returns once the job is over.
    pub(crate) fn run(mut self, mut job: Running, seed: Option<u64>) -> Option<Failure> {
        while !self.progress.all_ended() && !self.progress.has_failed() {
            match (self.overdue(), self.signal) {
                (Some(cause), _) => self.progress.fault(None, cause),
                (None, Some((signal, _))) => self.forward(signal, &mut job),
                (None, None) => _ = self.listen(&mut job),
            }
        }

        job.pes.iter().for_each(|pe| pe.tell(&Message::Where));
        let asked = Instant::now();
        // A PE that has only just joined is yet to be heard of, and the clean-up must know it.
        let mut may_hear_more = !self.progress.all_ended();
        while (may_hear_more || !self.progress.all_answered() || self.progress.any_winding_up())
            && asked.elapsed() < TIME_TO_ANSWER
        {
            may_hear_more = self.listen(&mut job);
        }
        drop(job);
        let output_is_stuck = !self.deliver();
        self.progress.failure(seed).map(|failure| Failure { output_is_stuck, ..failure })
    }

    /// Deals with the next event, if one comes within a tick, and says whether one did.
    fn listen(&mut self, job: &mut Running) -> bool {
        let event = job.events.recv_timeout(TICK).ok();
        // First, since the event may be that of a PE whose pipe closed for this reason.
        if let Ok(loss) = self.relay.next_loss(Duration::ZERO) {
            self.progress.fault(None, loss);
        }
        let has_come = event.is_some();
        job.handle(event, &mut self.progress);
        has_come
    }

    /// Why the job may take no longer, if so. A second signal ends the grace period.
    fn overdue(&mut self) -> Option<Cause> {
        if let Some(signal) = self.catcher.as_mut().and_then(Catcher::next)
            && self.signal.get_or_insert((signal, Instant::now())).1.elapsed() > ECHO
        {
            self.grace = Duration::ZERO;
        }
        match (self.signal, self.timeout) {
            (Some((signal, at)), _) if at.elapsed() >= self.grace => {
                Some(Cause::Interrupted(signal))
            }
            (_, Some(limit)) if self.started.elapsed() > limit => Some(Cause::TimedOut(limit)),
            _ => None,
        }
    }

    /// Passes a signal on, and lets the PEs that got it finish, even if others fail meanwhile.
    fn forward(&mut self, signal: i32, job: &mut Running) {
        let told = Vec::from_iter((0..job.pes.len()).filter(|&pe| job.pes[pe].forward(signal)));
        let is_busy = |progress: &Progress| {
            told.iter().any(|&pe| progress.is_active(pe))
                || !(told.is_empty() || progress.has_failed() || progress.all_ended())
        };
        while is_busy(&self.progress) && self.overdue().is_none() {
            self.listen(job);
        }
        if self.progress.has_failed() || !self.progress.all_ended() {
            self.progress.blame(Cause::Interrupted(signal));
        }
    }

    /// Waits until the output is written or lost. Returns `false` if it had to leave some unread.
    fn deliver(&mut self) -> bool {
        self.relay.finish();
        let mut overdue_since = None;
        loop {
            match self.relay.next_loss(TICK) {
                Ok(loss) => self.progress.fault(None, loss),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return true,
            }
            if self.progress.has_failed() {
                self.grace = Duration::ZERO;
            }
            if let Some(cause) = self.overdue()
                && overdue_since.get_or_insert_with(Instant::now).elapsed() > TIME_TO_READ
            {
                self.progress.fault(None, cause);
                return false;
            }
        }
    }
}
