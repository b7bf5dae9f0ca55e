//! `TeamQueue`: the ten collectives on each kind of memory, and the reductions that only it has.

use half::{bf16, f16};
use nvshmem::{
    Algorithm, And, Average, Destination, Located, Max, Min, Outcome, Pe, PeId, Product,
};
use nvshmem::{Queue, Reduce, Reduction, Source, Sum, Team, TeamQueue};

use crate::graphs::capture;
use crate::support::trial::{Collective, reduce};
use crate::support::{Operator, Sample, assert_same, delay, everyone, last, pattern, unchecked};

chapter! {
    pes = [1, 3], on_two_nodes = [4], config = unchecked;
    each_collective_takes_each_memory,
    long_operands_take_each_protocol,
    registered_memory_replays_in_place,
    a_source_may_be_written_until_its_writer_has_come,
    floats_are_averaged,
    extremes_keep_their_lowest_location,
    a_nan_wins_wherever_it_is,
    an_exclusive_scan_begins_with_the_identity,
    only_the_roots_whole_is_checked,
}

#[derive(Clone, Copy, Debug, Hash)]
enum Call {
    Common(Collective),
    Gather,
    Scatter,
    Reduce,
    InclusiveScan,
    ExclusiveScan,
}

impl Call {
    fn all() -> impl Iterator<Item = Self> {
        use Call::*;
        let others = [Gather, Scatter, Reduce, InclusiveScan, ExclusiveScan];
        Collective::ALL.map(Common).into_iter().chain(others)
    }

    fn issue<T: Sample>(
        self,
        team: TeamQueue<'_>,
        (dst, src): (impl Destination<T>, impl Source<T>),
        root: PeId,
    ) -> nvshmem::Result<()> {
        match self {
            Self::Common(Collective::Broadcast) => team.broadcast(dst, src, root),
            Self::Common(Collective::AllGather) => team.all_gather(dst, src),
            Self::Common(Collective::AllToAll) => team.all_to_all(dst, src),
            Self::Common(Collective::AllReduce) => team.all_reduce(Sum, dst, src),
            Self::Common(Collective::ReduceScatter) => team.reduce_scatter(Sum, dst, src),
            Self::Gather => team.gather(dst, src, root),
            Self::Scatter => team.scatter(dst, src, root),
            Self::Reduce => team.reduce(Sum, dst, src, root),
            Self::InclusiveScan => team.inclusive_scan(Sum, dst, src),
            Self::ExclusiveScan => team.exclusive_scan(Sum, dst, src),
        }
    }

    fn lengths(self, block: usize, members: usize) -> (usize, usize) {
        match self {
            Self::Common(it) => it.lengths(block, members),
            Self::Gather => (block * members, block),
            Self::Scatter => (block, block * members),
            _ => (block, block),
        }
    }

    /// The destination of `rank`, if it is written.
    fn result<T: Sample>(self, sources: &[&[T]], rank: usize, root: usize) -> Option<Vec<T>> {
        let block = sources[0].len() / sources.len();
        Some(match self {
            Self::Common(it) => it.result(sources, rank, root),
            Self::Gather | Self::Reduce if rank != root => return None,
            Self::Gather => sources.concat(),
            Self::Reduce => reduce(Operator::Sum, sources),
            Self::Scatter => sources[root][rank * block..][..block].to_vec(),
            Self::InclusiveScan => reduce(Operator::Sum, &sources[..=rank]),
            Self::ExclusiveScan if rank == 0 => vec![T::zeroed(); sources[0].len()],
            Self::ExclusiveScan => reduce(Operator::Sum, &sources[..rank]),
        })
    }
}

#[derive(Clone, Copy, Debug)]
enum Memory {
    Symmetric,
    Slices,
    /// From registered memory into symmetric.
    Mixed,
}

/// The world with each algorithm that it has.
fn teams(pe: &Pe) -> impl Iterator<Item = Team> {
    let with = |it| Some(pe.world().with_algorithm(it)).filter(|team| team.algorithm() == it);
    [Algorithm::Library, Algorithm::Direct].into_iter().filter_map(with)
}

/// The destination is unaligned, and the elements on either side of it must stay.
fn check<T>(
    q: &Queue,
    pe: &Pe,
    team: &Team,
    call: Call,
    (block, memory): (usize, Memory),
) -> Outcome
where
    T: Sample + cudarc::driver::DeviceRepr,
{
    let (rank, root) = (team.rank(), (block + 1) % team.size());
    let (dst_len, src_len) = call.lengths(block, team.size());
    let sources = Vec::from_iter(everyone(pe).map(|pe| pattern::<T>((call, pe), src_len + 1)));
    let mut expected = pattern::<T>(rank, dst_len + 2);
    let (among, at, inner) = (q.among(team), team.pe(root)?, 1..dst_len + 1);
    let found = if let Memory::Slices = memory {
        let mut dst = q.stream().clone_htod(&expected)?;
        let src = q.stream().clone_htod(&sources[rank])?;
        call.issue(among, (&mut dst.slice_mut(inner.clone()), &src.slice(..src_len)), at)?;
        q.to_vec(&dst)?
    } else {
        let (dst, src) = (pe.from_slice(&expected)?, pe.from_slice(&sources[rank])?);
        let (to, from) = (dst.slice(inner.clone())?, src.slice(..src_len)?);
        if let Memory::Mixed = memory {
            let from = pe.register(q.stream().clone_htod(&sources[rank][..src_len])?)?;
            call.issue(among, (to, &from), at)?;
        } else {
            call.issue(among, (to, from), at)?;
        }
        q.to_vec(&dst)?
    };
    let sources = Vec::from_iter(sources.iter().map(|it| &it[..src_len]));
    if let Some(result) = call.result(&sources, rank, root) {
        expected[inner].copy_from_slice(&result);
    }
    let algorithm = team.algorithm();
    assert_same(&found, &expected, format_args!("{call:?} of {block}, {memory:?}, {algorithm:?}"));
    Ok(())
}

fn each_collective_takes_each_memory(pe: &Pe) -> Outcome {
    let q = &pe.on(pe.stream())?;
    for team in &teams(pe).collect::<Vec<_>>() {
        for call in Call::all() {
            check::<u8>(q, pe, team, call, (37, Memory::Slices))?;
            check::<u32>(q, pe, team, call, (0, Memory::Slices))?;
            check::<i16>(q, pe, team, call, (9, Memory::Symmetric))?;
            check::<u64>(q, pe, team, call, (2, Memory::Mixed))?;
        }
    }
    Ok(())
}

/// A duplicate's slots are small, so it pushes these in several pieces.
fn long_operands_take_each_protocol(pe: &Pe) -> Outcome {
    let (q, duplicate) = (&pe.on(pe.stream())?, pe.world().duplicate()?);
    for call in Call::all() {
        check::<u64>(q, pe, pe.world(), call, (5003, Memory::Slices))?;
    }
    for call in [Call::Common(Collective::AllReduce), Call::Scatter, Call::ExclusiveScan] {
        check::<u64>(q, pe, &duplicate, call, (20_011, Memory::Slices))?;
    }
    Ok(())
}

fn registered_memory_replays_in_place(pe: &Pe) -> Outcome {
    let (q, root) = (pe.on(pe.stream())?, last(pe));
    let values = pe.register(pe.stream().alloc_zeros::<u32>(99)?)?;
    for team in teams(pe) {
        let graph = capture(&q, || {
            q.among(&team).broadcast_in_place(&values, root)?;
            Ok(q.among(&team).all_reduce_in_place(Sum, &values)?)
        })?;
        for replay in 0..3 {
            q.write(&values, &pattern((pe.id(), replay), 99))?;
            graph.launch()?;
            let first = pattern::<u32>((root, replay), 99);
            let expected = reduce(Operator::Sum, &vec![&first[..]; pe.size()]);
            assert_same(&q.to_vec(&values)?, &expected, format_args!("replay {replay}"));
        }
    }
    Ok(())
}

fn a_source_may_be_written_until_its_writer_has_come(pe: &Pe) -> Outcome {
    let (q, own) = (pe.on(pe.stream())?, pe.from_slice(&[pe.id().index() + 1])?);
    for team in teams(pe) {
        let (src, sum) = (pe.zeros::<usize>(1)?, pe.zeros(1)?);
        delay(pe, last(pe));
        q.put(src.at(pe.next()), &own)?;
        q.all_reduce(&team, Sum, &sum, &src)?;
        assert_eq!(q.to_vec(&sum)?, [(1..=pe.size()).sum::<usize>()]);
    }
    Ok(())
}

/// Reduces each PE's `values` by both algorithms, in both kinds of memory.
fn reduced<T: bytemuck::Pod>(
    pe: &Pe,
    operator: impl Reduction<T>,
    values: &[T],
) -> nvshmem::Result<Vec<Vec<T>>> {
    let (q, mut results) = (pe.on(pe.stream())?, Vec::new());
    let (src, dst) = (pe.from_slice(values)?, pe.zeros(values.len())?);
    for team in teams(pe) {
        q.among(&team).all_reduce(operator, &dst, &src)?;
        results.push(q.to_vec(&dst)?);
    }
    Ok(results)
}

fn floats_are_averaged(pe: &Pe) -> Outcome {
    fn check<T: Sample>(pe: &Pe, len: usize, convert: fn(f32) -> T) -> Outcome
    where
        Average: Reduction<T>,
    {
        let of = |rank: f32| Vec::from_iter((0..len).map(|i| convert(rank + (i % 7) as f32)));
        for found in reduced(pe, Average, &of(pe.id().index() as f32))? {
            assert_same(&found, &of((pe.size() - 1) as f32 / 2.0), "the average");
        }
        Ok(())
    }
    check(pe, 5, f16::from_f32)?;
    check(pe, 64, bf16::from_f32)?;
    check(pe, 7, f32::from)?;
    check(pe, 20_000, f64::from)
}

fn extremes_keep_their_lowest_location(pe: &Pe) -> Outcome {
    macro_rules! check {
        ($($value:ty, $location:ty;)*) => {$(
            // Element `i` is least on rank `i`, the last is equal on all, and locations descend.
            let of = |rank: usize, i: usize| Located {
                value: if i == pe.size() { 7 } else { (rank + pe.size() - i) % pe.size() } as $value,
                location: (100 - rank) as $location,
            };
            let (elements, top) = (0..=pe.size(), pe.size() - 1);
            let own = Vec::from_iter(elements.clone().map(|i| of(pe.id().index(), i)));
            let least = elements.clone().map(|i| of(i.min(top), i));
            let greatest = elements.map(|i| of((i + top) % pe.size(), i));
            for found in reduced(pe, Min, &own)? {
                assert_eq!(found, Vec::from_iter(least.clone()));
            }
            for found in reduced(pe, Max, &own)? {
                assert_eq!(found, Vec::from_iter(greatest.clone()));
            }
        )*};
    }
    check! { i32, u32; u32, u32; f32, u32; i64, u64; u64, u64; f64, u64; }
    Ok(())
}

fn a_nan_wins_wherever_it_is(pe: &Pe) -> Outcome {
    fn check<T: Sample + Into<f64>>(pe: &Pe, convert: fn(f32) -> T) -> Outcome {
        // Element `i` is NaN on rank `i`. In the last, rank 0 has -0 and the others +0.
        let (rank, size) = (pe.id().index(), pe.size());
        let zero = if rank == 0 { -0.0 } else { 0.0 };
        let own = (0..size).map(|i| if i == rank { f32::NAN } else { -1.5 }).chain([zero]);
        let own = Vec::from_iter(own.map(convert));
        for (results, is_negative) in
            [(reduced(pe, Min, &own)?, true), (reduced(pe, Max, &own)?, size == 1)]
        {
            for found in results {
                let found = Vec::from_iter(found.into_iter().map(Into::<f64>::into));
                assert!(found[..size].iter().all(|it| it.is_nan()), "{found:?}");
                assert_eq!((found[size], found[size].is_sign_negative()), (0.0, is_negative));
            }
        }
        Ok(())
    }
    check(pe, f16::from_f32)?;
    check(pe, bf16::from_f32)?;
    check(pe, f32::from)?;
    check(pe, f64::from)?;
    let value = if pe.id() == last(pe) { f32::NAN } else { 9.0 };
    for found in reduced(pe, Min, &[Located { value, location: pe.id().index() as u32 }])? {
        assert!(found[0].value.is_nan() && found[0].location as usize == pe.size() - 1);
    }
    Ok(())
}

fn an_exclusive_scan_begins_with_the_identity(pe: &Pe) -> Outcome {
    fn check<T: Sample>(pe: &Pe, operator: impl Reduce<T>, own: T, identity: T) -> Outcome {
        let (q, values) = (pe.on(pe.stream())?, pe.from_slice(&[own; 3])?);
        q.among(pe.world()).exclusive_scan(operator, &values, &values)?;
        let expected = if pe.id().index() == 0 { identity } else { own };
        assert_eq!(q.to_vec(&values)?, [expected; 3]);
        Ok(())
    }
    check(pe, Min, 5i16, i16::MAX)?;
    check(pe, Max, -5i64, i64::MIN)?;
    check(pe, Max, 5u8, 0)?;
    check(pe, Max, bf16::ONE, bf16::NEG_INFINITY)?;
    check(pe, Min, 2.5f32, f32::INFINITY)?;
    check(pe, Product, f16::ONE, f16::ONE)?;
    check(pe, And, 6u32, u32::MAX)
}

fn only_the_roots_whole_is_checked(pe: &Pe) -> Outcome {
    let (q, root, n) = (pe.on(pe.stream())?, last(pe), pe.size());
    let (world, own) = (q.among(pe.world()), pe.stream().clone_htod(&[pe.id().index()])?);
    let mut all = pe.stream().alloc_zeros::<usize>(n + 1)?;
    let len = if pe.id() == root { n } else { 0 };
    world.gather(&mut all.slice_mut(..len), &own, root)?;
    assert_eq!(q.to_vec(&all.slice(..len))?, Vec::from_iter(0..len));
    refused!(world.gather(&mut all, &own, pe.id()), LengthMismatch);
    refused!(world.reduce(Sum, &mut all, &own, PeId::new(n)), NotAMember);
    Ok(())
}
