//! NVSHMEM, nvcc, whether they suit each other and the driver, and the plugins.

use std::fmt::Display;
use std::path::Path;
use std::{env, fs};

use nvshmem_build::{Error, Nvshmem, Place, Sdk, Toolkit};

use super::gpus::Cuda;
use super::{Report, probe};

const HOST_LIBRARY: &str = "libnvshmem_host.so.3";

/// What each plugin is for, by a part of its name, and what provides the libraries that it needs.
const PLUGINS: [(&str, &str, &str); 7] = [
    (
        "bootstrap_pmix",
        "`srun --mpi=pmix` across nodes",
        "libpmix in a release that it links against, or use `--mpi=pmi2`",
    ),
    ("bootstrap_mpi", "Open MPI's mpirun across nodes", "Open MPI"),
    ("bootstrap_shmem", "start-up from OpenSHMEM", "Open MPI's OpenSHMEM"),
    ("transport_ib", "InfiniBand and RoCE", "rdma-core"),
    ("transport_gpunetio", "the GPUNetIO transport", "rdma-core"),
    ("transport_ucx", "the UCX transport", "UCX"),
    ("transport_libfabric", "Slingshot and EFA", "libfabric"),
];

/// Returns the NVSHMEM that a build would use, or failing that one that a built program could.
pub(super) fn check(report: &mut Report, driver: Option<Cuda>) -> Option<Nvshmem> {
    let survey = Sdk::survey();
    let chosen = survey.choose();
    let first = survey.nvshmems().iter().find_map(|place| place.found().ok());
    let (nvshmem, toolkit) = match (&chosen, first) {
        (Ok(sdk), _) => (sdk.nvshmem(), Some(sdk.toolkit())),
        (Err(Error::NotFound { what, remedy, .. }), Some(nvshmem)) => {
            let summary = format!("found no {what}, so programs cannot be built here");
            report.warning("nvcc", summary, remedy).details(survey.toolkits());
            (nvshmem, None)
        }
        (Err(Error::NotFound { what, tried, remedy, .. }), None) => {
            report.error("nvshmem", format!("found no {what}"), remedy).details(tried.lines());
            return None;
        }
        (Err(setting), _) => {
            report.error("nvshmem", "a setting is wrong", setting.to_string());
            return None;
        }
    };
    let summary = format!("{nvshmem} in {}", nvshmem.lib_dir().display());
    report.ok("nvshmem", summary).details(candidates(survey.nvshmems(), nvshmem));
    if let Some(toolkit) = toolkit {
        let summary = format!("{toolkit} at {}", toolkit.nvcc().display());
        report.ok("nvcc", summary).details(candidates(survey.toolkits(), toolkit));
    }
    check_versions(report, nvshmem, toolkit, driver);
    check_plugins(report, nvshmem.lib_dir());
    Some(nvshmem.clone())
}

/// Every usable installation, in the order of the search.
fn candidates<T: Display + PartialEq>(places: &[Place<T>], winner: &T) -> Vec<String> {
    let usable: Vec<_> = places.iter().filter(|place| place.found().is_ok()).collect();
    let winner = usable.iter().position(|place| place.found() == Ok(winner));
    let mark = |index| if Some(index) == winner { "wins:" } else { "also:" };
    usable.iter().enumerate().map(|(index, place)| format!("{} {place}", mark(index))).collect()
}

fn check_versions(
    report: &mut Report,
    nvshmem: &Nvshmem,
    toolkit: Option<&Toolkit>,
    driver: Option<Cuda>,
) {
    const NEWER_DRIVER: &str = "Update the driver, or use an SDK for the CUDA that it supports.";
    let headers = nvshmem.version().to_string();
    match probe::load(&nvshmem.host_library()) {
        Ok(library) if library == headers => {
            report.ok("versions", format!("the library and its headers are both {headers}"))
        }
        Ok(library) => report.warning(
            "versions",
            format!("the library is {library}, but its headers are {headers}"),
            "Reinstall NVSHMEM into an empty folder.",
        ),
        Err(why) => report.error(
            "versions",
            format!("{HOST_LIBRARY} does not load: {why}"),
            "Reinstall NVSHMEM, in the build for this processor and C library.",
        ),
    };

    let on_path = env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default())
        .find_map(|dir| dir.join(HOST_LIBRARY).canonicalize().ok())
        .filter(|other| nvshmem.host_library().canonicalize().is_ok_and(|ours| ours != *other));
    if let Some(other) = on_path {
        let version = probe::load(&other).unwrap_or_else(|_| "that does not load".into());
        report.warning(
            "versions",
            format!("LD_LIBRARY_PATH leads to another NVSHMEM, {version}: {}", other.display()),
            "A portable binary runs on that one. If that is not meant, take it off the path.",
        );
    }

    let Some(driver) = driver else { return };
    if let Some(major) = nvshmem.cuda_major().filter(|&major| major > driver.0) {
        let summary = format!("NVSHMEM is for CUDA {major}, but the driver supports {driver}");
        report.error("versions", summary, NEWER_DRIVER);
    }
    let nvcc = toolkit.map(|toolkit| Cuda(toolkit.version().major, toolkit.version().minor));
    if let Some(nvcc) = nvcc.filter(|&nvcc| nvcc > driver) {
        let summary = format!("nvcc is {nvcc}, whose PTX a driver for {driver} cannot load");
        report.warning("versions", summary, NEWER_DRIVER);
    }
}

/// The library loads `nvshmem_NAME.so.N`, where N numbers an interface and differs between releases.
fn plugin_name(path: &Path) -> Option<String> {
    let file = path.file_name()?.to_str()?;
    let (name, interface) = file.strip_prefix("nvshmem_")?.split_once(".so.")?;
    interface.parse::<u32>().is_ok().then(|| name.to_owned())
}

fn check_plugins(report: &mut Report, lib_dir: &Path) {
    let files = fs::read_dir(lib_dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut plugins: Vec<_> = files.filter_map(|path| Some((plugin_name(&path)?, path))).collect();
    plugins.sort();

    let mut loaded = Vec::new();
    for (name, path) in plugins {
        let Err(why) = probe::load(&path) else {
            loaded.push(name);
            continue;
        };
        let remedy = match PLUGINS.iter().find(|plugin| name.starts_with(plugin.0)) {
            Some((_, purpose, needs)) => {
                format!("It is only for {purpose}; for that, install {needs}.")
            }
            None => "Reinstall NVSHMEM.".into(),
        };
        report.warning("plugins", format!("{name} does not load"), remedy).details([why]);
    }
    if loaded.iter().any(|name| name == "bootstrap_uid") {
        report.ok("plugins", format!("these load: {}", loaded.join(", ")));
    } else {
        let remedy = format!("Reinstall NVSHMEM: the plugins belong in {}.", lib_dir.display());
        report.error("plugins", "every local job needs nvshmem_bootstrap_uid.so.3", remedy);
    }
}
