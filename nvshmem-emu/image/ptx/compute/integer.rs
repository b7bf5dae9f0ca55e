//! The longer integer instructions, for one lane.

use super::super::code::{Form, Type, ones};

pub fn high_product(form: &Form, a: u64, b: u64) -> u64 {
    (form.ty.integer(a).wrapping_mul(form.ty.integer(b)) >> form.ty.bits) as u64
}

pub fn product_24(form: &Form, a: u64, b: u64) -> u64 {
    let narrow = Type { bits: 24, ..form.ty };
    ((narrow.integer(a) * narrow.integer(b)) >> if form.high { 16 } else { 0 }) as u64
}

/// A sum that saturates if the form says so.
pub fn add(form: &Form, a: u64, b: u64) -> u64 {
    let sum = form.ty.integer(a) + form.ty.integer(b);
    if form.sat { form.ty.saturate(sum) } else { sum as u64 }
}

pub fn divide(form: &Form, [a, b, ..]: [u64; 4]) -> u64 {
    form.ty.integer(a).checked_div(form.ty.integer(b)).unwrap_or(-1) as u64
}

pub fn remainder(form: &Form, [a, b, ..]: [u64; 4]) -> u64 {
    form.ty.integer(a).checked_rem(form.ty.integer(b)).unwrap_or(-1) as u64
}

pub fn minimum(form: &Form, [a, b, ..]: [u64; 4]) -> u64 {
    rectify(form, form.ty.integer(a).min(form.ty.integer(b)))
}

pub fn maximum(form: &Form, [a, b, ..]: [u64; 4]) -> u64 {
    rectify(form, form.ty.integer(a).max(form.ty.integer(b)))
}

fn rectify(form: &Form, value: i128) -> u64 {
    (if form.relu { value.max(0) } else { value }) as u64
}

pub fn shift_right(form: &Form, a: u64, count: u64) -> u64 {
    match form.ty.sign() {
        0 => a.unbounded_shr(count as u32),
        _ => (form.ty.extend(a) as i64 >> count.min(63)) as u64,
    }
}

/// The highest bit that differs from the sign.
pub fn highest_bit(form: &Form, a: u64) -> Option<u64> {
    let value = form.ty.integer(a);
    (if value < 0 { !value } else { value }).checked_ilog2().map(u64::from)
}

pub fn nth_set_bit(_: &Form, [mask, base, offset, _]: [u64; 4]) -> u64 {
    let is_set = |bit: &u64| mask >> bit & 1 == 1;
    let skipped = (offset as i32).unsigned_abs().saturating_sub(1) as usize;
    let found = match offset as i32 {
        _ if base > 31 => None,
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skipped),
        _ => (0..=base).rev().filter(is_set).nth(skipped),
    };
    found.unwrap_or(u64::MAX)
}

/// Extends the low bits of a value as the form's type would be.
fn extend(form: &Form, value: u64, bits: u64) -> u64 {
    if bits == 0 { 0 } else { Type { bits: bits.min(64) as u8, ..form.ty }.extend(value) }
}

pub fn extract_field(form: &Form, [a, start, length, _]: [u64; 4]) -> u64 {
    extend(form, (form.ty.integer(a) >> (start & 0xff).min(64)) as u64, length & 0xff)
}

pub fn insert_field(_: &Form, [field, into, start, length]: [u64; 4]) -> u64 {
    let shift = |x: u64| x.unbounded_shl(start as u32 & 0xff);
    let mask = shift(ones(length as u32 & 0xff));
    into & !mask | shift(field) & mask
}

/// A count of bits, clamped or wrapped to a word.
fn within_word(form: &Form, count: u64) -> u64 {
    if form.clamp { count.min(32) } else { count % 32 }
}

pub fn extend_bits(form: &Form, [a, bits, ..]: [u64; 4]) -> u64 {
    extend(form, a, within_word(form, bits))
}

pub fn bit_mask(form: &Form, [start, length, ..]: [u64; 4]) -> u64 {
    ones(within_word(form, length) as u32) << within_word(form, start)
}

pub fn funnel_left(form: &Form, [low, high, count, _]: [u64; 4]) -> u64 {
    (high << 32 | low) << within_word(form, count) >> 32
}

pub fn funnel_right(form: &Form, [low, high, count, _]: [u64; 4]) -> u64 {
    (high << 32 | low) >> within_word(form, count)
}

pub fn look_up(_: &Form, [a, b, c, table]: [u64; 4]) -> u64 {
    let literal = |x: u64, wanted: u64| if wanted != 0 { x } else { !x };
    (0..8)
        .filter(|row| table >> row & 1 == 1)
        .fold(0, |sum, row| sum | literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1))
}

pub fn permute(_: &Form, [a, b, selectors, _]: [u64; 4]) -> u64 {
    (0..4).fold(0, |word, place| {
        let selector = selectors >> (4 * place);
        let byte = ((b << 32 | a) >> (8 * (selector & 7))) as i8;
        let byte = if selector & 8 == 0 { byte } else { byte >> 7 };
        word | u64::from(byte as u8) << (8 * place)
    })
}

/// One of `prmt`'s modes, which are four lists of selectors.
pub fn permute_by(form: &Form, [a, b, choice, _]: [u64; 4], mode: [u64; 4]) -> u64 {
    permute(form, [a, b, mode[choice as usize % 4], 0])
}

/// Part `index` of a word that is cut into parts of `bits`.
fn part(ty: Type, word: u64, bits: u8, index: u8) -> i128 {
    Type { bits, ..ty }.integer(word >> (bits * index))
}

/// Adds to `c` the products of `a`'s parts, of which there are `count`, and `b`'s bytes.
pub fn dot_product(form: &Form, [a, b, c, _]: [u64; 4], count: u8) -> u64 {
    let first = if form.high { 2 } else { 0 };
    let product = |i| part(form.ty, a, 32 / count, i) * part(form.from, b, 8, first + i);
    c.wrapping_add((0..count).map(product).sum::<i128>() as u64)
}

/// The distances between two words' unsigned bytes.
pub fn byte_distances(a: u64, b: u64) -> [u8; 4] {
    [0, 8, 16, 24].map(|shift| ((a >> shift) as u8).abs_diff((b >> shift) as u8))
}

pub fn pack(form: &Form, [a, b, rest, _]: [u64; 4]) -> u64 {
    let bits = form.ty.width();
    let narrow = |x| form.ty.saturate(form.from.integer(x)) & ones(bits);
    (rest << bits | narrow(a)) << bits | narrow(b)
}
