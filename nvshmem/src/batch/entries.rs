//! Checks transfers, and cuts them into the pieces of a batch.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use nvshmem_device::{PeId, Update};

use crate::error::{Error, Result};
use crate::machine::path;
use crate::memory::operand::Local;
use crate::memory::{Allocation, Remote, Resident, Signal};
use crate::ops::Strides;
use crate::ops::signal::SignalUpdate;
use crate::ops::transfer::{Direction, Transfer, TransferOptions};
use crate::pe::Pe;
use crate::runtime::Runtime;
use crate::runtime::profile::Flows;
use crate::shim::abi::{Piece, PieceKind};

#[cfg(doc)]
use crate::Queue;

/// Puts and gets of any lengths, peers and element types, to be run as one kernel, and the signals
/// that follow them. [`Pe::batch`] starts one.
///
/// Each is checked as it is added, and the batch keeps its memory alive. The transfers run in no
/// particular order, so none should write what another reads or writes. Run it once with
/// [`Queue::run_once`], or [`prepare`](Self::prepare) it to run many times.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let (q, mut batch) = (pe.on(pe.stream())?, pe.batch());
/// let (reversed, values) = (pe.zeros::<i32>(3)?, pe.from_slice(&[1, 2, 3])?);
/// for i in 0..3 {
///     batch.get(reversed.element(2 - i)?, values.element(i)?.at(pe.next()))?;
/// }
/// q.run_once(&batch)?;
/// assert_eq!(q.to_vec(&reversed)?, [3, 2, 1]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Batch {
    pub(super) runtime: &'static Runtime,
    pub(super) transfers: Vec<Piece>,
    pub(super) signals: Vec<Piece>,
    /// Whether a transport carries some transfer, and whether some signal.
    pub(super) networked: bool,
    pub(super) posts_signals: bool,
    pub(super) owners: HashMap<usize, Arc<Allocation>>,
    /// Kept only for a profiler.
    pub(super) flows: Flows,
    /// The keys of the last remote and local owners, which spare most look-ups.
    recent: [usize; 2],
}

impl Pe {
    /// An empty batch.
    pub fn batch(&self) -> Batch {
        let (transfers, signals, owners, flows) = Default::default();
        Batch {
            runtime: self.runtime,
            transfers,
            signals,
            networked: false,
            posts_signals: false,
            owners,
            flows,
            recent: [0; 2],
        }
    }
}

/// The bytes that one warp moves. Small pieces spread a short transfer over the GPU; large ones keep
/// the table of a long transfer, and the messages of a networked one, few.
const PIECE_BYTES: [usize; 2] = [4 << 10, 32 << 10];
const MAX_PIECES: usize = u32::MAX as usize;

impl Batch {
    /// Adds a [`Queue::put`].
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::NoSuchPe`], [`Error::Overlap`]. The batch is unchanged.
    #[inline]
    pub fn put<T: Pod>(&mut self, dst: Remote<'_, T>, src: impl Resident<T>) -> Result<&mut Self> {
        self.add("Batch::put", TransferOptions::PUT, dst, src)
    }

    /// Adds a [`Queue::get`].
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::NoSuchPe`], [`Error::Overlap`]; the batch is then
    /// unchanged.
    #[inline]
    pub fn get<T: Pod>(&mut self, dst: impl Resident<T>, src: Remote<'_, T>) -> Result<&mut Self> {
        self.add("Batch::get", TransferOptions::GET, src, dst)
    }

    /// Adds a [`Queue::put_strided`].
    ///
    /// # Errors
    /// [`Error::OutOfBounds`], [`Error::InvalidStride`], [`Error::NoSuchPe`], [`Error::Overlap`];
    /// the batch is then unchanged.
    pub fn put_strided<T: Pod>(
        &mut self,
        dst: Remote<'_, T>,
        src: impl Resident<T>,
        strides: Strides,
    ) -> Result<&mut Self> {
        self.add(
            "Batch::put_strided",
            TransferOptions { strides: Some(strides), ..TransferOptions::PUT },
            dst,
            src,
        )
    }

    /// Adds a [`Queue::get_strided`].
    ///
    /// # Errors
    /// [`Error::OutOfBounds`], [`Error::InvalidStride`], [`Error::NoSuchPe`], [`Error::Overlap`];
    /// the batch is then unchanged.
    pub fn get_strided<T: Pod>(
        &mut self,
        dst: impl Resident<T>,
        src: Remote<'_, T>,
        strides: Strides,
    ) -> Result<&mut Self> {
        self.add(
            "Batch::get_strided",
            TransferOptions { strides: Some(strides), ..TransferOptions::GET },
            src,
            dst,
        )
    }

    /// Adds an update of `signal` on `pe`, made when all the batch's transfers are complete. Updates
    /// on one PE arrive in the order in which they were added.
    ///
    /// # Errors
    /// [`Error::NoSuchPe`], [`Error::SignalTooLarge`], [`Error::Unsupported`]. The batch is unchanged.
    pub fn signal(&mut self, signal: Signal<'_>, pe: PeId, update: Update) -> Result<&mut Self> {
        self.runtime.check_job("Batch::signal", signal.0.owner.runtime())?;
        let update = SignalUpdate::check(self.runtime, "Batch::signal", signal, pe, update)?;
        self.reserve(1)?;
        self.posts_signals |= path::posts_signal(&self.runtime.machine, update.mapped, update.add);
        let kind = if update.add { PieceKind::SignalAdd } else { PieceKind::SignalSet };
        self.signals.push(Piece {
            dst: update.address,
            src: update.value,
            pe: pe.as_raw(),
            bytes: 0,
            kind,
        });
        self.keep(0, signal.0.owner);
        Ok(self)
    }

    /// Whether running the batch would do nothing.
    pub fn is_empty(&self) -> bool {
        self.transfers.is_empty() && self.signals.is_empty()
    }

    /// Removes everything, and keeps the host memory for the next use.
    pub fn clear(&mut self) {
        self.transfers.clear();
        self.signals.clear();
        self.owners.clear();
        self.flows.0.clear();
        (self.networked, self.posts_signals, self.recent) = (false, false, [0; 2]);
    }

    #[inline]
    fn add<T: Pod>(
        &mut self,
        call: &'static str,
        options: TransferOptions,
        remote: Remote<'_, T>,
        local: impl Resident<T>,
    ) -> Result<&mut Self> {
        let (owner, span) = local.parts(crate::token::Token);
        self.runtime.check_job(call, remote.view.owner.runtime())?;
        self.runtime.check_job(call, owner.runtime())?;
        self.cut(&Transfer::check(self.runtime, call, options, remote, Local::resident(span))?)?;
        self.keep(0, remote.view.owner);
        self.keep(1, owner);
        Ok(self)
    }

    #[inline]
    fn cut(&mut self, transfer: &Transfer) -> Result<()> {
        let (kind, (dst, src)) = match (transfer.mapped(), transfer.direction) {
            (Some(addresses), _) => (PieceKind::Copy, addresses),
            (None, Direction::Put) => (PieceKind::Put, (transfer.dst, transfer.src)),
            (None, Direction::Get) => (PieceKind::Get, (transfer.dst, transfer.src)),
        };
        let (shape, pe) = (transfer.shape, transfer.pe.as_raw());
        let most = PIECE_BYTES[usize::from(kind != PieceKind::Copy || shape.row_bytes > 4 << 20)];
        self.reserve(shape.rows * (1 + shape.row_bytes / PIECE_BYTES[0]))?;
        if self.runtime.profiler.is_on() {
            self.flows.extend([transfer.flow(self.runtime.id())]);
        }
        self.networked |= kind != PieceKind::Copy;
        for row in 0..shape.rows {
            let (dst, src) =
                (dst + (row * shape.dst_pitch) as u64, src + (row * shape.src_pitch) as u64);
            let mut done = 0;
            while done < shape.row_bytes {
                let bytes = most.min(shape.row_bytes - done);
                self.transfers.push(Piece {
                    dst: dst + done as u64,
                    src: src + done as u64,
                    pe,
                    bytes: bytes as u16,
                    kind,
                });
                done += bytes;
            }
        }
        Ok(())
    }

    /// Refuses more pieces than the kernel can count.
    #[inline]
    fn reserve(&self, more: usize) -> Result<()> {
        match self.transfers.len() + self.signals.len() + more {
            ..=MAX_PIECES => Ok(()),
            len => Err(Error::TooLarge { len, size: size_of::<Piece>() }),
        }
    }

    #[inline]
    fn keep(&mut self, side: usize, owner: &Arc<Allocation>) {
        let key = Arc::as_ptr(owner) as usize;
        if std::mem::replace(&mut self.recent[side], key) != key {
            self.owners.entry(key).or_insert_with(|| owner.clone());
        }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes: usize = self.transfers.iter().map(|piece| usize::from(piece.bytes)).sum();
        f.debug_struct("Batch")
            .field("bytes", &bytes)
            .field("signals", &self.signals.len())
            .finish()
    }
}
