//! Copies and fills.

use std::ffi::c_uint;

use super::{Error, Handle, Status, Stream, stream, valid};
use crate::engine::delay;
use crate::memory::{Place, Rows};
use crate::races::{Class, Effect};

/// Submits a copy, which the seed may hold back if it is `to_or_from_a_peer`.
///
/// Like the driver, it reads a pageable source at once, and waits for a pageable destination.
pub fn submit(stream: &Stream, rows: Rows, to_or_from_a_peer: bool) -> Status {
    let pause = move || async move {
        if to_or_from_a_peer {
            delay::perhaps().await;
        }
    };
    let immediate = !stream.is_capturing();
    let wait = immediate && rows.dst.is_pageable();
    if immediate && rows.src.is_pageable() {
        let deliver = rows.stage();
        stream.submit(move || async move {
            pause().await;
            deliver();
        })?;
    } else {
        stream.submit(move || async move {
            pause().await;
            if rows.dst.is_on_host() {
                rows.src.pace_polling().await;
            }
            rows.copy();
        })?;
    }
    if wait { stream.synchronize() } else { Ok(()) }
}

type Side = fn(&'static str, usize, usize) -> Place;

/// A synchronous copy has no stream. It uses the legacy one, and waits if it touches the host.
fn start(call: &'static str, rows: Rows, stream: Option<Handle>) -> Status {
    let rows = if rows.dst.host() == rows.src.host() { rows } else { rows.disjoint(call) };
    let wait = stream.is_none() && (rows.dst.is_on_host() || rows.src.is_on_host());
    let stream = stream::find(stream.unwrap_or(0))?;
    let to_or_from_a_peer = rows.dst.is_on_a_peer() || rows.src.is_on_a_peer();
    submit(&stream, rows, to_or_from_a_peer)?;
    if wait { stream.synchronize() } else { Ok(()) }
}

macro_rules! copies {
    ($($now:ident, $later:ident: $dst:expr, $src:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $now(dst: usize, src: usize, len: usize) -> Status {
            plain(stringify!($now), ($dst, dst), ($src, src), len, None)
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $later(dst: usize, src: usize, len: usize, stream: Handle) -> Status {
            plain(stringify!($later), ($dst, dst), ($src, src), len, Some(stream))
        }
    )*};
}

copies! {
    cuMemcpy, cuMemcpyAsync: Place::any, Place::any;
    cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2: Place::device, Place::any;
    cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2: Place::any, Place::device;
    cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2: Place::device, Place::device;
}

fn plain(
    call: &'static str,
    dst: (Side, usize),
    src: (Side, usize),
    len: usize,
    stream: Option<Handle>,
) -> Status {
    start(call, Rows::one(dst.0(call, dst.1, len), src.0(call, src.1, len)), stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    dst: usize,
    _dst_context: Handle,
    src: usize,
    _src_context: Handle,
    len: usize,
    stream: Handle,
) -> Status {
    cuMemcpyDtoDAsync_v2(dst, src, len, stream)
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
struct Copy2d {
    src: Corner,
    dst: Corner,
    width: usize,
    height: usize,
}

#[repr(C)]
struct Corner {
    x: usize,
    y: usize,
    memory_type: c_uint,
    host: usize,
    device: usize,
    array: Handle,
    pitch: usize,
}

impl Corner {
    fn side(&self, copy: &Copy2d) -> Status<(usize, impl FnOnce(usize) -> Place)> {
        let (place, base): (Side, _) = match self.memory_type {
            1 => (Place::any, self.host),
            2 => (Place::device, self.device),
            4 => (Place::any, self.device),
            _ => return Err(Error::INVALID_VALUE),
        };
        // The driver keeps pitches in an `int`.
        valid(copy.height <= 1 || (copy.width..=i32::MAX as usize).contains(&self.pitch))?;
        let start = base.wrapping_add(self.y.wrapping_mul(self.pitch)).wrapping_add(self.x);
        Ok((self.pitch, move |extent| place("cuMemcpy2D", start, extent)))
    }
}

fn copy_2d(copy: Option<&Copy2d>, stream: Option<Handle>) -> Status {
    let copy = copy.ok_or(Error::INVALID_VALUE)?;
    let rows = Rows::new(copy.height, copy.width, copy.dst.side(copy)?, copy.src.side(copy)?);
    start("cuMemcpy2D", rows, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpy2D_v2(copy: Option<&Copy2d>) -> Status {
    copy_2d(copy, None)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpy2DUnaligned_v2(copy: Option<&Copy2d>) -> Status {
    copy_2d(copy, None)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpy2DAsync_v2(copy: Option<&Copy2d>, stream: Handle) -> Status {
    copy_2d(copy, Some(stream))
}

fn fill<const N: usize>(address: usize, value: [u8; N], count: usize, stream: Handle) -> Status {
    valid(address.is_multiple_of(N))?;
    let place = Place::device("cuMemset", address, count.saturating_mul(N));
    stream::find(stream)?.run(move || {
        place.note(Class::Transfer, Effect::Write);
        match value == [0; N] {
            true => place.zero(),
            false => place.modify(|bytes| bytes.as_chunks_mut().0.fill(value)),
        }
    })
}

macro_rules! fills {
    ($($now:ident, $later:ident: $type:ty;)*) => {$(
        /// Even this form returns before it has run.
        #[unsafe(no_mangle)]
        pub extern "C" fn $now(address: usize, value: $type, count: usize) -> Status {
            $later(address, value, count, 0)
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $later(address: usize, value: $type, count: usize, stream: Handle) -> Status {
            fill(address, value.to_ne_bytes(), count, stream)
        }
    )*};
}

fills! {
    cuMemsetD8_v2, cuMemsetD8Async: u8;
    cuMemsetD16_v2, cuMemsetD16Async: u16;
    cuMemsetD32_v2, cuMemsetD32Async: u32;
}
