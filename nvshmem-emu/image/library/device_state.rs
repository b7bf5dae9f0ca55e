//! The state that the library copies into each module, as far as programs read it back.

use std::sync::Arc;

use crate::driver::module::STATE_BYTES;
use crate::memory::segment::Segment;
use crate::memory::{self, Kind, Physical, Place, Region};

pub struct DeviceState {
    pub bytes: [u8; STATE_BYTES],
    /// The table of teams, followed by the world team.
    teams: Arc<Region>,
}

impl DeviceState {
    pub fn new(segment: &Segment) -> Self {
        const WORLD: usize = 8;
        const NCCL: usize = WORLD + 96;
        let (machine, table) = (&segment.machine, memory::fresh_addresses(512, 512));
        let storage = Physical::new(512).unwrap_or_else(|| fail!("start-up: the GPU is full"));
        let teams = Region::add(table, 512, Kind::Device(storage));
        Place::any("start-up", table, 8).write(&(table + WORLD).to_ne_bytes());
        Place::any("start-up", table + NCCL, 1).write(&[machine.nccl.into()]);

        let mut bytes = [0; STATE_BYTES];
        bytes[24] = if machine.has_transport() { 2 } else { 0 };
        bytes[32] = machine.reach as u8;
        bytes[72] = machine.heap_on_host.into();
        bytes[96..104].copy_from_slice(&table.to_ne_bytes());
        Self { bytes, teams }
    }
}

impl Drop for DeviceState {
    fn drop(&mut self) {
        self.teams.free();
    }
}
