//! Pairs the PEs off, once for each kind of link.
//!
//! Both PEs of a pair make the same calls on each other, so the machine refuses both or neither.

use std::fmt::{self, Debug, Display};

use bytemuck::Pod;
use nvshmem::{Link, Pe, PeId, Result};

use crate::trial::{Placing, Rig, Trial};
use crate::way::Way;

/// Each kind of link. `None` is that from a PE to itself.
const KINDS: [(Option<Link>, &str); 4] = [
    (None, "same PE"),
    (Some(Link::SameGpu), "same GPU"),
    (Some(Link::Peer), "peer GPU"),
    (Some(Link::Network), "network"),
];

/// This PE's part in the checks of one kind of link.
pub struct Pair {
    name: &'static str,
    pub link: Option<Link>,
    /// The other PE; or this one, if it was left over and is `idle`.
    pub peer: PeId,
    idle: bool,
    /// The first pair, which is the one that is timed.
    pub first: [PeId; 2],
}

/// This PE's pair for each kind of link that the job has.
pub fn pairs(pe: &Pe) -> Vec<Pair> {
    let pair = |(link, name): (Option<Link>, _)| {
        let partners = pair_off(pe.size(), |a, b| match a == b {
            true => link.is_none(),
            false => link.is_some() && pe.topology().link(PeId::new(a), PeId::new(b)) == link,
        });
        let first = partners.iter().enumerate().find_map(|(a, &b)| Some([a, b?].map(PeId::new)))?;
        let peer = partners[pe.id().index()].map(PeId::new);
        Some(Pair { name, link, peer: peer.unwrap_or(pe.id()), idle: peer.is_none(), first })
    };
    KINDS.into_iter().filter_map(pair).collect()
}

/// The kinds of link that the job lacks.
pub fn missing(pairs: &[Pair]) -> Vec<&'static str> {
    let lacking = KINDS.iter().filter(|kind| pairs.iter().all(|pair| pair.link != kind.0));
    lacking.map(|kind| kind.1).collect()
}

/// Gives each PE in turn the first free one that `fits`.
fn pair_off(size: usize, fits: impl Fn(usize, usize) -> bool) -> Vec<Option<usize>> {
    let mut partners = vec![None; size];
    for a in 0..size {
        let is_free = |b: &usize| partners[a].is_none() && partners[*b].is_none();
        if let Some(b) = (a..size).filter(is_free).find(|&b| fits(a, b)) {
            (partners[a], partners[b]) = (Some(b), Some(a));
        }
    }
    partners
}

impl Pair {
    pub fn is_networked(&self) -> bool {
        self.link == Some(Link::Network)
    }

    /// A trial between the two, with operands of `len` elements.
    pub fn trial<'a, T: Pod + Debug>(
        &self,
        rig: &'a Rig,
        call: impl Display,
        way: Way,
        (len, placing): (usize, Placing),
    ) -> Result<Trial<'a, T>> {
        let name = format!("{call}, {len} x {}", crate::data::name_of::<T>());
        let mut trial = Trial::new(rig, name, way, [len; 2], placing)?;
        (trial.peer, trial.idle) = (Some(self.peer), self.idle);
        Ok(trial)
    }
}

impl Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partners_are_mutual_and_some_may_be_left_over() {
        let across = pair_off(5, |a, b| a / 3 != b / 3);
        assert_eq!(across, [Some(3), Some(4), None, Some(0), Some(1)]);
        assert_eq!(pair_off(2, |a, b| a == b), [Some(0), Some(1)]);
    }
}
