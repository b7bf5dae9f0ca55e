//! Runs the tests that `#[nvshmem::test]` writes.
//!
//! A test starts its own binary once for each PE, with a filter that selects only itself.

use std::sync::Once;
use std::time::Duration;
use std::{env, fmt};

use nvshmem_launch::{
    Emulate, Error, Failure, Launch, Output, Pretend, Reservation, Target, Transcript, note,
    this_program, variables,
};

use crate::job::{CALL, LaunchedPe, convert};
use crate::{Config, Outcome, Pe, Races};

/// Turns a function into one ordinary test for each number of PEs.
///
/// Each test runs the function on every PE of a new job, in [checked](Config::checked) mode: on the
/// GPU if there is one, and otherwise on the emulator, which needs the `emulator` feature.
/// `NVSHMEM_RS_REQUIRE_GPU=1` makes a missing GPU a failure.
///
/// ```test_harness
/// #[nvshmem::test(pes = [1, 2, 4])]
/// fn every_pe_is_counted(pe: &nvshmem::Pe) -> nvshmem::Outcome {
///     assert_eq!(pe.all_gather_value(pe.world(), 1_u8)?.len(), pe.size());
///     Ok(())
/// }
/// ```
///
/// | Option | Effect |
/// |---|---|
/// | `pes = 2`, `pes = [1, 2]` | Makes the tests `name::pes_1` and so on. Required. |
/// | `needs_gpu` | Ignored if built on a machine with no GPU; fails if run on one. |
/// | `emulated` | Always on the emulator. |
/// | `machine = "nvswitch"` | Always on the emulator, as `shared`, `nvswitch`, `pcie`, `infiniband` or `mixed`. `:oldest` or `:newest` after the name chooses the library's release. |
/// | `nodes = 2` | Always on the emulator, with that many pretend nodes. |
/// | `no_mps` | The PEs share one GPU without MPS, real or pretended. |
/// | `config = some_fn` | Takes the options from a `fn() -> Config`. |
/// | `races = "deny"` | What the emulator does about a race: `deny`, `warn` or `off`. Warnings show even if the test passes. |
/// | `timeout = 300` | The deadline in seconds; by default `NVSHMEM_RS_TEST_TIMEOUT`, or 60 on a GPU and 300 on the emulator. |
/// | `should_fail = "text"` | Passes only if the job fails, with the text in its report or output. |
///
#[doc(inline)]
pub use nvshmem_macros::test;

/// The deadline of a test that sets none, in seconds.
const TIMEOUT: usize = 60;
/// How the emulator's report of a race begins, in PE 0.
const RACE: &str = "nvshmem-emu: race";
/// What the harness prints in each PE before the test starts.
const GREETING: &str = "\nrunning 1 test\n";

/// One test, as its attribute describes it.
#[derive(Debug)]
#[allow(missing_docs, reason = "the fields are the attribute's options")]
pub struct Test {
    /// With the crate's name in front.
    pub path: &'static str,
    pub pes: usize,
    pub needs_gpu: bool,
    pub emulated: bool,
    pub no_mps: bool,
    pub nodes: Option<usize>,
    pub machine: Option<&'static str>,
    pub races: Option<Races>,
    pub timeout: Option<usize>,
    pub should_fail: Option<&'static str>,
    pub config: fn() -> Config,
}

/// What a test returns to the harness.
pub type Verdict = Result<(), Report>;

/// Why a test failed. The harness prints it through `Debug`.
pub struct Report(String);

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a test's function may return.
#[diagnostic::on_unimplemented(
    message = "a test returns `nvshmem::Outcome` or nothing, not `{Self}`"
)]
pub trait IntoOutcome {
    /// Converts it.
    fn into_outcome(self) -> Outcome;
}

impl IntoOutcome for () {
    fn into_outcome(self) -> Outcome {
        Ok(())
    }
}

impl<E: Into<Box<dyn std::error::Error>>> IntoOutcome for Result<(), E> {
    fn into_outcome(self) -> Outcome {
        self.map_err(Into::into)
    }
}

impl Test {
    /// Runs the job; or, in one of its PEs, runs `body` and ends the process.
    pub fn run<R: IntoOutcome>(&self, body: impl FnOnce(&Pe) -> R) -> Verdict {
        if env::var_os(CALL).is_some_and(|call| call == self.path) {
            let launched = LaunchedPe::inherited().map_err(|error| Report(error.to_string()))?;
            let config = self.races.into_iter().fold((self.config)(), Config::races);
            launched.serve(&config, |pe| body(pe).into_outcome());
        }
        let transcript = Transcript::default();
        let failure = match self.launch(&transcript) {
            Ok(()) => None,
            Err(Error::Failed(failure)) => Some(*failure),
            Err(error) if self.needs_gpu => {
                return Err(Report(format!("this test needs a GPU: {}", convert(error))));
            }
            Err(error) => return Err(Report(convert(error).to_string())),
        };
        let account = self.account(failure.as_ref(), &transcript);
        match (failure, self.should_fail) {
            (None, None) => self.show_races(&transcript),
            (Some(_), Some(expected)) if account.contains(expected) => {}
            (Some(_), None) => return Err(Report(account)),
            (_, Some(expected)) => {
                let expected = format!("the job should have failed with {expected:?}");
                return Err(Report(format!("{expected}\n{account}")));
            }
        }
        print!("{account}");
        Ok(())
    }

    /// The harness hides the output of a test that passes, so this goes round it.
    fn show_races(&self, transcript: &Transcript) {
        for report in transcript.of(0).split(RACE).skip(1) {
            let (first, rest) = report.split_once('\n').unwrap_or((report, ""));
            let details = rest.lines().take_while(|line| line.starts_with("    "));
            let lines: Vec<_> = [first].into_iter().chain(details).collect();
            note(format!("warning: {} has a race{}", self.path, lines.join("\n")));
        }
    }

    fn launch(&self, transcript: &Transcript) -> Result<(), Error> {
        let target = self.target()?;
        // The emulator's race checker makes a job several times slower.
        let default = if matches!(target, Target::Gpus(_)) { TIMEOUT } else { 5 * TIMEOUT };
        let timeout = match self.timeout {
            Some(seconds) => seconds,
            None => variables::number("NVSHMEM_RS_TEST_TIMEOUT")?.unwrap_or(default).max(1),
        };
        // Without MPS a job advances one time slice at a time, so it runs alone.
        let room = if self.no_mps { usize::MAX } else { self.pes };
        let _reservation =
            matches!(target, Target::Gpus(_)).then(|| Reservation::for_test(room)).transpose()?;
        let launch = Launch {
            mps: !self.no_mps,
            output: Output::Collected(transcript.clone()),
            input: false,
            timeout: Some(Duration::from_secs(timeout as u64)),
            must_join: true,
            ..Launch::new(self.pes, target)
        };
        let (_, name) = self.path.split_once("::").expect("a test's path has its crate in front");
        let program = this_program()?;
        launch.run(|| {
            let mut command = program();
            command.args([name, "--exact", "--include-ignored", "--nocapture", "--quiet"]);
            // The harness then starts no thread with a timer, which would hide a deadlock.
            command.arg("--test-threads=1");
            command.env(CALL, self.path).envs(self.machine.map(|name| (variables::MACHINE, name)));
            if variables::text("NVSHMEM_RS_CHECKED").is_none() {
                command.env("NVSHMEM_RS_CHECKED", "1");
            }
            // The library counts PEs as sharing only if they are on the same GPU.
            if self.no_mps {
                command.env("CUDA_VISIBLE_DEVICES", first_visible_gpu());
            }
            command
        })
    }

    fn target(&self) -> Result<Target, Error> {
        let emulate = match self {
            Self { emulated: true, .. }
            | Self { nodes: Some(_), .. }
            | Self { machine: Some(_), .. } => Emulate::Always,
            Self { needs_gpu: true, .. } => Emulate::OnRequest,
            _ => Emulate::WithoutGpu,
        };
        match Target::choose(emulate, Pretend { nodes: self.nodes, no_mps: self.no_mps })? {
            Target::Emulator { .. } if self.needs_gpu => {
                Err(Error::Refused("the emulator was asked for".into()))
            }
            Target::Emulator { pretend, why } if emulate == Emulate::WithoutGpu => {
                static NOTICE: Once = Once::new();
                NOTICE.call_once(|| note(format!("tests run on the CPU emulator, {why}")));
                Ok(Target::Emulator { pretend, why })
            }
            Target::Gpus(_) if self.no_mps => Ok(Target::Gpus(1)),
            target => Ok(target),
        }
    }

    /// The failure, then the output of the PE that failed, then that of the others.
    fn account(&self, failure: Option<&Failure>, transcript: &Transcript) -> String {
        let culprit = failure.and_then(|failure| failure.pe).map(|(pe, _)| pe);
        let mut account = failure.map(|failure| format!("{failure}\n")).unwrap_or_default();
        for pe in culprit.into_iter().chain((0..self.pes).filter(|&pe| Some(pe) != culprit)) {
            let output = transcript.of(pe).replacen(GREETING, "", 1);
            if !output.is_empty() {
                account += &format!("\n-- output of PE {pe} --\n{output}");
            }
        }
        account
    }
}

fn first_visible_gpu() -> String {
    let visible = env::var("CUDA_VISIBLE_DEVICES").unwrap_or_else(|_| "0".into());
    visible.split(',').next().unwrap_or_default().into()
}
