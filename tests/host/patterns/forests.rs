//! `StarForest`.

use nvshmem::{Leaf, Max, Outcome, Pe, StarForest, Sum, Team};

use super::on_a_team;
use crate::graphs::capture;
use crate::support::{Random, assert_same, delay, last, nobody};

const ROWS: usize = 37;

/// Some rows mirror none, and the first rank has no leaves at all.
fn leaves_of(team: &Team, rank: usize) -> Vec<Leaf> {
    let mut random = Random::new(rank);
    let leaf = |index| {
        let (owner, root) = (team.members()[random.below(team.size())], random.below(ROWS) / 2);
        (random.below(4) > 0 && (rank > 0 || team.size() == 1)).then_some(Leaf {
            index,
            owner,
            root,
        })
    };
    (0..ROWS).rev().filter_map(leaf).collect()
}

/// Their sums depend on the order.
fn values(key: (usize, usize, bool), width: usize) -> Vec<f32> {
    let mut random = Random::new(key);
    (0..ROWS * width).map(|_| random.below(20_000) as f32 / 77.0).collect()
}

/// The leaves after `forward`, and the roots after a `backward` of other leaves.
fn expected(team: &Team, round: usize, width: usize) -> [Vec<f32>; 2] {
    let (me, row) = (team.rank(), |row: usize| row * width..(row + 1) * width);
    let (mut leaves, mut roots) = (vec![0.0; ROWS * width], values((me, round, true), width));
    for Leaf { index, owner, root } in leaves_of(team, me) {
        let theirs = values((team.rank_of(owner).unwrap(), round, true), width);
        leaves[row(index)].copy_from_slice(&theirs[row(root)]);
    }
    for rank in 0..team.size() {
        let theirs = values((rank, round, false), width);
        for leaf in leaves_of(team, rank).iter().rev().filter(|it| it.owner == team.members()[me]) {
            roots[row(leaf.root)]
                .iter_mut()
                .zip(&theirs[row(leaf.index)])
                .for_each(|(a, b)| *a += b);
        }
    }
    [leaves, roots]
}

pub fn leaves_gather_and_add(pe: &Pe) -> Outcome {
    let (q, world, stream) = (&pe.on(pe.stream())?, pe.world(), pe.stream());
    for width in [1, 3, 24] {
        let forest = StarForest::new(pe, world, width, &leaves_of(world, world.rank()))?;
        let mut roots = stream.clone_htod(&values((world.rank(), 0, true), width))?;
        let added = stream.clone_htod(&values((world.rank(), 0, false), width))?;
        let mut leaves = stream.alloc_zeros(ROWS * width)?;
        delay(pe, last(pe));
        forest.forward(q, &mut leaves, &roots)?;
        forest.backward(q, Sum, &mut roots, &added)?;
        assert_same(
            &[q.to_vec(&leaves)?, q.to_vec(&roots)?].concat(),
            &expected(world, 0, width).concat(),
            width,
        );
    }

    on_a_team(pe, |pool, team| {
        let forest = StarForest::new(pool, team, 2, &leaves_of(team, team.rank()))?;
        let [roots, added, leaves] = [(); 3].map(|()| pool.zeros::<f32>(team, 2 * ROWS));
        let (roots, added, leaves) = (roots?, added?, leaves?);
        let graph = capture(q, || {
            forest.start_forward(q, &leaves, &roots)?.finish()?;
            Ok(forest.backward(q, Sum, &roots, &added)?)
        })?;
        for round in 0..3 {
            q.write(&roots, &values((team.rank(), round, true), 2))?;
            q.write(&added, &values((team.rank(), round, false), 2))?;
            graph.launch()?;
            assert_same(
                &[q.to_vec(&leaves)?, q.to_vec(&roots)?].concat(),
                &expected(team, round, 2).concat(),
                round,
            );
        }
        Ok(())
    })
}

pub fn bad_forests_are_refused(pe: &Pe) -> Outcome {
    let (q, leaf) = (&pe.on(pe.stream())?, Leaf { index: 1, owner: pe.next(), root: 2 });
    let new = |width, leaves: &[Leaf]| StarForest::<i8>::new(pe, pe.world(), width, leaves);
    refused!(new(0, &[leaf]), InvalidPattern, "rows of 0 elements");
    refused!(new(1, &[leaf, leaf]), InvalidPattern, "leaf 1 is listed twice");
    refused!(new(1, &[Leaf { root: 1 << 32, ..leaf }]), InvalidPattern, "4294967296");
    refused!(new(1, &[Leaf { owner: nobody(pe), ..leaf }]), NotAMember);
    refused!(new(usize::MAX, &[leaf]), TooLarge);

    let (forest, both) = (new(1, &[leaf])?, pe.from_slice(&[1, 2, 3])?);
    refused!(forest.forward(q, both.slice(..1)?, &both), LengthMismatch { expected: 2 });
    refused!(forest.backward(q, Max, both.slice(..2)?, &both), LengthMismatch { expected: 3 });
    let started = forest.start_forward(q, &both, &both)?;
    refused!(forest.forward(q, &both, &both), InvalidPattern, "`finish`");
    drop(started);
    assert_eq!(q.to_vec(&both)?, [1, 3, 3]);
    let mut half = None;
    capture(q, || Ok(forest.start_forward(q, &both, &both).map(|it| half = Some(it))?))?;
    refused!(half.unwrap().finish(), NotCapturable);
    forest.forward(q, &both, &both)?;

    // Only the last PE and the first share a row.
    let forest = new(1, &[leaf][..usize::from(pe.id() == last(pe))])?;
    if pe.id() == last(pe) {
        forest.backward(q, Max, &both, &both)?;
    } else {
        forest.forward(q, &both, &both)?;
    }
    match pe.size() > 1 && [pe.previous(), pe.id()].contains(&last(pe)) {
        true => refused!(q.wait(), Mismatch),
        false => q.wait()?,
    }
    Ok(())
}
