//! The arithmetic of teams.

use nvshmem_device::PeId;

use crate::error::{Error, Result};

/// The `size` members of `parent` from rank `start` on, `stride` ranks apart.
pub(super) fn strided(
    parent: &[PeId],
    start: usize,
    stride: usize,
    size: usize,
) -> Result<Vec<PeId>> {
    // As in OpenSHMEM, the stride of a team of one counts for nothing.
    let stride = if size == 1 { 1 } else { stride };
    let last = size.checked_sub(1).and_then(|steps| steps.checked_mul(stride)?.checked_add(start));
    if stride > 0 && last.is_some_and(|last| last < parent.len()) {
        return Ok(parent[start..].iter().step_by(stride).take(size).copied().collect());
    }
    let reason = format!(
        "{size} members from rank {start} with stride {stride} do not fit among {} ranks. \
         Size and stride must be at least 1, and the last rank must exist",
        parent.len()
    );
    Err(Error::InvalidTeam { reason })
}

/// The rows, then the columns, of `parent` laid out in rows of `width`. The last row may be short.
pub(super) fn grid(parent: &[PeId], width: usize) -> Result<Vec<Vec<PeId>>> {
    if width == 0 {
        return Err(Error::InvalidTeam { reason: "a grid's rows must hold at least 1 PE".into() });
    }
    let column = |x: usize| parent[x..].iter().step_by(width).copied().collect();
    let rows = parent.chunks(width).map(<[PeId]>::to_vec);
    Ok(rows.chain((0..width.min(parent.len())).map(column)).collect())
}

/// The members of each colour, by key and then by rank. `wishes` has each member's of both, if any.
pub(super) fn coloured(parent: &[PeId], wishes: &[Option<(u64, i64)>]) -> Vec<Vec<PeId>> {
    let wishes = wishes.iter().zip(parent).filter_map(|(&wish, &pe)| Some((wish?, pe)));
    let mut sorted: Vec<_> = wishes.collect();
    sorted.sort_by_key(|&(wish, _)| wish);
    let teams = sorted.chunk_by(|(a, _), (b, _)| a.0 == b.0);
    teams.map(|team| team.iter().map(|&(_, pe)| pe).collect()).collect()
}

/// Checks that `members` are some of `parent`'s, each once.
pub(super) fn subset(parent: &[PeId], members: &[PeId]) -> Result<Vec<PeId>> {
    let mut unused: std::collections::HashSet<_> = parent.iter().collect();
    match members.iter().find(|pe| !unused.remove(pe)) {
        None if members.is_empty() => {
            Err(Error::InvalidTeam { reason: "name at least one member".into() })
        }
        None => Ok(members.to_vec()),
        Some(pe) if parent.contains(pe) => Err(Error::InvalidTeam {
            reason: format!("PE {pe} is named twice. Name each member once"),
        }),
        Some(&pe) => Err(Error::NotAMember { pe, members: parent.to_vec() }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pes(indices: &[usize]) -> Vec<PeId> {
        indices.iter().map(|&index| PeId::new(index)).collect()
    }

    #[test]
    fn a_stride_is_checked_against_the_parent() {
        let parent = pes(&[1, 3, 5, 7]);
        assert_eq!(strided(&parent, 1, 0, 1), Ok(pes(&[3])));
        assert_eq!(strided(&parent, 1, 2, 2), Ok(pes(&[3, 7])));
        for (start, stride, size) in
            [(2, 2, 2), (0, 0, 2), (0, 1, 0), (4, 1, 1), (1, usize::MAX, 2)]
        {
            assert!(strided(&parent, start, stride, size).is_err(), "{start} {stride} {size}");
        }
    }

    #[test]
    fn a_grid_may_be_ragged_or_wider_than_its_parent() {
        let parent = pes(&[0, 1, 2]);
        assert_eq!(grid(&parent, 2).unwrap(), [pes(&[0, 1]), pes(&[2]), pes(&[0, 2]), pes(&[1])]);
        assert_eq!(grid(&parent, 9).unwrap().len(), 4);
        assert!(grid(&parent, 0).is_err());
    }

    #[test]
    fn a_subset_names_members_once() {
        let parent = pes(&[0, 2, 4]);
        assert!(subset(&parent, &pes(&[4, 0])).is_ok());
        assert!(matches!(subset(&parent, &pes(&[4, 4])), Err(Error::InvalidTeam { .. })));
        assert!(matches!(subset(&parent, &pes(&[1])), Err(Error::NotAMember { .. })));
        assert!(subset(&parent, &[]).is_err());
    }
}
