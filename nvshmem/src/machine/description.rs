//! The description that every choice of a path rests on.

use nvshmem_device::PeId;
use nvshmem_launch::topology::{Placement, Reach};

use super::quirks::{Quirk, Quirks, TeamSlots};
use super::topology::{Link, Topology};
use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct Machine {
    pub me: PeId,
    pub topology: Topology,
    pub quirks: Quirks,
    pub team_slots: TeamSlots,
    /// The largest source that the library's plain reduce-scatter has scratch space for.
    pub reduce_scatter_bytes: u64,
    /// Whether `NVSHMEM_MAX_CTAS` changes how the library cuts a collective among blocks.
    pub blocks_overridden: bool,
}

impl Machine {
    /// Whether any PE has any of these constants of [`Placement`].
    #[inline]
    pub fn has(&self, features: u64) -> bool {
        self.topology.0.has(features)
    }

    #[inline]
    pub fn reach(&self) -> Reach {
        self.topology.0.reach
    }

    pub fn placement(&self, pe: PeId) -> &Placement {
        &self.topology.0.pes[pe.index()]
    }

    pub fn shares_gpu(&self, pe: PeId) -> bool {
        self.topology.link(self.me, pe) == Some(Link::SameGpu)
    }

    /// The PEs on this GPU, this one included.
    pub fn gpu_sharers(&self) -> usize {
        let own = self.placement(self.me).gpu;
        self.topology.0.pes.iter().filter(|pe| pe.gpu == own).count()
    }

    /// Whether PEs share a GPU without MPS.
    #[inline]
    pub fn is_limited(&self) -> bool {
        self.has(Placement::LIMITED)
    }

    /// Refuses what the library exits on when PEs share a GPU without MPS.
    #[inline]
    pub fn require_mps(&self, call: &'static str) -> Result<()> {
        if self.is_limited() { Err(Error::NeedsMps { call }) } else { Ok(()) }
    }

    /// Refuses a placement that the library starts on, and then hangs or goes wrong.
    pub fn check_placement(&self) -> Result<()> {
        let topology = &self.topology.0;
        let (nodes, gpus) = (topology.groups(|pe| pe.node), topology.groups(|pe| pe.gpu));
        let consecutive = |groups: &[Vec<usize>]| groups.concat().is_sorted();
        let evenly_shared = gpus.iter().all(|pes| pes.len() == gpus[0].len())
            && (nodes.len() == 1 || consecutive(&gpus));
        let problem = match () {
            () if !self.quirks.has(Quirk::AssumesEvenPlacement) => return Ok(()),
            () if !consecutive(&nodes) => {
                "each node's PEs to be consecutive. Place ranks node by node, with mpirun's \
                 `--map-by ppr:N:node` or srun's `--distribution=block`"
            }
            () if self.is_limited() && !evenly_shared => {
                "equally many consecutive PEs on each GPU, unless there is MPS"
            }
            () => return Ok(()),
        };
        let reason = format!("before release 3.9 it needs {problem}. The job has {topology}");
        Err(Error::StartUp { reason })
    }
}

#[cfg(test)]
impl Machine {
    pub const OLDEST: super::quirks::Release = [3, 4, 5];
    pub const NEWEST: super::quirks::Release = [3, 9, 1];

    /// PE 0's description of PEs with these nodes and GPUs.
    pub fn example(
        release: super::quirks::Release,
        reach: Reach,
        features: u64,
        pes: &[(u64, u64)],
    ) -> Self {
        let place = |&(node, gpu): &(u64, u64)| {
            let reach = reach as u64;
            Placement { gpu: [gpu, 0], node, mapped: node, mapped_pes: 0, reach, features }
        };
        let placements: Vec<_> = pes.iter().map(place).collect();
        Self {
            me: PeId::new(0),
            topology: Topology(nvshmem_launch::topology::Topology::new(placements)),
            quirks: Quirks::of(release, release, 13_030),
            team_slots: TeamSlots::of(release, features & Placement::MULTICAST != 0, None),
            reduce_scatter_bytes: 256 << 10,
            blocks_overridden: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_releases_are_refused_placements_that_they_get_wrong() {
        let (mps, none) = (0, Placement::LIMITED);
        for (features, pes, complaint) in [
            (mps, &[(0, 0), (0, 0), (0, 0), (0, 1), (0, 1)][..], None),
            (none, &[(0, 0), (0, 0), (0, 0), (0, 1), (0, 1)], Some("equally many")),
            (none, &[(0, 0), (0, 1), (0, 0), (0, 1)], None),
            (none, &[(0, 0), (0, 1), (0, 0), (0, 1), (4, 2), (4, 2)], Some("equally many")),
            (mps, &[(0, 0), (0, 1), (2, 2), (2, 3)], None),
            (mps, &[(0, 0), (1, 1), (0, 2), (1, 3)], Some("--map-by")),
        ] {
            let check = |it| Machine::example(it, Reach::Network, features, pes).check_placement();
            let found = check(Machine::OLDEST).err().map(|error| error.to_string());
            assert_eq!(found.is_some(), complaint.is_some(), "{pes:?}");
            assert!(found.zip(complaint).is_none_or(|(text, part)| text.contains(part)));
            assert_eq!(check(Machine::NEWEST), Ok(()));
        }
    }
}
