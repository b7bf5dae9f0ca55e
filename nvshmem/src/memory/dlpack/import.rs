//! Another library's tensor as a local operand.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use dlpark::DlpackFlags;
use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType};
use nvshmem_device::Number;

use super::loan::{Loan, return_finished};
use super::{Dlpack, data_type};
use crate::error::{Error, Result};
use crate::memory::operand::{Local, Operand, Place};
use crate::pe::Pe;
use crate::runtime::{Runtime, StreamCall};
use crate::token::Token;

/// GPU memory that another library has lent through DLPack. [`Pe::from_dlpack`] makes one.
///
/// `&tensor` is a [`Source`](crate::Source) and `&mut tensor` a [`Destination`](crate::Destination),
/// as for a cudarc slice: in collectives on any machine, and in transfers to PEs that this GPU maps.
/// Unlike a slice it can be captured, and the graph then keeps it. It knows no stream, so a blocking
/// call does not wait for the work that fills it: [wait](crate::Queue::wait) for the queue first.
///
/// It may be dropped while work on it is queued. Its owner gets it back once that work is done: at
/// the next `from_dlpack`, the next drop of any tensor, or `finalize`. Those run the owner's deleter,
/// which may wait for Python's lock; but not during a capture, or under [`Pe::lock`].
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let (q, values) = (pe.on(pe.stream())?, pe.from_slice(&[1.5f32; 6])?);
/// let exported: dlpark::versioned::Dlpack = values.to_dlpack(&[2, 3])?;
/// drop(values); // the tensor keeps the memory
///
/// let mut tensor = pe.from_dlpack::<f32>(exported)?;
/// q.among(pe.world()).all_reduce_in_place(nvshmem::Sum, &mut tensor)?;
/// assert_eq!((tensor.shape(), q.to_vec(&tensor)?), (&[2, 3][..], vec![3.0; 6]));
/// # Ok(()) }).unwrap();
/// ```
pub struct Tensor<T> {
    runtime: &'static Runtime,
    local: Local,
    shape: Box<[usize]>,
    is_read_only: bool,
    /// Gone only while the tensor is dropped.
    loan: Option<Arc<Loan>>,
    element: PhantomData<T>,
}

impl Pe {
    /// Borrows a dense tensor of `T` on this PE's GPU, with no copy. Not collective.
    ///
    /// The queue that uses it must follow the work that fills it. In Python, give the producer
    /// [`Queue::dlpack_stream`](crate::Queue::dlpack_stream).
    ///
    /// # Errors
    /// [`Error::InvalidTensor`] for another device, type or layout; [`Error::WrongContext`] unless
    /// the PE runs in its GPU's primary context. The tensor goes back to its owner.
    pub fn from_dlpack<T: Number>(&self, tensor: impl Dlpack) -> Result<Tensor<T>> {
        let (tensor, call) = (super::sealed::Sealed::unwrap(tensor, Token), "from_dlpack");
        let invalid = |reason| Error::InvalidTensor { call, reason };
        self.runtime.bind(call)?;
        return_finished(self.runtime);
        if !self.context().is_primary() {
            return Err(Error::WrongContext { what: "tensor" });
        }
        let found = tensor.validate().map_err(|error| invalid(error.to_string()))?;
        let (sizes, gpu) = (found.shape(), DLDevice::cuda(self.context().ordinal() as i32));
        let address = (found.data_ptr() as u64).wrapping_add(found.byte_offset());
        if found.device() != gpu {
            let [its, ours] = [found.device(), gpu].map(name_device);
            return Err(invalid(format!("it is on {its}, and this PE on {ours}. Move it there")));
        }
        if found.dtype() != data_type::<T>() {
            let [its, ours] = [found.dtype(), data_type::<T>()].map(name_type);
            return Err(invalid(format!("it holds {its}, and the call takes {ours}. Convert it")));
        }
        let len = found.num_elements();
        if let Some(strides) = found.strides().filter(|it| len > 0 && !is_dense(sizes, it)) {
            return Err(invalid(format!(
                "its shape {sizes:?} has the strides {strides:?}, which are not dense with the last \
                 axis fastest. Make it contiguous"
            )));
        }
        if len > 0 && (found.data_ptr().is_null() || !address.is_multiple_of(size_of::<T>() as u64))
        {
            return Err(invalid(format!("its address {address:#x} is null or unaligned. Copy it")));
        }
        Ok(Tensor {
            runtime: self.runtime,
            local: Local { address, len, place: Place::Device },
            shape: sizes.iter().map(|&size| size as usize).collect(),
            is_read_only: tensor.flags().contains(DlpackFlags::READ_ONLY),
            loan: Some(Loan::new(tensor.into_deleter())),
            element: PhantomData,
        })
    }
}

/// An axis of one element may have any stride, and in PyTorch often has.
fn is_dense(sizes: &[i64], strides: &[i64]) -> bool {
    let mut axes = sizes.iter().zip(strides).rev().filter(|axis| *axis.0 != 1);
    axes.try_fold(1, |step, (size, &stride)| size.checked_mul(step).filter(|_| stride == step))
        .is_some()
}

fn name_device(DLDevice { device_type, device_id }: DLDevice) -> String {
    match device_type {
        DLDeviceType::CUDA => format!("cuda:{device_id}"),
        DLDeviceType::CPU | DLDeviceType::CUDAHOST => "the CPU".into(),
        DLDeviceType(other) => format!("a device of DLPack's type {other}"),
    }
}

fn name_type(DLDataType { code, bits, lanes }: DLDataType) -> String {
    let name = match code {
        DLDataTypeCode::INT => format!("int{bits}"),
        DLDataTypeCode::UINT => format!("uint{bits}"),
        DLDataTypeCode::FLOAT => format!("float{bits}"),
        DLDataTypeCode::BFLOAT => format!("bfloat{bits}"),
        DLDataTypeCode(other) => format!("{bits} bits of DLPack's type {other}"),
    };
    if lanes == 1 { name } else { format!("vectors of {lanes} x {name}") }
}

impl<T> Tensor<T> {
    /// The number of elements along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.local.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T: Pod> Operand<T> for &Tensor<T> {
    fn lend<R>(self, call: &StreamCall<'_>, queue: impl FnOnce(Local) -> Result<R>) -> Result<R> {
        let loan = self.loan.as_ref().expect("the tensor has not been dropped");
        call.admit(self.runtime, loan)?;
        let outcome = queue(self.local);
        loan.note_use(call).and(outcome)
    }
}

impl<T: Pod> Operand<T> for &mut Tensor<T> {
    fn lend<R>(self, call: &StreamCall<'_>, queue: impl FnOnce(Local) -> Result<R>) -> Result<R> {
        if self.is_read_only {
            let reason = "its owner has marked it read-only. Write into a copy".into();
            return Err(Error::InvalidTensor { call: call.name, reason });
        }
        Operand::lend(&*self, call, queue)
    }
}

impl<T> Drop for Tensor<T> {
    fn drop(&mut self) {
        self.loan = None;
        return_finished(self.runtime);
    }
}

impl<T> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor").field("shape", &self.shape).finish_non_exhaustive()
    }
}
