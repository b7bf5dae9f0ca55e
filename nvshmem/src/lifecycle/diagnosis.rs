//! Says why the library cannot start, which it reports only as status 7.
//!
//! A plugin that does not load, or a choice of interface that matches none, is caught beforehand:
//! the library then frees memory twice or calls into an unloaded plugin. Anything else is explained
//! afterwards, so that what a later release accepts is not refused.

use std::ffi::{CStr, CString, OsStr};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, mem};

use nvshmem_launch::{Context, Foreign, Limit, Target, bootstrap_address};
use nvshmem_sys as sys;

use super::bootstrap::Bootstrap;
use super::unique_id::UniqueId;
use crate::config::Config;
use crate::error::{Error, Result, refused_by_system};

/// `NVSHMEMX_ERROR_INTERNAL`.
const INTERNAL: i32 = 7;
const TRANSPORTS: [&str; 6] = ["ibrc", "ucx", "ibdevx", "libfabric", "gpunetio", "staged"];

/// Refuses options with which the library cannot make a unique id.
pub(super) fn before_unique_id(config: &Config) -> Result<()> {
    check(Some("uid"), config).map_err(|reason| Error::Library {
        call: "nvshmemx_get_uniqueid",
        status: INTERNAL,
        reason: Some(reason),
    })
}

/// Refuses options with which the PEs cannot meet.
pub(super) fn before_start(bootstrap: Bootstrap<'_>, config: &Config) -> Result<()> {
    // A bootstrap that has outlasted an earlier job is not loaded again.
    let plugin = plugin(bootstrap, config).ok().filter(|_| status() == 0);
    check(plugin, config).map_err(|reason| Error::StartUp { reason })
}

/// Refuses an emulated job whose smallest heaps, which every PE maps, do not fit under `ulimit -v`.
pub(super) fn check_emulated_heaps(pes: usize) -> Result<()> {
    let room =
        if Target::is_emulated() { Limit::check_address_space((pes as u64) << 30) } else { Ok(()) };
    room.cannot(format!("map 1 GiB for each of {pes} emulated PEs")).map_err(refused_by_system)
}

/// Adds to the error of a failed start-up what its cause is, or may be.
pub(super) fn explain(error: Error, bootstrap: Bootstrap<'_>, config: &Config) -> Error {
    let Error::StartUp { reason } = &error else { return error };
    let cause = match status() {
        sys::NVSHMEM_STATUS_NOT_INITIALIZED => {
            let uneven = Foreign::detect().ok().flatten().and_then(|job| job.uneven);
            why_no_meeting(bootstrap, config, uneven)
        }
        sys::NVSHMEM_STATUS_IS_BOOTSTRAPPED => {
            let devices = fs::read_dir("/sys/class/infiniband");
            why_no_gpu(config, devices.is_ok_and(|mut devices| devices.next().is_some()))
        }
        _ => return error,
    };
    Error::StartUp { reason: format!("{reason}.\n{cause}") }
}

fn status() -> u32 {
    // SAFETY: it only reads the library's state.
    unsafe { sys::nvshmemx_init_status() as u32 }
}

/// The library's name for the plugin that it would load, or why it would load none.
fn plugin(bootstrap: Bootstrap<'_>, config: &Config) -> Result<&'static str, String> {
    match bootstrap {
        Bootstrap::UniqueId(_) => return Ok("uid"),
        #[cfg(feature = "mpi")]
        Bootstrap::Mpi(_) => return Ok("mpi"),
        Bootstrap::Launcher | Bootstrap::Attach => {}
    }
    let [kind, version] = ["NVSHMEM_BOOTSTRAP", "NVSHMEM_BOOTSTRAP_PMI"]
        .map(|name| config.variable(name).unwrap_or_else(|| "PMI".into()));
    match (kind.to_lowercase().as_str(), version.to_lowercase().as_str()) {
        ("mpi", _) => Ok("mpi"),
        ("shmem", _) => Ok("shmem"),
        ("pmi", "pmi") => Ok("pmi"),
        ("pmi", "pmi2" | "pmi-2") => Ok("pmi2"),
        ("pmi", "pmix") => Ok("pmix"),
        ("pmi", _) => Err(format!(
            "NVSHMEM_BOOTSTRAP_PMI is {version:?}. Give PMI, PMI-2 or PMIX, or unset it"
        )),
        ("plugin", _) if config.variable("NVSHMEM_BOOTSTRAP_PLUGIN").is_some() => Ok("plugin"),
        ("plugin", _) => {
            Err(format!("NVSHMEM_BOOTSTRAP is {kind:?}. Name its file in NVSHMEM_BOOTSTRAP_PLUGIN"))
        }
        _ => Err(format!(
            "NVSHMEM_BOOTSTRAP is {kind:?}. Give PMI, MPI, SHMEM, plugin or UID, or unset it"
        )),
    }
}

fn check(plugin: Option<&str>, config: &Config) -> Result<(), String> {
    // The emulator needs neither a plugin nor a network.
    let Some(plugin) = plugin.filter(|_| !Target::is_emulated()) else { return Ok(()) };
    check_plugin(plugin, config)?;
    if plugin == "uid" {
        bootstrap_address(|name| config.variable(name)).map_err(|error| error.to_string())?;
    }
    Ok(())
}

fn check_plugin(plugin: &str, config: &Config) -> Result<(), String> {
    let variable = match plugin {
        "plugin" => "NVSHMEM_BOOTSTRAP_PLUGIN".into(),
        _ => format!("NVSHMEM_BOOTSTRAP_{}_PLUGIN", plugin.to_uppercase()),
    };
    let named = config.variable(&variable);
    let file = named.clone().unwrap_or_else(|| format!("nvshmem_bootstrap_{plugin}.so.3"));
    // The library looks in its own folder first.
    let beside = library_dir().map(|dir| dir.join(&file));
    let beside = beside.filter(|path| !file.contains('/') && path.is_file());
    let Err(why) = load(beside.as_deref().unwrap_or(file.as_ref())) else { return Ok(()) };
    let remedy = match plugin {
        _ if named.is_some() => &format!("Correct or unset {variable}"),
        _ if beside.is_none() => "Copy the `nvshmem_*` plugins into the folder of the library",
        "mpi" => {
            "It needs Open MPI's libraries on LD_LIBRARY_PATH; with another MPI, call `init_mpi`"
        }
        "pmix" => "Put a PMIx that suits it on LD_LIBRARY_PATH, or use `srun --mpi=pmi2`",
        _ => "Put the library that it lacks on LD_LIBRARY_PATH",
    };
    Err(format!("the plugin {file:?} does not load: {why}. {remedy}"))
}

fn library_dir() -> Option<PathBuf> {
    // SAFETY: zeros are valid for the structure, and on success its file name is a C string.
    let file = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let found = libc::dladdr(sys::nvshmemx_get_uniqueid as _, &raw mut info) != 0;
        found.then(|| CStr::from_ptr(info.dli_fname))?
    };
    Path::new(OsStr::from_bytes(file.to_bytes())).parent().map(PathBuf::from)
}

/// Loads a plugin as the library would, and unloads it, since each start-up needs it afresh.
fn load(path: &Path) -> Result<(), String> {
    let path = CString::new(path.as_os_str().as_bytes()).expect("options hold no NUL");
    // SAFETY: the library is about to run the same initialisers, and `dlerror` gives a C string
    // after a failure.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        if handle.is_null() {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
        }
        libc::dlclose(handle);
    }
    Ok(())
}

fn why_no_meeting(bootstrap: Bootstrap<'_>, config: &Config, uneven: Option<String>) -> String {
    let cause = match (plugin(bootstrap, config), uneven, bootstrap) {
        (Err(unknown), ..) => return unknown,
        (_, Some(placed), _) => {
            return format!(
                "Every node needs the same number of PEs, but {placed}. Pass `--ntasks-per-node` \
                 to srun, or `--map-by ppr:N:node` to mpirun"
            );
        }
        (_, None, Bootstrap::UniqueId(id)) => {
            let place = match root_of(id) {
                Some(root) if root.ip().is_loopback() => format!(
                    " at {root}, which other nodes cannot reach. For them, name a shared network in \
                     NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME"
                ),
                Some(root) => format!(
                    " at {root}, which no firewall may block. NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME \
                     chooses another network"
                ),
                None => String::new(),
            };
            format!(
                "The PEs did not meet{place}. The process that made the unique id must live until \
                 they do, an id serves one start-up, and all must give the same size"
            )
        }
        (Ok(plugin), ..) => format!(
            "The PEs did not meet through the {plugin} plugin. See that the launcher offers it, as \
             `srun --mpi=list` shows"
        ),
    };
    format!("{cause}. Every node needs the same number of PEs")
}

/// Where the maker of an id listens. After its version, an id holds a C socket address.
fn root_of(id: &UniqueId) -> Option<SocketAddr> {
    let address = &id.as_bytes()[4..];
    let ip = match u16::from_ne_bytes(*address.first_chunk()?).into() {
        libc::AF_INET => IpAddr::from(*address[4..].first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*address[8..].first_chunk::<16>()?),
        _ => return None,
    };
    Some((ip, u16::from_be_bytes(*address[2..].first_chunk()?)).into())
}

fn why_no_gpu(config: &Config, has_rdma: bool) -> String {
    let transport = config.variable("NVSHMEM_REMOTE_TRANSPORT");
    let network = match transport {
        Some(name) if !TRANSPORTS.contains(&name.to_lowercase().as_str()) => format!(
            "NVSHMEM_REMOTE_TRANSPORT is {name:?}, so there is none. Give ibrc, ucx, ibdevx or \
             libfabric"
        ),
        Some(name) if !name.eq_ignore_ascii_case("ibrc") => {
            format!("{name} may not have started. `nvshmem doctor` checks its plugin")
        }
        _ if has_rdma => "ibrc may not have started. `nvshmem doctor` checks the ports, and says \
                          what EFA needs instead"
            .into(),
        _ => "this node has no RDMA device for ibrc. Choose GPUs with peer access through \
              CUDA_VISIBLE_DEVICES, or another NVSHMEM_REMOTE_TRANSPORT"
            .into(),
    };
    format!(
        "The PEs met, but could not set up their GPUs. Either a GPU has too little free memory, or \
         a PE cannot map another's. Such PEs need a network transport, and {network}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With every variable that matters set, so that the environment does not count.
    fn config(kind: &str, version: &str) -> Config {
        Config::new().set("NVSHMEM_BOOTSTRAP", kind).set("NVSHMEM_BOOTSTRAP_PMI", version)
    }

    #[track_caller]
    fn assert_has(text: String, expected: &str) {
        assert!(text.contains(expected), "no {expected:?} in: {text}");
    }

    #[test]
    fn a_failed_meeting_is_put_down_to_the_value_that_caused_it() {
        for (kind, version, uneven, expected) in [
            ("slurm", "PMI", None, "NVSHMEM_BOOTSTRAP is \"slurm\". Give PMI"),
            ("pmi", "PMI-3", None, "NVSHMEM_BOOTSTRAP_PMI is \"PMI-3\". Give PMI"),
            ("Plugin", "PMI", None, "Name its file in NVSHMEM_BOOTSTRAP_PLUGIN"),
            ("PMI", "Pmi-2", None, "through the pmi2 plugin"),
            ("MPI", "PMI-3", Some("srun has placed 3,2"), "but srun has placed 3,2. Pass"),
        ] {
            let config = config(kind, version);
            let cause = why_no_meeting(Bootstrap::Launcher, &config, uneven.map(String::from));
            assert_has(cause, expected);
        }
    }

    #[test]
    fn an_id_that_leads_nowhere_shows_its_address() {
        // As the library writes them: the header, the family, port 5000, and the address.
        let ipv6 = [&[10, 0, 0x13, 0x88, 0, 0, 0, 0, 0xfd][..], &[0; 14], &[5]].concat();
        for (address, expected) in [
            (&[2, 0, 0x13, 0x88, 127, 0, 0, 1][..], "at 127.0.0.1:5000, which other nodes cannot"),
            (&ipv6, "at [fd00::5]:5000, which no firewall"),
            (b"emulated", "did not meet. The process"),
        ] {
            let mut bytes = [&[128, 0, 1, 0], address].concat();
            bytes.resize(128, 0);
            let id = UniqueId::from_bytes(&bytes).unwrap();
            assert_has(why_no_meeting(Bootstrap::UniqueId(&id), &Config::new(), None), expected);
        }
    }

    #[test]
    fn a_failed_gpu_set_up_says_what_became_of_the_transport() {
        for (transport, has_rdma, expected) in [
            ("none", true, "NVSHMEM_REMOTE_TRANSPORT is \"none\", so there is none"),
            ("infiniband", true, "is \"infiniband\", so there is none. Give ibrc"),
            ("UCX", false, "UCX may not have started"),
            ("ibrc", true, "checks the ports"),
            ("IBRC", false, "no RDMA device"),
        ] {
            let config = Config::new().set("NVSHMEM_REMOTE_TRANSPORT", transport);
            assert_has(why_no_gpu(&config, has_rdma), expected);
        }
    }

    #[test]
    fn the_librarys_own_plugins_are_found_and_others_are_named() {
        assert_eq!(before_start(Bootstrap::Launcher, &config("PMI", "PMI-2")), Ok(()));
        let own = config("plugin", "").set("NVSHMEM_BOOTSTRAP_PLUGIN", "/nonexistent/own.so");
        let error = before_start(Bootstrap::Launcher, &own).unwrap_err();
        assert!(matches!(error, Error::StartUp { .. }));
        assert_has(error.to_string(), "\"/nonexistent/own.so\" does not load: ");
        assert_has(error.to_string(), "Correct or unset NVSHMEM_BOOTSTRAP_PLUGIN");
        assert_has(check_plugin("absent", &Config::new()).unwrap_err(), "Copy the `nvshmem_*`");
    }
}
