//! Heaps that are full, GPUs without MPS, and counts beyond 32 bits.

use nvshmem::{Algorithm, Atomic, Block, Buffer, Compare, Config, Outcome, Pe, PeId, Sum};
use nvshmem::{Update, View};

use crate::graphs::capture;
use crate::memory::Witness;
use crate::support::trial::{Case, Collective, Trials};
use crate::support::{Way, assert_same, checked, pattern, unchecked};

const MIB: usize = 1 << 20;

fn small_heap() -> Config {
    checked().heap_size(8 * MIB)
}

#[nvshmem::test(pes = 2, config = small_heap)]
fn a_full_heap_is_an_error_until_buffers_are_dropped(pe: &Pe) -> Outcome {
    let (witness, first) = (Witness::new(pe)?, pe.zeros::<u8>(5 * MIB)?);
    refused!(
        pe.zeros::<u8>(5 * MIB),
        OutOfMemory { available } if (2 * MIB..3 * MIB).contains(available),
        "heap_size"
    );
    let kept = Some(first).filter(|_| pe.id().index() == 1);
    refused!(pe.zeros::<u8>(5 * MIB), OutOfMemory);
    drop(kept);
    pe.reclaim()?;
    // From here on, allocating frees what was dropped.
    for _ in 0..20 {
        pe.zeros::<u8>(5 * MIB)?;
    }
    witness.check(pe)
}

fn fixed_heap() -> Config {
    checked().set("NVSHMEM_DISABLE_CUDA_VMM", "1").set("NVSHMEM_SYMMETRIC_SIZE", "64M")
}

/// The library's `calloc` exits here.
#[nvshmem::test(pes = 2, config = fixed_heap)]
fn a_heap_of_fixed_size_runs_out(pe: &Pe) -> Outcome {
    let witness = Witness::new(pe)?;
    refused!(pe.zeros::<u8>(1024 * MIB), OutOfMemory, "fixed size");
    witness.check(pe)
}

fn large_fixed_heap() -> Config {
    checked()
        .max_teams(32)
        .set("NVSHMEM_DISABLE_CUDA_VMM", "1")
        .heap_size(16 * 1024 * MIB - 768 * MIB)
}

/// The heap has taken nearly all of the emulator's 16 GiB.
#[nvshmem::test(pes = 1, emulated, config = large_fixed_heap)]
fn a_heap_of_fixed_size_needs_no_free_memory(pe: &Pe) -> Outcome {
    let buffer = pe.zeros::<u8>(600 * MIB)?;
    assert_eq!(pe.get_value(buffer.element(600 * MIB - 1)?.at(pe.id()))?, 0);
    Ok(())
}

fn high_ceiling() -> Config {
    checked().set("NVSHMEM_MAX_MEMORY_PER_GPU", "1024G")
}

/// The request would fit if this PE had the GPU to itself.
#[nvshmem::test(pes = 2, no_mps, config = high_ceiling)]
fn without_mps_too_pes_divide_the_free_memory_of_their_gpu(pe: &Pe) -> Outcome {
    let witness = Witness::new(pe)?;
    let free = pe.all_gather_value(pe.world(), pe.context().mem_get_info()?.0)?[0];
    refused!(
        pe.zeros::<u8>(free / 4 * 3),
        OutOfMemory { available } if (free / 4..=free / 2).contains(available),
        "free memory"
    );
    witness.check(pe)
}

fn heap_on_host() -> Config {
    checked().set("NVSHMEM_HEAP_KIND", "SYSMEM").heap_size(64 * MIB)
}

#[nvshmem::test(pes = 2, config = heap_on_host)]
fn a_heap_in_host_memory_serves_the_same_calls(pe: &Pe) -> Outcome {
    Witness::new(pe)?.check(pe)?;
    crate::signals::are_set_added_to_and_fetched(pe)?;
    crate::signals::calls_behind_a_wait_do_not_block_the_host(pe)?;
    crate::atomics::contended_updates_are_not_lost(pe)?;
    let (trials, library) = (Trials::new(pe, MIB)?, pe.world().with_algorithm(Algorithm::Library));
    for team in [pe.world(), &library] {
        trials.all::<u16>(team, Case::of(2501).shifted(1, 0).in_place())?;
    }
    let buffer = pe.zeros::<u32>(3)?;
    pe.put(buffer.at(pe.next()), &[1, 2, 3])?;
    assert_eq!(pe.get_value(buffer.element(2)?.at(pe.next()))?, 3);
    refused!(pe.zeros::<u8>(1024 * MIB), OutOfMemory, "heap_size");
    Ok(())
}

pub fn low_ceiling() -> Config {
    // Later releases reserve more than this ceiling for their default number of teams.
    checked()
        .max_teams(16)
        .set("NVSHMEM_DISABLE_NVLS", "1")
        .set("NVSHMEM_MAX_MEMORY_PER_GPU", "512M")
        .set("NVSHMEM_CUMEM_GRANULARITY", "32M")
}

/// One step too far, and the library would unmap every buffer.
#[nvshmem::test(pes = 2, config = low_ceiling)]
fn a_growing_heap_stops_below_its_ceiling(pe: &Pe) -> Outcome {
    let (witness, mut buffers) = (Witness::new(pe)?, Vec::new());
    refused!(pe.zeros::<u8>(512 * MIB), OutOfMemory, "NVSHMEM_MAX_MEMORY_PER_GPU");
    // The library's own `calloc` would grow the heap by one element.
    while let Ok(buffer) = pe.zeros::<u32>(10 * MIB) {
        pe.put_value(buffer.element(buffer.len() - 1)?.at(pe.next()), 7)?;
        buffers.push(buffer);
    }
    refused!(pe.zeros::<u32>(10 * MIB), OutOfMemory, "NVSHMEM_MAX_MEMORY_PER_GPU");
    assert!(buffers.len() >= 4, "only {} buffers fit", buffers.len());
    for buffer in &buffers {
        assert_eq!(pe.get_value(buffer.element(buffer.len() - 1)?.at(pe.id()))?, 7);
    }
    witness.check(pe)
}

#[nvshmem::test(pes = 2, no_mps, config = unchecked)]
fn without_mps_what_would_exit_is_refused_and_the_rest_works(pe: &Pe) -> Outcome {
    assert!(pe.is_limited());
    let (q, world, signals) = (pe.on(pe.stream())?, pe.world(), pe.signals(1)?);
    let (src, dst) = (pe.from_slice(&pattern::<u32>(pe.id(), 4))?, pe.zeros::<u32>(4)?);
    let signal = signals.get(0)?;
    for way in &Way::all(pe, &q) {
        for what in Collective::ALL {
            let (dst_len, src_len) = what.lengths(1, pe.size());
            let operands = (dst.slice(..dst_len)?, src.slice(..src_len)?);
            refused!(
                what.issue(way, world, operands, pe.next()),
                NeedsMps,
                "nvidia-cuda-mps-control"
            );
        }
        refused!(via!(way, barrier(pe.node())), NeedsMps);
        refused!(via!(way, sync(pe.shared())), NeedsMps);
    }
    refused!(q.scoped::<Block>().barrier_all(), NeedsMps);
    refused!(q.wait_signal(signal, Compare::Ge, 0), NeedsMps { call: "wait_signal" });
    refused!(q.wait_until(&dst, Compare::Eq, 0), NeedsMps);
    refused!(q.wait_until_each(&dst, Compare::Eq, &dst), NeedsMps);
    refused!(world.split_strided(0, 1, 1), NeedsMps);
    refused!(world.split_2d(1), NeedsMps);
    refused!(world.subset(&[PeId::new(1), PeId::new(0)]), NeedsMps);
    capture(&q, || {
        refused!(q.barrier_all(), NotCapturable, "MPS");
        Ok(q.put(dst.at(pe.next()), &src)?)
    })?;

    let part = |i| Ok::<_, nvshmem::Error>((dst.element(i)?.at(pe.next()), src.element(i)?));
    q.put(part(0)?.0, part(0)?.1)?;
    q.scoped::<Block>().put(part(1)?.0, part(1)?.1)?;
    q.put_signal(part(2)?.0, part(2)?.1, signal, Update::Add(1))?;
    q.run_once(pe.batch().put(part(3)?.0, part(3)?.1)?)?;
    q.barrier(world)?;
    assert_same(&q.to_vec(&dst)?, &pattern(pe.previous(), 4), "the puts");
    assert_eq!(pe.fetch_signal(signal)?, 1);
    pe.sync_all()?;
    assert_eq!(pe.fetch_atomic(part(0)?.0, Atomic::fetch())?, pattern::<u32>(pe.id(), 1)[0]);
    assert_eq!(pe.all_gather_value(world, pe.id().index())?, [0, 1]);
    Ok(())
}

/// Two PEs' buffers of two blocks, too long to compare whole. Each source repeats with a period that
/// no power of two is a multiple of, so an offset that has lost its top bits shows.
struct Vast {
    pe: Pe,
    block: usize,
    periods: [Vec<u8>; 2],
    src: Buffer<u8>,
    dst: Buffer<u8>,
}

impl Vast {
    const PERIOD: usize = 100_003;

    fn new(pe: &Pe, block: usize) -> nvshmem::Result<Self> {
        let (q, periods) = (pe.on(pe.stream())?, [0, 1].map(|pe| pattern(pe, Self::PERIOD)));
        let (src, dst) = (pe.zeros(2 * block)?, pe.zeros(2 * block)?);
        q.write(src.slice(..Self::PERIOD)?, &periods[pe.id().index()])?;
        let mut filled = Self::PERIOD;
        while filled < src.len() {
            let more = filled.min(src.len() - filled);
            q.get(src.slice(filled..filled + more)?, src.slice(..more)?.at(pe.id()))?;
            filled += more;
        }
        q.barrier_all()?;
        Ok(Self { pe: pe.clone(), block, periods, src, dst })
    }

    fn byte(&self, pe: usize, index: usize) -> u8 {
        self.periods[pe][index % Self::PERIOD]
    }

    /// Compares windows all over `dst`, and at every boundary that matters. Then clears it.
    fn check(&self, mut dst: View<'_, u8>, what: &str, expected: impl Fn(usize) -> u8) -> Outcome {
        let (q, len) = (self.pe.on(self.pe.stream())?, dst.len());
        let boundaries = (0..=4).flat_map(|gib| [gib << 30, self.block + (gib << 30)]);
        for middle in (0..16).map(|i| len / 16 * i).chain(boundaries).chain([len]) {
            let window = middle.min(len).saturating_sub(64)..len.min(middle + 64);
            let expected: Vec<_> = window.clone().map(&expected).collect();
            assert_same(
                &q.to_vec(dst.slice(window)?)?,
                &expected,
                format_args!("{what} near {middle}"),
            );
        }
        q.stream().memset_zeros(&mut dst)?;
        Ok(q.barrier_all()?)
    }

    fn run(&self) -> Outcome {
        let Self { pe, block, src, dst, .. } = self;
        let (q, me, block) = (pe.on(pe.stream())?, pe.id().index(), *block);
        for way in &[Way::Host(q.clone()), Way::Block(q.scoped())] {
            via!(way, put(dst.at(pe.next()), src))?;
            q.barrier_all()?;
            self.check(dst.view(), "put", |i| self.byte(1 - me, i))?;
            via!(way, get(dst, src.at(pe.next())))?;
            self.check(dst.view(), "get", |i| self.byte(1 - me, i))?;
        }
        q.run_once(pe.batch().get(dst, src.at(pe.next()))?)?;
        self.check(dst.view(), "a batch", |i| self.byte(1 - me, i))?;

        let (short, first) = (dst.slice(..block)?, src.slice(..block)?);
        for algorithm in [Algorithm::Direct, Algorithm::Library] {
            println!("{algorithm:?}");
            let team = &pe.world().with_algorithm(algorithm);
            q.broadcast(team, dst, src, PeId::new(1))?;
            self.check(dst.view(), "broadcast", |i| self.byte(1, i))?;
            q.all_gather(team, dst, first)?;
            self.check(dst.view(), "all_gather", |i| self.byte(i / block, i % block))?;
            q.all_to_all(team, dst, src)?;
            self.check(dst.view(), "all_to_all", |i| self.byte(i / block, me * block + i % block))?;
        }
        q.scoped::<Block>().all_gather(pe.world(), dst, first)?;
        self.check(dst.view(), "a block's all_gather", |i| self.byte(i / block, i % block))?;

        // The library's reductions take seconds for each GiB, so they get one block.
        let sum = |i| self.byte(0, i).wrapping_add(self.byte(1, i));
        q.all_reduce(&pe.world().with_algorithm(Algorithm::Library), Sum, short, first)?;
        self.check(short, "the library's all_reduce", sum)?;
        let team = &pe.world().with_algorithm(Algorithm::Direct);
        q.all_reduce(team, Sum, dst, src)?;
        self.check(dst.view(), "all_reduce", sum)?;
        q.reduce_scatter(team, Sum, short, src)?;
        self.check(short, "reduce_scatter", |i| sum(me * block + i))
    }
}

/// The library counts in `int`. This takes 9 GiB on each PE.
#[nvshmem::test(pes = 2, needs_gpu)]
fn counts_above_two_to_the_31(pe: &Pe) -> Outcome {
    Vast::new(pe, (1 << 31) + 4100)?.run()
}

#[nvshmem::test(pes = 2, emulated)]
fn the_same_calls_with_megabytes(pe: &Pe) -> Outcome {
    Vast::new(pe, 3 * MIB + 4100)?.run()
}
