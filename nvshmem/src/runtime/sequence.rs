//! Sets of teams whose collectives form one sequence: the job's, and one for each duplicate.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::CudaContext;
use nvshmem_device::PeId;

use super::agreement::Agreements;
use super::driver::Pinned;
use super::history::{History, Notice};
use super::ledger::GRAIN;
use super::mailbox::Mailbox;
use super::order::CollectiveOrder;
use super::peers::PeerOffsets;
use super::settings::Settings;
use super::summary::Summary;
use super::watched_stream::WatchedStream;
use crate::error::Result;
use crate::machine::protocol::{DUPLICATE_DIVISOR, SlotLayout};
use crate::shim::abi::{Difference, PeerRecord, SequenceState};

/// The most duplicates that a PE can be in at once.
pub(crate) const DUPLICATES: usize = 16;

/// All that collectives share. It counts by pairs of PEs, so any team can take it over as it is.
#[derive(Debug)]
pub(crate) struct Sequence {
    /// 0 for the job's.
    pub index: usize,
    /// Held for the whole of a collective call.
    pub agreements: Mutex<Agreements>,
    pub order: CollectiveOrder,
    pub history: History,
    pub memory: SequenceMemory,
    /// The most blocks that one of its kernels may have wait for a peer. The same on every PE.
    pub waiting_blocks: u32,
    me: PeId,
}

impl Sequence {
    /// The difference between the members' calls that a kernel or an inquiry has found, if any.
    #[inline]
    pub fn verdict(&self) -> Result<()> {
        // SAFETY: the memory is never freed.
        let reported = || unsafe { Summary::reported(self.memory.difference, self.me) };
        self.history.verdict.get().cloned().or_else(reported).map_or(Ok(()), Err)
    }
}

/// The parts of a sequence's memory. All but the last are symmetric.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SequenceMemory {
    /// Room for this PE's `Notice`, and then for another's.
    pub notices: u64,
    /// A `SequenceState`.
    pub state: u64,
    /// The job's has its own elsewhere, since start-up needs that first.
    mailbox: u64,
    /// They lie together, so that a short call touches few pages.
    pub word_slots: u64,
    pub block_slots: u64,
    pub slot: SlotLayout,
    pub staging: u64,
    pub staging_bytes: u64,
    /// A `Difference`.
    pub difference: u64,
}

/// What decides the size of the sequences' memory and of their grids.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SequenceLayout {
    pub pes: usize,
    /// The most PEs that any PE maps.
    pub slots: u64,
    pub waiting_blocks: u32,
}

impl SequenceLayout {
    /// Lays a sequence's parts out from `next`, which it moves past them.
    fn place(self, index: usize, next: &mut u64) -> SequenceMemory {
        let mut take = |bytes: usize| {
            let start = *next;
            *next += bytes.next_multiple_of(GRAIN) as u64;
            start
        };
        let slot = SlotLayout::new(self.slots, if index == 0 { 1 } else { DUPLICATE_DIVISOR });
        let staging_bytes = (if index == 0 { 8 << 20 } else { 64 << 10 }).max(256 * self.pes);
        SequenceMemory {
            notices: take(2 * size_of::<Notice>()),
            state: take(size_of::<SequenceState>() + self.pes * size_of::<PeerRecord>()),
            mailbox: take(Mailbox::bytes(self.pes)),
            word_slots: take((self.slots * 2 * slot.words) as usize),
            block_slots: take((self.slots * (SlotLayout::FLAG_BYTES + 2 * slot.blocks)) as usize),
            slot,
            staging: take(staging_bytes),
            staging_bytes: staging_bytes as u64,
            difference: 0,
        }
    }

    /// What all sequences take.
    pub fn bytes(self) -> usize {
        let mut end = 0;
        (0..=DUPLICATES).for_each(|index| _ = self.place(index, &mut end));
        end as usize
    }
}

#[derive(Debug)]
pub(crate) struct Sequences {
    pub job: Sequence,
    duplicates: [OnceLock<Sequence>; DUPLICATES],
    memories: [SequenceMemory; 1 + DUPLICATES],
    layout: SequenceLayout,
    joins_barriers: AtomicBool,
}

impl Sequences {
    /// `start` has as much symmetric memory as `layout` needs, zeroed on every PE.
    pub fn new(
        me: PeId,
        mut start: u64,
        layout: SequenceLayout,
        mut agreements: Agreements,
        order: CollectiveOrder,
    ) -> Result<Self> {
        // It is never freed, since a wait can outlast the job.
        let differences = Pinned::zeroed((1 + DUPLICATES) * size_of::<Difference>())?.address();
        let memories = std::array::from_fn(|index| SequenceMemory {
            difference: differences + (index * size_of::<Difference>()) as u64,
            ..layout.place(index, &mut start)
        });
        agreements.mailbox.difference = Some(memories[0].difference);
        let job = Sequence {
            index: 0,
            agreements: Mutex::new(agreements),
            order,
            history: History::default(),
            memory: memories[0],
            waiting_blocks: layout.waiting_blocks,
            me,
        };
        Ok(Self {
            job,
            duplicates: Default::default(),
            memories,
            layout,
            joins_barriers: false.into(),
        })
    }

    /// The sequence of a duplicate, which is set up when it is first asked for.
    pub fn open(
        &self,
        index: usize,
        context: &Arc<CudaContext>,
        offsets: &PeerOffsets,
        settings: &Settings,
    ) -> Result<&Sequence> {
        let (place, memory) = (&self.duplicates[index - 1], self.memories[index]);
        if let Some(sequence) = place.get() {
            return Ok(sequence);
        }
        let (stream, order) =
            (WatchedStream::private(context)?, CollectiveOrder::new(context, settings.timeout)?);
        let mut mailbox = Mailbox::new(stream.cuda, memory.mailbox, offsets.clone(), settings)?;
        mailbox.difference = Some(memory.difference);
        Ok(place.get_or_init(|| Sequence {
            index,
            agreements: Mutex::new(Agreements::new(mailbox)),
            order,
            history: History::default(),
            memory,
            waiting_blocks: self.layout.waiting_blocks.div_ceil(DUPLICATE_DIVISOR),
            me: self.job.me,
        }))
    }

    /// For code that may join a barrier from a kernel or from C, where other PEs queue one.
    pub fn ignore_barriers(&self) {
        self.joins_barriers.store(true, Ordering::Relaxed);
    }

    pub fn are_barriers_ignored(&self) -> bool {
        self.joins_barriers.load(Ordering::Relaxed)
    }

    /// Those that have been opened.
    #[inline]
    pub fn duplicates(&self) -> impl Iterator<Item = &Sequence> {
        self.duplicates.iter().filter_map(OnceLock::get)
    }

    #[inline]
    pub fn all(&self) -> impl Iterator<Item = &Sequence> {
        std::iter::once(&self.job).chain(self.duplicates())
    }
}
