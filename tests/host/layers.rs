//! Libraries and threads that share one job.

use std::thread;

use half::f16;
use nvshmem::{Algorithm, And, Config, Error, Max, Min, Or, Outcome, Pe, PeId, Product, Sum};
use nvshmem::{Team, Xor};

use crate::memory::Witness;
use crate::pools;
use crate::support::trial::{Case, Trials};
use crate::support::{A_WHILE, everyone, is_far, last, unchecked};

chapter! {
    pes = [1, 3], on_two_nodes = [4], config = unchecked;
    duplicates_are_queued_in_any_order,
    threads_run_their_duplicates_beside_the_job,
    a_duplicate_and_its_parts_have_every_collective,
    colours_and_keys_make_teams,
    values_are_reduced_in_order_of_rank,
    pools::a_team_allocates_alone,
    pools::only_members_are_reached,
    pools::overlapping_teams_find_a_common_range,
    pools::a_block_is_freed_when_all_are_done_with_it,
    pools::different_requests_are_refused,
    pools::threads_fill_a_pool_together,
}

/// Two duplicates of the world, on the machines that have them.
pub fn duplicates(pe: &Pe) -> nvshmem::Result<Option<[Team; 2]>> {
    match pe.world().duplicate() {
        Err(error @ Error::Unsupported { .. }) => {
            assert!(everyone(pe).any(|peer| is_far(pe, peer)), "{error}");
            assert!(error.to_string().contains("same release"), "{error}");
            Ok(None)
        }
        first => Ok(Some([first?, pe.world().duplicate()?])),
    }
}

/// Runs `work` for 0 and for 1 on a thread each. Neighbouring PEs start them in opposite orders.
pub fn crosswise<R: Send>(pe: &Pe, work: impl Fn(usize) -> R + Sync) -> [R; 2] {
    let run = |layer: usize| {
        thread::sleep(A_WHILE * ((layer + pe.id().index()) % 2) as u32);
        work(layer)
    };
    thread::scope(|scope| {
        [0, 1].map(|layer| scope.spawn(move || run(layer))).map(|worker| worker.join().unwrap())
    })
}

fn duplicates_are_queued_in_any_order(pe: &Pe) -> Outcome {
    let Some([first, second]) = duplicates(pe)? else { return Ok(()) };
    assert_eq!((first.members(), first.rank()), (pe.world().members(), pe.id().index()));
    let mut layers = Vec::new();
    for (team, value) in [(pe.world(), 1), (&first, 10), (&second, 100)] {
        layers.push((team, value, pe.on(&pe.context().new_stream()?)?, pe.zeros::<usize>(600)?));
    }
    layers.rotate_left(pe.id().index() % 3);
    for (algorithm, len) in [(Algorithm::Auto, 2), (Algorithm::Auto, 600), (Algorithm::Library, 2)]
    {
        // Loading one of the library's kernels may wait for those that run.
        let warm = pe.zeros::<usize>(len)?;
        pe.all_reduce(&pe.world().with_algorithm(algorithm), Sum, &warm, &warm)?;
        layers.iter().try_for_each(|(_, value, q, values)| q.write(values, &[*value; 600]))?;
        for (team, _, q, values) in &layers {
            let values = values.slice(..len)?;
            q.all_reduce(&team.with_algorithm(algorithm), Sum, values, values)?;
        }
        for (_, value, q, values) in &layers {
            assert_eq!(q.to_vec(values.slice(..len)?)?, vec![value * pe.size(); len]);
        }
    }
    Ok(())
}

/// Blocking calls pass private streams from one thread to another.
fn threads_run_their_duplicates_beside_the_job(pe: &Pe) -> Outcome {
    let Some(teams) = duplicates(pe)? else { return Ok(()) };
    let (n, values) = (pe.size(), [pe.from_slice(&[1usize])?, pe.from_slice(&[10usize])?]);
    let work = |layer: usize| -> nvshmem::Result<_> {
        let (team, values) = (&teams[layer], &values[layer]);
        (0..4).try_for_each(|_| pe.all_reduce(team, Sum, values, values))?;
        pe.barrier(team)?;
        Ok((pe.get_value(values.at(pe.id()))?, pe.all_reduce_value(team, Sum, layer)?))
    };
    thread::scope(|scope| {
        let layers = scope.spawn(|| crosswise(pe, work));
        for _ in 0..3 {
            Witness::new(pe)?.check(pe)?;
            pe.barrier_all()?;
        }
        assert_eq!(layers.join().unwrap(), [Ok((n.pow(4), 0)), Ok((10 * n.pow(4), n))]);
        Ok(())
    })
}

fn a_duplicate_and_its_parts_have_every_collective(pe: &Pe) -> Outcome {
    let Some([team, _]) = duplicates(pe)? else { return Ok(()) };
    let trials = Trials::new(pe, 1 << 16)?;
    trials.all::<u32>(&team, Case::of(5).in_place())?;
    trials.all::<u16>(&team.split_2d(2)?.1, Case::of(9).shifted(1, 0))?;

    let guard = pe.lock()?;
    refused!(pe.barrier(&team), Reentered);
    drop(guard);
    Ok(pe.barrier(&team)?)
}

fn colours_and_keys_make_teams(pe: &Pe) -> Outcome {
    let me = pe.id().index();
    let check = |team: Option<Team>, members: Vec<PeId>| -> Outcome {
        assert_eq!(
            team.as_ref().map(Team::members),
            Some(&members[..]).filter(|it| !it.is_empty())
        );
        let Some(team) = team else { return Ok(()) };
        pe.barrier(&team)?;
        let sum: usize = members.iter().map(|pe| pe.index()).sum();
        assert_eq!(pe.all_reduce_value(&team, Sum, me)?, sum);
        Ok(())
    };
    let alike = everyone(pe).filter(|other| other.index() % 2 == me % 2).collect();
    check(pe.world().split_by(Some(usize::MAX - me % 2), 7)?, alike)?;
    let backwards = (1..pe.size()).rev().map(PeId::new).filter(|_| me > 0).collect();
    check(pe.world().split_by((me > 0).then_some(0), 1 - me as i64)?, backwards)?;
    check(pe.world().split_by(None, 0)?, Vec::new())
}

fn values_are_reduced_in_order_of_rank(pe: &Pe) -> Outcome {
    let (world, me, n) = (pe.world(), pe.id().index(), pe.size());
    let term = |rank: usize| [1e16, 1.0, -1e16, 0.5][rank];
    let dot = (0..n).map(term).fold(0.0, |sum, term| sum + term);
    assert_eq!(pe.all_reduce_value(world, Sum, term(me))?, dot);
    assert_eq!(pe.all_reduce_value(world, Min, 1.0 - me as f32)?, 2.0 - n as f32);
    assert_eq!(
        pe.all_reduce_value(world, Max, half::bf16::from(me as u8))?.to_f32(),
        n as f32 - 1.0
    );
    assert_eq!(pe.all_reduce_value(world, Product, f16::from(2u8))?, f16::from(1u8 << n));
    macro_rules! integers {
        ($($type:ty),*) => {$(
            let term = |rank: usize| <$type>::MAX.wrapping_add(3 * rank as $type).wrapping_sub(2);
            let fold = |how: fn($type, $type) -> $type| Ok((0..n).map(term).reduce(how).unwrap());
            assert_eq!(pe.all_reduce_value(world, Sum, term(me)), fold(<$type>::wrapping_add));
            assert_eq!(pe.all_reduce_value(world, Product, term(me)), fold(<$type>::wrapping_mul));
            assert_eq!(pe.all_reduce_value(world, Min, term(me)), fold(<$type>::min));
            assert_eq!(pe.all_reduce_value(world, Max, term(me)), fold(<$type>::max));
            assert_eq!(pe.all_reduce_value(world, And, term(me)), fold(|a, b| a & b));
            assert_eq!(pe.all_reduce_value(world, Or, term(me)), fold(|a, b| a | b));
            assert_eq!(pe.all_reduce_value(world, Xor, term(me)), fold(|a, b| a ^ b));
        )*};
    }
    integers!(i8, i16, i32, i64, u8, u16, u32, u64);
    if n > 1 {
        let outcome = match pe.id() == last(pe) {
            true => pe.all_reduce_value(world, Max, 1u32),
            false => pe.all_reduce_value(world, Sum, 1u32),
        };
        refused!(outcome, Mismatch, "`all_reduce_value(Sum, u32)`", "Max");
    }
    Ok(())
}

fn many_teams() -> Config {
    unchecked().max_teams(64).set("NVSHMEM_DISABLE_NVLS", "1")
}

#[nvshmem::test(pes = 2, config = many_teams)]
fn a_duplicates_place_is_free_when_its_parts_are_dropped(pe: &Pe) -> Outcome {
    let mut teams = (0..16).map(|_| pe.world().duplicate()).collect::<Result<Vec<_>, _>>()?;
    let ones = pe.from_slice(&[1])?;
    let part = teams.remove(3).split_by(Some(0), 0)?.ok_or("every PE has the colour")?;
    pe.all_reduce(&part, Sum, &ones, &ones)?;
    refused!(pe.world().duplicate(), InvalidTeam, "16 for duplicates");
    drop(part);
    pe.all_reduce(&pe.world().duplicate()?, Sum, &ones, &ones)?;
    assert_eq!(pe.get_value(ones.at(pe.id()))?, 4);
    Ok(())
}

#[nvshmem::test(pes = 4, machine = "infiniband:newest")]
fn another_release_has_duplicates_only_for_the_direct_kernels(pe: &Pe) -> Outcome {
    let is_another = duplicates(pe)?.is_none();
    let near = pe.node().duplicate()?.with_algorithm(Algorithm::Library);
    assert_eq!(near.algorithm() == Algorithm::Direct, is_another);
    Trials::new(pe, 1 << 16)?.all::<u32>(&near, Case::of(5))
}

/// The orders that crossed never move again, so the job can only fail.
#[nvshmem::test(pes = 2, config = many_teams, should_fail = "out of step: a collective call differs")]
fn teams_in_opposite_orders_are_a_mismatch(pe: &Pe) -> Outcome {
    let pair = |parent: &Team| -> nvshmem::Result<_> {
        let copy = || parent.split_2d(2).map(|(row, _)| row);
        Ok([copy()?, copy()?])
    };
    let (apart, healthy) = (pe.world().duplicate()?, pe.world().duplicate()?);
    let (threaded, mut queued) = (pair(pe.world())?, pair(&apart)?);
    let mut large = pair(&pe.world().duplicate()?)?;
    let values = [pe.from_slice(&[1u32; 2000])?, pe.from_slice(&[10u32; 2000])?];
    let queues = [pe.on(pe.stream())?, pe.on(&pe.context().new_stream()?)?];
    queued.rotate_left(pe.id().index());
    large.rotate_left(pe.id().index());

    queued.iter().try_for_each(|team| queues[0].barrier(team))?;
    let rest = values[0].slice(1..)?;
    queues[1].all_reduce(&large[0], Sum, rest, rest)?;
    let completion = queues[1].completion()?;
    for outcome in crosswise(pe, |layer| {
        let first = values[layer].element(0)?;
        pe.all_reduce(&threaded[layer], Sum, first, first)
    }) {
        refused!(outcome, Mismatch, "two teams in one order", "Team::duplicate");
    }
    refused!(queues[0].wait(), Mismatch);
    refused!(completion.wait(), Mismatch);
    for (values, value) in values.iter().zip([1, 10]) {
        assert_eq!(pe.get_value(values.element(0)?.at(pe.id()))?, value);
        assert_eq!(pe.get_value(values.element(1999)?.at(pe.id()))?, value);
    }
    pe.barrier(&healthy)?;
    Ok(pe.barrier_all()?)
}
