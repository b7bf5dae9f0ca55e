//! The places where an SDK can be, in the order in which they are tried.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, fs};

use crate::{cargo, process};

/// How NVSHMEM or a CUDA toolkit came to be installed. An earlier kind wins over a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// Named by `NVSHMEM_HOME` or `CUDA_HOME`. Nothing else is then used.
    Variable,
    /// An nvcc on `PATH`.
    Path,
    /// A wheel that `python3` can import.
    Pip,
    /// The active conda environment.
    Conda,
    /// A distribution's package, or a usual prefix such as `/usr/local/cuda`.
    System,
    /// NVIDIA's HPC SDK.
    HpcSdk,
    /// Fetched by the `download` feature.
    Download,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Variable => "variable",
            Self::Path => "PATH",
            Self::Pip => "pip",
            Self::Conda => "conda",
            Self::System => "system",
            Self::HpcSdk => "HPC SDK",
            Self::Download => "download",
        })
    }
}

/// The folders under the download directory, each named after its list of wheels.
pub(super) const CUDA_13: &str = "cuda-13.0";
pub(super) const NVSHMEM_CU12: &str = "nvshmem-3.4.5-cu12";
pub(super) const NVSHMEM_CU13: &str = "nvshmem-3.4.5-cu13";

/// Everything about this machine that decides where to look.
#[derive(Debug, Default)]
pub(super) struct Machine {
    pub root: PathBuf,
    pub arch: String,
    pub nvshmem_home: Option<PathBuf>,
    pub cuda_home: Option<PathBuf>,
    pub path: Vec<PathBuf>,
    pub python_path: Vec<PathBuf>,
    pub conda: Option<PathBuf>,
    pub hpc_sdk: Option<PathBuf>,
    pub downloads: Option<PathBuf>,
}

impl Machine {
    pub fn current(var: impl Fn(&str) -> Option<OsString>) -> Self {
        let folder = |name| cargo::trimmed(&var(name)?).map(PathBuf::from);
        let arch = cargo::target_arch();
        let downloads = folder("NVSHMEM_RS_DOWNLOAD_DIR").or_else(|| {
            let cache = folder("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
            Some(cache?.join("nvshmem-rs"))
        });
        // These change what Python answers. PATH is not watched: it differs between an editor and
        // a terminal, and each would rebuild the other's work.
        let _ = (var("VIRTUAL_ENV"), var("PYTHONPATH"));
        Self {
            root: "/".into(),
            nvshmem_home: folder("NVSHMEM_HOME"),
            cuda_home: folder("CUDA_HOME"),
            path: env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(),
            python_path: python_path(),
            conda: folder("CONDA_PREFIX"),
            hpc_sdk: folder("NVHPC_ROOT"),
            downloads: downloads.map(|dir| dir.join(&arch)),
            arch,
        }
    }

    pub fn nvshmem_prefixes(&self) -> Vec<(Origin, PathBuf)> {
        let mut places = Places::default();
        places.add(Origin::Variable, self.nvshmem_home.clone());
        places.add(Origin::Pip, self.python_path.iter().map(|dir| dir.join("nvidia/nvshmem")));
        places.add(Origin::Conda, self.conda.clone());
        let system = ["usr", "usr/local", "usr/local/nvshmem", "opt/nvshmem"];
        places.add(Origin::System, system.map(|dir| self.root.join(dir)));
        for release in self.hpc_sdk_releases() {
            let libs = release.join("comm_libs");
            let each_cuda = numbered(&libs, "").into_iter().chain([libs]);
            places.add(Origin::HpcSdk, each_cuda.map(|dir| dir.join("nvshmem")));
        }
        for wheel in [NVSHMEM_CU13, NVSHMEM_CU12] {
            places.add(Origin::Download, self.downloaded(wheel, "nvidia/nvshmem"));
        }
        places.list
    }

    pub fn toolkit_prefixes(&self) -> Vec<(Origin, PathBuf)> {
        let mut places = Places::default();
        places.add(Origin::Variable, self.cuda_home.clone());
        let on_path = self.path.iter().find_map(|dir| dir.join("nvcc").canonicalize().ok());
        places.add(Origin::Path, on_path.and_then(|nvcc| Some(nvcc.parent()?.parent()?.into())));
        for nvidia in self.python_path.iter().map(|dir| dir.join("nvidia")) {
            places
                .add(Origin::Pip, numbered(&nvidia, "cu").into_iter().chain([nvidia.join("cu13")]));
        }
        places.add(Origin::Conda, self.conda.clone());
        places
            .add(Origin::System, ["usr/local/cuda", "opt/cuda", "usr"].map(|d| self.root.join(d)));
        places.add(Origin::System, numbered(&self.root.join("usr/local"), "cuda-"));
        for release in self.hpc_sdk_releases() {
            places.add(Origin::HpcSdk, numbered(&release.join("cuda"), ""));
        }
        places.add(Origin::Download, self.downloaded(CUDA_13, "nvidia/cu13"));
        places.list
    }

    fn hpc_sdk_releases(&self) -> Vec<PathBuf> {
        let usual = self.root.join(format!("opt/nvidia/hpc_sdk/Linux_{}", self.arch));
        let found: Vec<_> = self.hpc_sdk.iter().cloned().chain(numbered(&usual, "")).collect();
        // With none installed, the list of places tried still shows where one would be.
        if found.is_empty() { vec![usual.join("*")] } else { found }
    }

    fn downloaded(&self, wheels: &str, prefix: &str) -> Option<PathBuf> {
        Some(self.downloads.as_ref()?.join(wheels).join(prefix))
    }
}

#[derive(Default)]
struct Places {
    list: Vec<(Origin, PathBuf)>,
    seen: HashSet<PathBuf>,
}

impl Places {
    fn add(&mut self, origin: Origin, prefixes: impl IntoIterator<Item = PathBuf>) {
        for prefix in prefixes {
            if self.seen.insert(prefix.canonicalize().unwrap_or_else(|_| prefix.clone())) {
                self.list.push((origin, prefix));
            }
        }
    }
}

/// The entries of `dir` that are `prefix` and a number such as `12` or `25.11`, highest first.
pub(super) fn numbered(dir: &Path, prefix: &str) -> Vec<PathBuf> {
    let number = |path: &Path| -> Option<Vec<u32>> {
        let digits = path.file_name()?.to_str()?.strip_prefix(prefix)?;
        digits.split('.').map(|part| part.parse().ok()).collect()
    };
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found: Vec<_> = entries.filter_map(|path| Some((number(&path)?, path))).collect();
    found.sort();
    found.into_iter().rev().map(|(_, path)| path).collect()
}

/// The folders in which `python3` finds packages; none if there is no Python.
fn python_path() -> Vec<PathBuf> {
    const SCRIPT: &str = "import sys, sysconfig\n\
        print(*(p for p in sys.path if not p.startswith(sysconfig.get_path('stdlib')) \
        or p.endswith('-packages')), sep='\\n')";
    // From `/`, so that every package's build script gets the same interpreter and the same answer.
    let printed = process::run(Command::new("python3").current_dir("/").args(["-c", SCRIPT]), "");
    let lines = printed.map(|printed| printed.stdout).unwrap_or_default();
    lines.lines().map(PathBuf::from).filter(|dir| dir.is_dir()).collect()
}
