//! Mistakes that the compiler catches.
//!
//! The compiler is given the library that this test was linked with, so nothing is built twice, and
//! only a part of each message is compared, so any release of Rust will do. Zero-sized and
//! over-aligned elements are doctests of `Pe::zeros`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The last build of `nvshmem` before that of `test`, which lies beside it.
fn library_of(test: &Path) -> PathBuf {
    let built = |path: &Path| path.metadata().unwrap().modified().unwrap();
    let files = fs::read_dir(test.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
    let is_library = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libnvshmem-") && name.ends_with(".rlib") && built(path) <= built(test)
    };
    files.filter(is_library).max_by_key(|path| built(path)).expect("cargo has built the library")
}

#[test]
fn mistakes_do_not_compile_needs_cargo() {
    let (test, scratch) = (env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    let mut library = OsString::from("nvshmem=");
    library.push(library_of(&test));
    let output = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/host"))
        .env("OUT_DIR", env!("OUT_DIR"))
        .args(["refused.rs", "--edition=2024", "--crate-type=lib", "--emit=metadata"])
        .args(["--error-format=short", "--allow=warnings", "--extern"])
        .arg(library)
        .args([Path::new("-L"), test.parent().unwrap(), Path::new("--out-dir"), scratch.path()])
        .output()
        .unwrap();
    let report = String::from_utf8(output.stderr).unwrap();

    for (number, line) in (1..).zip(include_str!("refused.rs").lines()) {
        let place = format!("refused.rs:{number}:");
        let mut errors = report.lines().filter(|error| error.starts_with(&place));
        let as_expected = match line.split_once("; // ").or(line.split_once("} // ")) {
            Some((_, part)) => errors.any(|error| error.contains(part)),
            None => errors.next().is_none(),
        };
        assert!(as_expected, "line {number}: {line}\n{report}");
    }
}
