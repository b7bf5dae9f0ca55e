//! Puts and gets on a stream.

use bytemuck::Pod;
use nvshmem_device::Update;

use super::signal::SignalUpdate;
use super::transfer::TransferOptions;
use super::{Issuer, Queue, Strides, issue};
use crate::error::Result;
use crate::memory::operand::Operand;
use crate::memory::{Destination, Remote, Resident, Signal, Source};

#[cfg(doc)]
use crate::error::Error;

#[cfg_attr(doc, nvshmem_macros::c_names)]
impl<I: Issuer> Queue<I> {
    /// Copies `src` into `dst` on another PE, or this one. Complete there once the stream passes it.
    ///
    /// The other PE is not told: follow it with a barrier, or use [`put_signal`](Self::put_signal).
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::NoSuchPe`], [`Error::Overlap`]; for a cudarc slice,
    /// [`Error::Unregistered`], [`Error::WrongContext`] and [`Error::NotCapturable`].
    #[doc(alias(
        "nvshmemx_putmem_on_stream",
        "nvshmemx_TYPENAME_put_on_stream",
        "nvshmemx_putSIZE_on_stream"
    ))]
    #[inline]
    #[track_caller]
    pub fn put<T: Pod>(&self, dst: Remote<'_, T>, src: impl Source<T>) -> Result<()> {
        self.transfer("put", TransferOptions::PUT, dst, src)
    }

    /// Copies `src` on another PE, or this one, into `dst`. Complete once the stream passes it.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let (q, mine) = (pe.on(pe.stream())?, pe.from_slice(&[pe.id().index(); 2])?);
    /// let copy = pe.zeros::<usize>(2)?;
    /// q.get(&copy, mine.at(pe.next()))?;
    /// assert_eq!(q.to_vec(&copy)?, [pe.next().index(); 2]);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::NoSuchPe`], [`Error::Overlap`]; for a cudarc slice,
    /// [`Error::Unregistered`], [`Error::WrongContext`] and [`Error::NotCapturable`].
    #[doc(alias(
        "nvshmemx_getmem_on_stream",
        "nvshmemx_TYPENAME_get_on_stream",
        "nvshmemx_getSIZE_on_stream"
    ))]
    #[doc(alias = "nvshmemx_TYPENAME_g_on_stream")]
    #[inline]
    #[track_caller]
    pub fn get<T: Pod>(&self, dst: impl Destination<T>, src: Remote<'_, T>) -> Result<()> {
        self.transfer("get", TransferOptions::GET, src, dst)
    }

    /// Starts a [`put`](Self::put) that the stream need not wait for. Complete, and `src` free to
    /// change, after a later [`quiet`](Self::quiet), [`completion`](Self::completion) or barrier.
    ///
    /// Both operands may be dropped at once. To a PE that this GPU maps, it is a plain put.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(3).emulate_without_gpu(true).run(|pe| {
    /// let (q, me) = (pe.on(pe.stream())?, pe.id().index());
    /// let (all, mine) = (pe.zeros::<usize>(pe.size())?, pe.from_slice(&[10 * me])?);
    /// for &peer in pe.world().members() {
    ///     q.put_nbi(all.element(me)?.at(peer), &mine)?;
    /// }
    /// q.barrier_all()?;
    /// assert_eq!(q.to_vec(&all)?, [0, 10, 20]); // on 3 PEs
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::NoSuchPe`], [`Error::Overlap`].
    #[doc(alias("nvshmemx_putmem_nbi_on_stream", "nvshmemx_TYPENAME_put_nbi_on_stream"))]
    #[doc(alias(
        "nvshmemx_putSIZE_nbi_on_stream",
        "nvshmem_putmem_nbi",
        "nvshmem_TYPENAME_put_nbi",
        "nvshmem_putSIZE_nbi"
    ))]
    #[inline]
    #[track_caller]
    pub fn put_nbi<T: Pod>(&self, dst: Remote<'_, T>, src: impl Resident<T>) -> Result<()> {
        self.transfer(
            "put_nbi",
            TransferOptions { complete: false, ..TransferOptions::PUT },
            dst,
            src,
        )
    }

    /// Starts a [`get`](Self::get) that the stream need not wait for, and which completes like
    /// [`put_nbi`](Self::put_nbi).
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::NoSuchPe`], [`Error::Overlap`].
    #[doc(alias("nvshmemx_getmem_nbi_on_stream", "nvshmemx_TYPENAME_get_nbi_on_stream"))]
    #[doc(alias(
        "nvshmemx_getSIZE_nbi_on_stream",
        "nvshmem_getmem_nbi",
        "nvshmem_TYPENAME_get_nbi",
        "nvshmem_getSIZE_nbi"
    ))]
    #[inline]
    #[track_caller]
    pub fn get_nbi<T: Pod>(&self, dst: impl Resident<T>, src: Remote<'_, T>) -> Result<()> {
        self.transfer(
            "get_nbi",
            TransferOptions { complete: false, ..TransferOptions::GET },
            src,
            dst,
        )
    }

    /// A [`put`](Self::put) of the rows that `strides` selects, from the start of each operand.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let (q, column) = (pe.on(pe.stream())?, pe.zeros::<i32>(2)?);
    /// let grid = pe.from_slice(&[1, 2, 3, 4, 5, 6])?; // 2 rows of 3
    /// q.put_strided(column.at(pe.next()), grid.slice(1..)?, nvshmem::Strides::rows(2).src_stride(3))?;
    /// q.barrier_all()?;
    /// assert_eq!(q.to_vec(&column)?, [2, 5]);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::OutOfBounds`], [`Error::InvalidStride`], [`Error::NoSuchPe`], [`Error::Overlap`];
    /// [`Error::Unregistered`] for a cudarc slice and a PE across the network.
    #[doc(alias("nvshmemx_TYPENAME_iput_on_stream", "nvshmemx_iputSIZE_on_stream"))]
    #[track_caller]
    pub fn put_strided<T: Pod>(
        &self,
        dst: Remote<'_, T>,
        src: impl Source<T>,
        strides: Strides,
    ) -> Result<()> {
        self.transfer(
            "put_strided",
            TransferOptions { strides: Some(strides), ..TransferOptions::PUT },
            dst,
            src,
        )
    }

    /// A [`get`](Self::get) of the rows that `strides` selects, from the start of each operand.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`], [`Error::InvalidStride`], [`Error::NoSuchPe`], [`Error::Overlap`];
    /// [`Error::Unregistered`] for a cudarc slice and a PE across the network.
    #[doc(alias("nvshmemx_TYPENAME_iget_on_stream", "nvshmemx_igetSIZE_on_stream"))]
    #[track_caller]
    pub fn get_strided<T: Pod>(
        &self,
        dst: impl Destination<T>,
        src: Remote<'_, T>,
        strides: Strides,
    ) -> Result<()> {
        self.transfer(
            "get_strided",
            TransferOptions { strides: Some(strides), ..TransferOptions::GET },
            src,
            dst,
        )
    }

    /// A [`put`](Self::put) that then updates `signal` on the same PE. Whoever sees the update sees
    /// the data.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// use nvshmem::{Compare, Update};
    ///
    /// let (q, arrived) = (pe.on(pe.stream())?, pe.signals(1)?);
    /// let (inbox, mine) = (pe.zeros::<usize>(8)?, pe.from_slice(&[pe.id().index(); 8])?);
    /// q.put_signal(inbox.at(pe.next()), &mine, arrived.get(0)?, Update::Set(1))?;
    /// q.wait_signal(arrived.get(0)?, Compare::Eq, 1)?;
    /// assert_eq!(q.to_vec(&inbox)?, [pe.previous().index(); 8]);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::SignalTooLarge`], [`Error::Unsupported`], [`Error::LengthMismatch`],
    /// [`Error::NoSuchPe`], [`Error::Overlap`]; for a cudarc slice, [`Error::Unregistered`],
    /// [`Error::WrongContext`] and [`Error::NotCapturable`].
    #[doc(alias("nvshmemx_putmem_signal_on_stream", "nvshmemx_TYPENAME_put_signal_on_stream"))]
    #[doc(alias = "nvshmemx_putSIZE_signal_on_stream")]
    #[inline]
    #[track_caller]
    pub fn put_signal<T: Pod>(
        &self,
        dst: Remote<'_, T>,
        src: impl Source<T>,
        signal: Signal<'_>,
        update: Update,
    ) -> Result<()> {
        self.transfer_signal("put_signal", true, dst, src, (signal, update))
    }

    /// A [`put_signal`](Self::put_signal) that completes like [`put_nbi`](Self::put_nbi).
    ///
    /// # Errors
    /// [`Error::SignalTooLarge`], [`Error::Unsupported`], [`Error::LengthMismatch`],
    /// [`Error::NoSuchPe`], [`Error::Overlap`].
    #[doc(alias(
        "nvshmemx_putmem_signal_nbi_on_stream",
        "nvshmemx_TYPENAME_put_signal_nbi_on_stream"
    ))]
    #[doc(alias = "nvshmemx_putSIZE_signal_nbi_on_stream")]
    #[inline]
    #[track_caller]
    pub fn put_signal_nbi<T: Pod>(
        &self,
        dst: Remote<'_, T>,
        src: impl Resident<T>,
        signal: Signal<'_>,
        update: Update,
    ) -> Result<()> {
        self.transfer_signal("put_signal_nbi", false, dst, src, (signal, update))
    }

    #[inline]
    #[track_caller]
    fn transfer<T: Pod>(
        &self,
        name: &'static str,
        options: TransferOptions,
        remote: Remote<'_, T>,
        local: impl Operand<T>,
    ) -> Result<()> {
        let options = TransferOptions { scope: Self::SCOPE, ..options };
        issue::transfer(&self.call(name)?, options, remote, local)
    }

    #[inline]
    #[track_caller]
    fn transfer_signal<T: Pod>(
        &self,
        name: &'static str,
        complete: bool,
        dst: Remote<'_, T>,
        src: impl Operand<T>,
        (signal, update): (Signal<'_>, Update),
    ) -> Result<()> {
        let call = self.call(name)?;
        signal.0.owner.admit(&call)?;
        let signal = Some(SignalUpdate::check(call.runtime, name, signal, dst.pe, update)?);
        let options =
            TransferOptions { complete, signal, scope: Self::SCOPE, ..TransferOptions::PUT };
        issue::transfer(&call, options, dst, src)
    }
}
