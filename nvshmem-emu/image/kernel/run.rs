//! A kernel as a task: slices of the interpreter, with the device library behind it.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use super::memory::Memory;
use super::residency::Footprint;
use super::sites::{Sites, users_line};
use super::witness::Witness;
use crate::caller::{Caller, Promise};
use crate::driver::module::Module;
use crate::engine::{self, census, delay};
use crate::library::Job;
use crate::library::device::{Calls, Function};
use crate::memory::{self, Kind, Physical, Place, Region};
use crate::ptx::{self, Access, Awaited, Call, Event, Grid, Group, Refusal, Reply, Status, Wait};
use crate::races::{self, Fence, note};
use crate::report;

/// How many instructions a kernel's warps run before other work has a turn: a millisecond or two.
const SLICE: u64 = 20_000;

/// A checked launch, which a graph may run many times.
pub struct Plan {
    pub launch: ptx::Launch,
    pub module: Arc<Module>,
    /// By the program's imports.
    pub functions: Vec<Option<Function>>,
    pub footprint: Footprint,
    pub cooperative: bool,
    pub caller: Caller,
}

impl Plan {
    pub async fn run(self: Arc<Self>) {
        static LAUNCHES: AtomicU64 = AtomicU64::new(0);
        delay::perhaps().await;
        let mut launch = self.launch.clone();
        launch.seed ^=
            (LAUNCHES.fetch_add(1, SeqCst) << 32) ^ (report::PE.load(SeqCst) as u64) << 20;
        let workspace = self.cooperative.then(|| {
            let storage = Physical::new(8).unwrap_or_else(|| fail!("a launch: the GPU is full"));
            Region::add(memory::fresh_addresses(8, 512), 8, Kind::Variable(storage, "grid".into()))
        });
        launch.workspace = workspace.as_ref().map_or(0, |region| region.start as u64);
        let mut grid = Grid::new(launch).expect("the launch has been checked");
        let mut calls =
            Calls::new(self.module.registered.load(SeqCst).then(|| Job::running("a kernel")));

        let mut witness = Witness::new(Sites::new(self.name(), self.caller));
        if self.caller.promise == Promise::Completes {
            note::fence(Fence::Quiet);
        }

        engine::until(|| self.slice(&mut grid, &mut calls, &mut witness)).await;
        calls.finish().await;
        witness.land();
        workspace.inspect(|region| region.free());
    }

    fn name(&self) -> &str {
        &self.launch.program.kernels()[self.launch.kernel].name
    }

    /// Tells a census what its threads spin on. The library's calls tell for themselves.
    fn tell_census(&self, grid: &Grid) {
        let name = self.name();
        for Wait { awaited, lines, .. } in grid.waits() {
            let line =
                users_line(lines.iter()).map(|line| format!(" at {line}")).unwrap_or_default();
            let what = match awaited {
                Awaited::Memory { address, value, .. } => {
                    match Place::allocation_holding("a kernel", address as usize) {
                        Ok((whole, offset)) => {
                            format!("on {}, and it is {value}", whole.name_of(offset))
                        }
                        Err(_) => format!("on shared memory, which holds {value}"),
                    }
                }
                Awaited::Loop => "in a loop".into(),
                _ => continue,
            };
            census::waiting(|| format!("`{name}`{line} spins {what}"));
        }
        if grid.unadmitted() > 0 {
            census::waiting(|| {
                format!(
                    "`{name}`, launched{}, has {} blocks that the GPU has no room for until others \
                     end. Blocks that wait for each other need a cooperative launch",
                    self.caller.whereabouts(),
                    grid.unadmitted()
                )
            });
        }
    }

    fn whereabouts(&self, call: &Call) -> String {
        let (site, name) = (call.site(0), self.name());
        let (block, thread) = site.coordinates(call.threads[0] as usize % 32);
        let lines: String = site.lines().take(32).map(|line| format!("\n    at {line}")).collect();
        let launched = self.caller.whereabouts();
        format!(
            "\n    in {name}, block {block:?}, thread {thread:?}{lines}\n    launched{launched}"
        )
    }

    /// Says whether the kernel has ended.
    fn slice(&self, grid: &mut Grid, calls: &mut Calls, witness: &mut Witness) -> bool {
        let (memory, is_checked) = (Memory::default(), races::is_on());
        let mut host = Host { plan: self, calls, memory, witness, is_checked, made_room: false };
        let status = grid.run(&mut host, SLICE);
        host.witness.flush();
        let elsewhere = host.memory.watches_elsewhere | host.calls.take_watches_elsewhere();
        match status {
            Status::Finished => return true,
            Status::Fault(fault) => fail!("{fault}\n    launched{}", self.caller.whereabouts()),
            Status::Progressed => engine::poll_again_at(Instant::now()),
            _ if host.made_room => engine::poll_again_at(Instant::now()),
            Status::Polling => engine::poll_again_at(Instant::now() + engine::PATIENCE),
            Status::Stalled => {
                if elsewhere {
                    engine::look_again_at(Instant::now() + engine::PATIENCE);
                }
                if census::is_being_taken() {
                    self.tell_census(grid);
                }
            }
        }
        false
    }
}

struct Host<'a> {
    plan: &'a Plan,
    calls: &'a mut Calls,
    memory: Memory,
    witness: &'a mut Witness,
    is_checked: bool,
    /// Whether a block has ended, for which another kernel may be waiting.
    made_room: bool,
}

impl Host<'_> {
    /// Makes an access, between its two notes to the race checker.
    #[inline]
    fn access(
        &mut self,
        access: &Access,
        make: impl FnOnce(&mut Memory) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        if self.is_checked {
            self.witness.before(access, &mut |address| self.memory.locate(access, address));
        }
        make(&mut self.memory)?;
        if self.is_checked {
            self.witness.after(access, &mut |address| self.memory.locate(access, address));
        }
        Ok(())
    }

    fn function(&self, import: usize) -> &Function {
        self.plan.functions[import].as_ref().expect("the launch has resolved it")
    }
}

impl ptx::Host for Host<'_> {
    fn admit(&mut self, _block: u64) -> bool {
        self.plan.footprint.take()
    }

    fn retire(&mut self, block: u64) {
        self.witness.retire(block);
        self.plan.footprint.give_back();
        self.made_room = true;
    }

    fn load(&mut self, access: &Access, values: &mut [u128; 32]) -> Result<(), Refusal> {
        self.access(access, |memory| memory.load(access, values))
    }

    fn store(&mut self, access: &Access, values: &[u128; 32]) -> Result<(), Refusal> {
        self.access(access, |memory| memory.store(access, values))
    }

    fn update(
        &mut self,
        access: &Access,
        new: &mut dyn FnMut(usize, u128) -> u128,
    ) -> Result<(), Refusal> {
        self.access(access, |memory| memory.update(access, new))
    }

    fn group(&self, import: usize) -> Group {
        self.function(import).group
    }

    fn call(&mut self, call: &mut Call) -> Result<Reply, Refusal> {
        let function = *self.function(call.import);
        if !call.again {
            self.witness.gather_group(call, function.group);
        }
        let doer = self.witness.doer(call, function.name);
        let reply =
            doer.does(|| self.calls.answer(function, call, |call| self.plan.whereabouts(call)))?;
        if reply != Reply::Pending {
            self.witness.gather_group(call, function.group);
        }
        Ok(reply)
    }

    fn print(&mut self, text: &[u8]) {
        let mut stdout = std::io::stdout();
        // A GPU does not report a closed output either.
        let _ = stdout.write_all(text).and_then(|()| stdout.flush());
    }

    fn nanoseconds(&mut self) -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_nanos() as u64
    }

    fn locate(&self, address: u64) -> Option<String> {
        let (place, offset) = memory::Place::allocation_holding("a kernel", address as _).ok()?;
        Some(format!("at offset {offset} of {place}"))
    }

    fn observe(&mut self, event: &Event) {
        if let Event::Fence { .. } = event {
            fence(SeqCst);
        }
        if self.is_checked {
            self.witness.observe(event);
        }
    }
}
