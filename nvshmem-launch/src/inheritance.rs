//! Passes an open file to a child, which may be a wrapper of the program that is to use it.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};

use crate::variables;

/// Leaves `file` open in the command's process, and its descriptor and inode in `variable`.
pub(crate) fn pass(
    command: &mut Command,
    variable: &str,
    file: impl AsFd + Send + Sync + 'static,
) -> io::Result<()> {
    let inode = rustix::fs::fstat(&file)?.st_ino;
    command.env(variable, format!("{}:{inode}", file.as_fd().as_raw_fd()));
    // SAFETY: the closure makes one async-signal-safe system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&file, FdFlags::empty())?)) };
    Ok(())
}

/// The descriptor that `variable` names, if it still is that file.
pub(crate) fn find(variable: &str) -> Option<RawFd> {
    let text = variables::text(variable)?;
    let (fd, inode) = text.split_once(':')?;
    let fd = fd.parse().ok()?;
    (fs::metadata(format!("/proc/self/fd/{fd}")).ok()?.ino() == inode.parse().ok()?).then_some(fd)
}
