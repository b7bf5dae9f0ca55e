//! All-to-all and all-gather with counts that only the device knows.

use bytemuck::{Pod, cast_slice};

use super::allocator::{Allocator, settle};
use super::exchange::Exchange;
use crate::error::{Error, Result};
use crate::memory::operand::{Local, Operand, Place};
use crate::memory::{Buffer, Source, View};
use crate::ops::Queue;
use crate::ops::transfer::check_len;
use crate::runtime::StreamCall;
use crate::runtime::group::digest;
use crate::shim::abi::{Route, Rows, UnevenCall};
use crate::team::Team;

/// How often one launch refills its threads, beyond which a larger grid is worth a second launch.
const MOST_SWEEPS: u64 = 4;

/// Sends each member of a team a number of rows that only the GPU knows, as a router of experts does.
///
/// A row is `width` elements. Rows arrive packed in `dst`, in order of their senders' ranks, and
/// [`counts`](Self::counts) and [`offsets`](Self::offsets) say whose they are. No call has a step on
/// the host.
///
/// Each call is **collective** over the team, in order with its other collectives. All members pass the
/// same `width` and the same `dst`, which must not overlap `src`. What only the GPU can check gives an
/// error on every member, at its next wait: [`Error::FailedOn`] for too little room or for a count or
/// an index out of range, and [`Error::Mismatch`]. Then no row has moved, the counts are 0, and the
/// exchange can be used again.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let (q, exchange) = (pe.on(pe.stream())?, nvshmem::UnevenExchange::new(pe, pe.world())?);
/// // Each PE has one row for PE 0 and two for PE 1.
/// let (rows, counts) = (pe.from_slice(&[10, 20, 21])?, pe.from_slice(&[1, 2])?);
/// let (inbox, results) = (pe.zeros::<i32>(4)?, pe.zeros::<i32>(3)?);
/// exchange.all_to_all_v(&q, &inbox, &rows, 1, &counts)?;
/// assert_eq!(q.to_vec(&inbox)?, [[10, 10, 0, 0], [20, 21, 20, 21]][pe.id().index()]);
/// exchange.reverse(&q, &results, &inbox, 1)?;
/// assert_eq!(q.to_vec(&results)?, [10, 20, 21]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Debug)]
#[doc(alias("MPI_Alltoallv", "MPI_Allgatherv", "all_to_all_vdev", "dispatch", "combine"))]
pub struct UnevenExchange {
    exchange: Exchange,
    routes: usize,
    counts: Buffer<u32>,
    offsets: Buffer<u32>,
}

#[derive(Clone, Copy, PartialEq, Hash)]
enum Kind {
    AllToAll,
    AllGather,
    Reverse,
}

#[allow(clippy::missing_errors_doc, reason = "the block's heading gives them")]
/// Each call that moves rows can fail at once with [`Error::LengthMismatch`], [`Error::Overlap`],
/// [`Error::InvalidPattern`] for a width of 0, and [`Error::Unregistered`] for a cudarc slice in a team
/// that spans a network.
impl UnevenExchange {
    /// **Collective**, as the [`Allocator`] says. It fails as allocating does, or with
    /// [`Error::NeedsMps`].
    #[track_caller]
    pub fn new<A: Allocator>(allocator: &A, team: &Team) -> Result<Self> {
        let (pe, size) = (A::pe(allocator), team.size());
        settle::<_, u8, _>(allocator, team, ("UnevenExchange::new", ()), Ok(Vec::new()), Ok)?;
        let parts = [size * size_of::<Route>(), 4 * (2 * size + 1)];
        let (exchange, [routes, received]) =
            Exchange::new(allocator, team, "UnevenExchange", parts)?;
        let table = (0..size).map(|rank| exchange.route(rank, 0, 0)).collect::<Result<Vec<_>>>()?;
        let bytes: &[u8] = cast_slice(&table);
        pe.put(exchange.memory.slice(routes..routes + parts[0])?.at(pe.id()), bytes)?;
        let received = exchange.memory.slice(received..received + parts[1])?.cast()?;
        let (counts, offsets) =
            (received.slice(..size)?.into_owned(), received.slice(size..)?.into_owned());
        Ok(Self { exchange, routes, counts, offsets })
    }

    /// How many rows each rank sent to this PE in the last call but [`reverse`](Self::reverse).
    pub fn counts(&self) -> View<'_, u32> {
        self.counts.view()
    }

    /// The row of `dst` at which each rank's begin, and then the total.
    pub fn offsets(&self) -> View<'_, u32> {
        self.offsets.view()
    }

    /// Sends the first `counts[0]` rows of `src` to rank 0, the next `counts[1]` to rank 1, and so on.
    #[track_caller]
    pub fn all_to_all_v<'a, T: Pod>(
        &self,
        queue: &Queue,
        dst: impl Into<View<'a, T>>,
        src: impl Source<T>,
        width: usize,
        counts: impl Source<u32>,
    ) -> Result<()> {
        self.run(
            &queue.call("all_to_all_v")?,
            Kind::AllToAll,
            (dst.into(), src, width),
            counts,
            None,
        )
    }

    /// Sends the rows of `src` that the first `counts[0]` of `indices` pick to rank 0, and so on. A row
    /// may be picked any number of times.
    #[track_caller]
    pub fn all_to_all_v_indexed<'a, T: Pod>(
        &self,
        queue: &Queue,
        dst: impl Into<View<'a, T>>,
        src: impl Source<T>,
        width: usize,
        counts: impl Source<u32>,
        indices: impl Source<u32>,
    ) -> Result<()> {
        let (call, operands) = (&queue.call("all_to_all_v_indexed")?, (dst.into(), src, width));
        indices
            .lend(call, |indices| self.run(call, Kind::AllToAll, operands, counts, Some(indices)))
    }

    /// Sends the first `count[0]` rows of `src` to every member.
    #[track_caller]
    pub fn all_gather_v<'a, T: Pod>(
        &self,
        queue: &Queue,
        dst: impl Into<View<'a, T>>,
        src: impl Source<T>,
        width: usize,
        count: impl Source<u32>,
    ) -> Result<()> {
        self.run(
            &queue.call("all_gather_v")?,
            Kind::AllGather,
            (dst.into(), src, width),
            count,
            None,
        )
    }

    /// Sends row `i` of `src` back to where row `i` of the last call came from. In `dst`, row `j` answers
    /// the `j`th row that this PE sent. The type and the width may be others.
    #[track_caller]
    pub fn reverse<'a, T: Pod>(
        &self,
        queue: &Queue,
        dst: impl Into<View<'a, T>>,
        src: impl Source<T>,
        width: usize,
    ) -> Result<()> {
        self.run(
            &queue.call("reverse")?,
            Kind::Reverse,
            (dst.into(), src, width),
            &self.counts,
            None,
        )
    }

    #[track_caller]
    fn run<T: Pod>(
        &self,
        call: &StreamCall<'_>,
        kind: Kind,
        (dst, src, width): (View<'_, T>, impl Source<T>, usize),
        counts: impl Source<u32>,
        indices: Option<Local>,
    ) -> Result<()> {
        let (exchange, team) = (&self.exchange, &self.exchange.team);
        dst.owner.admit(call)?;
        dst.owner.require_on(team.group())?;
        let launch = |src: Local, counts: Local| {
            let gathers = kind == Kind::AllGather;
            check_len(call.name, "counts", if gathers { 1 } else { team.size() }, counts.len)?;
            let [dst_rows, src_rows] = self.check(call.name, dst, src, width)?;
            let (row_bytes, place) =
                (width.saturating_mul(size_of::<T>()) as u64, call.runtime.areas.base);
            let most = indices.map_or(src_rows, |it| it.len.try_into().unwrap_or(u32::MAX));
            let whole = UnevenCall {
                rows: Rows {
                    dst: dst.address(),
                    src: src.address,
                    row_bytes,
                    indices: indices.map_or(0, |it| it.address),
                    ..exchange.rows(self.routes, team.size())
                },
                counts: counts.address,
                received: if kind == Kind::Reverse { 0 } else { self.counts.view().address() },
                dst_rows,
                src_rows,
                most,
                gathers: gathers.into(),
                digest: digest(&(kind, row_bytes, dst_rows, dst.address().wrapping_sub(place)))
                    as u32,
            };
            call.note_text(|| format!("rows of {row_bytes} B among {} PEs", team.size()));
            let copies = if gathers { team.size() as u64 } else { 1 };
            let bytes = row_bytes.saturating_mul(u64::from(most) * copies);
            let (grid, in_flight) = exchange.waiting_grid(bytes);
            let plan = UnevenCall { rows: Rows { second_phase: 0, ..whole.rows }, ..whole };
            let store = UnevenCall { rows: Rows { first_phase: 0, ..whole.rows }, ..whole };
            let launches = match bytes <= MOST_SWEEPS * in_flight {
                true => &[(grid, whole)][..],
                false => &[((1, grid.1), plan), (exchange.full_grid(bytes), store)],
            };
            // SAFETY: the operands are admitted, and the kernel keeps within their rows.
            unsafe { exchange.launch(call, &call.runtime.shims.uneven, launches) }
        };
        src.lend(call, |src| Operand::lend(counts, call, |counts| launch(src, counts)))
    }

    /// The rows of the destination and of the source.
    fn check<T: Pod>(
        &self,
        call: &'static str,
        dst: View<'_, T>,
        src: Local,
        width: usize,
    ) -> Result<[u32; 2]> {
        if width == 0 {
            let reason = "its rows have a width of 0. Give the number of elements in a row".into();
            return Err(Error::InvalidPattern { call, reason });
        }
        for (operand, len) in [("destination", dst.len()), ("source", src.len)] {
            check_len(call, operand, len.checked_next_multiple_of(width).unwrap_or(width), len)?;
        }
        let end = |address: u64, len: usize| address + (len * size_of::<T>()) as u64;
        if dst.address().max(src.address)
            < end(dst.address(), dst.len()).min(end(src.address, src.len))
        {
            return Err(Error::Overlap { call, remedy: "Receive into a second buffer" });
        }
        let team = &self.exchange.team;
        if src.place == Place::Device && !team.shared.kind.mapped {
            let is_far = |pe: &&_| matches!(team.runtime().offsets.of(**pe), Ok(None));
            team.members()
                .iter()
                .find(is_far)
                .map_or(Ok(()), |&pe| Err(Error::Unregistered { pe }))?;
        }
        Ok([dst.len(), src.len].map(|len| (len / width).try_into().unwrap_or(u32::MAX)))
    }
}
