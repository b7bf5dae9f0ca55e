//! Compiles the kernels of the examples, the tests and the benchmark.

use nvshmem_build::{Kernels, RustKernels};

fn main() {
    // A run of nvcc keeps one core busy.
    std::thread::scope(|scope| {
        scope.spawn(compile_test_kernels);
        scope.spawn(compile_application_kernels);
        compile_rust_kernels();
    });
    compile_c_reference();
    link_static_kernels();
}

fn compile_test_kernels() {
    Kernels::new()
        .file("tests/device/kernels/operations.cu")
        .archive_source("tests/device/kernels/failing.cu")
        .debug_checks(true)
        .module("test_cuda");
    Kernels::new().file("tests/device/kernels/shift.cu").module("shift");
    Kernels::new().file("tests/device/kernels/typed.cu").module("test_typed");
    Kernels::new().file("tests/races/kernels.cu").debug_checks(false).module("races");
}

fn compile_application_kernels() {
    Kernels::new().file("examples/jacobi/jacobi.cu").module("jacobi");
    Kernels::new().file("examples/moe/moe.cu").module("moe");
    Kernels::new().file("examples/heat/heat.cu").module("heat");
    Kernels::new().file("examples/fft/dft.cu").module("dft");
    Kernels::new().file("benches/bench/header_cost.cu").debug_checks(false).module("header_cost");
}

fn compile_rust_kernels() {
    let sdk = nvshmem_build::Sdk::find().unwrap_or_else(|error| panic!("{error}"));
    let has_3_7 = sdk.nvshmem().version().minor >= 7;
    println!("cargo::rustc-check-cfg=cfg(nvshmem_3_7)");
    if has_3_7 {
        println!("cargo::rustc-cfg=nvshmem_3_7");
    }

    if cfg!(feature = "rust-kernels") {
        RustKernels::new("examples/rust_jacobi/kernel").module("rust_jacobi");
        RustKernels::new("examples/rust_ring/kernel").module("rust_ring");
        // Four blocks of 224 threads then fit a multiprocessor.
        RustKernels::new("examples/moe/kernel").max_registers(72).module("rust_moe");
        let mut tests = RustKernels::new("tests/device/kernels");
        if has_3_7 {
            tests.feature("newer");
        }
        tests.module("test_rust");
    }
}

/// An executable holds one static device link, so everything that needs one is in this.
fn link_static_kernels() {
    let mut linked = Kernels::new();
    if cfg!(feature = "mpi") {
        linked.file("examples/port_mpi/heat.cu");
    }
    #[cfg(feature = "cmake")]
    add_cmake_archive(&mut linked);
    if cfg!(any(feature = "cmake", feature = "mpi")) {
        linked.file("tests/device/kernels/launchers.cu").link_static("linked_kernels");
    }
}

#[cfg(feature = "cmake")]
fn add_cmake_archive(linked: &mut Kernels) {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    let sdk = nvshmem_build::Sdk::find().unwrap_or_else(|error| panic!("{error}"));
    // The archive must hold each architecture that is linked.
    let archs = linked.resolved_archs().unwrap_or_else(|error| panic!("{error}"));
    // Given another compiler, CMake forgets all its other definitions, so each gets its own folder.
    let compiler = BuildHasherDefault::<DefaultHasher>::new().hash_one(sdk.toolkit().nvcc());
    let installed = cmake::Config::new("tests/device/archive")
        .out_dir(format!("{}/cmake-{compiler:x}", std::env::var("OUT_DIR").unwrap()))
        .profile("Release")
        .define("CMAKE_CUDA_COMPILER", sdk.toolkit().nvcc())
        .define("CMAKE_CUDA_ARCHITECTURES", archs.join("-real;") + "-real")
        .define("NVSHMEM_INCLUDE", sdk.nvshmem().include_dir())
        .env("LIBRARY_PATH", sdk.toolkit().lib_dir())
        .build();
    println!("cargo::rerun-if-changed=tests/device/archive");
    linked.archive(installed.join("libgreeting.a"));
    linked.archive_source("tests/device/archive/greeting.cu");
}

/// The C loops that the benchmark compares with, optimised whatever the profile.
fn compile_c_reference() {
    const SOURCES: [&str; 2] = ["benches/bench/reference.cpp", "benches/bench/jacobi_host.cpp"];
    let sdk = nvshmem_build::Sdk::find().unwrap_or_else(|error| panic!("{error}"));
    let mut build = cc::Build::new();
    build.cpp(true).cpp_link_stdlib(None).std("c++17").opt_level(3).warnings(false).files(SOURCES);
    build.include(sdk.nvshmem().include_dir()).includes(sdk.toolkit().include_dirs());
    build.compile("bench_reference");
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
    }
}
