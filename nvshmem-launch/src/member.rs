//! A PE's end of its socket to the launcher.

use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{process, thread};

use rustix::io::{FdFlags, fcntl_setfd};
use signal_hook::low_level::exit;

use crate::error::Context;
use crate::message::Message;
use crate::{Error, Phase, Result, inheritance, variables};

/// How long a PE waits to be stopped in good order before it ends itself.
const TIME_TO_BE_STOPPED: Duration = Duration::from_secs(4);

static CONNECTED: Mutex<Option<Arc<Member>>> = Mutex::new(None);

/// This process, as a PE of a [`Launch`](crate::Launch).
#[derive(Debug)]
pub struct Member {
    /// This PE's number.
    pub rank: usize,
    /// The number of PEs.
    pub size: usize,
    socket: Mutex<UnixStream>,
    ids: Mutex<Receiver<Vec<u8>>>,
}

impl Member {
    /// This process's number and the job's size, if a `Launch` started it or an ancestor of it.
    pub fn place() -> Result<Option<(usize, usize)>> {
        if variables::text(variables::CHANNEL).is_none() {
            return Ok(None);
        }
        match (variables::number(variables::RANK)?, variables::number(variables::SIZE)?) {
            (Some(rank), Some(size)) if rank < size => Ok(Some((rank, size))),
            _ => Err(not_a_pe()),
        }
    }

    /// Takes over the inherited socket, on the first call.
    ///
    /// From then on `call` is asked, from another thread, which call this PE is in whenever the
    /// launcher wants to know, and the process does not outlive the launcher.
    pub fn connect(call: fn() -> Option<String>) -> Result<Arc<Self>> {
        let mut connected = CONNECTED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(member) = &*connected {
            return Ok(Arc::clone(member));
        }
        let (rank, size) = Self::place()?.ok_or_else(not_a_pe)?;
        let fd = inheritance::find(variables::CHANNEL).ok_or_else(not_a_pe)?;
        // SAFETY: the descriptor is open and is the launcher's socket, which nothing else in this
        // process knows of. `CONNECTED` lets it have one owner, and a failure below closes it.
        let socket = unsafe { UnixStream::from_raw_fd(fd) };
        fcntl_setfd(&socket, FdFlags::CLOEXEC).cannot("take over the launcher's socket")?;
        let incoming = socket.try_clone().cannot("take over the launcher's socket")?;

        let (sender, ids) = mpsc::channel();
        let member = Arc::new(Self { rank, size, socket: socket.into(), ids: ids.into() });
        member.send(&Message::Process(process::id()));
        let listener = Arc::clone(&member);
        thread::Builder::new()
            .name("nvshmem-member".into())
            .spawn(move || listener.listen(&incoming, &sender, call))
            .cannot("start a thread")?;
        Ok(Arc::clone(connected.insert(member)))
    }

    /// What [`connect`](Self::connect) returned, if it has been called.
    pub fn connected() -> Option<Arc<Self>> {
        CONNECTED.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn listen(&self, socket: &UnixStream, ids: &Sender<Vec<u8>>, call: fn() -> Option<String>) {
        while let Some(message) = Message::receive(socket) {
            match message {
                Message::Id(id) => drop(ids.send(id)),
                Message::Where => self.send(&Message::In(call().unwrap_or_default())),
                _ => {}
            }
        }
        // The launcher is dead. Its clean-up process stops this process, unless that is dead too.
        thread::sleep(TIME_TO_BE_STOPPED);
        exit(1);
    }

    /// Tells the launcher how far this PE has got.
    pub fn enter(&self, phase: Phase) {
        self.send(&Message::Phase(phase));
    }

    /// On PE 0, passes the unique id to the others.
    pub fn send_id(&self, id: &[u8]) {
        self.send(&Message::Id(id.to_vec()));
    }

    /// On the others, waits for it. If PE 0 fails instead, the launcher ends the wait.
    pub fn receive_id(&self) -> Vec<u8> {
        let ids = self.ids.lock().unwrap_or_else(PoisonError::into_inner);
        ids.recv().expect("the listener ends only with the process")
    }

    /// Tells the launcher that this PE has failed, so that it stops the job.
    ///
    /// `text` is the rest of a sentence that starts with "PE 2".
    pub fn report(&self, status: u8, text: String) {
        self.send(&Message::Failed { status, text });
    }

    /// Reports a failure, and waits for the launcher to stop this process.
    ///
    /// Exiting at once could take an MPS server down, if a kernel of this PE is waiting for a peer.
    pub fn fail(&self, status: u8, text: String) -> ! {
        self.report(status, text);
        thread::sleep(TIME_TO_BE_STOPPED);
        exit(status.into())
    }

    fn send(&self, message: &Message) {
        // If the launcher is dead, `listen` deals with it.
        let _ = message.send(&*self.socket.lock().unwrap_or_else(PoisonError::into_inner));
    }
}

fn not_a_pe() -> Error {
    Error::Refused(format!(
        "this process is inside a job of the nvshmem launcher, but lacks the descriptor that {} \
         names. A PE cannot start a job of its own, and a wrapper between the launcher and the \
         program must leave descriptors open",
        variables::CHANNEL
    ))
}
