//! Start-up from an MPI communicator.

use mpi::collective::{CommunicatorCollectives, Root, SystemOperation};
use mpi::raw::AsRaw;
use mpi::topology::{CartesianCommunicator, Communicator as _, SimpleCommunicator};

use super::bootstrap::Bootstrap;
use super::process;
use super::start::{Context, init, start};
use super::unique_id::UniqueId;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::pe::Pe;
use crate::token::Token;

mod sealed {
    pub trait Sealed {
        type Inner: mpi::topology::Communicator;

        fn inner(&self, _: super::Token) -> &Self::Inner;
    }
}

/// An rsmpi communicator whose processes can form a job.
pub trait Communicator: sealed::Sealed {}

macro_rules! communicators {
    ($($type:ty),*) => {$(
        impl Communicator for $type {}
        impl sealed::Sealed for $type {
            type Inner = Self;

            fn inner(&self, _: Token) -> &Self {
                self
            }
        }
    )*};
}

communicators!(SimpleCommunicator, CartesianCommunicator);

/// Starts a job whose PEs are the processes of `communicator`, numbered by their ranks.
///
/// **Collective** over the communicator. It only broadcasts a [`UniqueId`], so it works with any
/// MPI, and the job does not use the communicator afterwards.
///
/// # Errors
/// [`Error::StartUp`], [`Error::NoDriver`], [`Error::InvalidOption`], [`Error::Mismatch`].
pub fn init_mpi(
    context: &impl Context,
    communicator: &impl Communicator,
    config: &Config,
) -> Result<Pe> {
    let communicator = communicator.inner(Token);
    let (rank, size) = (communicator.rank() as usize, communicator.size() as usize);
    agree_to_start(communicator)?;
    let made = (rank == 0).then(|| UniqueId::new(config));
    // A failure is broadcast too, as zeros, so that nobody is left waiting.
    let mut bytes = made.iter().flatten().next().map_or([0; 128], |id| *id.as_bytes());
    communicator.process_at_rank(0).broadcast_into(&mut bytes[..]);
    let failed =
        |_| Error::StartUp { reason: "rank 0 could not make a unique id, and says why".into() };
    let id = made.unwrap_or_else(|| UniqueId::from_bytes(&bytes).map_err(failed))?;
    init(context, rank, size, &id, config)
}

/// Starts a job through the library's own MPI plug-in. Prefer [`init_mpi`].
///
/// **Collective** over the communicator.
///
/// # Safety
/// - The plug-in was built for the MPI that this program links. NVIDIA's need Open MPI's ABI.
/// - The communicator and MPI itself outlive the job, and no other thread calls MPI during a
///   collective call of this crate unless MPI allows that.
/// - The process starts no job over other processes later: the plug-in lasts until it exits.
///
/// # Errors
/// [`Error::StartUp`], [`Error::NoDriver`], [`Error::InvalidOption`], [`Error::Mismatch`].
#[doc(alias("NVSHMEMX_INIT_WITH_MPI_COMM", "nvshmemx_set_attr_mpi_comm_args"))]
pub unsafe fn init_mpi_native(
    context: &impl Context,
    communicator: &impl Communicator,
    config: &Config,
) -> Result<Pe> {
    let communicator = communicator.inner(Token);
    let (rank, size) = (communicator.rank() as usize, communicator.size() as usize);
    agree_to_start(communicator)?;
    let mut raw = communicator.as_raw();
    start(context, rank, size, Bootstrap::Mpi((&raw mut raw).cast()), config)
}

/// Fails on every rank if one cannot start a job, for which the others would wait for ever.
fn agree_to_start(communicator: &impl mpi::topology::Communicator) -> Result<()> {
    let (here, mut refuser) = (process::check(), -1);
    let mine = if here.is_ok() { -1 } else { communicator.rank() };
    communicator.all_reduce_into(&mine, &mut refuser, SystemOperation::max());
    here?;
    if refuser < 0 {
        return Ok(());
    }
    Err(Error::StartUp { reason: format!("rank {refuser} cannot start another job, and says why") })
}
