//! Makes a file or a folder once, however many builds ask for it and wherever they are interrupted.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use rustix::fs::{FlockOperation, flock};

use crate::Result;
use crate::error::At;

/// Unless `path` exists, has `make` create it elsewhere and moves the whole result into place.
pub(crate) fn create_once(path: &Path, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    create_unless(path, Path::exists, make)
}

/// The same, unless `path` is whole. What is there stays until its replacement is ready.
pub(crate) fn create_unless(
    path: &Path,
    is_whole: impl Fn(&Path) -> bool,
    make: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    if is_whole(path) {
        return Ok(());
    }
    let name = path.file_name().expect("callers name what they create");
    let work = path.with_file_name(".work").join(name);
    fs::create_dir_all(&work).at(&work)?;

    // The kernel releases this lock however its holder ends.
    let lock_path = work.join("lock");
    let lock = File::create(&lock_path).at(&lock_path)?;
    flock(&lock, FlockOperation::LockExclusive).map_err(io::Error::from).at(&lock_path)?;
    if is_whole(path) {
        return Ok(());
    }

    // A killed build's tool may still be writing to its attempt, so each has a name of its own, and
    // one that cannot be removed yet does no harm.
    for abandoned in fs::read_dir(&work).at(&work)?.flatten() {
        let _ = fs::remove_dir_all(abandoned.path());
    }
    let attempt = tempfile::tempdir_in(&work).at(&work)?;
    let made = attempt.path().join(name);
    make(&made)?;
    if path.exists() {
        fs::rename(path, attempt.path().join(".replaced")).at(path)?;
    }
    fs::rename(&made, path).at(path)
}
