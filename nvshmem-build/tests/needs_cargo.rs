//! Builds a package whose build script uses this crate, with the real SDK, and changes it step by
//! step.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nvshmem_build::Sdk;

const KERNEL: &str = r#"
#include <nvshmem_host.h>
#include "my value.cuh"
#ifndef NVSHMEM_RS_DEBUG
#error "the dev profile has debug assertions"
#endif
constexpr int list[] = {LIST};
template <int N> __global__ void store(int *to) { *to = nvshmem_my_pe() + N; }
extern "C" int launch(int *to) {
    if (to) store<VALUE><<<1, 1>>>(to);
    return VALUE + list[1];
}
"#;

/// `nvshmem_my_pe` is declared in the host's header, which compiles much faster than the device's.
const DEVICE_FUNCTION: &str = r#"
#ifdef __CUDA_ARCH__
extern "C" __device__ int nvshmem_my_pe() { return 0; }
#endif
"#;

const MAIN: &str = r#"
unsafe extern "C" { fn launch(to: *mut i32) -> i32; }
fn main() {
    let value = unsafe { launch(std::ptr::null_mut()) };
    let status = unsafe { nvshmem_sys::nvshmemx_init_status() };
    println!("{value} {status} {}", nvshmem_sys::static_state::is_linked());
}
"#;

struct Package {
    dir: PathBuf,
    variables: Vec<(&'static str, String)>,
}

impl Package {
    /// All packages share a target folder, which outlives the test to spare the next run.
    fn new(name: &str, build: &str) -> Self {
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("build scripts").join(name);
        let _ = fs::remove_dir_all(&dir);
        let package = Self { dir, variables: vec![("NVSHMEM_RS_CUDA_ARCHS", "90".into())] };
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        let manifest = format!(
            "[package]\nname = '{name}'\nedition = '2024'\n[workspace]\n\
             [dependencies]\nnvshmem-sys = {{ path = '{0}/nvshmem-sys', features = ['download'] }}\n\
             [build-dependencies]\n\
             nvshmem-build.path = '{0}/nvshmem-build'\n",
            workspace.display()
        );
        package.write("Cargo.toml", &manifest);
        package.write("Cargo.lock", &fs::read_to_string(workspace.join("Cargo.lock")).unwrap());
        package.build_script(build);
        package.write("src/main.rs", MAIN);
        package.write("kernel.cu", &format!("{KERNEL}{DEVICE_FUNCTION}"));
        package.write("include/my value.cuh", "#define VALUE 10");
        package
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.dir.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn build_script(&self, calls: &str) {
        self.write("build.rs", &format!("fn main() {{ nvshmem_build::Kernels::new(){calls}; }}"));
    }

    /// What `cargo <arguments>` printed: `Ok` if it succeeded.
    fn cargo(&self, arguments: &[&str]) -> Result<String, String> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(arguments).current_dir(&self.dir).env("CARGO_TARGET_DIR", "../target");
        cargo.env_remove("NVSHMEM_RS_KERNEL_CACHE").env_remove("NVSHMEM_RS_PORTABLE");
        cargo.env("CARGO_TERM_COLOR", "never").envs(self.variables.iter().cloned());
        let output = cargo.output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    /// Runs the executable itself, with no variable set.
    fn run(&self) -> String {
        self.cargo(&["build"]).unwrap_or_else(|text| panic!("{text}"));
        let program = self.dir.join("../target/debug").join(self.dir.file_name().unwrap());
        let output = Command::new(program).env_clear().output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }
}

const SOURCES: &str = r#".file("kernel.cu").include("include").define("LIST", "1,2")"#;

#[track_caller]
fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "no {expected:?} in:\n{text}");
}

#[test]
fn static_kernels_link_and_follow_their_headers() {
    let package = Package::new("follow", &format!(r#"{SOURCES}.link_static("kernels")"#));
    assert_eq!(package.run(), "12 0 true\n");
    assert_has(&package.cargo(&["build", "--verbose"]).unwrap(), "Fresh follow");

    package.write("include/my value.cuh", "#define VALUE 20");
    assert_eq!(package.run(), "22 0 true\n");

    package.write(
        "src/main.rs",
        r#"fn main() { print!("{}", nvshmem_sys::static_state::is_linked()) }"#,
    );
    assert_eq!(package.run(), "false", "kernels that nothing calls are left out");

    package.write("include/my value.cuh", "\nconstexpr int VALUE = undeclared;");
    let error = package.cargo(&["build"]).unwrap_err();
    assert_has(&error, "error: could not compile kernel.cu");
    assert_has(&error, r#"my value.cuh(2): error: identifier "undeclared" is undefined"#);
}

#[test]
fn an_archive_from_another_tool_links_if_it_has_each_architecture() {
    let mut package = Package::new("archive", r#".archive("libtheirs.a").link_static("kernels")"#);
    package.cargo(&["build", "--package", "nvshmem-sys"]).unwrap();
    let sdk = Sdk::find().unwrap();
    package.write("other.cu", "__global__ void other() {}");
    let mut nvcc = Command::new(sdk.toolkit().nvcc());
    nvcc.args(["-lib", "-rdc=true", "-gencode=arch=compute_90,code=sm_90", "-Xcompiler=-fPIC"]);
    nvcc.args([
        "-DNVSHMEM_RS_DEBUG",
        r"-DLIST=1\,5",
        "-Iinclude",
        "kernel.cu",
        "other.cu",
        "-o",
        "libtheirs.a",
    ]);
    nvcc.arg("-I").arg(sdk.nvshmem().include_dir()).current_dir(&package.dir);
    assert!(nvcc.status().unwrap().success());
    assert_eq!(package.run(), "15 0 true\n");

    package.variables.push(("NVSHMEM_RS_CUDA_ARCHS", "80,90".into()));
    assert_has(
        &package.cargo(&["build"]).unwrap_err(),
        "could not link the kernels for sm_80, sm_90",
    );
}

#[test]
fn checkouts_share_a_cache_until_their_sources_differ() {
    let cache = tempfile::tempdir().unwrap();
    let results =
        || fs::read_dir(&cache).unwrap().filter(|e| e.as_ref().unwrap().path().is_file()).count();
    let module = r#"include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin"))"#;
    let [first, second] = ["first", "second"].map(|name| {
        let mut package = Package::new(name, &format!(r#"{SOURCES}.module("kernels")"#));
        package.write("src/main.rs", &format!(r#"fn main() {{ print!("{{:x?}}", {module}) }}"#));
        package
            .variables
            .push(("NVSHMEM_RS_KERNEL_CACHE", format!(" {}\n", cache.path().display())));
        package
    });

    let bytes = first.run();
    assert!(bytes.starts_with("[50, ed, 55, ba,"), "a fatbin starts with its magic number");
    assert_eq!(results(), 2, "an object and a module");
    assert_eq!((second.run(), results()), (bytes.clone(), 2));

    second.write("include/my value.cuh", "#define VALUE 20");
    assert!(second.run() != bytes);
    assert_eq!(results(), 4);
}

#[test]
fn a_header_that_only_one_architecture_includes_is_followed() {
    let package =
        Package::new("newer", r#".file("kernel.cu").arch(80).arch(90).module("kernels")"#);
    package.write("src/main.rs", "fn main() {}");
    package.write(
        "kernel.cu",
        "__global__ void kernel() {}\n#if __CUDA_ARCH__ >= 900\n#include \"hopper.cuh\"\n#endif",
    );
    package.write("hopper.cuh", "");
    package.cargo(&["check"]).unwrap();

    package.write("hopper.cuh", "#error changed");
    assert_has(&package.cargo(&["check"]).unwrap_err(), "#error changed");
}

#[test]
fn the_switch_for_a_portable_binary_is_read_as_people_write_it() {
    // A folder of its own, since the switch has `nvshmem-sys` built again.
    let check = ["check", "--verbose", "--verbose", "--target-dir", "../portable-target"];
    let mut package = Package::new("portable", "");
    package.write("build.rs", "fn main() {}");
    package.write("src/main.rs", "fn main() {}");
    package.variables.push(("NVSHMEM_RS_PORTABLE", "perhaps".into()));
    assert_has(&package.cargo(&check).unwrap_err(), r#"PORTABLE is "perhaps"; it must be 0 or 1"#);

    for (value, is_portable) in [(" Yes\n", true), ("OFF", false), (" ", false)] {
        package.variables.push(("NVSHMEM_RS_PORTABLE", value.into()));
        let log = package.cargo(&check).unwrap();
        let (_, rest) = log.split_once("cargo::rustc-link-search=native=").unwrap();
        let library = Path::new(rest.lines().next().unwrap()).join("libnvshmem_rs_host.so");
        assert_eq!(library.is_symlink(), is_portable, "{value:?}");
    }
}
