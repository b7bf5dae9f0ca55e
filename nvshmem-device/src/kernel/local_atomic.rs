//! Atomics and fences among the threads of one GPU.

use super::Cells;
use super::memory::{bits, from_bits};
use super::ptx::ptx;
use crate::{AtomicInteger, AtomicValue, Number};

/// Runs `atom.<operation>` on an element, with the first of two types if it has 32 bits.
macro_rules! atom {
    ($operation:literal, $narrow:literal, $wide:literal, $address:expr, $($operand:ident = $place:literal),+) => {{
        let address = $address;
        // SAFETY: the element is live, aligned, and as wide as the instruction.
        unsafe {
            if size_of::<T>() == 4 {
                let old: u32;
                ptx!(
                    concat!("atom.", $operation, ".", $narrow, " {", atom!(@ $($place)+), "}, [{0}]", $(", {", $place, "}",)+ ";");
                    in reg64 address $(, reg32 bits($operand) as u32)+; out reg32 old
                );
                from_bits(old.into())
            } else {
                let old: u64;
                ptx!(
                    concat!("atom.", $operation, ".", $wide, " {", atom!(@ $($place)+), "}, [{0}]", $(", {", $place, "}",)+ ";");
                    in reg64 address $(, reg64 bits($operand))+; out reg64 old
                );
                from_bits(old)
            }
        }
    }};
    // The result follows the operands.
    (@ $one:literal) => { 2 };
    (@ $one:literal $two:literal) => { 3 };
}

macro_rules! atomics {
    ($($name:ident: $bound:ident = $operation:literal, $does:literal:
        $narrow:literal $wide:literal $(or $special:ident $narrow_too:literal $wide_too:literal)?;)*) => {$(
        #[doc = concat!($does, ", and returns the old value.")]
        #[cfg_attr(debug_assertions, inline(never))]
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[track_caller]
        pub fn $name(self, index: usize, value: T) -> T
        where
            T: $bound,
        {
            $(if $special.contains(&T::CODE) {
                return atom!($operation, $narrow_too, $wide_too, self.address(index), value = 1);
            })?
            atom!($operation, $narrow, $wide, self.address(index), value = 1)
        }
    )*};
}

const FLOATS: [u32; 2] = [f32::CODE, f64::CODE];
const SIGNED: [u32; 2] = [i32::CODE, i64::CODE];

/// Atomics among the threads of this GPU. They order nothing else: see [`thread_fence`]. Between
/// PEs, use [`Group`](super::Group)'s.
impl<T: AtomicValue> Cells<T> {
    atomics! {
        atomic_swap: AtomicValue = "exch", "Stores `value`": "b32" "b64";
        atomic_fetch_add: AtomicValue = "add", "Adds `value`": "u32" "u64" or FLOATS "f32" "f64";
        atomic_fetch_min: AtomicInteger = "min", "Keeps the lesser": "u32" "u64" or SIGNED "s32" "s64";
        atomic_fetch_max: AtomicInteger = "max", "Keeps the greater": "u32" "u64" or SIGNED "s32" "s64";
        atomic_fetch_and: AtomicInteger = "and", "Takes the bitwise and with `value`": "b32" "b64";
        atomic_fetch_or: AtomicInteger = "or", "Takes the bitwise or with `value`": "b32" "b64";
        atomic_fetch_xor: AtomicInteger = "xor", "Takes the exclusive or with `value`": "b32" "b64";
    }

    /// Stores `value` if the element has the bits of `expected`. Returns the old value either way.
    #[cfg_attr(debug_assertions, inline(never))]
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn atomic_compare_swap(self, index: usize, expected: T, value: T) -> T {
        atom!("cas", "b32", "b64", self.address(index), expected = 1, value = 2)
    }

    /// Reads the element. Unlike [`load`](Self::load), it sees another block's change in a loop.
    #[cfg_attr(debug_assertions, inline(never))]
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn atomic_fetch(self, index: usize) -> T {
        let (address, word): (_, u64);
        address = self.address(index);
        // SAFETY: the element is live, aligned, and as wide as the instruction.
        unsafe {
            match size_of::<T>() {
                4 => ptx!("ld.relaxed.gpu.u32 {1}, [{0}];"; in reg64 address; out reg64 word),
                _ => ptx!("ld.relaxed.gpu.u64 {1}, [{0}];"; in reg64 address; out reg64 word),
            }
        }
        from_bits(word)
    }
}

/// Orders this thread's accesses before it ahead of those after it, as this GPU's threads see them.
#[doc(alias = "__threadfence")]
#[inline(always)]
pub fn thread_fence() {
    // SAFETY: it has no operands.
    unsafe { ptx!("fence.sc.gpu;") }
}

/// A [`thread_fence`] for mapped peers and the host too.
#[doc(alias = "__threadfence_system")]
#[inline(always)]
pub fn thread_fence_system() {
    // SAFETY: it has no operands.
    unsafe { ptx!("fence.sc.sys;") }
}
