//! One PE's life: start-up, the user's code, and shut-down or failure.

use std::any::Any;
use std::cell::Cell;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};

use nvshmem_launch::{Foreign, Member, Phase, Target, note};

use super::{Outcome, convert, foreign, take_gpu};
use crate::runtime::settings::Settings;
use crate::runtime::watchdog::{self, Watch};
use crate::{Config, Error, Pe, Result, UniqueId, lifecycle, runtime};

/// Whether this process is inside [`LaunchedPe::run`].
static IS_A_PE: AtomicBool = AtomicBool::new(false);

/// This process, as a PE that a launcher started.
pub(crate) enum LaunchedPe {
    Ours(Arc<Member>),
    Foreign(Foreign),
}

impl LaunchedPe {
    pub fn is_running() -> bool {
        IS_A_PE.load(Ordering::Relaxed)
    }

    /// Connects to our own launcher, which started it.
    pub fn inherited() -> Result<Self> {
        if Self::is_running() {
            return Err(nested());
        }
        Target::check_preload().map_err(convert)?;
        Member::connect(watchdog::blocked_in).map(Self::Ours).map_err(convert)
    }

    /// Runs the PE, and ends the process.
    pub fn serve(&self, config: &Config, body: impl FnOnce(&Pe) -> Outcome) -> ! {
        match self.run(config, body) {
            Ok(()) => process::exit(0),
            Err(error) => self.fail(1, format!("failed to start: {error}")),
        }
    }

    /// Runs the PE. Only a failure to start is returned; any later one ends the process.
    pub fn run(&self, config: &Config, body: impl FnOnce(&Pe) -> Outcome) -> Result<()> {
        // Every PE knows of it, so nobody waits for this one, and the program may go on.
        lifecycle::check_heap_is_unmapped()?;
        if IS_A_PE.swap(true, Ordering::Relaxed) {
            return Err(nested());
        }
        if let Self::Ours(member) = self {
            member.enter(Phase::Starting);
        }
        let started = self.start(config);
        match (&started, self) {
            (Ok(pe), _) => self.work(pe, body),
            (Err(error), Self::Ours(member)) => {
                member.report(1, format!("failed to start: {error}"))
            }
            (Err(_), Self::Foreign(_)) => {}
        }
        IS_A_PE.store(false, Ordering::Relaxed);
        started.map(drop)
    }

    fn work(&self, pe: &Pe, body: impl FnOnce(&Pe) -> Outcome) {
        self.enter(Phase::Running);
        note_where_panics_happen();
        match panic::catch_unwind(AssertUnwindSafe(|| body(pe))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.fail(1, format!("failed: {}", with_sources(&*error))),
            Err(payload) => self.fail(101, describe_panic(&*payload)),
        }
        self.enter(Phase::Finishing);
        if let Err(error) = pe.clone().finalize() {
            self.fail(1, format!("failed during shut-down: {error}"));
        }
        self.enter(Phase::Finished);
    }

    fn start(&self, config: &Config) -> Result<Pe> {
        let settings = Settings::new(config, runtime::library_version())?;
        let member = match self {
            Self::Ours(member) => member,
            Self::Foreign(job) => {
                watchdog::configure(job.rank, &settings)?;
                return foreign::start(job, config, settings.timeout);
            }
        };
        watchdog::configure(member.rank, &settings)?;
        let context = take_gpu(member.rank, Some(member.size))?;
        let id = if member.rank == 0 {
            UniqueId::new(config).inspect(|id| member.send_id(id.as_bytes()))?
        } else {
            let _watch = Watch::on("init", "PE 0 to send the unique id");
            UniqueId::from_bytes(&member.receive_id())?
        };
        crate::init(&context, member.rank, member.size, &id, config)
    }

    fn enter(&self, phase: Phase) {
        match self {
            Self::Ours(member) => member.enter(phase),
            Self::Foreign(_) => foreign::enter(phase),
        }
    }

    /// Ends this PE without a collective or an exit handler, either of which could wait for ever.
    fn fail(&self, status: u8, text: String) -> ! {
        let _ = io::stdout().flush();
        // A race is a likely cause.
        crate::emulator::settle();
        match self {
            Self::Ours(member) => member.fail(status, text),
            Self::Foreign(job) => {
                note(format!("PE {} {text}", job.rank));
                // SAFETY: always sound.
                unsafe { libc::_exit(status.into()) }
            }
        }
    }
}

fn nested() -> Error {
    Error::JobNotStarted {
        reason: "this process is already a PE. Start the next job after this one's `run` returns"
            .into(),
    }
}

fn with_sources(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

thread_local! {
    /// A panic's payload does not say where it came from.
    static PANICKED_AT: Cell<Option<String>> = const { Cell::new(None) };
}

fn note_where_panics_happen() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let _ = PANICKED_AT.try_with(|at| at.set(info.location().map(ToString::to_string)));
            previous(info);
        }));
    });
}

fn describe_panic(payload: &(dyn Any + Send)) -> String {
    let place = PANICKED_AT.take().map(|place| format!(" at {place}")).unwrap_or_default();
    let message = payload.downcast_ref::<String>().map(String::as_str);
    match message.or_else(|| payload.downcast_ref::<&str>().copied()) {
        Some(message) => format!("panicked{place}: {message}"),
        None => format!("panicked{place}"),
    }
}
