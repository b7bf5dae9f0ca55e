//! The kernels that concern one peer at a time: transfers, atomics and batches.

use std::sync::Arc;

use super::abi::{self, AtomicKind, Piece, PieceKind};
use super::{Launch, Scope};
use crate::driver::Status;
use crate::engine::delay;
use crate::library::Job;
use crate::library::rma::Transfer;
use crate::library::signal::{ADD, SET, Update};
use crate::memory::{Place, Rows};

/// Makes the place of one side of a copy: on `pe` if there is one, or else wherever it is.
fn side(name: &'static str, address: u64, pe: Option<usize>) -> impl FnOnce(usize) -> Place {
    move |len| match pe {
        Some(pe) => Place::symmetric(name, address as usize, len).on(pe),
        None => Place::device(name, address as usize, len),
    }
}

pub fn scoped(launch: &Launch, name: &'static str, scope: Scope) -> Status {
    // SAFETY: that is this kernel's argument.
    let call: abi::Transfer = unsafe { launch.argument() }?;
    let job = launch.job(name);
    let (pe, get) = (job.pe(name, call.pe), call.get != 0);
    let rows = Rows::new(
        call.rows as usize,
        call.row_bytes as usize,
        (call.dst_pitch as usize, side(name, call.dst, (!get).then_some(pe))),
        (call.src_pitch as usize, side(name, call.src, get.then_some(pe))),
    );
    let signal = (call.signal != 0).then(|| {
        require!(!get && call.rows <= 1, "{name}: only a put of one row can have a signal");
        launch.require_one_group(name, scope);
        Update::new(name, call.signal as usize, call.signal_value, call.signal_op, pe)
    });
    let transfer = Transfer::new(&job, name, rows, get, pe, signal);
    // Without a network the library's `quiet` launches nothing, so a kernel's end must do for it.
    let complete = call.complete != 0 || !job.segment.machine.has_network();
    launch.stream.submit(move || transfer.in_kernel(complete))
}

pub fn copy_rows(launch: &Launch, name: &'static str, _: Scope) -> Status {
    // SAFETY: that is this kernel's argument.
    let call: abi::CopyRows = unsafe { launch.argument() }?;
    let dst = (call.dst_pitch as usize, side(name, call.dst, None));
    let src = (call.src_pitch as usize, side(name, call.src, None));
    let rows = Rows::new(call.rows as usize, call.row_bytes as usize, dst, src).disjoint(name);
    launch.stream.submit(move || async move {
        delay::perhaps().await;
        rows.copy();
    })
}

pub fn atomic(launch: &Launch, name: &'static str, scope: Scope) -> Status {
    // SAFETY: that is this kernel's argument.
    let call: abi::AtomicCall = unsafe { launch.argument() }?;
    launch.require_one_group(name, scope);
    let (pe, bytes) = (launch.job(name).pe(name, call.pe), call.bytes as usize);
    require!(
        matches!((bytes, call.kind), (4 | 8, _) | (1 | 2, AtomicKind::Store)),
        "{name}: {:?} has no form for {bytes} bytes",
        call.kind
    );
    if call.kind != AtomicKind::Store {
        let plain_add = call.kind == AtomicKind::Add && bytes == 8 && call.old == 0;
        launch.job(name).check_atomic(name, plain_add);
    }
    let word = side(name, call.target, Some(pe))(bytes).aligned(bytes);
    let result = (call.old != 0).then(|| side(name, call.old, None)(bytes).aligned(bytes));
    let expected = call.expected & (u64::MAX >> (64 - 8 * bytes));
    launch.stream.submit(move || async move {
        delay::perhaps().await;
        let old = word.update(|old| match call.kind {
            AtomicKind::CompareSwap if old == expected => call.operand,
            AtomicKind::Fetch | AtomicKind::CompareSwap => old,
            AtomicKind::Swap | AtomicKind::Store => call.operand,
            AtomicKind::Add => old.wrapping_add(call.operand),
            AtomicKind::And => old & call.operand,
            AtomicKind::Or => old | call.operand,
            AtomicKind::Xor => old ^ call.operand,
        });
        if let Some(result) = result {
            result.update(|_| old);
        }
    })
}

pub fn batch(launch: &Launch, name: &'static str, _: Scope) -> Status {
    // SAFETY: that is this kernel's argument.
    let call: abi::BatchCall = unsafe { launch.argument() }?;
    let job = launch.job(name);
    let len = (call.transfers as usize + call.signals as usize) * size_of::<Piece>();
    let plan = side(name, call.pieces, None)(len + 4).aligned(align_of::<Piece>());
    launch.stream.submit(move || async move {
        delay::perhaps().await;
        require!(plan.part(len, 4).load() == 0, "{name}: its count of finished blocks is not 0");
        let pieces: Vec<_> = plan.part(0, len).read().as_chunks().0.iter().map(piece).collect();
        let (transfers, signals) = pieces.split_at(call.transfers as usize);
        // Warps keep no order among themselves, so this takes the one that is least expected.
        for piece in transfers.iter().rev() {
            move_piece(&job, name, piece, call.networked != 0);
        }
        for piece in signals {
            let op = match piece.kind {
                PieceKind::SignalSet => SET,
                PieceKind::SignalAdd => ADD,
                kind => fail!("{name}: a {kind:?} is among the signals"),
            };
            let pe = job.pe(name, piece.pe);
            Update::new(name, piece.dst as usize, piece.src, op, pe).in_kernel(&job);
            if call.posts_signals != 0 {
                job.transport.quiet().await;
            }
        }
    })
}

fn piece(bytes: &[u8; size_of::<Piece>()]) -> Piece {
    let kind = &bytes[std::mem::offset_of!(Piece, kind)..];
    let kind = u16::from_ne_bytes([kind[0], kind[1]]);
    require!(kind <= PieceKind::SignalAdd as u16, "a batch ran before its pieces were in place");
    // SAFETY: the length and the kind are right, and the other fields take any bits.
    unsafe { bytes.as_ptr().cast::<Piece>().read_unaligned() }
}

fn move_piece(job: &Arc<Job>, name: &'static str, piece: &Piece, networked: bool) {
    let rows = |dst, src| {
        let len = usize::from(piece.bytes);
        Rows::one(side(name, piece.dst, dst)(len), side(name, piece.src, src)(len))
    };
    match piece.kind {
        PieceKind::Copy => rows(None, None).disjoint(name).copy(),
        PieceKind::Put | PieceKind::Get if networked => {
            let (pe, get) = (job.pe(name, piece.pe), piece.kind == PieceKind::Get);
            let rows = rows((!get).then_some(pe), get.then_some(pe));
            Transfer::new(job, name, rows, get, pe, None).deliver();
        }
        kind => fail!("{name}: a {kind:?} is among the transfers, and `networked` is {networked}"),
    }
}
