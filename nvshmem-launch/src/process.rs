//! One PE's process, as the launcher sees it.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::{self, JoinHandle};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, getsid, kill_process, kill_process_group, waitid,
};

use crate::message::Message;
use crate::relay::Pipes;
use crate::{Cause, inheritance, signals, variables};

/// Something that a PE did.
#[derive(Debug)]
pub(crate) enum Event {
    Said(Message),
    /// Always its last event.
    Ended(Cause),
}

/// Dropping this kills the process if it still runs.
#[derive(Debug)]
pub(crate) struct Process {
    /// Not reaped until the drop, so that its id cannot pass to a stranger before the last kill.
    child: Child,
    socket: Arc<UnixStream>,
    /// Readable once the process has ended.
    ended: Arc<OwnedFd>,
    watcher: Option<JoinHandle<()>>,
    /// The process that has joined the job, which a wrapper may have started.
    pub(crate) member: Option<u32>,
}

impl Process {
    /// Starts `command`, which must put itself in a process group of its own.
    pub(crate) fn start(
        pe: usize,
        mut command: Command,
        output: Pipes,
        events: &Sender<(usize, Event)>,
    ) -> io::Result<Self> {
        let ended = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let (socket, theirs) = UnixStream::pair()?;
        inheritance::pass(&mut command, variables::CHANNEL, theirs)?;
        output.connect(&mut command)?;
        let child = command.spawn()?;
        drop(command);

        let mut process =
            Self { child, socket: Arc::new(socket), ended, watcher: None, member: None };
        let watched = process.watch(pe, events);
        if watched.is_err() {
            raise(&process.ended);
        }
        watched.map(|()| process)
    }

    fn watch(&mut self, pe: usize, events: &Sender<(usize, Event)>) -> io::Result<()> {
        let (source, ended) = (Arc::clone(&self.socket), Arc::clone(&self.ended));
        let (mut from, to) = (UntilEnded { source, ended }, events.clone());
        let listener = spawn(move || {
            while let Some(message) = Message::receive(&mut from) {
                let _ = to.send((pe, Event::Said(message)));
            }
        })?;

        let (pid, ended, to) = (self.pid(), Arc::clone(&self.ended), events.clone());
        self.watcher = Some(spawn(move || {
            let how = wait_without_reaping(pid);
            raise(&ended);
            let _ = listener.join();
            let _ = to.send((pe, Event::Ended(how)));
        })?);
        Ok(())
    }

    /// A PE that has gone cannot be told anything, and its end is noticed elsewhere.
    pub(crate) fn tell(&self, message: &Message) {
        let _ = message.send(&*self.socket);
    }

    /// Passes a signal on, and says whether it did.
    ///
    /// A member that would only die of it is left to the clean-up, which is safe in mid-kernel. One
    /// that expects it gets it alone, since its wrapper may not.
    pub(crate) fn forward(&self, number: i32) -> bool {
        let Some(signal) = Signal::from_named_raw(number) else { return false };
        let member = self.member.and_then(|pid| Pid::from_raw(pid as i32));
        // Outside this session, the id is a stranger's.
        match member.filter(|&pid| getsid(Some(pid)) == Ok(self.pid())) {
            Some(pid) => signals::is_expected(pid, number) && kill_process(pid, signal).is_ok(),
            None => kill_process_group(self.pid(), signal).is_ok(),
        }
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(self.pid(), Signal::KILL);
        let _ = self.watcher.take().map(JoinHandle::join);
        let _ = self.child.wait();
    }
}

pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name("nvshmem-launch".into()).spawn(work)
}

fn raise(event: &OwnedFd) {
    let _ = rustix::io::write(event, &1_u64.to_ne_bytes());
}

fn wait_without_reaping(pid: Pid) -> Cause {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    match retry_on_intr(|| waitid(WaitId::Pid(pid), options)) {
        Ok(Some(status)) => match status.terminating_signal() {
            Some(signal) => Cause::Killed(signal),
            None => Cause::Exited(status.exit_status().unwrap_or(1) as u8),
        },
        _ => Cause::Reported {
            status: 1,
            text: "ended, and its status was lost: the launching program must neither ignore \
                   SIGCHLD nor reap children that it did not start"
                .into(),
        },
    }
}

/// Reads all that a PE wrote, and then stops, even if a stray descendant holds the other end open.
struct UntilEnded {
    source: Arc<UnixStream>,
    ended: Arc<OwnedFd>,
}

impl Read for UntilEnded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The source is looked at second: whatever was written before the end then shows.
        let mut ready =
            [PollFd::new(&self.ended, PollFlags::IN), PollFd::new(&self.source, PollFlags::IN)];
        poll(&mut ready, None)?;
        if ready[1].revents().is_empty() {
            return Ok(0);
        }
        Ok(rustix::io::read(&self.source, buffer)?)
    }
}
