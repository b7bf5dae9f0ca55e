//! What passes between cargo and a build script. Outside one, nothing is printed.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// `OUT_DIR` would not tell: `cargo run` and `cargo test` set it too.
fn in_build_script() -> bool {
    env::var_os("CARGO_CFG_TARGET_ARCH").is_some()
}

pub(crate) fn emit(key: &str, value: impl Display) {
    if in_build_script() {
        println!("cargo::{key}={value}");
    }
}

/// Reads a variable, [`trimmed`], and has cargo rerun the script when it changes.
pub(crate) fn var(name: &str) -> Option<OsString> {
    emit("rerun-if-env-changed", name);
    trimmed(&env::var_os(name)?)
}

/// A value without the blanks round it. A blank one counts as unset.
pub(crate) fn trimmed(value: &OsStr) -> Option<OsString> {
    let value = value.to_str().map_or(value, |text| text.trim().as_ref());
    (!value.is_empty()).then(|| value.into())
}

pub(crate) fn watch(path: &Path) {
    emit("rerun-if-changed", path.display());
}

pub(crate) fn warn(text: &str) {
    text.lines().filter(|line| !line.is_empty()).for_each(|line| emit("warning", line));
}

pub(crate) fn out_dir() -> Result<PathBuf> {
    env::var_os("OUT_DIR").map(PathBuf::from).ok_or_else(|| {
        Error::setting("OUT_DIR", "", "kernels are built into it. Make this call from build.rs.")
    })
}

pub(crate) fn target_arch() -> String {
    env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_else(|_| env::consts::ARCH.into())
}

/// Whether only the documentation is being built, on a machine that has no SDK.
pub(crate) fn docs_only() -> bool {
    var("DOCS_RS").is_some()
}

pub(crate) fn debug_assertions() -> bool {
    let is = |name, value| env::var(name).is_ok_and(|found| found == value);
    // Older cargo does not pass the first, so an unoptimised debug profile counts as well.
    env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some()
        || (is("PROFILE", "debug") && is("OPT_LEVEL", "0"))
}
