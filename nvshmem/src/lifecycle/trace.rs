//! Starts the trace that `NVSHMEM_RS_TRACE` asks for, and brings its parts together on PE 0.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nvshmem_launch::{note, warn};
use nvshmem_sys as sys;

use crate::emulator;
use crate::error::{Error, Result};
use crate::runtime::agreement::Tally;
use crate::runtime::profile::{Timeline, now};
use crate::runtime::{BOUNCE_BYTES, CollectiveCall, Runtime, driver, lock};

/// Every other event follows a comma.
const HEAD: &str = r#"{"displayTimeUnit":"ns","traceEvents":[{"ph":"M","name":"nvshmem","pid":1}"#;
const TAIL: &str = "\n]}\n";

pub(super) fn start(runtime: &'static Runtime) -> Result<Option<Timeline>> {
    let Some(path) = &runtime.settings.trace else { return Ok(None) };
    let (mut call, me) = (CollectiveCall::new(runtime, "init")?, runtime.id().index());
    let file = (me == 0).then(|| open(path)).transpose();
    let (file, _) = call.confirm(&runtime.world, file, Tally::default())?;
    // The PEs leave an agreement at nearly one time. Those of a node share one reading of it.
    let zeros = call.all_gather(&runtime.world, &[now()])?;
    let zero = zeros[runtime.machine.topology.0.pes[me].node as usize];
    let idle = (!emulator::is_loaded()).then_some(&*call.state.stream.cuda);
    Timeline::new(file, zero, idle).map(Some)
}

/// An earlier trace stays whole until this one replaces it. A process's later jobs get a number.
fn open(path: &Path) -> Result<(PathBuf, File)> {
    static JOBS: AtomicUsize = AtomicUsize::new(1);
    let path = match (JOBS.fetch_add(1, Relaxed), path.extension()) {
        (1, _) => path.into(),
        (job, None) => path.with_extension(job.to_string()),
        (job, Some(extension)) => path.with_extension(format!("{job}.{}", extension.display())),
    };
    match File::options().write(true).create(true).truncate(false).open(&path) {
        Ok(file) => Ok((path, file)),
        Err(error) => Err(Error::StartUp {
            reason: format!(
                "cannot write the trace to {path:?}: {error}. Set NVSHMEM_RS_TRACE to a file in a \
                 folder that exists on PE 0's node"
            ),
        }),
    }
}

/// Collective, once every PE's GPU is idle. A file that cannot be written does not fail the job.
pub(super) fn finish(call: &mut CollectiveCall) -> Result<()> {
    let Some(timeline) = call.runtime.profiler.timeline() else { return Ok(()) };
    let (json, flows) = timeline.take(call.runtime.id());
    let mut written = Ok(());
    let mut write = |offset: usize, bytes: &[u8]| {
        if let (Some((_, file)), Ok(())) = (&timeline.file, &written) {
            written = file.write_all_at(bytes, offset as u64);
        }
    };
    write(0, HEAD.as_bytes());
    let end = HEAD.len() + gather(call, json.as_bytes(), |at, part| write(HEAD.len() + at, part))?;
    write(end, TAIL.as_bytes());

    let row = |([from, to], bytes): ([crate::PeId; 2], u64)| {
        [from.index() as u64, to.index() as u64, bytes]
    };
    let (rows, mut all) = (Vec::from_iter(flows.0.into_iter().map(row)), Vec::new());
    gather(call, bytemuck::cast_slice(&rows), |at, part| {
        all.resize(all.len().max(at + part.len()), 0);
        all[at..][..part.len()].copy_from_slice(part);
    })?;

    if let Some((path, file)) = &timeline.file {
        match written.and_then(|()| cut(file, end + TAIL.len())) {
            Ok(()) => note(format!("the trace is in {}", path.display())),
            Err(error) => warn(format!("cannot write the trace to {path:?}: {error}")),
        }
        note(table(call.runtime.world.size(), &bytemuck::pod_collect_to_vec(&all)));
    }
    Ok(())
}

/// Drops what is left of a longer trace. A device has no length.
fn cut(file: &File, len: usize) -> io::Result<()> {
    if file.metadata()?.is_file() { file.set_len(len as u64) } else { Ok(()) }
}

/// Hands PE 0 every PE's `bytes`, in pieces with their places in the whole, and gives its length.
fn gather(
    call: &mut CollectiveCall,
    bytes: &[u8],
    mut take: impl FnMut(usize, &[u8]),
) -> Result<usize> {
    let (runtime, stream) = (call.runtime, call.state.stream.cuda.clone());
    let (scratch, _relaxed) = (lock(&runtime.areas.scratch), driver::Relaxed::new());
    let (bounce, lens) = (scratch.bounce, call.all_gather(&runtime.world, &[bytes.len()])?);
    let copy = |dst, src, len| {
        // SAFETY: one side is the bounce area, and the other a slice of that length which outlives
        // the wait.
        unsafe { driver::copy(dst, src, len, &stream) }.and(driver::synchronize(&stream))
    };
    for done in (0..lens.iter().copied().max().unwrap_or(0)).step_by(BOUNCE_BYTES) {
        let len_of = |pe: usize| lens[pe].saturating_sub(done).min(BOUNCE_BYTES);
        let mine = &bytes[done.min(bytes.len())..][..len_of(runtime.id().index())];
        let staged = copy(bounce, mine.as_ptr() as u64, mine.len());
        call.confirm(&runtime.world, staged, Tally::default())?;
        let mut start = done;
        let fetched = (0..lens.len()).filter(|_| runtime.id().index() == 0).try_for_each(|pe| {
            let (mut piece, area, raw) = (vec![0; len_of(pe)], bounce as _, stream.cu_stream());
            if pe > 0 && !piece.is_empty() {
                // SAFETY: the piece lies in that PE's area until the next agreement, and fits this one's.
                call.together(|| unsafe {
                    sys::nvshmemx_getmem_on_stream(area, area, piece.len(), pe as i32, raw.cast())
                })?;
            }
            copy(piece.as_mut_ptr() as u64, bounce, piece.len())?;
            take(start, &piece);
            start += lens[pe];
            Ok(())
        });
        call.confirm(&runtime.world, fetched, Tally::default())?;
    }
    Ok(lens.iter().sum())
}

/// `flows` has a sender, a receiver and bytes in each row.
fn table(pes: usize, flows: &[[u64; 3]]) -> String {
    let mut sent = vec![vec![0; pes]; pes];
    flows.iter().for_each(|&[from, to, bytes]| sent[from as usize][to as usize] += bytes);
    let widest = sent.iter().flatten().copied().fold(pes as u64 * 1000, u64::max);
    let width = widest.ilog10() as usize + 3;
    let mut text = format!("bytes from each row's PE to each column's\n{:8}", "");
    text.extend((0..pes).map(|to| format!("{:>width$}", format!("PE {to}"))));
    for (from, row) in sent.iter().enumerate() {
        text += &format!("\n{:>8}", format!("PE {from}"));
        text.extend(row.iter().map(|bytes| format!("{bytes:>width$}")));
    }
    text + "\n    A captured call counts once. Kernels' own traffic and uneven exchanges are left out."
}
