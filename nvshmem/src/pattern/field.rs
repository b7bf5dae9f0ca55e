//! The elements of a grid: their halos, their boxes and their transposes.

use std::array::from_fn;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::allocator::{Allocator, settle};
use super::forest::{StarForest, StartedExchange};
use super::grid::{Grid, position};
use crate::error::{Error, Result};
use crate::memory::operand::{Local, Place};
use crate::memory::{Buffer, Destination, Source, View};
use crate::ops::Queue;
use crate::ops::transfer::{Direction, check_len};
use crate::runtime::StreamCall;
use crate::shim::BLOCK_THREADS;
use crate::shim::abi::{CopyBox, CopyBoxes, UNMAPPED};

/// An array that is spread over a [`Grid`]. Each PE holds its own box, with the halo round it.
///
/// ```
/// # use nvshmem::{Field, Grid};
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let (q, line) = (pe.on(pe.stream())?, Grid::new(pe.world(), [4], [0])?);
/// let field = Field::new(pe, &line.with_halo([1]).with_periodic([true]))?;
/// let first = 2 * pe.id().index() as i32;
/// q.write(field.view(), &[-1, first, first + 1, -1])?;
/// field.exchange_halo(&q)?;
/// assert_eq!(q.to_vec(field.view())?, [[3, 0, 1, 2], [1, 2, 3, 0]][pe.id().index()]);
/// # Ok(()) }).unwrap();
/// ```
pub struct Field<T, const N: usize> {
    grid: Grid<N>,
    /// As long as this PE's shape, in an allocation as long as any member's.
    buffer: Buffer<T>,
    halo: StarForest<T>,
}

/// A box of the whole array in this PE's memory, within a dense array of some `shape`.
struct Placed<const N: usize> {
    ranges: [Range<usize>; N],
    address: u64,
    shape: [usize; N],
}

fn starts<const N: usize>(ranges: &[Range<usize>; N]) -> [usize; N] {
    from_fn(|axis| ranges[axis].start)
}

#[allow(clippy::missing_errors_doc, reason = "most have only those of any call on a queue")]
impl<T: Pod, const N: usize> Field<T, N> {
    /// Allocates zeroed elements, and prepares the exchange of their halo.
    ///
    /// **Collective**, as the [`Allocator`] says, with the same grid on every member. It fails as
    /// [`StarForest::new`] does.
    #[track_caller]
    pub fn new<A: Allocator>(allocator: &A, grid: &Grid<N>) -> Result<Self> {
        let Grid { team, cut } = grid;
        let (call, len_of) =
            ("Field::new", |rank| cut.shape(rank).into_iter().fold(1, usize::saturating_mul));
        settle::<_, u8, _>(allocator, team, (call, (cut, size_of::<T>())), Ok(Vec::new()), |_| {
            let reason = || {
                format!(
                    "a box of {:?} with its halo has 2^32 elements or more. Use more PEs",
                    cut.shape(0)
                )
            };
            let fits = !cut.has_halo() || u32::try_from(len_of(0)).is_ok();
            fits.then_some(()).ok_or_else(|| Error::InvalidPattern { call, reason: reason() })
        })?;
        let len = len_of(team.rank());
        let buffer = A::zeros(allocator, team, len)?.slice(..len)?.into_owned();
        let leaves = if cut.has_halo() { grid.halo_leaves() } else { Vec::new() };
        Ok(Self { grid: grid.clone(), buffer, halo: StarForest::new(allocator, team, 1, &leaves)? })
    }

    /// How the array is cut.
    pub fn grid(&self) -> &Grid<N> {
        &self.grid
    }

    /// The size of this PE's box with its halo on both sides.
    pub fn shape(&self) -> [usize; N] {
        self.grid.cut.shape(self.grid.team.rank())
    }

    /// This PE's elements: a dense array of that [`shape`](Self::shape).
    pub fn view(&self) -> View<'_, T> {
        self.buffer.view()
    }

    /// Fills the halo from the PEs that own its elements. It is one launch, which waits only for them.
    /// All members make the call, in the same order with the team's collectives.
    #[track_caller]
    pub fn exchange_halo(&self, queue: &Queue) -> Result<()> {
        self.halo.forward(queue, &self.buffer, &self.buffer)
    }

    /// Queues the half of [`exchange_halo`](Self::exchange_halo) that sends, and waits for no PE. Until
    /// it is finished, work may read and write everything but the halo.
    #[track_caller]
    pub fn start_halo<'a>(&'a self, queue: &'a Queue) -> Result<StartedExchange<'a>> {
        self.halo.start_forward(queue, &self.buffer, &self.buffer)
    }

    /// Copies the dense array `src` into a box of the whole array, whichever PEs own it. Like
    /// [`Queue::put`], it is one-sided, and complete once the stream has passed it.
    ///
    /// It can fail with [`Error::OutOfBounds`], [`Error::LengthMismatch`] and [`Error::Unregistered`].
    #[track_caller]
    pub fn put(&self, queue: &Queue, dst: [Range<usize>; N], src: impl Source<T>) -> Result<()> {
        let call = &queue.call("Field::put")?;
        src.lend(call, |src| self.copy(call, Direction::Put, &self.dense(call, dst, src)?))
    }

    /// Copies a box of the whole array into the dense array `dst`, whichever PEs own it. Like
    /// [`Queue::get`], it is one-sided, and complete once the stream has passed it.
    ///
    /// It can fail with [`Error::OutOfBounds`], [`Error::LengthMismatch`] and [`Error::Unregistered`].
    #[track_caller]
    pub fn get(
        &self,
        queue: &Queue,
        dst: impl Destination<T>,
        src: [Range<usize>; N],
    ) -> Result<()> {
        let call = &queue.call("Field::get")?;
        dst.lend(call, |dst| self.copy(call, Direction::Get, &self.dense(call, src, dst)?))
    }

    /// Copies another field of the same extent and team into this one, however the two are cut: slabs
    /// into pencils, or pencils along one axis into those along another. The axes keep their order.
    ///
    /// **Collective** over the team. It can fail with
    /// [`Error::InvalidPattern`] and [`Error::Overlap`].
    #[doc(alias("redistribute", "reshape"))]
    #[track_caller]
    pub fn transpose_from(&self, queue: &Queue, src: &Self) -> Result<()> {
        let (name, team) = ("Field::transpose_from", &self.grid.team);
        let [here, there] = [self, src].map(|it| (it.grid.extent(), it.grid.team.members()));
        if here != there {
            let reason = format!(
                "the extents and members {here:?} and {there:?} differ. Cut one array twice"
            );
            return Err(Error::InvalidPattern { call: name, reason });
        }
        if Arc::ptr_eq(&self.buffer.owner, &src.buffer.owner) {
            return Err(Error::Overlap { call: name, remedy: "Transpose into a second field" });
        }
        let call = &queue.call(name)?;
        src.buffer.owner.admit(call)?;
        let ranges = src.grid.part();
        let first = src.grid.cut.index(src.grid.team.rank(), starts(&ranges));
        let address = src.view().address() + (first * size_of::<T>()) as u64;
        // An empty collective is quicker than the library's barrier, and the members compare it.
        let nothing = self.buffer.slice(..0)?;
        queue.all_to_all(team, nothing, nothing)?;
        self.copy(call, Direction::Put, &Placed { ranges, address, shape: src.shape() })?;
        queue.all_to_all(team, nothing, nothing)
    }

    /// Checks a box against the array, and against the operand that holds it.
    fn dense(
        &self,
        call: &StreamCall<'_>,
        ranges: [Range<usize>; N],
        local: Local,
    ) -> Result<Placed<N>> {
        for (Range { start, end }, len) in ranges.iter().cloned().zip(self.grid.extent()) {
            if start > end || end > len {
                return Err(Error::OutOfBounds { start: start as u128, end: end as u128, len });
            }
        }
        let shape: [usize; N] = from_fn(|axis| ranges[axis].len());
        check_len(call.name, "local side", shape.iter().product(), local.len)?;
        for (rank, _) in self.owners(&ranges).filter(|_| local.place == Place::Device) {
            let pe = self.grid.team.members()[rank];
            call.runtime.offsets.of(pe)?.ok_or(Error::Unregistered { pe })?;
        }
        Ok(Placed { ranges, address: local.address, shape })
    }

    /// The ranks that own some of a box, with those parts. Each PE begins with another.
    fn owners(
        &self,
        ranges: &[Range<usize>; N],
    ) -> impl Iterator<Item = (usize, [Range<usize>; N])> {
        let Grid { team, cut } = &self.grid;
        (team.rank()..team.size()).chain(0..team.rank()).filter_map(move |rank| {
            let part = cut.part(rank);
            let common: [_; N] =
                from_fn(|i| part[i].start.max(ranges[i].start)..part[i].end.min(ranges[i].end));
            (!common.iter().any(Range::is_empty)).then_some((rank, common))
        })
    }

    /// Moves a box between `local` and its owners, in one launch for up to eight of them.
    fn copy(&self, call: &StreamCall<'_>, direction: Direction, local: &Placed<N>) -> Result<()> {
        self.buffer.owner.admit(call)?;
        call.note_flows(|me| {
            self.owners(&local.ranges).map(move |(rank, common)| {
                let bytes = common.iter().map(Range::len).product::<usize>() * size_of::<T>();
                (direction.between(me, self.grid.team.members()[rank]), bytes as u64)
            })
        });
        let (shims, mut owners) = (&call.runtime.shims, self.owners(&local.ranges).peekable());
        while owners.peek().is_some() {
            let (get, fence) =
                ((direction == Direction::Get).into(), call.capture.is_some().into());
            let (mut all, mut threads) = (CopyBoxes { get, fence, ..Default::default() }, 0);
            for (place, (rank, common)) in all.boxes.iter_mut().zip(&mut owners) {
                *place = self.describe(direction, local, rank, &common)?;
                threads +=
                    (place.counts[0] * place.counts[1] * place.row_bytes.div_ceil(16)).div_ceil(4);
                all.count += 1;
            }
            let blocks = (shims.blocks_for(threads as usize) / all.count).max(1) * all.count;
            let _library = call.library()?;
            // SAFETY: each box lies within its rank's part and within the local operand, both admitted.
            unsafe { shims.copy_boxes.launch(&call.stream.cuda, blocks, BLOCK_THREADS, &all) }?;
        }
        Ok(())
    }

    /// The part that `local` and a rank have in `common`.
    fn describe(
        &self,
        direction: Direction,
        local: &Placed<N>,
        rank: usize,
        common: &[Range<usize>; N],
    ) -> Result<CopyBox> {
        let (Grid { team, cut }, size) = (&self.grid, size_of::<T>());
        let within = from_fn(|axis| common[axis].start - local.ranges[axis].start);
        let near = (local.address + (position(within, local.shape) * size) as u64, local.shape);
        let far = (
            self.view().address() + (cut.index(rank, starts(common)) * size) as u64,
            cut.shape(rank),
        );
        let ((dst, dst_shape), (src, src_shape)) =
            if direction == Direction::Put { (far, near) } else { (near, far) };

        // Each axis as its length and its pitches. Those that follow on in both arrays join the rows.
        let pitch = |shape: [usize; N], axis: usize| {
            (shape[axis + 1..].iter().product::<usize>() * size) as u64
        };
        let axis = |i: usize| [common[i].len() as u64, pitch(dst_shape, i), pitch(src_shape, i)];
        let (mut row_bytes, mut outer) = (size as u64, (0..N).rev().map(axis).peekable());
        while let Some([len, ..]) = outer.next_if(|it| it[1..] == [row_bytes; 2]) {
            row_bytes *= len;
        }
        let [rows, planes] = from_fn(|_| outer.next().unwrap_or([1, 0, 0]));
        let [counts, dst_pitches, src_pitches] = from_fn(|i| [planes[i], rows[i]]);
        let pe = team.members()[rank];
        let offset = team.runtime().offsets.of(pe)?.unwrap_or(UNMAPPED);
        Ok(CopyBox {
            dst,
            src,
            offset,
            row_bytes,
            counts,
            dst_pitches,
            src_pitches,
            pe: pe.as_raw(),
        })
    }
}

impl<T, const N: usize> fmt::Debug for Field<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Field").field("grid", &self.grid).finish_non_exhaustive()
    }
}
