//! PEs that make different collective calls get an error that shows each one's.

use nvshmem::{Algorithm, Block, Max, Outcome, Pe, PeId, Sum};

use crate::graphs::capture;
use crate::support::trial::{Case, Trials};
use crate::support::{checked, is_far, last, unchecked};

chapter! {
    pes = [2, 4], on_two_nodes = [4], config = checked;
    equal_calls_pass,
    each_kind_of_difference_is_shown,
    one_pes_bad_argument_fails_the_call_everywhere,
    only_a_teams_members_compare,
    a_capture_is_checked_too,
    layers_do_not_get_each_others_buffers_or_teams,
}

fn equal_calls_pass(pe: &Pe) -> Outcome {
    let trials = Trials::new(pe, 1 << 16)?;
    trials.all::<u32>(pe.world(), Case::of(0))?;
    trials.all::<u32>(pe.world(), Case::of(5))?;
    trials.all::<u32>(pe.world(), Case::of(5).in_place())?;

    // Members may mix the blocking and the queued form.
    let (q, ones) = (&trials.queue, pe.from_slice(&[1usize])?);
    match pe.id() == last(pe) {
        true => pe.all_reduce(pe.world(), Sum, &ones, &ones)?,
        false => q.all_reduce(pe.world(), Sum, &ones, &ones)?,
    }
    assert_eq!(q.to_vec(&ones)?, [pe.size()]);
    Ok(())
}

/// Has the last PE make the second call, and the others the first.
macro_rules! differ {
    ($pe:expr, $usual:expr, $odd:expr $(, $part:expr)*) => {
        let outcome = if $pe.id() == last($pe) { $odd.map(drop) } else { $usual.map(drop) };
        refused!(
            outcome,
            Mismatch { calls } if calls.len() == 2 && calls[1].0 == [last($pe)]
            $(, $part)*
        );
    };
}

fn each_kind_of_difference_is_shown(pe: &Pe) -> Outcome {
    let (q, world) = (pe.on(pe.stream())?, pe.world());
    let (a, b, c) = (pe.from_slice(&[1u32; 8])?, pe.zeros::<u32>(8)?, pe.zeros::<u32>(8)?);
    let sum = || q.all_reduce(world, Sum, &b, &a);
    differ!(pe, sum(), q.barrier_all(), "all_reduce", "barrier_all");
    differ!(pe, sum(), q.all_to_all(world, &b, &a), "all_to_all");
    differ!(pe, sum(), q.all_reduce(world, Max, &b, &a), "Sum", "Max");
    differ!(
        pe,
        sum(),
        q.all_reduce(world, Sum, b.slice(..7)?, a.slice(..7)?),
        "8 x u32",
        "7 x u32"
    );
    differ!(pe, sum(), q.all_reduce(world, Sum, b.slice(..0)?, a.slice(..0)?), "0 x u32");
    differ!(pe, sum(), q.all_reduce(world, Sum, b.cast::<f32>()?, a.cast()?), "8 x f32");
    differ!(pe, sum(), q.all_reduce(world, Sum, &c, &a), "heap+");
    differ!(pe, sum(), q.scoped::<Block>().all_reduce(world, Sum, &b, &a), "by a block");
    differ!(pe, sum(), pe.zeros::<u32>(8), "zeros");
    differ!(pe, pe.all_gather_value(world, 0u32), pe.all_gather_value(world, 0u64), "u32", "u64");
    let from = |root| pe.broadcast(world, &b, &a, PeId::new(root));
    differ!(pe, from(0), from(1), "root PE 0", "root PE 1");
    if !is_far(pe, PeId::new(0)) && !is_far(pe, last(pe)) {
        let by = |algorithm| q.all_reduce(&world.with_algorithm(algorithm), Sum, &b, &a);
        differ!(pe, by(Algorithm::Library), by(Algorithm::Direct), "directly");
    }

    assert_eq!([q.to_vec(&b)?, q.to_vec(&c)?], [[0; 8]; 2], "nothing ran");
    sum()?;
    assert_eq!(q.to_vec(&b)?, [pe.size() as u32; 8]);
    Ok(())
}

fn one_pes_bad_argument_fails_the_call_everywhere(pe: &Pe) -> Outcome {
    let (q, a, b) = (pe.on(pe.stream())?, pe.zeros::<u32>(8)?, pe.zeros::<u32>(8)?);
    let sum = |len| q.all_reduce(pe.world(), Sum, b.slice(..len)?, &a);
    differ!(pe, sum(8), sum(3), "3 x u32");

    let allocate = || {
        refused!(pe.zeros::<u8>(1), FailedOn { pes } if *pes == [last(pe)], "capture");
        Ok(q.quiet()?)
    };
    if pe.id() == last(pe) {
        drop(capture(&q, allocate)?)
    } else {
        allocate()?
    }
    Ok(sum(8)?)
}

fn only_a_teams_members_compare(pe: &Pe) -> Outcome {
    let (row, _) = pe.world().split_2d(2)?;
    let (q, values) = (pe.on(pe.stream())?, pe.from_slice(&[1u32; 4])?);
    let mine = values.slice(..1 + pe.id().index() / 2)?;
    q.all_reduce(&row, Sum, mine, mine)?;
    assert_eq!(q.to_vec(mine)?, vec![2; mine.len()]);
    let outcome = if row.rank() == 0 { q.barrier(&row) } else { q.sync(&row) };
    refused!(outcome, Mismatch { calls } if calls.iter().map(|call| call.0[0]).eq(row.members().to_vec()));
    Ok(())
}

fn a_capture_is_checked_too(pe: &Pe) -> Outcome {
    let (q, ones) = (pe.on(pe.stream())?, pe.from_slice(&[1usize])?);
    let graph = capture(&q, || {
        differ!(pe, q.barrier_all(), q.sync_all());
        Ok(q.all_reduce(pe.world(), Sum, &ones, &ones)?)
    })?;
    graph.launch()?;
    assert_eq!(q.to_vec(&ones)?, [pe.size()]);
    Ok(())
}

fn layers_do_not_get_each_others_buffers_or_teams(pe: &Pe) -> Outcome {
    type Layer<'a> = &'a (dyn Fn() -> nvshmem::Result<()> + Sync);
    let on_thread = |name: &str, layer: Layer<'_>| {
        let thread = std::thread::Builder::new().name(name.into());
        std::thread::scope(|scope| thread.spawn_scoped(scope, layer).unwrap().join().unwrap())
    };
    let (pool, world) = (pe.pool(4096)?, pe.world());
    let calls: [[Layer<'_>; 2]; 3] = [
        [&|| pe.zeros::<u32>(8).map(drop), &|| pe.zeros::<f32>(8).map(drop)],
        [&|| pool.signals(world, 1).map(drop), &|| pool.signals(world, 1).map(drop)],
        [&|| world.split_2d(1).map(drop), &|| world.split_2d(1).map(drop)],
    ];
    for [solver, writer] in calls {
        differ!(pe, on_thread("a", solver), on_thread("b", writer), "thread b, at", file!());
        // Another place or another thread is no mistake, but threads that change places are.
        on_thread("c", if pe.id() == last(pe) { writer } else { solver })?;
        on_thread(if pe.id() == last(pe) { "d" } else { "e" }, solver)?;
        differ!(pe, on_thread("d", solver), on_thread("e", solver), "thread d", "thread e");
    }
    Ok(())
}

/// Allocation would otherwise pair its barrier with the stray one.
#[nvshmem::test(pes = 2, emulated, config = unchecked)]
fn without_checks_a_skipped_collective_shows_at_the_next_allocation(pe: &Pe) -> Outcome {
    let q = pe.on(pe.stream())?;
    if pe.id() != last(pe) {
        q.barrier_all()?;
    }
    refused!(pe.zeros::<u8>(1), Mismatch, "after queueing");
    if pe.id() == last(pe) {
        q.barrier_all()?;
    }
    Ok(pe.zeros::<u8>(1).map(drop)?)
}
