//! How the processes of another launcher start a job on one node: each tells rank 0 its GPU, and
//! gets back the library's defaults and the unique id.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use crate::error::Context;
use crate::gpus::Uuid;
use crate::reservation::private_address;
use crate::{Defaults, Driver, Result, Target};

/// The other ranks of a [`Meeting::Local`](crate::Meeting::Local), waiting for rank 0's unique id.
#[derive(Debug)]
pub struct Gathering {
    others: Vec<UnixStream>,
    /// What suits the GPUs that the ranks have taken.
    pub defaults: Defaults,
}

impl Gathering {
    /// On rank 0, which has taken the visible GPU of that number, waits for the others.
    pub fn host(job: &str, size: usize, gpu: usize, limit: Duration) -> Result<Self> {
        let driver = Driver::load()?;
        let visible = (0..driver.gpus()?).map(|gpu| driver.uuid(gpu));
        let visible = visible.collect::<Result<Vec<_>>>()?;
        let (others, mut gpus) = gather(job, size, limit)?;
        gpus.push(visible[gpu]);

        // The launcher may have hidden another rank's GPU, of which nothing is then known.
        let number = |gpu| visible.iter().position(|visible| *visible == gpu);
        let defaults = Defaults::for_one_node(&gpus, |&from, &to| {
            let pair = number(from).zip(number(to));
            Target::is_emulated() || pair.is_some_and(|(from, to)| driver.is_coherent(from, to))
        });
        Ok(Self { others, defaults })
    }

    /// Hands the id to every other rank, and to no other user.
    pub fn send_id(self, id: &[u8]) -> Result<()> {
        let Defaults { no_network, no_multicast } = self.defaults;
        let answer = [&[no_network.into(), no_multicast.into()], id].concat();
        let sent = self.others.iter().try_for_each(|mut other| other.write_all(&answer));
        sent.cannot("pass the unique id to the other PEs")
    }

    /// On the other ranks, fetches the defaults and the id.
    pub fn attend(job: &str, gpu: usize, limit: Duration) -> Result<(Defaults, Vec<u8>)> {
        attend(job, Driver::load()?.uuid(gpu)?, limit)
    }
}

fn gather(job: &str, size: usize, limit: Duration) -> Result<(Vec<UnixStream>, Vec<Uuid>)> {
    let action = "meet the other PEs";
    let (listener, started) = (listen(&address(job, "id")?).cannot(action)?, Instant::now());
    let next = |_| {
        let mut other = retry(started, limit, || ours(listener.accept()?.0))?;
        let mut gpu = Uuid::default();
        other.read_exact(&mut gpu).map(|()| (other, gpu))
    };
    (1..size).map(next).collect::<io::Result<_>>().cannot(action)
}

fn attend(job: &str, gpu: Uuid, limit: Duration) -> Result<(Defaults, Vec<u8>)> {
    let (mut flags, mut id) = ([0; 2], Vec::new());
    connect(&address(job, "id")?, limit)
        .and_then(|mut root| {
            root.write_all(&gpu)?;
            root.read_exact(&mut flags).map_err(|_| io::Error::other("it has given up"))?;
            root.read_to_end(&mut id)
        })
        .cannot("get the unique id from PE 0")?;
    Ok((Defaults { no_network: flags[0] != 0, no_multicast: flags[1] != 0 }, id))
}

pub(crate) fn address(job: &str, purpose: &str) -> Result<SocketAddr> {
    let mut hasher = DefaultHasher::new();
    job.hash(&mut hasher);
    private_address(&format!("job/{:x}/{purpose}", hasher.finish()))
}

/// A listener to [`retry`] on.
pub(crate) fn listen(address: &SocketAddr) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(address)?;
    listener.set_nonblocking(true).map(|()| listener)
}

pub(crate) fn connect(address: &SocketAddr, limit: Duration) -> io::Result<UnixStream> {
    retry(Instant::now(), limit, || ours(UnixStream::connect_addr(address)?))
}

/// An abstract socket has no permissions, so each end checks who the other is.
pub(crate) fn ours(peer: UnixStream) -> io::Result<UnixStream> {
    if socket_peercred(&peer)?.uid == geteuid() {
        Ok(peer)
    } else {
        Err(io::ErrorKind::ConnectionRefused.into())
    }
}

/// Repeats `attempt` for as long as the other side is not there.
pub(crate) fn retry<T>(
    started: Instant,
    limit: Duration,
    attempt: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    use io::ErrorKind::{ConnectionRefused, TimedOut, WouldBlock};
    loop {
        match attempt() {
            Err(error) if matches!(error.kind(), ConnectionRefused | WouldBlock) => {}
            result => return result,
        }
        if started.elapsed() > limit {
            return Err(io::Error::new(TimedOut, format!("no answer within {limit:?}")));
        }
        thread::sleep(Duration::from_millis(5));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(60);
    const DEFAULTS: Defaults = Defaults { no_network: false, no_multicast: true };

    /// Returns the other ranks' GPUs.
    fn host(job: &str, size: usize) -> Vec<Uuid> {
        let (others, gpus) = gather(job, size, LIMIT).unwrap();
        Gathering { others, defaults: DEFAULTS }.send_id(b"secret").unwrap();
        gpus
    }

    #[test]
    #[ignore = "needs root, to act as a second user"]
    fn another_user_is_refused_the_id() {
        let job = format!("guard {}", std::process::id());
        let address = address(&job, "id").unwrap();
        let as_nobody = || {
            let nobody = rustix::process::Uid::from_raw(65_534);
            rustix::thread::set_thread_uid(nobody).unwrap();
            let connect = || UnixStream::connect_addr(&address);
            io::read_to_string(retry(Instant::now(), LIMIT, connect).unwrap()).unwrap()
        };
        thread::scope(|scope| {
            scope.spawn(|| host(&job, 2));
            let heard = scope.spawn(as_nobody).join();
            assert_eq!(attend(&job, [1; 16], LIMIT).unwrap().1, b"secret");
            assert_eq!(heard.unwrap(), "");
        });
    }

    #[test]
    fn the_answer_reaches_every_rank_and_an_absent_one_is_an_error() {
        let job = &format!("test {}", std::process::id());
        let mut gpus = thread::scope(|scope| {
            for gpu in [[1; 16], [2; 16]] {
                let expected = (DEFAULTS, b"secret".to_vec());
                scope.spawn(move || assert_eq!(attend(job, gpu, LIMIT).unwrap(), expected));
            }
            host(job, 3)
        });
        gpus.sort();
        assert_eq!(gpus, [[1; 16], [2; 16]]);
        assert!(gather(job, 3, Duration::ZERO).unwrap_err().to_string().contains("no answer"));
    }
}
