//! Which modules and kernels are taken, and what is said of the others.

use std::collections::BTreeSet;
use std::process::Command;
use std::ptr::null_mut;

use cudarc::driver::{LaunchConfig, result, sys as cu};
use cudarc::nvrtc::Ptx;
use nvshmem_build::{Sdk, emulated};
use nvshmem_sys::*;

use crate::harness::job;

const OPENING: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";
const ONE_THREAD: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

#[test]
fn what_cannot_run_is_refused_with_the_reason() {
    job(1).fails_with("line 4: expected a function, a variable or a directive", |pe| {
        pe.context.load_module(Ptx::from_src(format!("{OPENING}junk"))).unwrap();
    });
    job(1).fails_with("no PTX that the emulator can read. Build it with nvshmem-build", |pe| {
        let cubin = pe.context.load_module(Ptx::from_binary(b"\x7fELF\0".into())).unwrap();
        let kernel = cubin.load_function("any").unwrap();
        unsafe { pe.stream.launch_builder(&kernel).launch(ONE_THREAD) }.unwrap();
    });
    job(1).fails_with("the library still holds this module", |_| unsafe {
        let module = result::module::load_data(format!("{OPENING}\0").as_ptr().cast()).unwrap();
        assert_eq!(nvshmemx_cumodule_init(module.cast()), 0);
        result::module::unload(module).unwrap();
    });
}

#[test]
fn only_the_kernels_that_reach_what_is_lacking_are_refused() {
    const KERNELS: &str = "
        .extern .func elsewhere();
        .entry fine() { ret; }
        .entry undefined() { call elsewhere, (); }
        .entry bulk() { cp.async.bulk.commit_group; }
        .entry texture() {
            .reg .b64 object; .reg .b32 r<4>;
            tex.1d.v4.s32.s32 {r0, r1, r2, r3}, [object, {r0}];
        }";
    job(1).passes(|pe| unsafe {
        let module = pe.context.load_module(Ptx::from_src([OPENING, KERNELS].concat())).unwrap();
        let kernel = |name| module.load_function(name).unwrap();
        for name in ["undefined", "bulk", "texture"] {
            let error = pe.stream.launch_builder(&kernel(name)).launch(ONE_THREAD).unwrap_err();
            assert_eq!(error.0, cu::CUresult::CUDA_ERROR_NOT_SUPPORTED, "{name}");
        }

        let mut cluster: cu::CUlaunchAttribute = std::mem::zeroed();
        cluster.id = cu::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        let mut config: cu::CUlaunchConfig = std::mem::zeroed();
        [config.gridDimX, config.gridDimY, config.gridDimZ] = [2, 1, 1];
        [config.blockDimX, config.blockDimY, config.blockDimZ] = [1, 1, 1];
        config.numAttrs = 1;
        for (x, expected) in
            [(1, cu::CUresult::CUDA_SUCCESS), (2, cu::CUresult::CUDA_ERROR_NOT_SUPPORTED)]
        {
            let size = &mut cluster.value.clusterDim;
            (size.x, size.y, size.z) = (x, 1, 1);
            config.attrs = &raw mut cluster;
            let fine = kernel("fine").cu_function();
            assert_eq!(cu::cuLaunchKernelEx(&config, fine, null_mut(), null_mut()), expected);
        }
        pe.context.synchronize().unwrap();
    });
}

/// The names of the functions that the SDK's headers declare for the device.
fn declared() -> BTreeSet<String> {
    let (sdk, source) =
        (Sdk::find().unwrap(), tempfile::NamedTempFile::with_suffix(".cu").unwrap());
    std::fs::write(&source, "#include <nvshmem.h>\n#include <nvshmemx.h>\n").unwrap();
    let mut nvcc = Command::new(sdk.toolkit().nvcc());
    nvcc.args(["-E", "-std=c++17"]).args(emulated::FLAGS).arg(source.path());
    let output = nvcc.arg("-I").arg(sdk.nvshmem().include_dir()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let text = String::from_utf8(output.stdout).unwrap();
    let name = |declaration: &str| {
        let (_, rest) = declaration.split_once("__attribute__((device))")?;
        let mut words = rest.split_inclusive('(').filter_map(|part| part.strip_suffix('('));
        let name = words.find_map(|before| {
            let last = before.trim_end().rsplit(|c: char| c != '_' && !c.is_alphanumeric()).next();
            last.filter(|name| name.starts_with("nvshmem_") || name.starts_with("nvshmemx_"))
        });
        name.map(String::from)
    };
    text.split([';', '{', '}']).filter_map(name).collect()
}

#[test]
fn every_device_function_of_the_headers_is_supplied() {
    // A kernel that calls one of these does not link with the real library.
    const ABSENT: [&str; 3] = ["_alltoalls", "_on_stream", "_barrier_warpgroup"];
    job(1).passes(|pe| {
        let mut names = declared();
        names.retain(|name| !ABSENT.iter().any(|ending| name.ends_with(ending)));
        assert!(names.len() > 2000, "only {} were found", names.len());

        let caller = |name| {
            format!(
                ".extern .func {name}();\n.entry call_{name}() {{
                    .reg .pred never; setp.eq.u32 never, 0, 1; @never call {name}, ();
                }}\n"
            )
        };
        let text = String::from(OPENING) + &names.iter().map(caller).collect::<String>();
        let module = pe.context.load_module(Ptx::from_src(text)).unwrap();
        names.retain(|name| {
            let kernel = module.load_function(&format!("call_{name}")).unwrap();
            unsafe { pe.stream.launch_builder(&kernel).launch(ONE_THREAD) }.is_err()
        });
        pe.wait();
        assert!(names.is_empty(), "these are refused: {names:?}");
    });
}
