//! The process that stops a job's PEs and its MPS daemon, even if the launcher is killed.
//!
//! It is a shell script, since a library can neither `fork` a threaded program nor count on a
//! helper being installed. It acts when its input closes, so every job ends by the same route.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;

use rustix::process::{getpid, setsid};

use crate::Result;
use crate::error::Context;

/// What the job wants of MPS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MpsWish {
    Off,
    /// Only the daemon that is running, if any, whose clients the PEs will be in any case.
    Use,
    /// That daemon, or else a private one.
    Start,
}

/// What it got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Mps {
    None,
    Running,
    Private(PathBuf),
}

/// Dropping this stops the job, and returns once all is cleared up.
#[derive(Debug)]
pub(crate) struct Cleanup {
    input: Arc<ChildStdin>,
    /// Dropped after `input`, whose closing it waits on.
    _script: Script,
    pub(crate) mps: Mps,
    /// Why a private daemon could have no folder, if so.
    pub(crate) no_folder: Option<String>,
}

#[derive(Debug)]
struct Script(Child);

impl Drop for Script {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

impl Cleanup {
    pub(crate) fn start(mps: MpsWish) -> Result<Self> {
        let wanted = match mps {
            MpsWish::Off => "off",
            MpsWish::Use => "use",
            MpsWish::Start => "start",
        };
        let mut command = Command::new("/bin/sh");
        // By way of a variable, so that `ps` shows one short line.
        command.args(["-c", "eval \"$script\"", "nvshmem-cleanup", wanted]);
        command.env("script", include_str!("cleanup.sh"));
        // A daemon would hold every client to the share that is meant for one PE.
        command.env_remove("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
        // Out of reach of Ctrl-C, and of a signal to the launcher's group.
        command.process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut script = Script(command.spawn().cannot("run /bin/sh")?);
        let input = Arc::new(script.0.stdin.take().expect("it is piped"));

        let mut answer = Vec::new();
        let mut output = BufReader::new(script.0.stdout.take().expect("it is piped"));
        output.read_until(b'\n', &mut answer).cannot("hear from the job's clean-up process")?;
        let answer = answer.strip_suffix(b"\n").ok_or(io::ErrorKind::UnexpectedEof);
        let answer = answer.cannot("hear from the job's clean-up process")?;
        let no_folder =
            answer.strip_prefix(b"no-folder ").map(|why| String::from_utf8_lossy(why).into());
        let mps = match answer {
            b"running" => Mps::Running,
            other => other.strip_prefix(b"private ").map_or(Mps::None, |directory| {
                Mps::Private(OsString::from_vec(directory.to_vec()).into())
            }),
        };
        Ok(Self { input, _script: script, mps, no_folder })
    }

    /// Puts `command` in a session of its own, which the clean-up process kills in the end.
    ///
    /// The child announces itself, so there is no moment at which the launcher's death would
    /// orphan it. `command` must be dropped before the clean-up process is.
    pub(crate) fn adopt(&self, command: &mut Command) {
        let input = Arc::clone(&self.input);
        let announce = move || {
            setsid()?;
            let mut line = io::Cursor::new([0; 32]);
            writeln!(line, "group {}", getpid().as_raw_nonzero())?;
            (&*input).write_all(&line.get_ref()[..line.position() as usize])
        };
        // SAFETY: the closure makes only async-signal-safe system calls, and allocates nothing.
        unsafe { command.pre_exec(announce) };
    }

    /// Names a process that uses the GPU.
    pub(crate) fn add_process(&self, pid: u32) {
        self.tell(&format!("process {pid}\n"));
    }

    /// Names the first PE on a GPU shared without MPS, which makes a shared-memory segment.
    pub(crate) fn add_segment(&self, first_pe: usize) {
        self.tell(&format!("segment {first_pe}\n"));
    }

    fn tell(&self, line: &str) {
        // If the script was killed, the launcher and the PEs themselves still end the job.
        let _ = (&*self.input).write_all(line.as_bytes());
    }
}
