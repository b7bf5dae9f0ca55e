//! Compares the number and the sizes of a launch's arguments with its kernel's parameters.

use std::any::type_name;

use cudarc::driver::{CudaSlice, CudaView, CudaViewMut};
use half::{bf16, f16};
use nvshmem_device::{PeId, SignalSpan, Span, TeamHandle};

use super::module::Kernel;
use crate::error::Result;
use crate::team::Team;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Size {
    Bytes(usize),
    /// It serves as a pointer too.
    Span,
    Unknown,
}

#[derive(Debug)]
pub(super) struct Argument {
    type_name: &'static str,
    size: Size,
}

impl Argument {
    pub fn value<T>() -> Self {
        let size = match size_of_named(type_name::<T>()) {
            Size::Span => Size::Span,
            _ => Size::Bytes(size_of::<T>()),
        };
        Self { type_name: type_name::<T>(), size }
    }

    /// For a reference `T`. cudarc's trait tells nothing of what it refers to, so only the name can.
    pub fn by_name<T>(is_handle: bool) -> Self {
        let type_name = type_name::<T>().trim_start_matches('&').trim_start_matches("mut ");
        let size = match size_of_named(type_name) {
            Size::Unknown if is_handle && type_name.starts_with("nvshmem::") => Size::Span,
            size => size,
        };
        Self { type_name, size }
    }
}

fn size_of_named(name: &str) -> Size {
    if let Some((element, len)) = name.strip_prefix('[').and_then(|rest| rest.rsplit_once("; ")) {
        return match (size_of_named(element), len.trim_end_matches(']').parse::<usize>()) {
            (Size::Bytes(each), Ok(len)) => Size::Bytes(each * len),
            _ => Size::Unknown,
        };
    }
    macro_rules! sizes {
        ($($($type:ty),+ => $size:expr;)*) => {$($(
            let rest = name.strip_prefix(type_name::<$type>().split('<').next().unwrap_or(""));
            if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('<')) {
                return $size;
            }
        )+)*};
    }
    sizes! {
        i32, u32, f32, PeId, Team, TeamHandle => Size::Bytes(4);
        i64, u64, f64, isize, usize => Size::Bytes(8);
        i8, u8, bool => Size::Bytes(1);
        i16, u16, f16, bf16 => Size::Bytes(2);
        i128, u128 => Size::Bytes(16);
        Span<u8>, SignalSpan => Size::Span;
        CudaSlice<u8>, CudaView<'_, u8>, CudaViewMut<'_, u8> => Size::Bytes(8);
    }
    Size::Unknown
}

/// `Buffer<f32>` for `nvshmem::memory::buffer::Buffer<f32>`.
fn without_paths(type_name: &str) -> String {
    let parts = type_name.split_inclusive(['<', '[', '(', ' ']);
    parts.filter_map(|part| part.rsplit("::").next()).collect()
}

impl Kernel {
    pub(super) fn check_arguments(&self, given: &[Argument]) -> Result<()> {
        let Some(sizes) = &self.parameter_sizes else { return Ok(()) };
        let fits = |(argument, &bytes): (&Argument, &usize)| match argument.size {
            Size::Bytes(own) => own == bytes,
            Size::Span => [size_of::<Span<u8>>(), size_of::<u64>()].contains(&bytes),
            Size::Unknown => true,
        };
        // A user's own `PushKernelArg` may have pushed any number of values.
        let known = given.iter().take_while(|argument| argument.size != Size::Unknown).count();
        let misfit = given[..known].iter().zip(sizes.iter()).position(|pair| !fits(pair));
        let adds_up =
            if known == given.len() { known == sizes.len() } else { known <= sizes.len() };
        if misfit.is_none() && adds_up {
            return Ok(());
        }

        let declared = self.declared_parameters();
        let parameter = |index: usize| match declared.get(index) {
            Some(declared) => format!("parameter {} (`{declared}`)", index + 1),
            None => format!("parameter {}", index + 1),
        };
        let (takes, got) = (sizes.len(), given.len());
        let count = format!(
            "it takes {takes} argument{}, and was given {got}",
            if takes == 1 { "" } else { "s" }
        );
        let mut reason = match misfit {
            Some(index) => {
                let has = match given[index].size {
                    Size::Bytes(bytes) => format!("has {bytes}"),
                    _ => "is a span of 16 or a pointer of 8".into(),
                };
                let (name, bytes) = (without_paths(given[index].type_name), sizes[index]);
                let before = if got == takes { String::new() } else { count + "; " };
                format!(
                    "{before}{} has {bytes} bytes, and the `{name}` given for it {has}",
                    parameter(index)
                )
            }
            None if got < takes => format!("{count}: {} is missing", parameter(got)),
            None => count,
        };
        if !declared.is_empty() {
            reason += &format!(". It is declared as `{}({})`", self.name, declared.join(", "));
        }
        Err(self.invalid(reason))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_told_from_names() {
        #[allow(non_camel_case_types)]
        struct f32x;
        let size = |argument: Argument| argument.size;
        assert_eq!(size(Argument::by_name::<&bf16>(false)), Size::Bytes(2));
        assert_eq!(size(Argument::by_name::<&[[u32; 3]; 2]>(false)), Size::Bytes(24));
        assert_eq!(size(Argument::by_name::<&mut CudaViewMut<'_, f16>>(false)), Size::Bytes(8));
        assert_eq!(size(Argument::by_name::<&Team>(true)), Size::Bytes(4));
        assert_eq!(size(Argument::by_name::<&[f32x; 2]>(false)), Size::Unknown);
        assert_eq!(size(Argument::value::<Span<f64>>()), Size::Span);
        assert_eq!(without_paths(type_name::<Span<[bf16; 2]>>()), "Span<[bf16; 2]>");
    }
}
