//! Runs this very program again, as it was started.

use std::env;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use crate::{Context, Result};

/// The working folder before `main`, as a C string. The allocator may not be ready so early.
static FIRST_FOLDER: OnceLock<[u8; libc::PATH_MAX as usize]> = OnceLock::new();

/// The number puts it before the program's own constructors.
#[used]
#[unsafe(link_section = ".init_array.00200")]
static BEFORE_MAIN: extern "C" fn() = note_the_folder;

extern "C" fn note_the_folder() {
    let mut path = [0; libc::PATH_MAX as usize];
    // SAFETY: the buffer has that length.
    if !unsafe { libc::getcwd(path.as_mut_ptr().cast(), path.len()) }.is_null() {
        let _ = FIRST_FOLDER.set(path);
    }
}

/// The folder that this process started in, if it has left it and could go back.
fn folder_left() -> Option<&'static Path> {
    let path = CStr::from_bytes_until_nul(FIRST_FOLDER.get()?).ok()?;
    let first = Path::new(OsStr::from_bytes(path.to_bytes()));
    (first.is_dir() && env::current_dir().ok().as_deref() != Some(first)).then_some(first)
}

/// Returns a maker of commands that run this very program, under the same name and in the folder
/// that it started in, with no arguments.
pub fn this_program() -> Result<impl Fn() -> Command> {
    let path = env::current_exe().cannot("find this program's file")?;
    Ok(move || {
        let mut command = Command::new(&path);
        command.arg0(env::args_os().next().unwrap_or_default());
        if let Some(folder) = folder_left() {
            command.current_dir(folder);
        }
        command
    })
}
