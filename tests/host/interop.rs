//! Memory and streams of other origins: cudarc's, registered ones and raw ones.

use std::ffi::c_void;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg, sys as cu};
use cudarc::nvrtc::Ptx;
use nvshmem::{Atomic, Buffer, Compare, Config, Outcome, Pe, Queue, Signals, Strides, Update};
use nvshmem_sys as sys;

use crate::limits::low_ceiling;
use crate::memory::Witness;
use crate::signals::assert_held;
use crate::support::{Way, assert_same, checked, everyone, is_far, meet, pattern, unchecked};
use crate::threads;

chapter! {
    pes = [1, 2, 3, 4, 8], on_two_nodes = [2, 4], config = checked;
    cudarc_slices_are_operands,
    a_slice_may_be_dropped_while_its_transfer_waits,
    cudarc_copies_take_our_views,
    registered_memory_reaches_every_pe,
    vectors_that_share_a_page_are_registered_separately,
    raw_buffers_signals_and_streams_are_wrapped,
    the_guard_lends_the_library_to_c,
    barriers_complete_the_transfers_that_c_started,
    quiet_completes_the_transfers_that_c_started,
    threads::transfer_while_another_allocates,
    threads::a_parked_error_skips_no_wait,
    threads::take_turns_at_collectives,
}

/// For a network peer, the library would use a null handle for such memory.
fn cudarc_slices_are_operands(pe: &Pe) -> Outcome {
    let (stream, values) = (pe.stream(), pattern::<u32>(pe.id(), 100));
    let (q, buffer, signals) = (pe.on(stream)?, pe.zeros::<u32>(100)?, pe.signals(1)?);
    let (src, mut dst) = (stream.clone_htod(&values)?, stream.alloc_zeros::<u32>(100)?);
    let (there, signal) = (buffer.at(pe.next()), signals.get(0)?);
    for way in &Way::all(pe, &q) {
        q.write(&buffer, &[0; 100])?;
        stream.memset_zeros(&mut dst)?;
        meet(pe)?;
        if is_far(pe, pe.next()) {
            refused!(via!(way, put(there, &src)), Unregistered { pe: far } if *far == pe.next(), "register");
            refused!(via!(way, get(&mut dst, there)), Unregistered);
            refused!(via!(way, put_strided(there, &src, Strides::rows(2))), Unregistered);
            refused!(q.put_signal(there, &src, signal, Update::Add(1)), Unregistered);
        } else {
            via!(way, put(buffer.slice(..40)?.at(pe.next()), &src.slice(..40)))?;
            via!(way, put(buffer.slice(40..)?.at(pe.next()), &src.slice(40..)))?;
            via!(way, get(&mut dst.slice_mut(1..), buffer.slice(1..)?.at(pe.next())))?;
            assert_same(&stream.clone_dtoh(&dst)?, &[&[0], &values[1..]].concat(), "the get");
        }
        q.barrier_all()?;
        let sent =
            if is_far(pe, pe.previous()) { vec![0; 100] } else { pattern(pe.previous(), 100) };
        assert_same(&q.to_vec(&buffer)?, &sent, format_args!("the put {way:?}"));
    }
    assert_eq!(pe.fetch_signal(signal)?, 0);

    let word = pe.from_slice(&[41u32])?;
    q.fetch_atomic(&mut dst.slice_mut(..1), word.at(pe.next()), Atomic::increment())?;
    assert_eq!(q.to_vec(&dst.slice(..1))?, [41]);
    Ok(())
}

fn a_slice_may_be_dropped_while_its_transfer_waits(pe: &Pe) -> Outcome {
    let (home, second) = (pe.context().new_stream()?, pe.context().new_stream()?);
    let (held, free) = (pe.on(pe.stream())?, pe.on(&second)?);
    let (dst, gate, values) = (pe.zeros::<u64>(2000)?, pe.signals(1)?, pattern(pe.id(), 1000));
    let src = home.clone_htod(&values)?;
    held.wait_signal(gate.get(0)?, Compare::Eq, 1)?;
    held.put(dst.slice(..1000)?.at(pe.id()), &src)?;
    // cudarc remembers only the latest reader.
    free.put(dst.slice(1000..)?.at(pe.id()), &src)?;
    drop(src);
    let _could_take_its_place = home.alloc_zeros::<u64>(1000)?;
    std::thread::sleep(crate::support::A_WHILE);
    pe.signal(gate.get(0)?, pe.id(), Update::Set(1))?;
    free.wait()?;
    assert_same(&held.to_vec(&dst)?, &values.repeat(2), "what the slice held");
    Ok(())
}

fn cudarc_copies_take_our_views(pe: &Pe) -> Outcome {
    let (stream, mut buffer) = (pe.stream(), pe.zeros::<i32>(6)?);
    stream.memcpy_htod(&[1, 2, 3, 4, 5, 6], &mut buffer)?;
    stream.memset_zeros(&mut buffer.slice(4..)?)?;
    let slice = stream.clone_dtod(&buffer.slice(1..3)?)?;
    stream.memcpy_dtod(&slice, &mut buffer.slice(3..5)?)?;
    assert_eq!(stream.clone_dtoh(&buffer)?, [1, 2, 3, 2, 3, 0]);
    Ok(())
}

/// `twice(Span<u32> dst, const u32* src)`, which keeps within the span.
const TWICE: &str = "
.version 7.0
.target sm_70
.address_size 64
.visible .entry twice(.param .align 8 .b8 dst[16], .param .u64 src) {
    .reg .pred %beyond;
    .reg .u32 %thread, %value;
    .reg .u64 %index, %len, %to, %from;
    mov.u32 %thread, %tid.x;
    cvt.u64.u32 %index, %thread;
    ld.param.u64 %len, [dst+8];
    setp.ge.u64 %beyond, %index, %len;
    @%beyond ret;
    ld.param.u64 %to, [dst];
    ld.param.u64 %from, [src];
    mad.lo.u64 %to, %index, 4, %to;
    mad.lo.u64 %from, %index, 4, %from;
    ld.u32 %value, [%from];
    add.u32 %value, %value, %value;
    st.u32 [%to], %value;
    ret;
}";

#[nvshmem::test(pes = 2)]
fn cudarc_launches_take_our_views(pe: &Pe) -> Outcome {
    let twice = pe.context().load_module(Ptx::from_src(TWICE))?.load_function("twice")?;
    let values = |pe: nvshmem::PeId| [1, 2, 3, 4].map(|n| n + 10 * pe.index() as u32);
    let (src, dst) = (pe.from_slice(&values(pe.id()))?, pe.zeros::<u32>(8)?);
    let near = if is_far(pe, pe.next()) { pe.id() } else { pe.next() };
    let theirs = src.at(near).peer_view()?.ok_or("the PEs map each other")?;
    let registered = pe.register(vec![7u32, 8])?;
    let (low, middle, high) = (dst.slice(..2)?, dst.slice(2..5)?, dst.slice(5..7)?);
    let (stream, shape) = (pe.stream(), LaunchConfig::for_num_elems(32));
    // SAFETY: the kernel takes a span and a pointer, and each source is at least as long as its span.
    unsafe {
        stream.launch_builder(&twice).arg(&low).arg(&src).launch(shape)?;
        stream.launch_builder(&twice).arg(&middle).arg(&theirs).launch(shape)?;
        stream.launch_builder(&twice).arg(&high).arg(&registered).launch(shape)?;
    }
    let expected = [&values(pe.id())[..2], &values(near)[..3], &[7, 8, 0]].concat();
    assert_eq!(stream.clone_dtoh(&dst)?, Vec::from_iter(expected.iter().map(|n| 2 * n)));
    Ok(())
}

fn registered_memory_reaches_every_pe(pe: &Pe) -> Outcome {
    let (q, buffer) = (pe.on(pe.stream())?, pe.zeros::<u64>(500)?);
    for round in 0..2 {
        let values = pattern::<u64>((pe.id(), round), 1000);
        let (host, device) = (values.clone(), pe.stream().clone_htod(&values)?);
        let memory = if round == 0 { pe.register(host)? } else { pe.register(device)? };
        let (src, dst) = (memory.slice(..500)?, memory.slice(500..)?);
        refused!(memory.slice(..1001), OutOfBounds);
        for way in &Way::queued(&q) {
            queued!(way, put_nbi(buffer.at(pe.next()), &src))?;
            q.barrier_all()?;
            queued!(way, get_nbi(&dst, buffer.at(pe.id())))?;
            q.quiet()?;
            assert_same(&q.to_vec(&dst)?, &pattern((pe.previous(), round), 500), "the put");
            via!(way, get(&dst, buffer.at(pe.next())))?;
            assert_same(&q.to_vec(&dst)?, &values[..500], "the get");
            meet(pe)?;
            q.write(&buffer, &[0; 500])?;
            meet(pe)?;
        }
        // It is unregistered only after this.
        q.put_nbi(buffer.at(pe.next()), &src)?;
        drop((memory, src, dst));
        pe.reclaim()?;
        q.barrier_all()?;
        assert_same(&q.to_vec(&buffer)?, &pattern((pe.previous(), round), 500), "the last put");
        meet(pe)?;
    }
    assert!(pe.register(Vec::<u8>::new())?.is_empty());
    Ok(())
}

/// The driver locks whole pages, and short vectors lie side by side.
fn vectors_that_share_a_page_are_registered_separately(pe: &Pe) -> Outcome {
    let (q, inbox) = (pe.on(pe.stream())?, pe.zeros::<u8>(8)?);
    let mut vectors = Vec::from_iter((0..9).map(|i| vec![i as u8]));
    let neighbour = vectors.pop().ok_or("there are nine")?;
    let mut registered = Vec::new();
    for (i, vector) in vectors.into_iter().enumerate() {
        registered.push((i, pe.register(vector)?));
    }
    registered.retain(|(i, _)| i % 2 == 1);
    pe.reclaim()?;
    for (i, memory) in &registered {
        q.write(memory, &[q.to_vec(memory)?[0] + 10])?;
        q.put(inbox.element(*i)?.at(pe.next()), memory)?;
    }
    pe.put(inbox.element(0)?.at(pe.next()), &neighbour)?;
    q.barrier_all()?;
    assert_eq!(q.to_vec(&inbox)?, [8, 11, 0, 13, 0, 15, 0, 17]);
    Ok(())
}

#[nvshmem::test(pes = 1)]
fn streams_and_slices_of_another_context_are_refused(pe: &Pe) -> Outcome {
    let (q, buffer) = (pe.on(pe.stream())?, pe.zeros::<u32>(2)?);
    // A second handle to the PE's own context is as good as the first.
    let same = CudaContext::new(pe.context().ordinal())?;
    pe.on(&same.default_stream())?.wait()?;

    let other = another_context(&same)?;
    let slice = other.default_stream().clone_htod(&[1u32, 2])?;
    refused!(pe.on(&other.default_stream()), WrongContext { what: "stream" });
    refused!(q.put(buffer.at(pe.id()), &slice), WrongContext { what: "slice" });
    let failure = pe.register(slice).expect_err("the slice is of another context");
    assert_eq!(other.default_stream().clone_dtoh(&failure.memory)?, [1, 2]);

    // The library itself would now run in the other context.
    other.bind_to_thread()?;
    q.put_value(buffer.element(0)?.at(pe.next()), 3)?;
    other.bind_to_thread()?;
    q.barrier_all()?;
    assert_eq!(q.to_vec(&buffer)?, [3, 0]);
    Ok(())
}

fn raw_buffers_signals_and_streams_are_wrapped(pe: &Pe) -> Outcome {
    let (buffer, signals) = (pe.from_slice(&[pe.id().index(), 0])?, pe.signals(1)?);
    {
        // SAFETY: the owners outlive the wrappers, whose work is waited for.
        let (q, words, flags) = unsafe {
            let q = pe.on_raw(pe.stream().cu_stream().cast())?;
            (
                q,
                Buffer::from_raw(pe, buffer.as_raw(), 2),
                Signals::from_raw(pe, signals.as_raw(), 1),
            )
        };
        assert_eq!(q.as_raw(), pe.stream().cu_stream().cast());
        let (dst, flag) = (words.element(1)?.at(pe.next()), flags.get(0)?);
        q.put_signal(dst, words.element(0)?, flag, Update::Set(1))?;
        q.wait_signal(flag, Compare::Eq, 1)?;
        q.barrier_all()?;
        q.wait()?;
    }
    assert_eq!(pe.reclaim()?.freed_bytes, 0, "wrappers free nothing");
    assert_eq!(pe.on(pe.stream())?.to_vec(&buffer)?, [pe.id().index(), pe.previous().index()]);
    Ok(())
}

fn the_guard_lends_the_library_to_c(pe: &Pe) -> Outcome {
    let (q, ours) = (pe.on(pe.stream())?, pe.from_slice(&[pe.id().index(), 0])?);
    let (there, mine) = (ours.element(1)?, ours.element(0)?);
    q.barrier_all()?;
    let guard = pe.lock()?;
    refused!(q.put(there.at(pe.next()), mine), Reentered { call: "put" });
    refused!(pe.zeros::<u8>(1), Reentered);
    refused!(pe.lock(), Reentered);
    let theirs = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| pe.get_value(there.at(pe.id())));
        // SAFETY: the guard is held, every PE makes these calls, and the operands are symmetric.
        let theirs = unsafe {
            let (dst, src) = (there.as_raw().cast(), mine.as_raw().cast::<c_void>());
            sys::nvshmem_putmem(dst, src, size_of::<usize>(), pe.next().as_raw());
            sys::nvshmem_barrier_all();
            sys::nvshmem_malloc(4096)
        };
        assert!(!waiting.is_finished(), "another thread got past the guard");
        drop(guard);
        assert_eq!(waiting.join().unwrap(), Ok(pe.previous().index()));
        theirs
    });
    Witness::new(pe)?.check(pe)?;
    let _guard = pe.lock()?;
    // SAFETY: the guard is held, and every PE frees the same allocation.
    unsafe { sys::nvshmem_free(theirs) };
    Ok(())
}

fn barriers_complete_the_transfers_that_c_started(pe: &Pe) -> Outcome {
    completes_a_put_of_c(pe, Queue::barrier_all)
}

fn quiet_completes_the_transfers_that_c_started(pe: &Pe) -> Outcome {
    [Queue::quiet, Queue::fence].into_iter().try_for_each(|call| completes_a_put_of_c(pe, call))
}

/// The library runs such a put on a stream of its own, which only its `quiet` and its barrier join.
fn completes_a_put_of_c(pe: &Pe, complete: fn(&Queue) -> nvshmem::Result<()>) -> Outcome {
    const LEN: usize = 1 << 20;
    let (q, gate) = (pe.on(pe.stream())?, pe.signals(1)?);
    let (src, dst) = (pe.from_slice(&pattern::<u64>(pe.id(), LEN))?, pe.zeros::<u64>(LEN)?);
    let (other, gate) = (pe.on(&pe.context().new_stream()?)?, gate.get(0)?);
    other.wait_signal(gate, Compare::Eq, 1)?;
    let guard = pe.lock()?;
    let (to, from, stream) = (dst.as_raw().cast(), src.as_raw().cast(), other.as_raw().cast());
    // SAFETY: the guard is held, and the operands are symmetric and outlive the barrier.
    unsafe { sys::nvshmemx_putmem_nbi_on_stream(to, from, 8 * LEN, pe.next().as_raw(), stream) };
    drop(guard);
    // The put is behind the gate, so only a call that waits for it is held.
    complete(&q)?;
    if !everyone(pe).any(|peer| is_far(pe, peer)) {
        assert_held(pe, &q)?;
    }
    pe.signal(gate, pe.id(), Update::Set(1))?;
    q.wait()?;
    other.barrier_all()?;
    assert_same(&other.to_vec(&dst)?, &pattern(pe.previous(), LEN), "the put");
    Ok(())
}

/// Unchecked, since C takes no part in comparing calls.
#[nvshmem::test(pes = [2, 3, 4, 8], config = unchecked)]
fn barriers_match_those_that_c_makes(pe: &Pe) -> Outcome {
    let (q, inbox) = (pe.on(pe.stream())?, pe.zeros::<usize>(8)?);
    let everybody = pe.world().split_strided(0, 1, pe.size())?.ok_or("every PE is a member")?;
    for round in 0..8 {
        let (team, complete) = ([pe.world(), &everybody][round / 4], round & 2 == 0);
        if pe.id().index() == round % pe.size() {
            std::thread::sleep(crate::support::A_WHILE);
        }
        q.put_value(inbox.element(round)?.at(pe.next()), 1 + round)?;
        if (pe.id().index() + round).is_multiple_of(2) {
            if complete { q.barrier(team) } else { q.sync(team) }?;
        } else {
            let c = [sys::nvshmemx_team_sync_on_stream, sys::nvshmemx_barrier_on_stream];
            let _guard = pe.lock()?;
            // SAFETY: the guard is held until the call has finished, and every member makes one.
            assert_eq!(unsafe { c[usize::from(complete)](team.as_raw(), q.as_raw().cast()) }, 0);
            q.stream().synchronize()?;
        }
        assert_eq!(q.to_vec(inbox.element(round)?)?, [1 + round]);
    }
    Ok(())
}

const STEP: usize = 32 << 20;

fn small_steps() -> Config {
    checked().set("NVSHMEM_CUMEM_GRANULARITY", STEP.to_string())
}

/// Maps `STEP` bytes of the kind that the library can share, for the rest of the process's life.
fn shareable_memory(pe: &Pe) -> Result<*mut u32, cudarc::driver::DriverError> {
    pe.context().bind_to_thread()?;
    let (mut handle, mut address) = (0, 0);
    // SAFETY: the descriptions are plain C structs for which zero is valid, and each call gets what
    // the one before made.
    unsafe {
        let mut access: cu::CUmemAccessDesc = std::mem::zeroed();
        // A location is a type, here the device, and an ordinal. cudarc's fields differ by version.
        access.location =
            std::mem::transmute::<[i32; 2], cu::CUmemLocation>([1, pe.context().ordinal() as i32]);
        access.flags = cu::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let mut kind: cu::CUmemAllocationProp = std::mem::zeroed();
        kind.type_ = cu::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        kind.requestedHandleTypes =
            cu::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        kind.location = access.location;
        kind.allocFlags.gpuDirectRDMACapable = 1;
        cu::cuMemCreate(&mut handle, STEP, &kind, 0).result()?;
        cu::cuMemAddressReserve(&mut address, STEP, STEP, 0, 0).result()?;
        cu::cuMemMap(address, STEP, 0, handle, 0).result()?;
        cu::cuMemSetAccess(address, STEP, &access, 1).result()?;
    }
    Ok(address as _)
}

#[nvshmem::test(pes = 2, config = small_steps)]
fn a_users_memory_becomes_symmetric(pe: &Pe) -> Outcome {
    let (witness, memory, len) = (Witness::new(pe)?, shareable_memory(pe)?, STEP / 4);
    let own_tail = || {
        let mut tail = [0u32; 2];
        // SAFETY: these are the last two elements of memory that stays mapped.
        unsafe { cudarc::driver::result::memcpy_dtoh_sync(&mut tail, memory.add(len - 2) as u64) }
            .map(|()| tail)
    };
    for round in 1..=2 {
        // SAFETY: the memory is of the right kind, is not in the heap, and is never unmapped.
        let register = |len| unsafe { pe.register_symmetric(memory, len) };
        refused!(register(len - 1), LengthMismatch { expected } if *expected == len);
        refused!(register(len * (1 + pe.id().index())), Mismatch);
        let buffer = register(len)?;
        pe.put(buffer.slice(len - 2..)?.at(pe.next()), &[round, pe.id().index() as u32])?;
        pe.barrier_all()?;
        assert_eq!(own_tail()?, [round, pe.previous().index() as u32]);
        witness.check(pe)?;
        pe.reclaim()?;
        drop(buffer);
        assert_eq!(pe.reclaim()?.freed_bytes, STEP);
        assert_eq!(own_tail()?[0], round, "the memory is the user's again");
    }
    witness.check(pe)
}

/// The library counts the gaps that such memory leaves, and unmaps every buffer at the ceiling.
#[nvshmem::test(pes = 2, config = low_ceiling)]
fn a_users_memory_stops_below_the_ceiling(pe: &Pe) -> Outcome {
    let (witness, mut adopted) = (Witness::new(pe)?, Vec::new());
    // Leaves a gap for two small buffers, which cannot make the heap grow.
    drop(pe.zeros::<u8>(4096)?);
    pe.reclaim()?;
    // SAFETY: the memory is of the right kind, is not in the heap, and is never unmapped.
    let adopt = || unsafe { pe.register_symmetric(shareable_memory(pe)?, STEP / 4) };
    while let Ok(buffer) = adopt() {
        adopted.push(buffer);
    }
    refused!(adopt(), OutOfMemory, "NVSHMEM_MAX_MEMORY_PER_GPU");
    assert!(adopted.len() >= 4, "only {} buffers fit", adopted.len());

    let _newest = adopted.pop();
    let dropped = std::mem::take(&mut adopted).len();
    pe.stream().synchronize()?;
    let _neither_unmaps = (pe.zeros::<u8>(1)?, pe.zeros::<u8>(1)?);
    assert_eq!(pe.reclaim()?.freed_bytes, dropped * STEP);
    refused!(pe.zeros::<u8>(dropped * STEP), OutOfMemory, "NVSHMEM_MAX_MEMORY_PER_GPU");
    witness.check(pe)
}

/// One that is not the primary context of that GPU.
pub fn another_context(same: &CudaContext) -> nvshmem::Result<std::sync::Arc<CudaContext>> {
    let (ordinal, device, mut raw) = (same.ordinal(), same.cu_device(), std::ptr::null_mut());
    // SAFETY: the new context is of that device, and cudarc takes it over.
    Ok(unsafe {
        cu::cuCtxCreate_v4(&mut raw, std::ptr::null_mut(), 0, device).result()?;
        CudaContext::from_raw_context(ordinal, device, raw)?
    })
}
