//! What the host is asked and told.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::machine::Machine;
use crate::ptx::{
    Awaited, Call, Cause, Direction, Grid, Group, Location, Order, Refusal, Reply, Scope, Site,
    Status, WINDOW,
};

const IMPORTS: &str = ".extern .func (.param .b32 r) ask(.param .b64 a, .param .align 2 .b8 h[2]); \
    .extern .func other(); .shared .u32 tile[64];";
/// Calls `ask(%rd0, %t)`, and puts the result in `%r0`.
const ASK: &str = "{ .param .b8 h[2]; st.param.b16 [h], %t; call (%r0), ask, (%rd0, h); }";

fn start(
    body: &str,
    threads: u32,
    group: Group,
    imports: impl FnMut(&mut Call) -> Result<Reply, Refusal> + 'static,
) -> (Machine, Grid, u64) {
    let mut machine = Machine::new();
    (machine.group, machine.imports) = (group, Box::new(imports));
    let (launch, out) = machine.prepare(IMPORTS, &body.replace("ASK", ASK), threads);
    (machine, Grid::new(launch).unwrap(), out)
}

#[test]
fn the_host_sees_each_access_once_for_a_warp_and_all_that_orders_them() {
    let body = "ld.acquire.gpu.u32 %r0, [%own];
        setp.lt.u32 %p0, %t, 4; @%p0 st.volatile.v2.u64 [%out], {%rd0, %rd1};
        red.release.cta.shared.add.u32 [tile], 1; atom.sys.exch.b64 %rd0, [%out], 0;
        membar.gl; fence.sys; @%p0 bar.warp.sync 0xf; bar.sync 2;";
    let (mut machine, mut grid, _) = start(body, 8, Group::Thread, |_| unreachable!());
    machine.log = Some(Vec::new());
    assert_eq!(machine.settle(&mut grid), Status::Finished);
    let expected = [
        &format!(
            "4: warp 0 0xff {:?} global 4 {:?} {:?}",
            Direction::Read,
            Order::Acquire,
            Scope::Device
        ),
        "5: warp 0 0xf Write global 16 Volatile System",
        "6: warp 0 0xff Update shared 4 Release Block",
        "6: warp 0 0xff Update global 8 Relaxed System",
        "block 0 warp 0 0xff fence Sequential Device",
        "block 0 warp 0 0xff fence AcquireRelease System",
        "block 0 warp 0 0xf sync",
        "block 0 warp 0 at 2",
        "block 0 2 frees 0b1",
    ];
    assert_eq!(machine.log.unwrap(), expected);
}

#[test]
fn each_thread_s_call_completes_by_itself() {
    let (open, first_calls) = (Rc::new(Cell::new(false)), Rc::new(Cell::new(0)));
    let (is_open, count) = (open.clone(), first_calls.clone());
    let answer = move |call: &mut Call| {
        count.set(count.get() + u32::from(!call.again));
        let (wide, thread) = (call.argument(0, 0), call.argument(0, 1));
        assert_eq!((call.import, call.block, call.threads), (0, 0, &[thread as u32][..]));
        Ok(if thread % 2 == 0 || is_open.get() {
            Reply::Done((wide >> 40) + thread)
        } else {
            Reply::Pending
        })
    };
    let (mut machine, mut grid, out) =
        start("mov.u64 %rd0, 100 << 40; ASK st.u32 [%own], %r0;", 4, Group::Thread, answer);
    assert_eq!(machine.settle(&mut grid), Status::Stalled);
    assert_eq!(machine.words(out, 4), [100, 0, 102, 0]);
    assert_eq!(
        grid.waits()[0].to_string(),
        "thread [1, 0, 0] and 1 more wait in ask, at test.ptx:4"
    );
    open.set(true);
    assert_eq!(machine.settle(&mut grid), Status::Finished);
    assert_eq!((machine.words(out, 4), first_calls.get()), (vec![100, 101, 102, 103], 4));
}

#[test]
fn a_group_s_live_threads_call_once_together_from_wherever_they_are() {
    let body = "setp.ge.u32 %p0, %t, 70; @%p0 exit; and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0;
        @%p0 bra even; ASK bra done;
        even: ASK
        done: st.u32 [%own], %r0;";
    for (group, expected) in
        [(Group::Warp, vec![(0, 32), (32, 32), (64, 6)]), (Group::Block, vec![(0, 70)])]
    {
        let calls = Rc::new(RefCell::new(Vec::new()));
        let seen = calls.clone();
        let answer = move |call: &mut Call| {
            for (member, &thread) in call.threads.iter().enumerate() {
                let site: Site = call.site(member);
                let location: Location = site.stack().next().unwrap();
                let line = site.program().lines(location).next().unwrap().number;
                assert_eq!((call.argument(member, 1), line), (thread.into(), 6 - thread % 2));
            }
            assert_eq!(call.block_size(), 128);
            seen.borrow_mut().push((call.threads[0], call.threads.len()));
            Ok(if call.again { Reply::Done(9) } else { Reply::Pending })
        };
        let (mut machine, mut grid, out) = start(body, 128, group, answer);
        assert_eq!(machine.settle(&mut grid), Status::Finished);
        assert_eq!(machine.words(out, 71), [[9; 70].as_slice(), &[0]].concat());
        calls.borrow_mut().sort_unstable();
        assert_eq!(
            *calls.borrow(),
            expected.iter().flat_map(|&call| [call; 2]).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_group_that_makes_different_calls_is_a_fault() {
    let body = "setp.lt.u32 %p0, %t, 32; @%p0 call other; ASK";
    let (mut machine, mut grid, _) = start(body, 64, Group::Block, |_| unreachable!());
    let Status::Fault(fault) = machine.settle(&mut grid) else { panic!("it must fail") };
    assert!(
        fault.message.contains("[0, 0, 0] and 31 more wait for the others to call other"),
        "{fault}"
    );
    assert!(
        fault.message.contains("[32, 0, 0] and 31 more wait for the others to call ask"),
        "{fault}"
    );
}

#[test]
fn a_loop_round_calls_that_change_nothing_stalls() {
    let body = "mov.u64 %rd0, 0; loop: call other; ASK setp.eq.u32 %p0, %r0, 0; @%p0 bra loop;";
    let flag = Rc::new(Cell::new(0));
    let value = flag.clone();
    let answer =
        move |call: &mut Call| Ok([Reply::Polled(value.get()), Reply::Constant(0)][call.import]);
    let (mut machine, mut grid, _) = start(body, 3, Group::Thread, answer);
    assert_eq!(machine.settle(&mut grid), Status::Stalled);
    assert_eq!(grid.waits()[0].awaited, Awaited::Loop);
    flag.set(1);
    assert_eq!(machine.settle(&mut grid), Status::Finished);
}

/// Doubles the word that each member points at.
fn double(call: &mut Call) -> Result<Reply, Refusal> {
    for member in 0..call.threads.len() {
        let (address, mut word) = (call.argument(member, 0), [0; 4]);
        assert!(WINDOW.contains(&address));
        let refusal = |message| Refusal { culprit: member, message };
        call.read(member, address, &mut word).map_err(refusal)?;
        call.write(member, address, &(u32::from_le_bytes(word) << 1).to_le_bytes())
            .map_err(refusal)?;
    }
    Ok(Reply::Done(0))
}

#[test]
fn the_host_reaches_a_thread_s_own_memory_within_its_bounds() {
    let shared = "cvta.shared.u64 %rd0, tile; mad.wide.u32 %rd0, %t, 4, %rd0;";
    for pointer in [shared, ".local .u32 own; cvta.local.u64 %rd0, own;"] {
        let body =
            format!("{pointer} st.u32 [%rd0], %t; ASK ld.u32 %r0, [%rd0]; st.u32 [%own], %r0;");
        let (mut machine, mut grid, out) = start(&body, 64, Group::Block, double);
        assert_eq!(machine.settle(&mut grid), Status::Finished);
        assert_eq!(machine.words(out, 64), (0..128).step_by(2).collect::<Vec<_>>());
    }
    let wrong = [
        (shared, 64, "outside the 256 bytes of shared"),
        ("cvta.param.u64 %rd0, out;", 0, "cannot be written"),
    ];
    for (pointer, thread, message) in wrong {
        let (mut machine, mut grid, _) = start(&format!("{pointer} ASK"), 65, Group::Block, double);
        let Status::Fault(fault) = machine.settle(&mut grid) else { panic!("it must fail") };
        assert!(fault.message.contains(message), "{fault}");
        assert_eq!((fault.cause, fault.thread[0]), (Cause::Import, thread));
    }
}
