//! `printf` and `assert`.

use std::ffi::{c_char, c_int};

use super::super::code::{Order, Scope, Space, WARP};
use super::call::Call;
use super::fault::{Cause, Fault, Result};
use super::host::{Access, Direction, Host};

/// The most that a string, a width or a precision can add to a text.
const LONGEST: usize = 1 << 16;

unsafe extern "C" {
    fn snprintf(buffer: *mut c_char, size: usize, format: *const c_char, ...) -> c_int;
}

/// A thread's view of memory through generic pointers.
struct Reader<'a> {
    host: &'a mut dyn Host,
    call: &'a Call<'a>,
}

impl Reader<'_> {
    fn fault(&self, cause: Cause, message: String) -> Box<Fault> {
        self.call.site(0).fault(self.call.threads[0] as usize % WARP, cause, message)
    }

    fn byte(&mut self, address: u64) -> Result<u8> {
        let (mut byte, lane) = ([0], self.call.threads[0] as usize % WARP);
        let outcome = if Space::of(address) == Space::Global {
            let access = Access {
                site: self.call.site(0),
                lanes: 1 << lane,
                addresses: &[address; WARP],
                width: 1,
                space: Space::Global,
                direction: Direction::Read,
                order: Order::Plain,
                scope: Scope::System,
            };
            let mut values = [0; WARP];
            let outcome = self.host.load(&access, &mut values);
            byte = [values[lane] as u8];
            outcome.map_err(|refusal| refusal.message)
        } else {
            self.call.read(0, address, &mut byte)
        };
        outcome.map(|()| byte[0]).map_err(|message| self.fault(Cause::Address, message))
    }

    fn string(&mut self, address: u64, most: usize) -> Result<Vec<u8>> {
        if address == 0 {
            return Ok(b"(null)".into());
        }
        let bytes = (0..most as u64).map(|offset| self.byte(address.wrapping_add(offset)));
        bytes.take_while(|byte| !matches!(byte, Ok(0))).collect()
    }

    /// Reads the next of the packed arguments, each of which is aligned to its size.
    fn argument(&mut self, next: &mut (u64, u64), size: u64) -> Result<u64> {
        let start = next.0.wrapping_add(size - 1) & !(size - 1);
        *next = (start.wrapping_add(size), next.1 + 1);
        (0..size).try_fold(0, |value, byte| {
            Ok(value | u64::from(self.byte(start + byte)?) << (8 * byte))
        })
    }

    /// Reads a width or a precision.
    fn number(&mut self, rest: &mut &[u8], next: &mut (u64, u64)) -> Result<c_int> {
        let limit = LONGEST as c_int;
        if !take(rest, b"*").is_empty() {
            return Ok((self.argument(next, 4)? as c_int).clamp(-limit, limit));
        }
        let digits = take(rest, b"0123456789").iter();
        Ok(digits.fold(0, |number, digit| (10 * number + c_int::from(digit - b'0')).min(limit)))
    }

    /// Formats the conversion whose `%` has been read, if it is one.
    fn convert(&mut self, rest: &mut &[u8], next: &mut (u64, u64)) -> Result<Option<Vec<u8>>> {
        let (flags, width) = (take(rest, b"-+ #0"), self.number(rest, next)?);
        let precision = if take(rest, b".").is_empty() { -1 } else { self.number(rest, next)? };
        let length = take(rest, b"hljztL");
        let Some(&conversion) = rest.split_off_first() else { return Ok(None) };
        let long = length.iter().any(|&letter| letter != b'h');

        let mut text = vec![0_u8; (width.abs() + precision.max(0)) as usize + 400];
        macro_rules! format_c {
            ($length:expr, $value:expr) => {{
                let format = [b"%", flags, b"*.*", $length, &[conversion, 0]].concat();
                let (value, buffer) = ($value, text.as_mut_ptr().cast());
                // SAFETY: the format ends with a 0 and takes two `int`s and the value's type, and the
                // buffer has the size that is given.
                unsafe { snprintf(buffer, text.len(), format.as_ptr().cast(), width, precision, value) }
            }};
        }
        let written = match conversion {
            b'%' => return Ok(Some(b"%".into())),
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' if long => {
                format_c!(b"ll", self.argument(next, 8)?)
            }
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' => {
                format_c!(&length[..length.len().min(2)], self.argument(next, 4)? as c_int)
            }
            b'c' => format_c!(b"", self.argument(next, 4)? as c_int),
            b'p' => format_c!(b"", self.argument(next, 8)? as *const u8),
            b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => {
                format_c!(b"", f64::from_bits(self.argument(next, 8)?))
            }
            b's' => {
                let address = self.argument(next, 8)?;
                let mut string = self.string(address, precision.try_into().unwrap_or(LONGEST))?;
                string.push(0);
                text.resize(text.len() + string.len(), 0);
                format_c!(b"", string.as_ptr())
            }
            _ => return Ok(None),
        };
        text.truncate(written.max(0) as usize);
        Ok(Some(text))
    }
}

/// Takes the bytes at the start that are among some.
fn take<'a>(rest: &mut &'a [u8], among: &[u8]) -> &'a [u8] {
    let length = rest.iter().take_while(|byte| among.contains(byte)).count();
    rest.split_off(..length).unwrap_or_default()
}

/// Runs `vprintf`, which returns how many arguments it has read.
pub fn print(host: &mut dyn Host, call: &Call) -> Result<u64> {
    let mut reader = Reader { host, call };
    let format = reader.string(call.argument(0, 0), LONGEST)?;
    let (mut rest, mut next, mut text) = (&format[..], (call.argument(0, 1), 0), Vec::new());
    while let Some(&byte) = rest.split_off_first().filter(|_| text.len() < 16 * LONGEST) {
        let mut after = rest;
        let converted = if byte == b'%' { reader.convert(&mut after, &mut next)? } else { None };
        match converted {
            Some(converted) => {
                text.extend(converted);
                rest = after;
            }
            None => text.push(byte),
        }
    }
    reader.host.print(&text);
    Ok(next.1)
}

pub fn failed_assertion(host: &mut dyn Host, call: &Call) -> Box<Fault> {
    let mut reader = Reader { host, call };
    let [condition, file, function] = [0, 1, 3].map(|index| {
        let text = reader.string(call.argument(0, index), LONGEST).unwrap_or_else(|_| b"?".into());
        String::from_utf8_lossy(&text).into_owned()
    });
    let line = call.argument(0, 2);
    reader.fault(
        Cause::Assertion,
        format!("{file}:{line}: {function}: assertion `{condition}` failed"),
    )
}
