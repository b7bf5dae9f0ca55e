//! The token by which the PEs of a job find each other.

use std::fmt;

use nvshmem_sys as sys;

use super::process;
use crate::config::Config;
use crate::error::{Error, Result, check};
use crate::runtime::settings::Settings;
use crate::runtime::{library_lock, library_version};

const BYTES: usize = 128;
/// Each of the library's structs begins with its version and its size.
const HEADER: [u8; 4] = ((1 << 16) + BYTES as u32).to_ne_bytes();

/// The token by which the PEs of a job find each other. One process makes it, and sends its bytes
/// to the others by any means.
///
/// Whoever has the bytes can join the job, so treat them as a secret. An id serves one start-up.
///
/// ```
/// use nvshmem::{Config, UniqueId, cudarc::driver::CudaContext};
///
/// # nvshmem::emulate_without_gpu()?;
/// let config = Config::new().set("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo");
/// let bytes = *UniqueId::new(&config)?.as_bytes(); // on one process, which sends them to the rest
///
/// let (rank, size, gpu) = (0, 1, CudaContext::new(0)?);
/// let pe = nvshmem::init(&gpu, rank, size, &UniqueId::from_bytes(&bytes)?, &config)?;
/// assert_eq!((pe.id().index(), pe.size()), (rank, size));
/// pe.finalize()?;
/// # Ok::<(), nvshmem::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
#[doc(alias = "nvshmemx_uniqueid_t")]
pub struct UniqueId([u8; BYTES]);

impl UniqueId {
    /// Makes an id. This process listens for the PEs, so it must live until all have started.
    ///
    /// `NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME` in `config` chooses the network interface. Give
    /// [`init`](crate::init) the same `config`: the library reads its options once in a process.
    ///
    /// # Errors
    /// [`Error::StartUp`] while a job is running in this process, [`Error::InvalidOption`],
    /// and [`Error::Library`] if, say, no network interface suits the options.
    #[doc(alias = "nvshmemx_get_uniqueid")]
    pub fn new(config: &Config) -> Result<Self> {
        let settings = Settings::new(config, library_version())?;
        let _library = library_lock("UniqueId::new")?;
        process::claim()?;
        super::diagnosis::before_unique_id(config)
            .and_then(|()| process::publish_options(&settings))
            .inspect_err(|_| process::release(None))?;
        let mut bytes = [0; BYTES];
        bytes[..HEADER.len()].copy_from_slice(&HEADER);
        let mut raw = Self(bytes).as_raw();
        // SAFETY: the id is initialised as the library's macro would, and the lock is held.
        let status = unsafe { sys::nvshmemx_get_uniqueid(&mut raw) };
        process::release(None);
        check("nvshmemx_get_uniqueid", status)?;
        // SAFETY: the C struct is an `int` and an array of `char`, with no padding.
        Ok(Self(unsafe { std::mem::transmute::<sys::nvshmemx_uniqueid_t, [u8; BYTES]>(raw) }))
    }

    /// The bytes to send to the other PEs.
    pub fn as_bytes(&self) -> &[u8; 128] {
        &self.0
    }

    /// Reads the bytes that [`as_bytes`](Self::as_bytes) gave on another PE.
    ///
    /// # Errors
    /// [`Error::StartUp`] if they are not an id.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match <[u8; BYTES]>::try_from(bytes) {
            Ok(id) if id.starts_with(&HEADER) && id[HEADER.len()..] != [0; BYTES - 4] => {
                Ok(Self(id))
            }
            _ => Err(Error::StartUp {
                reason: format!(
                    "these {} bytes are not a unique id. Pass all {BYTES} of `UniqueId::as_bytes`",
                    bytes.len()
                ),
            }),
        }
    }

    /// The id as the C library takes it.
    pub fn as_raw(&self) -> sys::nvshmemx_uniqueid_t {
        // SAFETY: any bytes are valid for an `int` and an array of `char`.
        unsafe { std::mem::transmute::<[u8; BYTES], sys::nvshmemx_uniqueid_t>(self.0) }
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("UniqueId(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_ids_are_read() {
        let mut bytes = [0; BYTES];
        bytes[..4].copy_from_slice(&HEADER);
        assert!(UniqueId::from_bytes(&bytes).is_err(), "an id that was never filled in");
        bytes[4] = 2;
        assert_eq!(UniqueId::from_bytes(&bytes).unwrap().as_bytes(), &bytes);
        assert!(UniqueId::from_bytes(&bytes[..127]).is_err());
        assert!(UniqueId::from_bytes(&[7; BYTES]).is_err());
    }
}
