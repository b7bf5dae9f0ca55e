//! Runs one piece of code on every PE, under any launcher or none.

mod foreign;
mod join;
mod replay;

use std::env;
use std::panic::Location;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use nvshmem_launch::{Emulate, Foreign, Launch, Member, Pretend, Target, this_program, warn};

use crate::error::refusal;
use crate::runtime::settings::Settings;
use crate::runtime::{Watch, driver, library_version};
use crate::{Config, Error, Pe, PeId, Result};
pub(crate) use join::LaunchedPe;
pub(crate) use replay::CALL;
use replay::Call;

/// What the code of a PE returns. `?` works on any error type; convert a
/// `Box<dyn Error + Send + Sync>` with `map_err(|error| error as Box<dyn Error>)`.
pub type Outcome = std::result::Result<(), Box<dyn std::error::Error>>;

/// The PEs of an emulated job that does not say how many it wants.
const EMULATED_PES_PER_NODE: usize = 2;

/// Starts a job, or joins the one that a launcher started.
///
/// ```no_run
/// fn main() -> nvshmem::Result<()> {
///     nvshmem::Job::new().pes(4).run(|pe| {
///         println!("PE {} of {}", pe.id(), pe.size());
///         Ok(())
///     })
/// }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Job {
    pes: Option<usize>,
    config: Config,
    emulate_without_gpu: bool,
    pretend: Pretend,
}

impl Job {
    /// A job with one PE on each visible GPU.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many PEs to start. They take the visible GPUs in turn, and share them through MPS if
    /// there are too few. Under a launcher, the launcher's number counts instead.
    pub fn pes(mut self, pes: usize) -> Self {
        self.pes = Some(pes);
        self
    }

    /// The library's options.
    pub fn config(mut self, config: Config) -> Self {
        self.config = config;
        self
    }

    /// Whether to run on the CPU emulator where there is no GPU, with a line on standard error that
    /// says so. It needs the `emulator` feature, and `NVSHMEM_RS_REQUIRE_GPU=1` overrules it.
    pub fn emulate_without_gpu(mut self, emulate: bool) -> Self {
        self.emulate_without_gpu = emulate;
        self
    }

    /// Runs on the emulator even if there is a GPU, with the PEs spread evenly over this many
    /// pretend nodes. It needs the `emulator` feature.
    pub fn emulate_nodes(mut self, nodes: usize) -> Self {
        self.pretend.nodes = Some(nodes);
        self
    }

    /// Runs `body` on every PE, between start-up and shut-down.
    ///
    /// Under `nvshmem run`, mpirun, srun or torchrun this process is one of the PEs, and `run`
    /// returns on each of them.
    ///
    /// Otherwise `run` starts this program again for each PE, with the same arguments, and waits.
    /// So code before `run` runs in every process and must reach the same call, and code after it
    /// runs only here. A PE skips the program's earlier calls of `run`, which give it the result
    /// that they had here, and exits when its own ends. In a test, use
    /// [`#[nvshmem::test]`](crate::test) instead.
    ///
    /// A PE whose `body` fails or panics does not return: it reports, skips shut-down and exits
    /// with a failure. The others are stopped, even under a launcher that would let them wait.
    ///
    /// # Errors
    /// [`Error::NoDriver`], [`Error::NoGpu`], [`Error::InvalidOption`] and
    /// [`Error::JobNotStarted`] if the job cannot start. [`Error::JobFailed`] if it started here and
    /// a PE failed. Under a launcher, those of [`init`](crate::init).
    #[track_caller]
    pub fn run(&self, body: impl FnOnce(&Pe) -> Outcome) -> Result<()> {
        let call = Call::next(Location::caller());
        if call.is_replayed() {
            let launched = LaunchedPe::inherited()?;
            return call.replay().unwrap_or_else(|| launched.serve(&self.config, body));
        }
        // A process that changes to the emulator starts afresh, so it must not join first.
        let launched =
            match (Member::place().map_err(convert)?, Foreign::detect().map_err(convert)?) {
                (Some((rank, size)), _) => {
                    self.enter(rank, size).and_then(|()| LaunchedPe::inherited())?
                }
                (None, Some(job)) => {
                    self.enter(job.rank, job.size).map(|()| LaunchedPe::Foreign(job))?
                }
                (None, None) => return call.record(self.launch(&call)),
            };
        launched.run(&self.config, body)
    }

    fn emulate(&self) -> Emulate {
        match (self.pretend.nodes, self.emulate_without_gpu) {
            (Some(_), _) => Emulate::Always,
            (None, true) => Emulate::WithoutGpu,
            (None, false) => Emulate::OnRequest,
        }
    }

    /// Readies a process that a launcher started.
    fn enter(&self, rank: usize, size: usize) -> Result<()> {
        Target::enter(self.emulate(), self.pretend, rank == 0).map_err(convert)?;
        if let Some(pes) = self.pes.filter(|&pes| pes != size && rank == 0) {
            warn(format!("the job has the launcher's {size} PEs, not the program's {pes}"));
        }
        Ok(())
    }

    fn launch(&self, call: &Call) -> Result<()> {
        Settings::new(&self.config, library_version())?;
        let target = Target::choose(self.emulate(), self.pretend).map_err(convert)?;
        let pes = self.pes.unwrap_or(match target {
            Target::Gpus(gpus) => gpus,
            Target::Emulator { .. } => {
                EMULATED_PES_PER_NODE.saturating_mul(self.pretend.nodes.unwrap_or(1))
            }
        });
        let program = this_program().map_err(convert)?;
        let launch = Launch { must_join: true, ..Launch::new(pes, target) };
        let result = launch.run(|| {
            let mut command = program();
            command.args(env::args_os().skip(1)).envs(call.variables());
            command
        });
        result.map_err(convert)
    }
}

/// Moves this process to the CPU emulator if there is no GPU, or if `NVSHMEM_RS_EMULATE=1`.
///
/// It is for programs that call [`init`](crate::init) themselves; a [`Job`] has
/// [an option](Job::emulate_without_gpu) instead. Moving runs the program again from its start, so
/// call this first in `main`, before MPI starts. It needs the `emulator` feature.
///
/// # Errors
/// [`Error::NoDriver`] or [`Error::NoGpu`] if a variable forbids the emulator, and
/// [`Error::JobNotStarted`] if it cannot be loaded.
pub fn emulate_without_gpu() -> Result<()> {
    let foreign = Foreign::detect().ok().flatten().map(|job| job.rank);
    let rank = Member::place().map_err(convert)?.map(|(rank, _)| rank).or(foreign);
    Target::enter(Emulate::WithoutGpu, Pretend::default(), rank.unwrap_or(0) == 0).map_err(convert)
}

/// Whether this process runs on the CPU emulator, where no kernel of the user's can.
///
/// In a process that starts its own job, only the PEs do: ask inside [`Job::run`].
pub fn is_emulated() -> bool {
    Target::is_emulated()
}

/// The PEs of a node take its visible GPUs in turn.
fn take_gpu(local_rank: usize, local_size: Option<usize>) -> Result<Arc<CudaContext>> {
    let _watch = Watch::on("init", "the CUDA driver to start");
    driver::load()?;
    let gpus = CudaContext::device_count()? as usize;
    Ok(CudaContext::new(local_rank % nvshmem_launch::gpus_in_use(local_size.unwrap_or(1), gpus))?)
}

/// Not a `From`, which would make the launcher's crate part of this one's interface.
pub(crate) fn convert(error: nvshmem_launch::Error) -> Error {
    use nvshmem_launch::Error::{Failed, NoDriver, NoGpu, Refused, System};
    match error {
        NoDriver => Error::NoDriver { reason: "libcuda.so.1 cannot be loaded".into() },
        // The driver's own status tells a missing GPU from a broken driver.
        NoGpu(_) => driver::load().err().unwrap_or(Error::NoGpu {}),
        Refused(_) | System { .. } => refusal(error, |reason| Error::JobNotStarted { reason }),
        Failed(failure) => Error::JobFailed {
            pe: failure.pe.map(|(pe, _)| PeId::new(pe)),
            status: failure.status(),
            report: failure.to_string(),
        },
    }
}
