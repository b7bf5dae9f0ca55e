//! The PTX instructions that the crate needs.

/// Runs inline PTX, or on the host panics. Each operand follows its class of register.
#[cfg(target_arch = "nvptx64")]
macro_rules! ptx {
    ($text:expr $(; in $($from:ident $input:expr),+)? $(; out $($to:ident $output:ident),+)? $(; with $($option:ident),+)?) => {
        core::arch::asm!(
            $text,
            $($(in($from) $input,)+)?
            $($(out($to) $output,)+)?
            options(nostack $($(, $option)+)?),
        )
    };
}

#[cfg(not(target_arch = "nvptx64"))]
macro_rules! ptx {
    ($text:expr $(; in $($from:ident $input:expr),+)? $(; out $($to:ident $output:ident),+)? $(; with $($option:ident),+)?) => {{
        crate::kernel::ptx::on_host::<()>();
        $($(let _ = $input;)+)?
        $($($output = crate::kernel::ptx::on_host();)+)?
    }};
}

pub(super) use ptx;

/// Stands in for whatever needs a GPU.
///
/// # Safety
/// Nothing is required. It is `unsafe` so that callers read the same on both targets.
#[cfg(not(target_arch = "nvptx64"))]
pub(super) unsafe fn on_host<T>() -> T {
    panic!("this function of nvshmem-device runs only inside a kernel")
}

// Peers and other threads write what a kernel reads. In Rust such a race is undefined, and volatile
// accesses bypass the cache. As instructions, they give an unspecified value at a plain load's cost.

/// Defines the loads and stores of one state space.
macro_rules! space {
    ($(#[$doc:meta])* $name:ident = $space:literal) => {
        $(#[$doc])*
        pub(super) mod $name {
            /// Loads a word of 1, 2, 4, 8 or 16 bytes.
            ///
            /// # Safety
            /// `address` is live memory of this space, aligned to `bytes`.
            #[inline(always)]
            pub(in crate::kernel) unsafe fn load(address: *mut u8, bytes: usize) -> [u32; 4] {
                let a: u32;
                let (mut b, mut c, mut d) = (0, 0, 0);
                // SAFETY: the caller vouches for the address.
                unsafe {
                    match bytes {
                        1 => ptx!(concat!("ld", $space, ".u8 {1}, [{0}];"); in reg64 address; out reg32 a; with readonly),
                        2 => ptx!(concat!("ld", $space, ".u16 {1}, [{0}];"); in reg64 address; out reg32 a; with readonly),
                        4 => ptx!(concat!("ld", $space, ".u32 {1}, [{0}];"); in reg64 address; out reg32 a; with readonly),
                        8 => {
                            let word: u64;
                            ptx!(concat!("ld", $space, ".u64 {1}, [{0}];"); in reg64 address; out reg64 word; with readonly);
                            (a, b) = (word as u32, (word >> 32) as u32);
                        }
                        _ => ptx!(
                            concat!("ld", $space, ".v4.u32 {{{1}, {2}, {3}, {4}}}, [{0}];");
                            in reg64 address; out reg32 a, reg32 b, reg32 c, reg32 d; with readonly
                        ),
                    }
                }
                [a, b, c, d]
            }

            /// Stores a word of 1, 2, 4, 8 or 16 bytes.
            ///
            /// # Safety
            /// As for [`load`].
            #[inline(always)]
            pub(in crate::kernel) unsafe fn store(address: *mut u8, bytes: usize, [a, b, c, d]: [u32; 4]) {
                // SAFETY: the caller vouches for the address.
                unsafe {
                    match bytes {
                        1 => ptx!(concat!("st", $space, ".u8 [{0}], {1};"); in reg64 address, reg32 a),
                        2 => ptx!(concat!("st", $space, ".u16 [{0}], {1};"); in reg64 address, reg32 a),
                        4 => ptx!(concat!("st", $space, ".u32 [{0}], {1};"); in reg64 address, reg32 a),
                        8 => {
                            let word = u64::from(b) << 32 | u64::from(a);
                            ptx!(concat!("st", $space, ".u64 [{0}], {1};"); in reg64 address, reg64 word);
                        }
                        _ => ptx!(
                            concat!("st", $space, ".v4.u32 [{0}], {{{1}, {2}, {3}, {4}}};");
                            in reg64 address, reg32 a, reg32 b, reg32 c, reg32 d
                        ),
                    }
                }
            }
        }
    };
}

space! {
    /// The GPU's own memory, and what it maps.
    global = ".global"
}

space! {
    /// Global or shared memory.
    generic = ""
}
