//! Starts the PEs.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use crate::cleanup::{Cleanup, Mps, MpsWish};
use crate::error::Context;
use crate::process::Process;
use crate::relay::Relay;
use crate::signals::Catcher;
use crate::supervisor::{Running, Start, Supervisor};
use crate::target::Preload;
use crate::{
    Defaults, Driver, Error, Foreign, Notebook, Output, Result, Signals, Target, gpus_in_use,
    variables,
};

/// How long the PEs have to finish after a signal, unless the user says.
const GRACE: Duration = Duration::from_secs(10);
/// How many hardware queues an MPS server is known to have for its clients. It lacks twice as many.
const SERVER_QUEUES: usize = 64;
/// More local processes than this are taken for a slip of the hand.
const MOST_PES: usize = 1024;

/// A job on this machine.
#[derive(Clone, Debug)]
pub struct Launch {
    /// How many processes to start.
    pub pes: usize,
    /// What they run on.
    pub target: Target,
    /// Whether PEs that share a GPU may use MPS. `NVSHMEM_RS_MPS=0` also forbids it.
    pub mps: bool,
    /// Where their output goes.
    pub output: Output,
    /// Whether PE 0 reads the launcher's standard input. The others never do.
    pub input: bool,
    /// How long the job may take.
    pub timeout: Option<Duration>,
    /// Whether it is a failure if the processes end without ever joining the job.
    pub must_join: bool,
    /// What to do about SIGINT and SIGTERM.
    pub signals: Signals,
    /// How long the PEs have to finish after one, if not `NVSHMEM_RS_GRACE` or ten seconds.
    pub grace: Option<Duration>,
    /// A notebook to share with the PEs.
    pub notebook: Option<Notebook>,
}

impl Launch {
    /// A job with plain output and no deadline.
    pub fn new(pes: usize, target: Target) -> Self {
        Self {
            pes,
            target,
            mps: true,
            output: Output::Plain,
            input: true,
            timeout: None,
            must_join: false,
            signals: Signals::Leave,
            grace: None,
            notebook: None,
        }
    }

    /// Runs `program()` once for each PE. On return no process or file of the job is left.
    pub fn run(&self, program: impl Fn() -> Command) -> Result<()> {
        self.check()?;
        let (grace, catcher) = (self.grace()?, Catcher::new(self.signals));
        let preload = match &self.target {
            Target::Emulator { pretend, why } => {
                let preload = Preload::new(*pretend)?;
                self.say(crate::note, preload.notice(why));
                Some(preload)
            }
            Target::Gpus(_) => None,
        };

        let wanted = self.mps_wanted()?;
        let (sender, events) = mpsc::channel();
        let (relay, pipes) =
            Relay::start(&self.output, self.pes).cannot("carry the PEs' output")?;
        let supervisor = Supervisor::new(self, grace, relay, catcher);
        let cleanup = Cleanup::start(wanted)?;
        let mut job = Running { cleanup, pes: Vec::new(), events, id: None, start: Start::Free };
        if let Some(gpus) = self.shared_gpus().filter(|_| job.cleanup.mps == Mps::None) {
            if wanted == MpsWish::Start {
                let why = match &job.cleanup.no_folder {
                    Some(why) => &format!("MPS has no temporary folder ({why}; set TMPDIR)"),
                    None => "`nvidia-cuda-mps-control -d` failed",
                };
                self.say(crate::warn, format!(
                    "PEs share a GPU and {why}, so collectives, teams and waits on a stream are \
                     unavailable; `nvshmem doctor` says more"
                ));
            }
            job.start = Start::OneAtATime(None);
            (0..gpus).for_each(|first_pe| job.cleanup.add_segment(first_pe));
        }

        let defaults = self.defaults();
        for (pe, output) in pipes.into_iter().enumerate() {
            let mut command = program();
            command.env(variables::RANK, pe.to_string()).env(variables::SIZE, self.pes.to_string());
            command.stdin(if pe == 0 && self.input { Stdio::inherit() } else { Stdio::null() });
            defaults.variables().for_each(|(name, value)| set_default(&mut command, name, value));
            match &preload {
                Some(preload) => preload.apply(&mut command),
                None => self.prepare_for_gpu(&mut command, wanted, &job.cleanup.mps),
            }
            if let Some(notebook) = &self.notebook {
                notebook.pass(&mut command).cannot("share a file with the PEs")?;
            }
            job.cleanup.adopt(&mut command);
            let action = format!("start {} as PE {pe}", Path::new(command.get_program()).display());
            job.pes.push(Process::start(pe, command, output, &sender).cannot(action)?);
        }

        match supervisor.run(job, preload.as_ref().map(Preload::seed)) {
            Some(failure) => Err(Error::Failed(Box::new(failure))),
            None => Ok(()),
        }
    }

    fn check(&self) -> Result<()> {
        let refuse = |problem| Err(Error::Refused(problem));
        if !(1..=MOST_PES).contains(&self.pes) {
            return refuse(format!("a job has 1 to {MOST_PES} local PEs, not {}", self.pes));
        }
        self.target.check(self.pes)?;
        let around = match Foreign::detect()? {
            _ if variables::text(variables::CHANNEL).is_some() => "the nvshmem launcher",
            Some(foreign) if foreign.size > 1 => foreign.name,
            _ => return Ok(()),
        };
        refuse(format!(
            "cannot start a job from inside one that {around} started, since each of its \
             processes would start its own. Use one launcher only"
        ))
    }

    fn grace(&self) -> Result<Duration> {
        let (None, Some(text)) = (self.grace, variables::text(variables::GRACE)) else {
            return Ok(self.grace.unwrap_or(GRACE));
        };
        variables::seconds(&text).ok_or_else(|| {
            let name = variables::GRACE;
            Error::Refused(format!("{name} is {text:?}; it must be a number of seconds, 0 or more"))
        })
    }

    /// The number of GPUs in use, if PEs share them.
    fn shared_gpus(&self) -> Option<usize> {
        match self.target {
            Target::Gpus(gpus) if (1..self.pes).contains(&gpus) => {
                Some(gpus_in_use(self.pes, gpus))
            }
            _ => None,
        }
    }

    fn defaults(&self) -> Defaults {
        // A pretend machine has what its name says.
        let Target::Gpus(gpus) = self.target else {
            return Defaults { no_network: false, no_multicast: false };
        };
        let gpus: Vec<_> = (0..gpus_in_use(self.pes, gpus)).cycle().take(self.pes).collect();
        Defaults::for_one_node(&gpus, |&from, &to| {
            Driver::load().is_ok_and(|driver| driver.is_coherent(from, to))
        })
    }

    fn mps_wanted(&self) -> Result<MpsWish> {
        let allowed = self.mps && variables::flag(variables::MPS)? != Some(false);
        Ok(match self.target {
            Target::Gpus(_) if allowed && self.shared_gpus().is_some() => MpsWish::Start,
            Target::Gpus(1..) if allowed => MpsWish::Use,
            _ => MpsWish::Off,
        })
    }

    fn prepare_for_gpu(&self, command: &mut Command, wanted: MpsWish, mps: &Mps) {
        // The PEs meet on loopback, at a port of their own.
        command.envs(variables::LOOPBACK);
        command.env_remove(variables::SESSION);

        let sharers = self.shared_gpus().map_or(1, |gpus| self.pes.div_ceil(gpus));
        if *mps != Mps::None {
            if sharers > 1 {
                // NVSHMEM gives full support only if the shares on a GPU add up to 100 at most.
                let share = (100 / sharers).max(1);
                set_default(command, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", share.to_string());
            }
            // A client's default is 2 queues, and a pending wait blocks every stream on its queue.
            // But a server's queues are few, and one that is not ours may have other clients.
            let most = if *mps == Mps::Running { 4 } else { 8 };
            let queues = (SERVER_QUEUES / sharers).clamp(2, most);
            set_default(command, "CUDA_DEVICE_MAX_CONNECTIONS", queues.to_string());
        }
        if let Mps::Private(directory) = mps {
            command.env("CUDA_MPS_PIPE_DIRECTORY", directory);
            // The daemon has applied the list, and its clients see only those GPUs, renumbered.
            command.env_remove("CUDA_VISIBLE_DEVICES");
        } else if wanted == MpsWish::Off {
            command.env("CUDA_MPS_PIPE_DIRECTORY", "/dev/null/no-mps");
        }
    }

    /// Tells the user something in one line, unless the output is being collected.
    fn say(&self, how: fn(String), text: String) {
        if !matches!(self.output, Output::Collected(_)) {
            how(text);
        }
    }
}

/// Sets a variable unless the user has.
fn set_default(command: &mut Command, name: &str, value: impl AsRef<OsStr>) {
    if variables::text(name).is_none() {
        command.env(name, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pes_meet_on_loopback_whatever_the_user_has_set() {
        let mut command = Command::new("true");
        command.env(variables::INTERFACE, "eth0").env(variables::FAMILY, "AF_INET6");
        Launch::new(2, Target::Gpus(2)).prepare_for_gpu(&mut command, MpsWish::Off, &Mps::None);
        for (name, value) in [(variables::INTERFACE, "lo"), (variables::FAMILY, "AF_INET")] {
            assert!(command.get_envs().any(|set| set == (name.as_ref(), Some(value.as_ref()))));
        }
    }
}
