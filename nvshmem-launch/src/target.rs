//! Chooses between the GPUs and the emulator, and puts a process on the emulator.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::Context;
use crate::variables::{self, EMULATE, MACHINE, PRELOADED, REQUIRE_GPU, RESTARTED};
use crate::{Driver, Error, Result, this_program};

/// Whether this process has come to [`Target::enter`].
static ENTERED: AtomicBool = AtomicBool::new(false);

/// When a program wants the emulator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Emulate {
    /// Only with `NVSHMEM_RS_EMULATE=1`.
    #[default]
    OnRequest,
    /// Also where there is no GPU, unless a variable forbids it.
    WithoutGpu,
    /// Whatever the machine and the variables say.
    Always,
}

/// The machine that the emulator pretends to be. The default leaves it to the variables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pretend {
    /// The number of nodes.
    pub nodes: Option<usize>,
    /// Whether the PEs of a node share one GPU without MPS.
    pub no_mps: bool,
}

/// What a job runs on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// This many GPUs, which the PEs take in turn.
    Gpus(usize),
    /// The emulator.
    Emulator {
        /// The machine that it pretends to be.
        pretend: Pretend,
        /// Why it was chosen.
        why: String,
    },
}

impl Target {
    /// Decides, from the program's wish, the variables and the machine.
    pub fn choose(emulate: Emulate, pretend: Pretend) -> Result<Self> {
        let asked = variables::flag(EMULATE)?.or(variables::text(MACHINE).map(|_| true));
        let why = match Self::wish(emulate, asked, variables::flag(REQUIRE_GPU)?)? {
            Emulate::Always => "as requested".into(),
            _ if Self::is_emulated() => "which is preloaded".into(),
            wish => match Driver::load().and_then(Driver::gpus) {
                Ok(gpus) => return Ok(Self::Gpus(gpus)),
                Err(missing @ (Error::NoDriver | Error::NoGpu(_)))
                    if wish == Emulate::WithoutGpu =>
                {
                    format!("as there is {missing}")
                }
                Err(missing) => return Err(missing),
            },
        };
        Ok(Self::Emulator { pretend, why })
    }

    fn wish(program: Emulate, emulate: Option<bool>, require_gpu: Option<bool>) -> Result<Emulate> {
        match (program, emulate, require_gpu) {
            (Emulate::Always, ..) => Ok(Emulate::Always),
            (_, Some(true), Some(true)) => Err(Error::Refused(format!(
                "{EMULATE}=1 or {MACHINE} asks for the emulator, and {REQUIRE_GPU}=1 for a GPU; unset one"
            ))),
            (_, Some(true), _) => Ok(Emulate::Always),
            (_, Some(false), _) | (_, _, Some(true)) => Ok(Emulate::OnRequest),
            _ => Ok(program),
        }
    }

    /// Whether this process runs on the emulator.
    pub fn is_emulated() -> bool {
        // SAFETY: the symbol is only looked up.
        unsafe { libloading::os::unix::Library::this().get::<*const ()>("nvshmem_rs_emulator") }
            .is_ok()
    }

    /// Refuses to go on if this process was meant to run on the emulator and does not.
    pub fn check_preload() -> Result<()> {
        if variables::text(PRELOADED).is_none() || Self::is_emulated() {
            return Ok(());
        }
        Err(Error::Refused(
            "the emulator was asked for and did not load. It needs /proc, and a dynamically linked \
             program that is not set-user-id and keeps LD_PRELOAD"
                .into(),
        ))
    }

    /// Puts a process that somebody else started on the emulator, if that is the choice, by
    /// running it again from the start. Returns if there is nothing to do.
    pub fn enter(emulate: Emulate, pretend: Pretend, announce: bool) -> Result<()> {
        ENTERED.store(true, Ordering::Relaxed);
        Self::check_preload()?;
        if Self::is_emulated() {
            return Ok(());
        }
        let Self::Emulator { why, .. } = Self::choose(emulate, pretend)? else { return Ok(()) };
        let preload = Preload::new(pretend)?;
        if announce {
            crate::note(preload.notice(&why));
        }
        let mut command = this_program()?();
        command.args(env::args_os().skip(1)).env(RESTARTED, process::id().to_string());
        preload.apply(&mut command);
        Err(command.exec()).cannot("run this program again on the emulator")
    }

    /// Whether [`enter`](Self::enter) has run this process again, and it is yet to get back there.
    pub fn is_restarting() -> bool {
        !ENTERED.load(Ordering::Relaxed)
            && variables::text(RESTARTED) == Some(process::id().to_string())
    }

    pub(crate) fn check(&self, pes: usize) -> Result<()> {
        match self {
            Self::Emulator { pretend: Pretend { nodes: Some(nodes), .. }, .. }
                if !pes.is_multiple_of(*nodes) =>
            {
                Err(Error::Refused(format!(
                    "{pes} PEs cannot be spread over {nodes} nodes: every node needs the same number"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// The emulator, ready to be loaded into the PEs of one job.
#[cfg(feature = "emulator")]
pub(crate) struct Preload(nvshmem_emu::Emulator, Pretend);

#[cfg(feature = "emulator")]
impl Preload {
    pub(crate) fn new(mut pretend: Pretend) -> Result<Self> {
        pretend.no_mps |= variables::flag(variables::MPS)? == Some(false);
        Ok(Self(nvshmem_emu::Emulator::new().cannot("prepare the emulator")?, pretend))
    }

    pub(crate) fn seed(&self) -> u64 {
        self.0.seed()
    }

    pub(crate) fn apply(&self, command: &mut Command) {
        self.0.preload(command).env(PRELOADED, "1");
        if let Some(nodes) = self.1.nodes {
            command.env(nvshmem_emu::NODES, nodes.to_string());
        }
        if self.1.no_mps {
            command.env(nvshmem_emu::NO_MPS, "1");
        }
    }
}

/// Without the feature there is no such thing.
#[cfg(not(feature = "emulator"))]
pub(crate) enum Preload {}

#[cfg(not(feature = "emulator"))]
impl Preload {
    pub(crate) fn new(_: Pretend) -> Result<Self> {
        Err(Error::Refused(
            "this job would run on the emulator, which this program was built without. Turn on \
             the `emulator` feature of the nvshmem crate, or use `nvshmem run --emulate`"
                .into(),
        ))
    }

    pub(crate) fn seed(&self) -> u64 {
        match *self {}
    }

    pub(crate) fn apply(&self, _: &mut Command) {
        match *self {}
    }
}

impl Preload {
    /// The line that keeps the emulator from ever being used silently.
    pub(crate) fn notice(&self, why: &str) -> String {
        format!("running on the CPU emulator, {why} (NVSHMEM_RS_SEED={})", self.seed())
    }
}

#[cfg(test)]
mod tests {
    use super::Emulate::{Always, OnRequest, WithoutGpu};
    use super::*;

    #[test]
    fn the_variables_overrule_all_but_a_demand() {
        let (on, off) = (Some(true), Some(false));
        for (program, emulate, require_gpu, expected) in [
            (OnRequest, None, None, Some(OnRequest)),
            (OnRequest, on, None, Some(Always)),
            (WithoutGpu, None, off, Some(WithoutGpu)),
            (WithoutGpu, off, None, Some(OnRequest)),
            (WithoutGpu, None, on, Some(OnRequest)),
            (WithoutGpu, on, on, None),
            (Always, off, on, Some(Always)),
        ] {
            assert_eq!(Target::wish(program, emulate, require_gpu).ok(), expected);
        }
    }
}
