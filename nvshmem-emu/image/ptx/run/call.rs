//! A call of a function that no text defines, as the host sees it.

use super::super::code::{CallSite, Op, Slot, Space, WARP, ones};
use super::fault::Site;
use super::launch::Setup;
use super::memory;
use super::warp::{Path, Warp};

/// A call by one thread, or by all the live threads of a warp or a block. Methods take a member of
/// that group: an index into `threads`.
pub struct Call<'a> {
    /// An index into the program's imports.
    pub import: usize,
    pub block: u64,
    /// The callers' numbers in their block, in order. With `block`, the first names the call for as
    /// long as it is pending.
    pub threads: &'a [u32],
    /// Whether the host has already answered this call with `Pending`.
    pub again: bool,
    pub(super) setup: &'a Setup,
    pub(super) warps: &'a mut [Warp],
    pub(super) shared: &'a mut [u64],
}

/// How a call stands. Every member gets the result.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Reply {
    Done(u64),
    /// Done, having only looked at something that others may change. A loop round it is a wait.
    Polled(u64),
    /// Done, with a result that never changes and no effect.
    Constant(u64),
    /// It will be asked again. If it then changes memory and is still pending, the host must run the
    /// grid again even though it stalls.
    Pending,
}

impl Call<'_> {
    fn path(&self, member: usize) -> (usize, usize, &Path) {
        let (warp, lane) =
            (self.threads[member] as usize / WARP, self.threads[member] as usize % WARP);
        (warp, lane, &self.warps[warp].paths[self.warps[warp].path_of(lane)])
    }

    /// The warp, the lane and the row of a member's argument or result, and its size.
    fn locate(
        &self,
        member: usize,
        slot: impl Fn(&CallSite) -> Option<&Slot>,
    ) -> Option<(usize, usize, usize, u32)> {
        let (warp, lane, path) = self.path(member);
        let Op::Call(site) = &path.at.instruction(self.setup.program()).op else { return None };
        let Slot { offset, size } = *slot(site).filter(|slot| slot.size > 0)?;
        Some((warp, lane, (u64::from(path.at.base) + offset) as usize / 8, size.min(8) as u32))
    }

    /// How many threads the block had at its start.
    pub fn block_size(&self) -> u32 {
        self.setup.threads
    }

    /// Where a member made the call. Members may have come by different ways.
    pub fn site(&self, member: usize) -> Site<'_> {
        let (warp, _, path) = self.path(member);
        Site { block: self.block, warp: warp as u32, setup: self.setup, path }
    }

    /// The bits of an argument, or its first 8 bytes.
    pub fn argument(&self, member: usize, index: usize) -> u64 {
        let found = self.locate(member, |site| site.arguments.get(index));
        found
            .map_or(0, |(warp, lane, row, size)| self.warps[warp].local[row][lane] & ones(8 * size))
    }

    pub(super) fn set_result(&mut self, member: usize, result: u64) {
        if let Some((warp, lane, row, _)) = self.locate(member, |site| site.results.first()) {
            self.warps[warp].local[row][lane] = result;
        }
    }

    /// The space and the address there of bytes in the window, if a member can reach them.
    fn find(&self, member: usize, address: u64, bytes: usize) -> Result<(Space, u64), String> {
        let space = Space::of(address);
        if space == Space::Global {
            return Err(format!("{address:#x} is not in shared, local or parameter memory"));
        }
        let address = address - space.base();
        memory::check(self.setup, self.path(member).2.at.top, space, address, bytes)?;
        Ok((space, address))
    }

    /// Reads through a member's generic pointer that lies in `WINDOW`.
    pub fn read(&self, member: usize, address: u64, bytes: &mut [u8]) -> Result<(), String> {
        let ((space, start), (warp, lane, _)) =
            (self.find(member, address, bytes.len())?, self.path(member));
        for (byte, address) in bytes.iter_mut().zip(start..) {
            let memory = (self.setup, &*self.shared, &*self.warps[warp].local);
            *byte = memory::read(memory, space, lane, address, 1) as u8;
        }
        Ok(())
    }

    /// Writes through such a pointer.
    pub fn write(&mut self, member: usize, address: u64, bytes: &[u8]) -> Result<(), String> {
        let ((space, start), (warp, lane, _)) =
            (self.find(member, address, bytes.len())?, self.path(member));
        if space == Space::Parameter {
            return Err("a kernel's parameters cannot be written".into());
        }
        for (&byte, address) in bytes.iter().zip(start..) {
            let memory = (&mut *self.shared, &mut *self.warps[warp].local);
            memory::write(memory, space, lane, (address, 1), byte.into());
        }
        Ok(())
    }
}
