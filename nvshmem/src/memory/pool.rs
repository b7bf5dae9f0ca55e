//! Symmetric memory that teams share out without the rest of the job.
//!
//! Each PE keeps its own books. A block is free on a PE unless one of its teams holds it, so a new
//! one must be found where it is free on all members, and teams that share no PE can use one range.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytemuck::Pod;
use cudarc::driver::result;

use super::allocation::Allocation;
use super::construct::{Fill, GRACE, Request, zero};
use super::{Buffer, Signals, standing};
use crate::error::{Error, Result};
use crate::pe::Pe;
use crate::runtime::agreement::Tally;
use crate::runtime::group::{Group, digest};
use crate::runtime::ledger::FreeRanges;
use crate::runtime::{CollectiveCall, Retiree, StreamCall, lock};
use crate::team::Team;

/// A part of the heap from which any [`Team`] allocates and frees with its own members alone.
/// [`Pe::pool`] reserves one.
///
/// Its buffers and signals are like the heap's, except that they exist only on the team's members:
/// naming another PE, or using them in a collective that includes one, is [`Error::NotAMember`].
/// Kernels must keep to that themselves. They keep the pool's memory alive.
///
/// Clones share the pool. Threads that each have a [duplicate](Team::duplicate) may use it at once.
///
/// ```
/// # nvshmem::Job::new().pes(3).emulate_without_gpu(true).run(|pe| {
/// let pool = pe.pool(1 << 20)?;
/// if let Some(pair) = pe.world().split_strided(0, 1, 2)? {
///     // PE 2 takes no part.
///     let ones = pool.from_slice(&pair, &[1u32; 8])?;
///     pe.all_reduce(&pair, nvshmem::Sum, &ones, &ones)?;
///     assert_eq!(pe.get_value(ones.element(0)?.at(pe.id()))?, 2);
/// }
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Pool {
    pub(crate) pe: Pe,
    memory: Arc<Allocation>,
    start: u64,
    books: Arc<Mutex<Books>>,
}

/// Ranges count bytes from the pool's start.
#[derive(Default)]
struct Books {
    free: FreeRanges,
    /// By an id that is the same on all members.
    blocks: HashMap<u64, Block>,
    /// How many ranges are set aside for searches that are under way.
    claims: usize,
}

struct Block {
    range: Range<u64>,
    group: Arc<Group>,
    /// Whether this PE has dropped it, and no longer uses it.
    drained: bool,
}

/// Stands for no range, and for no block.
const NONE: u64 = u64::MAX;

impl Pe {
    /// Reserves `bytes` of the heap on every PE, for teams to allocate from. Each buffer takes a
    /// multiple of 512 bytes.
    ///
    /// **Collective** over all PEs.
    ///
    /// # Errors
    /// [`Error::Mismatch`], [`Error::TooLarge`], [`Error::OutOfMemory`], [`Error::NotCapturable`],
    /// [`Error::FailedOn`], [`Error::Timeout`].
    #[track_caller]
    pub fn pool(&self, bytes: usize) -> Result<Pool> {
        let memory = self.allocate::<u8>(Request::of::<u8>("pool", bytes), &|_, _, _| Ok(()))?;
        let mut books = Books::default();
        books.free.give(0..bytes as u64);
        let (start, books) = (memory.as_raw() as u64, Arc::new(Mutex::new(books)));
        Ok(Pool { pe: self.clone(), memory: memory.owner, start, books })
    }
}

impl Pool {
    /// Allocates `len` zeroed elements on every member of `team`, aligned to 512 bytes. They are
    /// ready on all of them on return.
    ///
    /// **Collective** over the team, whose members must give the same pool, the same length and an
    /// element of the same size and alignment. It waits for no GPU work.
    ///
    /// # Errors
    /// The same on every member: [`Error::Mismatch`], [`Error::TooLarge`], [`Error::OutOfMemory`],
    /// [`Error::FailedOn`]. On this PE alone: [`Error::Timeout`].
    #[track_caller]
    pub fn zeros<T: Pod>(&self, team: &Team, len: usize) -> Result<Buffer<T>> {
        self.allocate(team, Request::of::<T>("Pool::zeros", len), &zero)
    }

    /// Like [`zeros`](Self::zeros), holding this PE's `values`.
    ///
    /// **Collective** over the team.
    ///
    /// # Errors
    /// [`Error::Mismatch`], [`Error::TooLarge`], [`Error::OutOfMemory`], [`Error::FailedOn`],
    /// [`Error::Timeout`].
    #[track_caller]
    pub fn from_slice<T: Pod>(&self, team: &Team, values: &[T]) -> Result<Buffer<T>> {
        let request = Request::of::<T>("Pool::from_slice", values.len());
        self.allocate(team, request, &|address, _, stream| {
            // SAFETY: `allocate` passes a block as long as `values`, and waits for the stream.
            Ok(unsafe { result::memcpy_htod_async(address, values, stream.cu_stream()) }?)
        })
    }

    /// Allocates `count` signals on every member of `team`, all 0.
    ///
    /// **Collective** over the team.
    ///
    /// # Errors
    /// [`Error::Mismatch`], [`Error::TooLarge`], [`Error::OutOfMemory`], [`Error::FailedOn`],
    /// [`Error::Timeout`].
    #[track_caller]
    pub fn signals(&self, team: &Team, count: usize) -> Result<Signals> {
        self.allocate(team, Request::of::<u64>("Pool::signals", count), &zero).map(Signals)
    }

    /// Waits for this PE's GPU work as [`Pe::reclaim`] does, then frees the buffers that all their
    /// PEs have dropped, if those PEs are all in `team`. Returns the bytes freed on this PE.
    ///
    /// **Collective** over the team. Allocating also frees such buffers, but only those whose work has
    /// already drained.
    ///
    /// # Errors
    /// [`Error::Mismatch`], [`Error::Timeout`], [`Error::NotCapturable`].
    #[track_caller]
    pub fn reclaim(&self, team: &Team) -> Result<usize> {
        let mut call = self.begin(team, "Pool::reclaim")?;
        call.agree_outside_captures(team.group(), (self.place(), &self.name()))?;
        let drained = standing::drain_past_waits(call.runtime, call.name, false);
        self.free_common(&mut call, team.group(), drained.map(drop))
    }

    #[track_caller]
    fn begin(&self, team: &Team, name: &'static str) -> Result<CollectiveCall<()>> {
        self.pe.runtime.check_job(name, team.runtime())?;
        self.pe.runtime.bind(name)?;
        CollectiveCall::on(self.pe.runtime, team.shared.sequence, name)
    }

    /// What tells pools apart, and is the same on every PE.
    fn place(&self) -> u64 {
        self.start.wrapping_sub(self.pe.runtime.areas.base)
    }

    fn name(&self) -> String {
        format!("the pool at heap+{:#x}", self.place())
    }

    #[track_caller]
    fn allocate<T>(&self, team: &Team, request: Request, fill: Fill<'_>) -> Result<Buffer<T>> {
        let (runtime, group) = (self.pe.runtime, &team.shared.group);
        let mut call = self.begin(team, request.call)?;
        let key = ("from a pool", self.place(), request.len, request.size, request.align);
        let arguments = format!("{request}, from {}", self.name());
        call.agree(group, (key, &arguments), Ok(()), Tally::default())?;
        call.compare_callers(group, request.site)?;
        let (bytes, needed) = request.bytes()?;
        let range = self.make_room(&mut call, group, needed as u64)?;
        let range = range.ok_or_else(|| self.shortage(&mut call, group, bytes))?;

        // From here on, the range is freed only by agreement: a member may already be using it.
        let address = self.start + range.start;
        let id = digest(&(group.id, group.exchanges.load(Relaxed), range.start));
        lock(&self.books).blocks.insert(id, Block { range, group: group.clone(), drained: false });
        let books = self.books.clone();
        let retiree = Retiree::Quick(Box::new(move || {
            lock(&books).blocks.entry(id).and_modify(|block| block.drained = true);
            Ok(())
        }));
        let owner = Allocation::part_of(&self.memory, group, retiree);
        let filled = StreamCall::blocking(runtime, request.call, None, |call| match bytes {
            0 => Ok(()),
            _ => fill(address, bytes, &call.stream.cuda),
        });
        // No member returns, and so none puts, until all have filled.
        call.confirm(group, filled, Tally::default())?;
        Ok(request.buffer(owner, address))
    }

    /// Frees what it can, and takes a range on every member.
    fn make_room(
        &self,
        call: &mut CollectiveCall<()>,
        group: &Group,
        bytes: u64,
    ) -> Result<Option<Range<u64>>> {
        let runtime = call.runtime;
        for grace in [Duration::ZERO, GRACE] {
            // A sweep would spoil a capture, which may be another layer's.
            let swept = runtime.streams.capturing().and_then(|captures| match captures.len() {
                0 => runtime.retired.sweep(grace),
                _ => Ok(()),
            });
            self.free_common(call, group, swept)?;
            if let Some(range) = self.search(call, group, bytes)? {
                return Ok(Some(range));
            }
        }
        Ok(None)
    }

    /// Frees the blocks whose PEs are all in `present`, and are all done with them. Returns their bytes.
    fn free_common(
        &self,
        call: &mut CollectiveCall<()>,
        present: &Group,
        local: Result<()>,
    ) -> Result<usize> {
        let is_within =
            |block: &Block| block.group.members.iter().all(|&pe| present.rank_of(pe).is_some());
        let books = lock(&self.books);
        let done = books.blocks.iter().filter(|(_, block)| block.drained && is_within(block));
        let mut mine: Vec<u64> = done.map(|(&id, _)| id).collect();
        drop(books);
        // A stream that has passed a non-blocking transfer may have left it on the network.
        let local = local.and_then(|()| if mine.is_empty() { Ok(()) } else { self.pe.quiet() });
        let ((), tally) = call.confirm(present, local, Tally::of([mine.len() as u64]))?;
        let most = tally.greatest[0] as usize;
        if most == 0 {
            return Ok(0);
        }
        mine.sort_unstable();
        mine.resize(most, NONE);
        let all = call.all_gather(present, &mine)?;
        let is_done = |id: &u64, pe| {
            let ids = present.rank_of(pe).map(|rank| &all[rank * most..][..most]);
            ids.is_some_and(|ids| ids.binary_search(id).is_ok())
        };
        let Books { free, blocks, .. } = &mut *lock(&self.books);
        let freed = blocks.extract_if(|id, it| it.group.members.iter().all(|&pe| is_done(id, pe)));
        let give = |(_, Block { range, .. })| {
            free.give(range.clone());
            (range.end - range.start) as usize
        };
        Ok(freed.map(give).sum())
    }

    /// Takes the lowest range that is free on every member. Each offers its own lowest, until all
    /// offer the same.
    fn search(
        &self,
        call: &mut CollectiveCall<()>,
        group: &Group,
        bytes: u64,
    ) -> Result<Option<Range<u64>>> {
        let (mut from, mut was_crowded, mut attempts) = (0, false, 0);
        loop {
            let mut books = lock(&self.books);
            let (offer, is_crowded) = (books.free.first_fit(from, bytes), books.claims > 0);
            let claim = offer.map(|start| start..start + bytes);
            if let Some(claim) = &claim {
                books.free.take(claim.clone());
                books.claims += 1;
            }
            drop(books);
            let offer = offer.unwrap_or(NONE);
            let agreed = call.confirm(group, Ok(()), Tally::of([offer, !offer, is_crowded.into()]));
            let is_common = matches!(&agreed, Ok(((), all)) if all.greatest[0] == !all.greatest[1]);
            if let Some(claim) = claim {
                let mut books = lock(&self.books);
                books.claims -= 1;
                if is_common {
                    return Ok(Some(claim));
                }
                books.free.give(claim);
            }
            let [highest, _, crowded, ..] = agreed?.1.greatest;
            (from, was_crowded) = (highest, was_crowded || crowded != 0);
            if from == NONE {
                if !was_crowded {
                    return Ok(None);
                }
                // Another thread's search may have hidden a range. Sequences try again at different times.
                (from, was_crowded, attempts) = (0, false, attempts + 1);
                std::thread::sleep(
                    Duration::from_micros(100) * attempts * call.sequence.index as u32,
                );
            }
        }
    }

    fn shortage(&self, call: &mut CollectiveCall<()>, group: &Group, requested: usize) -> Error {
        let longest = lock(&self.books).free.longest();
        let all = match call.all_gather(group, &[longest]) {
            Ok(all) => all,
            Err(broken) => return broken,
        };
        let least = all.into_iter().zip(group.members.iter().copied()).min();
        let (available, pe) = least.expect("no team is empty");
        let limit = "the pool, where a buffer needs one range that is free on all members";
        let error = Error::OutOfMemory { requested, available, pe, limit, wait: None };
        standing::explain(call, group, error)
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("start", &(self.start as *const u8)).finish_non_exhaustive()
    }
}
