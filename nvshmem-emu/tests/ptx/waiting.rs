//! Scheduling: budgets, seeds, residency, and telling waiting from working.

use std::collections::HashSet;

use crate::machine::Machine;
use crate::ptx::{Awaited, Grid, Launch, Program, Status, Wait};

fn start(declarations: &str, body: &str, blocks: u32, threads: u32) -> (Machine, Grid, u64) {
    let mut machine = Machine::new();
    let (launch, out) = machine.prepare(declarations, body, threads);
    (machine, Grid::new(Launch { grid: [blocks, 1, 1], ..launch }).unwrap(), out)
}

#[test]
fn programs_and_grids_can_go_to_other_threads() {
    let (mut machine, mut grid, _) = start("", "", 1, 1);
    let program = Program::link(&[]).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!((grid.unadmitted(), program.kernels().len()), (1, 0)));
    });
    grid = std::thread::spawn(move || grid).join().unwrap();
    assert_eq!(machine.settle(&mut grid), Status::Finished);
}

#[test]
fn every_kind_of_spin_stalls_until_memory_changes() {
    const AGAIN: &str = "setp.eq.u32 %p0, %r0, 0; @%p0 bra loop;";
    let loops = [
        "loop: ld.volatile.u32 %r0, [%out];",
        "loop: ld.u32 %r0, [%out];",
        "loop: atom.add.u32 %r0, [%out], 0;",
        "loop: call (%r0), peek, (%out);",
        // It backs off, up to a limit.
        "mov.u32 %r1, 1; loop: nanosleep.u32 %r1; shl.b32 %r1, %r1, 1; min.u32 %r1, %r1, 8;
            ld.acquire.sys.u32 %r0, [%out];",
        // It looks at five flags in turn.
        "mov.u32 %r1, 0; loop: add.u32 %r1, %r1, 1; rem.u32 %r1, %r1, 5;
            mad.wide.u32 %rd0, %r1, 4, %out; ld.volatile.u32 %r0, [%rd0];",
        "loop: ld.volatile.u32 %r0, [%out]; redux.sync.or.b32 %r0, %r0, -1;",
        // One thread looks for the whole block.
        ".shared .u32 seen; setp.eq.u32 %p1, %t, 33; loop: @%p1 ld.volatile.u32 %r1, [%out];
            @%p1 st.shared.u32 [seen], %r1; bar.sync 0; ld.shared.u32 %r0, [seen]; bar.sync 0;",
    ];
    let peek = ".func (.reg .u32 r) peek(.reg .u64 p) { ld.volatile.u32 r, [p]; }";
    for body in loops {
        let (mut machine, mut grid, out) = start(peek, &format!("{body} {AGAIN}"), 1, 40);
        assert_eq!(machine.settle(&mut grid), Status::Stalled, "{body}");
        assert_eq!(machine.settle(&mut grid), Status::Stalled, "{body}");
        machine.set_word(out, 1);
        assert_eq!(machine.settle(&mut grid), Status::Finished, "{body}");
    }
}

#[test]
fn a_stalled_grid_says_what_it_waits_for_and_is_cheap_to_ask() {
    let body = "setp.ne.u32 %p1, %t, 2; @%p1 bra meet;
        loop: ld.relaxed.gpu.u32 %r0, [%own]; setp.lt.u32 %p0, %r0, 9; @%p0 bra loop;
        meet: bar.sync 3;";
    let (mut machine, mut grid, out) = start("", body, 50, 64);
    machine.set_word(out + 8, 7);
    assert_eq!(machine.settle(&mut grid), Status::Stalled);
    let before = grid.steps();
    assert_eq!(grid.run(&mut machine, 0), Status::Stalled);
    assert!(grid.steps() - before <= 50 * 6);

    let describe =
        |wait: &Wait| (wait.block[0], wait.threads, wait.awaited.clone(), wait.lines[0].number);
    let waits: Vec<_> = grid.waits().iter().map(describe).collect();
    let memory = Awaited::Memory { address: out + 8, width: 4, value: 7 };
    assert_eq!(waits[98..], [(49, 63, Awaited::Barrier(3), 6), (49, 1, memory, 5)]);
    let text = format!("thread [2, 0, 0] waits on {:#x}, which holds 7, at test.ptx:5", out + 8);
    assert_eq!(grid.waits()[1].to_string(), text);
}

#[test]
fn a_loop_without_end_stalls_however_small_the_budget() {
    let (mut machine, mut grid, _) = start("", "loop: bra loop;", 2, 100);
    let status = (0..1000).map(|_| grid.run(&mut machine, 100)).find(|s| *s != Status::Progressed);
    assert_eq!(status, Some(Status::Stalled));
    let before = grid.steps();
    assert_eq!(grid.run(&mut machine, 0), Status::Stalled);
    assert!(grid.steps() - before < 50);
    let expected = "thread [0, 0, 0] and 99 more wait in a loop, at test.ptx:4";
    assert_eq!(grid.waits()[0].to_string(), expected);
}

#[test]
fn a_wait_that_may_give_up_is_polling_and_never_stalled() {
    let poll = "loop: ld.volatile.u32 %r0, [%out]; setp.ne.u32 %p0, %r0, 0; @%p0 exit;";
    let counting =
        format!("mov.u32 %r1, 0; {poll} add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 3000;");
    // No register remembers the time.
    let timed = format!(
        "{poll} mov.u64 %rd0, %globaltimer; setp.lt.u64 %p0, %rd0, 300000; mov.u64 %rd0, 0;"
    );
    for body in [counting, timed] {
        let (mut machine, mut grid, _) = start("", &format!("{body} @%p0 bra loop;"), 1, 1);
        let runs = (0..).take_while(|_| machine.settle(&mut grid) == Status::Polling).count();
        assert!((5..30).contains(&runs), "{runs}");
        assert_eq!(machine.settle(&mut grid), Status::Finished);
    }
}

#[test]
fn work_is_never_taken_for_waiting() {
    let count = "add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 1000;";
    let bodies = [
        format!("mov.u32 %r1, 0; loop: mad.wide.u32 %rd0, %r1, 4, %out; ld.volatile.u32 %r0, [%rd0]; {count}"),
        // One warp only waits for the other to finish counting.
        "mov.u32 %r1, 0; shr.u32 %r2, %t, 5; loop: add.u32 %r1, %r1, %r2; setp.lt.u32 %p0, %r1, 3000;
            bar.red.and.pred %p0, 0, %p0;".into(),
        // The count is only in memory.
        format!(".local .u32 n; st.local.u32 [n], 0; loop: ld.local.u32 %r1, [n]; {count} st.local.u32 [n], %r1;
            mov.u32 %r1, 0; nanosleep.u32 0;"),
    ];
    for (body, may_poll) in bodies.iter().zip([false, false, true]) {
        let (mut machine, mut grid, _) = start("", &format!("{body} @%p0 bra loop;"), 1, 33);
        let mut statuses = (0..1000).map(|_| machine.settle(&mut grid));
        assert_eq!(
            statuses.find(|status| !may_poll || *status != Status::Polling),
            Some(Status::Finished)
        );
    }
}

#[test]
fn a_run_ends_soon_after_its_budget() {
    let recursion = ".func tree(.reg .u32 n) { .reg .pred p; setp.eq.u32 p, n, 0; @p ret; \
        sub.u32 n, n, 1; call tree, (n); call tree, (n); }";
    for body in [
        "loop: red.add.u32 [%own], 1; bra loop;",
        "loop: add.u64 %rd0, %rd0, 1; bra loop;",
        "call tree, (60);",
    ] {
        let (mut machine, mut grid, _) = start(recursion, body, 3, 2);
        for run in 1..=3 {
            assert_eq!(grid.run(&mut machine, 1000), Status::Progressed);
            assert!((1000 * run..12_000 * run).contains(&grid.steps()), "{}", grid.steps());
        }
    }
}

#[test]
fn a_lane_that_keeps_writing_does_not_starve_its_neighbour() {
    let body = "setp.ne.u32 %p0, %t, 0; @%p0 bra other;
        loop: red.add.u32 [%out+4], 1; ld.volatile.u32 %r0, [%out]; setp.eq.u32 %p0, %r0, 0; @%p0 bra loop;
        exit; other: st.u32 [%out], 1;";
    let (mut machine, mut grid, _) = start("", body, 1, 2);
    assert_eq!(machine.settle(&mut grid), Status::Finished);
}

#[test]
fn lanes_meet_again_after_a_branch_that_is_written_last() {
    let body = "setp.lt.u32 %p0, %t, 5; @%p0 bra rare; join: activemask.b32 %r0; st.u32 [%own], %r0; exit;
        rare: mov.u32 %r1, %t; loop: add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 9; @%p0 bra loop; bra join;";
    let (mut machine, mut grid, out) = start("", body, 1, 32);
    assert_eq!(machine.settle(&mut grid), Status::Finished);
    assert_eq!(machine.words(out, 32), [u32::MAX; 32]);
}

#[test]
fn a_grid_that_does_not_fit_hangs_until_there_is_room() {
    let body = "red.add.u32 [%out], 1; loop: ld.volatile.u32 %r0, [%out]; setp.lt.u32 %p0, %r0, 10; @%p0 bra loop;";
    let (mut machine, mut grid, out) = start("", body, 10, 1);
    for (room, arrived) in [(0, 0), (7, 7)] {
        machine.room = room;
        assert_eq!(machine.settle(&mut grid), Status::Stalled);
        assert_eq!(
            (grid.unadmitted(), machine.words(out, 1)[0]),
            (10 - u64::from(arrived), arrived)
        );
    }
    machine.room = 3;
    assert_eq!(machine.settle(&mut grid), Status::Finished);
    machine.retired.sort_unstable();
    assert_eq!((machine.room, machine.retired), (10, (0..10).collect()));
}

#[test]
fn the_seed_alone_chooses_how_warps_and_blocks_interleave() {
    // Each warp takes a ticket, and then adds to a counter without an atomic.
    let body = "mov.u32 %r0, %laneid; setp.ne.u32 %p0, %r0, 0; @%p0 exit;
        atom.add.u32 %r0, [%out], 1; mad.wide.u32 %rd0, %r0, 4, %out;
        mov.u32 %r1, %ctaid.x; mad.lo.u32 %r1, %r1, 1000, %t; st.u32 [%rd0+8], %r1;
        ld.u32 %r2, [%out+4]; add.u32 %r2, %r2, 1; st.u32 [%out+4], %r2;";
    let outcome = |seed| {
        let mut machine = Machine::new();
        let (launch, out) = machine.prepare("", body, 128);
        machine.finish(Launch { grid: [4, 1, 1], seed, ..launch }).unwrap();
        machine.words(out, 18)
    };
    let outcomes: Vec<_> = (0..40).map(outcome).collect();
    assert_eq!(outcomes[7], outcome(7));
    let distinct = |part: fn(u32) -> u32| {
        outcomes.iter().map(|words| part(words[2])).collect::<HashSet<_>>().len()
    };
    assert_eq!((distinct(|first| first / 1000), distinct(|first| first % 1000)), (4, 4));
    assert!(outcomes.iter().any(|words| words[1] < 16), "no seed loses an update");
}
