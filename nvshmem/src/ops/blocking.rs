//! Blocking puts and gets.
//!
//! They run on private streams rather than through the library's blocking calls, which would hold
//! its lock while they wait, and exit on some transports.

use bytemuck::Pod;
use nvshmem_device::Update;
use nvshmem_sys as sys;

use super::signal::SignalUpdate;
use super::transfer::{TransferOptions, check_len};
use super::{Strides, issue};
use crate::emulator::Announced;
use crate::error::Result;
use crate::memory::operand::Operand;
use crate::memory::{BlockingDestination, BlockingSource, Destination, Remote, Signal, Source};
use crate::pe::Pe;
use crate::runtime::{StreamCall, Watch};

#[cfg(doc)]
use crate::{Error, Queue};

#[cfg_attr(doc, nvshmem_macros::c_names)]
impl Pe {
    /// The blocking form of [`Queue::put`], which also takes host memory.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let (inbox, mut received) = (pe.zeros::<u8>(5)?, [0; 5]);
    /// pe.put(inbox.at(pe.next()), b"hello")?;
    /// pe.barrier_all()?;
    /// pe.get(&mut received, inbox.at(pe.id()))?;
    /// assert_eq!(&received, b"hello");
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::NoSuchPe`], [`Error::Overlap`]; [`Error::Unregistered`]
    /// for a cudarc slice and a PE across the network.
    #[doc(alias("nvshmem_putmem", "nvshmem_TYPENAME_put", "nvshmem_putSIZE"))]
    #[track_caller]
    pub fn put<T: Pod>(&self, dst: Remote<'_, T>, src: impl BlockingSource<T>) -> Result<()> {
        self.transfer("put", TransferOptions::PUT, dst, src)
    }

    /// The blocking form of [`Queue::get`], which also takes host memory.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::NoSuchPe`], [`Error::Overlap`]; [`Error::Unregistered`]
    /// for a cudarc slice and a PE across the network.
    #[doc(alias("nvshmem_getmem", "nvshmem_TYPENAME_get", "nvshmem_getSIZE"))]
    #[track_caller]
    pub fn get<T: Pod>(&self, dst: impl BlockingDestination<T>, src: Remote<'_, T>) -> Result<()> {
        self.transfer("get", TransferOptions::GET, src, dst)
    }

    /// The blocking form of [`Queue::put_strided`].
    ///
    /// # Errors
    /// [`Error::OutOfBounds`], [`Error::InvalidStride`], [`Error::NoSuchPe`], [`Error::Overlap`];
    /// [`Error::Unregistered`] for a cudarc slice and a PE across the network.
    #[doc(alias("nvshmem_TYPENAME_iput", "nvshmem_iputSIZE"))]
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

    /// The blocking form of [`Queue::get_strided`].
    ///
    /// # Errors
    /// [`Error::OutOfBounds`], [`Error::InvalidStride`], [`Error::NoSuchPe`], [`Error::Overlap`];
    /// [`Error::Unregistered`] for a cudarc slice and a PE across the network.
    #[doc(alias("nvshmem_TYPENAME_iget", "nvshmem_igetSIZE"))]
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

    /// Copies `src`, which may be host memory, to another PE, then updates `signal` there. Whoever sees
    /// the update sees the data.
    ///
    /// # Errors
    /// [`Error::NoSuchPe`], [`Error::LengthMismatch`], [`Error::Overlap`], [`Error::Unregistered`],
    /// [`Error::SignalTooLarge`], [`Error::Unsupported`].
    #[track_caller]
    pub fn put_signal<T: Pod>(
        &self,
        dst: Remote<'_, T>,
        src: impl BlockingSource<T>,
        signal: Signal<'_>,
        update: Update,
    ) -> Result<()> {
        StreamCall::blocking(self.runtime, "put_signal", None, |call| {
            signal.0.owner.admit(call)?;
            let signal =
                Some(SignalUpdate::check(call.runtime, call.name, signal, dst.pe, update)?);
            issue::transfer(call, TransferOptions { signal, ..TransferOptions::PUT }, dst, src)
        })
    }

    /// The value of the one element of `src`.
    ///
    /// # Errors
    /// [`Error::NoSuchPe`]; [`Error::LengthMismatch`] unless the source is one element.
    #[doc(alias = "nvshmem_TYPENAME_g")]
    #[track_caller]
    pub fn get_value<T: Pod>(&self, src: Remote<'_, T>) -> Result<T> {
        check_len("get_value", "source", 1, src.view.len())?;
        let mut value = [T::zeroed()];
        self.transfer("get_value", TransferOptions::GET, src, &mut value)?;
        Ok(value[0])
    }

    /// Completes the non-blocking transfers that this PE has issued, on streams that have already
    /// passed them or through the C library's host calls. This crate's blocking calls need none.
    ///
    /// # Errors
    /// [`Error::NotRunning`].
    #[doc(alias = "nvshmem_quiet")]
    #[track_caller]
    pub fn quiet(&self) -> Result<()> {
        StreamCall::blocking(self.runtime, "quiet", None, |call| {
            let _library = call.library()?;
            let _watch = Watch::on(call.name, "transfers that were issued through the C library");
            // SAFETY: the stream is live and belongs to the library's context.
            unsafe {
                sys::nvshmem_quiet();
                sys::nvshmemx_quiet_on_stream(call.stream.raw());
            }
            Ok(())
        })
    }

    /// Orders the puts that this PE has issued through the C library's host calls before its later
    /// ones. This crate's blocking calls need none.
    ///
    /// # Errors
    /// [`Error::NotRunning`].
    #[doc(alias = "nvshmem_fence")]
    #[track_caller]
    pub fn fence(&self) -> Result<()> {
        let _announced = Announced::call("fence");
        self.runtime.bind("fence")?;
        let _library = self.runtime.library("fence")?;
        let _watch = Watch::on("fence", "transfers that were issued through the C library");
        // SAFETY: the library is running.
        unsafe { sys::nvshmem_fence() };
        Ok(())
    }

    /// There is no time limit, because the borrow of `local` must outlast the copy.
    #[inline]
    #[track_caller]
    fn transfer<T: Pod>(
        &self,
        name: &'static str,
        options: TransferOptions,
        remote: Remote<'_, T>,
        local: impl Operand<T>,
    ) -> Result<()> {
        StreamCall::blocking(self.runtime, name, None, |call| {
            issue::transfer(call, options, remote, local)
        })
    }
}
