//! Each way to make a team, with collectives on what it makes.

use nvshmem::Algorithm::{Auto, Direct, Library};
use nvshmem::{Outcome, Result, Sum, Team};

use crate::collectives::{self, Route};
use crate::log::Finding;
use crate::trial::{Placing, Rig};
use crate::way::Way::{Block, Graph, Stream};

pub fn every_kind(rig: &Rig) -> Outcome {
    let (pe, n) = (&rig.pe, rig.pe.size());
    let (world, all) = (pe.world(), pe.world().members());
    let rotated = [&all[n - 1..], &all[..n - 1]].concat();
    let descending = Vec::from_iter(all.iter().copied().rev().step_by(2));
    // Each row and column is made in turn, so a large job makes those of its nodes.
    let grid = if n <= 16 { world } else { pe.node() };

    check(rig, "node", || Ok([pe.node().clone()]))?;
    check(rig, "all but PE 0", || world.split_strided(1, 1, n - 1))?;
    let mut irregular = None;
    check(rig, "rotated subset", || world.subset(&rotated).inspect(|it| irregular = it.clone()))?;
    if let Some(parent) = irregular {
        check(rig, "two of that subset", || parent.subset(&all[..2]))?;
    }
    check(rig, "every other PE", || world.split_strided(0, 2, n.div_ceil(2)))?;
    check(rig, "descending subset", || world.subset(&descending))?;
    check(rig, "one PE", || world.split_strided(n - 1, 0, 1))?;
    let width = grid.size().isqrt().max(2);
    check(rig, "rows and columns", || grid.split_2d(width).map(<[_; 2]>::from))
}

/// `make` gives the teams that this PE is in. Making the next destroys them.
fn check<Teams: IntoIterator<Item = Team>>(
    rig: &Rig,
    name: &str,
    make: impl FnOnce() -> Result<Teams>,
) -> Outcome {
    rig.log.group(&format!("team, {name}"), || {
        rig.log.begin("making the team");
        match make() {
            Ok(teams) => teams.into_iter().try_for_each(|team| use_team(rig, &team)),
            Err(error) => Ok(Finding::of_refusal(&rig.pe, error).map(|it| rig.log.record(it))?),
        }
    })
}

fn use_team(rig: &Rig, team: &Team) -> Outcome {
    collectives::barriers(rig, team)?;
    let routes = Route::each(rig, team, &[(Stream, Library), (Graph, Direct), (Block, Auto)]);
    for route in &routes {
        route.all::<f32>(12)?;
        route.placed(Placing::InPlace(0)).all::<i16>(7)?;
    }
    // With multicast, this takes the library's copies of the team.
    routes[0].all_reduce::<f32, _>(Sum, 1 << 16)
}
