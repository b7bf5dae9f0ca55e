//! What the chapters share.

mod data;
#[macro_use]
mod way;
pub mod processes;
pub mod trial;

use std::thread::sleep;
use std::time::{Duration, Instant};

use nvshmem::{Config, Outcome, Pe, PeId};

pub use self::data::{Operator, Random, Sample, assert_same, pattern};
pub use self::way::Way;

/// Long enough for a PE, or for work that nothing holds up, to get well ahead.
pub const A_WHILE: Duration = Duration::from_millis(20);

/// A named part of a job.
pub type Check = (&'static str, fn(&Pe) -> Outcome);

/// Makes tests that run the checks: jobs on one node, and emulated ones on two.
macro_rules! chapter {
    (pes = $pes:tt, on_two_nodes = $spread:tt, config = $config:ident; $($check:path),+ $(,)?) => {
        const CHECKS: &[crate::support::Check] = &[$((stringify!($check), $check)),+];

        #[nvshmem::test(pes = $pes, config = $config)]
        fn one_node(pe: &nvshmem::Pe) -> nvshmem::Outcome {
            crate::support::run(pe, CHECKS)
        }

        #[nvshmem::test(pes = $spread, nodes = 2, config = $config)]
        fn two_nodes(pe: &nvshmem::Pe) -> nvshmem::Outcome {
            crate::support::run(pe, CHECKS)
        }
    };
}

/// Asserts that a call fails with this variant of `Error`, and that the message has these parts.
macro_rules! refused {
    ($call:expr, $variant:ident $({ $($fields:tt)* })? $(if $guard:expr)? $(, $part:expr)* $(,)?) => {
        match $call.map(drop) {
            Err(error) if matches!(&error, nvshmem::Error::$variant { $($($fields)*,)? .. } $(if $guard)?) => {
                $(assert!(error.to_string().contains(&$part[..]), "no {:?} in: {error}", $part);)*
            }
            other => panic!("`{}` gave {other:?}, not {}", stringify!($call), stringify!($variant)),
        }
    };
}

/// Runs the checks, none of which may leave an allocation behind.
///
/// Jobs of different sizes start at different checks, so that one failure does not hide the rest.
pub fn run(pe: &Pe, checks: &[Check]) -> Outcome {
    let first = pe.size() * 3 % checks.len();
    for (name, check) in checks[first..].iter().chain(&checks[..first]) {
        println!("{name}");
        check(pe).map_err(|error| format!("{name}: {error}"))?;
        settle_at(pe, 0).map_err(|error| format!("after {name}: {error}"))?;
    }
    Ok(())
}

/// Reclaims until so many allocations are left. The driver lets go of a graph's some time after it
/// has been dropped.
pub fn settle_at(pe: &Pe, allocations: usize) -> Outcome {
    for _ in 0..100 {
        if pe.reclaim()?.live_allocations == allocations {
            return Ok(());
        }
        sleep(A_WHILE);
    }
    Err(format!("expected {allocations} allocations to be left: {:?}", pe.reclaim()?).into())
}

/// Collectives compare their arguments first.
pub fn checked() -> Config {
    Config::new().checked(true)
}

/// As applications run. No host waits for another at a collective, so streams drift apart.
pub fn unchecked() -> Config {
    Config::new().checked(false)
}

/// Every PE of the job.
pub fn everyone(pe: &Pe) -> impl Iterator<Item = PeId> + use<> {
    (0..pe.size()).map(PeId::new)
}

/// The PE that checks single out.
pub fn last(pe: &Pe) -> PeId {
    PeId::new(pe.size() - 1)
}

/// The first number that no PE has.
pub fn nobody(pe: &Pe) -> PeId {
    PeId::new(pe.size())
}

/// Whether this PE reaches `peer` only over the network.
pub fn is_far(pe: &Pe, peer: PeId) -> bool {
    pe.shared().rank_of(peer).is_none()
}

/// Whether the topology says yes to `multicast` or to `NCCL`.
pub fn has(pe: &Pe, feature: &str) -> bool {
    let topology = pe.topology().to_string();
    topology.lines().find(|line| line.starts_with(feature)).unwrap().ends_with("yes")
}

/// Lets the other PEs get ahead of `who`.
pub fn delay(pe: &Pe, who: PeId) {
    if pe.id() == who {
        sleep(A_WHILE);
    }
}

/// Waits on the host for every PE, whatever their streams are doing.
pub fn meet(pe: &Pe) -> nvshmem::Result<()> {
    pe.all_gather_value(pe.world(), 0u8).map(drop)
}

/// Polls until `done`.
pub fn eventually(mut done: impl FnMut() -> nvshmem::Result<bool>) -> Outcome {
    let started = Instant::now();
    while !done()? {
        if started.elapsed() > Duration::from_secs(20) {
            return Err("a condition never became true".into());
        }
        sleep(Duration::from_micros(200));
    }
    Ok(())
}
