//! Random sequences of calls, compared with a plain model.
//!
//! Every PE draws the same steps, plays its own part of each, and keeps a model of every PE's
//! memory. A step that would race with an earlier one gets a barrier first.

use std::ops::Range;

use nvshmem::{Algorithm, Atomic, Buffer, Compare, Outcome, Pe, PeId, Queue, Signals, Strides};
use nvshmem::{Registered, Team, Update, View};

use crate::support::trial::Collective;
use crate::support::{Random, Way, assert_same, pattern, settle_at, unchecked};

const STEPS: usize = 600;
/// No transfer has this many rows.
const LONGEST: usize = 700;

#[nvshmem::test(pes = [1, 2, 3, 4, 8], config = unchecked)]
fn one_node(pe: &Pe) -> Outcome {
    // The emulator draws a seed for each job. A GPU takes the one given, or a fixed one.
    let seed = std::env::var("NVSHMEM_RS_SEED").map_or(Ok(0), |seed| seed.parse::<u64>())?;
    let seed = pe.all_gather_value(pe.world(), seed)?[0];
    println!("NVSHMEM_RS_SEED={seed}");
    let mut model = Model::new(pe, seed)?;
    for step in 0..STEPS {
        model.step(step).map_err(|error| format!("step {step}: {error}"))?;
    }
    (0..model.handles.len()).try_for_each(|handle| model.verify(handle, STEPS))?;
    drop(model);
    settle_at(pe, 0)
}

#[nvshmem::test(pes = [5, 7], emulated, config = unchecked)]
fn one_emulated_node(pe: &Pe) -> Outcome {
    one_node(pe)
}

#[nvshmem::test(pes = [2, 6, 8], nodes = 2, config = unchecked)]
fn two_nodes(pe: &Pe) -> Outcome {
    one_node(pe)
}

/// Elements of an allocation.
#[derive(Clone)]
struct Place {
    allocation: usize,
    range: Range<usize>,
}

impl Place {
    fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (&self.range, &other.range);
        self.allocation == other.allocation && a.start < b.end && b.start < a.end
    }
}

/// An owning handle, and what it should cover.
struct Handle {
    buffer: Buffer<u32>,
    place: Place,
}

struct Model {
    pe: Pe,
    q: Queue,
    ways: Vec<Way>,
    random: Random,
    /// By allocation, then by PE.
    memory: Vec<Vec<Vec<u32>>>,
    handles: Vec<Handle>,
    /// Handles that the model has dropped, and this PE not yet.
    lingering: Vec<Buffer<u32>>,
    /// Since the last barrier: on which PE, where, and whether written.
    accesses: Vec<(usize, Place, bool)>,
    /// A signal for each sender, and the value that it has reached here.
    signals: (Signals, Vec<u64>),
    /// Local memory that the network reaches, as long as the longest transfer.
    local: Registered<u32>,
    /// The members of a team, and the team if this PE is one.
    team: (Vec<PeId>, Option<Team>),
}

impl Model {
    fn new(pe: &Pe, seed: u64) -> nvshmem::Result<Self> {
        let q = pe.on(pe.stream())?;
        Ok(Self {
            pe: pe.clone(),
            ways: Way::all(pe, &q),
            q,
            random: Random::new((seed, pe.size())),
            memory: Vec::new(),
            handles: Vec::new(),
            lingering: Vec::new(),
            accesses: Vec::new(),
            signals: (pe.signals(pe.size())?, vec![0; pe.size()]),
            local: pe.register(vec![0; LONGEST]).map_err(|failure| failure.error)?,
            team: (pe.world().members().to_vec(), Some(pe.world().clone())),
        })
    }

    fn step(&mut self, step: usize) -> Outcome {
        if self.handles.len() < 2 {
            return self.allocate(step);
        }
        let handle = self.random.below(self.handles.len());
        match self.random.below(100) {
            0..5 => self.allocate(step)?,
            5..13 => {
                self.verify(handle, step)?;
                self.lingering.push(self.handles.swap_remove(handle).buffer);
            }
            13..16 => {
                let len = self.random.below(self.handles[handle].buffer.len() + 1);
                let part = self.part_of(handle, len)?;
                self.handles.push(part);
            }
            16..50 => self.transfer()?,
            50..62 => self.atomic()?,
            62..80 => self.collective()?,
            80..83 => self.new_team()?,
            83..85 => drop(self.pe.reclaim()?),
            85..88 => self.barrier()?,
            88..90 => self.meet_as_a_team()?,
            _ => self.verify(handle, step)?,
        }
        // Each PE drops at its own times, and in its own order.
        let mut own = Random::new((self.pe.id(), step));
        self.lingering.retain(|_| own.below(20) != 0);
        Ok(())
    }

    fn allocate(&mut self, step: usize) -> Outcome {
        let (len, zeroed) = (self.random.below(3000), self.random.below(3) == 0);
        let values = |pe| if zeroed { vec![0; len] } else { pattern((step, pe), len) };
        let values: Vec<_> = (0..self.pe.size()).map(values).collect();
        let buffer =
            if zeroed { self.pe.zeros(len)? } else { self.pe.from_slice(&values[self.me()])? };
        self.handles
            .push(Handle { buffer, place: Place { allocation: self.memory.len(), range: 0..len } });
        self.memory.push(values);
        Ok(())
    }

    fn me(&self) -> usize {
        self.pe.id().index()
    }

    fn part_of(&mut self, handle: usize, len: usize) -> nvshmem::Result<Handle> {
        let Handle { buffer, place } = &self.handles[handle];
        // Half the parts start where the handle does, which is often aligned.
        let start = self.random.below(buffer.len() - len + 1) * self.random.below(2);
        let range = place.range.start + start..place.range.start + start + len;
        let buffer = buffer.slice(start..start + len)?.into_owned();
        Ok(Handle { buffer, place: Place { range, ..*place } })
    }

    /// `len` elements of some handle, if one is that long.
    fn pick(&mut self, len: usize) -> nvshmem::Result<Option<Handle>> {
        let long: Vec<_> =
            (0..self.handles.len()).filter(|&i| self.handles[i].buffer.len() >= len).collect();
        let choice = self.random.below(long.len().max(1));
        long.get(choice).map(|&handle| self.part_of(handle, len)).transpose()
    }

    fn values(&mut self, pe: usize, place: &Place) -> &mut [u32] {
        &mut self.memory[place.allocation][pe][place.range.clone()]
    }

    fn barrier(&mut self) -> Outcome {
        self.accesses.clear();
        let way = &self.ways[1 + self.random.below(4)];
        Ok(queued!(way, barrier_all())?)
    }

    /// Notes a step's accesses, after a barrier if they would race with earlier ones.
    fn access(&mut self, new: &[(usize, Place, bool)]) -> Outcome {
        let races = |(pe, place, written): &(usize, Place, bool)| {
            self.accesses
                .iter()
                .any(|old| old.0 == *pe && (old.2 || *written) && old.1.overlaps(place))
        };
        if new.iter().any(races) {
            self.barrier()?;
        }
        self.accesses.extend_from_slice(new);
        Ok(())
    }

    /// A blocking call is not ordered after the stream, on which the barriers are.
    fn way(&self, index: usize) -> nvshmem::Result<&Way> {
        if self.ways[index].is_blocking() {
            self.q.wait()?;
        }
        Ok(&self.ways[index])
    }

    fn verify(&mut self, handle: usize, step: usize) -> Outcome {
        let place = self.handles[handle].place.clone();
        self.access(&Vec::from_iter((0..self.pe.size()).map(|pe| (pe, place.clone(), false))))?;
        let found = self.q.to_vec(&self.handles[handle].buffer)?;
        assert_same(&found, self.values(self.me(), &place), format_args!("step {step}"));
        Ok(())
    }

    fn transfer(&mut self) -> Outcome {
        let [from, to] = [(); 2].map(|()| self.random.below(self.pe.size()));
        let [form, way, most] = [11, 5, 3].map(|end| self.random.below(end));
        let rows = self.random.below([4, 60, LONGEST][most]);
        let stride = if matches!(form, 2 | 6) { 3 } else { 1 };
        let (Some(dst), Some(src)) = (self.pick(rows * stride)?, self.pick(rows)?) else {
            return Ok(());
        };
        if from == to && dst.place.overlaps(&src.place) {
            return Ok(());
        }
        self.access(&[(to, dst.place.clone(), true), (from, src.place.clone(), false)])?;
        let moved = self.values(from, &src.place).to_vec();
        self.values(to, &dst.place)
            .iter_mut()
            .step_by(stride)
            .zip(moved)
            .for_each(|(old, new)| *old = new);

        let (me, landing) = (self.me(), dst.place);
        let (dst, src): (View<'_, u32>, _) = (dst.buffer.view(), src.buffer.view());
        let (there, origin) = (dst.at(PeId::new(to)), src.at(PeId::new(from)));
        let (queue, signal) = (&self.ways[way.max(1)], self.signals.0.get(from)?);
        let strides = Strides::rows(rows).dst_stride(stride);
        match form {
            0 if me == from => via!(self.way(way)?, put(there, src))?,
            1 if me == to => via!(self.way(way)?, get(dst, origin))?,
            2 if me == from => via!(self.way(way)?, put_strided(there, src, strides))?,
            3 if me == from => queued!(queue, put_nbi(there, src))?,
            4 if me == to => queued!(queue, get_nbi(dst, origin))?,
            5 if me == to => self.q.run(&self.pe.batch().get(dst, origin)?.prepare()?)?,
            6 if me == to => via!(self.way(way)?, get_strided(dst, origin, strides))?,
            7 if me == to => {
                let local = self.local.slice(..rows)?;
                queued!(queue, get(&local, origin))?;
                queued!(queue, put(there, &local))?;
            }
            8 if me == from => queued!(queue, put_signal(there, src, signal, Update::Add(1)))?,
            9 if me == from => {
                queued!(queue, put(there, src))?;
                self.q.signal(signal, there.pe(), Update::Add(1))?;
            }
            10 if me == from => {
                self.q.run_once(self.pe.batch().put(there, src)?.signal(
                    signal,
                    there.pe(),
                    Update::Add(1),
                )?)?;
            }
            _ => {}
        }
        if form >= 8 && me == to {
            self.signals.1[from] += 1;
            self.q.wait_signal(signal, Compare::Ge, self.signals.1[from])?;
            assert_same(&self.q.to_vec(dst)?, self.values(me, &landing), "a signalled put");
        }
        Ok(())
    }

    fn atomic(&mut self) -> Outcome {
        let [actor, owner] = [(); 2].map(|()| self.random.below(self.pe.size()));
        let [kind, form] = [7, 4].map(|end| self.random.below(end));
        let Some(target) = self.pick(1)? else { return Ok(()) };
        self.access(&[(owner, target.place.clone(), true)])?;
        let (old, value) = (self.values(owner, &target.place)[0], self.random.word() as u32);
        let (operation, new) = [
            (Atomic::set(value), value),
            (Atomic::fetch(), old),
            (Atomic::add(value), old.wrapping_add(value)),
            (Atomic::and(value), old & value),
            (Atomic::or(value), old | value),
            (Atomic::xor(value), old ^ value),
            (Atomic::compare_swap(old & !1, value), if old & 1 == 0 { value } else { old }),
        ][kind];
        self.values(owner, &target.place)[0] = new;

        let (word, target) = (&target.buffer, target.buffer.at(PeId::new(owner)));
        if owner == self.me() && actor != owner {
            self.q.wait_until(word, Compare::Eq, new)?;
        }
        match form {
            _ if actor != self.me() => {}
            0 => self.q.atomic(target, operation)?,
            1 => self.q.put_value(target, new)?,
            2 => {
                let fetched = self.local.slice(..1)?;
                self.q.fetch_atomic(&fetched, target, operation)?;
                assert_eq!(self.q.to_vec(&fetched)?, [old], "{operation:?}");
            }
            _ => {
                self.q.wait()?;
                assert_eq!(self.pe.fetch_atomic(target, operation)?, old, "{operation:?}");
            }
        }
        Ok(())
    }

    fn new_team(&mut self) -> Outcome {
        let (world, size) = (self.pe.world(), self.pe.size());
        let mut members = world.members().to_vec();
        let [form, start, step] = [4, size, size].map(|end| self.random.below(end));
        if form < 2 {
            // A column of a grid is strided too. Only one of them plays.
            let first = if form == 0 { start } else { start % (step + 1) };
            let members = Vec::from_iter(members.into_iter().skip(first).step_by(step + 1));
            let team = match form {
                0 => world.split_strided(first, step + 1, members.len())?,
                _ => Some(world.split_2d(step + 1)?.1).filter(|_| members.contains(&self.pe.id())),
            };
            self.team = (members, team);
            return Ok(());
        }
        let (count, shuffled) = (1 + self.random.below(members.len()), self.random.below(2) == 0);
        for i in (0..members.len()).filter(|_| shuffled) {
            members.swap(i, self.random.below(i + 1));
        }
        members.drain(..members.len() - count);
        let team = self.pe.world().subset(&members)?;
        self.team = (members, team);
        Ok(())
    }

    fn meet_as_a_team(&mut self) -> Outcome {
        let [way, complete] = [5, 2].map(|end| self.random.below(end));
        let Some(team) = &self.team.1 else { return Ok(()) };
        Ok(match complete {
            0 => via!(self.way(way)?, sync(team)),
            _ => via!(self.way(way)?, barrier(team)),
        }?)
    }

    fn collective(&mut self) -> Outcome {
        let world = (self.pe.world().members().to_vec(), Some(self.pe.world().clone()));
        let (members, team) = if self.random.below(2) == 0 { world } else { self.team.clone() };
        let [what, way, algorithm, most, in_place, root] =
            [5, 5, 2, 3, 3, members.len()].map(|end| self.random.below(end));
        let (what, block) = (Collective::ALL[what], self.random.below([5, 100, 1500][most]));
        let (dst_len, src_len) = what.lengths(block, members.len());
        let (Some(dst), Some(mut src)) = (self.pick(dst_len)?, self.pick(src_len)?) else {
            return Ok(());
        };
        if in_place == 0 && dst_len == src_len {
            src = Handle { buffer: dst.buffer.view().into_owned(), place: dst.place.clone() };
        } else if dst.place.overlaps(&src.place) {
            return Ok(());
        }

        let both = |pe: &PeId| {
            [(pe.index(), dst.place.clone(), true), (pe.index(), src.place.clone(), false)]
        };
        self.access(&Vec::from_iter(members.iter().flat_map(both)))?;
        let sources: Vec<_> =
            members.iter().map(|pe| self.values(pe.index(), &src.place).to_vec()).collect();
        let sources: Vec<_> = sources.iter().map(Vec::as_slice).collect();
        for (rank, pe) in members.iter().enumerate() {
            self.values(pe.index(), &dst.place).copy_from_slice(&what.result(&sources, rank, root));
        }
        let Some(team) = team else { return Ok(()) };
        let team = team.with_algorithm([Algorithm::Library, Algorithm::Direct][algorithm]);
        Ok(what.issue(
            self.way(way)?,
            &team,
            (dst.buffer.view(), src.buffer.view()),
            members[root],
        )?)
    }
}
