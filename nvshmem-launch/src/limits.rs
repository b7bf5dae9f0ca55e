//! Names the limit of the system that lies behind a failure.

use std::io::{self, ErrorKind};
use std::{fmt, fs};

use rustix::process::{Resource, getrlimit};

/// With less address space left than this, it may be a thread's stack that does not fit.
const LITTLE_ROOM: u64 = 64 << 20;

/// A limit that has been reached. It displays as a sentence with its value and the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    /// What is limited.
    pub name: &'static str,
    /// The process's own limit, if it has one, and `ulimit`'s letter for it.
    value: Option<(u64, char)>,
    /// What else may be done.
    otherwise: &'static str,
}

impl Limit {
    /// The limit that makes the system answer so, if any. Ask before anything is given back.
    pub fn behind(error: &io::Error) -> Option<Self> {
        let fixed = |name, otherwise| Self { name, value: None, otherwise };
        Some(match (error.raw_os_error(), error.kind()) {
            (Some(libc::EMFILE), _) => {
                Self::of("open files", Resource::Nofile, 'n', "start fewer PEs")
            }
            (Some(libc::ENFILE), _) => fixed("open files", "raise the system's `fs.file-max`"),
            (Some(libc::EAGAIN), _) => {
                Self::address_space().filter(Self::is_near).unwrap_or(Self::of(
                    "processes and threads",
                    Resource::Nproc,
                    'u',
                    "raise the control group's `pids.max`",
                ))
            }
            (_, ErrorKind::OutOfMemory) => {
                Self::address_space().unwrap_or(fixed("memory", "free some, or ask for less"))
            }
            (_, ErrorKind::FileTooLarge) => Self::file_size(),
            (_, ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                fixed("disk space", "free some, or choose another folder")
            }
            (_, ErrorKind::ReadOnlyFilesystem) => {
                fixed("disk space", "choose a folder that can be written")
            }
            _ => return None,
        })
    }

    /// The limit that makes the system send this signal, if any.
    pub(crate) fn behind_signal(signal: i32) -> Option<Self> {
        match signal {
            libc::SIGXFSZ => Some(Self::file_size()),
            libc::SIGXCPU => Some(Self::of("processor time", Resource::Cpu, 't', "do less")),
            _ => None,
        }
    }

    /// Refuses a file that is longer than `ulimit -f`, since to write it would end the process.
    pub fn check_file_size(bytes: u64) -> io::Result<()> {
        match Self::file_size().value {
            Some((most, _)) if bytes > most => Err(io::Error::from_raw_os_error(libc::EFBIG)),
            _ => Ok(()),
        }
    }

    /// Refuses to map more than `ulimit -v` leaves, for code that would end the process.
    pub fn check_address_space(bytes: u64) -> io::Result<()> {
        match Self::address_space().filter(|it| it.leaves_less_than(bytes + 2 * LITTLE_ROOM)) {
            Some(_) => Err(ErrorKind::OutOfMemory.into()),
            None => Ok(()),
        }
    }

    /// The text that adds a limit, if there is one, to a sentence.
    pub(crate) fn after_a_sentence(limit: Option<Self>) -> String {
        limit.map(|limit| format!(". {limit}")).unwrap_or_default()
    }

    /// `None` if there is no limit on it.
    pub(crate) fn address_space() -> Option<Self> {
        Some(Self::of("address space", Resource::As, 'v', "ask for less"))
            .filter(|limit| limit.value.is_some())
    }

    fn file_size() -> Self {
        Self::of("file size", Resource::Fsize, 'f', "write less")
    }

    fn of(name: &'static str, resource: Resource, letter: char, otherwise: &'static str) -> Self {
        Self { name, value: getrlimit(resource).current.zip(Some(letter)), otherwise }
    }

    fn is_near(&self) -> bool {
        self.leaves_less_than(LITTLE_ROOM)
    }

    fn leaves_less_than(&self, bytes: u64) -> bool {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let kib = status.split_once("VmSize:").and_then(|(_, rest)| rest.split_whitespace().next());
        let used = kib.and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0) << 10;
        self.value.is_some_and(|(most, _)| most.saturating_sub(used) < bytes)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, value, otherwise } = self;
        let Some((value, letter)) = value else {
            return write!(f, "The limit on {name} is reached: {otherwise}");
        };
        let unit = match letter {
            'v' | 'f' => " bytes",
            't' => " s",
            _ => "",
        };
        write!(f, "The limit on {name} is {value}{unit}: raise `ulimit -{letter}`, or {otherwise}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `tests/launch` reaches the limits that a process can set for itself.
    #[test]
    fn the_limits_of_the_whole_system_are_named() {
        for (code, expected) in [
            (libc::ENFILE, "on open files is reached: raise the system's `fs.file-max`"),
            (libc::ENOSPC, "on disk space is reached: free some"),
            (libc::EDQUOT, "on disk space is reached: free some"),
            (libc::EROFS, "choose a folder that can be written"),
        ] {
            let text = Limit::behind(&io::Error::from_raw_os_error(code)).unwrap().to_string();
            assert!(text.contains(expected), "{text}");
        }
        assert_eq!(Limit::behind(&io::Error::from_raw_os_error(libc::ENOENT)), None);
        assert_eq!(Limit::behind_signal(libc::SIGXCPU).unwrap().name, "processor time");
    }
}
