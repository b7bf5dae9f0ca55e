//! Chooses a network interface by the rules of the library's unique-id bootstrap.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::{io, ptr};

use crate::error::Context;
use crate::variables::{FAMILY, INTERFACE, SESSION};
use crate::{Error, Result};

/// What the library tries in turn where the user names no interface.
const PREFERRED: [&str; 4] = ["ib", "^docker,lo", "docker", "lo"];

/// One address of a network interface.
#[derive(Debug)]
struct Interface {
    name: String,
    /// With port 0.
    address: SocketAddr,
    mask: IpAddr,
}

/// The address at which this process would listen for other PEs, with port 0.
///
/// `variable` gives the library's variables, as the library would read them. An error gives the
/// value that no interface suits, and the remedy.
pub fn bootstrap_address(variable: impl Fn(&str) -> Option<String>) -> Result<SocketAddr> {
    choose(&list().cannot("list the network interfaces")?, variable).map_err(Error::Refused)
}

fn choose(
    all: &[Interface],
    variable: impl Fn(&str) -> Option<String>,
) -> Result<SocketAddr, String> {
    let named =
        Vec::from_iter(all.iter().map(|one| format!("{} ({})", one.name, one.address.ip())));
    let here = format!("This node has {}", named.join(", "));
    if let Some(session) = variable(SESSION) {
        let problem = format!("{SESSION} is {session:?}");
        let root = host_of(&session).ok_or_else(|| {
            format!("{problem}, which names no host. Give PE 0's as HOST:PORT or [IPV6]:PORT")
        })?;
        return all.iter().find(|one| one.reaches(root)).map(|one| one.address).ok_or_else(|| {
            format!(
                "{problem}, but no interface is on the subnet of {root}. {here}. Give an \
                 address of PE 0 on a subnet that every node shares"
            )
        });
    }

    let names = variable(INTERFACE).filter(|names| names.len() > 1);
    let family = variable(FAMILY).filter(|family| ["AF_INET", "AF_INET6"].contains(&&**family));
    let suits = |one: &&Interface| match one.address.ip() {
        IpAddr::V4(_) => family.as_deref() != Some("AF_INET6"),
        IpAddr::V6(ip) => family.as_deref() != Some("AF_INET") && !ip.is_loopback(),
    };
    let first = |names: &str| all.iter().filter(suits).find(|one| one.is_among(names));
    let found = names.as_deref().map_or_else(|| PREFERRED.into_iter().find_map(first), first);
    found.map(|one| one.address).ok_or_else(|| {
        let set = [(INTERFACE, &names), (FAMILY, &family)].into_iter();
        let set = set.filter_map(|(name, value)| Some(format!("{name}={:?}", value.as_ref()?)));
        match Vec::from_iter(set).join(" with ").as_str() {
            "" => "no network interface has an address. Bring up `lo`, at least".into(),
            set => format!(
                "no network interface suits {set}. {here}, and the library never takes ::1. \
                 Choose among those, or unset it"
            ),
        }
    })
}

/// The library takes what stands before the port, and does not insist on one.
fn host_of(session: &str) -> Option<IpAddr> {
    if let Some(rest) = session.strip_prefix('[') {
        return rest.split_once(']')?.0.split('%').next()?.parse().ok();
    }
    let host = session.split([':', ',']).find(|host| !host.is_empty())?;
    Some((host, 0).to_socket_addrs().ok()?.next()?.ip())
}

impl Interface {
    /// `names` is a list of prefixes, or after `=` of whole names. A leading `^` excludes them.
    fn is_among(&self, names: &str) -> bool {
        let (excludes, names) = names.strip_prefix('^').map_or((false, names), |rest| (true, rest));
        let (exact, names) = names.strip_prefix('=').map_or((false, names), |rest| (true, rest));
        let names = names.split(',').filter_map(|name| name.split(':').next());
        let mut names = names.filter(|name| !name.is_empty()).peekable();
        let is_named = names.peek().is_none()
            || names
                .any(|name| if exact { self.name == name } else { self.name.starts_with(name) });
        is_named != excludes
    }

    fn reaches(&self, other: IpAddr) -> bool {
        match (self.address.ip(), self.mask, other) {
            (IpAddr::V4(own), IpAddr::V4(mask), IpAddr::V4(other)) => own & mask == other & mask,
            (IpAddr::V6(own), IpAddr::V6(mask), IpAddr::V6(other)) => own & mask == other & mask,
            _ => false,
        }
    }
}

fn list() -> io::Result<Vec<Interface>> {
    let (mut first, mut all) = (ptr::null_mut(), Vec::new());
    // SAFETY: on success `first` heads a list, whose names are C strings and whose addresses are
    // null or whole. It is freed after its last use.
    unsafe {
        if libc::getifaddrs(&raw mut first) != 0 {
            return Err(io::Error::last_os_error());
        }
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            if let Some((address, mask)) = convert(entry.ifa_addr).zip(convert(entry.ifa_netmask)) {
                let name = CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned();
                all.push(Interface { name, address, mask: mask.ip() });
            }
        }
        libc::freeifaddrs(first);
    }
    Ok(all)
}

/// # Safety
/// `address` is null, or points to the structure of the family that it names.
unsafe fn convert(address: *const libc::sockaddr) -> Option<SocketAddr> {
    // SAFETY: as the caller promises.
    unsafe {
        match address.as_ref()?.sa_family.into() {
            libc::AF_INET => {
                let raw = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some((Ipv4Addr::from(raw.sin_addr.s_addr.to_ne_bytes()), 0).into())
            }
            libc::AF_INET6 => {
                let raw = address.cast::<libc::sockaddr_in6>().read_unaligned();
                let ip = Ipv6Addr::from(raw.sin6_addr.s6_addr);
                Some(SocketAddrV6::new(ip, 0, 0, raw.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Chooses on a node that has the first `count` of these, and gives the address or the error.
    fn chosen(count: usize, variables: &[(&str, &str)]) -> String {
        let all = [
            ("lo", "127.0.0.1", "255.0.0.0"),
            ("lo", "::1", "ffff::"),
            ("docker0", "172.17.0.1", "255.255.0.0"),
            ("eth10", "10.0.1.5", "255.255.255.0"),
            ("eth1", "fd00::5", "ffff::"),
            ("ib0", "10.0.2.5", "255.255.255.0"),
        ]
        .map(|(name, ip, mask)| Interface {
            name: name.into(),
            address: SocketAddr::new(ip.parse().unwrap(), 0),
            mask: mask.parse().unwrap(),
        });
        let variable = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.into());
        choose(&all[..count], variable).map_or_else(|error| error, |found| found.ip().to_string())
    }

    #[test]
    fn the_choice_is_the_librarys() {
        for (count, variables, expected) in [
            (6, &[][..], "10.0.2.5"),
            (5, &[], "10.0.1.5"),
            (3, &[], "172.17.0.1"),
            (2, &[(INTERFACE, ""), (FAMILY, "inet6")], "127.0.0.1"),
            (6, &[(FAMILY, "AF_INET6")], "fd00::5"),
            (6, &[(INTERFACE, "wlan,eth1")], "10.0.1.5"),
            (6, &[(INTERFACE, "=eth1")], "fd00::5"),
            (6, &[(INTERFACE, "^lo,docker,eth")], "10.0.2.5"),
            (6, &[(INTERFACE, "lo"), (SESSION, "10.0.1.9:5000")], "10.0.1.5"),
            (6, &[(SESSION, "[fd00::9]:5000")], "fd00::5"),
        ] {
            assert_eq!(chosen(count, variables), expected, "{variables:?}");
        }
    }

    #[test]
    fn a_value_that_suits_no_interface_is_named_with_those_that_there_are() {
        for (count, variables, expected) in [
            (0, &[][..], "Bring up `lo`"),
            (2, &[(FAMILY, "AF_INET6")], "FAMILY=\"AF_INET6\". This node has lo (127.0.0.1), lo"),
            (6, &[(INTERFACE, "=eth1"), (FAMILY, "AF_INET")], "IFNAME=\"=eth1\" with NVSHMEM_"),
            (6, &[(SESSION, "10.0.3.9:5000")], "on the subnet of 10.0.3.9"),
            (6, &[(SESSION, "[fd00::9:5000")], "is \"[fd00::9:5000\", which names no host"),
        ] {
            let error = chosen(count, variables);
            assert!(error.contains(expected), "{error}");
        }
    }
}
