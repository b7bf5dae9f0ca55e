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

mod launches {
    use nvshmem::{Blocks, Buffer, Queue, Registered, Signals};

    #[derive(Clone, Copy)]
    #[repr(C, align(16))]
    struct Affine([f32; 4]);
    nvshmem::kernels!(struct K = "test_typed" { transform, mark, ring_bcast });

    unsafe fn wrong(
        k: &K,
        q: &Queue,
        b: Blocks,
        floats: &Buffer<f32>,
        words: &Buffer<u32>,
        map: Affine,
    ) {
        let slice = q.stream().clone_htod(&[0f32]).unwrap();
        k.transform(q, b, floats, &slice, 1, map);
        k.transform(q, b, floats, floats, 1); // takes 6 arguments but 5 arguments were supplied
        k.transform(q, b, floats, floats, map, 1); // arguments to this method are incorrect
        k.transform(q, b, floats, floats, 1.5, map); // expected `u32`
        k.transform(q, b, floats, words, 1, map); // reads `f32` elements here, and `&
        k.transform(q, b, &slice, floats, 1, map); // may write `f32` elements here
        k.transform(q, b, std::ptr::null::<f32>(), floats, 1, map); // may write `f32` elements here
        k.transform(q, b, floats, &[0f32], 1, map); // is not GPU memory
        k.mark(q, b, floats, 1); // takes a span of `u32` here
        k.hidden(q, b, words); // no method named `hidden`
    }

    unsafe fn not_symmetric(
        k: &K,
        q: &Queue,
        b: Blocks,
        host: &Registered<u32>,
        signals: &Signals,
    ) {
        k.mark(q, b, host, 1); // takes a span of `u32` here
        k.mark(q, b, signals, 1); // takes a span of `u32` here
    }

    fn unvouched(k: &K, q: &Queue, words: &Buffer<u32>) {
        k.mark(q, Blocks::new(1, 1), words, 1); // is unsafe
    }
}

mod layouts {
    type Affine = [f32; 4];
    type Colour = [u8; 4];
    nvshmem::kernels!(struct A = "test_typed" { transform }); // is aligned to 4 bytes in Rust, but to 16 in the kernels
    nvshmem::kernels!(struct B = "test_typed" { numbers }); // has 4 bytes in Rust, but 3 in the kernels
    nvshmem::kernels!(struct C = "test_typed" { fill }); // has no kernel `fill`, only:
    nvshmem::kernels!(struct D = "typo"); // build.rs made no module `typo`, only:
    nvshmem::kernels!("test_typed"); // write it as `kernels!(struct
}
