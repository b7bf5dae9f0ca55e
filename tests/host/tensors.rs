//! DLPack, with cudarc's slices standing in for another library's tensors.

use std::sync::Arc;

use cudarc::driver::{CudaContext, DevicePtr};
use dlpark::ffi::{DLDataType, DLDevice};
use dlpark::metadata::Dynamic;
use dlpark::{DlpackFlags, legacy, versioned};
use half::{bf16, f16};
use nvshmem::{Compare, Config, Number, Outcome, Pe, Sum, Update};

use crate::graphs::capture;
use crate::support::processes::in_two_processes;
use crate::support::{eventually, is_far, settle_at, unchecked};

chapter! {
    pes = [2], on_two_nodes = [2], config = unchecked;
    an_export_describes_its_memory_and_keeps_it,
    a_tensor_is_an_operand,
    a_tensor_returns_only_after_its_work,
    a_graph_keeps_its_tensor,
    unfit_tensors_are_refused_and_returned,
    a_consumers_stream_follows_the_queue,
}

type Header = dlpark::allocation::dynamic::Initialized<dlpark::ffi::DLManagedTensorVersioned>;

/// A tensor of six `f32`s, which `change` may spoil, and a count that falls to 1 when it returns.
fn foreign(
    pe: &Pe,
    (shape, strides): (&[i64], &[i64]),
    change: impl FnOnce(&mut Header) -> &mut Header,
) -> (versioned::Dlpack, Arc<()>) {
    let slice = pe.stream().clone_htod(&[pe.id().index() as f32 + 1.0; 7]).unwrap();
    let (address, count) = (slice.device_ptr(pe.stream()).0, Arc::new(()));
    pe.stream().synchronize().unwrap();
    let layout = Dynamic::new(shape.to_vec(), strides.to_vec());
    let mut header = layout.initialize(Box::new((slice, count.clone()))).unwrap();
    header.set_data(address as _).set_byte_offset(4).set_dtype(DLDataType::F32);
    change(header.set_device(DLDevice::cuda(pe.context().ordinal() as i32)));
    // SAFETY: the header owns the slice, and one that is spoilt is refused before it is used.
    (unsafe { header.finish() }, count)
}

const ROWS: (&[i64], &[i64]) = (&[2, 1, 3], &[3, 99, 1]);

fn an_export_describes_its_memory_and_keeps_it(pe: &Pe) -> Outcome {
    fn type_of<T: Number>(bytes: &nvshmem::Buffer<u8>) -> DLDataType {
        let view = bytes.cast::<T>().unwrap();
        view.to_dlpack::<legacy::Dlpack>(&[view.len()]).unwrap().validate().unwrap().dtype()
    }
    let bytes = pe.zeros::<u8>(8)?;
    let types = [type_of::<i8>, type_of::<usize>, type_of::<f16>, type_of::<bf16>, type_of::<f64>];
    let expected = [DLDataType::I8, DLDataType::U64, DLDataType::F16, DLDataType::BF16];
    assert_eq!(types.map(|of| of(&bytes))[..], [&expected[..], &[DLDataType::F64]].concat());
    for shape in [&[3, 3][..], &[], &[usize::MAX, 8]] {
        refused!(bytes.to_dlpack::<legacy::Dlpack>(shape), InvalidTensor, "hold 8 elements");
    }
    let empty: versioned::Dlpack = bytes.slice(..0)?.to_dlpack(&[4, 0])?;
    assert!(empty.validate()?.data_ptr().is_null() && pe.from_dlpack::<u8>(empty)?.is_empty());
    drop(bytes);

    let (q, values) = (pe.on(pe.stream())?, pe.from_slice(&[pe.id().index() as i32; 8])?);
    let owner = if is_far(pe, pe.next()) { pe.id() } else { pe.next() };
    let view = values.slice(2..)?.at(owner).peer_view()?.unwrap();
    let tensor: versioned::Dlpack = view.to_dlpack(&[2, 3])?;
    let found = tensor.validate()?;
    assert_eq!((found.shape(), found.strides()), (&[2, 3][..], Some(&[3, 1][..])));
    assert_eq!(found.data_ptr(), view.as_raw().cast());
    drop(values);
    assert_eq!(pe.reclaim()?.live_allocations, 1);
    assert_eq!(q.to_vec(&pe.from_dlpack::<i32>(tensor)?)?, [owner.index() as i32; 6]);
    q.wait()?;
    // Any later tensor gives the earlier ones back.
    drop(pe.from_dlpack::<f32>(foreign(pe, ROWS, |it| it).0)?);
    settle_at(pe, 0)
}

fn a_tensor_is_an_operand(pe: &Pe) -> Outcome {
    let (q, inbox) = (pe.on(pe.stream())?, pe.zeros::<f32>(6)?);
    let mut tensor = pe.from_dlpack::<f32>(foreign(pe, ROWS, |it| it).0)?;
    assert_eq!((tensor.shape(), tensor.len()), (&[2, 1, 3][..], 6));
    if is_far(pe, pe.next()) {
        refused!(q.put(inbox.at(pe.next()), &tensor), Unregistered);
    } else {
        pe.put(inbox.at(pe.next()), &tensor)?;
        q.barrier_all()?;
        assert_eq!(q.to_vec(&inbox)?, [pe.previous().index() as f32 + 1.0; 6]);
    }
    q.among(pe.world()).all_reduce_in_place(Sum, &mut tensor)?;
    assert_eq!(q.to_vec(&tensor)?, [3.0; 6]);

    let read_only = foreign(pe, ROWS, |it| it.set_flags(DlpackFlags::READ_ONLY).unwrap()).0;
    let mut read_only = pe.from_dlpack::<f32>(read_only)?;
    refused!(q.get(&mut read_only, inbox.at(pe.id())), InvalidTensor, "read-only");
    assert_eq!(q.to_vec(&read_only)?, [pe.id().index() as f32 + 1.0; 6]);
    Ok(())
}

fn a_tensor_returns_only_after_its_work(pe: &Pe) -> Outcome {
    let (q, inbox, gate) = (pe.on(&pe.context().new_stream()?)?, pe.zeros(6)?, pe.signals(1)?);
    let [(used, used_count), (idle, idle_count)] = [(); 2].map(|()| foreign(pe, ROWS, |it| it));
    let (used, idle) = (pe.from_dlpack::<f32>(used)?, pe.from_dlpack::<f32>(idle)?);
    q.wait_signal(gate.get(0)?, Compare::Eq, 1)?;
    q.put(inbox.at(pe.id()), &used)?;
    drop(used);
    assert_eq!(Arc::strong_count(&used_count), 2);

    pe.signal(gate.get(0)?, pe.id(), Update::Set(1))?;
    assert_eq!(q.to_vec(&inbox)?, [pe.id().index() as f32 + 1.0; 6]);
    let guard = pe.lock()?;
    drop(pe.from_dlpack::<f32>(foreign(pe, ROWS, |it| it).0)?);
    assert_eq!(Arc::strong_count(&used_count), 2);
    drop((guard, idle));
    assert_eq!([used_count, idle_count].map(|count| Arc::strong_count(&count)), [1, 1]);
    Ok(())
}

fn a_graph_keeps_its_tensor(pe: &Pe) -> Outcome {
    let (q, sums, (tensor, count)) =
        (pe.on(pe.stream())?, pe.zeros::<f32>(6)?, foreign(pe, ROWS, |it| it));
    let tensor = pe.from_dlpack::<f32>(tensor)?;
    let ((idle, idle_count), other) = (foreign(pe, ROWS, |it| it), pe.context().new_stream()?);
    let idle = pe.from_dlpack::<f32>(idle)?;
    let graph = capture(&q, || {
        // Its deleter would free memory on the captured stream.
        drop(idle);
        // SAFETY: the stream outlives the call.
        refused!(unsafe { q.precede_dlpack_stream(Some(other.cu_stream() as _)) }, NotCapturable);
        Ok(q.among(pe.world()).all_reduce(Sum, &sums, &tensor)?)
    })?;
    assert_eq!(Arc::strong_count(&idle_count), 2);
    drop(tensor);
    graph.launch()?;
    assert_eq!((q.to_vec(&sums)?, Arc::strong_count(&count)), (vec![3.0; 6], 2));
    drop(graph);
    eventually(|| {
        pe.from_dlpack::<f32>(foreign(pe, ROWS, |it| it).0)?;
        Ok(Arc::strong_count(&count) == 1)
    })
}

fn unfit_tensors_are_refused_and_returned(pe: &Pe) -> Outcome {
    let pairs = DLDataType { lanes: 2, ..DLDataType::F16 };
    for ((tensor, count), reason) in [
        (foreign(pe, ROWS, |it| it.set_device(DLDevice::CPU)), "on the CPU, and this PE on cuda:"),
        (foreign(pe, ROWS, |it| it.set_device(DLDevice::cuda(77))), "it is on cuda:77"),
        (
            foreign(pe, ROWS, |it| it.set_dtype(DLDataType::I32)),
            "int32, and the call takes float32",
        ),
        (foreign(pe, ROWS, |it| it.set_dtype(pairs)), "vectors of 2 x float16"),
        (foreign(pe, ROWS, |it| it.set_byte_offset(2)), "unaligned"),
        (foreign(pe, (&[3, 2], &[1, 3]), |it| it), "[3, 2] has the strides [1, 3]"),
        (foreign(pe, (&[6], &[0]), |it| it), "Make it contiguous"),
    ] {
        refused!(pe.from_dlpack::<f32>(tensor), InvalidTensor, reason);
        assert_eq!(Arc::strong_count(&count), 1, "{reason}");
    }
    Ok(())
}

fn a_consumers_stream_follows_the_queue(pe: &Pe) -> Outcome {
    let (producer, gate) = (pe.on(&pe.context().new_stream()?)?, pe.signals(1)?);
    let (other, default) = (pe.on(pe.stream())?, pe.on(&pe.context().default_stream())?);
    assert_eq!([other.dlpack_stream(), default.dlpack_stream()], [other.as_raw() as isize, 1]);
    // SAFETY: each stream that is named outlives its call.
    let precede = |stream| unsafe { producer.precede_dlpack_stream(stream) };
    refused!(precede(Some(0)), InvalidTensor, "0 names no stream");

    for (step, consumer, stream) in [(1, &other, Some(other.dlpack_stream())), (2, &default, None)]
    {
        producer.wait_signal(gate.get(0)?, Compare::Eq, step)?;
        precede(Some(-1))?;
        precede(Some(producer.dlpack_stream()))?;
        precede(stream)?;
        refused!(consumer.wait_for(crate::support::A_WHILE), Timeout);
        pe.signal(gate.get(0)?, pe.id(), Update::Set(step))?;
        consumer.wait()?;
    }
    Ok(())
}

#[test]
fn only_the_primary_context_has_tensors() {
    in_two_processes("tensors::only_the_primary_context_has_tensors", |it| {
        let context = crate::interop::another_context(&*CudaContext::new(0)?)?;
        let pe = nvshmem::init(&context, it.rank, it.size, &it.share_id()?, &Config::new())?;
        refused!(pe.zeros::<f32>(1)?.to_dlpack::<legacy::Dlpack>(&[]), WrongContext);
        refused!(pe.from_dlpack::<f32>(foreign(&pe, ROWS, |it| it).0), WrongContext);
        Ok(pe.finalize()?)
    });
}

#[test]
fn finalizing_returns_a_tensor() {
    in_two_processes("tensors::finalizing_returns_a_tensor", |it| {
        let context = CudaContext::new(0)?;
        let pe = nvshmem::init(&context, it.rank, it.size, &it.share_id()?, &Config::new())?;
        let (q, (tensor, count)) = (pe.on(pe.stream())?, foreign(&pe, ROWS, |it| it));
        let own: versioned::Dlpack = pe.zeros::<f32>(6)?.to_dlpack(&[6])?;
        crate::support::delay(&pe, nvshmem::PeId::new(0));
        q.among(pe.world()).all_reduce(
            Sum,
            &mut pe.from_dlpack::<f32>(own)?,
            &pe.from_dlpack(tensor)?,
        )?;
        pe.finalize()?;
        assert_eq!(Arc::strong_count(&count), 1);
        // No buffer is left to keep the heap mapped.
        Ok(nvshmem::init(&context, it.rank, it.size, &it.share_id()?, &Config::new())?
            .finalize()?)
    });
}
