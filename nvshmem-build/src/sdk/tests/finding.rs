use std::fs;

use super::Fake;
use crate::{Error, Origin};

const HPC: &str = "opt/nvidia/hpc_sdk/Linux_x86_64";

#[test]
fn each_kind_of_install_wins_over_those_after_it() {
    let mut fake = Fake::new();
    let hpc = [format!("{HPC}/25.11/comm_libs/13.0/nvshmem"), format!("{HPC}/25.11/cuda/13.0")];
    let from_last_to_first = [
        ("downloads/nvshmem-3.4.5-cu13/nvidia/nvshmem", "downloads/cuda-13.0/nvidia/cu13"),
        (&hpc[0], &hpc[1]),
        ("usr/local/nvshmem", "usr/local/cuda"),
        ("conda", "conda"),
        ("site/nvidia/nvshmem", "site/nvidia/cu13"),
    ];
    for (nvshmem, toolkit) in from_last_to_first {
        fake.nvshmem(nvshmem, "3.4.5");
        fake.toolkit(toolkit, "13.0.88");
        fake.assert_finds(&format!("{nvshmem}/lib"), toolkit);
    }

    fake.toolkit("module", "13.1.0");
    fake.machine.path = vec![fake.path("bin"), fake.path("module/bin")];
    fake.assert_finds("site/nvidia/nvshmem/lib", "module");

    fake.nvshmem("mine", "3.9.1");
    fake.toolkit("cuda", "12.4.131");
    fake.machine.nvshmem_home = Some(fake.path("mine"));
    fake.machine.cuda_home = Some(fake.path("cuda"));
    fake.assert_finds("mine/lib", "cuda");
    assert_eq!(fake.find().unwrap().nvshmem().version().to_string(), "3.9.1");

    let survey = fake.survey();
    let held = survey.nvshmems().iter().filter(|place| place.found().is_ok());
    use Origin::*;
    let origins: Vec<_> = held.map(|place| place.origin()).collect();
    assert_eq!(origins, [Variable, Pip, Conda, System, HpcSdk, Download]);
}

#[test]
fn a_wrong_variable_is_an_error_though_an_sdk_is_installed() {
    let mut fake = Fake::new();
    fake.nvshmem("conda", "3.4.5");
    fake.toolkit("conda", "13.0.88");
    fake.nvshmem("old", "3.3.24");
    fake.nvshmem("runtime", "3.4.5");
    fs::remove_file(fake.path("runtime/lib/libnvshmem_device.a")).unwrap();

    for (home, problem) in [
        (fake.path("typo"), "no such folder"),
        (fake.path("conda/lib"), "no lib/libnvshmem_host.so.3"),
        (fake.path("old"), "NVSHMEM 3.3.24, and the oldest supported is 3.4.5"),
        (fake.path("runtime"), "libnvshmem_device.a is missing"),
        ("conda".into(), "not an absolute path"),
    ] {
        fake.machine.nvshmem_home = Some(home);
        fake.assert_fails(&["NVSHMEM_HOME is", problem]);
        assert!(matches!(fake.find(), Err(Error::Setting { .. })));
    }

    fake.machine.nvshmem_home = None;
    fake.toolkit("cuda-11", "11.8.89");
    for (home, problem) in [("old", "no bin/nvcc"), ("cuda-11", "CUDA 11.8.89")] {
        fake.machine.cuda_home = Some(fake.path(home));
        fake.assert_fails(&["CUDA_HOME is", problem]);
    }
}

#[test]
fn an_empty_machine_lists_each_place_and_one_command() {
    Fake::new().assert_fails(&[
        "found no NVSHMEM and no nvcc",
        "/site/nvidia/nvshmem (pip): there is no such folder",
        "/conda (conda)",
        "/usr/local/cuda (system)",
        "/opt/nvidia/hpc_sdk/Linux_x86_64/*/comm_libs/nvshmem (HPC SDK)",
        "python3 -m pip install nvidia-nvshmem-cu13 'cuda-toolkit[",
    ]);
}

#[test]
fn distribution_packages_follow_the_toolkit() {
    let mut fake = Fake::new();
    fake.split_nvshmem("usr/include/nvshmem_12", "usr/lib/x86_64-linux-gnu/nvshmem/12", "3.4.5");
    fake.split_nvshmem("usr/include/nvshmem_13", "usr/lib64/nvshmem/13", "3.4.5");
    fake.toolkit("usr/local/cuda-13.0", "13.0.88");
    fake.assert_finds("usr/lib64/nvshmem/13", "usr/local/cuda-13.0");

    fake.toolkit("cuda", "12.9.86");
    fake.machine.cuda_home = Some(fake.path("cuda"));
    fake.machine.nvshmem_home = Some(fake.path("usr"));
    fake.assert_finds("usr/lib/x86_64-linux-gnu/nvshmem/12", "cuda");
    assert_eq!(fake.find().unwrap().nvshmem().include_dir(), fake.path("usr/include/nvshmem_12"));
}

#[test]
fn a_wheel_takes_only_a_toolkit_of_its_cuda_version() {
    let mut fake = Fake::new();
    fake.nvshmem_wheel(12, "3.4.5");
    fake.toolkit("usr/local/cuda", "13.0.88");
    fake.assert_fails(&["NVSHMEM that suits CUDA 13.0.88", "pip install nvidia-nvshmem-cu13"]);

    fake.machine.nvshmem_home = Some(fake.path("site/nvidia/nvshmem"));
    fake.assert_fails(&["nvcc that suits NVSHMEM 3.4.5 for CUDA 12", "cuda-version=12"]);

    fake.toolkit("usr/local/cuda-12.9", "12.9.86");
    fake.toolkit("usr/local/cuda-12.10", "12.10.1");
    fake.assert_finds("site/nvidia/nvshmem/lib", "usr/local/cuda-12.10");
}

#[test]
fn an_old_release_gives_way_to_a_later_place() {
    let fake = Fake::new();
    fake.nvshmem_wheel(13, "3.3.20");
    fake.nvshmem("conda", "3.5.19");
    fake.toolkit("conda", "13.0.88");
    fake.assert_finds("conda/lib", "conda");
}

#[test]
fn a_folder_loses_its_blanks_and_keeps_its_case() {
    let machine = super::Machine::current(|name| match name {
        "NVSHMEM_RS_DOWNLOAD_DIR" => Some(" /My Wheels\r\n".into()),
        "NVSHMEM_HOME" => Some(" ".into()),
        _ => None,
    });
    assert_eq!(machine.downloads.unwrap().parent(), Some("/My Wheels".as_ref()));
    assert_eq!(machine.nvshmem_home, None);
}
