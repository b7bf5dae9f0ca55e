//! Asks the CUDA driver what it has, without needing a toolkit to build.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::fs::File;
use std::sync::OnceLock;
use std::{io, ptr};

use libloading::Library;

use crate::{Context, Error, Limit, Result, Target};

const OUT_OF_MEMORY: c_int = 2;
/// Of `CUdevice_P2PAttribute`.
const ACCESS_SUPPORTED: c_int = 2;
const NATIVE_ATOMIC_SUPPORTED: c_int = 3;

/// What tells a GPU from every other, whichever a process can see.
pub(crate) type Uuid = [u8; 16];

/// The driver's library. It is never unloaded, since it starts threads.
#[derive(Clone, Copy, Debug)]
pub struct Driver(&'static Library);

impl Driver {
    /// Loads the library, or finds the emulator that stands in for it.
    pub fn load() -> Result<Self> {
        static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
        if LIBRARY.get().is_none() {
            Self::check_descriptors()?;
        }
        let name = if Target::is_emulated() { "libcuda.so" } else { "libcuda.so.1" };
        // SAFETY: the driver's initialisers have no preconditions.
        let library = LIBRARY.get_or_init(|| unsafe { Library::new(name) }.ok());
        library.as_ref().map(Self).ok_or(Error::NoDriver)
    }

    /// Fails if no file can be opened, in which case the driver only seems to be missing.
    pub fn check_descriptors() -> Result<()> {
        let refusal = File::open("/dev/null").err().filter(|error| Limit::behind(error).is_some());
        refusal.map_or(Ok(()), Err).cannot("load the CUDA driver")
    }

    /// Fails if this status comes of `ulimit -v`: the driver reserves much address space.
    pub fn check_address_space(status: c_int) -> Result<()> {
        if status == OUT_OF_MEMORY && Limit::address_space().is_some() {
            return Err(io::ErrorKind::OutOfMemory).cannot("start the CUDA driver");
        }
        Ok(())
    }

    /// Starts the driver, and counts the visible GPUs. There is at least one.
    pub fn gpus(self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: these are the functions' signatures, and `count` outlives the call.
        unsafe {
            self.call("cuInit", |f: unsafe extern "C" fn(c_uint) -> c_int| f(0))?;
            self.call("cuDeviceGetCount", |f: unsafe extern "C" fn(*mut c_int) -> c_int| {
                f(&raw mut count)
            })?;
        }
        match count {
            1.. => Ok(count as usize),
            _ => Err(Error::NoGpu("the driver shows none".into())),
        }
    }

    /// The driver's handle for the visible GPU with this number.
    fn handle(self, gpu: usize) -> Result<c_int> {
        type Get = unsafe extern "C" fn(*mut c_int, c_int) -> c_int;
        let mut handle = 0;
        // SAFETY: that is the function's signature.
        unsafe { self.call("cuDeviceGet", |f: Get| f(&raw mut handle, gpu as c_int)) }?;
        Ok(handle)
    }

    pub(crate) fn uuid(self, gpu: usize) -> Result<Uuid> {
        type Get = unsafe extern "C" fn(*mut Uuid, c_int) -> c_int;
        let (mut uuid, handle) = (Uuid::default(), self.handle(gpu)?);
        // SAFETY: that is the function's signature.
        unsafe { self.call("cuDeviceGetUuid_v2", |f: Get| f(&raw mut uuid, handle)) }?;
        Ok(uuid)
    }

    /// Whether one visible GPU is known to have peer access to another, with native atomics.
    pub(crate) fn is_coherent(self, from: usize, to: usize) -> bool {
        type Get = unsafe extern "C" fn(*mut c_int, c_int, c_int, c_int) -> c_int;
        let (Ok(from), Ok(to)) = (self.handle(from), self.handle(to)) else { return false };
        [ACCESS_SUPPORTED, NATIVE_ATOMIC_SUPPORTED].into_iter().all(|attribute| {
            let mut has = 0;
            // SAFETY: that is the function's signature.
            let asked = unsafe {
                self.call("cuDeviceGetP2PAttribute", |f: Get| f(&raw mut has, attribute, from, to))
            };
            asked.is_ok() && has != 0
        })
    }

    /// Looks a function of the driver up, lets `call` call it, and checks the status.
    ///
    /// # Safety
    /// `F` must be the function's type.
    pub unsafe fn call<F: Copy>(self, name: &str, call: impl FnOnce(F) -> c_int) -> Result<()> {
        // SAFETY: the caller vouches for the type.
        let function = unsafe { self.0.get::<F>(name) }.map_err(|_| Error::NoDriver)?;
        match call(*function) {
            0 => Ok(()),
            status => {
                Self::check_address_space(status)?;
                Err(Error::NoGpu(format!("{name} returned {}", self.name_of(status))))
            }
        }
    }

    fn name_of(self, status: c_int) -> String {
        type GetErrorName = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
        let mut name = ptr::null();
        // SAFETY: that is the function's signature, and on success it points `name` at a static
        // C string.
        unsafe {
            match self.0.get::<GetErrorName>("cuGetErrorName") {
                Ok(get) if get(status, &raw mut name) == 0 => {
                    CStr::from_ptr(name).to_string_lossy().into_owned()
                }
                _ => format!("error {status}"),
            }
        }
    }
}
