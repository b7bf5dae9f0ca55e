//! Start-up under another launcher: mpirun, mpiexec, srun or torchrun.

use std::sync::OnceLock;
use std::time::Duration;

use cudarc::driver::CudaContext;
use nvshmem_launch::variables::{INTERFACE, LOOPBACK};
use nvshmem_launch::{Foreign, Gathering, Meeting, Peers, Phase, bootstrap_address};

use super::{convert, is_emulated, take_gpu};
use crate::lifecycle::{self, Bootstrap};
use crate::runtime::Watch;
use crate::{Config, Error, Pe, Result, UniqueId};

const BOOTSTRAP: &str = "NVSHMEM_BOOTSTRAP";
/// How long the processes of one node wait for each other, unless a timeout is set.
const TIME_TO_MEET: Duration = Duration::from_secs(300);

/// Set in this process's first job, and kept for its later ones.
static PEERS: OnceLock<Peers> = OnceLock::new();

/// Starts the PE. From as early as the launcher allows, it ends if another PE does.
pub(super) fn start(job: &Foreign, config: &Config, timeout: Option<Duration>) -> Result<Pe> {
    if let Some(peers) = PEERS.get() {
        peers.rejoin().map_err(convert)?;
    }
    // `UID` names no plugin that could ask a launcher. It leaves the way to meet to us.
    let plugin = chosen(config, BOOTSTRAP).filter(|name| !name.eq_ignore_ascii_case("UID"));
    let started = match (plugin, &job.meeting) {
        (Some(plugin), _) => by_plugin(job, config.clone().set(BOOTSTRAP, plugin)),
        (None, Meeting::Plugin(BOOTSTRAP, plugin)) => {
            by_plugin(job, config.clone().set(BOOTSTRAP, *plugin))
        }
        (None, Meeting::Plugin(name, version)) => {
            let mut config = with_defaults(config.clone(), [(*name, *version)]);
            if config.variable(BOOTSTRAP).is_some() {
                config = config.set(BOOTSTRAP, "PMI");
            }
            by_plugin(job, config)
        }
        (None, Meeting::Local(name)) => locally(job, name, config, timeout.unwrap_or(TIME_TO_MEET)),
        (None, Meeting::Impossible(remedy)) => Err(Error::JobNotStarted {
            reason: format!("{} gives its processes no way to meet. {remedy}", job.name),
        }),
    };
    if let (Err(error), Some(peers)) = (&started, PEERS.get()) {
        peers.withdraw(&error.to_string());
    }
    started
}

/// Tells the other PEs how far this one has got.
pub(super) fn enter(phase: Phase) {
    PEERS.get().expect("every start-up that succeeds has set them").enter(phase);
}

/// Meets at sockets of this node, before anything that is likely to fail.
fn locally(job: &Foreign, name: &str, config: &Config, limit: Duration) -> Result<Pe> {
    if let Some(peers) = first_peers(job) {
        let _watch = Watch::on("init", "the other PEs to start");
        peers.link_locally(name, limit).map_err(convert)?;
    }
    let context = take_gpu(job.local_rank, job.local_size)?;
    let config = LOOPBACK.iter().fold(config.clone(), |config, set| config.set(set.0, set.1));

    let watch = Watch::on("init", "the other PEs to share the unique id");
    let (config, id) = if job.rank == 0 {
        let others = Gathering::host(name, job.size, context.ordinal(), limit).map_err(convert)?;
        let config = with_defaults(config, others.defaults.variables());
        let id = UniqueId::new(&config)?;
        others.send_id(id.as_bytes()).map_err(convert)?;
        (config, id)
    } else {
        let (defaults, id) = Gathering::attend(name, context.ordinal(), limit).map_err(convert)?;
        (with_defaults(config, defaults.variables()), UniqueId::from_bytes(&id)?)
    };
    drop(watch);
    crate::init(&context, job.rank, job.size, &id, &config)
}

/// Meets through a plugin of the library, which then carries the PEs' addresses.
fn by_plugin(job: &Foreign, config: Config) -> Result<Pe> {
    let context = take_gpu(job.local_rank, job.local_size)?;
    let defaults = job.defaults(CudaContext::device_count()? as usize);
    let config = with_defaults(config, defaults.variables());
    let pe = lifecycle::start(&context, job.rank, job.size, Bootstrap::Launcher, &config)?;

    if let Some(peers) = first_peers(job) {
        let address = bootstrap_address(|name| match config.variable(name) {
            _ if pe.node().size() == pe.size() => (name == INTERFACE).then(|| "lo".into()),
            None if name == INTERFACE && is_emulated() => Some("lo".into()),
            value => value,
        });
        peers.link_over_tcp(address, |contact| pe.all_gather_value(pe.world(), contact))?;
    }
    Ok(pe)
}

/// The peers, if this is the first job and so they are yet to be linked.
fn first_peers(job: &Foreign) -> Option<&'static Peers> {
    PEERS.set(Peers::new(job.rank, job.size)).ok().and_then(|()| PEERS.get())
}

/// The user's value of one of the library's variables. A blank one is no choice.
fn chosen(config: &Config, name: &str) -> Option<String> {
    Some(config.variable(name)?.trim().to_owned()).filter(|value| !value.is_empty())
}

fn with_defaults<'a>(
    config: Config,
    defaults: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Config {
    defaults.into_iter().fold(config, |config, (name, value)| match chosen(&config, name) {
        Some(_) => config,
        None => config.set(name, value),
    })
}
