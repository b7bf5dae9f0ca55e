//! Links the host library so that the executable finds it.
//!
//! A dependency cannot give an executable an rpath. But the linker copies a library's SONAME into
//! the executable, and the loader takes a name with a slash as a path. So the link is against a stub
//! that has the real library's exports, and its absolute path as SONAME.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use nvshmem_build::Nvshmem;

use crate::Result;

const PORTABLE: &str = "NVSHMEM_RS_PORTABLE";

/// Not `nvshmem_host`, which another crate's search path could resolve to the real file.
const NAME: &str = "nvshmem_rs_host";

/// A library's export table.
#[derive(Default)]
pub struct Exports {
    pub functions: Vec<String>,
    /// With their sizes. Later releases' device library reads some of them.
    variables: Vec<(String, u64)>,
}

impl Exports {
    pub fn of(library: &Path) -> Result<Self> {
        let mut nm = Command::new("nm");
        nm.args(["--dynamic", "--defined-only", "--portability", "--radix=d"]).arg(library);
        let mut exports = Self::default();
        for line in run(&mut nm)?.lines() {
            let [symbol, kind, _address, size] = line.split(' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            let name = symbol.split_once('@').map_or(symbol, |(name, _version)| name).to_owned();
            match kind {
                "T" | "W" => exports.functions.push(name),
                "B" | "D" | "R" => exports.variables.push((name, size.parse()?)),
                _ => {}
            }
        }
        Ok(exports)
    }

    /// C that defines each of them, as nothing.
    fn definitions(&self) -> String {
        let functions = self.functions.iter().map(|name| format!("void {name}(void) {{}}\n"));
        let variables = (self.variables.iter())
            .map(|(name, size)| format!("_Alignas(16) char {name}[{size}] = {{0}};\n"));
        functions.chain(variables).collect()
    }
}

pub fn host_library(nvshmem: &Nvshmem, exports: &Exports, out_dir: &Path) -> Result<()> {
    let dir = out_dir.join("lib");
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    fs::create_dir(&dir)?;
    let library = dir.join(format!("lib{NAME}.so"));

    if portable()? {
        // cargo puts `dir` on the loader's path for `run` and `test`. The plugins have to be there
        // too, because the library looks for them beside the name that it was loaded by.
        symlink(nvshmem.host_library(), &library)?;
        for entry in fs::read_dir(nvshmem.lib_dir())? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().contains("nvshmem_") {
                symlink(entry.path(), dir.join(entry.file_name()))?;
            }
        }
    } else {
        stub(&nvshmem.host_library(), exports, &library)?;
    }
    println!("cargo::rustc-link-search=native={}", dir.display());
    println!("cargo::rustc-link-lib=dylib={NAME}");
    Ok(())
}

fn portable() -> Result<bool> {
    println!("cargo::rerun-if-env-changed={PORTABLE}");
    let value = env::var_os(PORTABLE).unwrap_or_default();
    let remedy = "it must be 0 or 1, false or true, no or yes, off or on";
    match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "" | "0" | "false" | "no" | "off" => Ok(false),
        "1" | "true" | "yes" | "on" => Ok(true),
        _ => Err(format!("{PORTABLE} is {value:?}; {remedy}").into()),
    }
}

fn stub(real: &Path, exports: &Exports, stub: &Path) -> Result<()> {
    let (source, versions) = (stub.with_extension("c"), stub.with_extension("map"));
    fs::write(&source, exports.definitions())?;
    fs::write(&versions, "NVSHMEM { global: *; };\n")?;

    let mut soname = OsString::from("-soname=");
    soname.push(real);
    let mut script = OsString::from("--version-script=");
    script.push(&versions);
    // Without the user's CFLAGS, which could instrument it or hide its symbols.
    let mut cc = Command::new(cc::Build::new().cargo_metadata(false).try_get_compiler()?.path());
    cc.args(["-shared", "-fPIC", "-nostdlib", "-o"]).args([stub, &source]);
    run(cc.arg("-Xlinker").arg(soname).arg("-Xlinker").arg(script)).map(drop)
}

fn run(command: &mut Command) -> Result<String> {
    let output =
        command.output().map_err(|error| format!("could not start {command:?}: {error}"))?;
    if !output.status.success() {
        return Err(
            format!("{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr)).into()
        );
    }
    Ok(String::from_utf8(output.stdout)?)
}
