//! Fetches NVIDIA's wheels.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use super::Survey;
use super::places::{CUDA_13, Machine, NVSHMEM_CU12, NVSHMEM_CU13};
use crate::error::At;
use crate::{Error, Result, cargo, lock, process};

/// Fetches whatever `survey` lacks for a pair, or the pair has lost since, and looks again.
pub(super) fn complete(
    machine: &Machine,
    mut survey: Survey,
    pip: impl Fn() -> Command,
) -> Result<Survey> {
    let fetch = |names: &[&str]| {
        for name in names {
            install(&folder(machine)?.join(name), requirements(name), pip())?;
        }
        Ok::<_, Error>(Survey::of(machine))
    };
    let missing = missing(&survey)?;
    if !missing.is_empty() {
        survey = fetch(&missing)?;
    }
    let mut damaged = Vec::new();
    for (name, dir) in in_use(machine, &survey) {
        // Removing a file changes its folder, so cargo then runs the script again.
        cargo::watch(&dir.join("nvidia"));
        damaged.extend((!is_whole(&dir, requirements(name))).then_some(name));
    }
    if damaged.is_empty() { Ok(survey) } else { fetch(&damaged) }
}

fn folder(machine: &Machine) -> Result<&Path> {
    machine.downloads.as_deref().filter(|dir| dir.is_absolute()).ok_or_else(|| {
        let value = machine.downloads.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        Error::setting("NVSHMEM_RS_DOWNLOAD_DIR", value.display(), "it must be an absolute path.")
    })
}

/// The downloads that the chosen pair lies in, with their folders.
fn in_use(machine: &Machine, survey: &Survey) -> Vec<(&'static str, PathBuf)> {
    let (Ok(sdk), Ok(downloads)) = (survey.choose(), folder(machine)) else { return Vec::new() };
    let holds_a_part = |dir: &PathBuf| {
        sdk.nvshmem().lib_dir().starts_with(dir) || sdk.toolkit().nvcc().starts_with(dir)
    };
    let used = |name| Some((name, downloads.join(name).canonicalize().ok().filter(holds_a_part)?));
    [CUDA_13, NVSHMEM_CU12, NVSHMEM_CU13].into_iter().filter_map(used).collect()
}

/// Whether each wheel's list of files is there, and each file on it.
fn is_whole(dir: &Path, requirements: &str) -> bool {
    let Ok(entries) = fs::read_dir(dir) else { return false };
    let lists = entries.flatten().flat_map(|entry| fs::read_to_string(entry.path().join("RECORD")));
    let lists = Vec::from_iter(lists);
    // After the name come a hash and a size. pip moves what it lists outside the folder.
    let files =
        lists.iter().flat_map(|list| list.lines()).filter_map(|line| line.rsplitn(3, ',').nth(2));
    let mut files =
        files.map(|file| file.trim_matches('"')).filter(|file| !file.starts_with("../"));
    lists.len() >= requirements.matches("==").count() && files.all(|file| dir.join(file).exists())
}

/// The least that completes a pair. Nothing stands in for what a variable names.
pub(super) fn missing(survey: &Survey) -> Result<Vec<&'static str>> {
    let (nvshmems, toolkits) = survey.candidates()?;
    if survey.choose().is_ok() {
        return Ok(Vec::new());
    }
    let (nvshmem_is_named, toolkit_is_named) = survey.explicit();
    let for_installed_toolkit = toolkits.iter().find_map(|toolkit| match toolkit.version().major {
        12 => Some(NVSHMEM_CU12),
        13 => Some(NVSHMEM_CU13),
        _ => None,
    });
    Ok(match for_installed_toolkit {
        Some(wheel) if !nvshmem_is_named => vec![wheel],
        _ if toolkit_is_named => vec![],
        _ if nvshmems.iter().any(|nvshmem| nvshmem.suits(13)) => vec![CUDA_13],
        _ if nvshmem_is_named => vec![],
        _ => vec![CUDA_13, NVSHMEM_CU13],
    })
}

fn requirements(name: &str) -> &'static str {
    match name {
        CUDA_13 => include_str!("../../wheels/cuda-13.0.txt"),
        NVSHMEM_CU12 => include_str!("../../wheels/nvshmem-3.4.5-cu12.txt"),
        NVSHMEM_CU13 => include_str!("../../wheels/nvshmem-3.4.5-cu13.txt"),
        _ => unreachable!("no wheels are listed for {name}"),
    }
}

pub(super) fn pip() -> Command {
    let mut pip = Command::new("python3");
    // Neither of a user's settings for where packages go applies to a folder of ours.
    pip.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_USER", "0").current_dir("/");
    pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-input"]);
    pip.args(["--require-hashes", "--no-deps", "--only-binary=:all:", "--no-compile"]);
    pip
}

/// Unpacks the wheels of `requirements` as the folder `dir`, unless they are all there.
pub(super) fn install(dir: &Path, requirements: &str, mut pip: Command) -> Result<()> {
    let is_there = |dir: &Path| is_whole(dir, requirements);
    lock::create_unless(dir, is_there, |target| {
        let list = target.with_file_name("requirements.txt");
        fs::write(&list, requirements).at(&list)?;
        // pip unpacks in TMPDIR, which is often too small and which nobody tidies after a kill.
        pip.env("TMPDIR", target.with_file_name(""));
        pip.arg("--requirement").arg(&list).arg("--target").arg(target);
        let task = "download the SDK, which needs python3 with pip and access to PyPI";
        process::run(&mut pip, task)?;
        backdate(target).at(target)?;
        cargo::warn(&format!(
            "downloaded NVIDIA's wheels, under their own licences, to {}",
            dir.display()
        ));
        Ok(())
    })
}

/// cargo runs a script again if a file that it watches is younger than the start of its last run.
fn backdate(path: &Path) -> io::Result<()> {
    const LONG_AGO: Duration = Duration::from_secs(1_000_000_000);
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| backdate(&entry?.path()))?;
    }
    File::open(path)?.set_modified(SystemTime::UNIX_EPOCH + LONG_AGO)
}
