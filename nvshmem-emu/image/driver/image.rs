//! Finds the PTX in what a program loads as a module.

use std::ffi::CStr;
use std::slice;

const FATBIN: &[u8] = &0xba55_ed50_u32.to_le_bytes();
const CUBIN: &[u8] = b"\x7fELF";
/// The architecture under which `nvshmem-build` packs the texts that it compiles for the emulator.
const EMULATED: u64 = 999;
/// The one under which it packs the kernels' signatures, which are no PTX.
const SIGNATURES: u64 = 998;

pub const REMEDY: &str = "the module holds no PTX that the emulator can read. Build it with \
    nvshmem-build, with the `emulator` feature of nvshmem on; or load the text that this makes: \
    nvcc -ptx -rdc=true -lineinfo -DNVSHMEM_HOSTLIB_ONLY -DNVSHMEM_DEVICE_DECLARATIONS_ONLY";

/// The texts that make up the module, which may be none.
///
/// # Safety
/// `image` is a C string, a cubin or a whole fatbin, and outlives the result.
pub unsafe fn texts<'a>(image: *const u8) -> Vec<&'a [u8]> {
    // SAFETY: the caller's promise. Neither magic number holds a NUL.
    unsafe {
        match CStr::from_ptr(image.cast()).to_bytes() {
            start if start.starts_with(CUBIN) => Vec::new(),
            start if start.starts_with(FATBIN) => {
                let header = slice::from_raw_parts(image, 16);
                let [start, len] = [(6, 2), (8, 8)].map(|(at, len)| number(header, at, len));
                in_fatbin(slice::from_raw_parts(image.add(start as usize), len as usize))
            }
            text => vec![text],
        }
    }
}

fn number(bytes: &[u8], start: usize, len: usize) -> u64 {
    bytes[start..start + len].iter().rfold(0, |high, &byte| high << 8 | u64::from(byte))
}

/// Those made for the emulator, or else the uncompressed PTX of the oldest architecture.
fn in_fatbin(mut entries: &[u8]) -> Vec<&[u8]> {
    const PTX: u64 = 1;
    let mut found = Vec::new();
    while let Some(header) = entries.get(..48) {
        let field = |start, len| number(header, start, len);
        let (start, len) = (field(4, 4).max(48) as usize, field(8, 8) as usize);
        let Some((payload, rest)) = entries.get(start..).and_then(|it| it.split_at_checked(len))
        else {
            break;
        };
        if field(0, 2) == PTX && field(16, 4) == 0 && field(28, 4) != SIGNATURES {
            let text = CStr::from_bytes_until_nul(payload).map_or(payload, CStr::to_bytes);
            found.push((field(28, 4), text));
        }
        entries = rest;
    }
    let wanted = found.iter().map(|(arch, _)| *arch).min_by_key(|arch| (*arch != EMULATED, *arch));
    found.into_iter().filter(|(arch, _)| Some(*arch) == wanted).map(|(_, text)| text).collect()
}

/// Whether a file holds all that its header announces.
pub fn is_whole(file: &[u8]) -> bool {
    !file.starts_with(FATBIN)
        || file.len() >= 16
            && number(file, 6, 2).saturating_add(number(file, 8, 8)) <= file.len() as u64
}
