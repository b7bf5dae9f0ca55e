//! Every computational instruction: how it is spelt, what it takes, and what it does.

use super::super::code::Calculation::{Lane, Warp};
use super::super::code::{Calculation, Form, LaneFn, Rounding, Type, Update, WARP};
use super::float::{self, canonical, double, single};
use super::integer;

/// An instruction's name and what follows it, dot by dot.
#[derive(Clone, Debug)]
pub struct Opcode<'a> {
    pub name: &'a str,
    pub words: Vec<&'a str>,
}

/// One way to spell an instruction.
pub struct Row {
    /// The name and the modifiers that it needs, then in braces those that it may have.
    spelling: &'static str,
    /// The choices for its first type and, if it has one, for its second.
    types: &'static [&'static str],
    /// A letter for the destination, then one for each source: `t` has the first type, `f` the
    /// second and `w` twice the first's width; `u` is 32 bits and `p` a predicate. A capital may be
    /// a wider register.
    pub operands: &'static str,
    pub calculation: Calculation,
}

const fn row(
    spelling: &'static str,
    types: &'static [&'static str],
    operands: &'static str,
    calculation: Calculation,
) -> Row {
    Row { spelling, types, operands, calculation }
}

/// Makes an expression into a loop over the warp.
macro_rules! warp {
    (|$form:pat_param, $a:pat_param, $b:pat_param, $c:pat_param| $result:expr) => {
        Warp(|form, out, a, b, c| {
            let $form = &{ *form };
            for lane in 0..WARP {
                let ($a, $b, $c) = (a[lane], b[lane], c[lane]);
                out[lane] = $result;
            }
        })
    };
}

const INTEGER: &str = "u16 u32 u64 s16 s32 s64";
const ANY_INTEGER: &str = "u8 u16 u32 u64 s8 s16 s32 s64";
const SHORT: &str = "u16 u32 s16 s32";
const LONG: &str = "u32 u64 s32 s64";
const WORD: &str = "u32 s32";
const LOGICAL: &str = "pred b16 b32 b64";
const ORDERED: &str = "b16 b32 b64 u16 u32 u64 s16 s32 s64";
const PLAIN: &str = "pred b8 b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64";
const FULL: &str = "f32 f64";
const SCALAR: &str = "f16 bf16 f32 f64";
const FLOAT: &str = "f16 f16x2 bf16 bf16x2 f32 f64";
const NARROW: &str = "f16 f16x2 bf16 bf16x2 f32";
const NUMBER: &str = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f16 f16x2 bf16 bf16x2 f32 f64";
const QUARTERS: &str = "e4m3x2 e5m2x2";

/// The first row that fits is taken, so the quick cases of an instruction come first. `round` stands
/// for the four directions, `whole` for those that round to an integer, `test` for the comparisons.
#[rustfmt::skip]
static ROWS: &[Row] = &[
    row("mov", &[PLAIN], "tt", Warp(|_, out, a, _, _| *out = *a)),
    row("selp", &[PLAIN], "tttp", warp!(|_, a, b, c| b ^ (a ^ b) & c.wrapping_neg())),
    row("slct", &[PLAIN, "s32"], "tttf", Lane(|_, [a, b, c, _]| if c as i32 >= 0 { a } else { b })),
    row("slct{ftz}", &[PLAIN, "f32"], "tttf", Lane(|f, [a, b, c, _]| if f.read(c) >= 0.0 { a } else { b })),
    row("setp{test}", &[ORDERED], "ptt", warp!(|f, a, b, _| {
        let (a, b) = (a ^ f.ty.sign(), b ^ f.ty.sign());
        u64::from(f.test) >> (u8::from(a >= b) + u8::from(a > b))
    })),
    row("setp{test ftz}", &[SCALAR], "ptt", Lane(|f, [a, b, ..]| float::compare(f, a, b).into())),
    row("set{test ftz}", &[NUMBER, NUMBER], "tff", Lane(|f, [a, b, ..]| float::truth(f.ty) * u64::from(float::compare(f, a, b)))),

    row("add", &[INTEGER], "ttt", warp!(|_, a, b, _| a.wrapping_add(b))),
    row("add{sat}", &["s32 u16x2 s16x2"], "ttt", Lane(|f, [a, b, ..]| integer::add(f, a, b))),
    row("sub", &[INTEGER], "ttt", warp!(|_, a, b, _| a.wrapping_sub(b))),
    row("sub.sat", &["s32"], "ttt", Lane(|f, [a, b, ..]| f.ty.saturate(f.ty.integer(a) - f.ty.integer(b)))),
    row("mul.lo", &[INTEGER], "ttt", warp!(|_, a, b, _| a.wrapping_mul(b))),
    row("mul.hi", &[INTEGER], "ttt", Lane(|f, [a, b, ..]| integer::high_product(f, a, b))),
    row("mul.wide", &[SHORT], "wtt", warp!(|f, a, b, _| f.ty.extend(a).wrapping_mul(f.ty.extend(b)))),
    row("mad.lo", &[INTEGER], "tttt", warp!(|_, a, b, c| a.wrapping_mul(b).wrapping_add(c))),
    row("mad.hi{sat}", &[INTEGER], "tttt", Lane(|f, [a, b, c, _]| integer::add(f, integer::high_product(f, a, b), c))),
    row("mad.wide", &[SHORT], "wttw", warp!(|f, a, b, c| f.ty.extend(a).wrapping_mul(f.ty.extend(b)).wrapping_add(c))),
    row("mul24{lo hi}", &[WORD], "ttt", Lane(|f, [a, b, ..]| integer::product_24(f, a, b))),
    row("mad24{lo hi sat}", &[WORD], "tttt", Lane(|f, [a, b, c, _]| integer::add(f, integer::product_24(f, a, b), c))),
    row("sad", &[INTEGER], "tttt", Lane(|f, [a, b, c, _]| c.wrapping_add(f.ty.integer(a).abs_diff(f.ty.integer(b)) as u64))),
    row("div", &[INTEGER], "ttt", Lane(integer::divide)),
    row("rem", &[INTEGER], "ttt", Lane(integer::remainder)),
    row("abs", &["s16 s32 s64"], "tt", Lane(|f, [a, ..]| f.ty.integer(a).unsigned_abs() as u64)),
    row("neg", &["s16 s32 s64"], "tt", warp!(|_, a, _, _| a.wrapping_neg())),
    row("min{relu}", &["u16 u32 u64 s16 s32 s64 u16x2 s16x2"], "ttt", Lane(integer::minimum)),
    row("max{relu}", &["u16 u32 u64 s16 s32 s64 u16x2 s16x2"], "ttt", Lane(integer::maximum)),
    row("dp4a", &[WORD, WORD], "uuuu", Lane(|f, x| integer::dot_product(f, x, 4))),
    row("dp2a{lo hi}", &[WORD, WORD], "uuuu", Lane(|f, x| integer::dot_product(f, x, 2))),
    // The only video instructions that CUDA's intrinsics use.
    row("vabsdiff4.u32", &["u32", "u32"], "uuuu", Lane(|_, [a, b, ..]| u32::from_le_bytes(integer::byte_distances(a, b)).into())),
    row("vabsdiff4.u32.add", &["u32", "u32"], "uuuu", Lane(|_, [a, b, c, _]| integer::byte_distances(a, b).iter().fold(c, |sum, &x| sum + u64::from(x)))),

    row("and", &[LOGICAL], "ttt", warp!(|_, a, b, _| a & b)),
    row("or", &[LOGICAL], "ttt", warp!(|_, a, b, _| a | b)),
    row("xor", &[LOGICAL], "ttt", warp!(|_, a, b, _| a ^ b)),
    row("not", &[LOGICAL], "tt", warp!(|_, a, _, _| !a)),
    row("cnot", &[LOGICAL], "tt", Lane(|_, [a, ..]| (a == 0).into())),
    row("lop3", &["b32"], "ttttt", Lane(integer::look_up)),
    row("shl", &["b16 b32 b64"], "ttu", warp!(|_, a, b, _| a.unbounded_shl(b as u32))),
    row("shr", &[ORDERED], "ttu", warp!(|f, a, b, _| integer::shift_right(f, a, b))),
    row("shf.l{clamp wrap}", &["b32"], "tttt", Lane(integer::funnel_left)),
    row("shf.r{clamp wrap}", &["b32"], "tttt", Lane(integer::funnel_right)),
    row("popc", &["b32 b64"], "ut", Lane(|_, [a, ..]| a.count_ones().into())),
    row("clz", &["b32 b64"], "ut", Lane(|f, [a, ..]| (a.leading_zeros() + f.ty.width() - 64).into())),
    row("brev", &["b32 b64"], "tt", Lane(|f, [a, ..]| a.reverse_bits() >> (64 - f.ty.bits))),
    row("bfind", &[LONG], "ut", Lane(|f, [a, ..]| integer::highest_bit(f, a).unwrap_or(u64::MAX))),
    row("bfind.shiftamt", &[LONG], "ut", Lane(|f, [a, ..]| integer::highest_bit(f, a).map_or(u64::MAX, |bit| u64::from(f.ty.bits) - 1 - bit))),
    row("fns", &["b32"], "tttt", Lane(integer::nth_set_bit)),
    row("bfe", &[LONG], "ttuu", Lane(integer::extract_field)),
    row("bfi", &["b32 b64"], "tttuu", Lane(integer::insert_field)),
    row("szext{clamp wrap}", &[WORD], "ttt", Lane(integer::extend_bits)),
    row("bmsk{clamp wrap}", &["b32"], "ttt", Lane(integer::bit_mask)),
    row("prmt", &["b32"], "tttt", Lane(integer::permute)),
    row("prmt.f4e", &["b32"], "tttt", Lane(|f, x| integer::permute_by(f, x, [0x3210, 0x4321, 0x5432, 0x6543]))),
    row("prmt.b4e", &["b32"], "tttt", Lane(|f, x| integer::permute_by(f, x, [0x5670, 0x6701, 0x7012, 0x0123]))),
    row("prmt.rc8", &["b32"], "tttt", Lane(|f, x| integer::permute_by(f, x, [0x0000, 0x1111, 0x2222, 0x3333]))),
    row("prmt.ecl", &["b32"], "tttt", Lane(|f, x| integer::permute_by(f, x, [0x3210, 0x3211, 0x3222, 0x3333]))),
    row("prmt.ecr", &["b32"], "tttt", Lane(|f, x| integer::permute_by(f, x, [0x0000, 0x1110, 0x2210, 0x3210]))),
    row("prmt.rc16", &["b32"], "tttt", Lane(|f, x| integer::permute_by(f, x, [0x1010, 0x3232, 0x1010, 0x3232]))),

    row("add{rn}", &["f32"], "ttt", warp!(|_, a, b, _| canonical(single(a) + single(b)))),
    row("add{rn}", &["f64"], "ttt", warp!(|_, a, b, _| (double(a) + double(b)).to_bits())),
    row("add{round ftz sat}", &[FLOAT], "ttt", Lane(float::add)),
    row("sub{rn}", &["f32"], "ttt", warp!(|_, a, b, _| canonical(single(a) - single(b)))),
    row("sub{rn}", &["f64"], "ttt", warp!(|_, a, b, _| (double(a) - double(b)).to_bits())),
    row("sub{round ftz sat}", &[FLOAT], "ttt", Lane(float::subtract)),
    row("mul{rn}", &["f32"], "ttt", warp!(|_, a, b, _| canonical(single(a) * single(b)))),
    row("mul{rn}", &["f64"], "ttt", warp!(|_, a, b, _| (double(a) * double(b)).to_bits())),
    row("mul{round ftz sat}", &[FLOAT], "ttt", Lane(float::multiply)),
    row("fma.rn", &["f32"], "tttt", warp!(|_, a, b, c| canonical(single(a).mul_add(single(b), single(c))))),
    row("fma.rn", &["f64"], "tttt", warp!(|_, a, b, c| double(a).mul_add(double(b), double(c)).to_bits())),
    row("fma{round ftz sat relu}", &[FLOAT], "tttt", Lane(float::multiply_add)),
    row("mad{round ftz sat}", &[FULL], "tttt", Lane(float::multiply_add)),
    row("div.approx{ftz}", &["f32"], "ttt", Lane(float::divide_roughly)),
    row("div{round full ftz}", &[FULL], "ttt", Lane(float::divide)),
    row("rcp.approx.ftz", &["f64"], "tt", Lane(|f, [a, ..]| float::coarsely(f, a, f64::recip))),
    row("rcp{round approx ftz}", &[FULL], "tt", Lane(float::reciprocal)),
    row("sqrt{round approx ftz}", &[FULL], "tt", Lane(float::square_root)),
    row("rsqrt.approx.ftz", &["f64"], "tt", Lane(|f, [a, ..]| float::coarsely(f, a, |x| x.sqrt().recip()))),
    row("rsqrt.approx{ftz}", &[FULL], "tt", Lane(|f, [a, ..]| f.map(a, |x| x.sqrt().recip()))),
    row("sin.approx{ftz}", &["f32"], "tt", Lane(|f, [a, ..]| f.map(a, f64::sin))),
    row("cos.approx{ftz}", &["f32"], "tt", Lane(|f, [a, ..]| f.map(a, f64::cos))),
    row("lg2.approx{ftz}", &["f32"], "tt", Lane(|f, [a, ..]| f.map(a, f64::log2))),
    row("ex2.approx{ftz}", &[NARROW], "tt", Lane(|f, [a, ..]| f.map(a, f64::exp2))),
    row("tanh.approx", &[NARROW], "tt", Lane(|f, [a, ..]| f.map(a, f64::tanh))),
    row("abs{ftz}", &[FLOAT], "tt", Lane(|f, [a, ..]| f.map(a, f64::abs))),
    row("neg{ftz}", &[FLOAT], "tt", Lane(|f, [a, ..]| f.map(a, |x| -x))),
    row("min{ftz NaN xorsign abs}", &[FLOAT], "ttt", Lane(float::minimum)),
    row("max{ftz NaN xorsign abs}", &[FLOAT], "ttt", Lane(float::maximum)),
    row("copysign", &[FULL], "ttt", Lane(float::copy_sign)),
    row("testp.finite", &[FULL], "pt", Lane(|f, [a, ..]| f.read(a).is_finite().into())),
    row("testp.infinite", &[FULL], "pt", Lane(|f, [a, ..]| f.read(a).is_infinite().into())),
    row("testp.number", &[FULL], "pt", Lane(|f, [a, ..]| (!f.read(a).is_nan()).into())),
    row("testp.notanumber", &[FULL], "pt", Lane(|f, [a, ..]| f.read(a).is_nan().into())),
    row("testp.normal", &[FULL], "pt", Lane(|f, [a, ..]| (f.read(a).is_finite() && !float::is_subnormal(f, a)).into())),
    row("testp.subnormal", &[FULL], "pt", Lane(|f, [a, ..]| float::is_subnormal(f, a).into())),

    row("cvt", &[ANY_INTEGER, ANY_INTEGER], "TF", warp!(|f, a, _, _| f.ty.extend(f.from.extend(a)))),
    row("cvt.sat", &[ANY_INTEGER, ANY_INTEGER], "TF", Lane(|f, [a, ..]| f.ty.saturate(f.from.integer(a)))),
    row("cvt{round ftz sat}", &[SCALAR, ANY_INTEGER], "TF", Lane(float::from_integer)),
    row("cvt{whole ftz sat}", &[ANY_INTEGER, SCALAR], "TF", Lane(float::to_integer)),
    row("cvt{round whole ftz sat relu satfinite}", &[SCALAR, SCALAR], "TF", Lane(float::convert)),
    row("cvt{rn rz relu satfinite}", &["f16x2 bf16x2 e4m3x2 e5m2x2", "f32"], "Tff", Lane(float::convert_two)),
    row("cvt.rn.satfinite{relu}", &[QUARTERS, "f16x2"], "Tf", Lane(float::convert)),
    row("cvt.rn{relu}", &["f16x2", QUARTERS], "tF", Lane(float::convert)),
    row("cvt{rna rn rz relu satfinite}", &["tf32", "f32"], "tf", Lane(float::to_tf32)),
    row("cvt.pack.sat", &["u16 s16", "s32"], "uff", Lane(integer::pack)),
    row("cvt.pack.sat.b32", &["u2 s2 u4 s4 u8 s8", "s32"], "uffu", Lane(integer::pack)),
];

/// The atomic operations that compute, with the types of each.
const ATOMICS: [(&str, &str, LaneFn); 11] = [
    ("add", LONG, |_, [old, b, ..]| old.wrapping_add(b)),
    ("add", FLOAT, float::add),
    ("min", LONG, integer::minimum),
    ("min", NARROW, float::minimum),
    ("max", LONG, integer::maximum),
    ("max", NARROW, float::maximum),
    ("and", "b32 b64", |_, [old, b, ..]| old & b),
    ("or", "b32 b64", |_, [old, b, ..]| old | b),
    ("xor", "b32 b64", |_, [old, b, ..]| old ^ b),
    ("inc", "u32", |_, [old, b, ..]| if old >= b { 0 } else { old + 1 }),
    ("dec", "u32", |_, [old, b, ..]| if old == 0 || old > b { b } else { old - 1 }),
];

fn lists(list: &str, word: &str) -> bool {
    list.as_bytes().split(|&byte| byte == b' ').any(|entry| entry == word.as_bytes())
}

/// The outcomes for which a comparison holds, as `Form::test` has them.
fn test(word: &str) -> Option<u8> {
    let outcomes = |word| match word {
        "lt" | "lo" => Some(0b001),
        "eq" => Some(0b010),
        "le" | "ls" => Some(0b011),
        "gt" | "hi" => Some(0b100),
        "ne" => Some(0b101),
        "ge" | "hs" => Some(0b110),
        "num" => Some(0b111),
        "nan" => Some(0b1000),
        _ => None,
    };
    outcomes(word).or_else(|| Some(outcomes(word.strip_suffix('u')?)? | 0b1000))
}

impl Row {
    /// The form of an opcode, if this row spells it.
    fn fit(&self, opcode: &Opcode) -> Option<Form> {
        let modifiers = self.spelling.strip_prefix(opcode.name)?;
        if !matches!(modifiers.bytes().next(), None | Some(b'.' | b'{')) {
            return None;
        }
        let (needed, optional) = modifiers.split_once('{').unwrap_or((modifiers, ""));
        let optional = optional.trim_end_matches('}');
        let mut words = opcode.words.clone();
        for word in needed.split('.').skip(1) {
            words.remove(words.iter().position(|&own| own == word)?);
        }
        let mut types = [Type::U64; 2];
        for (index, choices) in self.types.iter().enumerate() {
            let word = words.remove(words.iter().position(|word| Type::named(word).is_some())?);
            types[index..].fill(Type::named(word).filter(|_| lists(choices, word))?);
        }
        let allowed = |word: &&str| {
            lists(optional, word)
                || lists(optional, "round") && lists("rn rz rm rp", word)
                || lists(optional, "whole") && lists("rni rzi rmi rpi", word)
                || lists(optional, "test") && test(word).is_some()
        };
        words.iter().all(allowed).then(|| form(types, &opcode.words))
    }
}

fn form([ty, from]: [Type; 2], words: &[&str]) -> Form {
    let mut form = Form::new(ty, from);
    for &word in words {
        form.test |= test(word).unwrap_or(0);
        form.integral |= matches!(word, "rni" | "rzi" | "rmi" | "rpi");
        match word {
            "rna" => form.rounding = Rounding::Away,
            "rz" | "rzi" => form.rounding = Rounding::Zero,
            "rm" | "rmi" => form.rounding = Rounding::Down,
            "rp" | "rpi" => form.rounding = Rounding::Up,
            "ftz" => form.ftz = true,
            "sat" => form.sat = true,
            "satfinite" => form.satfinite = true,
            "relu" => form.relu = true,
            "NaN" => form.nan = true,
            "xorsign" => form.xorsign = true,
            "clamp" => form.clamp = true,
            "hi" => form.high = true,
            _ => {}
        }
    }
    form
}

pub fn find(opcode: &Opcode) -> Option<(&'static Row, Form)> {
    ROWS.iter().find_map(|row| Some((row, row.fit(opcode)?)))
}

/// The atomic operation of a name, on the type of a name.
pub fn atomic(operation: &str, ty: &str) -> Option<Update> {
    match operation {
        "exch" => return Some(Update::Swap),
        "cas" => return Some(Update::CompareAndSwap),
        _ => {}
    }
    let found = ATOMICS.iter().find(|(name, types, _)| *name == operation && lists(types, ty))?;
    let ty = Type::named(ty)?;
    Some(Update::Apply(found.2, Form::new(ty, ty)))
}
