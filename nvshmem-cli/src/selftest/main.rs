//! `nvshmem-selftest`: checks every operation against the host, by every path that the machine has.
//!
//! A check is a [`trial::Trial`]. To add some, write a function that runs them, and name it in a
//! table here.

#[macro_use]
mod data;
#[macro_use]
mod way;

mod any_memory;
mod atomics;
mod collectives;
mod links;
mod log;
mod machine;
mod signals;
mod teams;
mod timing;
mod transfers;
mod trial;
mod watchdog;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use nvshmem::{Config, Error, Job, Outcome, Pe, Team};
use nvshmem_cli::SelftestOptions;
use nvshmem_launch::{Emulate, Foreign, Member, Pretend, Target, note};

use crate::links::Pair;
use crate::trial::Rig;

type Group<On> = (&'static str, fn(&Rig, &On) -> Outcome);

/// These run over each kind of link.
const PAIR_GROUPS: [Group<Pair>; 5] = [
    ("transfers", transfers::every_way),
    ("local memory", transfers::local_memory),
    ("batches", transfers::batches),
    ("signals", signals::updates),
    ("atomics", atomics::every_type),
];

/// These run on the world and, where that spans a network, on the PEs that map each other.
const TEAM_GROUPS: [Group<Team>; 5] = [
    ("barriers", collectives::barriers),
    ("thresholds", collectives::thresholds),
    ("collectives", collectives::every_way),
    ("reductions", collectives::every_reduction),
    ("roots, scans and slices", any_memory::every_way),
];

fn main() -> ExitCode {
    let SelftestOptions { pes, timeout } = SelftestOptions::parse();
    let mut job = Job::new().config(watchdog::end_when_stuck(Config::new(), timeout));
    if let Some(pes) = pes.or_else(|| starts_on_one_gpu().then_some(2)) {
        job = job.pes(pes);
    }
    let Err(error) = job.run(|pe| selftest(pe, timeout)) else { return ExitCode::SUCCESS };
    note(&error);
    ExitCode::from(if let Error::JobFailed { status, .. } = error { status } else { 125 })
}

/// Whether a job left to itself would have a single PE. `Job::run` reports any error here.
fn starts_on_one_gpu() -> bool {
    matches!((Member::place(), Foreign::detect()), (Ok(None), Ok(None)))
        && matches!(Target::choose(Emulate::OnRequest, Pretend::default()), Ok(Target::Gpus(1)))
}

fn selftest(pe: &Pe, timeout: Duration) -> Outcome {
    if pe.size() < 2 {
        return Err("one PE has nobody to talk to. Have the launcher start at least 2".into());
    }
    let (started, rig) = (Instant::now(), &Rig::new(pe, timeout)?);
    let (log, pairs) = (&rig.log, links::pairs(pe));
    log.print(machine::describe(pe)?);

    let over_each_link = |(name, checks): Group<Pair>| {
        let run = |pair: &Pair| log.group(&format!("{name}, {pair}"), || checks(rig, pair));
        pairs.iter().try_for_each(run)
    };
    PAIR_GROUPS.into_iter().try_for_each(over_each_link)?;
    log.group("transfers, round the ring", || transfers::round_the_ring(rig))?;
    log.group("updates from all PEs at once", || atomics::contended(rig))?;

    let teams = [("world", pe.world()), ("mapped PEs", pe.shared())];
    for (team_name, team) in &teams[..1 + usize::from(pairs.iter().any(Pair::is_networked))] {
        for (name, checks) in TEAM_GROUPS {
            log.group(&format!("{name}, {team_name}"), || checks(rig, team))?;
        }
    }
    teams::every_kind(rig)?;
    // Last, since here a wrong value can be a hang.
    over_each_link(("waits", signals::waits))?;

    log.print(timing::measure(rig, &pairs)?);
    log.conclude(started.elapsed())
}
