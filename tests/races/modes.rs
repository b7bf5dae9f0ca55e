//! Choosing what a race does.

use nvshmem::{Config, Outcome, Pe, PeId, Races};

use crate::run;

fn race(pe: &Pe, is_deliberate: bool) -> Outcome {
    let (inbox, spare) = (pe.zeros::<f64>(100)?, pe.zeros::<u8>(1)?);
    if is_deliberate {
        inbox.allow_races()
    } else {
        spare.allow_races()
    }
    for _ in 0..3 {
        pe.put(inbox.slice(10..20)?.at(PeId::new(0)), &[1.0; 10])?;
    }
    Ok(())
}

#[nvshmem::test(pes = 2, emulated, races = " Deny", should_fail = "a race fails the job")]
fn deny_fails_the_job(pe: &Pe) -> Outcome {
    race(pe, false)
}

fn denying() -> Config {
    Config::new().races(Races::Deny)
}

#[nvshmem::test(pes = 2, emulated, config = denying)]
fn a_buffer_can_allow_races(pe: &Pe) -> Outcome {
    race(pe, true)
}

#[nvshmem::test(pes = 2, emulated, races = "warn", should_fail = "race on elements 10..20")]
fn a_pe_that_fails_still_gets_its_report(pe: &Pe) -> Outcome {
    race(pe, false)?;
    pe.barrier_all()?;
    panic!("a wrong value")
}

#[nvshmem::test(pes = 2, emulated, races = "deny", should_fail = "two threads that allocate")]
fn threads_that_allocate_in_no_order_are_reported(pe: &Pe) -> Outcome {
    // Keeps the first of PE 0's threads in its call until the second has come.
    std::thread::sleep(std::time::Duration::from_millis(500) * pe.id().index() as u32);
    std::thread::scope(|threads| {
        let other = threads.spawn(|| pe.zeros::<u32>(8));
        pe.zeros::<u32>(8).and(other.join().unwrap())
    })?;
    Ok(())
}

#[nvshmem::test(pes = 2, emulated)]
#[ignore = "another test runs it, and reads its reports"]
fn left_to_the_variable(pe: &Pe) -> Outcome {
    race(pe, false)
}

#[test]
fn a_test_that_passes_shows_its_race_unless_that_is_turned_off() {
    let output = run("modes::left_to_the_variable::pes_2", &[]);
    let expected = "has a race on elements 10..20 of the symmetric buffer of 1024 bytes allocated at \
                    tests/races/modes.rs:8, on PE 0";
    assert_eq!(output.matches(expected).count(), 1, "{output}");
    for pe in 0..2 {
        assert!(
            output.contains(&format!("PE {pe} writes: `put` at tests/races/modes.rs:15")),
            "{output}"
        );
    }
    assert_eq!(run("modes::left_to_the_variable::pes_2", &[("NVSHMEM_RS_RACES", "OFF ")]), "");
}
