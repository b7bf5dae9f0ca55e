//! Every reduction. These checks run in the jobs of [`crate::collectives`].

use half::{bf16, f16};
use nvshmem::{Algorithm, And, Buffer, Integer, Max, Min, Or, Outcome, Pe, PeId, Product, Queue};
use nvshmem::{Reduce, Sum, Team, Xor};

use crate::support::trial::{reduce, routes};
use crate::support::{Operator, Random, Sample, Way, assert_same, everyone};

pub struct Reducer {
    pe: Pe,
    /// The elements of a reduce-scatter's result. An all-reduce has as many for each PE.
    block: usize,
    queue: Queue,
    routes: Vec<(Way, Team)>,
    src: Buffer<u64>,
    dst: Buffer<u64>,
}

impl Reducer {
    pub fn new(pe: &Pe, block: usize, routes: Vec<(Way, Team)>) -> nvshmem::Result<Self> {
        let (queue, part) = (pe.on(pe.stream())?, (block * pe.size()).next_multiple_of(16));
        let (src, dst) = (pe.zeros(part)?, pe.zeros(2 * part * routes.len())?);
        Ok(Self { pe: pe.clone(), block, queue, routes, src, dst })
    }

    /// Runs an all-reduce and a reduce-scatter by each route, each into its own part of `dst`.
    pub fn check<T: Sample>(&self, operator: impl Reduce<T>, model: Operator) -> Outcome {
        let (rank, len) = (self.pe.id().index(), self.block * self.pe.size());
        let source = |pe: PeId| {
            let mut random = Random::new((pe, model));
            (0..len).map(|_| T::draw(model, &mut random)).collect::<Vec<_>>()
        };
        let sources: Vec<_> = everyone(&self.pe).map(source).collect();
        let expected = reduce(model, &Vec::from_iter(sources.iter().map(Vec::as_slice)));

        let (src, dst) = (self.src.cast::<T>()?.slice(..len)?, self.dst.cast::<T>()?);
        self.queue.write(src, &sources[rank])?;
        let part = len.next_multiple_of(16);
        for (i, (way, team)) in self.routes.iter().enumerate() {
            let (all, mine) = (dst.slice(2 * i * part..)?, dst.slice((2 * i + 1) * part..)?);
            via!(way, all_reduce(team, operator, all.slice(..len)?, src))?;
            via!(way, reduce_scatter(team, operator, mine.slice(..self.block)?, src))?;
        }
        let found = self.queue.to_vec(dst)?;
        for ((way, team), found) in self.routes.iter().zip(found.chunks(2 * part)) {
            let (element, algorithm) = (std::any::type_name::<T>(), team.algorithm());
            let what = |call| format!("{call}, {model:?} of {element} {way:?}, {algorithm:?}");
            assert_same(&found[..len], &expected, what("all_reduce"));
            let mine = &expected[rank * self.block..][..self.block];
            assert_same(&found[part..][..self.block], mine, what("reduce_scatter"));
        }
        Ok(())
    }

    fn number<T: Sample>(&self) -> Outcome {
        self.check::<T>(Sum, Operator::Sum)?;
        self.check::<T>(Product, Operator::Product)?;
        self.check::<T>(Min, Operator::Min)?;
        self.check::<T>(Max, Operator::Max)
    }

    fn integer<T: Sample + Integer>(&self) -> Outcome {
        self.number::<T>()?;
        self.check::<T>(And, Operator::And)?;
        self.check::<T>(Or, Operator::Or)?;
        self.check::<T>(Xor, Operator::Xor)
    }
}

pub fn every_type_with_every_operator(pe: &Pe) -> Outcome {
    // A whole number of words for any element, so that the library's own reduce-scatter is used.
    let reducer = Reducer::new(pe, 20, routes(pe, &pe.on(pe.stream())?, pe.world()))?;
    reducer.integer::<i8>()?;
    reducer.integer::<i16>()?;
    reducer.integer::<i32>()?;
    reducer.integer::<i64>()?;
    reducer.integer::<isize>()?;
    reducer.integer::<u8>()?;
    reducer.integer::<u16>()?;
    reducer.integer::<u32>()?;
    reducer.integer::<u64>()?;
    reducer.integer::<usize>()?;
    reducer.number::<f16>()?;
    reducer.number::<bf16>()?;
    reducer.number::<f32>()?;
    reducer.number::<f64>()
}

/// Sums that round differently in another order must equal the CPU's sum in order of rank.
pub fn direct_sums_have_the_same_bits_everywhere(pe: &Pe) -> Outcome {
    fn check<T: Sample>(pe: &Pe, team: &Team, convert: fn(f32) -> T) -> Outcome {
        let q = pe.on(pe.stream())?;
        // On either side of the size at which the kernel changes.
        for block in [13, 2503] {
            let source = |&pe: &PeId| {
                let mut random = Random::new(pe);
                let value = |_| convert((random.below(20_000) as f32 - 9_999.5) / 77.0);
                (0..block * team.size()).map(value).collect::<Vec<_>>()
            };
            let sources: Vec<_> = team.members().iter().map(source).collect();
            let sum = reduce(Operator::Sum, &Vec::from_iter(sources.iter().map(Vec::as_slice)));
            // Teams on different nodes may differ in size.
            let (src, dst) = (pe.zeros_max(sum.len())?, pe.zeros_max(sum.len())?);
            let (src, dst) = (src.slice(..sum.len())?, dst.slice(..sum.len())?);
            q.write(src, &sources[team.rank()])?;
            for _run in 0..3 {
                q.all_reduce(team, Sum, dst, src)?;
                assert_same(&q.to_vec(dst)?, &sum, "all_reduce");
                q.reduce_scatter(team, Sum, dst.slice(..block)?, src)?;
                let mine = &sum[team.rank() * block..][..block];
                assert_same(&q.to_vec(dst.slice(..block)?)?, mine, "reduce_scatter");
            }
        }
        Ok(())
    }
    let team = pe.shared().with_algorithm(Algorithm::Direct);
    assert_eq!(team.algorithm(), Algorithm::Direct);
    check(pe, &team, f16::from_f32)?;
    check(pe, &team, bf16::from_f32)?;
    check(pe, &team, |value| value)?;
    check(pe, &team, |value| f64::from(value) / 3.0)
}
