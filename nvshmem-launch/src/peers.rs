//! Ends a PE whose peer has gone, where no launcher may do it: a plain srun lets the others wait.
//!
//! The PEs are [linked](crate::links) in a tree for as long as their processes live, and tell
//! their neighbours how far they have got. A link that closes shows which jobs its PE is missing
//! from, and that news goes to every PE. It is no fault to be missing from a job that nobody starts.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::net::SendFlags;
use signal_hook::low_level::exit;

use crate::message::Message;
use crate::{Error, Phase, Result, note};

/// How long a PE that cannot go on has to report a failure of its own, which is often the same.
const TIME_TO_REPORT: Duration = Duration::from_secs(1);

/// This process, among the PEs of a [`Foreign`](crate::Foreign) launcher.
#[derive(Debug)]
pub struct Peers {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    links: Vec<Arc<Link>>,
    phase: Phase,
    /// The jobs that this PE has finished, which is the number of its present or next one.
    job: u64,
    /// The first job that some PE is known to be missing from, and why.
    absence: Option<(u64, String)>,
}

impl Peers {
    /// A PE that is starting its first job, and has no links yet.
    pub fn new(rank: usize, size: usize) -> Self {
        let state = State { links: Vec::new(), phase: Phase::Starting, job: 0, absence: None };
        Self { rank, size, state: state.into() }
    }

    /// Begins a later job, unless a PE is known to be missing from it.
    pub fn rejoin(&self) -> Result<()> {
        let mut state = self.lock();
        if let Some(why) = state.missing() {
            return Err(Error::Refused(format!("cannot start another job, since {why}")));
        }
        state.enter(Phase::Starting);
        Ok(())
    }

    /// Tells the neighbours how far this PE has got.
    pub fn enter(&self, phase: Phase) {
        self.lock().enter(phase);
    }

    /// Leaves a job that failed to start here, since this process may live on.
    pub fn withdraw(&self, why: &str) {
        let mut state = self.lock();
        state.phase = Phase::Outside;
        let job = state.job;
        state.learn(job, format!("PE {} failed to start: {why}", self.rank));
    }

    /// Watches a neighbour from now on. Both are starting their first job.
    pub(crate) fn watch(&'static self, pe: usize, link: Link) -> io::Result<()> {
        let (link, mut state) = (Arc::new(link), self.lock());
        if let Some((job, text)) = state.absence.clone() {
            let _ = Message::Absent { job, text }.send(&*link);
        }
        state.links.push(Arc::clone(&link));
        let thread = thread::Builder::new().name("nvshmem-peers".into());
        thread.spawn(move || self.listen(pe, &link)).map(drop)
    }

    fn listen(&self, pe: usize, link: &Link) {
        let (mut phase, mut job) = (Phase::Starting, 0);
        while let Some(message) = Message::receive(link) {
            match message {
                Message::Phase(next) => {
                    (phase, job) = (next, job + u64::from(next == Phase::Finished));
                }
                Message::Absent { job, text } => self.miss(job, text),
                _ => {}
            }
        }
        self.miss(job, format!("PE {pe} ended {phase}"));
    }

    fn miss(&self, job: u64, why: String) {
        let mut state = self.lock();
        if !state.learn(job, why.clone()) || !state.is_stranded() {
            return;
        }
        drop(state);
        note(format!("PE {} cannot go on, since {why}", self.rank));
        thread::sleep(TIME_TO_REPORT);
        if self.lock().is_stranded() {
            // Without the exit handlers, which would wait for the other PEs.
            exit(1);
        }
    }

    #[cfg(test)]
    pub(crate) fn misses_a_pe(&self) -> bool {
        self.lock().missing().is_some()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.job += u64::from(phase == Phase::Finished);
        self.tell(&Message::Phase(phase));
    }

    /// Notes an absence and passes it on, if it is news.
    fn learn(&mut self, job: u64, text: String) -> bool {
        let is_news = self.absence.as_ref().is_none_or(|known| job < known.0);
        if is_news {
            self.absence = Some((job, text.clone()));
            self.tell(&Message::Absent { job, text });
        }
        is_news
    }

    /// Why a PE is missing from this one's present or next job.
    fn missing(&self) -> Option<&str> {
        self.absence.as_ref().filter(|known| known.0 <= self.job).map(|known| &*known.1)
    }

    fn is_stranded(&self) -> bool {
        self.missing().is_some() && !matches!(self.phase, Phase::Outside | Phase::Finished)
    }

    /// A neighbour that has gone cannot be told anything, and its end is noticed elsewhere.
    fn tell(&self, message: &Message) {
        self.links.iter().for_each(|link| drop(message.send(&**link)));
    }
}

/// A connected socket of either kind. Writing to a closed one raises no SIGPIPE.
#[derive(Debug)]
pub(crate) struct Link(pub(crate) OwnedFd);

impl Read for &Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::read(&self.0, buffer)?)
    }
}

impl Write for &Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::net::send(&self.0, bytes, SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
