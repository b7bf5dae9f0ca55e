//! The job, and collectives on other libraries' tensors.

use std::collections::HashMap;
use std::sync::Mutex;

use dlpark::ffi::DLDataType;
use dlpark::python::{ImportedDlpack::Versioned, from_dlpack};
use dlpark::versioned::Dlpack;
use half::{bf16, f16};
use nvshmem::cudarc::driver::CudaContext;
use nvshmem::{Config, Number, Pe, Queue, Sum, UniqueId};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::raise;
use crate::symmetric::Symmetric;

/// The bytes that one rank makes, and sends to all.
#[pyfunction]
pub fn unique_id() -> PyResult<Vec<u8>> {
    Ok(UniqueId::new(&Config::new()).map_err(raise)?.as_bytes().into())
}

/// This process's PE. Calls that block let go of Python's lock.
#[pyclass(frozen)]
pub struct Group {
    pub pe: Pe,
    queues: Mutex<HashMap<usize, Queue>>,
}

#[pymethods]
impl Group {
    /// Starts NVSHMEM. Without an `id`, joins the library that PyTorch has started.
    #[new]
    #[pyo3(signature = (gpu, rank, size, id = None))]
    fn new(
        py: Python<'_>,
        gpu: usize,
        rank: usize,
        size: usize,
        id: Option<&[u8]>,
    ) -> PyResult<Self> {
        let start = || {
            let (context, config) = (CudaContext::new(gpu)?, Config::new());
            match id {
                Some(id) => {
                    nvshmem::init(&context, rank, size, &UniqueId::from_bytes(id)?, &config)
                }
                // SAFETY: PyTorch has started the library in this context, and the script makes no more
                // calls to it through PyTorch until `finalize`.
                None => unsafe { nvshmem::attach(&context, rank, size, &config) },
            }
        };
        Ok(Self { pe: py.detach(start).map_err(raise)?, queues: Mutex::default() })
    }

    /// Queues on `stream` the sum of every rank's `tensor`, in place.
    fn all_reduce(&self, tensor: &Bound<'_, PyAny>, stream: usize) -> PyResult<()> {
        let (py, queue) = (tensor.py(), self.queue(stream)?);
        let options = PyDict::new(py);
        options.set_item("stream", queue.dlpack_stream())?;
        options.set_item("max_version", (1, 0))?;
        let capsule = tensor.call_method("__dlpack__", (), Some(&options))?;
        let Versioned(tensor) = from_dlpack(capsule.as_borrowed(), None, None)? else {
            return Err(PyBufferError::new_err("the tensor's library must support DLPack 1.0"));
        };
        let sum = match tensor.validate().map(|it| it.dtype()) {
            Ok(DLDataType::F16) => Self::sum::<f16>,
            Ok(DLDataType::BF16) => Self::sum::<bf16>,
            _ => Self::sum::<f32>,
        };
        py.detach(|| sum(self, &queue, tensor)).map_err(raise)
    }

    /// Allocates symmetric float32 memory, all of this `value`.
    fn full(&self, py: Python<'_>, shape: Vec<usize>, value: f32) -> PyResult<Symmetric> {
        let values = vec![value; shape.iter().product()];
        py.detach(|| Symmetric::new(&self.pe, &values, shape)).map_err(raise)
    }

    /// Waits for `stream`, and raises what went wrong in its collectives.
    fn wait(&self, py: Python<'_>, stream: usize) -> PyResult<()> {
        let queue = self.queue(stream)?;
        py.detach(|| queue.wait()).map_err(raise)
    }

    fn finalize(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.pe.clone().finalize()).map_err(raise)
    }
}

impl Group {
    pub fn queue(&self, stream: usize) -> PyResult<Queue> {
        let mut queues = self.queues.lock().unwrap();
        if let Some(queue) = queues.get(&stream) {
            return Ok(queue.clone());
        }
        // SAFETY: Python passes PyTorch's streams on this GPU, which live as long as the process.
        let queue = unsafe { self.pe.on_raw(stream as _) }.map_err(raise)?;
        Ok(queues.entry(stream).or_insert(queue).clone())
    }

    fn sum<T: Number>(&self, queue: &Queue, tensor: Dlpack) -> nvshmem::Result<()> {
        let mut values = self.pe.from_dlpack::<T>(tensor)?;
        queue.among(self.pe.world()).all_reduce_in_place(Sum, &mut values)
    }
}
