//! Barriers and the five data collectives, over all PEs.

use nvshmem::{Algorithm, Atomic, Max, Outcome, Pe, Sum};

use crate::reductions;
use crate::support::trial::{Case, Collective, Trials, routes};
use crate::support::{Way, assert_same, delay, everyone, last, nobody, pattern, unchecked};

chapter! {
    pes = [1, 2, 3, 4, 8], on_two_nodes = [2, 4], config = unchecked;
    barriers_wait_for_a_late_pe,
    odd_and_zero_lengths,
    unaligned_operands,
    in_place,
    beyond_the_librarys_scratch_space,
    a_late_pe_loses_nothing,
    every_pe_can_be_the_root,
    collectives_keep_their_order_across_streams,
    the_entry_barrier_can_be_left_out,
    host_values_are_gathered,
    bad_arguments_change_nothing,
    reductions::every_type_with_every_operator,
    reductions::direct_sums_have_the_same_bits_everywhere,
}

fn barriers_wait_for_a_late_pe(pe: &Pe) -> Outcome {
    let (q, counter, mut arrivals) = (pe.on(pe.stream())?, pe.zeros::<usize>(1)?, 0);
    for way in &Way::all(pe, &q) {
        for form in 0..4 {
            delay(pe, last(pe));
            pe.atomic(counter.at(last(pe)), Atomic::increment())?;
            match form {
                0 => via!(way, barrier_all())?,
                1 => via!(way, sync_all())?,
                2 => via!(way, barrier(pe.world()))?,
                _ => via!(way, sync(pe.world()))?,
            }
            q.wait()?;
            arrivals += pe.size();
            assert!(
                pe.fetch_atomic(counter.at(last(pe)), Atomic::fetch())? >= arrivals,
                "form {form} {way:?}"
            );
        }
    }
    Ok(())
}

/// The library exits at a length of zero.
fn odd_and_zero_lengths(pe: &Pe) -> Outcome {
    let (trials, world) = (Trials::new(pe, 1 << 20)?, pe.world());
    trials.all::<u32>(world, Case::of(0))?;
    trials.all::<u32>(world, Case::of(0).in_place())?;
    trials.all::<u8>(world, Case::of(1))?;
    trials.all::<u16>(world, Case::of(3))?;
    trials.all::<u32>(world, Case::of(1))?;
    trials.all::<u32>(world, Case::of(1024))?;
    trials.all::<u32>(world, Case::of(1025))?;
    trials.all::<u8>(world, Case::of(4099))
}

fn unaligned_operands(pe: &Pe) -> Outcome {
    let (trials, world) = (Trials::new(pe, 1 << 20)?, pe.world());
    trials.all::<u8>(world, Case::of(61).shifted(1, 6))?;
    trials.all::<u16>(world, Case::of(8).shifted(1, 1))?;
    trials.all::<u32>(world, Case::of(2051).shifted(3, 0))?;
    trials.all::<u64>(world, Case::of(1000).shifted(0, 1))
}

/// From 64 KiB and 3 PEs on, the library's own sums in place are wrong.
fn in_place(pe: &Pe) -> Outcome {
    let (trials, world) = (Trials::new(pe, 1 << 20)?, pe.world());
    trials.all::<u32>(world, Case::of(4).in_place())?;
    trials.all::<u8>(world, Case::of(1237).shifted(3, 0).in_place())?;
    trials.all::<u64>(world, Case::of((64 << 10) / 8).in_place())
}

/// The library's reduce-scatter overruns a buffer once the source exceeds 256 KiB.
fn beyond_the_librarys_scratch_space(pe: &Pe) -> Outcome {
    let trials = Trials::new(pe, 2 << 20)?;
    let mut routes = routes(pe, &trials.queue, pe.world());
    routes.retain(|(way, _)| matches!(way, Way::Host(_) | Way::Block(_)));
    let most = (256 << 10) / 8 / pe.size();
    for block in [most, most + 1, 3 * most] {
        trials.run::<u64>(Collective::ReduceScatter, &routes, Case::of(block))?;
    }
    trials.all::<u64>(pe.world(), Case::of(most))
}

/// Operands in place pass through staging areas of 4 MiB, here in more than one piece.
#[nvshmem::test(pes = 3, config = unchecked)]
fn megabytes(pe: &Pe) -> Outcome {
    let trials = Trials::new(pe, 40 << 20)?;
    let mut routes = routes(pe, &trials.queue, pe.world());
    routes.retain(|(way, _)| matches!(way, Way::Host(_)));
    let words = |mib: usize| (mib << 17) + 5;
    trials.run::<u64>(Collective::AllReduce, &routes, Case::of(words(8)).in_place())?;
    trials.run::<u64>(Collective::ReduceScatter, &routes, Case::of(words(3)).in_place())?;
    trials.run::<u64>(Collective::AllToAll, &routes, Case::of(words(6)).in_place())?;
    Collective::ALL.iter().try_for_each(|&what| trials.run::<u64>(what, &routes, Case::of(1 << 17)))
}

/// The library writes to its peers without waiting for them to arrive.
fn a_late_pe_loses_nothing(pe: &Pe) -> Outcome {
    let trials = Trials::new(pe, 6 << 20)?;
    trials.all::<u32>(pe.world(), Case { late: Some(pe.size() - 1), ..Case::of(100) })?;
    // Large direct collectives wait in a kernel of their own.
    let mut routes = routes(pe, &trials.queue, pe.world());
    routes.retain(|(way, _)| matches!(way, Way::Host(_)));
    let case = Case { late: Some(0), ..Case::of(36_000) };
    Collective::ALL.iter().try_for_each(|&collective| trials.run::<u64>(collective, &routes, case))
}

fn every_pe_can_be_the_root(pe: &Pe) -> Outcome {
    let q = pe.on(pe.stream())?;
    let (src, dst) = (pe.from_slice(&pattern::<[u8; 3]>(pe.id(), 12))?, pe.zeros(12)?);
    for (way, team) in &routes(pe, &q, pe.world()) {
        for root in everyone(pe) {
            via!(way, broadcast(team, &dst, &src, root))?;
            assert_same(&q.to_vec(&dst)?, &pattern(root, 12), format_args!("{root} {way:?}"));
        }
    }
    Ok(())
}

/// Each step reads the result of the one before, and only the order of the calls joins them.
fn collectives_keep_their_order_across_streams(pe: &Pe) -> Outcome {
    let streams = [pe.stream().clone(), pe.context().new_stream()?, pe.context().default_stream()];
    let mut all = Vec::new();
    for stream in &streams {
        all.extend(routes(pe, &pe.on(stream)?, pe.world()));
    }
    let (mut a, mut b, mut expected) = (pe.from_slice(&[1u64; 600])?, pe.zeros(600)?, 1u64);
    for step in 0..all.len() {
        // Any step that is coprime to the number of routes visits them all.
        let (way, team) = &all[step * 11 % all.len()];
        via!(way, all_reduce(team, Sum, &b, &a))?;
        (a, b, expected) = (b, a, expected.wrapping_mul(pe.size() as u64));
    }
    pe.all_reduce(pe.world(), Max, &b, &a)?;
    assert_same(&pe.on(pe.stream())?.to_vec(&b)?, &[expected; 600], "the last sum");
    Ok(())
}

fn the_entry_barrier_can_be_left_out(pe: &Pe) -> Outcome {
    let q = pe.on(pe.stream())?;
    // SAFETY: each call below follows the allocation of its operands, which readies them everywhere.
    let bare = Way::Host(unsafe { q.without_entry_barrier() });
    for algorithm in [Algorithm::Library, Algorithm::Direct] {
        for (what, block) in Collective::ALL.into_iter().flat_map(|c| [(c, 4), (c, 4000)]) {
            let (dst_len, src_len) = what.lengths(block, pe.size());
            let sources: Vec<_> = everyone(pe).map(|pe| pattern::<u32>(pe, src_len)).collect();
            let (dst, src) = (pe.zeros(dst_len)?, pe.from_slice(&sources[pe.id().index()])?);
            let team = pe.world().with_algorithm(algorithm);
            what.issue(&bare, &team, (dst.view(), src.view()), last(pe))?;
            let sources: Vec<_> = sources.iter().map(Vec::as_slice).collect();
            let expected = what.result(&sources, team.rank(), last(pe).index());
            assert_same(&q.to_vec(&dst)?, &expected, format_args!("{what:?} {algorithm:?}"));
        }
    }
    Ok(())
}

fn host_values_are_gathered(pe: &Pe) -> Outcome {
    assert_eq!(pe.all_gather_value(pe.world(), pe.id().index())?, Vec::from_iter(0..pe.size()));
    // Longer than one message between the hosts.
    let handle = |pe| pattern::<[u64; 128]>(pe, 1)[0];
    let expected: Vec<_> = everyone(pe).map(handle).collect();
    assert_same(&pe.all_gather_value(pe.world(), handle(pe.id()))?, &expected, "handles");
    Ok(())
}

fn bad_arguments_change_nothing(pe: &Pe) -> Outcome {
    let (q, n) = (pe.on(pe.stream())?, pe.size());
    let values = pattern::<u32>(pe.id(), 8 * n);
    let arena = pe.from_slice(&values)?;
    let part = |start: usize, len: usize| arena.slice(start..start + len);
    for (way, team) in &routes(pe, &q, pe.world()) {
        for what in Collective::ALL {
            let (dst, src) = what.lengths(2, n);
            let issue = |dst, src| what.issue(way, team, (dst, src), last(pe));
            refused!(issue(part(0, dst + 1)?, part(4 * n, src)?), LengthMismatch);
            refused!(issue(part(0, dst)?, part(4 * n, src - 1)?), LengthMismatch);
            refused!(issue(part(1, dst)?, part(0, src)?), Overlap, "In place");
        }
        let (dst, src) = (part(0, 2)?, part(2, 2)?);
        refused!(via!(way, broadcast(team, dst, src, nobody(pe))), NotAMember);
    }
    q.barrier_all()?;
    assert_same(&q.to_vec(&arena)?, &values, "the operands");
    Ok(())
}
