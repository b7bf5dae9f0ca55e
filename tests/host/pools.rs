//! Teams that allocate from a pool. These checks run in the jobs of [`crate::layers`].

use nvshmem::{Atomic, Buffer, Compare, Outcome, Pe, PeId, Sum, Team, Update};

use crate::layers::{crosswise, duplicates};
use crate::support::{assert_same, last, meet, nobody, pattern};

const KIB: usize = 1024;

/// Checks that the buffer is the same one on every member, by sending it round the team.
fn assert_symmetric(pe: &Pe, team: &Team, buffer: &Buffer<u8>, key: usize) -> nvshmem::Result<()> {
    let ahead = |steps: usize| team.pe((team.rank() + steps) % team.size());
    pe.put(buffer.at(ahead(1)?), &pattern((pe.id(), key), buffer.len()))?;
    pe.barrier(team)?;
    assert_held(pe, team, buffer, key)
}

fn assert_held(pe: &Pe, team: &Team, buffer: &Buffer<u8>, key: usize) -> nvshmem::Result<()> {
    let (behind, mut found) =
        (team.pe((team.rank() + team.size() - 1) % team.size())?, vec![0; buffer.len()]);
    pe.get(&mut found, buffer.at(pe.id()))?;
    assert_same(&found, &pattern((behind, key), buffer.len()), key);
    Ok(())
}

/// All PEs but the first, which takes no part in what they do.
fn the_rest(pe: &Pe) -> nvshmem::Result<Option<Team>> {
    pe.world().split_by((pe.id().index() > 0).then_some(0), 0)
}

pub fn a_team_allocates_alone(pe: &Pe) -> Outcome {
    let (pool, q) = (pe.pool(4 * KIB)?, pe.on(pe.stream())?);
    let Some(team) = the_rest(pe)? else { return Ok(()) };
    for round in 0..6 {
        let buffer = pool.zeros::<u8>(&team, 3 * KIB)?;
        assert_same(&q.to_vec(&buffer)?, &[0; 3 * KIB], "zeros over old values");
        pe.barrier(&team)?;
        assert_symmetric(pe, &team, &buffer, round)?;
    }
    let (values, signals) = (pool.from_slice(&team, &[pe.id().index()])?, pool.signals(&team, 1)?);
    assert!(pool.zeros::<f64>(&team, 0)?.is_empty());
    drop(pool);
    q.all_reduce(&team, Sum, &values, &values)?;
    q.signal(signals.get(0)?, team.pe((team.rank() + 1) % team.size())?, Update::Set(1))?;
    q.wait_signal(signals.get(0)?, Compare::Eq, 1)?;
    assert_eq!(q.to_vec(&values)?, [(1..pe.size()).sum::<usize>()]);
    Ok(())
}

pub fn only_members_are_reached(pe: &Pe) -> Outcome {
    let (pool, q, heap) = (pe.pool(KIB)?, pe.on(pe.stream())?, pe.zeros::<u64>(1)?);
    let Some(team) = the_rest(pe)? else { return Ok(()) };
    let (buffer, signals) = (pool.zeros::<u64>(&team, 1)?, pool.signals(&team, 1)?);
    let (outsider, signal, set) = (PeId::new(0), signals.get(0)?, Update::Set(1));
    let (part, mut batch) = (buffer.cast::<u64>()?.into_owned(), pe.batch());
    let there = part.at(outsider);
    for outcome in [
        q.put(there, &heap),
        q.get_nbi(&heap, there),
        pe.get_value(there).map(drop),
        q.put_value(there, 1),
        q.atomic(there, Atomic::increment()),
        q.signal(signal, outsider, set),
        q.put_signal(heap.at(outsider), &buffer, signal, set),
        batch.put(there, &heap).map(drop),
        batch.signal(signal, outsider, set).map(drop),
        there.peer_view().map(drop),
        buffer.view().multicast_view(pe.world()).map(drop),
        q.all_reduce(pe.world(), Sum, &heap, &buffer),
        q.broadcast(pe.world(), &buffer, &heap, pe.id()),
    ] {
        refused!(outcome, NotAMember { pe, members } if *pe == outsider && members == team.members());
    }
    refused!(q.put(buffer.at(nobody(pe)), &heap), NoSuchPe);
    // As a local operand it goes anywhere, and a smaller team can use it.
    q.get(&buffer, heap.at(outsider))?;
    let (alone, _) = team.split_2d(1)?;
    Ok(pe.all_reduce(&alone, Sum, &buffer, &buffer)?)
}

/// The rows take ranges of different sizes, which each column must then avoid on all its members.
pub fn overlapping_teams_find_a_common_range(pe: &Pe) -> Outcome {
    let (pool, (row, column)) = (pe.pool(16 * KIB)?, pe.world().split_2d(2)?);
    let row_len = KIB << (pe.id().index() / 2);
    let hole = pool.zeros::<u8>(&row, 3 * KIB - row_len)?;
    let mut buffers = vec![(&row, pool.zeros(&row, row_len)?)];
    drop(hole);
    assert_eq!(pool.reclaim(&row)?, 3 * KIB - row_len);
    for team in [&column, pe.world(), &row, &column] {
        buffers.push((team, pool.zeros(team, KIB + 1)?));
    }
    let numbered = || buffers.iter().enumerate();
    numbered().try_for_each(|(key, (team, buffer))| assert_symmetric(pe, team, buffer, key))?;
    numbered().try_for_each(|(key, (team, buffer))| assert_held(pe, team, buffer, key))?;
    refused!(pool.zeros::<u8>(pe.world(), 12 * KIB), OutOfMemory { requested: 12288 }, "the pool");
    refused!(pool.zeros::<u64>(pe.world(), usize::MAX), TooLarge);

    // Any team that holds a buffer's members can free it.
    drop(buffers);
    assert_eq!(pool.reclaim(pe.world())?, row_len + 4 * (KIB + 512));
    Ok(pool.zeros::<u8>(pe.world(), 16 * KIB).map(drop)?)
}

pub fn a_block_is_freed_when_all_are_done_with_it(pe: &Pe) -> Outcome {
    let (pool, q, world) = (pe.pool(KIB)?, pe.on(pe.stream())?, pe.world());
    let (gate, inbox) = (pe.signals(1)?, pe.zeros::<u8>(KIB)?);
    let values = pattern::<u8>(pe.id(), KIB);
    let kept = Some(pool.from_slice(world, &values)?).filter(|_| pe.id() == last(pe));
    assert_eq!(pool.reclaim(world)?, 0);
    refused!(pool.zeros::<u8>(world, 1), OutOfMemory { wait: None });

    if let Some(kept) = kept {
        q.wait_signal(gate.get(0)?, Compare::Ge, 1)?;
        q.get(&inbox, kept.at(pe.next()))?;
    }
    let blamed = format!("PE {} has queued `wait_signal`", last(pe));
    refused!(pool.zeros::<u8>(world, 1), OutOfMemory, blamed);
    meet(pe)?;
    pe.signal(gate.get(0)?, pe.id(), Update::Set(1))?;
    if pe.id() == last(pe) {
        assert_same(&q.to_vec(&inbox)?, &pattern(pe.next(), KIB), "the dropped buffer");
    }
    assert_eq!(pool.reclaim(world)?, KIB);
    Ok(())
}

pub fn different_requests_are_refused(pe: &Pe) -> Outcome {
    if pe.size() == 1 {
        return Ok(());
    }
    let (pools, odd) = ([pe.pool(KIB)?, pe.pool(KIB)?], usize::from(pe.id() == last(pe)));
    refused!(pools[0].zeros::<u8>(pe.world(), 1 + odd), Mismatch, "1 x u8", "2 x u8");
    refused!(pools[odd].zeros::<u8>(pe.world(), 1), Mismatch, "the pool at heap+");
    refused!(pools[odd].reclaim(pe.world()), Mismatch);
    Ok(())
}

/// The pool has room for exactly what they ask.
pub fn threads_fill_a_pool_together(pe: &Pe) -> Outcome {
    const EACH: usize = 20;
    let Some(teams) = duplicates(pe)? else { return Ok(()) };
    let (pool, start) = (pe.pool(2 * EACH * 512)?, std::sync::Barrier::new(2));
    let layers = crosswise(pe, |layer| -> nvshmem::Result<Vec<_>> {
        start.wait();
        let buffers = (0..EACH).map(|_| pool.zeros::<u8>(&teams[layer], 512));
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        for (i, buffer) in buffers.iter().enumerate() {
            assert_symmetric(pe, &teams[layer], buffer, layer * EACH + i)?;
        }
        Ok(buffers)
    });
    for (layer, buffers) in layers.into_iter().enumerate() {
        for (i, buffer) in buffers?.iter().enumerate() {
            assert_held(pe, &teams[layer], buffer, layer * EACH + i)?;
        }
    }
    Ok(())
}
