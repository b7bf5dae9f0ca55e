//! Names the places in a kernel as its user would.

use std::collections::BTreeMap;

use crate::caller::Caller;
use crate::ptx::{Line, Site};
use crate::races::Text;

/// Parts of the paths of code that users call and do not write: this project's, CUDA's and Rust's.
const LIBRARIES: [&str; 9] = [
    "nvshmem_rs/",
    "rust_shims.cu",
    "nvshmem-device",
    "/include/nvshmem",
    "/include/device",
    "/include/cccl/",
    "/include/cooperative_groups",
    "_functions.hpp",
    "/library/core/",
];

/// The innermost line that is the user's own.
pub fn users_line<'a>(lines: impl Iterator<Item = &'a Line>) -> Option<&'a Line> {
    let mut outermost = None;
    let mut lines = lines.inspect(|line| outermost = Some(*line));
    let own = lines.find(|line| !LIBRARIES.iter().any(|part| line.file.contains(part)));
    own.or(outermost)
}

/// Those of one launch.
pub struct Sites {
    kernel: String,
    caller: Caller,
    /// Whether the kernel is the safe crate's, and so stands for the call that launched it.
    pub is_a_shim: bool,
    /// By a hash of the stack.
    known: BTreeMap<u64, Text>,
    pub shared: Option<Text>,
}

impl Sites {
    pub fn new(kernel: &str, caller: Caller) -> Self {
        let is_a_shim = caller.call.is_some() && kernel.starts_with("nvshmem_rs_");
        Self { kernel: kernel.into(), caller, is_a_shim, known: BTreeMap::new(), shared: None }
    }

    /// `what` is the access, or the name of the function that is called there.
    pub fn of(&mut self, site: Site, what: &'static str) -> Text {
        let stack = site.stack().fold(0, |hash: u64, at| {
            let at = u64::from(at.function) << 32 | u64::from(at.instruction);
            (hash.rotate_left(23) ^ at).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        let Self { kernel, caller, is_a_shim, known, .. } = self;
        *known.entry(stack).or_insert_with(|| {
            let line = users_line(site.lines());
            Text::of((what, &*kernel, line, is_a_shim.then(|| caller.key())), || {
                let what = if what.contains(' ') { what.into() } else { format!("`{what}`") };
                let line = line.map(|line| format!(" at {line}")).unwrap_or_default();
                match caller.call.filter(|_| *is_a_shim) {
                    Some(call) => format!("`{call}`{} (by {what}{line})", caller.whereabouts()),
                    None => format!("{what} in `{kernel}`{line}"),
                }
            })
        })
    }
}
