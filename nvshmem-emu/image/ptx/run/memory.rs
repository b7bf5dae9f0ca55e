//! The memory that the interpreter holds itself: shared, local, and a kernel's parameters.

use super::super::code::{FIRST_PARAMETER, Lanes, RESERVED_SHARED, Space, ones};
use super::launch::Setup;

/// Checks that bytes lie within one of those spaces. A thread's stack ends at `top`.
#[inline]
pub fn check(
    setup: &Setup,
    top: u32,
    space: Space,
    address: u64,
    bytes: usize,
) -> Result<(), String> {
    let (start, end) = match space {
        Space::Shared if setup.needs.uses_reserved_shared => (0, setup.shared_end),
        Space::Shared => (RESERVED_SHARED, setup.shared_end),
        Space::Parameter => {
            (FIRST_PARAMETER, FIRST_PARAMETER + setup.launch.arguments.len() as u64)
        }
        _ => (0, top.into()),
    };
    if address >= start && address.saturating_add(bytes as u64) <= end {
        return Ok(());
    }
    let start = if space == Space::Shared { RESERVED_SHARED } else { start };
    let (offset, size) = (address.wrapping_sub(start) as i32, end - start);
    Err(format!("{bytes} bytes at offset {offset} are outside the {size} bytes of {space} memory"))
}

/// Reads `width` aligned bytes that have been checked.
#[inline]
pub fn read(
    (setup, shared, local): (&Setup, &[u64], &[Lanes]),
    space: Space,
    lane: usize,
    address: u64,
    width: usize,
) -> u128 {
    let word = |address: u64| match space {
        Space::Shared => shared[address as usize / 8],
        Space::Parameter => setup.arguments[(address - FIRST_PARAMETER) as usize / 8],
        _ => local[address as usize / 8][lane],
    };
    match width {
        16 => u128::from(word(address + 8)) << 64 | u128::from(word(address)),
        _ => (word(address) >> (address % 8 * 8) & ones(8 * width as u32)).into(),
    }
}

/// Writes such bytes to shared or local memory, and says whether that changed them.
#[inline]
pub fn write(
    (shared, local): (&mut [u64], &mut [Lanes]),
    space: Space,
    lane: usize,
    (address, width): (u64, usize),
    value: u128,
) -> bool {
    let mut put = |address: u64, value: u64| {
        let word = match space {
            Space::Shared => &mut shared[address as usize / 8],
            _ => &mut local[address as usize / 8][lane],
        };
        let difference = ((*word >> (address % 8 * 8)) ^ value) & ones(8 * width as u32);
        *word ^= difference << (address % 8 * 8);
        difference != 0
    };
    put(address, value as u64) | (width == 16 && put(address + 8, (value >> 64) as u64))
}
