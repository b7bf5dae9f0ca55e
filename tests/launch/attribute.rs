//! `#[nvshmem::test]`, and what the emulator catches through it.

use std::env;
use std::process::Command;

use nvshmem::{Config, Error, Outcome, Pe, Sum};

use crate::harness::{Ended, run};

/// Makes [`sample`] misbehave, in a run of the harness that another test starts.
const MISBEHAVE: &str = "LAUNCH_TEST_MISBEHAVE";

#[nvshmem::test(pes = [1, 2, 4])]
fn each_count_is_a_job_of_that_size(pe: &Pe) {
    let expected = format!("attribute::each_count_is_a_job_of_that_size::pes_{}", pe.size());
    assert_eq!(env::args().nth(1), Some(expected));
}

#[nvshmem::test(pes = 2)]
fn checked_mode_is_on(pe: &Pe) -> Outcome {
    let len = 1 + pe.id().index();
    let (values, sums) = (pe.zeros::<f32>(2)?, pe.zeros::<f32>(2)?);
    let result = pe.all_reduce(pe.world(), Sum, sums.slice(..len)?, values.slice(..len)?);
    assert!(matches!(result, Err(Error::Mismatch { .. })), "{result:?}");
    Ok(())
}

fn small_heap() -> Config {
    Config::new().heap_size(1 << 20)
}

#[nvshmem::test(pes = 2, config = small_heap)]
fn the_config_applies(pe: &Pe) {
    assert!(matches!(pe.zeros::<u8>(2 << 20), Err(Error::OutOfMemory { .. })));
}

#[nvshmem::test(pes = 2, no_mps)]
fn without_mps_collectives_are_refused(pe: &Pe) -> Outcome {
    let (values, sums) = (pe.zeros::<f32>(2)?, pe.zeros::<f32>(2)?);
    let result = pe.all_reduce(pe.world(), Sum, &sums, &values);
    assert!(matches!(result, Err(Error::NeedsMps { .. })), "{result:?}");
    Ok(())
}

#[nvshmem::test(pes = 4, nodes = 2)]
fn nodes_are_pretended(pe: &Pe) {
    assert_eq!((pe.node().size(), nvshmem::is_emulated()), (2, true));
}

#[nvshmem::test(pes = 1, needs_gpu)]
fn a_test_that_needs_a_gpu_gets_one(_: &Pe) {
    assert!(!nvshmem::is_emulated());
}

#[nvshmem::test(pes = 2, emulated, timeout = 2, should_fail = "did not finish within 2s")]
fn a_hang_becomes_a_failure(pe: &Pe) -> Outcome {
    while pe.id().index() == 0 {
        std::thread::park();
    }
    Ok(pe.barrier_all()?)
}

fn ring(pe: &Pe, barrier: bool) -> Outcome {
    let mine = pe.from_slice(&[pe.id().index() as i32])?;
    let inbox = pe.from_slice(&[-1])?;
    let queue = pe.on(pe.stream())?;
    queue.put(inbox.at(pe.next()), &mine)?;
    if barrier {
        queue.barrier_all()?;
    }
    assert_eq!(queue.to_vec(&inbox)?, [pe.previous().index() as i32], "the put has not landed");
    Ok(())
}

#[nvshmem::test(pes = [2, 4], emulated)]
fn a_ring_with_its_barrier_passes(pe: &Pe) -> Outcome {
    ring(pe, true)
}

#[nvshmem::test(pes = [2, 4], emulated, should_fail = "the put has not landed")]
fn a_ring_without_its_barrier_is_caught(pe: &Pe) -> Outcome {
    ring(pe, false)
}

#[nvshmem::test(pes = 2, nodes = 2, should_fail = "only symmetric or registered memory")]
fn an_unregistered_source_for_another_node_is_caught(pe: &Pe) -> Outcome {
    let inbox = pe.zeros::<i32>(1)?;
    let source = pe.stream().alloc_zeros::<i32>(1)?;
    Ok(pe.on(pe.stream())?.put(inbox.at(pe.next()), &source)?)
}

#[nvshmem::test(pes = 3, emulated)]
fn sample(pe: &Pe) -> Outcome {
    println!("hello from {}", pe.id());
    pe.barrier_all()?;
    assert!(pe.id().index() != 2 || env::var_os(MISBEHAVE).is_none(), "the sample's message");
    Ok(())
}

#[nvshmem::test(pes = 1, emulated, should_fail = "the expected text")]
fn failing_sample(_: &Pe) -> Outcome {
    match env::var(MISBEHAVE).as_deref() {
        Ok("succeed") => Ok(()),
        Ok(other) => Err(other.into()),
        Err(_) => Err("the expected text".into()),
    }
}

/// Runs one test of this binary, as cargo would.
fn harness(test: &str, variables: &[(&str, &str)]) -> Ended {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([&format!("attribute::{test}"), "--exact", "--include-ignored"]);
    command.env_remove("NVSHMEM_RS_EMULATE").env_remove("RUST_TEST_NOCAPTURE");
    run(command.envs(variables.iter().copied()))
}

#[test]
fn a_failure_shows_the_failing_pe_first_and_the_seed() {
    let ended = harness("sample::pes_3", &[(MISBEHAVE, "1"), ("NVSHMEM_RS_SEED", "77")]);
    let order =
        ["PE 2 panicked", "the sample's message", "SEED=77", "hello from 2", "hello from 0"];
    let places = order.map(|text| ended.out.find(text));
    assert!(ended.status == Some(101) && places[0].is_some() && places.is_sorted(), "{ended}");
    assert_eq!(ended.out.matches("running 1 test").count(), 1, "{ended}");
}

#[test]
fn blank_variables_leave_a_test_its_defaults() {
    let variables = [("NVSHMEM_RS_CHECKED", ""), ("NVSHMEM_RS_TEST_TIMEOUT", " ")];
    let ended = harness("checked_mode_is_on::pes_2", &variables);
    assert!(ended.status == Some(0) && ended.out.contains("1 passed"), "{ended}");
}

#[test]
fn should_fail_wants_that_very_failure() {
    for way in ["succeed", "another text"] {
        let ended = harness("failing_sample::pes_1", &[(MISBEHAVE, way)]);
        assert!(ended.status == Some(101) && ended.out.contains("should have failed"), "{ended}");
    }
}

#[test]
fn a_missing_gpu_fails_a_test_that_needs_or_requires_one() {
    for (test, require) in
        [("a_test_that_needs_a_gpu_gets_one::pes_1", "0"), ("checked_mode_is_on::pes_2", "1")]
    {
        let variables = [("CUDA_VISIBLE_DEVICES", ""), ("NVSHMEM_RS_REQUIRE_GPU", require)];
        let ended = harness(test, &variables);
        assert!(ended.status == Some(101) && ended.out.contains("CUDA driver"), "{ended}");
    }
}
