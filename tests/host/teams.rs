//! Making, using and dropping teams.

use nvshmem::{Algorithm, Atomic, Config, Error, Link, Outcome, Pe, PeId, Sum, Team};

use crate::support::trial::{Case, Trials};
use crate::support::{Way, checked, delay, everyone, has, is_far, last, nobody, unchecked};

chapter! {
    pes = [1, 2, 3, 4, 8], on_two_nodes = [4, 6], config = unchecked;
    predefined_teams,
    strided_teams,
    rows_and_columns,
    members_in_any_order,
    teams_of_teams,
    bad_members_are_refused,
    a_team_lives_until_every_member_drops_it,
    raw_handles_go_both_ways,
}

fn pes(indices: impl IntoIterator<Item = usize>) -> Vec<PeId> {
    indices.into_iter().map(PeId::new).collect()
}

/// Checks that exactly `members` got the team, and runs every collective on it.
fn exercise(pe: &Pe, trials: &Trials, team: Option<&Team>, members: &[PeId]) -> Outcome {
    let counter = pe.zeros::<usize>(1)?;
    let rank = members.iter().position(|&member| member == pe.id());
    assert_eq!(team.map(Team::rank), rank, "{members:?}");
    let Some(team) = team else { return Ok(()) };
    assert_eq!((team.members(), team.size()), (members, members.len()));
    for other in everyone(pe).chain([nobody(pe)]) {
        let rank = team.rank_of(other);
        assert_eq!(rank, members.iter().position(|&member| member == other));
        assert!(rank.is_none_or(|rank| team.pe(rank) == Ok(other)));
    }
    refused!(team.pe(team.size()), NoSuchRank);
    let near = members.iter().all(|&member| !is_far(pe, member));
    assert_eq!(team.with_algorithm(Algorithm::Direct).algorithm() == Algorithm::Direct, near);
    assert_eq!(
        pe.all_gather_value(team, pe.id().index())?,
        Vec::from_iter(members.iter().map(|pe| pe.index()))
    );

    let (q, leader) = (&trials.queue, counter.at(members[0]));
    delay(pe, members[members.len() - 1]);
    for (round, way) in (1..).zip(&Way::all(pe, q)) {
        pe.atomic(leader, Atomic::increment())?;
        if round % 2 == 0 {
            via!(way, barrier(team))?
        } else {
            via!(way, sync(team))?
        }
        q.wait()?;
        assert!(
            pe.fetch_atomic(leader, Atomic::fetch())? >= round * members.len(),
            "{team:?} {way:?}"
        );
    }
    if let Some(outsider) = everyone(pe).find(|pe| !members.contains(pe)) {
        refused!(q.broadcast(team, &counter, &counter, outsider), NotAMember { pe } if *pe == outsider);
    }
    trials.all::<u32>(team, Case::of(12))?;
    trials.all::<u16>(team, Case::of(2501).shifted(1, 0).in_place())
}

fn trials(pe: &Pe) -> nvshmem::Result<Trials> {
    Trials::new(pe, 1 << 20)
}

fn predefined_teams(pe: &Pe) -> Outcome {
    let (trials, n) = (trials(pe)?, pe.size());
    assert_eq!(pe.world().members(), pes(0..n));
    assert_eq!(
        (pe.next().index(), pe.previous().index()),
        ((pe.id().index() + 1) % n, (pe.id().index() + n - 1) % n)
    );
    let is_near = |&other: &PeId| pe.topology().link(pe.id(), other) != Some(Link::Network);
    let neighbours: Vec<_> = everyone(pe).filter(is_near).collect();
    exercise(pe, &trials, Some(pe.node()), &neighbours)?;
    let buffer = pe.zeros::<u8>(1)?;
    let mapped: Vec<_> =
        everyone(pe).filter(|&peer| matches!(buffer.at(peer).peer_view(), Ok(Some(_)))).collect();
    exercise(pe, &trials, Some(pe.shared()), &mapped)
}

fn strided_teams(pe: &Pe) -> Outcome {
    let (trials, n) = (trials(pe)?, pe.size());
    for (start, stride) in [(0, 1), (1, 1), (1, 3), (n - 1, 7)] {
        let members = pes((start..n).step_by(stride));
        if !members.is_empty() {
            let team = pe.world().split_strided(start, stride, members.len())?;
            exercise(pe, &trials, team.as_ref(), &members)?;
        }
    }
    exercise(pe, &trials, pe.world().split_strided(n - 1, 0, 1)?.as_ref(), &[last(pe)])
}

/// All rows, and then all columns, run their collectives at the same time.
fn rows_and_columns(pe: &Pe) -> Outcome {
    let (trials, me, n) = (trials(pe)?, pe.id().index(), pe.size());
    for width in [2, 3] {
        let (row, column) = pe.world().split_2d(width)?;
        exercise(pe, &trials, Some(&row), &pes((0..n).filter(|i| i / width == me / width)))?;
        exercise(pe, &trials, Some(&column), &pes((0..n).filter(|i| i % width == me % width)))?;
    }
    let (row, column) = pe.world().split_2d(usize::MAX)?;
    assert_eq!((row.members(), column.members()), (pe.world().members(), &[pe.id()][..]));
    Ok(())
}

fn members_in_any_order(pe: &Pe) -> Outcome {
    let (trials, n) = (trials(pe)?, pe.size());
    let existing = |list: &[usize]| pes(list.iter().copied().filter(|&i| i < n));
    // The library's barrier is wrong for the last of these, unless the team is made by a split.
    for members in
        [pes((0..n).rev()), existing(&[5, 0, 3, 1, 7]), existing(&[0, 1, 3]), existing(&[0, 1, 2])]
    {
        exercise(pe, &trials, pe.world().subset(&members)?.as_ref(), &members)?;
    }
    Ok(())
}

fn teams_of_teams(pe: &Pe) -> Outcome {
    if pe.size() < 4 {
        return Ok(());
    }
    let (trials, n) = (trials(pe)?, pe.size());
    let odd = pe.world().split_strided(1, 2, n / 2)?;
    let mut rest = None;
    if let Some(odd) = odd {
        // The library would check the last member against the world.
        refused!(odd.split_strided(1, 1, n / 2), InvalidTeam);
        refused!(odd.subset(&pes([0])), NotAMember);
        rest = odd.split_strided(1, 1, n / 2 - 1)?;
    }
    exercise(pe, &trials, rest.as_ref(), &pes((3..n).step_by(2)))?;

    let reversed = pe.world().subset(&pes((0..n).rev()))?.ok_or("every PE is a member")?;
    let inner = reversed.split_strided(1, 1, 3)?;
    exercise(pe, &trials, inner.as_ref(), &pes([n - 2, n - 3, n - 4]))?;
    let mended = pe.library_version() >= (3, 9, 0);
    let multicast = has(pe, "multicast")
        && pe.topology().link(PeId::new(1), PeId::new(3)) != Some(Link::Network);
    for (members, works) in [(pes([1, 3]), mended || !multicast), (pes([0, 1, 2]), mended)] {
        match works {
            true => exercise(pe, &trials, reversed.subset(&members)?.as_ref(), &members)?,
            false => refused!(reversed.subset(&members), InvalidTeam, "pe.world()"),
        }
    }
    Ok(())
}

/// The library reports success for most of these, and divides by zero for one.
fn bad_members_are_refused(pe: &Pe) -> Outcome {
    let (world, n) = (pe.world(), pe.size());
    for (start, stride, size) in
        [(n, 1, 1), (0, 0, 2), (0, 1, 0), (0, 1, n + 1), (1, !0, 2), (0, 1 << 32, 2)]
    {
        refused!(world.split_strided(start, stride, size), InvalidTeam);
    }
    refused!(world.split_2d(0), InvalidTeam);
    refused!(world.subset(&[]), InvalidTeam);
    refused!(world.subset(&pes([0, 0])), InvalidTeam, "twice");
    refused!(world.subset(&[nobody(pe)]), NotAMember);
    if n > 1 {
        refused!(world.subset(&[pe.id()]), Mismatch { calls } if calls.len() == n);
        refused!(world.split_2d(if pe.id() == last(pe) { 0 } else { 1 }), Mismatch);
    }
    // The library exits when a predefined team is destroyed.
    drop((world.clone(), pe.node().clone(), pe.shared().clone()));
    pe.reclaim()?;
    Ok(pe.barrier(world)?)
}

fn copy_of_world(pe: &Pe) -> nvshmem::Result<Team> {
    pe.world().split_strided(0, 1, pe.size()).map(|team| team.expect("every PE is a member"))
}

fn a_team_lives_until_every_member_drops_it(pe: &Pe) -> Outcome {
    let (q, ones) = (pe.on(pe.stream())?, pe.from_slice(&[1usize])?);
    let team = copy_of_world(pe)?;
    let raw = team.as_raw();
    delay(pe, last(pe));
    q.all_reduce(&team.with_algorithm(Algorithm::Library), Sum, &ones, &ones)?;
    let kept = Some(team).filter(|_| pe.id() == last(pe));
    pe.reclaim()?;
    assert_eq!(q.to_vec(&ones)?, [pe.size()]);
    let other = copy_of_world(pe)?;
    assert_ne!(other.as_raw(), raw, "one member still holds it");

    drop(kept);
    let successor = copy_of_world(pe)?;
    assert_eq!(successor.as_raw(), raw, "its place is free again");
    exercise(pe, &trials(pe)?, Some(&successor), pe.world().members())
}

fn raw_handles_go_both_ways(pe: &Pe) -> Outcome {
    let team = copy_of_world(pe)?;
    // SAFETY: one handle is the invalid one, and `team` outlives the work on the other.
    let (none, wrapped) = unsafe { (Team::from_raw(pe, -1)?, Team::from_raw(pe, team.as_raw())?) };
    let wrapped = wrapped.ok_or("a live team is wrapped")?;
    assert!(none.is_none() && wrapped.members() == team.members());
    trials(pe)?.all::<u32>(&wrapped, Case::of(5))?;
    drop(wrapped);
    pe.reclaim()?;
    Ok(pe.barrier(&team)?)
}

fn few_teams() -> Config {
    checked().max_teams(16).set("NVSHMEM_DISABLE_NVLS", "1")
}

#[nvshmem::test(pes = 2, config = few_teams)]
fn running_out_of_teams_states_the_limit(pe: &Pe) -> Outcome {
    let mut teams = Vec::new();
    let error = loop {
        match copy_of_world(pe) {
            Ok(team) => teams.push(team),
            Err(error) => break error,
        }
    };
    let Error::TeamLimit { limit: 16, reserved, .. } = error else { return Err(error.into()) };
    assert!(error.to_string().contains("limit is 16"), "{error}");
    let slots = if is_far(pe, pe.next()) || is_far(pe, pe.previous()) { 3 } else { 1 };
    assert_eq!(teams.len(), (16 - reserved) / slots);
    refused!(pe.world().subset(&pes((0..pe.size()).rev())), TeamLimit);
    refused!(pe.world().split_2d(1), TeamLimit);

    for _ in 0..20 {
        teams.remove(0);
        teams.push(copy_of_world(pe)?);
    }
    teams.iter().try_for_each(|team| Ok(pe.barrier(team)?))
}

#[nvshmem::test(pes = 4, nodes = 2, config = few_teams)]
fn running_out_of_teams_across_nodes(pe: &Pe) -> Outcome {
    running_out_of_teams_states_the_limit(pe)
}
