//! The memory that the interpreter holds itself: shared, local, and a kernel's parameters.

use super::super::code::{FIRST_PARAMETER, RESERVED_SHARED, Space, WARP, ones};
use super::launch::Setup;

/// How one of those spaces lies in words.
#[derive(Clone, Copy)]
pub struct Layout {
    space: Space,
    /// The addresses that can be reached.
    start: u64,
    end: u64,
    /// The address of the first word.
    origin: u64,
    /// How many words there are for each address: one, or one for each lane.
    columns: usize,
}

impl Layout {
    /// The layout for a thread whose stack ends at `top`.
    pub fn new(setup: &Setup, top: u32, space: Space) -> Self {
        let arguments = FIRST_PARAMETER + setup.launch.arguments.len() as u64;
        let (start, end, origin, columns) = match space {
            Space::Shared if setup.needs.uses_reserved_shared => (0, setup.shared_end, 0, 1),
            Space::Shared => (RESERVED_SHARED, setup.shared_end, 0, 1),
            Space::Parameter => (FIRST_PARAMETER, arguments, FIRST_PARAMETER, 1),
            _ => (0, top.into(), 0, WARP),
        };
        Self { space, start, end, origin, columns }
    }

    pub fn holds(self, address: u64, bytes: usize) -> bool {
        address >= self.start && address.saturating_add(bytes as u64) <= self.end
    }

    /// What to say of bytes that it does not hold.
    pub fn complaint(self, address: u64, bytes: usize) -> String {
        let Self { space, start, end, .. } = self;
        let start = if space == Space::Shared { RESERVED_SHARED } else { start };
        let (offset, size) = (address.wrapping_sub(start) as i32, end - start);
        format!("{bytes} bytes at offset {offset} are outside the {size} bytes of {space} memory")
    }

    fn index(self, lane: usize, address: u64) -> usize {
        (address - self.origin) as usize / 8 * self.columns + (lane & (self.columns - 1))
    }

    /// Reads `width` aligned bytes that it holds.
    #[inline]
    pub fn read(self, words: &[u64], lane: usize, address: u64, width: usize) -> u128 {
        let index = self.index(lane, address);
        match width {
            16 => u128::from(words[index + self.columns]) << 64 | u128::from(words[index]),
            _ => (words[index] >> (address % 8 * 8) & ones(8 * width as u32)).into(),
        }
    }

    /// Writes such bytes, and says whether that changed them.
    #[inline]
    pub fn write(
        self,
        words: &mut [u64],
        lane: usize,
        address: u64,
        width: usize,
        value: u128,
    ) -> bool {
        let (index, shift) = (self.index(lane, address), address % 8 * 8);
        let mut put = |index: usize, value: u64| {
            let difference = (words[index] >> shift ^ value) & ones(8 * width as u32);
            words[index] ^= difference << shift;
            difference != 0
        };
        put(index, value as u64) | (width == 16 && put(index + self.columns, (value >> 64) as u64))
    }
}
