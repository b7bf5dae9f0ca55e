//! A Python extension that sums PyTorch's and CuPy's tensors across GPUs, and lends them symmetric
//! memory. `all_reduce.py` uses it.

mod group;
mod symmetric;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

#[pymodule]
mod nvshmem_torch {
    #[pymodule_export]
    use crate::{group::Group, group::unique_id, symmetric::Symmetric};
}

fn raise(error: nvshmem::Error) -> PyErr {
    match error {
        nvshmem::Error::InvalidTensor { .. } => PyValueError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}
