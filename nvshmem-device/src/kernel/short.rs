//! Floats of 16 and 8 bits, converted two at a time by the GPU where it can.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable, cast};
use half::{bf16, f16};

use super::ptx::ptx;
use crate::sealed::Sealed;

/// The bits of an 8-bit float with four of exponent and three of mantissa. It reaches 448.
#[doc(alias = "__nv_fp8_e4m3")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct E4m3(pub u8);

// SAFETY: it is a byte.
unsafe impl Zeroable for E4m3 {}
// SAFETY: it is a byte.
unsafe impl Pod for E4m3 {}
impl Sealed for E4m3 {}

/// `f16`, `bf16` or [`E4m3`].
pub trait Short: Sealed + Pod {
    #[doc(hidden)]
    fn widen_pair(pair: [Self; 2]) -> [f32; 2];
    #[doc(hidden)]
    fn narrow_pair(pair: [f32; 2]) -> [Self; 2];
}

/// Converts each to `f32`. It works on the host too.
#[inline(always)]
pub fn widen<T: Short, const N: usize>(values: [T; N]) -> [f32; N] {
    from_fn(|i| T::widen_pair([values[i & !1], values[(i | 1).min(N - 1)]])[i % 2])
}

/// Rounds each to the nearest `T`. [`E4m3`] saturates. It works on the host too.
#[inline(always)]
pub fn narrow<T: Short, const N: usize>(values: [f32; N]) -> [T; N] {
    from_fn(|i| T::narrow_pair([values[i & !1], values[(i | 1).min(N - 1)]])[i % 2])
}

const AMPERE: bool = cfg!(all(target_arch = "nvptx64", target_feature = "sm_80"));
const HOPPER: bool = cfg!(all(target_arch = "nvptx64", target_feature = "sm_90"));

impl Short for f16 {
    #[inline(always)]
    fn widen_pair(pair: [Self; 2]) -> [f32; 2] {
        if !AMPERE {
            return pair.map(Self::to_f32);
        }
        let (low, high);
        // SAFETY: it only computes.
        unsafe {
            ptx!(
                "{{ .reg .b16 l, h; mov.b32 {{l, h}}, {0}; cvt.f32.f16 {1}, l; cvt.f32.f16 {2}, h; }}";
                in reg32 cast::<_, u32>(pair); out reg32 low, reg32 high; with pure, nomem
            );
        }
        [low, high]
    }

    #[inline(always)]
    fn narrow_pair([low, high]: [f32; 2]) -> [Self; 2] {
        if !AMPERE {
            return [low, high].map(Self::from_f32);
        }
        let pair: u32;
        // SAFETY: it only computes.
        unsafe {
            ptx!("cvt.rn.f16x2.f32 {2}, {1}, {0};"; in reg32 low, reg32 high; out reg32 pair; with pure, nomem);
        }
        cast(pair)
    }
}

impl Short for bf16 {
    #[inline(always)]
    fn widen_pair(pair: [Self; 2]) -> [f32; 2] {
        let pair: u32 = cast(pair);
        [f32::from_bits(pair << 16), f32::from_bits(pair & 0xffff_0000)]
    }

    #[inline(always)]
    fn narrow_pair([low, high]: [f32; 2]) -> [Self; 2] {
        if !AMPERE {
            return [low, high].map(Self::from_f32);
        }
        let pair: u32;
        // SAFETY: it only computes.
        unsafe {
            ptx!("cvt.rn.bf16x2.f32 {2}, {1}, {0};"; in reg32 low, reg32 high; out reg32 pair; with pure, nomem);
        }
        cast(pair)
    }
}

impl Short for E4m3 {
    #[inline(always)]
    fn widen_pair(pair: [Self; 2]) -> [f32; 2] {
        if !HOPPER {
            return pair.map(Self::to_f32);
        }
        let halves: u32;
        // SAFETY: it only computes.
        unsafe {
            ptx!("cvt.rn.f16x2.e4m3x2 {1}, {0};"; in reg16 cast::<_, u16>(pair); out reg32 halves; with pure, nomem);
        }
        f16::widen_pair(cast(halves))
    }

    #[inline(always)]
    fn narrow_pair([low, high]: [f32; 2]) -> [Self; 2] {
        if !HOPPER {
            return [low, high].map(Self::from_f32);
        }
        let pair: u16;
        // SAFETY: it only computes.
        unsafe {
            ptx!("cvt.rn.satfinite.e4m3x2.f32 {2}, {1}, {0};"; in reg32 low, reg32 high; out reg16 pair; with pure, nomem);
        }
        cast(pair)
    }
}

impl E4m3 {
    const NAN: u8 = 0x7f;
    /// What separates its exponent's bias from `f32`'s, which is 2 to the power of 120.
    const REBIAS: u32 = 120 << 23;

    #[inline(always)]
    fn to_f32(self) -> f32 {
        let (sign, size) = (u32::from(self.0 >> 7) << 31, self.0 & 0x7f);
        let scale = f32::from_bits(1f32.to_bits() + Self::REBIAS);
        if size == Self::NAN {
            f32::NAN
        } else {
            f32::from_bits(sign | u32::from(size) << 20) * scale
        }
    }

    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        let size = value.abs().min(448.0);
        let bits = if size < 1.0 / 64.0 {
            // Beside this, an `f32`'s last bit is worth as much as a subnormal's.
            (size + 16384.0).to_bits()
        } else {
            let bits = size.to_bits() - Self::REBIAS;
            (bits + 0x7_ffff + (bits >> 20 & 1)) >> 20
        };
        let sign = u8::from(value.is_sign_negative()) << 7;
        Self(if value.is_nan() { Self::NAN } else { sign | bits as u8 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_e4m3_survives_and_takes_what_is_nearest() {
        assert_eq!(widen([1, 8, 0x38, 0xfe].map(E4m3)), [1.0 / 512.0, 1.0 / 64.0, 1.0, -448.0]);
        for bits in (0..0x7e).chain(0x80..0xfe) {
            let (near, far) = (E4m3(bits), E4m3(bits + 1));
            let [a, b] = widen([near, far]);
            let (tie, nudge) = ((a + b) / 2.0, (b - a) / 1024.0);
            let even = if bits % 2 == 0 { near } else { far };
            let narrowed = narrow::<E4m3, 5>([a, tie - nudge, tie, tie + nudge, b]);
            assert_eq!(narrowed, [near, near, even, far, far]);
        }
        assert_eq!(
            narrow::<E4m3, 3>([1e9, f32::NEG_INFINITY, f32::NAN]),
            [0x7e, 0xfe, 0x7f].map(E4m3)
        );
        assert!(widen([E4m3(0xff)])[0].is_nan());
    }

    #[test]
    fn halves_convert_in_any_number() {
        let values = [1.5, -0.25, 96.0];
        assert_eq!(narrow::<bf16, 3>(values), values.map(bf16::from_f32));
        assert_eq!(widen::<bf16, 3>(narrow(values)), values);
        assert_eq!(widen::<f16, 3>(narrow(values)), values);
    }
}
