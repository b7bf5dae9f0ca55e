//! Runs one of the [programs](crate::programs), and checks that it leaves nothing behind.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fmt};

use nvshmem_launch::{Emulate, Pretend, Reservation, Target};
use tempfile::TempDir;

use crate::programs::PROGRAM;

/// How soon a job must be over once it has failed.
pub const PROMPTLY: Duration = Duration::from_secs(5);
/// Beyond this a program has hung.
pub const EVENTUALLY: Duration = Duration::from_secs(60);

/// What jobs run on here.
pub fn target() -> Target {
    Target::choose(Emulate::WithoutGpu, Pretend::default()).unwrap()
}

/// Waits for room on the GPU, as `#[nvshmem::test]` does.
pub fn reserve(pes: usize) -> Option<Reservation> {
    matches!(target(), Target::Gpus(_)).then(|| Reservation::for_test(pes).unwrap())
}

/// A command that runs the program that `words` names.
pub fn program(words: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env(PROGRAM, words);
    command
}

/// A program under way, with a temporary folder that marks all its descendants.
pub struct Run {
    pub child: Child,
    home: TempDir,
}

impl Run {
    pub fn start(command: &mut Command) -> Self {
        let home = tempfile::tempdir().unwrap();
        let file = |name| File::create(home.path().join(name)).unwrap();
        command.stdin(Stdio::null()).stdout(file("out")).stderr(file("err"));
        // A shell that runs the tests in the background has them ignore Ctrl-C.
        // SAFETY: the closure makes one async-signal-safe call.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        fs::create_dir(home.path().join("tmp")).unwrap();
        Self { child: command.env("TMPDIR", home.path().join("tmp")).spawn().unwrap(), home }
    }

    /// The program's `TMPDIR`.
    pub fn temp(&self) -> PathBuf {
        self.home.path().join("tmp")
    }

    /// Waits until the program has printed `text` that many times.
    pub fn await_output(&self, text: &str, times: usize) {
        let printed = within(EVENTUALLY, || self.read("out").matches(text).count() >= times);
        assert!(printed, "no {text:?} in:\n{}{}", self.read("out"), self.read("err"));
    }

    /// Waits until the program and everything that it started have ended, and no file is left.
    pub fn finish(mut self, limit: Duration) -> Ended {
        let is_over = within(limit, || {
            self.child.try_wait().unwrap().is_some() && self.processes().is_empty()
        });
        let status = self.child.try_wait().unwrap().and_then(|status| status.code());
        let ended = Ended { status, out: self.read("out"), err: self.read("err") };
        assert!(is_over, "{:?} still run after {limit:?}\n{ended}", self.processes());
        let files: Vec<_> = fs::read_dir(self.temp()).unwrap().collect();
        assert!(files.is_empty(), "{files:?} are left\n{ended}");
        ended
    }

    /// The `/proc` folders of the program and its descendants.
    pub fn processes(&self) -> Vec<PathBuf> {
        let mark = [b"TMPDIR=", self.temp().as_os_str().as_bytes()].concat();
        let is_marked = |process: &PathBuf| {
            let variables = fs::read(process.join("environ")).unwrap_or_default();
            variables.split(|&byte| byte == 0).any(|variable| variable == mark)
        };
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|entry| entry.path())
            .filter(is_marked)
            .collect()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: always sound. The id is that of a child that has not been reaped.
        unsafe { libc::kill(self.child.id() as i32, signal) };
    }

    fn read(&self, name: impl AsRef<OsStr>) -> String {
        fs::read_to_string(self.home.path().join(name.as_ref())).unwrap()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs a program to its end.
pub fn run(command: &mut Command) -> Ended {
    Run::start(command).finish(EVENTUALLY)
}

pub struct Ended {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ended {
    /// Checks for success, and for these lines in any order.
    #[track_caller]
    pub fn printed(&self, expected: &[&str]) {
        let (mut lines, mut expected) = (self.out.lines().collect::<Vec<_>>(), expected.to_vec());
        lines.sort_unstable();
        expected.sort_unstable();
        assert!(self.status == Some(0) && lines == expected, "expected {expected:?}\n{self}");
    }

    /// Checks for failure, and for these texts on standard error.
    #[track_caller]
    pub fn failed(&self, expected: &[&str]) {
        let is_said = expected.iter().all(|text| self.err.contains(text));
        assert!(self.status != Some(0) && is_said, "expected a failure with {expected:?}\n{self}");
    }
}

impl fmt::Display for Ended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "status {:?}\n-- output --\n{}-- errors --\n{}", self.status, self.out, self.err)
    }
}

fn within(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !done() {
        if started.elapsed() > limit {
            return false;
        }
        sleep(Duration::from_millis(20));
    }
    true
}
