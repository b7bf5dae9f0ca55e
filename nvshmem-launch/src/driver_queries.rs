//! What observing the topology asks of the driver, in the current context.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use bytemuck::Pod;

use crate::{Driver, Result};

impl Driver {
    /// The address of a module's global variable.
    ///
    /// # Safety
    /// The module is loaded.
    pub(crate) unsafe fn global(self, module: *mut c_void, name: &CStr) -> Result<u64> {
        type Get = unsafe extern "C" fn(*mut u64, *mut usize, *mut c_void, *const c_char) -> c_int;
        let mut address = 0;
        // SAFETY: that is the function's signature, and the size may be null.
        unsafe {
            self.call("cuModuleGetGlobal_v2", |f: Get| {
                f(&raw mut address, null_mut(), module, name.as_ptr())
            })
        }?;
        Ok(address)
    }

    /// Copies a value from the GPU.
    ///
    /// # Safety
    /// There is one at the address.
    pub(crate) unsafe fn read<T: Pod>(self, address: u64) -> Result<T> {
        type Read<T> = unsafe extern "C" fn(*mut T, u64, usize) -> c_int;
        let mut value = T::zeroed();
        // SAFETY: that is the function's signature, and it returns when the copy is done.
        unsafe {
            self.call("cuMemcpyDtoH_v2", |f: Read<T>| f(&raw mut value, address, size_of::<T>()))
        }?;
        Ok(value)
    }

    /// Whether the address was mapped by `cuMemMap`, as a heap that can grow is.
    pub(crate) fn is_virtual_memory(self, address: u64) -> bool {
        type Retain = unsafe extern "C" fn(*mut u64, u64) -> c_int;
        type Release = unsafe extern "C" fn(u64) -> c_int;
        let mut handle = 0;
        // SAFETY: these are the functions' signatures, and the second undoes the first.
        unsafe {
            self.call("cuMemRetainAllocationHandle", |f: Retain| f(&raw mut handle, address))
                .and_then(|()| self.call("cuMemRelease", |f: Release| f(handle)))
                .is_ok()
        }
    }

    pub(crate) fn current_uuid(self) -> Result<[u64; 2]> {
        type Device = unsafe extern "C" fn(*mut c_int) -> c_int;
        type Uuid = unsafe extern "C" fn(*mut [u64; 2], c_int) -> c_int;
        let (mut device, mut uuid) = (0, [0; 2]);
        // SAFETY: these are the functions' signatures, and a UUID has 16 bytes.
        unsafe {
            self.call("cuCtxGetDevice", |f: Device| f(&raw mut device))?;
            self.call("cuDeviceGetUuid_v2", |f: Uuid| f(&raw mut uuid, device))?;
        }
        Ok(uuid)
    }
}
