//! Finds NVSHMEM and a CUDA toolkit that suits it.

#[cfg(feature = "download")]
mod download;
mod nvshmem;
mod places;
mod survey;
#[cfg(test)]
mod tests;
mod toolkit;
mod version;

pub use nvshmem::Nvshmem;
pub use places::Origin;
pub use survey::{Place, Survey};
pub use toolkit::Toolkit;
pub use version::Version;

use crate::{Result, cargo};
use places::Machine;

/// An installed NVSHMEM, with the CUDA toolkit that compiles kernels for it.
///
/// ```
/// let sdk = nvshmem_build::Sdk::find()?;
/// assert!(sdk.nvshmem().include_dir().join("nvshmem.h").exists() && sdk.toolkit().nvcc().exists());
/// # Ok::<(), nvshmem_build::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sdk {
    nvshmem: Nvshmem,
    toolkit: Toolkit,
}

impl Sdk {
    /// Finds the SDK that builds use, in the order of [`Origin`].
    ///
    /// With the `download` feature, fetches what is missing, and again a download that has lost a
    /// file. In a build script, also tells cargo what the answer depends on. [`Sdk::survey`] does
    /// neither.
    ///
    /// # Errors
    /// [`Error::Setting`](crate::Error::Setting) if `NVSHMEM_HOME` or `CUDA_HOME` is wrong;
    /// [`Error::NotFound`](crate::Error::NotFound), with each place tried;
    /// [`Error::Tool`](crate::Error::Tool) if a download fails.
    pub fn find() -> Result<Self> {
        let machine = Machine::current(cargo::var);
        let survey = Survey::of(&machine);
        #[cfg(feature = "download")]
        let survey = download::complete(&machine, survey, download::pip)?;
        let sdk = survey.choose()?;
        cargo::watch(&sdk.nvshmem.host_library());
        cargo::watch(sdk.toolkit.nvcc());
        Ok(sdk)
    }

    /// Looks in every place, and reports what each holds. Prints and fetches nothing.
    pub fn survey() -> Survey {
        Survey::of(&Machine::current(|name| std::env::var_os(name)))
    }

    /// NVSHMEM's headers and libraries.
    pub fn nvshmem(&self) -> &Nvshmem {
        &self.nvshmem
    }

    /// nvcc, with its headers and libraries.
    pub fn toolkit(&self) -> &Toolkit {
        &self.toolkit
    }
}
