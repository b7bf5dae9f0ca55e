//! `nvshmem selftest`. The checks link NVSHMEM, so they are a program of their own.

use std::env;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use nvshmem_launch::note;

const PROGRAM: &str = "nvshmem-selftest";

/// Becomes that program, so that a launcher's variables and descriptors reach it.
pub(crate) fn start() -> ExitCode {
    let beside = env::current_exe().map(|path| path.with_file_name(PROGRAM));
    let program = beside.ok().filter(|path| path.is_file()).unwrap_or(PROGRAM.into());
    let error = Command::new(&program).args(env::args_os().skip(2)).exec();
    if error.kind() != ErrorKind::NotFound {
        note(format!("cannot start {}: {error}", program.display()));
        return ExitCode::from(125);
    }
    note(format!(
        "found no {PROGRAM} beside this program or on PATH. It needs NVIDIA's SDK, so it is built \
         only on request: cargo install nvshmem-cli --features selftest,download"
    ));
    ExitCode::from(127)
}
