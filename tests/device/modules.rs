//! Modules that other tools made, good and bad.

use std::process::Command;

use nvshmem::{Config, Error, Module, Outcome, Pe, include_module};
use nvshmem_build::{Sdk, emulated};

use crate::rig::{Rig, grid, run};

const KERNEL: &str = "extern \"C\" __global__ void nothing() {}\n";

/// Compiles `source` to machine code with nvcc alone.
fn nvcc(source: &str, arch: i32, flags: &[&str]) -> Vec<u8> {
    compile(source, &format!("-gencode=arch=compute_{arch},code=sm_{arch}"), flags)
}

/// A cubin for this PE's GPU, or on the emulator a fatbin of PTX.
fn runnable(pe: &Pe, source: &str, link_flags: &[&str]) -> Vec<u8> {
    let arch = architecture(pe);
    if !nvshmem::is_emulated() {
        return nvcc(source, arch, &[link_flags, &["-cubin"]].concat());
    }
    let flags = [&["-fatbin", "-no-compress", "-rdc=true"][..], &emulated::FLAGS].concat();
    compile(source, &format!("-gencode=arch=compute_{arch},code=compute_{arch}"), &flags)
}

fn compile(source: &str, target: &str, flags: &[&str]) -> Vec<u8> {
    let (sdk, dir) = (Sdk::survey().choose().unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(dir.path().join("in.cu"), source).unwrap();
    let mut nvcc = Command::new(sdk.toolkit().nvcc());
    nvcc.current_dir(&dir).args(flags).args([target, "in.cu", "-o", "out"]);
    nvcc.arg("-I").arg(sdk.nvshmem().include_dir()).arg("-L").arg(sdk.nvshmem().lib_dir());
    let output = nvcc.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    std::fs::read(dir.path().join("out")).unwrap()
}

fn architecture(pe: &Pe) -> i32 {
    let (major, minor) = pe.context().compute_capability().unwrap();
    major * 10 + minor
}

/// A module with the two globals that a link with that release of NVSHMEM leaves.
fn pretending(pe: &Pe, (major, minor, patch): (u32, u32, u32), state_bytes: usize) -> Vec<u8> {
    let version = format!(
        "__constant__ int nvshmemi_device_lib_version_d[] = {{{major}, {minor}, {patch}}};"
    );
    let state = format!("__constant__ char nvshmemi_device_state_d[{state_bytes}];");
    runnable(pe, &format!("{version}\n{state}\n{KERNEL}"), &[])
}

fn refusal(pe: &Pe, image: &[u8]) -> Error {
    Module::load(pe, image).expect_err("the module loaded")
}

#[track_caller]
fn assert_says(error: &Error, parts: &[&str]) {
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
}

#[nvshmem::test(pes = 1)]
fn garbage_and_truncated_images_are_refused(pe: &Pe) -> Outcome {
    let whole = include_module!("test_cuda");
    for image in [&[][..], b"not a module", &[0xff; 4096], &whole[..20], &whole[..whole.len() - 1]]
    {
        assert!(matches!(refusal(pe, image), Error::InvalidModule { .. }));
    }
    Ok(())
}

fn strict() -> Config {
    Config::new().strict_versions(true)
}

#[nvshmem::test(pes = 1)]
fn each_refusal_gives_both_sides(pe: &Pe) -> Outcome {
    let module = Module::load(pe, include_module!("test_cuda"))?;
    let (major, minor, _) = module.version();

    let error = refusal(pe, &pretending(pe, (major, 99, 1), 4096));
    assert!(matches!(error, Error::ModuleVersion { strict: false, .. }));
    assert_says(&error, &[&format!("{major}.99.1"), &format!("library is {major}.")]);
    let older = Module::load(pe, &pretending(pe, (major, minor - 1, 0), 4096))?;
    assert_eq!(older.version(), (major, minor - 1, 0));
    assert_says(&refusal(pe, &pretending(pe, module.version(), 8)), &["8 bytes", "776"]);

    assert_says(&module.kernel("ticket").unwrap_err(), &["`ticket`", "tickets"]);
    works(pe, module)
}

#[nvshmem::test(pes = 1, emulated)]
fn the_emulator_says_how_to_build_a_cubin_for_it(pe: &Pe) -> Outcome {
    let error = refusal(pe, &nvcc(KERNEL, architecture(pe), &["-cubin"]));
    assert!(matches!(error, Error::InvalidModule { .. }), "{error}");
    assert_says(&error, &["only machine code", "nvshmem-build", "`emulator` feature"]);
    Ok(())
}

#[nvshmem::test(pes = 1, needs_gpu)]
fn machine_code_must_suit_the_gpu_and_be_linked(pe: &Pe) -> Outcome {
    let gpu = architecture(pe);
    let other = if gpu / 10 == 8 { 90 } else { 80 };
    for format in ["-cubin", "-fatbin"] {
        let error = refusal(pe, &nvcc(KERNEL, other, &[format]));
        assert!(matches!(error, Error::ModuleArchitecture { .. }), "{error}");
        assert_says(&error, &[&format!("sm_{other}"), &format!("sm_{gpu}")]);
    }

    let error = refusal(pe, &nvcc(KERNEL, gpu, &["-fatbin"]));
    assert!(matches!(error, Error::ModuleWithoutState { .. }), "{error}");
    assert_says(&refusal(pe, &nvcc(KERNEL, gpu, &["-cubin", "-rdc=true"])), &["device link"]);
    Ok(())
}

#[nvshmem::test(pes = 1, config = strict)]
fn strict_mode_refuses_an_older_release(pe: &Pe) -> Outcome {
    let (major, minor, _) = Module::load(pe, include_module!("test_cuda"))?.version();
    let error = refusal(pe, &pretending(pe, (major, minor - 1, 0), 4096));
    assert!(matches!(error, Error::ModuleVersion { strict: true, .. }), "{error}");
    Ok(())
}

fn works(pe: &Pe, module: Module) -> Outcome {
    let (rig, data) = (Rig::new(pe, module)?, pe.from_slice(&[pe.id().index() as u8 + 1, 0, 0])?);
    run!(rig, "values_u8", grid(1, 1), data);
    // The launch is still queued.
    drop(rig.module);
    rig.q.barrier_all()?;
    assert_eq!(rig.q.to_vec(&data)?[1], pe.previous().index() as u8 + 1);
    Ok(())
}

#[nvshmem::test(pes = 2)]
fn a_ready_image_loads_and_modules_come_and_go(pe: &Pe) -> Outcome {
    let plain = "#include <nvshmem.h>
        extern \"C\" __global__ void values_u8(uint8_t* data) {
            nvshmem_uint8_p(data + 1, data[0], (nvshmem_my_pe() + 1) % nvshmem_n_pes());
        }";
    let ready = runnable(pe, plain, &["-rdc=true", "-dlink", "-lnvshmem_device"]);
    for image in [&ready, include_module!("test_cuda"), &ready] {
        works(pe, Module::load(pe, image)?)?;
        pe.reclaim()?;
    }
    // This one is still registered at shut-down.
    std::mem::forget(Module::load(pe, &ready)?);
    Ok(())
}
