//! The collectives and reductions that only `TeamQueue` has, and operands that are not symmetric.

use nvshmem::Algorithm::{Direct, Library};
use nvshmem::{Average, Located, Max, Min, Outcome, Sum, Team};

use crate::collectives::Route;
use crate::data::{noise, reduced};
use crate::trial::Arrival::Collective;
use crate::trial::Placing::Unaligned;
use crate::trial::Rig;
use crate::way::Way::{Graph, Stream};

pub fn every_way(rig: &Rig, team: &Team) -> Outcome {
    for route in Route::each(rig, team, &[(Graph, Library), (Graph, Direct)]) {
        rooted(route.placed(Unaligned), 7)?;
        scans(route.placed(Unaligned), 7)?;
        operators(route, 36)?;
    }
    for route in Route::each(rig, team, &[(Stream, Library), (Stream, Direct)]) {
        rooted(route, (64 << 10) / team.size())?;
        scans(route, 40_001)?;
        [5, 40_001].into_iter().try_for_each(|len| slice(route, len))?;
    }
    Ok(())
}

fn rooted(route: Route<'_>, block: usize) -> Outcome {
    let (q, rank, size) = (&route.rig.q, route.team.rank(), route.team.size());
    let (root, is_root) = (route.team.pe(size - 1)?, rank == size - 1);

    let (t, team) = &route.trial::<u32>("gather", block, [size, 1])?;
    let all = Vec::from_iter(team.members().iter().flat_map(|&pe| t.source(pe)));
    let model = |dst: &mut [u32]| _ = is_root.then(|| dst.copy_from_slice(&all));
    t.expect_change(Collective, model, || q.among(team).gather(t.dst, t.src, root))?;

    let (t, team) = &route.trial::<u16>("scatter", block, [1, size])?;
    let own = noise(t.seed, root, rank * block..(rank + 1) * block);
    t.expect(Collective, &own, || q.among(team).scatter(t.dst, t.src, root))?;

    let (mut t, team) = route.trial::<f32>("reduce Sum", block, [1, 1])?;
    t.values = reduced::<_, Sum>(t.seed, size, rank..rank + 1, 0..block);
    let sum = reduced::<_, Sum>(t.seed, size, 0..size, 0..block);
    let model = |dst: &mut [f32]| _ = is_root.then(|| dst.copy_from_slice(&sum));
    t.expect_change(Collective, model, || q.among(&team).reduce(Sum, t.dst, t.src, root))
}

fn scans(route: Route<'_>, len: usize) -> Outcome {
    let (q, rank, size) = (&route.rig.q, route.team.rank(), route.team.size());
    for (name, end) in [("inclusive_scan Sum", rank + 1), ("exclusive_scan Sum", rank)] {
        let (mut t, team) = route.trial::<i32>(name, len, [1, 1])?;
        t.values = reduced::<_, Sum>(t.seed, size, rank..rank + 1, 0..len);
        t.expect(Collective, &reduced::<_, Sum>(t.seed, size, 0..end, 0..len), || {
            match end > rank {
                true => q.among(&team).inclusive_scan(Sum, t.dst, t.src),
                false => q.among(&team).exclusive_scan(Sum, t.dst, t.src),
            }
        })?;
    }
    Ok(())
}

fn operators(route: Route<'_>, len: usize) -> Outcome {
    let (q, rank, size) = (&route.rig.q, route.team.rank(), route.team.size());

    let (mut t, team) = route.trial::<f32>("all_reduce Average", len, [1, 1])?;
    t.values = reduced::<_, Sum>(t.seed, size, rank..rank + 1, 0..len);
    let sums = reduced::<f32, Sum>(t.seed, size, 0..size, 0..len);
    let averages = Vec::from_iter(sums.iter().map(|sum| sum / size as f32));
    t.expect(Collective, &averages, || q.among(&team).all_reduce(Average, t.dst, t.src))?;

    let (t, team) = &route.trial::<Located<u64, u64>>("all_reduce Min", len, [1, 1])?;
    let sources = Vec::from_iter(team.members().iter().map(|&pe| t.source(pe)));
    let least = |i: usize| sources.iter().map(|it| it[i]).min_by_key(|it| (it.value, it.location));
    let expected = Vec::from_iter((0..len).filter_map(least));
    t.expect(Collective, &expected, || q.among(team).all_reduce(Min, t.dst, t.src))?;

    // Every path keeps the bits of this NaN.
    let nan = f32::from_bits(u32::MAX >> 1);
    let (mut t, team) = route.trial::<f32>("all_reduce Max with NaNs", len, [1, 1])?;
    t.values = Vec::from_iter((0..len).map(|i| if i % size == rank { nan } else { 1.0 }));
    t.expect(Collective, &vec![nan; len], || q.among(&team).all_reduce(Max, t.dst, t.src))
}

fn slice(route: Route<'_>, len: usize) -> Outcome {
    let (Rig { pe, q, .. }, rank, size) = (route.rig, route.team.rank(), route.team.size());
    let (mut t, team) = route.trial::<u32>("all_reduce Sum of a cudarc slice", len, [1, 1])?;
    t.values = reduced::<_, Sum>(t.seed, size, rank..rank + 1, 0..len);
    t.expect(Collective, &reduced::<_, Sum>(t.seed, size, 0..size, 0..len), || {
        let mut slice = q.stream().clone_htod(&t.values)?;
        q.among(&team).all_reduce_in_place(Sum, &mut slice)?;
        q.put(t.dst.at(pe.id()), &slice)
    })
}
