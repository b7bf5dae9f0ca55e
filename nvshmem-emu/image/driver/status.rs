//! `CUresult`.

use std::ffi::CStr;
use std::fmt::{self, Arguments, Display};
use std::num::NonZeroU32;

use crate::report;

/// `Status<()>` has the ABI of a `CUresult`, with `Ok` as 0.
pub type Status<T = ()> = Result<T, Error>;

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Error(NonZeroU32);

macro_rules! errors {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        impl Error {
            $(pub const $name: Self = Self(NonZeroU32::new($code).unwrap());)*
        }

        /// A code's name and text, each with a terminator.
        pub fn describe(code: u32) -> (&'static str, &'static CStr) {
            match code {
                0 => ("CUDA_SUCCESS\0", c"no error"),
                $($code => (concat!("CUDA_ERROR_", stringify!($name), "\0"), $text),)*
                _ => ("CUDA_ERROR_UNKNOWN\0", c"an error that the emulator never returns"),
            }
        }
    };
}

errors! {
    INVALID_VALUE = 1, c"invalid argument";
    OUT_OF_MEMORY = 2, c"out of memory";
    NOT_INITIALIZED = 3, c"cuInit has not been called";
    INVALID_DEVICE = 101, c"the emulator has only device 0";
    INVALID_CONTEXT = 201, c"no valid context is current";
    NO_BINARY_FOR_GPU = 209, c"the module holds no PTX that the emulator can run";
    INVALID_PTX = 218, c"the PTX is malformed";
    FILE_NOT_FOUND = 301, c"file not found";
    INVALID_HANDLE = 400, c"invalid handle";
    ILLEGAL_STATE = 401, c"not allowed in the present state";
    NOT_FOUND = 500, c"not found";
    NOT_READY = 600, c"the work has not finished";
    HOST_MEMORY_ALREADY_REGISTERED = 712, c"the memory is already pinned";
    HOST_MEMORY_NOT_REGISTERED = 713, c"the memory is not pinned";
    COOPERATIVE_LAUNCH_TOO_LARGE = 720, c"the blocks cannot all be resident at once";
    NOT_SUPPORTED = 801, c"not emulated: this needs a GPU";
    STREAM_CAPTURE_UNSUPPORTED = 900, c"not allowed while a stream is capturing";
    STREAM_CAPTURE_INVALIDATED = 901, c"an earlier error spoiled the capture";
    STREAM_CAPTURE_MERGE = 902, c"this would merge two captures";
    STREAM_CAPTURE_UNMATCHED = 903, c"the capture did not begin in this stream";
    STREAM_CAPTURE_UNJOINED = 904, c"the capture has a fork that was not joined";
    STREAM_CAPTURE_ISOLATION = 905, c"a capture cannot depend on work outside it";
    STREAM_CAPTURE_IMPLICIT = 906, c"the legacy stream cannot depend on a capturing stream";
    CAPTURED_EVENT = 907, c"the event was last recorded in a capture";
    STREAM_CAPTURE_WRONG_THREAD = 908, c"the capture began in another thread";
}

impl Error {
    /// Says what the emulator lacks, which the code alone cannot.
    pub fn unsupported(message: Arguments) -> Self {
        Self::NOT_SUPPORTED.because(message)
    }

    pub fn because(self, reason: impl Display) -> Self {
        report::say(format_args!("{reason}"));
        self
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "CUDA error {}: {}", self.0, describe(self.0.get()).1.to_string_lossy())
    }
}
