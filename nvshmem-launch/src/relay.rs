//! Carries the PEs' output to the launcher's own, on threads that a stalled reader may block.

use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread, retry_on_intr};

use crate::lines::Lines;
use crate::process::spawn;
use crate::{Cause, Limit, Output, signals};

/// How often lines that wait are looked at.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// The threads. They end once this is [finished](Self::finish) or dropped, and all is written.
#[derive(Debug)]
pub(crate) struct Relay {
    /// Disconnected once every thread has ended.
    losses: Receiver<Cause>,
    running: Option<PipeWriter>,
}

/// Where one PE writes its standard output and, if that is another file, its standard error.
#[derive(Debug)]
pub(crate) struct Pipes(PipeWriter, Option<PipeWriter>);

impl Pipes {
    pub(crate) fn connect(self, command: &mut Command) -> io::Result<()> {
        command.stderr(self.1.map_or_else(|| self.0.try_clone(), Ok)?).stdout(self.0);
        Ok(())
    }
}

impl Relay {
    pub(crate) fn start(output: &Output, pes: usize) -> io::Result<(Self, Vec<Pipes>)> {
        // The program's own unfinished line comes first. If it cannot, neither can the PEs'.
        let _ = io::stdout().flush();
        let ((over, running), (lost, losses)) = (io::pipe()?, mpsc::channel());
        let carrier = Carrier { output: output.clone(), over: Arc::new(over), lost };
        let outs = carrier.clone().start(pes, "output", io::stdout())?;
        // What goes to one file takes one pipe, which keeps its order.
        let is_one_file = matches!(output, Output::Collected(_))
            || identity(io::stdout().as_fd()) == identity(io::stderr().as_fd());
        let errors =
            if is_one_file { Vec::new() } else { carrier.start(pes, "error", io::stderr())? };
        let mut errors = errors.into_iter();
        let pipes = outs.into_iter().map(|out| Pipes(out, errors.next())).collect();
        Ok((Self { losses, running: Some(running) }, pipes))
    }

    /// Says that the PEs have ended, though a stray descendant may hold a pipe open.
    pub(crate) fn finish(&mut self) {
        self.running = None;
    }

    /// Waits to hear of output that could not be written, or that no thread is left.
    pub(crate) fn next_loss(&self, limit: Duration) -> Result<Cause, RecvTimeoutError> {
        self.losses.recv_timeout(limit)
    }
}

fn identity(file: BorrowedFd<'_>) -> Option<(u64, u64)> {
    rustix::fs::fstat(file).ok().map(|status| (status.st_dev, status.st_ino))
}

#[derive(Clone)]
struct Carrier {
    output: Output,
    /// Closes when the PEs have ended.
    over: Arc<PipeReader>,
    lost: Sender<Cause>,
}

impl Carrier {
    /// Starts the thread for one stream, and returns a pipe to it for each PE.
    fn start(
        self,
        pes: usize,
        stream: &'static str,
        to: impl AsFd + Send + 'static,
    ) -> io::Result<Vec<PipeWriter>> {
        let pipes = (0..pes).map(|_| io::pipe().map(|(from, to)| (Some(from), to)));
        let (mut from, writers): (Vec<_>, _) = pipes.collect::<io::Result<_>>()?;
        spawn(move || {
            signals::make_writes_fail_quietly();
            // The pipes stay open until this is known, or a PE would get the blame.
            if let Err(error) = self.carry(&mut from, to.as_fd()) {
                let is_unread = error.kind() == io::ErrorKind::BrokenPipe;
                let status = if is_unread { 128 | libc::SIGPIPE as u8 } else { 1 };
                let limit = Limit::after_a_sentence(Limit::behind(&error));
                let text = format!("could not write its standard {stream}: {error}{limit}");
                let _ = self.lost.send(Cause::Reported { status, text });
            }
        })?;
        Ok(writers)
    }

    fn carry(&self, from: &mut [Option<PipeReader>], to: BorrowedFd<'_>) -> io::Result<()> {
        let is_tagged = matches!(self.output, Output::Tagged);
        let mut lines = Lines::new(from.len(), is_tagged, to.is_terminal());
        let mut buffer = Vec::new();
        while from.iter().any(Option::is_some) {
            let (ready, is_over) = self.wait(from, &lines)?;
            for pe in ready {
                let Some(mut pipe) = from[pe].as_ref() else { continue };
                buffer.resize(ioctl_fionread(pipe)? as usize, 0);
                pipe.read_exact(&mut buffer)?;
                match &self.output {
                    Output::Collected(transcript) => transcript.push(pe, &buffer),
                    Output::Plain | Output::Tagged => lines.push(pe, &buffer),
                }
                // A pipe that is ready with nothing in it has closed.
                if buffer.is_empty() || is_over {
                    from[pe] = None;
                    lines.close(pe);
                }
            }
            write_all(to, &lines.take(Instant::now()))?;
        }
        Ok(())
    }

    /// Waits for the PEs that have written or closed. Once the job is over, that is all of them.
    fn wait(&self, from: &[Option<PipeReader>], lines: &Lines) -> io::Result<(Vec<usize>, bool)> {
        let open = from.iter().enumerate().filter_map(|(pe, pipe)| Some((pe, pipe.as_ref()?)));
        let (pes, mut pipes): (Vec<_>, Vec<_>) = (open.filter(|&(pe, _)| lines.has_room(pe)))
            .map(|(pe, pipe)| (pe, PollFd::new(pipe, PollFlags::IN)))
            .unzip();
        pipes.push(PollFd::new(&self.over, PollFlags::IN));
        retry_on_intr(|| poll(&mut pipes, lines.is_waiting().then_some(&TICK)))?;
        if !pipes[pes.len()].revents().is_empty() {
            return Ok(((0..from.len()).collect(), true));
        }
        let ready = pes.into_iter().zip(pipes).filter(|(_, pipe)| !pipe.revents().is_empty());
        Ok((ready.map(|(pe, _)| pe).collect(), false))
    }
}

/// Not through `std`, whose lock a blocked write would hold, and which gives up on a file that some
/// other program has made non-blocking.
fn write_all(to: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR | Errno::AGAIN) => {
                retry_on_intr(|| poll(&mut [PollFd::new(&to, PollFlags::OUT)], None))?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
