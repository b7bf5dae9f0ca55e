//! Links the [`Peers`] in a tree: through local sockets before the library starts, or else through
//! TCP once it can carry their addresses.
//!
//! A child calls its parent and gives the parent's token and its own rank, and the parent answers
//! with one byte. A PE listens only until its children have called.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout};

use crate::error::Context;
use crate::meeting::{self, retry};
use crate::peers::Link;
use crate::{Peers, Result, failure};

/// The most children of one PE. Each takes a descriptor and a thread.
const FAN_OUT: usize = 32;
/// How long PEs that have just left a collective call wait for each other's connections.
const TIME_TO_CONNECT: Duration = Duration::from_secs(10);
/// How long a caller has to say who it is.
const TIME_TO_GREET: Duration = Duration::from_secs(1);

type Token = [u8; 16];
/// A PE's IP address, token and port, which is 0 if it does not listen.
type Contact = [[u8; 16]; 3];

impl Peers {
    /// Links the PEs of a [`Meeting::Local`](crate::Meeting::Local), waiting for those that are late.
    pub fn link_locally(&'static self, job: &str, limit: Duration) -> Result<()> {
        let address = |pe: usize| meeting::address(job, &pe.to_string());
        let listener = meeting::listen(&address(self.rank)?).cannot("listen for the other PEs")?;
        let parent = self.parent().map(address).transpose()?;
        let call = parent.map(|parent| meeting::connect(&parent, limit).map(OwnedFd::from));
        // Each end knows the other's user, so there is no need of a token.
        let accept = move || meeting::ours(listener.accept()?.0).map(OwnedFd::from);
        self.link(
            call.map(|call| (call, Token::default())),
            Some((accept, Token::default())),
            limit,
        )
    }

    /// Links the PEs of a running job, or warns that it cannot. This PE may listen at `address`.
    ///
    /// Every PE calls `all_gather` once, and only its error is returned.
    pub fn link_over_tcp<E>(
        &'static self,
        address: Result<SocketAddr>,
        all_gather: impl FnOnce(Contact) -> Result<Vec<Contact>, E>,
    ) -> Result<(), E> {
        let warn = |error| {
            crate::warn(format!(
                "PE {} may not notice if another PE dies: {error}. Have the launcher stop the job \
                 instead, as `srun --kill-on-bad-exit` does",
                self.rank
            ));
        };
        let own = address.as_ref().ok().copied();
        let listening = (!self.children().is_empty())
            .then(|| listen(address?).cannot("listen for the other PEs"))
            .and_then(|listening| listening.map_err(warn).ok());
        let contacts = all_gather(listening.as_ref().map_or_else(Contact::default, |open| open.1))?;

        // A parent that does not listen has warned already.
        let call = self.parent().and_then(|parent| {
            let [ip, token, port] = contacts[parent];
            let ip = Ipv6Addr::from(ip).to_canonical();
            let mut to = own.unwrap_or((ip, 0).into());
            // What stays is the scope, without which a link-local address leads nowhere.
            to.set_ip(ip);
            to.set_port(u128::from_le_bytes(port) as u16);
            let connect =
                || TcpStream::connect_timeout(&to, TIME_TO_CONNECT).and_then(without_delay);
            (to.port() != 0).then(|| (connect(), token))
        });
        let accept = listening
            .map(|(listener, [_, token, _])| (move || without_delay(listener.accept()?.0), token));
        self.link(call, accept, TIME_TO_CONNECT).unwrap_or_else(warn);
        Ok(())
    }

    /// Takes a call to the parent and a source of the children's calls, each with its token.
    fn link(
        &'static self,
        call: Option<(io::Result<OwnedFd>, Token)>,
        accept: Option<(impl Fn() -> io::Result<OwnedFd>, Token)>,
        limit: Duration,
    ) -> Result<()> {
        let call = call.map(|(call, token)| {
            let link = Link(call?);
            (&link).write_all(&[&token[..], &(self.rank as u64).to_le_bytes()].concat())?;
            Ok(link)
        });
        // The parent's answer is read last, so that no delay passes down the tree.
        let admitted = accept.map_or(Ok(()), |(accept, token)| self.admit(accept, token, limit));
        if let Some((parent, call)) = self.parent().zip(call) {
            // Longer than the parent can take, so that it never watches a link that is given up.
            call.and_then(|link| read::<1>(&link, limit.saturating_mul(3)).map(|_| link))
                .and_then(|link| self.watch(parent, link))
                .cannot(format!("reach PE {parent}"))?;
        }
        admitted
    }

    fn admit(
        &'static self,
        accept: impl Fn() -> io::Result<OwnedFd>,
        token: Token,
        limit: Duration,
    ) -> Result<()> {
        let (mut awaited, started) = (Vec::from_iter(self.children()), Instant::now());
        while !awaited.is_empty() {
            let next = || {
                let link = Link(accept()?);
                let child = read::<24>(&link, TIME_TO_GREET).ok().and_then(|greeting| {
                    let rank = greeting.strip_prefix(&token)?.try_into().ok()?;
                    Some(u64::from_le_bytes(rank) as usize).filter(|pe| awaited.contains(pe))
                });
                child.map(|child| (child, link)).ok_or(io::ErrorKind::ConnectionRefused.into())
            };
            let action = format!("reach {}", failure::list(&awaited));
            let (child, link) = retry(started, limit, next).cannot(&action)?;
            // If the child has died meanwhile, watching it shows that.
            let _ = (&link).write_all(&[0]);
            self.watch(child, link).cannot(action)?;
            awaited.retain(|&pe| pe != child);
        }
        Ok(())
    }

    fn parent(&self) -> Option<usize> {
        Some(self.rank.checked_sub(1)? / FAN_OUT)
    }

    fn children(&self) -> Range<usize> {
        let first = self.rank * FAN_OUT + 1;
        first..self.size.min(first + FAN_OUT)
    }
}

/// A message that waited for the last one's receipt would be lost if the process then ended.
fn without_delay(link: TcpStream) -> io::Result<OwnedFd> {
    link.set_nodelay(true).map(|()| link.into())
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, Contact)> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let mut token = Token::default();
    File::open("/dev/urandom")?.read_exact(&mut token)?;
    let ip = match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    let port = u128::from(listener.local_addr()?.port());
    Ok((listener, [ip.octets(), token, port.to_le_bytes()]))
}

fn read<const BYTES: usize>(mut link: &Link, limit: Duration) -> io::Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    set_socket_timeout(&link.0, Timeout::Recv, Some(limit))?;
    link.read_exact(&mut bytes).map_err(|_| io::Error::other("it has not answered"))?;
    set_socket_timeout(&link.0, Timeout::Recv, None)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::sync::{Barrier, Mutex};
    use std::thread;

    use super::*;
    use crate::Phase;

    /// Enough for PE 1 to have children of its own.
    const SIZE: usize = FAN_OUT + 3;

    /// Links PEs that are threads, and checks that news from one leaf of the tree reaches them all.
    fn check_tree(link: impl Fn(&'static Peers) + Sync) {
        let all = Vec::from_iter((0..SIZE).map(|rank| Peers::new(rank, SIZE))).leak();
        thread::scope(|scope| all.iter().for_each(|peers| drop(scope.spawn(|| link(peers)))));
        // Between jobs, where the news ends no process.
        all.iter().for_each(|peers| peers.enter(Phase::Finished));
        all[SIZE - 1].withdraw("on purpose");
        for peers in &*all {
            let heard =
                || peers.misses_a_pe().then_some(()).ok_or(io::ErrorKind::WouldBlock.into());
            retry(Instant::now(), Duration::from_secs(60), heard).unwrap();
            let expected = "cannot start another job, since PE 34 failed to start: on purpose";
            assert_eq!(peers.rejoin().unwrap_err().to_string(), expected);
        }
    }

    #[test]
    fn local_sockets_link_every_pe() {
        let job = format!("tree {}", std::process::id());
        check_tree(|peers| peers.link_locally(&job, Duration::from_secs(60)).unwrap());
    }

    #[test]
    fn tcp_links_every_pe_and_no_caller_without_the_token() {
        let (contacts, met) = (Mutex::new(vec![Contact::default(); SIZE]), Barrier::new(SIZE));
        let root = |contact: Contact| (Ipv4Addr::LOCALHOST, u128::from_le_bytes(contact[2]) as u16);
        let stranger = Mutex::new(None);
        check_tree(|peers| {
            let all_gather = |contact| {
                contacts.lock().unwrap()[peers.rank] = contact;
                if peers.rank == 0 {
                    let mut caller = TcpStream::connect(root(contact))?;
                    caller.write_all(&[&[0; 16][..], &1_u64.to_le_bytes()].concat())?;
                    *stranger.lock().unwrap() = Some(caller);
                }
                met.wait();
                io::Result::Ok(contacts.lock().unwrap().clone())
            };
            peers.link_over_tcp(Ok((Ipv4Addr::LOCALHOST, 0).into()), all_gather).unwrap();
        });
        assert_eq!(io::read_to_string(stranger.into_inner().unwrap().unwrap()).unwrap(), "");
    }

    #[test]
    fn pes_that_never_call_are_named() {
        let job = format!("alone {}", std::process::id());
        let link = |rank| {
            let peers = Box::leak(Box::new(Peers::new(rank, 3)));
            peers.link_locally(&job, Duration::ZERO).unwrap_err().to_string()
        };
        assert_eq!(link(0), "cannot reach PEs 1, 2: no answer within 0ns");
        assert_eq!(link(2), "cannot reach PE 0: no answer within 0ns");
    }
}
