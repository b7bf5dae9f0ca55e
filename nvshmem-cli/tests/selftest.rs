//! The selftest, on the emulator. `.ci/steps/selftest` has the other machines, launchers and a hang.

use std::process::{Command, Stdio};

/// The status, and everything that was printed.
fn selftest(variables: &[(&str, &str)]) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nvshmem"));
    command.arg("selftest").stdin(Stdio::null()).envs(variables.iter().copied());
    for name in ["NVSHMEM_RS_EMULATE", "NVSHMEM_RS_EMULATE_NODES", "NVSHMEM_RS_REQUIRE_GPU"] {
        command.env_remove(name);
    }
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code(), text)
}

/// Checks that each pattern fits some line. `*` stands for any text.
#[track_caller]
fn assert_lines(report: &str, patterns: &[&str]) {
    for pattern in patterns {
        let fits = |line: &str| {
            pattern.split('*').try_fold(line, |rest, part| Some(rest.split_once(part)?.1)).is_some()
        };
        assert!(report.lines().any(fits), "no {pattern:?} in:\n{report}");
    }
}

#[test]
fn it_passes_and_says_what_the_machine_lacks() {
    let (status, report) = selftest(&[
        ("NVSHMEM_RS_MACHINE", "pcie"),
        ("NVSHMEM_REMOTE_TRANSPORT", "none"),
        ("NVSHMEM_REGISTRY_TOKEN", "a secret"),
    ]);
    assert!(status == Some(0) && !report.contains("a secret"), "{report}");
    let expected = [
        "library: *NVSHMEM 3.",
        "setting: *NVSHMEM_REMOTE_TRANSPORT=\"none\"",
        "topology: *2 PEs on 2 GPUs",
        "ok  *transfers, peer GPU",
        "partly  *signals, peer GPU",
        "not run  atomics, peer GPU",
        "not run: its GPUs have no atomics",
        "timings mean nothing",
        "lacks, so not run: same GPU, network",
        "PASSED in * right, * not run",
    ];
    assert_lines(&report, &expected);
    assert!(!report.contains("GB/s"), "{report}");
}

#[test]
fn it_names_each_wrong_value_goes_on_and_fails() {
    let folder = tempfile::tempdir().unwrap();
    let faults = folder.path().join("faults.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults.c");
    let mut compile = Command::new("cc");
    assert!(
        compile.args(["-shared", "-fPIC", source, "-o"]).arg(&faults).status().unwrap().success()
    );

    let preload = ("LD_PRELOAD", faults.to_str().unwrap());
    let (status, report) = selftest(&[("NVSHMEM_RS_MACHINE", "shared"), preload]);
    assert_eq!(status, Some(1), "{report}");
    let expected = [
        "FAILED  *reductions, world * right, 14 wrong",
        "all_reduce Max, 37 x i32, *Library*: on PE 0, dst[0] is *, expected *; also on PE 1",
        "all_reduce Xor, 2112 x u16, *Library*: on PE 0, the guard at dst[2112] is *(1 wrong)",
        "ok  *waits, same GPU",
        "FAILED in * right, 16 wrong",
    ];
    assert_lines(&report, &expected);
}

/// The doctor's job needs the SDK, which only this feature ensures.
#[test]
fn the_doctor_shows_the_topology() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nvshmem"));
    command.arg("doctor").env("NVSHMEM_RS_MACHINE", "infiniband").env_remove("NVSHMEM_RS_EMULATE");
    let output = command.env_remove("NVSHMEM_RS_REQUIRE_GPU").output().unwrap();
    let expected = ["ok  *topology 2 PEs on 2 GPUs in 2 nodes", "NCCL: *yes", "Jobs can run."];
    assert_lines(&String::from_utf8(output.stdout).unwrap(), &expected);
}
