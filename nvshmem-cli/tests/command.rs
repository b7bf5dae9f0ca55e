//! The command, with shell scripts as PEs. Programs that use the crate are tested in `tests/launch`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

fn nvshmem(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nvshmem"));
    command.args(words.split_whitespace()).stdin(Stdio::null());
    command.env_remove("NVSHMEM_RS_EMULATE").env_remove("NVSHMEM_RS_REQUIRE_GPU");
    // The same outcome on every machine.
    command.env("CUDA_VISIBLE_DEVICES", "");
    command
}

fn script(options: &str, script: &str) -> Command {
    let mut command = nvshmem(&format!("run {options} -- sh -c"));
    command.arg(script);
    command
}

/// The status, standard output and standard error.
fn finish(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

fn is_running(pid: &str) -> bool {
    Path::new(&format!("/proc/{pid}/exe")).exists()
}

/// Starts two PEs that each have a child, and returns the ids of all four.
fn sleepers() -> (Child, Vec<String>) {
    let mut command = script("-n 2", "sleep 600 & echo $!; echo $$; wait");
    let mut launcher = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(launcher.stdout.take().unwrap()).lines();
    (launcher, lines.take(4).map(Result::unwrap).collect())
}

fn all_end_soon(pids: &[String]) -> bool {
    let started = Instant::now();
    while pids.iter().any(|pid| is_running(pid)) && started.elapsed() < Duration::from_secs(5) {
        sleep(Duration::from_millis(10));
    }
    pids.len() == 4 && !pids.iter().any(|pid| is_running(pid))
}

#[test]
fn each_pe_knows_its_place_and_its_lines_are_tagged() {
    let say = "echo $NVSHMEM_RS_RANK of $NVSHMEM_RS_SIZE; printf unended >&2";
    let (status, out, err) = finish(&mut script("-n 2 --tag", say));
    assert_eq!((status, sorted(&out)), (0, vec!["[0] 0 of 2", "[1] 1 of 2"]));
    assert_eq!(sorted(&err), ["[0] unended", "[1] unended"]);
}

#[test]
fn lines_written_in_pieces_stay_whole() {
    let write = "for line in $(seq 50); do for piece in $(seq 40); do printf $NVSHMEM_RS_RANK; done; echo; done";
    let (status, out, _) = finish(&mut script("-n 4", write));
    let expected: Vec<_> = (0..200).map(|line| (line / 50).to_string().repeat(40)).collect();
    assert_eq!(status, 0);
    assert_eq!(sorted(&out), expected);
}

#[test]
fn arguments_stay_text_with_or_without_the_separator() {
    for words in ["run -n 1 -- printf %s\\n", "run -n 1 printf %s\\n"] {
        let (_, out, _) = finish(nvshmem(words).args(["--tag", "a b; $(echo c)", ""]));
        assert_eq!(out, "--tag\na b; $(echo c)\n\n");
    }
}

#[test]
fn only_pe_0_reads_the_input() {
    let mut command = script("-n 3 --tag", "cat");
    let launcher = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    launcher.stdin.as_ref().unwrap().write_all(b"hello\n").unwrap();
    assert_eq!(launcher.wait_with_output().unwrap().stdout, b"[0] hello\n");
}

#[test]
fn the_status_is_the_first_failing_pes() {
    for (ending, expected, report) in [
        ("exit 7", 7, "PE 2 exited with status 7"),
        ("kill -s KILL $$", 137, "PE 2 was killed by SIGKILL"),
    ] {
        let text = format!("[ $NVSHMEM_RS_RANK = 2 ] && {ending}; sleep 600");
        let (status, _, err) = finish(&mut script("-n 4", &text));
        assert!(status == expected && err.contains(report), "{status}: {err}");
    }
}

#[test]
fn a_deadline_stops_the_job() {
    let (status, _, err) = finish(&mut script("-n 2 --timeout 0.2", "sleep 600"));
    assert_eq!((status, &*err), (124, "nvshmem: the job did not finish within 200ms\n"));
}

#[test]
fn ctrl_c_stops_everything() {
    let (launcher, pids) = sleepers();
    kill_process(Pid::from_child(&launcher), Signal::INT).unwrap();
    let output = launcher.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert_eq!(output.stderr, b"nvshmem: the job was stopped by SIGINT\n");
    assert!(all_end_soon(&pids));
}

#[test]
fn a_job_under_nohup_survives_a_hangup() {
    let mut command = Command::new("nohup");
    command.args([env!("CARGO_BIN_EXE_nvshmem"), "run", "-n", "1", "--emulate", "sh", "-c"]);
    let (status, out, _) = finish(command.arg("kill -s HUP $PPID; sleep 0.3; echo survived"));
    assert_eq!((status, &*out), (0, "survived\n"));
}

#[test]
fn killing_the_launcher_stops_everything() {
    let (mut launcher, pids) = sleepers();
    launcher.kill().unwrap();
    launcher.wait().unwrap();
    assert!(all_end_soon(&pids));
}

#[test]
fn what_cannot_run_is_refused_with_the_reason() {
    for (words, expected, reason) in [
        ("run -n 0 true", 125, "1 to 1024 local PEs, not 0"),
        ("run -n 3 --emulate-nodes 2 true", 125, "3 PEs cannot be spread over 2 nodes"),
        ("run -n 3 --emulate-nodes 0 true", 125, "3 PEs cannot be spread over 0 nodes"),
        ("run -n 2 /no/such/program", 127, "cannot start /no/such/program as PE 0"),
        ("run -n 2 --timeout nan true", 2, "positive number"),
        ("selftest -n 1", 2, "at least 2"),
    ] {
        let (status, _, err) = finish(&mut nvshmem(words));
        assert!(status == expected && err.contains(reason), "{words}: {status}: {err}");
    }
}

#[test]
fn no_job_starts_inside_another() {
    let (status, _, err) =
        finish(nvshmem("run -n 2 true").envs([("PMI_RANK", "0"), ("PMI_SIZE", "2")]));
    assert!(status == 125 && err.contains("inside one that mpiexec started"), "{err}");
    let nested = [env!("CARGO_BIN_EXE_nvshmem"), "run", "-n", "2", "true"];
    let (status, _, err) = finish(nvshmem("run -n 1").args(nested));
    assert!(status == 125 && err.contains("inside one that the nvshmem launcher started"), "{err}");
}

#[test]
fn the_emulator_is_announced_and_preloaded() {
    let mut command = script(
        "-n 2 --emulate-nodes 2",
        "grep -q nvshmem-emu /proc/$$/maps && echo $NVSHMEM_RS_EMULATE_NODES",
    );
    let (status, out, err) = finish(command.env("NVSHMEM_RS_SEED", "5"));
    assert_eq!((status, &*out), (0, "2\n2\n"));
    assert_eq!(err, "nvshmem: running on the CPU emulator, as requested (NVSHMEM_RS_SEED=5)\n");
}

#[test]
fn the_selftest_is_taken_from_beside_the_command_or_else_from_the_path() {
    // A link, since a file just written may still be open in another test's child.
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (command, path) = (home.path().join("nvshmem"), home.path().join("path"));
    fs::hard_link(env!("CARGO_BIN_EXE_nvshmem"), &command).unwrap();
    fs::create_dir(&path).unwrap();
    let selftest = || finish(Command::new(&command).args(["selftest", "-n4"]).env("PATH", &path));

    let (status, _, err) = selftest();
    assert!(status == 127 && err.contains("--features selftest,download"), "{err}");
    symlink("/bin/echo", path.join("nvshmem-selftest")).unwrap();
    assert_eq!(selftest(), (0, "-n4\n".into(), String::new()));
    symlink("/bin/false", home.path().join("nvshmem-selftest")).unwrap();
    assert_eq!(selftest().0, 1);
}

/// The status, and the findings on one topic.
fn doctor(command: &mut Command, topic: &str) -> (i32, Vec<Value>) {
    let (status, out, _) = finish(command);
    let report: Value = serde_json::from_str(&out).unwrap();
    assert_eq!(report["can_run"], status == 0, "{out}");
    let findings = report["findings"].as_array().unwrap();
    assert!(findings.iter().all(|f| (f["level"] == "ok") == f["remedy"].is_null()), "{out}");
    (status, findings.iter().filter(|finding| finding["topic"] == topic).cloned().collect())
}

#[test]
fn the_doctor_fails_without_a_gpu() {
    let (status, trial) = doctor(&mut nvshmem("doctor --json"), "trial");
    assert!(status == 1 && trial[0]["summary"] == "not tried", "{trial:?}");
    let (status, out, _) = finish(&mut nvshmem("doctor"));
    assert!(status == 1 && out.ends_with("No job can run.\n"), "{out}");
}

#[test]
fn the_doctor_names_a_wrong_setting() {
    let (_, found) = doctor(nvshmem("doctor --json").env("NVSHMEM_HOME", "/no/such"), "nvshmem");
    assert!(found[0]["level"] == "error" && found[0].to_string().contains("/no/such"), "{found:?}");
}

#[test]
fn the_doctor_names_libraries_that_do_not_load_and_a_foreign_mpi() {
    let home = tempfile::tempdir().unwrap();
    let version = [("MAJOR", 3), ("MINOR", 4), ("PATCH", 5)]
        .map(|(part, number)| format!("#define NVSHMEM_VENDOR_{part}_VERSION {number}\n"));
    for (file, text) in [
        ("include/nvshmem.h", ""),
        ("include/non_abi/nvshmem_version.h", &version.concat()),
        ("lib/libnvshmem_host.so.3", ""),
        ("lib/libnvshmem_device.a", ""),
        ("lib/nvshmem_bootstrap_pmix.so.3", ""),
        ("lib/nvshmem_transport_ucx.so.7", ""),
        ("lib/nvshmem_transport_ucx.so.7.0.0", ""),
        ("bin/mpirun", "#!/bin/sh\necho HYDRA build details:\n"),
    ] {
        let path = home.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = nvshmem("doctor");
    command.env("NVSHMEM_HOME", home.path()).env("PATH", home.path().join("bin"));
    let (status, out, _) = finish(command.env("NVSHMEM_RS_EMULATE", "1"));
    for expected in [
        "libnvshmem_host.so.3 does not load",
        "bootstrap_pmix does not load",
        "install libpmix",
        "install UCX",
        "needs nvshmem_bootstrap_uid.so.3",
        "without the libmpi.so.40",
        "nvidia-cuda-mps-control is not on PATH",
    ] {
        assert!(status == 1 && out.contains(expected), "{expected}: {out}");
    }
    assert_eq!(out.matches("transport_ucx does not load").count(), 1, "{out}");
}
