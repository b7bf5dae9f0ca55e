//! The examples, which check their own results.

use std::path::PathBuf;
use std::process::Command;

use nvshmem_launch::Target;

use crate::support::processes::{output_of, room_for};

/// Where cargo puts an example, relative to this binary.
pub fn example(name: &str) -> PathBuf {
    let path = std::env::current_exe().unwrap().with_file_name("../examples").join(name);
    assert!(path.exists(), "{name} is not built. `cargo test` builds it unless given `--test`");
    path
}

#[track_caller]
fn prints(command: &str, pes: usize, lines: &[&str]) {
    let ((target, _turn), mut words) = (room_for(pes), command.split(' '));
    let mut command = Command::new(example(words.next().unwrap()));
    // The applications use the emulator only on request.
    command.envs(matches!(target, Target::Emulator { .. }).then_some(("NVSHMEM_RS_EMULATE", "1")));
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
    prints("pipeline", 3, &["PE 2 received 20 chunks, at most 2 behind"]);
}

#[test]
fn heat() {
    prints("heat", 4, &["4 PEs agree with one: the mean after 5 steps is 38.146"]);
}

#[test]
fn fft() {
    prints("fft --lines definition", 4, &["4 PEs agree with one on 210 coefficients"]);
}

#[test]
#[ignore = "needs a GPU and cuFFT"]
fn fft_by_cufft() {
    prints("fft --size 50,36,49", 6, &["6 PEs agree with one on 88200 coefficients"]);
}

const JACOBI_NORMS: [&str; 2] = ["0, 1.391941", "100, 0.013833"];

#[test]
fn jacobi() {
    prints("jacobi --nx 32 --ny 32 --iters 101", 3, &JACOBI_NORMS);
}

#[test]
fn moe() {
    let line = "Skewed routing: 1 steps on 2 PEs match the CPU";
    prints("moe --tokens 2 --steps 1 --routing skewed", 2, &[line]);
    prints("moe --tokens 2 --steps 1 --routing sparse,skewed --unfused", 2, &[line]);
}

#[cfg(feature = "rust-kernels")]
#[test]
fn rust_ring() {
    for scope in ["thread", "warp", "block"] {
        let lines = ["PE 0 received 2", "PE 1 received 0", "PE 2 received 1"];
        prints(&format!("rust_ring --scope {scope}"), 3, &lines);
    }
}

#[cfg(feature = "rust-kernels")]
#[test]
fn rust_jacobi() {
    prints("rust_jacobi --nx 32 --ny 32 --iters 101", 3, &JACOBI_NORMS);
}
