//! Lets the jobs on one machine take turns.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::thread;
use std::time::Duration;

use rustix::process::getuid;

use crate::error::Context;
use crate::{Result, variables};

/// A share of something that all of this user's processes draw on. Dropping it gives it back.
///
/// Each unit is a name in the abstract socket namespace, which leaves no file and is freed when
/// its holder dies.
#[derive(Debug)]
pub struct Reservation {
    _units: Vec<UnixDatagram>,
}

impl Reservation {
    /// Waits until a test may put so many PEs on the GPUs.
    ///
    /// By default jobs run one at a time. Those of different MPS daemons share a GPU by time slices,
    /// where one job's spinning kernels slow another's start-up by seconds.
    pub fn for_test(pes: usize) -> Result<Self> {
        Self::take("tests", pes, variables::number("NVSHMEM_RS_TEST_PES")?.unwrap_or(1).max(1))
    }

    /// Waits for `wanted` of the `total` units of `resource`, or for all if there are fewer.
    fn take(resource: &str, wanted: usize, total: usize) -> Result<Self> {
        // One process collects at a time, so two cannot each hold half of what they need.
        let _collecting = collect(&format!("{resource}/queue"), 1, 1)?;
        Ok(Self { _units: collect(resource, wanted.min(total), total)? })
    }

    /// Takes the whole of a `resource` that has one unit, if it is free now.
    pub(crate) fn try_take(resource: &str) -> Option<Self> {
        let unit = UnixDatagram::bind_addr(&private_address(resource).ok()?).ok()?;
        Some(Self { _units: vec![unit] })
    }
}

fn collect(resource: &str, wanted: usize, total: usize) -> Result<Vec<UnixDatagram>> {
    let mut units = Vec::new();
    for unit in (0..total).cycle() {
        let address = private_address(&format!("{resource}/{unit}"))?;
        match UnixDatagram::bind_addr(&address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            bound => units.push(bound.cannot("take a turn with other jobs")?),
        }
        if units.len() >= wanted {
            break;
        }
        if unit + 1 == total {
            thread::sleep(Duration::from_millis(10));
        }
    }
    Ok(units)
}

/// An abstract socket address that other users' jobs do not use.
pub(crate) fn private_address(name: &str) -> Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("nvshmem-rs/{}/{name}", getuid().as_raw()))
        .cannot(format!("name a socket {name:?}"))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn no_more_is_held_than_there_is() {
        let resource = format!("test-{}", std::process::id());
        let held = AtomicUsize::new(0);
        thread::scope(|scope| {
            for wanted in [3, 3, 1, 2, 9, 4, 1] {
                let (resource, held) = (&resource, &held);
                scope.spawn(move || {
                    let _reservation = Reservation::take(resource, wanted, 4).unwrap();
                    let mine = wanted.min(4);
                    assert!(held.fetch_add(mine, SeqCst) + mine <= 4);
                    thread::sleep(Duration::from_millis(20));
                    held.fetch_sub(mine, SeqCst);
                });
            }
        });
    }
}
