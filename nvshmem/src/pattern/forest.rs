//! Exchanges of rows whose indices are known beforehand.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::{Pod, cast_slice};
use nvshmem_device::{Number, PeId, Reduce};

use super::allocator::{Allocator, settle};
use super::exchange::Exchange;
use crate::error::{Error, Result};
use crate::memory::operand::Local;
use crate::memory::{Allocation, Destination, Resident, Source};
use crate::ops::Queue;
use crate::pe::Pe;
use crate::runtime::StreamCall;
use crate::runtime::profile::Flows;
use crate::shim::abi::{Element, ForestCall, Operator, Route, Rows};
use crate::team::Team;
use crate::token::Token;

/// Says that row `index` of this PE's leaves mirrors row `root` of the roots on `owner`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Leaf {
    /// The row here.
    pub index: usize,
    /// Any member, this PE included.
    pub owner: PeId,
    /// The row there.
    pub root: usize,
}

/// A fixed exchange between rows that PEs own, the roots, and other PEs' copies of them, the leaves: the
/// halo of a sparse matrix or a mesh, as PETSc's star forests have it.
///
/// The operands are any device memory, and may be one buffer. Each call is one launch that waits only
/// for the PEs with which this one shares rows. They must make the same calls, in the same order with
/// the team's collectives; a call in the other direction is an [`Error::Mismatch`] at the next wait.
///
/// ```
/// # use nvshmem::{Leaf, StarForest, Sum};
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let leaf = Leaf { index: 0, owner: pe.next(), root: 1 };
/// let (q, forest) = (pe.on(pe.stream())?, StarForest::new(pe, pe.world(), 1, &[leaf])?);
/// let (roots, leaves) = (pe.from_slice(&[0.5, 1.5])?, pe.zeros::<f32>(1)?);
/// forest.forward(&q, &leaves, &roots)?;
/// forest.backward(&q, Sum, &roots, &leaves)?;
/// assert_eq!((q.to_vec(&leaves)?, q.to_vec(&roots)?), (vec![1.5], vec![0.5, 3.0]));
/// # Ok(()) }).unwrap();
/// ```
#[derive(Debug)]
#[doc(alias("PetscSF", "VecScatter", "MPI_Neighbor_alltoallv", "ghost"))]
pub struct StarForest<T> {
    forest: Forest,
    element: PhantomData<fn(T)>,
}

#[derive(Debug)]
struct Forest {
    exchange: Exchange,
    forward: ForestCall,
    backward: ForestCall,
    /// The elements that the two operands must have.
    roots: usize,
    leaves: usize,
    /// The most that this PE sends or receives in a call.
    bytes: u64,
    /// What this PE sends, forwards and backwards.
    flows: [Flows; 2],
    is_started: AtomicBool,
}

/// An exchange whose rows are on their way. Work that is queued now overlaps with them.
///
/// Dropping it finishes it too, and loses any error.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let (q, line) = (pe.on(pe.stream())?, nvshmem::Grid::new(pe.world(), [2], [0])?);
/// let field = nvshmem::Field::new(pe, &line.with_halo([1]).with_periodic([true]))?;
/// q.write(field.view(), &[0, pe.id().index(), 0])?;
/// let halo = field.start_halo(&q)?;
/// q.put_value(field.view().element(1)?.at(pe.id()), 7)?; // the old value is on its way
/// halo.finish()?;
/// assert_eq!(q.to_vec(field.view())?, [pe.previous().index(), 7, pe.next().index()]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Debug)]
#[must_use = "the rows are unpacked by `finish`"]
pub struct StartedExchange<'a> {
    forest: &'a Forest,
    queue: &'a Queue,
    /// The capture that holds its first half.
    capture: Option<u64>,
    rest: Option<(ForestCall, Arc<Allocation>)>,
}

/// The leaves in order of their owners' ranks, as rank, index and root.
fn sorted(team: &Team, leaves: &[Leaf]) -> Result<Vec<[u32; 3]>> {
    let invalid = |reason| Error::InvalidPattern { call: "StarForest::new", reason };
    let narrow = |row: usize| {
        let reason = || invalid(format!("row {row} is beyond 2^32. Use wider rows"));
        u32::try_from(row).map_err(|_| reason())
    };
    let entry = |it: &Leaf| {
        Ok([team.require_member(it.owner)? as u32, narrow(it.index)?, narrow(it.root)?])
    };
    let mut entries = leaves.iter().map(entry).collect::<Result<Vec<_>>>()?;
    entries.sort_unstable_by_key(|it| it[1]);
    if let Some(pair) = entries.windows(2).find(|pair| pair[0][1] == pair[1][1]) {
        return Err(invalid(format!("leaf {} is listed twice. Give each one root", pair[0][1])));
    }
    entries.sort_by_key(|it| it[0]);
    Ok(entries)
}

/// The distinct roots, where each one's sources start, and the sources: positions in `roots`.
fn by_root(roots: &[u32]) -> [Vec<u32>; 3] {
    let mut sources = Vec::from_iter(0..roots.len() as u32);
    sources.sort_by_key(|&at| roots[at as usize]);
    let (mut targets, mut starts) = (Vec::new(), vec![0]);
    for run in sources.chunk_by(|&a, &b| roots[a as usize] == roots[b as usize]) {
        targets.push(roots[run[0] as usize]);
        starts.push(starts[starts.len() - 1] + run.len() as u32);
    }
    [targets, starts, sources]
}

#[allow(clippy::missing_errors_doc, reason = "the block's heading gives them")]
/// Each call that moves rows can fail with [`Error::LengthMismatch`] if an operand lacks a row that is
/// listed, and with [`Error::InvalidPattern`] while one is [`StartedExchange`].
impl<T: Pod> StarForest<T> {
    /// Prepares the exchange of rows of `width` elements, for this PE's `leaves`.
    ///
    /// **Collective**, as the [`Allocator`] says. It fails as allocating does, or with
    /// [`Error::InvalidPattern`], [`Error::NotAMember`] or [`Error::NeedsMps`].
    #[track_caller]
    pub fn new<A: Allocator>(
        allocator: &A,
        team: &Team,
        width: usize,
        leaves: &[Leaf],
    ) -> Result<Self> {
        let (call, pe, size, me) = ("StarForest::new", A::pe(allocator), team.size(), team.rank());
        let entries = sorted(team, leaves);
        let counts = entries.as_ref().map_err(Clone::clone).map(|entries| {
            let before = |rank: usize| entries.partition_point(|it| (it[0] as usize) < rank);
            Vec::from_iter((0..size).map(|rank| before(rank + 1) - before(rank)))
        });
        let (counts, most) = settle(
            allocator,
            team,
            (call, (width, size_of::<T>())),
            counts,
            |counts| {
                let as_leaf = |rank: usize| counts[rank * size..][..size].iter().sum::<usize>();
                let as_root = |rank: usize| counts[rank..].iter().step_by(size).sum();
                let most =
                    (0..size).map(|rank| as_leaf(rank).max(as_root(rank))).max().unwrap_or(0);
                if width == 0 || most >= u32::MAX as usize {
                    let reason = format!(
                        "a PE would move {most} rows of {width} elements. Rows need an element, and must \
                     be fewer than 2^32"
                    );
                    return Err(Error::InvalidPattern { call, reason });
                }
                Ok((counts, most))
            },
        )?;
        // The rows that go from one rank to another, forwards and backwards.
        let forward = &|from: usize, to: usize| counts[to * size + from];
        let backward = &|from: usize, to: usize| forward(to, from);
        let total = |flow: &dyn Fn(usize, usize) -> usize, to, ranks: usize| {
            (0..ranks).map(|from| flow(from, to)).sum::<usize>()
        };

        let row_bytes = width.saturating_mul(size_of::<T>());
        let area = most.saturating_mul(row_bytes).min(isize::MAX as usize).next_multiple_of(128);
        let (list, table) = (4 * (most + 1), size * size_of::<Route>());
        let areas = area.saturating_mul(if team.shared.kind.mapped { 2 } else { 3 });
        let parts = [areas, table, table, list, list, list, list, list];
        let (exchange, [areas, out, back, roots, leaves, targets, starts, sources]) =
            Exchange::new(allocator, team, "StarForest", parts)?;
        let write = |start: usize, to: PeId, bytes: &[u8]| {
            pe.put(exchange.memory.slice(start..start + bytes.len())?.at(to), bytes)
        };

        // Each owner learns which of its roots are asked for.
        let entries = entries?;
        for run in entries.chunk_by(|a, b| a[0] == b[0]) {
            let (owner, asked) = (run[0][0] as usize, Vec::from_iter(run.iter().map(|it| it[2])));
            write(
                roots + 4 * total(backward, owner, me),
                team.members()[owner],
                cast_slice(&asked),
            )?;
        }
        let asked = Self::asked(pe, &exchange, roots, total(backward, me, size))?;
        let (own, lists) = (Vec::from_iter(entries.iter().map(|it| it[1])), by_root(&asked));
        for (start, list) in
            [leaves, targets, starts, sources].into_iter().zip([&own].into_iter().chain(&lists))
        {
            write(start, pe.id(), cast_slice(list))?;
        }

        let is_neighbour = |&rank: &usize| rank == me || forward(me, rank) + forward(rank, me) > 0;
        let direction =
            |flow: &dyn Fn(usize, usize) -> usize, table, indices, targets, target_count: usize| {
                let mut end = 0;
                let route = |to| {
                    let start = end;
                    end += flow(me, to) as u32;
                    exchange.route(to, end, (total(flow, to, me) as u32).wrapping_sub(start))
                };
                let routes =
                    (0..size).filter(is_neighbour).map(route).collect::<Result<Vec<_>>>()?;
                write(table, pe.id(), cast_slice(&routes))?;
                let (row_bytes, indices) = (row_bytes as u64, exchange.address(indices));
                Ok::<_, Error>(ForestCall {
                    rows: Rows { row_bytes, indices, ..exchange.rows(table, routes.len()) },
                    areas: exchange.address(areas),
                    area_bytes: area as u64,
                    targets: exchange.address(targets),
                    starts: 0,
                    sources: exchange.address(sources),
                    target_count: target_count as u32,
                    element: Element::U8,
                    operator: Operator::Sum,
                })
            };
        let needed = |rows: &[u32]| {
            rows.iter().max().map_or(0, |&row| (row as usize + 1).saturating_mul(width))
        };
        let flows = |flow: &dyn Fn(usize, usize) -> usize| {
            let sent = |to| ([pe.id(), team.members()[to]], (flow(me, to) * row_bytes) as u64);
            (0..size).map(sent).filter(|flow| flow.1 > 0).collect()
        };
        let forest = Forest {
            flows: [flows(forward), flows(backward)],
            forward: direction(forward, out, roots, leaves, own.len())?,
            backward: ForestCall {
                starts: exchange.address(starts),
                ..direction(backward, back, leaves, targets, lists[0].len())?
            },
            roots: needed(&asked),
            leaves: needed(&own),
            bytes: (own.len().max(asked.len()) * row_bytes) as u64,
            is_started: false.into(),
            exchange,
        };
        Ok(Self { forest, element: PhantomData })
    }

    /// The list that the other members have written from `start`, once all have.
    #[track_caller]
    fn asked(pe: &Pe, exchange: &Exchange, start: usize, len: usize) -> Result<Vec<u32>> {
        pe.all_gather_value(&exchange.team, 0u8)?;
        let mut asked = vec![0; len];
        pe.get(&mut asked, exchange.memory.slice(start..start + 4 * len)?.cast()?.at(pe.id()))?;
        Ok(asked)
    }

    /// Copies each leaf's root into it.
    #[doc(alias = "PetscSFBcastBegin")]
    #[track_caller]
    pub fn forward(
        &self,
        queue: &Queue,
        leaves: impl Destination<T>,
        roots: impl Source<T>,
    ) -> Result<()> {
        let (call, forest) = (&queue.call("StarForest::forward")?, &self.forest);
        leaves.lend(call, |leaves| {
            roots.lend(call, |roots| {
                forest.launch(call, forest.on(call, forest.forward, leaves, roots)?)
            })
        })
    }

    /// Combines each root with all its leaves, in order of their ranks and indices, so that sums of
    /// floats have the same bits in every run.
    #[doc(alias = "PetscSFReduceBegin")]
    #[track_caller]
    pub fn backward<R: Reduce<T>>(
        &self,
        queue: &Queue,
        _operator: R,
        roots: impl Destination<T>,
        leaves: impl Source<T>,
    ) -> Result<()>
    where
        T: Number,
    {
        let (call, forest) = (&queue.call("StarForest::backward")?, &self.forest);
        let (element, operator) = (Element::of::<T>(), Operator::of::<T, R>());
        let backward = ForestCall { element, operator, ..forest.backward };
        roots.lend(call, |roots| {
            leaves
                .lend(call, |leaves| forest.launch(call, forest.on(call, backward, roots, leaves)?))
        })
    }

    /// Queues the half of [`forward`](Self::forward) that reads the roots, and waits for no PE.
    #[track_caller]
    pub fn start_forward<'a>(
        &'a self,
        queue: &'a Queue,
        leaves: impl Resident<T>,
        roots: impl Source<T>,
    ) -> Result<StartedExchange<'a>> {
        let (call, forest) = (&queue.call("StarForest::start_forward")?, &self.forest);
        let (owner, span) = leaves.parts(Token);
        owner.admit(call)?;
        let whole = roots.lend(call, |roots| {
            let whole = forest.on(call, forest.forward, Local::resident(span), roots)?;
            forest.launch(
                call,
                ForestCall { rows: Rows { second_phase: 0, ..whole.rows }, ..whole },
            )?;
            Ok(whole)
        })?;
        forest.is_started.store(true, Relaxed);
        let rest = ForestCall { rows: Rows { first_phase: 0, ..whole.rows }, ..whole };
        let capture = call.capture.as_ref().map(|pins| pins.capture);
        Ok(StartedExchange { forest, queue, capture, rest: Some((rest, owner.clone())) })
    }
}

impl Forest {
    /// One of the two directions, on operands that it has checked.
    fn on(
        &self,
        call: &StreamCall<'_>,
        mut it: ForestCall,
        dst: Local,
        src: Local,
    ) -> Result<ForestCall> {
        let call = call.name;
        if self.is_started.load(Relaxed) {
            let reason = "the last exchange has only been started. Call its `finish` first".into();
            return Err(Error::InvalidPattern { call, reason });
        }
        let (leaves, roots) = if it.starts == 0 { (dst, src) } else { (src, dst) };
        for (operand, expected, found) in
            [("leaves", self.leaves, leaves.len), ("roots", self.roots, roots.len)]
        {
            if found < expected {
                return Err(Error::LengthMismatch { call, operand, expected, found });
            }
        }
        (it.rows.dst, it.rows.src) = (dst.address, src.address);
        Ok(it)
    }

    #[track_caller]
    fn launch(&self, call: &StreamCall<'_>, it: ForestCall) -> Result<()> {
        if it.rows.first_phase == 1 {
            call.note_flows(|_| self.flows[usize::from(it.starts != 0)].0.clone());
        }
        // A row of one number keeps a thread as busy as a wide unit does.
        let (exchange, bytes) = (&self.exchange, self.bytes * (16 / it.rows.row_bytes).max(1));
        let waits = it.rows.second_phase == 1;
        let grid = if waits { exchange.waiting_grid(bytes).0 } else { exchange.full_grid(bytes) };
        // SAFETY: the operands are admitted, and have every row that the lists name.
        unsafe { exchange.launch(call, &call.runtime.shims.forest, &[(grid, it)]) }
    }
}

impl StartedExchange<'_> {
    /// Makes the stream wait for the neighbours' rows, and store them.
    ///
    /// # Errors
    /// [`Error::NotCapturable`] if a capture has begun or ended since the start.
    #[track_caller]
    pub fn finish(mut self) -> Result<()> {
        self.launch()
    }

    #[track_caller]
    fn launch(&mut self) -> Result<()> {
        let Some((rest, owner)) = self.rest.take() else { return Ok(()) };
        let call = self.queue.call("StartedExchange::finish")?;
        if call.capture.as_ref().map(|pins| pins.capture) != self.capture {
            // A first half that was only captured has sent nothing.
            self.forest.is_started.store(self.capture.is_none(), Relaxed);
            let reason = "its start and its finish must be in one capture, or both outside";
            return Err(Error::NotCapturable { call: call.name, reason });
        }
        owner.admit(&call)?;
        self.forest.launch(&call, rest).map(|()| self.forest.is_started.store(false, Relaxed))
    }
}

impl Drop for StartedExchange<'_> {
    fn drop(&mut self) {
        _ = self.launch();
    }
}
