//! What a kernel can do wrong.

use crate::machine::Machine;
use crate::ptx::{Cause, Fault, Grid, Launch, Line, Program, Status};
use crate::toolkit;

const DECLARATIONS: &str = ".shared .align 4 .b8 tile[128]; .const .u32 fixed; \
    .func forever() { call forever; } .func other(.param .b32 a) {} .global .u64 pointer = other;";

fn fault(body: &str, threads: u32) -> Box<Fault> {
    let mut machine = Machine::new();
    let (launch, _) = machine.prepare(DECLARATIONS, body, threads);
    machine.finish(launch).expect_err(body)
}

#[test]
fn a_fault_names_its_cause_and_its_thread() {
    use Cause::*;
    #[rustfmt::skip]
    let cases = [
        ("mad.wide.u32 %rd0, %t, 200, %out; st.u32 [%rd0], 0;", Address, 21, "is no buffer"),
        ("mad.wide.u32 %rd0, %t, 2, %out; ld.u32 %r0, [%rd0];", Misaligned, 1, "misaligned for 4 bytes"),
        ("ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%out+8];", Misaligned, 0, "misaligned for 16 bytes"),
        ("mad.lo.u32 %r0, %t, 4, tile; st.shared.u32 [%r0+8], 0;", Address, 30, "offset 128 are outside the 128 bytes of shared"),
        ("ld.shared.u32 %r0, [tile-4];", Address, 0, "offset -4 are outside"),
        (".local .u32 own[5]; mov.u64 %rd0, own; mad.wide.u32 %rd0, %t, 4, %rd0; ld.local.u32 %r0, [%rd0];", Address, 5, "of local memory"),
        (".local .u32 own; cvta.local.u64 %rd0, own; cvta.to.shared.u64 %rd0, %rd0; ld.shared.u32 %r0, [%rd0];", Address, 0, "of shared memory"),
        (".local .u32 own; cvta.local.u64 %rd0, own; red.add.u32 [%rd0], 1;", Address, 0, "local memory cannot take atomic"),
        ("mov.u64 %rd0, out; ld.param.u32 %r0, [%rd0+8];", Address, 0, "outside the 8 bytes of parameter"),
        ("cvta.param.u64 %rd0, out; st.u32 [%rd0], 0;", Address, 0, "parameter memory cannot be written"),
        ("st.const.u32 [fixed], 0;", Address, 0, "constant memory cannot be written"),
        ("ld.param.u32 %r0, [out+8];", Trap, 0, "4 bytes at 8 in a parameter of 8"),
        ("setp.eq.u32 %p0, %t, 9; @%p0 trap;", Trap, 9, "trapped"),
        ("brkpt;", Trap, 0, "breakpoint"),
        ("call forever;", Stack, 0, "overflowed, 1024 calls deep"),
        ("alloca.u64 %rd0, -1;", Stack, 0, "overflowed"),
        ("stackrestore.u64 64;", Stack, 0, "0x40 is not a stack pointer"),
        ("ld.u64 %rd0, [pointer]; call %rd0, (), shape;", Target, 0, "no function with the parameters"),
        ("list: .branchtargets a, a; brx.idx %t, list; a:", Target, 2, "no branch target 2 among 2"),
        ("bar.sync 16;", Barrier, 0, "barrier 16"),
        ("bar.sync 1, 48;", Barrier, 0, "for 48 threads"),
        ("bar.arrive 1, 64; bar.sync 1, 96;", Barrier, 0, "for 96 threads here, but others wait for 64"),
        ("bar.warp.sync 0xffff;", Barrier, 16, "lane 16 is not in its own mask"),
    ];
    for (body, cause, thread, message) in cases {
        let fault = fault(body, 32);
        assert!(fault.message.contains(message), "{fault}");
        assert_eq!((fault.cause, fault.thread), (cause, [thread, 0, 0]), "{fault}");
        assert_eq!(fault.lines.last().unwrap().number, 4, "{fault}");
    }
}

#[test]
fn a_kernel_s_own_frame_can_overflow_the_stack() {
    assert_eq!(fault(".local .b8 huge[4000000000];", 1024).cause, Cause::Stack);
}

#[test]
fn a_barrier_that_cannot_complete_shows_who_waits_where() {
    let body = "setp.lt.u32 %p0, %t, 40;\n@%p0 bar.sync 0;\n@!%p0 vote.sync.all.pred %p1, %p0, -1;";
    assert_eq!(
        fault(body, 64).to_string(),
        "test, block [0, 0, 0], thread [0, 0, 0]: the block's threads wait for one another for ever:
  thread [0, 0, 0] and 39 more wait for barrier 0, at test.ptx:5
  thread [40, 0, 0] and 23 more wait for the lanes 0xffffffff, at test.ptx:6
    at test.ptx:5"
    );
}

#[test]
fn memory_that_was_never_written_is_poison_in_every_block() {
    let body = ".local .f32 own; mov.u32 %r2, %ctaid.x; mad.wide.u32 %rd0, %r2, 8, %out;
        ld.shared.u32 %r0, [tile]; ld.local.u32 %r1, [own]; st.v2.u32 [%rd0], {%r0, %r1};
        st.shared.u32 [tile], 0; st.local.u32 [own], 0;";
    let mut machine = Machine::new();
    let (launch, out) = machine.prepare(DECLARATIONS, body, 1);
    machine.finish(Launch { grid: [20, 1, 1], ..launch }).unwrap();
    assert!(machine.words(out, 40).into_iter().all(|word| f32::from_bits(word).is_nan()));
}

#[test]
fn a_failed_assertion_has_the_lines_of_calls_and_of_inlining_needs_cargo() {
    let text = toolkit::compile("failing.cu", "-arch=sm_80 -rdc=true -lineinfo");
    let mut machine = Machine::new();
    let launch = machine.install(Program::link(&[("failing", &text)]).unwrap());
    let mut grid = Grid::new(Launch { grid: [2, 3, 1], block: [4, 4, 2], ..launch }).unwrap();
    let Status::Fault(fault) = machine.settle(&mut grid) else { panic!("it must fail") };
    assert_eq!((fault.cause, fault.block, fault.thread), (Cause::Assertion, [1, 2, 0], [3, 2, 1]));
    let message = "failing.cu:5: void check(int): assertion `code != 12321` failed";
    assert!(fault.message.ends_with(message), "{fault}");
    assert!(fault.lines.iter().all(|Line { file, .. }| file.ends_with("failing.cu")));
    assert_eq!(fault.lines.iter().map(|line| line.number).collect::<Vec<_>>(), [5, 9, 13, 17]);
    assert_eq!(machine.settle(&mut grid), Status::Fault(fault));
}
