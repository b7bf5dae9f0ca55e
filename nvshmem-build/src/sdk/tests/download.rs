//! No test here reaches a network: pip gets a local wheel, or a shell stands in for it.

use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use super::Fake;
use crate::sdk::download::{complete, install, missing, pip};
use crate::sdk::places::{CUDA_13, NVSHMEM_CU12, NVSHMEM_CU13};
use crate::{Error, process};

const WHEEL: &str = "wheels/parts-1.0-py3-none-any.whl";

/// Makes the wheel, and returns the requirement that pins it.
fn publish(fake: &Fake) -> String {
    let info = "source/parts-1.0.dist-info";
    fake.write("source/parts/lib.so", "whole");
    fake.write(&format!("{info}/METADATA"), "Metadata-Version: 2.1\nName: parts\nVersion: 1.0\n");
    fake.write(&format!("{info}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
    fake.write(&format!("{info}/RECORD"), "");
    fake.write(WHEEL, "");
    let mut zip = Command::new("python3");
    zip.args(["-m", "zipfile", "-c"]).args([WHEEL, "source/parts", info].map(|p| fake.path(p)));
    process::run(&mut zip, "zip").unwrap();
    let sum = process::run(Command::new("sha256sum").arg(fake.path(WHEEL)), "hash").unwrap();
    format!("parts==1.0 --hash=sha256:{}", &sum.stdout[..64])
}

fn local_pip(fake: &Fake) -> Command {
    let mut pip = pip();
    pip.args(["--no-index", "--no-cache-dir", "--find-links"]).arg(fake.path("wheels"));
    pip
}

/// Runs `script` where pip would run. Its last argument is the folder to fill.
fn stand_in(script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!("for target; do :; done; {script}")).arg("sh");
    shell
}

#[test]
fn only_what_is_missing_is_fetched() {
    let mut fake = Fake::new();
    let needs = |fake: &Fake| missing(&fake.survey()).unwrap();
    assert_eq!(needs(&fake), [CUDA_13, NVSHMEM_CU13]);

    fake.nvshmem_wheel(13, "3.9.1");
    assert_eq!(needs(&fake), [CUDA_13]);

    fake.toolkit("usr/local/cuda", "12.4.131");
    assert_eq!(needs(&fake), [NVSHMEM_CU12]);

    fake.machine.nvshmem_home = Some(fake.path("site/nvidia/nvshmem"));
    assert_eq!(needs(&fake), [CUDA_13]);

    fake.toolkit("conda", "13.0.88");
    assert_eq!(needs(&fake), [""; 0]);
}

#[test]
fn nothing_is_fetched_in_place_of_what_a_variable_names() {
    let mut fake = Fake::new();
    fake.machine.nvshmem_home = Some(fake.path("site/nvidia/nvshmem"));
    assert!(matches!(missing(&fake.survey()), Err(Error::Setting { .. })));

    fake.nvshmem_wheel(13, "3.4.5");
    fake.toolkit("cuda", "12.4.131");
    fake.machine.cuda_home = Some(fake.path("cuda"));
    assert_eq!(missing(&fake.survey()).unwrap(), [""; 0]);
    fake.assert_fails(&["nvcc that suits NVSHMEM 3.4.5 for CUDA 13"]);
}

#[test]
fn a_wheel_with_another_hash_is_refused_and_the_right_one_then_installs() {
    let fake = Fake::new();
    let (pinned, dir) = (publish(&fake), fake.path("downloads/parts"));

    let other = format!("parts==1.0 --hash=sha256:{}", "0".repeat(64));
    let error = install(&dir, &other, local_pip(&fake)).unwrap_err().to_string();
    assert!(error.contains("DO NOT MATCH THE HASHES"), "{error}");
    assert!(!dir.exists());

    install(&dir, &pinned, local_pip(&fake)).unwrap();
    assert_eq!(fs::read_to_string(dir.join("parts/lib.so")).unwrap(), "whole");
}

#[test]
fn a_wheel_that_has_lost_a_file_is_replaced_once_its_replacement_is_there() {
    let fake = Fake::new();
    let (pinned, dir) = (publish(&fake), fake.path("downloads/parts"));
    install(&dir, &pinned, local_pip(&fake)).unwrap();
    for lost in ["parts/lib.so", "parts-1.0.dist-info/RECORD"] {
        install(&dir, &pinned, stand_in("exit 1")).unwrap();
        fs::remove_file(dir.join(lost)).unwrap();
        assert!(install(&dir, &pinned, stand_in("exit 1")).is_err());
        assert!(dir.join("parts-1.0.dist-info/WHEEL").exists());
        install(&dir, &pinned, local_pip(&fake)).unwrap();
        assert!(dir.join(lost).exists());
    }
}

#[test]
fn a_download_is_mended_whichever_file_it_loses_but_only_if_it_is_used() {
    let fake = Fake::new();
    let files =
        ["lib/libnvshmem_host.so.3", "lib/plugin.so"].map(|file| format!("nvidia/nvshmem/{file}"));
    fake.toolkit("usr/local/cuda", "13.0.88");
    fake.nvshmem("wheel/nvidia/nvshmem", "3.4.5");
    fake.write(&format!("wheel/{}", files[1]), "");
    fake.write("wheel/nvidia_nvshmem_cu13-3.4.5.dist-info/RECORD", &(files.join(",,\n") + ",,\n"));
    let find = || {
        let pip = || {
            let mut pip = stand_in(r#"cp -r wheel "$target""#);
            pip.current_dir(fake.path(""));
            pip
        };
        complete(&fake.machine, fake.survey(), pip).unwrap().choose().unwrap()
    };
    find();
    let files = files.map(|file| fake.path(&format!("downloads/{NVSHMEM_CU13}/{file}")));
    for lost in &files {
        fs::remove_file(lost).unwrap();
        find();
        assert!(lost.exists(), "{lost:?}");
    }

    fake.nvshmem("usr", "3.4.5");
    fs::remove_file(&files[1]).unwrap();
    assert_eq!(find().nvshmem().lib_dir(), fake.path("usr/lib"));
    assert!(!files[1].exists());
}

#[test]
fn concurrent_builds_fetch_once_and_each_sees_the_whole() {
    let fake = Fake::new();
    let dir = fake.path("downloads/parts");
    let slowly = r#"echo >>runs; mkdir "$target"; :>"$target/a"; sleep 0.2; :>"$target/b""#;
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let mut pip = stand_in(slowly);
                pip.current_dir(fake.path(""));
                install(&dir, "", pip).unwrap();
                assert_eq!(names_in(&dir), ["a", "b"]);
            });
        }
    });
    assert_eq!(fs::read_to_string(fake.path("runs")).unwrap(), "\n");
}

#[test]
fn a_killed_build_leaves_nothing_that_the_next_one_trusts_or_waits_for() {
    const VICTIM: &str = "NVSHMEM_RS_TEST_DOWNLOAD_INTO";
    if let Some(dir) = std::env::var_os(VICTIM) {
        let halfway = r#"mkdir "$target"; :>"$target/half"; kill -KILL $PPID"#;
        let outcome = install(dir.as_ref(), "", stand_in(halfway));
        unreachable!("this process is killed before {outcome:?}");
    }

    let fake = Fake::new();
    let (dir, work) = (fake.path("downloads/parts"), fake.path("downloads/.work/parts"));
    let mut build = Command::new(std::env::current_exe().unwrap());
    let killed = build.arg("a_killed_build_leaves_nothing").env(VICTIM, &dir).output().unwrap();
    assert_eq!(killed.status.code(), None, "{killed:?}");
    assert!(!dir.exists());
    assert_eq!(names_in(&work).len(), 2, "the lock and the abandoned attempt");

    install(&dir, "", stand_in(r#"mkdir "$target"; :>"$target/whole""#)).unwrap();
    assert_eq!(names_in(&dir), ["whole"]);
    assert_eq!(names_in(&work), ["lock"]);
}

fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
