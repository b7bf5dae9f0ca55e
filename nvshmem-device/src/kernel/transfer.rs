//! Puts and gets, and their ordering.

use bytemuck::Pod;

use super::agreement::Call;
use super::atomic::admit_update;
use super::check::{check, check_len};
use super::memory::{from_words, into_words, pack, unpack};
use super::{Group, Remote, shims};
use crate::{Scope, SignalSpan, Span, Strides, Thread, Update};

macro_rules! transfers {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),+) => $call:ident, $shim:ident(
        $dst:expr, $src:expr, $remote:ident $(, $signals:ident[$index:ident] = $update:ident)?
    );)*) => {$(
        $(#[$doc])*
        #[cfg_attr(debug_assertions, inline(never))]
        #[track_caller]
        pub fn $name<T: Pod>(self, $($argument: $type),+) {
            check_len($src.len(), $dst.len());
            let (dst, src, bytes, pe) = ($dst.start(), $src.start(), $dst.bytes(), $remote.pe);
            $(
                let ($signals, $update) = {
                    admit_update($update, pe);
                    ($signals.words().address($index), $update.as_raw())
                };
            )?
            self.agree(Call::$call, pe.as_raw(), [
                dst as u64, src as u64, bytes as u64 $(, $signals as u64, $update.0 as u64, $update.1)?
            ]);
            // SAFETY: both spans are live and equally long, `at` checked the PE, `address` checked
            // the signal, and the whole group makes this call.
            unsafe {
                shims::$shim::<S>(dst, src, bytes, pe.as_raw() $(, $signals.cast(), $update.0, $update.1)?)
            }
        }
    )*};
}

/// Transfers. Both sides have the same type and, unless strided, the same length:
///
/// ```compile_fail,E0308
/// # use nvshmem_device::{Span, kernel::{Group, next_pe}};
/// fn send(inbox: Span<f32>, mine: Span<i32>) {
///     Group::thread().put(inbox.at(next_pe()), mine);
/// }
/// ```
///
#[doc = example!("transfers")]
impl<S: Scope> Group<S> {
    transfers! {
        /// Copies `src` to another PE. On return `src` may be reused; [`fence`](Group::fence),
        /// [`quiet`](Group::quiet) or a barrier delivers the data.
        #[doc(alias = "nvshmem_putmem", alias = "nvshmemx_putmem_block")]
        fn put(dst: Remote<T>, src: Span<T>) => Put, put(dst.span, src, dst);

        /// Starts a put. `src` is read until [`quiet`](Group::quiet) or a barrier.
        fn put_nbi(dst: Remote<T>, src: Span<T>) => PutNbi, put_nbi(dst.span, src, dst);

        /// Copies from another PE. On return `dst` holds the data.
        #[doc(alias = "nvshmem_getmem", alias = "nvshmemx_getmem_block")]
        fn get(dst: Span<T>, src: Remote<T>) => Get, get(dst, src.span, src);

        /// Starts a get. `dst` holds the data after [`quiet`](Group::quiet) or a barrier.
        fn get_nbi(dst: Span<T>, src: Remote<T>) => GetNbi, get_nbi(dst, src.span, src);

        /// A put, after whose delivery signal `index` changes on the same PE.
        #[doc(alias = "nvshmem_putmem_signal", alias = "nvshmemx_putmem_signal_block")]
        fn put_signal(
            dst: Remote<T>, src: Span<T>, signals: SignalSpan, index: usize, update: Update
        ) => PutSignal, put_signal(dst.span, src, dst, signals[index] = update);

        /// Starts a [`put_signal`](Self::put_signal). `src` is read until
        /// [`quiet`](Group::quiet) or a barrier.
        fn put_signal_nbi(
            dst: Remote<T>, src: Span<T>, signals: SignalSpan, index: usize, update: Update
        ) => PutSignalNbi, put_signal_nbi(dst.span, src, dst, signals[index] = update);
    }

    /// A [`put`](Self::put) of the rows that `strides` picks.
    #[doc(alias = "nvshmem_iput")]
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn put_strided<T: Pod>(self, dst: Remote<T>, src: Span<T>, strides: Strides) {
        self.sync_threads();
        for (to, from) in self.share(strides) {
            Group::thread().put_value(dst, to, src.load(from));
        }
        self.sync_threads();
    }

    /// A [`get`](Self::get) of the rows that `strides` picks.
    #[doc(alias = "nvshmem_iget")]
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn get_strided<T: Pod>(self, dst: Span<T>, src: Remote<T>, strides: Strides) {
        self.sync_threads();
        for (to, from) in self.share(strides) {
            dst.store(to, Group::thread().get_value(src, from));
        }
        self.sync_threads();
    }

    /// Waits until the sources of the group's earlier puts may be reused. It delivers nothing, and
    /// needs NVSHMEM 3.7.
    #[doc(alias = "nvshmemx_flush")]
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn flush(self) {
        const { assert!(shims::sdk_has(7), "`flush` needs NVSHMEM 3.7 or later") };
        self.agree(Call::Flush, 0, []);
        // SAFETY: the whole group makes this call.
        unsafe { shims::flush::<S>() }
    }

    /// One [`fence`](Group::fence) for all the group's threads.
    #[doc(alias = "nvshmemx_fence_block")]
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn fence_group(self) {
        self.once(|| Group::thread().fence());
    }

    /// One [`quiet`](Group::quiet) for all the group's threads.
    #[doc(alias = "nvshmemx_quiet_block")]
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn quiet_group(self) {
        self.once(|| Group::thread().quiet());
    }

    #[inline(always)]
    fn once(self, call: impl FnOnce()) {
        self.sync_threads();
        if self.rank() == 0 {
            call();
        }
        self.sync_threads();
    }

    /// The calling thread's share of the elements, as indices in the destination and the source.
    #[inline(always)]
    #[track_caller]
    fn share(self, strides: Strides) -> impl Iterator<Item = (usize, usize)> {
        let [rows, width, dst_stride, src_stride] = strides.parts();
        let least = dst_stride.min(src_stride);
        check!(least >= width, "a stride of %lu is less than a row of %lu", least, width);
        (self.rank()..rows.saturating_mul(width)).step_by(self.size().max(1)).map(move |i| {
            let at = |stride: usize| (i / width).saturating_mul(stride).saturating_add(i % width);
            (at(dst_stride), at(src_stride))
        })
    }
}

/// Single values and ordering.
impl Group<Thread> {
    /// Writes one element on another PE. [`fence`](Self::fence), [`quiet`](Self::quiet) or a barrier
    /// delivers it.
    #[doc(alias = "nvshmem_p")]
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn put_value<T: Pod>(self, dst: Remote<T>, index: usize, value: T) {
        let (address, pe) = (dst.span.address(index), dst.pe.as_raw());
        into_words(value, align_of::<T>().min(8), |offset, bytes, word| {
            let [word] = unpack(word);
            // SAFETY: the word is an aligned part of a live element, and `at` checked the PE.
            unsafe { shims::put_word(address.wrapping_add(offset), word, bytes as u32, pe) }
        });
    }

    /// Reads one element on another PE.
    #[doc(alias = "nvshmem_g")]
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn get_value<T: Pod>(self, src: Remote<T>, index: usize) -> T {
        let (address, pe) = (src.span.address(index), src.pe.as_raw());
        from_words(align_of::<T>().min(8), |offset, bytes| {
            // SAFETY: the word is an aligned part of a live element, and `at` checked the PE.
            pack(&[unsafe { shims::get_word(address.wrapping_add(offset), bytes as u32, pe) }])
        })
    }

    /// Delivers earlier puts and atomics to each PE before later ones to the same PE.
    #[doc(alias = "nvshmem_fence")]
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn fence(self) {
        // SAFETY: it has no operands.
        unsafe { shims::fence() }
    }

    /// Completes earlier puts, gets and atomics: this thread's, and those of threads that it has
    /// synchronised with since.
    #[doc(alias = "nvshmem_quiet")]
    #[cfg_attr(debug_assertions, inline(never))]
    pub fn quiet(self) {
        // SAFETY: it has no operands.
        unsafe { shims::quiet() }
    }
}
