//! The PTX that the emulator runs, in which NVSHMEM's device functions are still calls.
//!
//! It travels inside the module, as entries for an architecture that no GPU has.

use std::fs;
use std::path::PathBuf;

use crate::error::At;
use crate::{Result, cargo};

/// What nvcc and NVRTC are given to make it. Releases differ in the name of the definition.
pub const FLAGS: [&str; 3] =
    ["-lineinfo", "-DNVSHMEM_HOSTLIB_ONLY", "-DNVSHMEM_DEVICE_DECLARATIONS_ONLY"];

/// Its architecture in a fatbin.
pub const ARCH: u32 = 999;

/// Whether the package that is being built has `nvshmem`'s `emulator` feature.
pub(super) fn is_wanted() -> bool {
    std::env::var_os("DEP_NVSHMEM_RS_EMULATOR").is_some()
}

pub(super) fn read_all(files: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
    files.iter().map(|file| fs::read(file).at(file)).collect()
}

/// Reads the texts. Kernels that the emulator cannot have are no reason to fail a build for GPUs.
pub(super) fn read(files: Result<Vec<PathBuf>>) -> Vec<Vec<u8>> {
    files.and_then(|files| read_all(&files)).unwrap_or_else(|error| {
        cargo::warn(&format!("these kernels will not run on the emulator: {error}"));
        Vec::new()
    })
}

/// Adds the texts to a fatbin, or makes one of them if there is `None`.
pub fn pack(fatbin: Option<Vec<u8>>, texts: &[Vec<u8>]) -> Vec<u8> {
    pack_as(ARCH, fatbin, texts)
}

pub(super) fn pack_as(arch: u32, fatbin: Option<Vec<u8>>, texts: &[Vec<u8>]) -> Vec<u8> {
    const HEADER: usize = 16;
    const ENTRY_HEADER: usize = 64;
    let mut fatbin = fatbin.unwrap_or_else(|| {
        [0xba55_ed50, 1 | (HEADER as u32) << 16, 0, 0].map(u32::to_le_bytes).concat()
    });
    for text in texts {
        let len = (text.len() + 1).next_multiple_of(8);
        let mut entry = vec![0; ENTRY_HEADER + len];
        // Its kind and format, the two sizes, the version of PTX, and "64 bits, Linux".
        let fields = [
            (0, 0x0101_0001),
            (4, ENTRY_HEADER),
            (8, len),
            (24, 0x7_0000),
            (28, arch as _),
            (40, 0x11),
        ];
        for (start, value) in fields {
            entry[start..start + 4].copy_from_slice(&(value as u32).to_le_bytes());
        }
        entry[ENTRY_HEADER..][..text.len()].copy_from_slice(text);
        fatbin.extend(entry);
    }
    let len = (fatbin.len() - HEADER) as u64;
    fatbin[8..HEADER].copy_from_slice(&len.to_le_bytes());
    fatbin
}
