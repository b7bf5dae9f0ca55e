//! Memory that goes to PyTorch, CuPy and their kin, or comes from them, with no copy.

mod export;
mod import;
mod loan;

use dlpark::ffi::{DLDataType, DLDataTypeCode, DLManagedTensor, DLManagedTensorVersioned};
use dlpark::{Managed, ManagedTensorBase};
use nvshmem_device::Number;

pub use self::import::Tensor;
pub(crate) use self::loan::return_finished;
use crate::shim::abi::Element;
use crate::token::Token;

mod sealed {
    use super::{Managed, ManagedTensorBase, Token};

    pub trait Sealed {
        type Header: ManagedTensorBase;

        fn wrap(tensor: Managed<Self::Header>, _: Token) -> Self;
        fn unwrap(tensor: Self, _: Token) -> Managed<Self::Header>;
    }
}

/// A DLPack tensor: `versioned::Dlpack` or `legacy::Dlpack` of the `dlpark` crate, release 0.10. With
/// its `pyo3` feature, that crate carries them to and from Python.
pub trait Dlpack: sealed::Sealed {}

macro_rules! headers {
    ($($header:ty),*) => {$(
        impl Dlpack for Managed<$header> {}
        impl sealed::Sealed for Managed<$header> {
            type Header = $header;

            fn wrap(tensor: Self, _: Token) -> Self {
                tensor
            }

            fn unwrap(tensor: Self, _: Token) -> Self {
                tensor
            }
        }
    )*};
}

headers!(DLManagedTensor, DLManagedTensorVersioned);

fn data_type<T: Number>() -> DLDataType {
    use Element::*;
    let code = match Element::of::<T>() {
        I8 | I16 | I32 | I64 => DLDataTypeCode::INT,
        U8 | U16 | U32 | U64 => DLDataTypeCode::UINT,
        F16 | F32 | F64 => DLDataTypeCode::FLOAT,
        Bf16 => DLDataTypeCode::BFLOAT,
    };
    DLDataType::scalar(code, 8 * size_of::<T>() as u8)
}
