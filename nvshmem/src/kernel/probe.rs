//! Loads an image on trial, to learn what it holds.
//!
//! cudarc launches only kernels of modules that it has loaded itself, and gives a module's handle
//! only by way of a kernel's name. So the names are found here first.

use std::ffi::{CStr, c_char, c_uint};
use std::ptr::null_mut;

use cudarc::driver::sys::{CUfunction, CUmodule, CUresult};
use cudarc::driver::{CudaContext, CudaFunction, result};

use super::image::{self, Code};
use crate::emulator;
use crate::error::{Error, Result};
use crate::machine::Release;
use crate::runtime::driver::symbol;

/// The size of the library's device state in the oldest supported release.
const SMALLEST_STATE: usize = 776;

/// The GPU's architecture, numbered as in `sm_90`.
pub(super) fn architecture(context: &CudaContext) -> Result<u32> {
    let (major, minor) = context.compute_capability()?;
    Ok((major * 10 + minor) as u32)
}

pub(super) struct Probe(CUmodule);

impl Probe {
    /// The context must be current. Returns too the bytes as the driver wants them.
    pub fn load(context: &CudaContext, image: &[u8]) -> Result<(Self, Vec<u8>)> {
        let code = image::inspect(image)?;
        if emulator::is_loaded() && code.iter().all(|code| matches!(code, Code::Machine(_))) {
            return Err(image::invalid(
                "it holds only machine code, which the emulator cannot run. Build it with \
                 nvshmem-build, with the `emulator` feature of nvshmem on",
            ));
        }
        // The copy is aligned, and its NUL ends any text that the image leaves open.
        let image = [image, &[0]].concat();
        // SAFETY: every part that the headers describe lies within the image.
        let status = match unsafe { result::module::load_data(image.as_ptr().cast()) } {
            Ok(module) => return Ok((Self(module), image)),
            Err(error) => error,
        };

        use CUresult::*;
        let gpu = architecture(context)?;
        let foreign = !emulator::is_loaded() && !code.iter().any(|code| code.runs_on(gpu));
        Err(match status.0 {
            _ if foreign || status.0 == CUDA_ERROR_NO_BINARY_FOR_GPU => {
                Error::ModuleArchitecture { built: code.iter().map(Code::to_string).collect(), gpu }
            }
            CUDA_ERROR_INVALID_IMAGE
            | CUDA_ERROR_INVALID_SOURCE
            | CUDA_ERROR_INVALID_PTX
            | CUDA_ERROR_UNSUPPORTED_PTX_VERSION
            | CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND => {
                image::invalid(format!("the driver refuses it with {:?}", status.0))
            }
            _ => status.into(),
        })
    }

    fn global(&self, name: &'static CStr) -> Result<(u64, usize)> {
        // SAFETY: the module is loaded.
        match unsafe { result::module::get_global(self.0, name.into()) } {
            Err(error) if error.0 == CUresult::CUDA_ERROR_NOT_FOUND => {
                Err(Error::ModuleWithoutState { missing: name.to_string_lossy().into_owned() })
            }
            found => Ok(found?),
        }
    }

    /// The release of NVSHMEM that the image was linked with.
    pub fn release(&self) -> Result<Release> {
        let (address, len) = self.global(c"nvshmemi_device_lib_version_d")?;
        // The library would copy all of it into three `int`s on its stack.
        if len != size_of::<Release>() {
            return Err(image::invalid(format!("its NVSHMEM version has {len} bytes, not 12")));
        }
        let mut release = Release::default();
        // SAFETY: the global is as long as the array.
        unsafe { result::memcpy_dtoh_sync(&mut release, address) }?;
        Ok(release)
    }

    /// The library writes its state into the module without looking at the size.
    pub fn check_state(&self) -> Result<()> {
        match self.global(c"nvshmemi_device_state_d")? {
            (_, SMALLEST_STATE..) => Ok(()),
            (_, len) => Err(image::invalid(format!(
                "its NVSHMEM state has {len} bytes, and the library writes {SMALLEST_STATE} or more"
            ))),
        }
    }

    pub fn kernel_names(&self) -> Result<Vec<String>> {
        type Count = unsafe extern "C" fn(*mut c_uint, CUmodule) -> CUresult;
        type List = unsafe extern "C" fn(*mut CUfunction, c_uint, CUmodule) -> CUresult;
        type Name = unsafe extern "C" fn(*mut *const c_char, CUfunction) -> CUresult;

        // SAFETY: the signatures are cuda.h's, the module is loaded, the list has room for `count`
        // kernels, and a name is a C string that lives as long as its module.
        unsafe {
            let mut count = 0;
            symbol::<Count>(c"cuModuleGetFunctionCount")?(&mut count, self.0).result()?;
            if count == 0 {
                return Ok(Vec::new());
            }
            let mut kernels = vec![null_mut(); count as usize];
            symbol::<List>(c"cuModuleEnumerateFunctions")?(kernels.as_mut_ptr(), count, self.0)
                .result()?;
            let get_name = symbol::<Name>(c"cuFuncGetName")?;
            let name = |kernel| {
                let mut name = std::ptr::null();
                get_name(&mut name, kernel).result()?;
                Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
            };
            kernels.into_iter().map(name).collect()
        }
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // SAFETY: the module is loaded, was never registered, and none of its kernels was launched.
        let _ = unsafe { result::module::unload(self.0) };
    }
}

/// The bytes of each of a kernel's parameters, if the driver tells. The context must be current.
pub(super) fn parameter_sizes(kernel: &CudaFunction) -> Option<Vec<usize>> {
    type Info = unsafe extern "C" fn(CUfunction, usize, *mut usize, *mut usize) -> CUresult;
    // SAFETY: the signature is cuda.h's.
    let info = unsafe { symbol::<Info>(c"cuFuncGetParamInfo") }.ok()?;
    let mut sizes = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the kernel is loaded, and both results are writable.
        match unsafe { info(kernel.cu_function(), sizes.len(), &mut offset, &mut size) } {
            CUresult::CUDA_SUCCESS => sizes.push(size),
            // Only recent drivers have a call for the count.
            CUresult::CUDA_ERROR_INVALID_VALUE => return Some(sizes),
            _ => return None,
        }
    }
}
