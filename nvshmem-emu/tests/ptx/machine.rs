//! A plain host, and ways to launch on it.

use std::sync::Arc;

use crate::ptx::{
    Access, Call, Event, Fault, Grid, Group, Host, Launch, Program, Refusal, Reply, Status, lanes,
};

const BASE: u64 = 1 << 52;

type Imports = Box<dyn FnMut(&mut Call) -> Result<Reply, Refusal>>;

pub struct Machine {
    memory: Vec<u8>,
    /// How many more blocks fit.
    pub room: usize,
    pub retired: Vec<u64>,
    pub printed: String,
    pub group: Group,
    pub imports: Imports,
    /// Accesses and events, if they are wanted.
    pub log: Option<Vec<String>>,
    clock: u64,
}

impl Machine {
    pub fn new() -> Self {
        Self {
            memory: Vec::new(),
            room: 64,
            retired: Vec::new(),
            printed: String::new(),
            group: Group::Thread,
            imports: Box::new(|_| Err(Refusal { culprit: 0, message: "no such import".into() })),
            log: None,
            clock: 0,
        }
    }

    /// Gives the address of so many zeros.
    pub fn allocate(&mut self, size: usize) -> u64 {
        let start = self.memory.len().next_multiple_of(256);
        self.memory.resize(start + size, 0);
        BASE + start as u64
    }

    pub fn bytes(&mut self, address: u64, size: usize) -> Option<&mut [u8]> {
        self.memory.get_mut(address.wrapping_sub(BASE) as usize..)?.get_mut(..size)
    }

    pub fn words(&mut self, address: u64, count: usize) -> Vec<u32> {
        let bytes = self.bytes(address, 4 * count).unwrap();
        bytes.chunks(4).map(|word| u32::from_le_bytes(word.try_into().unwrap())).collect()
    }

    pub fn set_word(&mut self, address: u64, word: u32) {
        self.bytes(address, 4).unwrap().copy_from_slice(&word.to_le_bytes());
    }

    /// Gives a program its variables, and describes a launch of one thread of its first kernel.
    pub fn install(&mut self, program: Program) -> Launch {
        let all = program.variables();
        let variables: Arc<[u64]> =
            all.iter().map(|own| self.allocate(own.size as usize)).collect();
        for (variable, &address) in all.iter().zip(variables.iter()) {
            variable.initialise(self.bytes(address, variable.size as usize).unwrap(), &variables);
        }
        Launch {
            program: program.into(),
            kernel: 0,
            grid: [1; 3],
            block: [1; 3],
            dynamic_shared: 0,
            arguments: Vec::new(),
            variables,
            workspace: self.allocate(8),
            multiprocessors: 4,
            seed: 0,
        }
    }

    /// Describes a launch of `kernel(body)`, and gives the address of its 4096 bytes of `%out`.
    pub fn prepare(&mut self, declarations: &str, body: &str, threads: u32) -> (Launch, u64) {
        let program = Program::link(&[("test.ptx", &kernel(declarations, body))]).unwrap();
        let (launch, out) = (self.install(program), self.allocate(4096));
        (Launch { block: [threads, 1, 1], arguments: out.to_le_bytes().into(), ..launch }, out)
    }

    /// Runs a grid for as long as it progresses.
    pub fn settle(&mut self, grid: &mut Grid) -> Status {
        let status = (0..10_000).map(|_| grid.run(self, 50_000)).find(|s| *s != Status::Progressed);
        status.expect("it never ends")
    }

    /// Runs a launch that waits for nothing outside itself.
    pub fn finish(&mut self, launch: Launch) -> Result<(), Box<Fault>> {
        let mut grid = Grid::new(launch).unwrap_or_else(|error| panic!("{error}"));
        match (0..1000).map(|_| self.settle(&mut grid)).find(|status| *status != Status::Polling) {
            Some(Status::Finished) => Ok(()),
            Some(Status::Fault(fault)) => Err(fault),
            _ => panic!("it hangs: {:#?}", grid.waits()),
        }
    }

    fn each(
        &mut self,
        access: &Access,
        mut visit: impl FnMut(usize, &mut [u8]),
    ) -> Result<(), Refusal> {
        if let Some(log) = &mut self.log {
            log.push(describe(access));
        }
        lanes(access.lanes).try_for_each(|lane| {
            let address = access.addresses[lane];
            let refusal =
                || Refusal { culprit: lane, message: format!("{address:#x} is no buffer") };
            self.bytes(address, access.width).map(|bytes| visit(lane, bytes)).ok_or_else(refusal)
        })
    }
}

/// A text whose kernel has registers, its one parameter in `%out`, and `%tid.x` in `%t`. `%own` is
/// the address of that element of `%out`. The declarations start at line 2, and with one line of
/// them the body starts at line 4.
pub fn kernel(declarations: &str, body: &str) -> String {
    format!(
        ".version 8.0 .target sm_90 .address_size 64\n{declarations}\n\
         .entry test(.param .u64 out) {{ .reg .pred %p<8>; .reg .b32 %r<8>, %t; \
         .reg .b64 %rd<8>, %out, %own; ld.param.u64 %out, [out]; mov.u32 %t, %tid.x; \
         mad.wide.u32 %own, %t, 4, %out;\n{body}\n}}"
    )
}

fn describe(access: &Access) -> String {
    let Access { site, lanes, width, space, direction, order, scope, .. } = access;
    let (warp, line) = (site.warp, site.lines().next().unwrap().number);
    format!("{line}: warp {warp} {lanes:#x} {direction:?} {space} {width} {order:?} {scope:?}")
}

fn number(bytes: &[u8]) -> u128 {
    let mut all = [0; 16];
    all[..bytes.len()].copy_from_slice(bytes);
    u128::from_le_bytes(all)
}

fn put(bytes: &mut [u8], value: u128) {
    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
}

impl Host for Machine {
    fn admit(&mut self, _: u64) -> bool {
        self.room.checked_sub(1).map(|left| self.room = left).is_some()
    }

    fn retire(&mut self, block: u64) {
        self.room += 1;
        self.retired.push(block);
    }

    fn load(&mut self, access: &Access, values: &mut [u128; 32]) -> Result<(), Refusal> {
        self.each(access, |lane, bytes| values[lane] = number(bytes))
    }

    fn store(&mut self, access: &Access, values: &[u128; 32]) -> Result<(), Refusal> {
        self.each(access, |lane, bytes| put(bytes, values[lane]))
    }

    fn update(
        &mut self,
        access: &Access,
        new: &mut dyn FnMut(usize, u128) -> u128,
    ) -> Result<(), Refusal> {
        self.each(access, |lane, bytes| put(bytes, new(lane, number(bytes))))
    }

    fn group(&self, _: usize) -> Group {
        self.group
    }

    fn call(&mut self, call: &mut Call) -> Result<Reply, Refusal> {
        (self.imports)(call)
    }

    fn print(&mut self, text: &[u8]) {
        self.printed += &String::from_utf8_lossy(text);
    }

    fn nanoseconds(&mut self) -> u64 {
        self.clock += 100;
        self.clock
    }

    fn observe(&mut self, event: &Event) {
        let Some(log) = &mut self.log else { return };
        log.push(match *event {
            Event::Shared(access) => describe(&access),
            Event::Fence { site, lanes, order, scope } => {
                format!(
                    "block {} warp {} {lanes:#x} fence {order:?} {scope:?}",
                    site.block, site.warp
                )
            }
            Event::WarpSync { block, warp, lanes } => {
                format!("block {block} warp {warp} {lanes:#x} sync")
            }
            Event::Arrival { block, barrier, warp } => {
                format!("block {block} warp {warp} at {barrier}")
            }
            Event::Barrier { block, barrier, warps, is_whole } => {
                format!(
                    "block {block} {barrier} frees {warps:#b}{}",
                    if is_whole { "" } else { " of some" }
                )
            }
        });
    }
}
