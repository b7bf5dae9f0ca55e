//! Collectives on a team.

use std::fmt::Debug;

use bytemuck::Pod;
use half::{bf16, f16};
use nvshmem::Algorithm::{self, Auto, Direct, Library};
use nvshmem::{And, Integer, Max, Min, Number, Or, Outcome, Product, Result, Sum, Team, Xor};

use crate::data::{Model, name_of, noise, reduced};
use crate::trial::Placing::{self, Aligned, InPlace, Unaligned};
use crate::trial::{Arrival, Rig, Trial};
use crate::way::Way::{self, Block, Blocking, Graph, Stream};

/// A team, and how its collectives are issued. Each method checks one.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub rig: &'a Rig,
    pub team: &'a Team,
    way: Way,
    algorithm: Algorithm,
    placing: Placing,
}

impl<'a> Route<'a> {
    /// With aligned operands.
    pub fn new(rig: &'a Rig, team: &'a Team, way: Way, algorithm: Algorithm) -> Self {
        Self { rig, team, way, algorithm, placing: Aligned }
    }

    /// Those of these routes that the team has.
    pub fn each(rig: &'a Rig, team: &'a Team, routes: &[(Way, Algorithm)]) -> Vec<Self> {
        let has_direct = team.with_algorithm(Direct).algorithm() == Direct;
        let routes = routes.iter().filter(|route| has_direct || route.1 != Direct);
        routes.map(|&(way, algorithm)| Self::new(rig, team, way, algorithm)).collect()
    }

    pub fn placed(self, placing: Placing) -> Self {
        Self { placing, ..self }
    }

    /// `blocks` are how many of `block` elements the destination and the source have.
    pub fn trial<T: Pod + Debug>(
        self,
        call: &str,
        block: usize,
        blocks: [usize; 2],
    ) -> Result<(Trial<'a, T>, Team)> {
        let Self { rig, team, way, algorithm, placing } = self;
        let placing = match placing {
            InPlace(_) if blocks[0] != blocks[1] => InPlace(team.rank() * block),
            other => other,
        };
        let (element, size, first) = (name_of::<T>(), team.size(), team.members()[0]);
        let name = format!("{call}, {block} x {element}, {size} PEs from {first}, {algorithm:?}");
        let trial = Trial::new(rig, name, way, blocks.map(|n| n * block), placing)?;
        Ok((trial, team.with_algorithm(algorithm)))
    }

    pub fn broadcast<T: Pod + Debug>(self, len: usize) -> Outcome {
        let (t, team) = &self.trial::<T>("broadcast", len, [1, 1])?;
        let root = team.pe(t.seed as usize % team.size())?;
        let call = || via!(self.rig, self.way, broadcast(team, t.dst, t.src, root));
        t.expect(Arrival::Collective, &t.source(root), call)
    }

    pub fn all_gather<T: Pod + Debug>(self, block: usize) -> Outcome {
        let (t, team) = &self.trial::<T>("all_gather", block, [self.team.size(), 1])?;
        let blocks = Vec::from_iter(team.members().iter().map(|&pe| t.source(pe)));
        let call = || via!(self.rig, self.way, all_gather(team, t.dst, t.src));
        t.expect(Arrival::Collective, &blocks.concat(), call)
    }

    pub fn all_to_all<T: Pod + Debug>(self, block: usize) -> Outcome {
        let (t, team) = &self.trial::<T>("all_to_all", block, [self.team.size(); 2])?;
        let own = team.rank() * block..(team.rank() + 1) * block;
        let blocks =
            Vec::from_iter(team.members().iter().map(|&pe| noise(t.seed, pe, own.clone())));
        let call = || via!(self.rig, self.way, all_to_all(team, t.dst, t.src));
        t.expect(Arrival::Collective, &blocks.concat(), call)
    }

    pub fn all_reduce<T: Number + Debug, M: Model<T>>(self, operator: M, len: usize) -> Outcome {
        let (mut t, team) = self.trial(&format!("all_reduce {operator:?}"), len, [1, 1])?;
        let (rank, size) = (team.rank(), team.size());
        t.values = reduced::<T, M>(t.seed, size, rank..rank + 1, 0..len);
        let call = || via!(self.rig, self.way, all_reduce(&team, operator, t.dst, t.src));
        t.expect(Arrival::Collective, &reduced::<T, M>(t.seed, size, 0..size, 0..len), call)
    }

    pub fn reduce_scatter<T: Number + Debug, M: Model<T>>(
        self,
        operator: M,
        block: usize,
    ) -> Outcome {
        let (rank, size) = (self.team.rank(), self.team.size());
        let (mut t, team) =
            self.trial(&format!("reduce_scatter {operator:?}"), block, [1, size])?;
        t.values = reduced::<T, M>(t.seed, size, rank..rank + 1, 0..size * block);
        let expected = reduced::<T, M>(t.seed, size, 0..size, rank * block..(rank + 1) * block);
        let call = || via!(self.rig, self.way, reduce_scatter(&team, operator, t.dst, t.src));
        t.expect(Arrival::Collective, &expected, call)
    }

    /// Each collective that moves data.
    pub fn all<T: Number + Debug>(self, block: usize) -> Outcome
    where
        Sum: Model<T>,
    {
        self.broadcast::<T>(block)?;
        self.all_gather::<T>(block)?;
        self.all_to_all::<T>(block)?;
        self.all_reduce::<T, _>(Sum, block)?;
        self.reduce_scatter::<T, _>(Sum, block)
    }
}

/// Between two barriers or syncs, the next member's source is filled and stays so.
pub fn barriers(rig: &Rig, team: &Team) -> Outcome {
    let (rank, size) = (team.rank(), team.size());
    let (next, previous) = (team.pe((rank + 1) % size)?, team.pe((rank + size - 1) % size)?);
    for &way in Way::ALL {
        let route = Route::new(rig, team, way, Auto);
        let (t, _) = route.trial::<u32>("sync, get, sync", 999, [1, 1])?;
        t.expect(Arrival::Collective, &t.source(next), || {
            via!(rig, way, sync(team))?;
            via!(rig, way, get(t.dst, t.src.at(next)))?;
            via!(rig, way, sync(team))
        })?;
        let (t, _) = route.trial::<u32>("barrier, put_nbi, barrier", 999, [1, 1])?;
        t.expect(Arrival::Collective, &t.source(previous), || {
            via!(rig, way, barrier(team))?;
            rig.q.put_nbi(t.dst.at(next), t.src)?;
            if way == Blocking {
                rig.q.wait()?;
            }
            via!(rig, way, barrier(team))
        })?;
    }
    let route = Route::new(rig, team, Blocking, Auto);
    let (t, _) = route.trial::<u64>("all_gather_value", 1, [size, 1])?;
    let expected = Vec::from_iter(team.members().iter().map(|&pe| t.source(pe)[0]));
    let gather = || rig.q.write(t.dst, &rig.pe.all_gather_value(team, t.values[0])?);
    t.expect(Arrival::Collective, &expected, gather)
}

/// Blocks that are odd, whole words, and whole multiples of 16 bytes, by every route.
pub fn every_way(rig: &Rig, team: &Team) -> Outcome {
    let mut routes = Vec::from_iter(Way::ALL.iter().map(|&way| (way, Auto)));
    routes.extend([(Stream, Library), (Graph, Library), (Stream, Direct), (Graph, Direct)]);
    for route in Route::each(rig, team, &routes) {
        route.all::<u8>(0)?;
        route.all::<i8>(7)?;
        route.all::<f32>(5)?;
        route.all::<u64>(6)?;
        route.placed(Unaligned).all::<f16>(33)?;
        route.placed(InPlace(0)).all::<f32>(12)?;
        route.placed(InPlace(0)).all::<u8>(35)?;
    }
    Ok(())
}

pub fn every_reduction(rig: &Rig, team: &Team) -> Outcome {
    fn check<T: Number + Debug>(routes: &[Route<'_>], operator: impl Model<T>) -> Outcome {
        for route in routes {
            // Beyond 2048 elements, the library has other kernels.
            let long = (route.algorithm == Library).then_some(2112);
            long.into_iter().chain([37]).try_for_each(|len| route.all_reduce(operator, len))?;
            route.reduce_scatter(operator, 20)?;
        }
        Ok(())
    }
    fn arithmetic<T: Number + Debug>(routes: &[Route<'_>]) -> Outcome
    where
        Sum: Model<T>,
        Product: Model<T>,
        Min: Model<T>,
        Max: Model<T>,
    {
        check(routes, Sum)?;
        check(routes, Product)?;
        check(routes, Min)?;
        check(routes, Max)
    }
    fn bitwise<T: Integer + Debug>(routes: &[Route<'_>]) -> Outcome
    where
        And: Model<T>,
        Or: Model<T>,
        Xor: Model<T>,
    {
        check(routes, And)?;
        check(routes, Or)?;
        check(routes, Xor)
    }
    let routes = &Route::each(rig, team, &[(Stream, Library), (Stream, Direct), (Way::Warp, Auto)]);
    for_types!(numbers: arithmetic(routes))?;
    for_types!(integers: bitwise(routes))
}

/// Lengths on either side of each at which the crate or the library changes its path.
pub fn thresholds(rig: &Rig, team: &Team) -> Outcome {
    let n = team.size();
    // The first block, a multiple of 32 elements, whose whole is longer than so many elements.
    let past = |elements: usize| (elements / n / 32 + 1) * 32;
    let (quarter, whole) = (256 << 10, 1 << 20);
    // Some releases mind which large call is a team's first, and whether that is captured.
    for route in Route::each(rig, team, &[(Graph, Library), (Stream, Direct)]) {
        route.all_gather::<u32>(past(whole / 4))?;
        route.all_reduce::<f32, _>(Sum, quarter / 4 + 1)?;
    }
    for route in Route::each(rig, team, &[(Stream, Library), (Stream, Auto), (Block, Auto)]) {
        // The library's sum in one shot, and each direct protocol.
        for len in [2048, 2049, 40_001] {
            route.all_reduce::<f32, _>(Sum, len)?;
        }
        // Multicast cuts 16-bit sums into pairs for each member.
        let odd = (2048 / n + 1) | 1;
        for len in [odd * n, (odd + 1) * n, (odd * n + 1) | 1] {
            route.all_reduce::<f16, _>(Sum, len)?;
            route.all_reduce::<bf16, _>(Sum, len)?;
        }
    }
    for route in Route::each(rig, team, &[(Stream, Library), (Stream, Auto)]) {
        // At 256 KiB, several blocks share a sum, and a reduce-scatter outgrows its scratch space.
        route.all_reduce::<f32, _>(Sum, quarter / 4 - 1)?;
        route.all_reduce::<f32, _>(Sum, quarter / 4)?;
        route.all_reduce::<f16, _>(Sum, past(quarter / 2) * n)?;
        route.all_reduce::<bf16, _>(Sum, (past(quarter / 2) + 16) * n)?;
        route.placed(InPlace(0)).all_reduce::<i32, _>(Sum, quarter / 4 + 3)?;
        route.reduce_scatter::<f64, _>(Sum, quarter / 8 / n)?;
        route.reduce_scatter::<f64, _>(Sum, quarter / 8 / n + 1)?;
        route.broadcast::<u32>(quarter / 4 + 1)?;
        // At 1 MiB, they share an all-gather or a reduce-scatter.
        route.all_gather::<u32>(past(whole / 4))?;
        route.reduce_scatter::<f32, _>(Sum, past(whole / 4))?;
        route.all_to_all::<u32>(past(whole / 4))?;
    }
    // For these, `Auto` takes either this path or one that has had such lengths above.
    let route = Route::new(rig, team, Stream, Library);
    let below = (whole / 4 - 1) / n / 4 * 4;
    route.all_gather::<u32>(below)?;
    route.all_gather::<u32>(past(whole / 4) + 1)?;
    route.reduce_scatter::<f32, _>(Sum, below)?;
    route.reduce_scatter::<f16, _>(Sum, past(whole / 2))?;
    route.reduce_scatter::<bf16, _>(Sum, past(whole / 2) + 2)?;
    route.reduce_scatter::<u64, _>(Max, past(whole / 8) + 1)?;
    route.reduce_scatter::<u32, _>(Xor, past(whole / 4) + 1)?;
    route.reduce_scatter::<i32, _>(Sum, past(whole / 4))?;
    route.placed(InPlace(0)).all_to_all::<u8>(past(whole) + 1)
}
