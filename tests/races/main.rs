//! The emulator's race checker and its detection of deadlocks.
//!
//! Each case is a racy program and its mended twin. A comment `race NAME: WORDS` marks the lines of
//! its two accesses, and gives words that the missing step must have.

mod deadlocks;
mod kernels;
mod modes;
mod scene;
mod signals;
mod streams;
mod transfers;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use nvshmem::{Outcome, Pe};

use scene::{Case, Scene};

const SEEDS: u64 = 20;
/// One run in so many is on another pretend machine, where the crate takes other paths.
const MACHINES: [&str; 4] = ["nvswitch", "shared", "nvswitch:newest", "pcie"];
const SOURCES: [(&str, &str); 5] = [
    ("kernels.cu", include_str!("kernels.cu")),
    ("kernels.rs", include_str!("kernels.rs")),
    ("signals.rs", include_str!("signals.rs")),
    ("streams.rs", include_str!("streams.rs")),
    ("transfers.rs", include_str!("transfers.rs")),
];

fn play(pe: &Pe, mended: bool) -> Outcome {
    let cases: [&[Case]; 3] = [transfers::CASES, signals::CASES, streams::CASES];
    for case in cases.concat() {
        Scene::play(pe, mended, case)?;
    }
    kernels::play(pe, mended)
}

#[nvshmem::test(pes = 3, emulated, races = "warn")]
#[ignore = "another test runs it, and reads its reports"]
fn racy(pe: &Pe) -> Outcome {
    play(pe, false)
}

#[nvshmem::test(pes = 3, emulated, races = "deny")]
#[ignore = "another test runs it, with many seeds"]
fn mended(pe: &Pe) -> Outcome {
    play(pe, true)
}

/// Runs an ignored test, which must pass, and returns what got past the harness's capture.
fn run(test: &str, variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--ignored"]).env_remove("NVSHMEM_RS_RACES");
    command.env_remove("NVSHMEM_REMOTE_TRANSPORT");
    let output = command.envs(variables.iter().copied()).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success() && out.contains("1 passed"), "{variables:?}\n{out}{errors}");
    errors
}

fn run_with_seed(test: &str, seed: u64) -> String {
    let machine = MACHINES[seed as usize / 2 % MACHINES.len()];
    // Checked mode makes the hosts meet at each collective, which orders more than the contract does.
    let checked = ("NVSHMEM_RS_CHECKED", "0");
    run(test, &[("NVSHMEM_RS_SEED", &seed.to_string()), ("NVSHMEM_RS_MACHINE", machine), checked])
}

/// Each case's lines, and the words of its remedy.
fn marks() -> BTreeMap<&'static str, (BTreeSet<String>, &'static str)> {
    let mut marks = BTreeMap::<_, (BTreeSet<_>, _)>::new();
    for (file, text) in SOURCES {
        for (number, line) in (1..).zip(text.lines()) {
            let Some((_, mark)) = line.split_once("// race ") else { continue };
            let (name, words) = mark.split_once(": ").unwrap_or((mark, ""));
            let (lines, remedy) = marks.entry(name).or_insert((BTreeSet::new(), ""));
            lines.insert(format!("{file}:{number}"));
            *remedy = words.max(*remedy);
        }
    }
    marks
}

#[test]
fn every_race_is_reported_once_at_its_lines_whatever_the_seed() {
    let marks = marks();
    assert!(marks.len() >= 50 && marks.values().all(|(_, remedy)| !remedy.is_empty()));
    for seed in 0..SEEDS {
        let (output, mut unreported) = (run_with_seed("racy::pes_3", seed), marks.clone());
        for report in output.split(" has a race").skip(1) {
            let [_, first, second, missing, ..] = report.lines().collect::<Vec<_>>()[..] else {
                panic!("a report is cut short: {report}")
            };
            let line = |access: &str| {
                let (_, rest) = access.split_once("tests/races/")?;
                rest.split(' ').next().map(String::from)
            };
            let lines: BTreeSet<_> = [first, second].into_iter().filter_map(line).collect();
            let case = unreported.iter().find(|(_, mark)| mark.0 == lines).map(|(name, _)| *name);
            let case = case.unwrap_or_else(|| panic!("seed {seed}: unmarked or repeated:{report}"));
            let (_, remedy) = unreported.remove(case).unwrap();
            assert!(missing.contains(remedy), "seed {seed}: {case} needs {remedy}:{report}");
        }
        assert!(unreported.is_empty(), "seed {seed} missed {:?}", unreported.keys());
    }
}

#[test]
fn no_mended_twin_is_reported_whatever_the_seed() {
    for seed in 0..SEEDS {
        assert_eq!(run_with_seed("mended::pes_3", seed), "", "seed {seed}");
    }
}
