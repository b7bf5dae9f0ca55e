//! How an array is cut among a team. Nothing here communicates.

use std::array::from_fn;
use std::ops::Range;

use nvshmem_device::PeId;

use super::forest::Leaf;
use crate::error::{Error, Result};
use crate::team::Team;

#[cfg(doc)]
use super::Field;

/// An array of 1, 2 or 3 dimensions, cut into one box for each member of a team. A [`Field`] holds its
/// elements.
///
/// The last axis is contiguous, and ranks count along it first. An axis that does not divide gives one
/// more to its first PEs.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let slabs = nvshmem::Grid::new(pe.world(), [5, 8], [0, 1])?.with_halo([1, 0]).with_periodic([true, false]);
/// assert_eq!([slabs.part_of(0)?, slabs.part_of(1)?], [[0..3, 0..8], [3..5, 0..8]]);
/// assert_eq!([slabs.neighbour([1, 0]), slabs.neighbour([0, 1])], [Some(pe.next()), None]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
#[doc(alias("MPI_Cart_create", "cuDecomp", "pencil", "slab"))]
pub struct Grid<const N: usize> {
    pub(super) team: Team,
    pub(super) cut: Cut<N>,
}

/// What is the same on every member.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut<const N: usize> {
    extent: [usize; N],
    pes: [usize; N],
    halo: [usize; N],
    periodic: [bool; N],
    corners: bool,
}

/// The position of `at` in a dense box of this shape.
pub(super) fn position<const N: usize>(at: [usize; N], shape: [usize; N]) -> usize {
    at.into_iter().zip(shape).fold(0, |position, (at, len)| position * len + at)
}

fn coordinates<const N: usize>(position: usize, shape: [usize; N]) -> [usize; N] {
    from_fn(|axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis])
}

impl<const N: usize> Grid<N> {
    /// Cuts an array of this `extent` among so many `pes` along each axis. Where those are 0, the rest of
    /// the team is shared out so that the boxes come close to cubes. It has no halo at first.
    ///
    /// # Errors
    /// [`Error::InvalidPattern`] unless the PEs multiply to the team's size and the array has from 1 to
    /// 2⁵⁶ elements.
    pub fn new(team: &Team, extent: [usize; N], mut pes: [usize; N]) -> Result<Self> {
        const { assert!(N >= 1 && N <= 3, "a grid has 1, 2 or 3 dimensions") };
        let product = |all: [usize; N]| all.into_iter().fold(1, usize::saturating_mul);
        let (asked, size) = (pes, team.size());
        pes = pes.map(|count| count.max(1));
        let mut left = size / product(pes);
        for factor in (2..=left).rev().filter(|&n| (2..=n.isqrt()).all(|d| n % d != 0)) {
            while left.is_multiple_of(factor) {
                let free = (0..N).rev().filter(|&axis| asked[axis] == 0);
                free.max_by_key(|&axis| extent[axis] / pes[axis])
                    .into_iter()
                    .for_each(|axis| pes[axis] *= factor);
                left /= factor;
            }
        }
        let reason = if product(pes) != size {
            format!(
                "{asked:?} PEs do not make the team's {size}. Give 0 for an axis to have it chosen"
            )
        } else if !(1..=1 << 56).contains(&product(extent)) {
            format!("an extent of {extent:?} is empty or too large. Give from 1 to 2^56 elements")
        } else {
            let cut = Cut { extent, pes, halo: [0; N], periodic: [false; N], corners: false };
            return Ok(Self { team: team.clone(), cut });
        };
        Err(Error::InvalidPattern { call: "Grid::new", reason })
    }

    /// Surrounds each box with so many of its neighbours' elements along each axis. They may reach past
    /// the next box.
    #[must_use]
    pub fn with_halo(mut self, width: [usize; N]) -> Self {
        self.cut.halo = width;
        self
    }

    /// Joins the two ends of these axes. Beyond the ends of the others, a halo is never written.
    #[must_use]
    pub fn with_periodic(mut self, axes: [bool; N]) -> Self {
        self.cut.periodic = axes;
        self
    }

    /// Whether an exchange also fills the halo's edges and corners, and not only its faces.
    #[must_use]
    pub fn with_corners(mut self, wanted: bool) -> Self {
        self.cut.corners = wanted;
        self
    }

    /// The size of the whole array.
    pub fn extent(&self) -> [usize; N] {
        self.cut.extent
    }

    /// The number of PEs along each axis.
    pub fn pes(&self) -> [usize; N] {
        self.cut.pes
    }

    /// The box that this PE owns.
    pub fn part(&self) -> [Range<usize>; N] {
        self.cut.part(self.team.rank())
    }

    /// The box that a rank owns. It is empty where an axis has more PEs than elements.
    ///
    /// # Errors
    /// [`Error::NoSuchRank`].
    pub fn part_of(&self, rank: usize) -> Result<[Range<usize>; N]> {
        self.team.pe(rank).map(|_| self.cut.part(rank))
    }

    /// The PE that is so many boxes away along each axis, unless that is beyond an end.
    pub fn neighbour(&self, steps: [isize; N]) -> Option<PeId> {
        let (pes, mine) = (self.cut.pes, coordinates(self.team.rank(), self.cut.pes));
        let at = self.cut.wrapped(from_fn(|axis| mine[axis] as i128 + steps[axis] as i128), pes)?;
        Some(self.team.members()[position(at, pes)])
    }

    /// Each element of this PE's halo that an exchange fills.
    pub(super) fn halo_leaves(&self) -> Vec<Leaf> {
        let (cut, part) = (&self.cut, self.part());
        let (shape, mut leaves) = (cut.shape(self.team.rank()), Vec::new());
        let (mut index, end) = (0, shape.iter().product());
        while index < end && !part.iter().any(Range::is_empty) {
            let at = coordinates(index, shape);
            let is_outside = |&axis: &usize| {
                !(0..part[axis].len()).contains(&at[axis].wrapping_sub(cut.halo[axis]))
            };
            let sides = (0..N).filter(is_outside).count();
            let global =
                from_fn(|axis| (part[axis].start + at[axis]) as i128 - cut.halo[axis] as i128);
            if let Some(global) =
                cut.wrapped(global, cut.extent).filter(|_| sides == 1 || sides > 1 && cut.corners)
            {
                let rank = cut.owner(global);
                leaves.push(Leaf {
                    index,
                    owner: self.team.members()[rank],
                    root: cut.index(rank, global),
                });
            }
            index += if sides == 0 { part[N - 1].len() } else { 1 };
        }
        leaves
    }
}

impl<const N: usize> Cut<N> {
    pub fn part(&self, rank: usize) -> [Range<usize>; N] {
        let at = coordinates(rank, self.pes);
        from_fn(|axis| {
            let (least, longer) =
                (self.extent[axis] / self.pes[axis], self.extent[axis] % self.pes[axis]);
            let start = |i: usize| i * least + i.min(longer);
            start(at[axis])..start(at[axis] + 1)
        })
    }

    /// Of a rank's box with its halo.
    pub fn shape(&self, rank: usize) -> [usize; N] {
        let part = self.part(rank);
        from_fn(|axis| part[axis].len().saturating_add(self.halo[axis].saturating_mul(2)))
    }

    /// Where a rank holds an element that it owns.
    pub fn index(&self, rank: usize, global: [usize; N]) -> usize {
        let part = self.part(rank);
        position(
            from_fn(|axis| global[axis] - part[axis].start + self.halo[axis]),
            self.shape(rank),
        )
    }

    pub fn has_halo(&self) -> bool {
        self.halo != [0; N]
    }

    fn owner(&self, global: [usize; N]) -> usize {
        let along = |axis: usize| {
            let (least, longer) =
                (self.extent[axis] / self.pes[axis], self.extent[axis] % self.pes[axis]);
            match global[axis].checked_sub(longer * (least + 1)) {
                None => global[axis] / (least + 1),
                Some(rest) => longer + rest / least,
            }
        };
        position(from_fn(along), self.pes)
    }

    /// Brings a point into a box of this shape along the periodic axes, if that is enough.
    fn wrapped(&self, at: [i128; N], shape: [usize; N]) -> Option<[usize; N]> {
        let inside: [i128; N] = from_fn(|axis| at[axis].rem_euclid(shape[axis] as i128));
        let is_kept = (0..N).all(|axis| self.periodic[axis] || inside[axis] == at[axis]);
        is_kept.then(|| inside.map(|it| it as usize))
    }
}
