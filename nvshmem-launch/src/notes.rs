//! What the crates tell the user.

use std::fmt;
use std::io::{self, Write};

/// Tells the user something on standard error.
///
/// Unlike `eprintln!` it is one write, which other processes cannot split, it passes the test
/// harness's capture, and it does not panic if nobody is reading.
pub fn note(text: impl fmt::Display) {
    let _ = io::stderr().write_all(format!("nvshmem: {text}\n").as_bytes());
}

/// Warns through the program's logger, if it has one and the `log` feature, and else as a [`note`].
pub fn warn(text: impl fmt::Display) {
    #[cfg(feature = "log")]
    if log::max_level() != log::LevelFilter::Off {
        return log::warn!(target: "nvshmem", "{text}");
    }
    note(text);
}
