//! Checks a cubin or a fatbin before the driver sees it.
//!
//! The driver is given an address and no length, and trusts the sizes in the headers.

use std::fmt;

use crate::error::{Error, Result};

const ELF_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: &[u8] = &0xba55_ed50_u32.to_le_bytes();

/// The architecture under which `nvshmem-build` packs the kernels' signatures.
const SIGNATURES: u32 = 998;

/// Code for one architecture, numbered as in `sm_90`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Code {
    Machine(u32),
    Ptx(u32),
    /// The PTX that `nvshmem-build` adds for the emulator.
    Emulated,
}

impl Code {
    pub fn runs_on(self, gpu: u32) -> bool {
        match self {
            Self::Machine(built) => built / 10 == gpu / 10 && built <= gpu,
            Self::Ptx(built) => built <= gpu,
            Self::Emulated => false,
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machine(arch) => write!(f, "sm_{arch}"),
            Self::Ptx(arch) => write!(f, "compute_{arch}"),
            Self::Emulated => f.write_str("the emulator"),
        }
    }
}

/// Checks that every part lies within `image`, and lists the code that it holds.
pub(super) fn inspect(image: &[u8]) -> Result<Vec<Code>> {
    if image.starts_with(FATBIN_MAGIC) {
        fatbin(image)
    } else if image.starts_with(ELF_MAGIC) {
        Ok(vec![cubin(image)?])
    } else {
        let start = &image[..image.len().min(4)];
        Err(invalid(format!(
            "its {} bytes begin with {start:02x?}, where a cubin has {ELF_MAGIC:02x?} and a fatbin \
             {FATBIN_MAGIC:02x?}",
            image.len()
        )))
    }
}

pub(super) fn invalid(reason: impl Into<String>) -> Error {
    Error::InvalidModule { reason: reason.into() }
}

fn part(bytes: &[u8], start: u64, len: u64) -> Result<&[u8]> {
    let end = u128::from(start) + u128::from(len);
    if end > bytes.len() as u128 {
        let have = bytes.len();
        return Err(invalid(format!("it is cut short: a header needs {end} bytes of {have}")));
    }
    Ok(&bytes[start as usize..end as usize])
}

/// A little-endian number of `len` bytes.
fn number(bytes: &[u8], start: u64, len: u64) -> Result<u64> {
    Ok(part(bytes, start, len)?.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte)))
}

/// The signatures that `nvshmem-build` has packed into `image`, if it has.
pub(super) fn signatures(image: &[u8]) -> Option<String> {
    let entries = image.starts_with(FATBIN_MAGIC).then(|| entries(image).ok())??;
    let (_, text) =
        entries.into_iter().find(|(header, _)| number(header, 28, 4) == Ok(SIGNATURES.into()))?;
    Some(String::from_utf8_lossy(text).into())
}

/// The header and the payload of each of a fatbin's entries.
fn entries(image: &[u8]) -> Result<Vec<(&[u8], &[u8])>> {
    const SMALLEST_ENTRY_HEADER: u64 = 48;

    let mut rest = part(image, number(image, 6, 2)?, number(image, 8, 8)?)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let header_len = number(rest, 4, 4)?;
        if header_len < SMALLEST_ENTRY_HEADER {
            return Err(invalid(format!("one of its entries has a header of {header_len} bytes")));
        }
        let payload = part(rest, header_len, number(rest, 8, 8)?)?;
        entries.push((&rest[..header_len as usize], payload));
        rest = &rest[header_len as usize + payload.len()..];
    }
    Ok(entries)
}

fn fatbin(image: &[u8]) -> Result<Vec<Code>> {
    const PTX: u64 = 1;
    const CUBIN: u64 = 2;
    const EMULATED: u32 = 999;

    let mut code = Vec::new();
    for (header, payload) in entries(image)? {
        let compressed = part(payload, 0, number(header, 16, 4)?)?;
        let arch = number(header, 28, 4)? as u32;
        match number(header, 0, 2)? {
            PTX if arch == SIGNATURES => {}
            PTX if arch == EMULATED => {
                code.extend((!code.contains(&Code::Emulated)).then_some(Code::Emulated))
            }
            PTX => code.push(Code::Ptx(arch)),
            CUBIN if compressed.is_empty() => code.push(cubin(payload)?),
            CUBIN => code.push(Code::Machine(arch)),
            _ => {}
        }
    }
    if code.is_empty() { Err(invalid("it is a fatbin with no code in it")) } else { Ok(code) }
}

fn cubin(image: &[u8]) -> Result<Code> {
    const CUDA: u64 = 190;
    const RELOCATABLE: u64 = 1;
    const NO_BITS: u64 = 8;
    /// Section types from here on are CUDA's own.
    const PROCESSOR_SPECIFIC: u64 = 0x7000_0000;

    let header = part(image, 0, 64)?;
    let field = |start, len| number(header, start, len);
    if header[4..6] != [2, 1] || field(18, 2)? != CUDA {
        return Err(invalid(format!(
            "it is ELF for machine {}, and CUDA is {CUDA}",
            field(18, 2)?
        )));
    }
    if field(16, 2)? == RELOCATABLE {
        return Err(invalid("it is relocatable code that has not been through a device link"));
    }

    let table = |start, entry_len, expected, count| {
        if count != 0 && entry_len != expected {
            return Err(invalid(format!(
                "a table has entries of {entry_len} bytes, not {expected}"
            )));
        }
        Ok(part(image, start, expected * count)?.chunks(expected as usize))
    };
    for segment in table(field(32, 8)?, field(54, 2)?, 56, field(56, 2)?)? {
        part(image, number(segment, 8, 8)?, number(segment, 32, 8)?)?;
    }
    // With very many sections, ELF keeps their count in the first one.
    let sections = match field(60, 2)? {
        0 => number(part(image, field(40, 8)?, 64)?, 32, 4)?,
        count => count,
    };
    for section in table(field(40, 8)?, field(58, 2)?, 64, sections)? {
        let (kind, start) = (number(section, 4, 4)?, number(section, 24, 8)?);
        // CUDA's types for zeroed global, local and shared memory have no bytes in the file either.
        let unstored =
            kind == NO_BITS || matches!(kind.wrapping_sub(PROCESSOR_SPECIFIC), 7 | 9 | 10);
        part(image, start, if unstored || kind == 0 { 0 } else { number(section, 32, 8)? })?;
    }

    // Version 8 of CUDA's ELF moved the architecture to the second byte of the flags.
    Ok(Code::Machine(field(if header[8] >= 8 { 49 } else { 48 }, 1)? as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHIMS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shims.fatbin"));

    fn set(bytes: &mut [u8], start: usize, len: usize, value: u64) {
        bytes[start..start + len].copy_from_slice(&value.to_le_bytes()[..len]);
    }

    /// A header, one section's header, and that section's 8 bytes.
    fn small_cubin() -> Vec<u8> {
        let mut elf = vec![0; 136];
        elf[..9].copy_from_slice(b"\x7fELF\x02\x01\x01\x41\x08");
        let fields = [(16, 2, 2), (18, 2, 190), (40, 8, 64), (49, 1, 90), (58, 2, 64), (60, 2, 1)];
        for (start, len, value) in fields.into_iter().chain([(68, 4, 1), (88, 8, 128), (96, 8, 8)])
        {
            set(&mut elf, start, len, value);
        }
        elf
    }

    #[test]
    fn whole_images_list_their_code() {
        assert!(inspect(SHIMS).unwrap().iter().any(|code| matches!(code, Code::Machine(70..))));
        assert_eq!(inspect(&small_cubin()), Ok(vec![Code::Machine(90)]));
    }

    #[test]
    fn every_truncation_is_refused() {
        for image in [SHIMS, &small_cubin()] {
            assert!((0..image.len()).all(|len| inspect(&image[..len]).is_err()));
        }
    }

    #[test]
    fn sizes_that_overflow_are_refused() {
        for (image, start) in [(SHIMS, 8), (SHIMS, 24), (&small_cubin(), 40), (&small_cubin(), 96)]
        {
            let mut image = image.to_vec();
            set(&mut image, start, 8, u64::MAX);
            assert!(inspect(&image).unwrap_err().to_string().contains("cut short"));
        }
    }

    #[test]
    fn other_files_are_named_for_what_they_are() {
        let reason = |image: &[u8]| inspect(image).unwrap_err().to_string();
        assert!(reason(b"hello").contains("5 bytes begin with [68, 65, 6c, 6c]"));
        assert!(reason(&std::fs::read("/proc/self/exe").unwrap()).contains("ELF for machine"));
        let mut unlinked = small_cubin();
        set(&mut unlinked, 16, 2, 1);
        assert!(reason(&unlinked).contains("device link"));
    }

    #[test]
    fn machine_code_runs_within_its_generation_and_ptx_on_any_later_one() {
        let runs = |code: Code| [75, 80, 86, 90].map(|gpu| code.runs_on(gpu));
        assert_eq!(runs(Code::Machine(80)), [false, true, true, false]);
        assert_eq!(runs(Code::Ptx(86)), [false, false, true, true]);
    }
}
