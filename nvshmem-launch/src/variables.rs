//! The environment variables that the launcher reads and sets.

use std::env;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, Result};

/// 1 runs on the emulator; 0 never falls back on it.
pub const EMULATE: &str = "NVSHMEM_RS_EMULATE";
/// Names the machine that the emulator pretends to be, and so asks for the emulator.
pub const MACHINE: &str = "NVSHMEM_RS_MACHINE";
/// 1 makes a missing GPU a failure.
pub const REQUIRE_GPU: &str = "NVSHMEM_RS_REQUIRE_GPU";
/// 0 keeps the job away from MPS.
pub const MPS: &str = "NVSHMEM_RS_MPS";
/// The seconds that PEs have to finish after SIGINT or SIGTERM.
pub const GRACE: &str = "NVSHMEM_RS_GRACE";
/// Set for each PE: its number.
pub const RANK: &str = "NVSHMEM_RS_RANK";
/// Set for each PE: the number of PEs.
pub const SIZE: &str = "NVSHMEM_RS_SIZE";
/// Set for each PE: the descriptor and the inode of its socket to the launcher.
pub(crate) const CHANNEL: &str = "NVSHMEM_RS_CHANNEL";
/// Set for each PE of a program that starts itself: the same for its [`Notebook`](crate::Notebook).
pub(crate) const NOTEBOOK: &str = "NVSHMEM_RS_NOTEBOOK";
/// Set by a process that starts afresh on the emulator: its id, which it keeps.
pub(crate) const RESTARTED: &str = "NVSHMEM_RS_RESTARTED";
/// Set along with `LD_PRELOAD`, since the loader only warns when a preload fails.
pub(crate) const PRELOADED: &str = "NVSHMEM_RS_PRELOADED";

/// The library's: the network interfaces on which PEs may meet through a unique id.
pub const INTERFACE: &str = "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME";
/// The library's: the kind of address at which they meet.
pub const FAMILY: &str = "NVSHMEM_BOOTSTRAP_UID_SOCK_FAMILY";
/// The library's: PE 0's address and port, which overrule both of those.
pub const SESSION: &str = "NVSHMEM_BOOTSTRAP_UID_SESSION_ID";
/// Makes the PEs of one node meet on loopback, whose IPv6 address the library never takes.
pub const LOOPBACK: [(&str, &str); 2] = [(INTERFACE, "lo"), (FAMILY, "AF_INET")];

/// Reads `1` or `0`, `true` or `false`, `yes` or `no`, `on` or `off`, in any letter case and
/// between any blanks. Anything else, a blank text included, is `None`.
pub fn switch(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Reads a variable that is a [`switch`]. A blank one counts as unset.
pub fn flag(name: &str) -> Result<Option<bool>> {
    let Some(text) = text(name) else { return Ok(None) };
    let remedy = "it must be 0 or 1, false or true, no or yes, off or on";
    switch(&text).map(Some).ok_or_else(|| Error::Refused(format!("{name} is {text:?}; {remedy}")))
}

/// Reads a variable that is a whole number. A blank one counts as unset.
pub fn number<T: FromStr>(name: &str) -> Result<Option<T>> {
    text(name).map(|text| parse(name, &text)).transpose()
}

/// Reads a time in seconds, such as `0`, `2.5` or `30`, between any blanks.
pub fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.trim().parse().ok()?).ok()
}

/// Reads a variable, without the blanks round it. A blank one counts as unset.
pub fn text(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

pub(crate) fn parse<T: FromStr>(name: &str, text: &str) -> Result<T> {
    text.parse()
        .map_err(|_| Error::Refused(format!("{name} is {text:?}; it must be a whole number")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_is_read_as_people_write_it() {
        for (texts, expected) in [
            (["1", "TRUE", " Yes", "on\r\n"], Some(true)),
            (["0", "False", "no\t", " OFF "], Some(false)),
            (["", "2", "y", "o n"], None),
        ] {
            assert_eq!(texts.map(switch), [expected; 4], "{texts:?}");
        }
    }
}
