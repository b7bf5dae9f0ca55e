//! A short tour of the crate's own kernels, small enough to run under compute-sanitizer's memcheck.
//!
//! The host tests check them thoroughly. Operands here are cudarc slices or unaligned views where
//! they can be, since memcheck knows the ends of the first and not of the second.

use nvshmem::{
    Algorithm, Atomic, Block, Compare, Issuer, Max, Outcome, Pe, Queue, Strides, Sum, Team, Thread,
    Update, Warp,
};

const LEN: usize = 3001;

#[nvshmem::test(pes = [1, 3])]
fn every_kernel_runs(pe: &Pe) -> Outcome {
    let q = pe.on(pe.stream())?;
    let direct = pe.world().with_algorithm(Algorithm::Direct);
    tour(pe, &q, &direct)?;
    tour(pe, &q.scoped::<Thread>(), &direct)?;
    tour(pe, &q.scoped::<Warp>(), &direct)?;
    tour(pe, &q.scoped::<Block>(), &direct)?;

    let (words, next) = (pe.zeros::<u64>(2)?, pe.next());
    assert_eq!(pe.fetch_atomic(words.element(0)?.at(next), Atomic::add(5))?, 0);
    let mine = pe.from_slice(&[7u64])?;
    let mut batch = pe.batch();
    batch.put(words.element(1)?.at(next), &mine)?;
    q.run(&batch.prepare()?)?;
    q.barrier_all()?;
    q.wait_until(words.element(0)?, Compare::Eq, 5)?;
    q.wait_until_each(words.element(1)?, Compare::Eq, &mine)?;
    assert_eq!(q.to_vec(&words)?, [5, 7]);
    Ok(())
}

fn tour<I: Issuer>(pe: &Pe, q: &Queue<I>, team: &Team) -> Outcome {
    let (size, rank) = (pe.size(), pe.id().index());
    let of = |pe: usize| (0..LEN as u16).map(move |i| i + pe as u16);
    // No network reaches a cudarc slice, so the transfers go round the PEs that map each other.
    let near = |step: usize| pe.shared().pe((pe.shared().rank() + step) % pe.shared().size());
    let (next, previous) = (near(1)?, near(pe.shared().size() - 1)?);
    let sent: Vec<_> = of(previous.index()).collect();
    let mine = pe.stream().clone_htod(&of(rank).collect::<Vec<_>>())?;
    let mut back = pe.stream().alloc_zeros::<u16>(LEN)?;
    let (arena, signals) = (pe.zeros::<u16>(1 + LEN * size)?, pe.signals(1)?);
    let (first, whole) = (arena.slice(1..=LEN)?, arena.slice(1..)?);

    q.put(first.at(next), &mine)?;
    q.put_strided(
        first.at(next),
        &mine,
        Strides::rows(LEN / 7).width(3).dst_stride(7).src_stride(7),
    )?;
    q.put_signal(first.at(next), &mine, signals.get(0)?, Update::Add(1))?;
    pe.on(q.stream())?.wait_signal(signals.get(0)?, Compare::Gt, 0)?;
    q.barrier_all()?;
    q.get(&mut back, first.at(pe.id()))?;
    assert_eq!(q.to_vec(&back)?, sent);

    let block = whole.slice(rank * LEN..(rank + 1) * LEN)?;
    q.put(block.at(pe.id()), &mine)?;
    q.all_gather(team, whole, block)?;
    assert!(q.to_vec(whole)?.into_iter().eq((0..size).flat_map(of)));
    q.all_to_all(team, whole, whole)?;
    assert!(q.to_vec(whole)?.into_iter().eq((0..size).flat_map(|_| of(rank))));
    q.reduce_scatter(team, Max, block, whole)?;
    assert!(q.to_vec(block)?.into_iter().eq(of(size - 1)));
    q.broadcast(team, whole, whole, team.pe(0)?)?;
    for len in [5, LEN * size] {
        let part = whole.slice(..len)?;
        let expected: Vec<_> =
            q.to_vec(part)?.iter().map(|x| x.wrapping_mul(size as u16)).collect();
        q.all_reduce(team, Sum, part, part)?;
        assert_eq!(q.to_vec(part)?, expected);
    }
    Ok(())
}
