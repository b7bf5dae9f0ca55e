//! What `nvshmem run` does with its PEs' output and with signals. The PEs are shell scripts.

use std::fs;
use std::io::{self, PipeReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

const NVSHMEM: &str = env!("CARGO_BIN_EXE_nvshmem");
/// Beyond this a job has hung.
const EVENTUALLY: Duration = Duration::from_secs(30);

fn script(options: &str, script: &str) -> Command {
    let mut command = Command::new(NVSHMEM);
    command.arg("run").args(options.split(' ')).args(["--no-mps", "--", "sh", "-c", script]);
    command.env_remove("NVSHMEM_RS_EMULATE").env_remove("NVSHMEM_RS_MACHINE");
    command.env_remove("NVSHMEM_RS_GRACE").env("CUDA_VISIBLE_DEVICES", "");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Sends both streams to one pipe.
fn merged(mut command: Command) -> (Child, PipeReader) {
    let (from, to) = io::pipe().unwrap();
    (command.stdout(to.try_clone().unwrap()).stderr(to).spawn().unwrap(), from)
}

#[track_caller]
fn expect(launcher: &mut Child, text: &str) {
    let mut found = vec![0; text.len()];
    launcher.stdout.as_mut().unwrap().read_exact(&mut found).unwrap();
    assert_eq!(String::from_utf8_lossy(&found), text);
}

/// Waits without reading the output, and returns the status and the standard error.
#[track_caller]
fn finish(launcher: &mut Child) -> (i32, String) {
    let started = Instant::now();
    while launcher.try_wait().unwrap().is_none() && started.elapsed() < EVENTUALLY {
        sleep(Duration::from_millis(10));
    }
    launcher.kill().unwrap();
    let status = launcher.wait().unwrap().code().expect("it has hung");
    (status, launcher.stderr.take().map(|err| io::read_to_string(err).unwrap()).unwrap_or_default())
}

fn send(launcher: &Child, signal: Signal) {
    kill_process(Pid::from_child(launcher), signal).unwrap();
}

#[test]
fn nothing_is_added_and_nothing_dropped() {
    let output = script("-n 1", "printf abc; printf de >&2").output().unwrap();
    assert_eq!((&*output.stdout, &*output.stderr), (&b"abc"[..], &b"de"[..]));

    let cat = "[ $NVSHMEM_RS_RANK = 0 ] && exec cat \"$0\"; echo log >&2";
    let output = script("-n 3", cat).arg(NVSHMEM).output().unwrap();
    assert!(output.status.success() && output.stdout == fs::read(NVSHMEM).unwrap());

    let output = script("-n 3", "head -c 3000001 /dev/zero").output().unwrap();
    assert!(output.status.success() && output.stdout == vec![0; 9_000_003]);
}

#[test]
fn a_file_that_does_not_block_still_gets_everything() {
    let (mut from, to) = io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&to, true).unwrap();
    let mut launcher = script("-n 1", "head -c 1000000 /dev/zero").stdout(to).spawn().unwrap();
    sleep(Duration::from_millis(500));
    assert_eq!(io::copy(&mut from, &mut io::sink()).unwrap(), 1_000_000);
    assert_eq!(finish(&mut launcher), (0, String::new()));
}

#[test]
fn output_that_cannot_be_written_fails_the_job() {
    let full = || fs::OpenOptions::new().write(true).open("/dev/full").unwrap();
    for text in ["echo hi", "printf hi", "echo hi; sleep 600", "yes"] {
        let (status, err) = finish(&mut script("-n 2", text).stdout(full()).spawn().unwrap());
        let report = "nvshmem: the job could not write its standard output: No space left";
        assert!(status == 1 && err.starts_with(report), "{text}: {status}: {err}");
    }
    assert_eq!(finish(&mut script("-n 1", "echo hi >&2").stderr(full()).spawn().unwrap()).0, 1);

    let mut launcher = script("-n 1", "read go; echo hi").spawn().unwrap();
    (launcher.stdout, launcher.stdin) = (None, None);
    let (status, err) = finish(&mut launcher);
    assert!(status == 141 && err.contains("Broken pipe"), "{status}: {err}");
}

#[test]
fn a_prompt_shows_before_its_line_ends() {
    let ask = "[ $NVSHMEM_RS_RANK = 0 ] || exit 0; printf 'name? '; read name; echo hello $name";
    for (options, prompt) in
        [("-n 2 --timeout 30", "name? "), ("-n 2 --timeout 30 --tag", "[0] name? ")]
    {
        let mut launcher = script(options, ask).spawn().unwrap();
        expect(&mut launcher, prompt);
        launcher.stdin.take().unwrap().write_all(b"you\n").unwrap();
        expect(&mut launcher, "hello you\n");
        assert_eq!(finish(&mut launcher).0, 0);
    }
}

#[test]
fn a_line_that_pauses_stays_whole_and_one_file_gets_both_streams_in_order() {
    let (mut launcher, from) = merged(script("-n 3", "printf a; sleep 0.3; printf b >&2; echo c"));
    assert_eq!(io::read_to_string(from).unwrap(), "abc\nabc\nabc\n");
    assert_eq!(finish(&mut launcher).0, 0);
}

#[test]
fn a_line_that_never_ends_does_not_hide_the_others() {
    let folder = tempfile::tempdir().unwrap();
    let text = "if [ $NVSHMEM_RS_RANK = 0 ]; then printf working; read go; \
                else until [ -e seen ]; do sleep 0.05; done; echo stuck; fi";
    let mut command = script("-n 2 --tag --timeout 30", text);
    let mut launcher = command.current_dir(&folder).spawn().unwrap();
    expect(&mut launcher, "[0] working");
    fs::write(folder.path().join("seen"), "").unwrap();
    expect(&mut launcher, "\n[1] stuck\n");
    launcher.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(finish(&mut launcher).0, 0);
}

#[test]
fn a_descendant_that_keeps_the_pipe_does_not_keep_the_launcher() {
    // `cat` ends with its input, which this test holds.
    let mut launcher = script("-n 1", "exec 3<&0; setsid cat <&3 & printf done").spawn().unwrap();
    assert_eq!(finish(&mut launcher).0, 0);
    assert_eq!(io::read_to_string(launcher.stdout.unwrap()).unwrap(), "done");
}

#[test]
fn a_stalled_reader_delays_neither_a_deadline_nor_a_signal() {
    // The second ends by itself, with more written than the reader's pipe holds.
    for text in ["yes", "head -c 100000 /dev/zero"] {
        let (status, err) = finish(&mut script("-n 1 --timeout 1", text).spawn().unwrap());
        assert!(status == 124 && err.contains("the rest of its output is lost"), "{status}: {err}");

        let (mut launcher, mut from) = merged(script("-n 1 --grace 1", text));
        from.read_exact(&mut [0]).unwrap();
        sleep(Duration::from_millis(300));
        send(&launcher, Signal::TERM);
        assert_eq!(finish(&mut launcher).0, 143);
    }
}

#[test]
fn a_slow_reader_gets_the_last_words_of_a_job_that_fails() {
    let (mut launcher, from) = merged(script("-n 1", "head -c 100000 /dev/zero; echo why; exit 3"));
    sleep(Duration::from_secs(2));
    let all = io::read_to_string(from).unwrap();
    assert_eq!(&all[100_000..], "why\nnvshmem: PE 0 exited with status 3 before joining the job\n");
    assert_eq!(finish(&mut launcher).0, 3);
}

/// Starts two PEs that answer SIGINT and SIGTERM with `answer`.
fn trapping(options: &str, grace: &str, answer: &str) -> Child {
    let text = format!("trap '{answer}' INT TERM; echo ready; while :; do sleep 0.05; done 2>&-");
    let mut launcher = script(options, &text).env("NVSHMEM_RS_GRACE", grace).spawn().unwrap();
    expect(&mut launcher, "ready\nready\n");
    launcher
}

#[test]
fn pes_that_are_signalled_finish_their_work() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut launcher = trapping("-n 2", " ", "sleep 0.5; echo saved; exit 0");
        send(&launcher, signal);
        assert_eq!(finish(&mut launcher), (0, String::new()));
        expect(&mut launcher, "saved\nsaved\n");
    }
}

#[test]
fn a_pe_that_fails_does_not_shorten_the_others_grace() {
    let answer = "[ $NVSHMEM_RS_RANK = 1 ] && exit 7; sleep 1; echo saved; exit 0";
    let mut launcher = trapping("-n 2", "600", answer);
    send(&launcher, Signal::TERM);
    let (status, err) = finish(&mut launcher);
    assert!(status == 143 && err.contains("PE 1: exited with status 7"), "{status}: {err}");
    expect(&mut launcher, "saved\n");
}

#[test]
fn the_grace_period_ends_on_time_or_at_a_second_signal() {
    let stopped = (143, "nvshmem: the job was stopped by SIGTERM\n".to_owned());
    for (options, variable) in [("-n 2", " 0.2\n"), ("-n 2 --grace 0", "600")] {
        let mut launcher = trapping(options, variable, ":");
        send(&launcher, Signal::TERM);
        assert_eq!(finish(&mut launcher), stopped);
    }

    let mut launcher = trapping("-n 2", "600", "echo no");
    send(&launcher, Signal::TERM);
    expect(&mut launcher, "no\nno\n");
    sleep(Duration::from_secs(1));
    assert!(launcher.try_wait().unwrap().is_none());
    send(&launcher, Signal::INT);
    assert_eq!(finish(&mut launcher), stopped);
}

#[test]
fn a_grace_period_is_a_number() {
    let mut command = script("-n 1", "true");
    let (status, err) = finish(&mut command.env("NVSHMEM_RS_GRACE", "-1").spawn().unwrap());
    assert!(status == 125 && err.contains("NVSHMEM_RS_GRACE is \"-1\""), "{status}: {err}");
    let (status, err) = finish(&mut script("-n 1 --grace soon", "true").spawn().unwrap());
    assert!(status == 2 && err.contains("a number, 0 or more"), "{status}: {err}");
}
