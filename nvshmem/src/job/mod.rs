//! Runs one piece of code on every PE, under any launcher or none.

mod foreign;
mod join;
mod replay;

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;
use std::{env, process};

use bytemuck::Pod;
use cudarc::driver::CudaContext;
use nvshmem_launch::{
    Emulate, Foreign, Launch, Member, Notebook, Pretend, Signals, Target, this_program, warn,
};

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
/// ```
/// fn main() -> nvshmem::Result<()> {
///     let job = nvshmem::Job::new().pes(4).emulate_without_gpu(true).launch()?;
///     job.run(|pe| {
///         assert!(pe.id().index() < 4 && pe.size() == 4);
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
    grace: Option<Duration>,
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

    /// How long the PEs that this program starts have to finish after SIGINT or SIGTERM: by default
    /// `NVSHMEM_RS_GRACE` seconds, or ten.
    ///
    /// The signal is forwarded to the PEs that handle it. If none does, the job stops at once.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = Some(grace);
        self
    }

    /// Starts the PEs, unless a launcher has, and returns in each of them. Call it first in `main`.
    ///
    /// The program then behaves just as under mpirun: every PE runs all that follows, once. The
    /// first process is only their launcher, and exits with the job's status as `nvshmem run` does.
    /// Code before this call runs there too, so it should do no more than read the arguments.
    ///
    /// ```
    /// fn main() -> Result<(), Box<dyn std::error::Error>> {
    ///     let job = nvshmem::Job::new().pes(2).emulate_without_gpu(true).launch()?;
    ///     for size in [1 << 10, 1 << 20] {
    ///         job.run(|pe| Ok(assert_eq!(pe.zeros::<f32>(size)?.len(), size)))?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// [`Error::NoDriver`], [`Error::NoGpu`], [`Error::InvalidOption`], [`Error::SystemLimit`] and
    /// [`Error::JobNotStarted`] if the PEs cannot start, or a job has run before this call.
    pub fn launch(self) -> Result<Self> {
        if let Some(place) = Call::any() {
            let reason =
                format!("the job at {place} came before `launch`. Call it first in `main`");
            return Err(Error::JobNotStarted { reason });
        }
        if let Some(rank) = launched_rank()? {
            Target::enter(self.emulate(), self.pretend, rank == 0).map_err(convert)?;
            return Ok(self);
        }
        match start_again(Launch { signals: Signals::Take, ..self.local()? }, None) {
            Ok(()) => process::exit(0),
            Err(failed @ nvshmem_launch::Error::Failed(_)) => process::exit(failed.report().into()),
            Err(error) => Err(convert(error)),
        }
    }

    /// Runs `body` on every PE, between start-up and shut-down.
    ///
    /// After [`launch`](Self::launch), and under `nvshmem run`, mpirun, srun or torchrun, this
    /// process is one of the PEs, and `run` returns on each of them.
    ///
    /// Otherwise `run` starts this program again for each PE, with the same arguments and in the
    /// folder where it began, and waits. Each PE [replays](is_replayed) the program up to this
    /// call, **with all its side effects**; only earlier jobs are skipped, and give the result that
    /// they had here. The PE exits when its job ends, and drops nothing that was made before `run`.
    /// In a test, use [`#[nvshmem::test]`](crate::test) instead.
    ///
    /// A PE whose `body` fails or panics does not return: it reports, skips shut-down and exits
    /// with a failure. The others are stopped, even under a launcher that would let them wait.
    ///
    /// # Errors
    /// [`Error::NoDriver`], [`Error::NoGpu`], [`Error::InvalidOption`], [`Error::SystemLimit`] and
    /// [`Error::JobNotStarted`] if the job cannot start. [`Error::JobFailed`] if it started here and
    /// a PE failed. Under a launcher, those of [`init`](crate::init).
    #[track_caller]
    pub fn run(&self, body: impl FnOnce(&Pe) -> Outcome) -> Result<()> {
        self.perform(&Call::next(Location::caller()), body)
    }

    /// [`run`](Self::run), for a `body` that has an error type of its own, such as `anyhow::Error`.
    ///
    /// ```
    /// fn solve(pe: &nvshmem::Pe) -> nvshmem::Result<()> {
    ///     pe.barrier_all()
    /// }
    ///
    /// let job = nvshmem::Job::new().emulate_without_gpu(true).launch()?;
    /// assert_eq!(job.try_run(solve), Ok(()));
    /// # Ok::<(), nvshmem::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`run`](Self::run). An error of `body` ends the job, and is reported with its causes.
    #[track_caller]
    pub fn try_run<E>(&self, body: impl FnOnce(&Pe) -> Result<(), E>) -> Result<()>
    where
        E: Into<Box<dyn std::error::Error>>,
    {
        self.run(|pe| body(pe).map_err(Into::into))
    }

    /// [`run`](Self::run), which returns the value of each PE's `body`, in order of PE.
    ///
    /// Every process in which the call returns gets all the values.
    ///
    /// ```
    /// let job = nvshmem::Job::new().pes(3).emulate_without_gpu(true).launch()?;
    /// assert_eq!(job.gather(|pe| Ok(10 * pe.id().index()))?, [0, 10, 20]);
    /// # Ok::<(), nvshmem::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`run`](Self::run).
    #[track_caller]
    pub fn gather<T: Pod>(
        &self,
        body: impl FnOnce(&Pe) -> Result<T, Box<dyn std::error::Error>>,
    ) -> Result<Vec<T>> {
        let (call, mut here) = (Call::next(Location::caller()), None);
        self.perform(&call, |pe| {
            let values = here.insert(pe.all_gather_value(pe.world(), body(pe)?)?);
            if call.is_the_origin() && pe.id().index() == 0 {
                call.hand_back(bytemuck::cast_slice(values))?;
            }
            Ok(())
        })?;
        here.map_or_else(|| Ok(bytemuck::pod_collect_to_vec(&call.values()?)), Ok)
    }

    fn perform(&self, call: &Call, body: impl FnOnce(&Pe) -> Outcome) -> Result<()> {
        if Call::are_replayed() {
            let launched = LaunchedPe::inherited()?;
            if call.is_the_origin() {
                launched.serve(&self.config, body);
            }
            return call.result().map(drop);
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
                (None, None) => return call.start(|name, notebook| self.replay(name, notebook)),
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

    /// Starts PEs that replay the program up to the call of that name.
    fn replay(&self, call: &str, notebook: &Notebook) -> Result<()> {
        let (signals, notebook) = (Signals::Share, Some(notebook.clone()));
        let launch = Launch { must_join: true, signals, notebook, ..self.local()? };
        start_again(launch, Some(call)).map_err(convert)
    }

    /// This job on this machine.
    fn local(&self) -> Result<Launch> {
        Settings::new(&self.config, library_version())?;
        let target = Target::choose(self.emulate(), self.pretend).map_err(convert)?;
        let pes = self.pes.unwrap_or(match target {
            Target::Gpus(gpus) => gpus,
            Target::Emulator { .. } => {
                EMULATED_PES_PER_NODE.saturating_mul(self.pretend.nodes.unwrap_or(1))
            }
        });
        Ok(Launch { grace: self.grace, ..Launch::new(pes, target) })
    }
}

/// Runs this program, with its arguments, as each PE.
fn start_again(launch: Launch, call: Option<&str>) -> nvshmem_launch::Result<()> {
    let program = this_program()?;
    launch.run(|| {
        let mut command = program();
        command.args(env::args_os().skip(1)).envs(call.map(|call| (CALL, call)));
        command
    })
}

/// This process's number, if a launcher has started it.
fn launched_rank() -> Result<Option<usize>> {
    match Member::place().map_err(convert)? {
        Some((rank, _)) => Ok(Some(rank)),
        None => Ok(Foreign::detect().map_err(convert)?.map(|job| job.rank)),
    }
}

/// Whether the code that asks has already run, and now runs again only to get to a job.
///
/// That is so in the PEs that [`Job::run`] starts, until they reach their job, and in a process
/// that has started afresh to move to the emulator. It is never so after [`Job::launch`].
///
/// ```
/// let is_a_pe = nvshmem::is_replayed();
/// if !is_a_pe {
///     println!("this is printed once");
/// }
/// nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|_| {
///     assert!(is_a_pe && !nvshmem::is_replayed());
///     Ok(())
/// })?;
/// # Ok::<(), nvshmem::Error>(())
/// ```
pub fn is_replayed() -> bool {
    Call::are_replayed() && !LaunchedPe::is_running() || Target::is_restarting()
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

/// Whether this process runs on the CPU emulator.
///
/// In a process that starts its own job, only the PEs do: ask after [`Job::launch`] or inside
/// [`Job::run`].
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
