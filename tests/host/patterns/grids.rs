//! `Grid` and `Field`.

use std::array::from_fn;
use std::ops::Range;

use nvshmem::{Allocator, Field, Grid, Outcome, Pe, Queue, Team};

use super::on_a_team;
use crate::graphs::capture;
use crate::support::{Random, assert_same, delay, last};

/// Every point of a box, with the last axis fastest.
fn points<const N: usize>(ranges: &[Range<isize>; N]) -> Vec<[isize; N]> {
    (0..N).fold(vec![[0; N]], |points, axis| {
        let along = |point: [isize; N]| {
            ranges[axis].clone().map(move |at| from_fn(|i| if i == axis { at } else { point[i] }))
        };
        points.into_iter().flat_map(along).collect()
    })
}

fn widened<const N: usize>(ranges: &[Range<usize>; N], by: [usize; N]) -> [Range<isize>; N] {
    from_fn(|i| ranges[i].start as isize - by[i] as isize..(ranges[i].end + by[i]) as isize)
}

/// What the whole array holds in a round. It is never 0.
fn value<const N: usize>(point: [isize; N], round: u32) -> u32 {
    point.into_iter().fold(1 + round, |value, at| 100 * value + at as u32)
}

/// A PE's box and halo, with 0 where a point is outside the box along more than `sides` axes, or beyond
/// an end.
fn image<const N: usize>(
    grid: &Grid<N>,
    halo: [usize; N],
    periodic: [bool; N],
    sides: usize,
    round: u32,
) -> Vec<u32> {
    let (own, extent) = (widened(&grid.part(), [0; N]), grid.extent());
    let element = |point: [isize; N]| {
        let wrapped = from_fn(|i| point[i].rem_euclid(extent[i] as isize));
        let exists = (0..N).all(|i| !own[i].is_empty() && (periodic[i] || wrapped[i] == point[i]));
        let outside = (0..N).filter(|&i| !own[i].contains(&point[i])).count();
        if exists && outside <= sides { value::<N>(wrapped, round) } else { 0 }
    };
    points(&widened(&grid.part(), halo)).into_iter().map(element).collect()
}

fn random_grid<const N: usize>(
    team: &Team,
    extent: [usize; N],
    random: &mut Random,
) -> nvshmem::Result<Grid<N>> {
    let free = random.below(N);
    Grid::new(team, extent, from_fn(|axis| usize::from(axis != free) * random.below(2)))
}

pub fn boxes_tile_the_array(pe: &Pe) -> Outcome {
    let (world, mut random) = (pe.world(), Random::new(1));
    for _ in 0..20 {
        let extent: [usize; 3] = from_fn(|_| 1 + random.below(7));
        let grid = random_grid(world, extent, &mut random)?;
        let parts = (0..pe.size()).map(|rank| grid.part_of(rank)).collect::<Result<Vec<_>, _>>()?;
        let mut all = Vec::from_iter(parts.iter().flat_map(|part| points(&widened(part, [0; 3]))));
        all.sort_unstable();
        assert_eq!(all, points(&extent.map(|len| 0..len as isize)), "{grid:?}");
    }
    let line = Grid::new(world, [3, 100], [0, 0])?;
    assert_eq!(line.pes(), [1, pe.size()]);
    assert_eq!(line.neighbour([0, -1]), (pe.id().index() > 0).then(|| pe.previous()));
    assert_eq!(line.with_periodic([true; 2]).neighbour([isize::MIN, 1]), Some(pe.next()));
    Ok(())
}

fn halo<const N: usize>(pe: &Pe, allocator: &impl Allocator, team: &Team, seed: usize) -> Outcome {
    let (q, mut random) = (&pe.on(pe.stream())?, Random::new((N, seed)));
    let extent: [usize; N] = from_fn(|_| 1 + random.below(9));
    let (halo, periodic) = (from_fn(|_| random.below(4)), from_fn(|_| random.below(3) > 0));
    let corners = seed.is_multiple_of(2);
    let grid = random_grid(team, extent, &mut random)?
        .with_halo(halo)
        .with_periodic(periodic)
        .with_corners(corners);
    let field = Field::new(allocator, &grid)?;
    let graph = capture(q, || Ok(field.exchange_halo(q)?))?;
    for round in 0..3 {
        q.write(field.view(), &image(&grid, halo, periodic, 0, round))?;
        if round == 1 {
            field.start_halo(q)?.finish()?
        } else {
            graph.launch()?
        }
        let expected = image(&grid, halo, periodic, if corners { N } else { 1 }, round);
        assert_same(&q.to_vec(field.view())?, &expected, format_args!("{grid:?}"));
    }
    Ok(())
}

pub fn halos_match_the_whole_array(pe: &Pe) -> Outcome {
    for seed in 0..2 {
        halo::<1>(pe, pe, pe.world(), seed)?;
        halo::<2>(pe, pe, pe.world(), seed)?;
        halo::<3>(pe, pe, pe.world(), seed)?;
    }
    on_a_team(pe, |pool, team| halo::<3>(pe, pool, team, 2))
}

fn boxes<const N: usize>(pe: &Pe, q: &Queue, seed: usize) -> Outcome {
    let (mut random, closed) = (Random::new((N, seed)), [false; N]);
    let extent: [usize; N] = from_fn(|_| 4 + 4 * random.below(3) + seed % 2);
    let halos: [[usize; N]; 2] = from_fn(|_| from_fn(|_| seed % 2 * random.below(3)));
    let [from, to] = halos
        .map(|halo| Field::new(pe, &random_grid(pe.world(), extent, &mut random)?.with_halo(halo)));
    let (from, to) = (from?, to?);
    let graph = capture(q, || Ok(to.transpose_from(q, &from)?))?;
    for round in 0..2 {
        delay(pe, last(pe));
        q.write(from.view(), &image(from.grid(), halos[0], closed, 0, round))?;
        graph.launch()?;
        assert_same(
            &q.to_vec(to.view())?,
            &image(to.grid(), halos[1], closed, 0, round),
            format_args!("{to:?}"),
        );
    }

    // One PE writes a box, and all read a larger one.
    let inner = extent.map(|len| random.below(2) + 1..len - random.below(2));
    let (small, whole) = (points(&widened(&inner, [0; N])), extent.map(|len| 0..len));
    let src = pe.from_slice(&Vec::from_iter(small.iter().map(|&point| value(point, 5))))?;
    let dst = pe.zeros(extent.iter().product())?;
    if pe.id() == last(pe) {
        to.put(q, inner, &src)?;
    }
    q.sync_all()?;
    to.get(q, &dst, whole.clone())?;
    let all = points(&widened(&whole, [0; N])).into_iter();
    let expected =
        Vec::from_iter(all.map(|point| value(point, if small.contains(&point) { 5 } else { 1 })));
    assert_same(&q.to_vec(&dst)?, &expected, format_args!("a box of {to:?}"));
    Ok(())
}

pub fn boxes_and_transposes_match_the_whole_array(pe: &Pe) -> Outcome {
    let q = &pe.on(pe.stream())?;
    boxes::<1>(pe, q, 1)?;
    boxes::<2>(pe, q, 1)?;
    (0..2).try_for_each(|seed| boxes::<3>(pe, q, seed))
}

pub fn bad_grids_are_refused(pe: &Pe) -> Outcome {
    let (q, world) = (&pe.on(pe.stream())?, pe.world());
    refused!(Grid::new(world, [9, 9], [7, 0]), InvalidPattern, "[7, 0] PEs");
    refused!(Grid::new(world, [9, 0], [0, 0]), InvalidPattern, "[9, 0]");
    refused!(Grid::new(world, [usize::MAX; 3], [0; 3]), InvalidPattern);
    let grid = Grid::new(world, [8], [0])?;
    refused!(grid.part_of(pe.size()), NoSuchRank);
    refused!(
        Field::<u32, 1>::new(pe, &grid.clone().with_halo([usize::MAX])),
        InvalidPattern,
        "2^32"
    );
    if pe.size() > 1 {
        refused!(Field::<u32, 1>::new(pe, &grid.clone().with_halo([pe.id().index()])), Mismatch);
    }
    let (field, longer) = (Field::new(pe, &grid)?, Field::new(pe, &Grid::new(world, [9], [0])?)?);
    let (dense, range) = (pe.zeros::<u32>(8)?, |range| [range]);
    refused!(field.get(q, &dense, range(1..9)), OutOfBounds);
    refused!(field.put(q, range(1..8), &dense), LengthMismatch);
    refused!(field.transpose_from(q, &longer), InvalidPattern, "[8]", "[9]");
    refused!(field.transpose_from(q, &field), Overlap);
    if pe.shared().size() < pe.size() {
        refused!(field.put(q, range(0..8), &pe.stream().alloc_zeros(8)?), Unregistered);
    }
    Ok(())
}
