//! Symmetric memory as a tensor.

use dlpark::ffi::DLDevice;
use dlpark::metadata::Dynamic;
use nvshmem_device::Number;

use super::{Dlpack, data_type};
use crate::error::{Error, Result};
use crate::memory::{Buffer, PeerView, View};
use crate::token::Token;

const CALL: &str = "to_dlpack";

impl<T: Number> View<'_, T> {
    /// These elements as a dense tensor of this `shape`, whose last axis is the fastest. Nothing is
    /// copied, and the allocation lives for as long as the tensor does.
    ///
    /// The consumer's stream must follow the work that fills them: see
    /// [`Queue::precede_dlpack_stream`](crate::Queue::precede_dlpack_stream).
    ///
    /// # Errors
    /// [`Error::InvalidTensor`] unless the shape has as many elements; [`Error::WrongContext`] unless
    /// the PE runs in its GPU's primary context.
    pub fn to_dlpack<D: Dlpack>(self, shape: &[usize]) -> Result<D> {
        let (context, len) = (&self.owner.runtime().context, self.len());
        let invalid = |reason| Error::InvalidTensor { call: CALL, reason };
        if !context.is_primary() {
            return Err(Error::WrongContext { what: "tensor" });
        }
        let sizes: Option<Vec<i64>> = shape.iter().map(|&size| size.try_into().ok()).collect();
        let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        let sizes = sizes.filter(|_| count == Some(len)).ok_or_else(|| {
            invalid(format!(
                "the shape {shape:?} does not hold {len} elements. `slice` takes a part"
            ))
        })?;
        let mut tensor = (Dynamic::compact(sizes).initialize_as(self.owner.clone()))
            .map_err(|error| invalid(error.to_string()))?;
        tensor.set_device(DLDevice::cuda(context.ordinal() as i32)).set_dtype(data_type::<T>());
        if len > 0 {
            tensor.set_data(self.as_raw().cast());
        }
        // SAFETY: it describes exactly the elements of an allocation that it keeps alive.
        Ok(D::wrap(unsafe { tensor.finish() }, Token))
    }
}

impl<T: Number> Buffer<T> {
    /// The elements as a dense tensor of this `shape`, with no copy. The allocation lives for as long
    /// as the tensor does.
    ///
    /// # Errors
    /// [`Error::InvalidTensor`] unless the shape has as many elements; [`Error::WrongContext`].
    pub fn to_dlpack<D: Dlpack>(&self, shape: &[usize]) -> Result<D> {
        self.view().to_dlpack(shape)
    }
}

impl<T: Number> PeerView<'_, T> {
    /// The peer's elements as a dense tensor of this `shape` on this PE's GPU, with no copy. The
    /// allocation lives on every PE for as long as the tensor does.
    ///
    /// # Errors
    /// [`Error::InvalidTensor`] unless the shape has as many elements; [`Error::WrongContext`].
    pub fn to_dlpack<D: Dlpack>(&self, shape: &[usize]) -> Result<D> {
        self.0.to_dlpack(shape)
    }
}
