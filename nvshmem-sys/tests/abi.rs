//! Holds the declarations against the library and the headers of the SDK found.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::fmt::Write;
use std::mem::offset_of;
use std::process::Command;
use std::{env, fs};

use nvshmem_sys::*;

const BINDINGS: &str = include_str!("../src/bindings.rs");

/// The names that the committed bindings declare with `keyword`.
fn declared(keyword: &str) -> BTreeSet<&'static str> {
    let rests = BINDINGS.lines().filter_map(|line| line.trim_start().strip_prefix(keyword));
    rests.map(|rest| rest.split(['(', ':']).next().unwrap()).collect()
}

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn exports() -> BTreeSet<String> {
    let library = concat!(env!("SDK_LIB"), "/libnvshmem_host.so.3");
    let table = stdout(Command::new("nm").args(["--dynamic", "--defined-only", library]));
    let functions = table.lines().filter_map(|line| line.split_once(" T "));
    functions.map(|(_, name)| name.trim_end_matches("@@NVSHMEM").to_owned()).collect()
}

#[test]
fn every_declared_function_is_exported() {
    let (declared, exports) = (declared("pub fn "), exports());
    assert_eq!(declared.len(), 1478);
    let absent: Vec<_> = declared.iter().filter(|&&name| !exports.contains(name)).collect();
    assert!(absent.is_empty(), "{absent:?}");
}

#[test]
#[cfg_attr(not(committed_release), ignore = "needs NVSHMEM 3.4.5")]
fn every_public_export_is_declared() {
    let declared = declared("pub fn ");
    let rest: Vec<_> = exports().into_iter().filter(|name| !declared.contains(&**name)).collect();
    assert_eq!(rest, ["nvshmem_debug_log"], "only this one is in no public header");
}

#[test]
fn the_library_that_loads_is_the_one_built_against() {
    let mut version: [c_int; 3] = [0; 3];
    let [major, minor, patch] = &mut version;
    // SAFETY: it writes three integers, and needs no start-up.
    unsafe { nvshmemx_vendor_get_version_info(major, minor, patch) };
    assert_eq!(version[0] * 10000 + version[1] * 100 + version[2], NVSHMEM_VENDOR_VERSION);
}

#[test]
fn the_library_fills_in_the_fields_that_rust_reads() {
    let (id, mut attr) = (NVSHMEMX_UNIQUEID_INITIALIZER, NVSHMEMX_INIT_ATTR_INITIALIZER);
    // SAFETY: it stores its arguments in `attr`, and needs no start-up.
    assert_eq!(unsafe { nvshmemx_set_attr_uniqueid_args(3, 7, &id, &mut attr) }, 0);
    let args = attr.args.uid_args;
    assert_eq!((args.myrank, args.nranks, args.id.cast_const()), (3, 7, &raw const id));
}

/// Has the C++ compiler evaluate each expression over the SDK's headers, and compares.
fn assert_cpp_agrees(name: &str, facts: &[(String, i128)]) {
    let mut source = String::from(
        "#include <cstddef>\n#include <type_traits>\n#include <nvshmem_host.h>\n\
         #if __has_include(<device_host_transport/nvshmem_common_transport.h>)\n\
         #include <device_host_transport/nvshmem_common_transport.h>\n#endif\n\
         #if __has_include(<c_api/nvshmemx_collective_launch_apis.h>)\n\
         #include <c_api/nvshmemx_collective_launch_apis.h>\n#endif\n\
         constexpr nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;\n\
         constexpr nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;\n\
         constexpr nvshmem_team_config_t config = NVSHMEM_TEAM_CONFIG_INITIALIZER;\n",
    );
    for (expression, value) in facts {
        let suffix = if *value > i64::MAX.into() { "ull" } else { "ll" };
        writeln!(source, "static_assert(({expression}) == {value}{suffix});").unwrap();
    }
    let path = format!("{}/{name}.cpp", env!("CARGO_TARGET_TMPDIR"));
    fs::write(&path, source).unwrap();
    let mut cpp = Command::new("c++");
    cpp.args(["-std=c++17", "-fsyntax-only", "-I", env!("SDK_INCLUDE"), &path]);
    for dir in env::split_paths(env!("SDK_CUDA_INCLUDE")) {
        cpp.arg("-I").arg(dir);
    }
    stdout(&mut cpp);
}

macro_rules! layouts {
    ($($type:ty { $($field:ident),* })*) => {[$(
        (format!("sizeof({})", stringify!($type)), size_of::<$type>() as i128),
        (format!("alignof({})", stringify!($type)), align_of::<$type>() as i128),
        $((
            format!("offsetof({}, {})", stringify!($type), stringify!($field)),
            offset_of!($type, $field) as i128,
        ),)*
    )*]};
}

macro_rules! values {
    ($($value:expr),* $(,)?) => {[$((stringify!($value).to_owned(), i128::from($value))),*]};
}

#[test]
fn structures_and_constants_match_the_headers() {
    let layouts = layouts! {
        nvshmemx_uniqueid_t { version, internal }
        nvshmemx_uniqueid_args_t { version, id, myrank, nranks }
        nvshmemx_init_args_t { version, uid_args }
        nvshmemx_init_attr_t { version, mpi_comm, args }
        nvshmem_team_config_t { version, num_contexts, uniqueid }
        nvshmem_team_t {}
        cudaStream_t {}
        __half {}
        __nv_bfloat16 {}
    };
    let (id, attr) = (NVSHMEMX_UNIQUEID_INITIALIZER, NVSHMEMX_INIT_ATTR_INITIALIZER);
    let config = NVSHMEM_TEAM_CONFIG_INITIALIZER;
    #[rustfmt::skip]
    let values = values![
        id.version, attr.args.uid_args.version, attr.args.uid_args.myrank, attr.args.uid_args.nranks,
        config.version, config.num_contexts, config.uniqueid,
        NVSHMEM_VENDOR_VERSION, NVSHMEM_MAX_NAME_LEN, NVSHMEM_SIGNAL_SET, NVSHMEM_SIGNAL_ADD,
        NVSHMEM_CMP_EQ, NVSHMEM_CMP_NE, NVSHMEM_CMP_GT, NVSHMEM_CMP_LE, NVSHMEM_CMP_LT, NVSHMEM_CMP_GE,
        NVSHMEM_TEAM_INVALID, NVSHMEM_TEAM_WORLD, NVSHMEM_TEAM_SHARED, NVSHMEMX_TEAM_NODE,
        NVSHMEMX_TEAM_SAME_MYPE_NODE, NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS,
        NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID, NVSHMEMX_INIT_WITH_MPI_COMM, NVSHMEMX_INIT_WITH_UNIQUEID,
        NVSHMEM_STATUS_IS_INITIALIZED, NVSHMEM_STATUS_LIMITED_MPG, NVSHMEM_STATUS_FULL_MPG,
    ];
    assert_cpp_agrees("layouts", &[&layouts[..], &values[..]].concat());
}

/// Later releases' macros say version 2, which has a field that ours leave unset.
#[test]
#[cfg_attr(not(committed_release), ignore = "needs NVSHMEM 3.4.5")]
fn start_up_attributes_carry_the_versions_of_the_macro() {
    let attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
    assert_cpp_agrees("versions", &values![attr.version, attr.args.version]);
}

/// Each function of [`newer`], as its first minor release, its name, and its parameters and result.
fn newer_functions() -> Vec<(c_int, &'static str, &'static str)> {
    let rows = include_str!("../src/newer.rs").lines().filter_map(|line| {
        let (minor, function) = line.trim().strip_suffix(';')?.split_once(": fn ")?;
        let (name, signature) = function.split_once('(')?;
        Some((minor.parse().ok()?, name, signature))
    });
    rows.collect()
}

#[test]
fn each_newer_function_is_exported_from_its_release_on() {
    let (newer, exports) = (newer_functions(), exports());
    assert_eq!(newer.len(), 17);
    for &(minor, name, _) in &newer {
        assert_eq!(exports.contains(name), NVSHMEM_VENDOR_MINOR_VERSION >= minor, "{name}");
    }
    let known = declared("pub fn ").into_iter().chain(newer.iter().map(|row| row.1));
    let known = BTreeSet::from_iter(known);
    let is_missing = |name: &&String| !known.contains(&***name) && !name.contains("_debug_");
    assert_eq!(exports.iter().find(is_missing), None);
}

#[test]
#[cfg_attr(not(committed_release), ignore = "needs NVSHMEM 3.4.5")]
fn a_newer_function_names_the_release_that_it_needs() {
    // SAFETY: the function is not there to be called.
    let error = unsafe { newer::nvshmemx_region_stop(0) }.unwrap_err();
    let expected = "`nvshmemx_region_stop` needs NVSHMEM 3.8 or later, and the library is 3.4.5";
    assert_eq!(error.to_string(), expected);
}

#[test]
#[cfg_attr(not(has_all_newer), ignore = "needs NVSHMEM 3.9")]
fn the_newer_declarations_match_the_headers() {
    use newer::*;

    fn in_cpp(rust: &str) -> String {
        match (rust.strip_prefix("*mut "), rust.strip_prefix("*const ")) {
            (Some(pointee), _) => in_cpp(pointee) + "*",
            (_, Some(pointee)) => in_cpp(pointee) + " const*",
            _ => match rust {
                "()" => "void",
                "f32" => "float",
                "f64" => "double",
                "u32" => "uint32_t",
                "u64" => "uint64_t",
                "usize" => "size_t",
                other => other.trim_start_matches("c_"),
            }
            .into(),
        }
    }
    let signatures = newer_functions().into_iter().map(|(_, name, signature)| {
        let (parameters, output) = signature.split_once(") -> ").unwrap();
        let types = parameters.split(", ").filter_map(|it| Some(in_cpp(it.split_once(": ")?.1)));
        let (output, types) = (in_cpp(output), Vec::from_iter(types).join(", "));
        (format!("std::is_same_v<decltype({name}), {output}({types})>"), 1)
    });
    let layouts = layouts! {
        dim3 { x, y, z }
        cudaLaunchConfig_t { gridDim, blockDim, dynamicSmemBytes, stream, attrs, numAttrs }
        nvshmemx_collective_launch_attr_t { cuda_config }
        nvshmemx_region_attrs_t { hints, reserved }
        nvshmemx_region_handle_t {}
        nvshmemx_qp_handle_t {}
    };
    #[rustfmt::skip]
    let values = values![
        NVSHMEM_TEAM_MC_SHARED, NVSHMEM_TEAM_CFT_SHARED, NVSHMEM_TEAM_CFT_MC_SHARED,
        NVSHMEMX_REGION_HINT_BATCH_RMA,
    ];
    assert_cpp_agrees("newer", &Vec::from_iter(signatures.chain(layouts).chain(values)));
}
