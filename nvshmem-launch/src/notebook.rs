//! A file in memory that a launcher shares with its PEs.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::variables::NOTEBOOK;
use crate::{Limit, inheritance};

/// Bytes that a launcher and its PEs can all read and add to. It has no name, and goes with them.
#[derive(Clone, Debug)]
pub struct Notebook(Arc<File>);

impl Notebook {
    /// An empty one.
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(memfd_create("nvshmem-notebook", MemfdFlags::CLOEXEC)?.into())))
    }

    /// The one that this process's launcher shares with it.
    pub fn inherited() -> io::Result<Self> {
        let closed = || io::Error::other(format!("the descriptor that {NOTEBOOK} names is closed"));
        let path = format!("/proc/self/fd/{}", inheritance::find(NOTEBOOK).ok_or_else(closed)?);
        Ok(Self(Arc::new(OpenOptions::new().read(true).append(true).open(path)?)))
    }

    /// Shares it with the command's process.
    pub(crate) fn pass(&self, command: &mut Command) -> io::Result<()> {
        inheritance::pass(command, NOTEBOOK, Arc::clone(&self.0))
    }

    /// Adds to the end.
    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        Limit::check_file_size(self.0.metadata()?.len() + bytes.len() as u64)?;
        (&*self.0).write_all(bytes)
    }

    /// All that it holds.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.0.metadata()?.len() as usize];
        self.0.read_exact_at(&mut bytes, 0).map(|()| bytes)
    }
}
