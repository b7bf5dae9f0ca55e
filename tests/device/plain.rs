//! PTX that cudarc loads by itself, and the driver's other ways to launch it.

use std::ffi::c_void;
use std::ptr::{null_mut, without_provenance_mut};

use cudarc::driver::{PushKernelArg, sys as cu};
use cudarc::nvrtc::Ptx;
use nvshmem::{Outcome, Pe};

use crate::rig::grid;

/// Each thread adds `amount` to `total`.
const ADD: &str = ".version 7.0
.target sm_70
.address_size 64
.visible .entry add(.param .u64 total, .param .u32 amount) {
    .reg .u64 address;
    .reg .u32 value;
    ld.param.u64 address, [total];
    ld.param.u32 value, [amount];
    red.add.u32 [address], value;
}";

#[nvshmem::test(pes = 1)]
fn every_launch_of_the_driver_passes_its_shape_and_arguments(pe: &Pe) -> Outcome {
    let add = pe.context().load_module(Ptx::from_src(ADD))?.load_function("add")?;
    let (stream, total) = (pe.stream(), pe.zeros::<u32>(1)?);
    let drawn = || pe.on(stream)?.to_vec(&total);

    // SAFETY: these are the kernel's arguments.
    unsafe { stream.launch_builder(&add).arg(&total).arg(&1u32).launch(grid(3, 50)) }?;
    assert_eq!(drawn()?, [150]);

    let mut cooperative = cu::CUlaunchAttribute {
        id: cu::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
        pad: [0; 4],
        value: cu::CUlaunchAttributeValue { cooperative: 1 },
    };
    let config = cu::CUlaunchConfig {
        gridDimX: 1,
        gridDimY: 2,
        gridDimZ: 1,
        blockDimX: 5,
        blockDimY: 1,
        blockDimZ: 4,
        sharedMemBytes: 0,
        hStream: stream.cu_stream(),
        attrs: &raw mut cooperative,
        numAttrs: 1,
    };
    let (mut packed, mut bytes) = ([total.as_raw().addr(), 1000], 12usize);
    let mut each = packed.each_mut().map(|argument| (&raw mut *argument).cast::<c_void>());
    // Pairs of a key and a value: the buffer, its size, and the end.
    let key = without_provenance_mut;
    let mut buffer = [key(1), each[0], key(2), (&raw mut bytes).cast(), null_mut()];
    // SAFETY: either list holds the kernel's arguments.
    let launch = |config, each, buffer| unsafe {
        cu::cuLaunchKernelEx(config, add.cu_function(), each, buffer)
    };
    launch(&config, each.as_mut_ptr(), null_mut()).result()?;
    assert_eq!(drawn()?, [40_150]);
    launch(&cu::CUlaunchConfig { numAttrs: 0, ..config }, null_mut(), buffer.as_mut_ptr())
        .result()?;
    assert_eq!(drawn()?, [80_150]);

    let refused =
        launch(&cu::CUlaunchConfig { gridDimX: 1 << 20, ..config }, each.as_mut_ptr(), null_mut());
    assert_eq!(refused, cu::CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    Ok(())
}
