//! Teams, and how their members meet.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::{Call, Job};
use crate::driver::context;
use crate::engine::{self, census};
use crate::memory::segment::{Counter, MAX_PES, MAX_TEAMS, Segment};
use crate::os::lock;
use crate::races::{self, Doer, Event};
use crate::settings;

pub const INVALID: c_int = -1;
pub const WORLD: c_int = 0;
pub const NODE: c_int = 2;
pub const SAME_PLACE_ON_NODE: c_int = 3;
/// Internal: the PEs that share a GPU without MPS.
pub const SAME_GPU: c_int = 4;

/// What a member says that it is doing when it arrives. All must say the same.
pub trait Purpose: Hash + Debug + Copy + Send + Sync + 'static {}
impl<T: Hash + Debug + Copy + Send + Sync + 'static> Purpose for T {}

pub struct Team {
    segment: Arc<Segment>,
    /// The world's PEs, in order of rank.
    pub members: Vec<usize>,
    pub rank: usize,
    /// The handles that it takes: its own, then those of the library's helper teams.
    handles: Vec<usize>,
    counter: &'static Counter,
    counter_index: usize,
    rounds: AtomicU64,
    busy: AtomicBool,
    /// Those that a large collective has made of it.
    pub copies: AtomicUsize,
    destroyed: AtomicBool,
}

/// A team's one collective in progress on this PE.
pub struct Claim(Arc<Team>);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.busy.store(false, SeqCst);
    }
}

impl Team {
    pub fn new(segment: &Arc<Segment>, members: Vec<usize>, counter: usize) -> Self {
        Self {
            segment: Arc::clone(segment),
            rank: members.iter().position(|&pe| pe == segment.me).expect("only members have one"),
            members,
            handles: Vec::new(),
            counter: &segment.control.counters[counter],
            counter_index: counter,
            rounds: AtomicU64::new(0),
            busy: AtomicBool::new(false),
            copies: AtomicUsize::new(0),
            destroyed: AtomicBool::new(false),
        }
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    pub fn claim(self: &Arc<Self>, purpose: impl Purpose) -> Claim {
        require!(!self.destroyed.load(SeqCst), "{purpose:?} ran after its team was destroyed");
        require!(
            !self.busy.swap(true, SeqCst),
            "{purpose:?} ran while another collective of this PE was using team {}",
            self.handles[0]
        );
        Claim(Arc::clone(self))
    }

    /// A collective that only waits for every member.
    pub async fn sync(self: Arc<Self>, purpose: impl Purpose) {
        let _claim = self.claim(purpose);
        self.meet(purpose).await;
    }

    /// Arrives, and waits for every member.
    pub async fn meet(&self, purpose: impl Purpose) {
        let meeting = self.arrive(purpose, true).await;
        self.all_arrived().await;
        races::emit(Event::Leave { by: Doer::current().unit, meeting });
    }

    /// Returns the name of the meeting. A member that `stays` will wait for the others.
    pub async fn arrive(&self, purpose: impl Purpose, stays: bool) -> (usize, u64) {
        self.all_arrived().await;
        let round = self.rounds.fetch_add(1, SeqCst) + 1;
        let (by, meeting) = (Doer::current().unit, (self.counter_index, round));
        races::emit(Event::Arrive { by, meeting, members: self.size(), stays });
        let mut digest = DefaultHasher::new();
        purpose.hash(&mut digest);
        let ours = (digest.finish() << 1) | (round % 2);
        let theirs = self.counter.call.swap(ours, SeqCst);
        require!(
            theirs == ours || theirs % 2 != round % 2,
            "{purpose:?} met a different collective call of another PE, among {:?}",
            self.members
        );
        if self.counter.arrivals.fetch_add(1, SeqCst) + 1 == round * self.size() as u64 {
            self.members.iter().for_each(|&pe| self.segment.desk(pe).wake());
        }
        meeting
    }

    /// Waits until every member has arrived as often as this one.
    async fn all_arrived(&self) {
        let all = self.rounds.load(SeqCst) * self.size() as u64;
        engine::until(|| {
            let absent = all.saturating_sub(self.counter.arrivals.load(SeqCst));
            if absent > 0 {
                census::waiting(|| {
                    let site = Doer::current().site("a collective").read();
                    format!("{site} waits for {absent} more of PEs {:?}", self.members)
                });
            }
            absent == 0
        })
        .await;
    }
}

/// Shows the other PEs that this one has taken the handles, or given them back.
fn flip(segment: &Segment, handles: &[usize]) {
    for handle in handles {
        segment.desk(segment.me).teams[handle / 64].fetch_xor(1 << (handle % 64), SeqCst);
    }
}

/// This PE's teams, by handle.
pub struct Teams {
    live: Mutex<BTreeMap<c_int, Arc<Team>>>,
    pub predefined: usize,
    pub limit: usize,
    /// The handles that a new multicast team takes besides its own.
    pub copies: usize,
}

impl Teams {
    pub fn new(segment: &Arc<Segment>) -> Self {
        let Segment { me, pes, ref machine, .. } = **segment;
        // From 3.5, each multicast team is given 15 copies when it is made, its own teams too.
        let (default, own, copied) = match machine.release {
            release if release < [3, 5, 0] => (32, 6, 0),
            release if release < [3, 9, 0] => (128, 6, 4),
            _ => (256, 9, 7),
        };
        let copies = if machine.multicast && copied > 0 { 15 } else { 0 };
        let (predefined, least) = (own + copied * copies, if machine.multicast { 64 } else { own });
        let limit = settings::number("NVSHMEM_MAX_TEAMS").unwrap_or(default).max(least);
        require!(limit <= MAX_TEAMS, "a limit of more than {MAX_TEAMS} teams is not emulated");
        require!(
            limit >= predefined,
            "start-up: the library's {predefined} teams exceed NVSHMEM_MAX_TEAMS"
        );
        let teams = Self { live: Mutex::default(), predefined, limit, copies };
        let rank_on_node = |pe: usize| pe - machine.pes[pe].node;
        for handle in WORLD..=SAME_GPU {
            let members: Vec<_> = (0..pes)
                .filter(|&pe| match handle {
                    WORLD => true,
                    SAME_PLACE_ON_NODE => rank_on_node(pe) == rank_on_node(me),
                    SAME_GPU => machine.pes[pe].gpu == machine.pes[me].gpu,
                    _ => segment.is_near(pe),
                })
                .collect();
            let counter = handle as usize * MAX_PES + members[0];
            teams.add(Team::new(segment, members, counter), vec![handle as usize]);
        }
        teams
    }

    pub fn add(&self, team: Team, handles: Vec<usize>) -> c_int {
        let (handle, team) = (handles[0] as c_int, Team { handles, ..team });
        flip(&team.segment, &team.handles);
        lock(&self.live).insert(handle, Arc::new(team));
        handle
    }

    /// The lowest handles that are free on all of `pes`, if there are so many.
    pub fn free_handles(
        &self,
        segment: &Segment,
        pes: &[usize],
        count: usize,
    ) -> Option<Vec<usize>> {
        let is_free = |handle: &usize| {
            let used = |&pe: &usize| segment.desk(pe).teams[handle / 64].load(SeqCst);
            pes.iter().map(used).all(|used| (used >> (handle % 64)) & 1 == 0)
        };
        let free: Vec<_> = (self.predefined..self.limit).filter(is_free).take(count).collect();
        (free.len() == count).then_some(free)
    }

    pub fn take_for_good(&self, segment: &Segment, count: usize) -> bool {
        let free = self.free_handles(segment, &[segment.me], count);
        free.inspect(|handles| flip(segment, handles)).is_some()
    }

    pub fn get(&self, call: &str, handle: c_int) -> Arc<Team> {
        let team = lock(&self.live).get(&handle).cloned();
        team.unwrap_or_else(|| fail!("{call}: {handle} is not a team of this PE"))
    }

    fn query(
        &self,
        call: &str,
        handle: c_int,
        answer: impl FnOnce(&Team) -> Option<usize>,
    ) -> c_int {
        let team = (handle != INVALID).then(|| self.get(call, handle));
        team.and_then(|team| answer(&team)).map_or(-1, |answer| answer as c_int)
    }

    pub fn rank(&self, team: c_int) -> c_int {
        self.query("nvshmem_team_my_pe", team, |team| Some(team.rank))
    }

    pub fn size(&self, team: c_int) -> c_int {
        self.query("nvshmem_team_n_pes", team, |team| Some(team.size()))
    }

    pub fn translate(&self, from: c_int, rank: c_int, to: c_int) -> c_int {
        const NAME: &str = "nvshmem_team_translate_pe";
        let pe = self.query(NAME, from, |from| {
            let size = from.size();
            require!(
                rank >= 0 && rank as usize != size,
                "{NAME}: no rank {rank} in a team of {size}"
            );
            from.members.get(rank as usize).copied()
        });
        self.query(NAME, to, |to| to.members.iter().position(|&member| member as c_int == pe))
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_team_my_pe(team: c_int) -> c_int {
    Job::running("nvshmem_team_my_pe").teams.rank(team)
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_team_n_pes(team: c_int) -> c_int {
    Job::running("nvshmem_team_n_pes").teams.size(team)
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_team_translate_pe(from: c_int, rank: c_int, to: c_int) -> c_int {
    Job::running("nvshmem_team_translate_pe").teams.translate(from, rank, to)
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_team_destroy(handle: c_int) {
    let call = Call::enter("nvshmem_team_destroy");
    if handle == INVALID {
        return;
    }
    let team = call.team(handle);
    require!(
        handle as usize >= call.teams.predefined,
        "{}: team {handle} is predefined",
        call.name
    );
    call.cuda(context::synchronize(call.context));
    team.destroyed.store(true, SeqCst);
    lock(&call.teams.live).remove(&handle);
    // Before 3.9 its copies stay.
    let kept =
        if call.segment.machine.release < [3, 9, 0] { team.handles.len() / 15 * 15 } else { 0 };
    flip(&call.segment, &team.handles[..team.handles.len() - kept]);
}
