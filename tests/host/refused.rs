//! Calls that must not compile, each with a part of its error. `compile_errors.rs` gives this file
//! to the compiler.

use nvshmem::{Atomic, Buffer, Pe, Queue, Remote, Sum, Update, Warp, Xor};

fn wrong_elements(pe: &Pe, q: &Queue, floats: &Buffer<f32>, words: &Buffer<u32>) {
    q.put(floats.at(pe.next()), words); // is not a source of `f32` elements
    q.get(words, floats.at(pe.next())); // f32
    pe.put(floats.at(pe.next()), &[1u32]); // BlockingSource<f32>
    q.all_reduce::<f32>(pe.world(), Sum, floats, words.view()); // View<'_, u32>
    q.all_reduce::<f32>(pe.world(), Xor, floats, floats); // Integer
    pe.zeros::<bool>(1); // Pod
    Atomic::<f32>::add(1.0); // trait bounds were not satisfied
    Atomic::<u8>::set(1); // trait bounds were not satisfied
}

fn wrong_operands(pe: &Pe, q: &Queue, there: Remote<'_, u32>, host: &[u32], words: &Buffer<u64>) {
    let slice = q.stream().clone_htod(host).unwrap();
    q.stream().clone_dtoh::<u32, _>(&there); // DevicePtr<u32>
    q.put(there, host); // `&[u32]` is not a source of `u32` elements on a stream
    q.get(&slice, there); // is not a destination
    q.put_nbi(there, &slice); // is not symmetric or registered memory
    q.put(there.local(), &slice); // expected `Remote<
    q.signal(words.view(), pe.next(), Update::Add(1)); // expected `Signal<
    words.at(1usize); // expected `PeId`
}

fn operations_that_a_scope_lacks(q: &Queue, there: Remote<'_, u32>) {
    q.scoped::<Warp>().atomic(there, Atomic::increment()); // no method named `atomic`
    q.scoped::<Warp>().put_value(there, 1); // no method named `put_value`
    q.scoped::<u32>(); // Scope
}

/// A crate may implement a foreign trait for a slice if the trait's parameter is its own type.
struct Own;

impl nvshmem::BlockingDestination<Own> for &[Own] {} // sealed::BlockingDestination<Own>
impl nvshmem::BlockingSource<Own> for &mut [Own] {} // sealed::BlockingSource<Own>
impl nvshmem::Source<Own> for &[Own] {} // sealed::Source<Own>
impl nvshmem::Destination<Own> for &mut [Own] {} // sealed::Destination<Own>
