//! Symmetric memory that any library takes with its `from_dlpack`.

use std::sync::{Arc, Mutex};

use dlpark::DlpackFlags;
use dlpark::ffi::DLDevice;
use dlpark::python::ExportRequest;
use nvshmem::{Buffer, Dlpack, Pe, PeId, Queue, Sum};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;

use crate::group::Group;
use crate::raise;

/// One PE's copy of a symmetric array.
#[pyclass(frozen)]
#[derive(Clone)]
pub struct Symmetric {
    buffer: Arc<Buffer<f32>>,
    shape: Vec<usize>,
    owner: PeId,
    /// Where its last collective was queued.
    queue: Arc<Mutex<Queue>>,
}

#[pymethods]
impl Symmetric {
    /// Queues on `stream` the sum of every rank's copy, in place. Beyond 256 KiB that is several
    /// times faster than for other memory.
    fn all_reduce(&self, py: Python<'_>, group: &Group, stream: usize) -> PyResult<()> {
        let (queue, values) = (group.queue(stream)?, &*self.buffer);
        *self.queue.lock().unwrap() = queue.clone();
        py.detach(|| queue.all_reduce(group.pe.world(), Sum, values, values)).map_err(raise)
    }

    /// The copy of another rank.
    fn at(&self, rank: usize) -> Self {
        Self { owner: PeId::new(rank), ..self.clone() }
    }

    /// This rank's values.
    fn tolist(&self, py: Python<'_>) -> PyResult<Vec<f32>> {
        py.detach(|| self.queue().to_vec(&*self.buffer)).map_err(raise)
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        (self.device().device_type.0, self.device().device_id)
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__(
        &self,
        py: Python<'_>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Py<PyAny>> {
        // SAFETY: the protocol has the consumer pass a live stream on this GPU.
        unsafe { self.queue().precede_dlpack_stream(stream) }.map_err(raise)?;
        let (request, flags) =
            (ExportRequest::parse(None, max_version, dl_device, copy)?, DlpackFlags::empty());
        request.export_zero_copy(py, self.device(), flags, || self.export(), || self.export())
    }
}

impl Symmetric {
    pub fn new(pe: &Pe, values: &[f32], shape: Vec<usize>) -> nvshmem::Result<Self> {
        let (buffer, queue) = (pe.from_slice(values)?.into(), pe.on(pe.stream())?);
        Ok(Self { buffer, shape, owner: pe.id(), queue: Arc::new(queue.into()) })
    }

    fn queue(&self) -> Queue {
        self.queue.lock().unwrap().clone()
    }

    fn device(&self) -> DLDevice {
        DLDevice::cuda(self.queue().stream().context().ordinal() as i32)
    }

    fn export<D: Dlpack>(&self) -> PyResult<D> {
        let far = || PyBufferError::new_err(format!("rank {} is across the network", self.owner));
        let view = self.buffer.at(self.owner).peer_view().map_err(raise)?.ok_or_else(far)?;
        view.to_dlpack(&self.shape).map_err(raise)
    }
}
