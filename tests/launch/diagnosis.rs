//! A start-up that fails says why. The real library makes a unique id even without a GPU.

use std::process::Command;

use crate::harness::{program, reserve, run};

/// A program that listens on loopback at most, with one of the library's variables changed.
fn with(words: &str, name: &str, value: &str) -> Command {
    let mut command = program(words);
    command.env("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo");
    command.env(format!("NVSHMEM_BOOTSTRAP_UID_{name}"), value);
    command
}

#[test]
fn what_the_library_refuses_is_refused_with_the_value_and_the_remedy() {
    for (name, value, expected) in [
        ("SOCK_FAMILY", "AF_INET6", "lo (127.0.0.1)"),
        ("SOCK_IFNAME", "nowhere", "Choose among those"),
        ("SOCK_IFNAME", "=l", "Choose among those"),
        ("SESSION_ID", "[::1", "HOST:PORT"),
        ("SESSION_ID", "", "HOST:PORT"),
    ] {
        run(&mut with("raw-id", name, value)).printed(&["7"]);
        let ended = run(&mut with("id", name, value));
        ended.failed(&["error [library 7]", name, &format!("{value:?}"), expected]);
        assert_eq!((ended.err.lines().count(), &*ended.out), (1, "recovered\n"), "{ended}");
    }
}

#[test]
fn what_the_library_accepts_is_accepted() {
    for (name, value) in [
        ("SOCK_FAMILY", "AF_INET"),
        ("SOCK_FAMILY", "ipv6"),
        ("SOCK_IFNAME", "nowhere,lo"),
        ("SOCK_IFNAME", "=lo"),
        ("SESSION_ID", "127.0.0.1"),
        ("SESSION_ID", "127.0.0.9:1"),
    ] {
        run(&mut with("raw-id", name, value)).printed(&["0"]);
        run(&mut with("id", name, value)).printed(&[]);
    }
}

#[test]
fn a_plugin_that_does_not_load_is_an_error_and_no_crash() {
    let ended = run(&mut with("id", "PLUGIN", "absent.so"));
    ended.failed(&["error [library 7]", "\"absent.so\" does not load", "BOOTSTRAP_UID_PLUGIN"]);
    assert_eq!(ended.out, "recovered\n");
}

/// The real library takes long to give up on an id that no longer leads anywhere.
#[test]
fn pes_that_do_not_meet_are_told_what_that_takes() {
    let mut command = program("init lo");
    command.env("NVSHMEM_RS_EMULATE", "1").env_remove("NVSHMEM_RS_REQUIRE_GPU");
    run(&mut command).failed(&["error [start-up]", "an id serves one start-up"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_pe_that_made_no_id_checks_its_interface_too() {
    let _reservation = reserve(1);
    run(&mut program("init nowhere")).failed(&["error [start-up]", "IFNAME=\"nowhere\""]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_local_job_meets_on_loopback_whatever_family_is_asked_for() {
    let _reservation = reserve(crate::programs::PES);
    run(&mut with("ring", "SOCK_FAMILY", "AF_INET6")).printed(&crate::jobs::RING);
}
