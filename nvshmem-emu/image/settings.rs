//! The variables that steer the emulator, its own and the library's.

use std::env;
use std::sync::LazyLock;

use crate::{os, report};

/// The seed of every choice. A bare `LD_PRELOAD` gives 0.
pub fn seed() -> u64 {
    static SEED: LazyLock<u64> = LazyLock::new(|| {
        let text = text("NVSHMEM_RS_SEED").unwrap_or_else(|| "0".into());
        text.parse().unwrap_or_else(|_| {
            report::say(format_args!("NVSHMEM_RS_SEED is {text:?}; it must be a whole number"));
            os::exit()
        })
    });
    *SEED
}

/// Whether the PEs of a node pretend to share one GPU without MPS.
pub fn no_mps() -> bool {
    const NAME: &str = "NVSHMEM_RS_EMULATE_NO_MPS";
    flag(NAME) && !text(NAME).is_some_and(|text| text.eq_ignore_ascii_case("off"))
}

pub fn text(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

/// A switch, which the library reads as on unless it begins like `0`, `no` or `false`.
pub fn flag(name: &str) -> bool {
    text(name).is_some_and(|text| !text.starts_with(['0', 'n', 'N', 'f', 'F']))
}

pub fn number(name: &str) -> Option<usize> {
    let text = text(name)?;
    Some(text.parse().unwrap_or_else(|_| fail!("{name} is {text:?}; it must be a whole number")))
}

/// A number of bytes.
pub fn size(name: &str) -> Option<usize> {
    let text = text(name)?;
    Some(parse_size(&text).unwrap_or_else(|| fail!("{name} is {text:?}; write it like 64M")))
}

fn parse_size(text: &str) -> Option<usize> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = match unit.chars().next() {
        None => 0,
        Some(unit) => 1 + "kmgt".find(unit.to_ascii_lowercase())?,
    };
    let value = digits.parse::<f64>().ok().filter(|value| *value >= 0.0)?;
    Some((value * (1u64 << (10 * power)) as f64).ceil() as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_librarys_units() {
        assert_eq!(parse_size("4096"), Some(4096));
        assert_eq!(parse_size("1.5k"), Some(1536));
        assert_eq!(parse_size("2GB"), Some(2 << 30));
        for bad in ["", "G", "-1", "4x"] {
            assert_eq!(parse_size(bad), None, "{bad:?}");
        }
    }
}
