//! Sets of teams whose collectives form one sequence: the job's, and one for each duplicate.

use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::CudaContext;

use super::agreement::Agreements;
use super::history::{History, Notice};
use super::ledger::GRAIN;
use super::mailbox::Mailbox;
use super::order::CollectiveOrder;
use super::peers::PeerOffsets;
use super::settings::Settings;
use super::watched_stream::WatchedStream;
use crate::error::Result;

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
    /// Symmetric: room for a `Notice`.
    pub notice: u64,
    /// Symmetric: the state of the direct collectives.
    pub direct: u64,
}

/// The size of one sequence's symmetric memory: its notice, its direct state, then its mailbox.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SequenceLayout {
    pub direct_bytes: usize,
    pub pes: usize,
}

impl SequenceLayout {
    const NOTICE_BYTES: usize = size_of::<Notice>().next_multiple_of(GRAIN);

    fn mailbox_offset(self) -> usize {
        Self::NOTICE_BYTES + self.direct_bytes.next_multiple_of(GRAIN)
    }

    fn stride(self) -> usize {
        self.mailbox_offset() + Mailbox::bytes(self.pes).next_multiple_of(GRAIN)
    }

    /// What all sequences take. The job's has its mailbox elsewhere, since start-up needs that first.
    pub fn bytes(self) -> usize {
        (1 + DUPLICATES) * self.stride()
    }
}

#[derive(Debug)]
pub(crate) struct Sequences {
    pub job: Sequence,
    duplicates: [OnceLock<Sequence>; DUPLICATES],
    layout: SequenceLayout,
}

fn sequence(index: usize, memory: u64, agreements: Agreements, order: CollectiveOrder) -> Sequence {
    let (agreements, history) = (Mutex::new(agreements), History::default());
    let direct = memory + SequenceLayout::NOTICE_BYTES as u64;
    Sequence { index, agreements, order, history, notice: memory, direct }
}

impl Sequences {
    /// `memory` is as much symmetric memory as `layout` needs, zeroed on every PE.
    pub fn new(
        memory: u64,
        layout: SequenceLayout,
        agreements: Agreements,
        order: CollectiveOrder,
    ) -> Self {
        Self { job: sequence(0, memory, agreements, order), duplicates: Default::default(), layout }
    }

    /// The sequence of a duplicate, which is set up when it is first asked for.
    pub fn open(
        &self,
        index: usize,
        context: &Arc<CudaContext>,
        offsets: &PeerOffsets,
        settings: &Settings,
    ) -> Result<&Sequence> {
        let place = &self.duplicates[index - 1];
        if let Some(sequence) = place.get() {
            return Ok(sequence);
        }
        let memory = self.job.notice + (index * self.layout.stride()) as u64;
        let (stream, order) =
            (WatchedStream::private(context)?, CollectiveOrder::new(context, settings.timeout)?);
        let slots = memory + self.layout.mailbox_offset() as u64;
        let mailbox = Mailbox::new(stream.cuda, slots, offsets.clone(), settings)?;
        Ok(place.get_or_init(|| sequence(index, memory, Agreements::new(mailbox), order)))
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
