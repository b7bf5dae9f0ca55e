//! The small examples, which check their own results.

use std::path::PathBuf;
use std::process::Command;

use crate::support::processes::{output_of, room_for};

/// Where cargo puts an example, relative to this binary.
pub fn example(name: &str) -> PathBuf {
    let path = std::env::current_exe().unwrap().with_file_name("../examples").join(name);
    assert!(path.exists(), "{name} is not built. `cargo test` builds it unless given `--test`");
    path
}

#[track_caller]
fn prints(command: &str, pes: usize, lines: &[&str]) {
    let (_room, mut words) = (room_for(pes), command.split(' '));
    let mut command = Command::new(example(words.next().unwrap()));
    let output = output_of(command.args(words).arg("--pes").arg(pes.to_string()));
    for line in lines {
        assert!(output.lines().any(|printed| printed == *line), "no {line:?} in:\n{output}");
    }
}

#[test]
fn ring() {
    for command in ["ring", "ring --scope thread", "ring --scope warp", "ring --scope block"] {
        prints(command, 3, &["PE 0 received 2", "PE 1 received 0", "PE 2 received 1"]);
    }
}

#[test]
fn teams() {
    prints(
        "teams",
        5,
        &[
            "PE 1: row sum 1, column sum 4",
            "PE 4: row sum 4, column sum 6",
            "the row leaders add up to 10",
        ],
    );
}

#[test]
fn collectives() {
    prints(
        "collectives",
        3,
        &["all_gather: [0, 10, 20]", "all_to_all: [0, 10, 20]", "all_reduce: [30, 33, 36]"],
    );
}

#[test]
fn pipeline() {
    prints("pipeline", 3, &["PE 2 received 20 chunks through 4 slots"]);
}
