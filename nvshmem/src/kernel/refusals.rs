//! Tells a module of Rust kernels which atomics the library cannot do on this machine.

use cudarc::driver::sys as cu;
use nvshmem_device::codes::Refused;

use crate::error::Result;
use crate::machine::Machine;
use crate::machine::path::admit_atomic;

/// Sets the constant that `rust_shims.cu` declares. Other modules have none.
///
/// # Safety
/// The module is loaded in the current context, and none of its kernels has been launched.
pub(super) unsafe fn publish(machine: &Machine, module: cu::CUmodule) -> Result<()> {
    let refused = match [true, false].map(|add| admit_atomic(machine, "", add).is_ok()) {
        [true, true] => return Ok(()),
        [true, false] => Refused::AllButPlainAdd as u32,
        [false, _] => Refused::Atomics as u32,
    };
    let (mut address, mut bytes, name) = (0, 0, c"nvshmem_rs_refused");
    // SAFETY: the module is loaded, and the copy is made only to a global of its size.
    unsafe {
        let found = cu::cuModuleGetGlobal_v2(&mut address, &mut bytes, module, name.as_ptr());
        if found.result().is_ok() && bytes == size_of_val(&refused) {
            cu::cuMemcpyHtoD_v2(address, (&raw const refused).cast(), bytes).result()?;
        }
    }
    Ok(())
}
