//! Lets the emulator stand in for CUDA's runtime, in code that is linked into the executable.
//!
//! The runtime is linked statically and reaches the driver by private tables, so a preloaded library
//! can replace neither. Instead each call to it jumps through a pointer, which leads to the real
//! function unless the emulator is loaded.

use std::ffi::OsString;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::nvcc;
use crate::error::At;
use crate::{Result, cargo, process};

/// Rewrites the object `member`, and gives it `image`, the fatbin that the emulator runs.
pub(super) fn divert(compiler: &Path, member: &Path, image: &[u8]) -> Result<()> {
    let mut nm = Command::new("nm");
    nm.args(["--undefined-only", "--portability"]).arg(member);
    let symbols = process::run(&mut nm, "list the kernels' calls")?.stdout;
    let calls: Vec<_> = (symbols.lines().filter_map(|line| line.split(' ').next()))
        .filter(|name| name.trim_start_matches('_').starts_with("cuda"))
        .collect();

    let dir = member.parent().expect("the object is in a folder");
    for (name, contents) in [("diverted.c", source(&calls).as_bytes()), ("emulated.fatbin", image)]
    {
        fs::write(dir.join(name), contents).at(&dir.join(name))?;
    }
    let original = dir.join("original.o");
    fs::rename(member, &original).at(member)?;
    let mut link = Command::new(compiler);
    link.args(["-r", "-nostdlib", "-fPIC", "-o"]).args([member, &original]);
    link.args(["-Xassembler".into(), OsString::from_iter(["-I".as_ref(), dir.as_os_str()])]);
    link.arg("-xc").arg(dir.join("diverted.c"));
    link.args(calls.iter().map(|name| format!("-Wl,--wrap={name}")));
    nvcc::run(&mut link, "divert the kernels' calls to the emulator")
}

fn source(calls: &[&str]) -> String {
    let jump = match &*cargo::target_arch() {
        "aarch64" => r#""adrp x16, " #slot "; ldr x16, [x16, :lo12:" #slot "]; br x16""#,
        _ => r#""jmp *" #slot "(%rip)""#,
    };
    let mut source = format!("#define JUMP(slot) {jump}\n#define CALLS(X)");
    calls.iter().for_each(|name| write!(source, " X({name})").expect("a string has room"));
    source + "\n" + include_str!("runtime_calls.c")
}
