//! Tells the race checker what a kernel's threads do.

use std::collections::HashMap;

use super::sites::Sites;
use crate::ptx::{self, Call, Direction, Group, Order, Scope, Site, lanes};
use crate::races::{
    self, Access, Buffer, BufferId, Change, Class, Completion, Doer, Effect, Event, Fence,
    Gathering, Text, Unit,
};

/// More than any block has.
const SHARED_BYTES: usize = 1 << 20;

/// How many of the latest loads and stores a later one may continue.
const HELD: usize = 4;

/// Finds the buffer that holds an address, and the offset there.
pub type Locate<'a> = &'a mut dyn FnMut(u64) -> Option<(Buffer, usize)>;

/// One run of a kernel.
pub struct Witness {
    actor: Unit,
    pub sites: Sites,
    /// The warps that have come to each barrier of each block.
    arrivals: HashMap<(u64, u8), u32>,
    /// Plain accesses that are not yet logged, so that a loop over bytes makes one event.
    held: Vec<Access>,
}

/// Relaxed vectors are taken for data that has its flags inside it. They race with no other atomic
/// access, and a clock for each would slow the checker tenfold.
fn carries_no_order(access: &ptx::Access) -> bool {
    access.order == Order::Plain || access.width > 8 && access.order == Order::Relaxed
}

impl Witness {
    pub fn new(sites: Sites) -> Self {
        Self { actor: Doer::current().unit, sites, arrivals: HashMap::new(), held: Vec::new() }
    }

    fn first_thread(&self, site: Site) -> Unit {
        self.actor.with_block(site.block).with_thread(32 * site.warp as usize)
    }

    /// Logs an access's write. That comes before it is made, and so before anyone has seen it.
    pub fn before(&mut self, access: &ptx::Access, locate: Locate) {
        let effect = match (access.direction, access.order) {
            (Direction::Read, _) => return,
            (Direction::Write, _) if carries_no_order(access) => Effect::Write,
            _ => Effect::Change { change: Change::Other, old: 0 },
        };
        if matches!(access.order, Order::Release | Order::AcquireRelease) {
            self.fence(access.site, access.lanes, access.scope);
        }
        self.log(access, effect, locate);
    }

    /// Logs its read, which comes after whatever it has seen.
    pub fn after(&mut self, access: &ptx::Access, locate: Locate) {
        let effect = match (access.direction, access.order) {
            (Direction::Write, _) => return,
            (Direction::Read, _) if carries_no_order(access) => Effect::Read,
            (_, order) => {
                let acquires = matches!(order, Order::Acquire | Order::AcquireRelease);
                Effect::Observe {
                    condition: None,
                    acquires: acquires && access.scope > Scope::Block,
                }
            }
        };
        self.log(access, effect, locate);
    }

    /// Makes one event of each run of lanes whose addresses are evenly spaced in one buffer.
    fn log(&mut self, access: &ptx::Access, effect: Effect, locate: Locate) {
        let (what, class) = match (access.direction, access.order) {
            (Direction::Update, _) => ("an atomic", Class::Cuda(access.scope)),
            (Direction::Read, Order::Plain) => ("a load", Class::Plain),
            (Direction::Write, Order::Plain) => ("a store", Class::Plain),
            (Direction::Read, _) => ("a volatile or atomic load", Class::Cuda(access.scope)),
            (Direction::Write, _) => ("a volatile or atomic store", Class::Cuda(access.scope)),
        };
        let (site, addresses) = (self.sites.of(access.site, what), access.addresses);
        let mut left = access.lanes;
        while let Some(first) = lanes(left).next() {
            let Some((buffer, offset)) = locate(addresses[first]) else { return };
            let stride = addresses[(first + 1) % 32].wrapping_sub(addresses[first]) as isize;
            let continues = |step: &usize| {
                let distance = stride.wrapping_mul(*step as isize);
                left >> (first + step) & 1 == 1
                    && addresses[first + step] == addresses[first].wrapping_add(distance as u64)
                    && offset.wrapping_add_signed(distance) < buffer.len
            };
            let count = (0..32 - first).take_while(continues).count().max(1);
            left &= !(u32::MAX >> (32 - count) << first);
            let thread = 32 * access.site.warp as usize + first;
            let by = self.actor.with_block(access.site.block).with_thread(thread);
            let (bytes, completion) = (access.width, Completion::Now);
            #[rustfmt::skip]
            self.hold(Access {
                by, across_threads: true, site, buffer, offset, bytes, count, stride, class, effect,
                completion, pair: 0,
            });
        }
    }

    fn hold(&mut self, access: Access) {
        if access.class != Class::Plain {
            return self.emit(Event::Access(access));
        }
        if let Some(held) = self.held.iter_mut().find(|held| held.is_continued_by(&access)) {
            return held.bytes += access.bytes;
        }
        if self.held.len() == HELD {
            self.held.remove(0).log();
        }
        self.held.push(access);
    }

    /// Logs what is held. That must come before anything that synchronises.
    pub fn flush(&mut self) {
        self.held.drain(..).for_each(Access::log);
    }

    fn emit(&mut self, event: Event) {
        self.flush();
        races::emit(event);
    }

    fn fence(&mut self, site: Site, lanes: u32, scope: Scope) {
        self.emit(Event::Fence { by: self.first_thread(site), lanes, fence: Fence::Cuda(scope) });
    }

    fn gather(&mut self, block: u64, who: Gathering) {
        self.emit(Event::Gather { block: self.actor.with_block(block), who });
    }

    pub fn observe(&mut self, event: &ptx::Event) {
        match *event {
            ptx::Event::Shared(access) => {
                let id = BufferId::Shared(self.actor.with_block(access.site.block));
                let name = *self.sites.shared.get_or_insert_with(|| {
                    Text::of("shared", || "the block's shared memory".into())
                });
                let buffer =
                    Buffer { id, len: SHARED_BYTES, name, element: 0, allows_races: false };
                let mut locate = |address| Some((buffer, address as usize));
                self.before(&access, &mut locate);
                self.after(&access, &mut locate);
            }
            ptx::Event::Fence { site, lanes, scope, .. } => self.fence(site, lanes, scope),
            ptx::Event::WarpSync { block, warp, lanes } => {
                self.gather(block, Gathering::Lanes { warp, lanes });
            }
            ptx::Event::Arrival { block, barrier, warp } => {
                *self.arrivals.entry((block, barrier)).or_default() |= 1 << warp;
            }
            ptx::Event::Barrier { block, barrier, warps: released, is_whole } => {
                let arrived = self.arrivals.remove(&(block, barrier)).unwrap_or(0);
                let some = Gathering::Warps { arrived, released };
                self.gather(
                    block,
                    if is_whole && arrived == released { Gathering::Block } else { some },
                );
            }
        }
    }

    /// The first thread of a group makes its call.
    pub fn doer(&mut self, call: &Call, name: &'static str) -> Doer {
        self.flush();
        Doer {
            unit: self.actor.with_block(call.block).with_thread(call.threads[0] as usize),
            site: Some(self.sites.of(call.site(0), name)),
            in_users_kernel: !self.sites.is_a_shim,
        }
    }

    /// The library synchronises a group on either side of its call.
    pub fn gather_group(&mut self, call: &Call, group: Group) {
        let (warp, lanes) = (call.threads[0] / 32, u32::MAX);
        match group {
            Group::Thread => {}
            Group::Warp => self.gather(call.block, Gathering::Lanes { warp, lanes }),
            Group::Block => self.gather(call.block, Gathering::Block),
        }
    }

    pub fn retire(&mut self, block: u64) {
        self.emit(Event::Retire(self.actor.with_block(block)));
    }

    pub fn land(self) {
        races::emit(Event::Land(self.actor));
    }
}
