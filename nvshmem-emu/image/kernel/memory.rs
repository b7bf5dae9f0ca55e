//! Global memory as a kernel's instructions reach it.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use crate::memory::Place;
use crate::ptx::{Access, Direction, Refusal, lanes};
use crate::races::Buffer;

/// An allocation that the kernel has reached.
struct Window {
    /// Its device address, which for a peer's heap is not the place's.
    start: u64,
    len: u64,
    host: *mut u8,
    place: Place,
    buffer: Option<Buffer>,
    written: bool,
}

/// The allocations that a kernel has reached during one slice of time. They cannot go meanwhile.
#[derive(Default)]
pub struct Memory {
    windows: Vec<Window>,
    /// Whether it has read memory whose writers do not wake this process.
    pub watches_elsewhere: bool,
}

/// Runs `$body` with `$word` as the atomic of `$width` bytes at `$host`.
macro_rules! with_word {
    ($host:expr, $width:expr, |$word:ident| $body:expr) => {
        with_word!(@ $host, $width, $word, $body, 1 AtomicU8 2 AtomicU16 4 AtomicU32)
    };
    (@ $host:expr, $width:expr, $word:ident, $body:expr, $($bytes:literal $atomic:ident)+) => {
        // SAFETY: `each` gives a live and aligned address for the access's width.
        unsafe {
            match $width {
                $($bytes => {
                    let $word = $atomic::from_ptr($host.cast());
                    $body
                })+
                _ => {
                    let $word = AtomicU64::from_ptr($host.cast());
                    $body
                }
            }
        }
    };
}

impl Memory {
    /// Calls `visit` with each lane and the host's address of its bytes.
    #[inline]
    fn each(
        &mut self,
        access: &Access,
        mut visit: impl FnMut(usize, *mut u8),
    ) -> Result<(), Refusal> {
        let (mut start, mut room, mut host) = (0, 0, std::ptr::null_mut::<u8>());
        for lane in lanes(access.lanes) {
            let address = access.addresses[lane];
            if address.wrapping_sub(start) >= room {
                let window = self
                    .find(access, address)
                    .map_err(|message| Refusal { culprit: lane, message })?;
                (start, room, host) =
                    (window.start, window.len + 1 - access.width as u64, window.host);
            }
            visit(lane, host.wrapping_add((address - start) as usize));
        }
        Ok(())
    }

    fn find(&mut self, access: &Access, address: u64) -> Result<&Window, String> {
        let verb = if access.direction == Direction::Read { "a read" } else { "a write" };
        let width = access.width as u64;
        let known = self.windows.iter().position(|it| address.wrapping_sub(it.start) < it.len);
        let index = match known {
            Some(index) => index,
            None => {
                let (place, offset) = Place::allocation_holding("a kernel", address as usize)
                    .map_err(|stray| format!("{verb} of {width} bytes: {stray}"))?;
                self.watches_elsewhere |= place.is_on_a_peer() || place.is_on_host();
                let (start, len, host) = (address - offset as u64, place.len as u64, place.host());
                let buffer = place.buffer().map(|(buffer, _)| buffer);
                self.windows.push(Window { start, len, host, place, buffer, written: false });
                self.windows.len() - 1
            }
        };
        let window = &mut self.windows[index];
        let offset = address - window.start;
        if width > window.len - offset {
            return Err(format!(
                "{verb} of {width} bytes at offset {offset} overruns {}",
                window.place
            ));
        }
        window.written |= access.direction != Direction::Read;
        Ok(window)
    }

    /// The race checker's name for where an access goes, unless it is refused.
    pub fn locate(&mut self, access: &Access, address: u64) -> Option<(Buffer, usize)> {
        let window = self.find(access, address).ok()?;
        Some((window.buffer?, (address - window.start) as usize))
    }

    pub fn load(&mut self, access: &Access, values: &mut [u128; 32]) -> Result<(), Refusal> {
        let width = access.width;
        let load = |host: *mut u8| with_word!(host, width, |word| u128::from(word.load(Acquire)));
        self.each(access, |lane, host| {
            values[lane] =
                load(host) | if width == 16 { load(host.wrapping_add(8)) << 64 } else { 0 };
        })
    }

    pub fn store(&mut self, access: &Access, values: &[u128; 32]) -> Result<(), Refusal> {
        let width = access.width;
        let store = |host: *mut u8, value: u128| {
            with_word!(host, width, |word| word.store(value as _, Release))
        };
        self.each(access, |lane, host| {
            store(host, values[lane]);
            if width == 16 {
                store(host.wrapping_add(8), values[lane] >> 64);
            }
        })
    }

    pub fn update(
        &mut self,
        access: &Access,
        new: &mut dyn FnMut(usize, u128) -> u128,
    ) -> Result<(), Refusal> {
        if access.width == 16 {
            let culprit = access.lanes.trailing_zeros() as usize;
            return Err(Refusal {
                culprit,
                message: "atomics of 16 bytes are not emulated".into(),
            });
        }
        self.each(access, |lane, host| {
            with_word!(host, access.width, |word| {
                _ = word.fetch_update(SeqCst, SeqCst, |old| Some(new(lane, old.into()) as _));
            });
        })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.windows
            .iter()
            .filter(|window| window.written)
            .for_each(|window| window.place.announce());
    }
}
