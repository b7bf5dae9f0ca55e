//! A wait for a peer's write, as the host remembers it.

use std::fmt;
use std::panic::Location;
use std::sync::Weak;

use nvshmem_device::Compare;

use super::pins::Pins;
use super::uses::{Origin, Uses};

#[derive(Clone, Debug)]
pub(crate) struct QueuedWait {
    pub call: &'static str,
    pub site: &'static Location<'static>,
    pub address: u64,
    pub len: usize,
    pub integer: IntegerKind,
    pub compare: Compare,
    pub against: Expected,
    /// Alive for as long as the elements are allocated.
    pub memory: Weak<Uses>,
    /// The graph that captured it, and can run it again at any time.
    pub graph: Option<Weak<Pins>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Expected {
    One(i128),
    /// The address of a value for each element, and what lives for as long as those are allocated.
    Each(u64, Weak<Uses>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct IntegerKind {
    pub bytes: usize,
    pub signed: bool,
}

impl IntegerKind {
    pub fn read(self, bytes: &[u8]) -> i128 {
        let (mut wide, unused) = ([0; 16], 128 - 8 * self.bytes);
        wide[..self.bytes].copy_from_slice(bytes);
        let value = i128::from_le_bytes(wide);
        if self.signed { value << unused >> unused } else { value }
    }
}

impl QueuedWait {
    pub fn is_met(&self, element: i128, expected: i128) -> bool {
        match self.compare {
            Compare::Eq => element == expected,
            Compare::Ne => element != expected,
            Compare::Gt => element > expected,
            Compare::Le => element <= expected,
            Compare::Lt => element < expected,
            _ => element >= expected,
        }
    }

    /// The nearest value that ends the wait.
    pub fn meeting(&self, expected: i128) -> i128 {
        match self.compare {
            Compare::Ne => expected ^ 1,
            Compare::Gt => expected + 1,
            Compare::Lt => expected - 1,
            _ => expected,
        }
    }
}

impl fmt::Display for QueuedWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { call, site, address, compare, .. } = self;
        write!(f, "`{call}` at {}:{} for ", site.file(), site.line())?;
        match self.memory.upgrade().and_then(|memory| memory.origin.get().copied()) {
            None => write!(f, "the value at {address:#x}")?,
            Some(Origin { site, address: start, element_bytes }) => {
                let first = (address - start) as usize / element_bytes;
                match (self.len * self.integer.bytes).div_ceil(element_bytes) {
                    1 => write!(f, "element {first}")?,
                    count => write!(f, "elements {first}..{}", first + count)?,
                }
                let (file, line) = (site.file(), site.line());
                write!(f, " ({address:#x}) of the buffer allocated at {file}:{line}")?;
            }
        }
        write!(f, " to be {compare:?}")?;
        if let Expected::One(value) = self.against { write!(f, " {value}") } else { Ok(()) }
    }
}
