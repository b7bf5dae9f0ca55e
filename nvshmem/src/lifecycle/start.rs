//! Starts the C library.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUdevice_attribute;
use nvshmem_sys as sys;

use super::bootstrap::Bootstrap;
use super::unique_id::UniqueId;
use super::{diagnosis, exit, process};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::kernel::version;
use crate::machine::TeamSlots;
use crate::pe::Pe;
use crate::runtime::settings::Settings;
use crate::runtime::{Watch, driver, library_lock, library_version, watchdog};
use crate::token::Token;

mod sealed {
    pub trait Sealed {
        fn cudarc(&self, _: super::Token) -> &std::sync::Arc<cudarc::driver::CudaContext>;
    }
}

/// A CUDA context that a PE can run in: cudarc's `Arc<CudaContext>`.
pub trait Context: sealed::Sealed {}

impl Context for Arc<CudaContext> {}
impl sealed::Sealed for Arc<CudaContext> {
    fn cudarc(&self, _: Token) -> &Arc<CudaContext> {
        self
    }
}

/// Starts this process's PE as number `rank` of `size`, for an application that launches its
/// processes itself. End it with [`Pe::finalize`] or [`Pe::abandon`].
///
/// **Collective** over all PEs, which must give the same `size`, `id` and `config`. It waits for all
/// work in `context`.
///
/// # Errors
/// [`Error::StartUp`], [`Error::NoDriver`], [`Error::InvalidOption`], and [`Error::Mismatch`] if the
/// PEs' configurations differ.
#[doc(alias("nvshmem_init", "nvshmem_init_thread", "nvshmemx_init_attr"))]
#[doc(alias("nvshmemx_hostlib_init_attr", "nvshmemx_set_attr_uniqueid_args"))]
pub fn init(
    context: &impl Context,
    rank: usize,
    size: usize,
    id: &UniqueId,
    config: &Config,
) -> Result<Pe> {
    start(context, rank, size, Bootstrap::UniqueId(id), config)
}

pub(crate) fn start(
    context: &impl Context,
    rank: usize,
    size: usize,
    bootstrap: Bootstrap<'_>,
    config: &Config,
) -> Result<Pe> {
    let context = context.cudarc(Token);
    if rank >= size || size > i32::MAX as usize {
        let reason = format!("there is no rank {rank} among {size} PEs. Ranks count from 0");
        return Err(Error::StartUp { reason });
    }
    let attached = matches!(bootstrap, Bootstrap::Attach);
    let settings = Settings { attached, ..Settings::new(config, library_version())? };
    version::admit(version::BUILT, &settings)?;
    driver::load()?;
    context.bind_to_thread()?;
    check_team_limit(context, size, &settings)?;

    let library = library_lock("init")?;
    process::claim()?;
    check_library(attached.then_some((rank, size)))
        .and_then(|()| watchdog::configure(rank, &settings))
        .and_then(|()| diagnosis::check_emulated_heaps(if attached { 0 } else { size }))
        .and_then(|()| diagnosis::before_start(bootstrap, config))
        .and_then(|()| process::publish_options(&settings))
        .inspect_err(|_| process::release(None))?;

    let watch = Watch::on(
        "init",
        "the other PEs to start. Before 3.9 the library also hangs here if only some share a GPU",
    );
    exit::before_start();
    // SAFETY: the lock is held, the context is current, and the rank is in range.
    let started = unsafe { start_library(rank as i32, size as i32, bootstrap) };
    drop((watch, library));
    started
        .and_then(|()| check_library(Some((rank, size))))
        .map_err(|error| diagnosis::explain(error, bootstrap, config))
        .and_then(|()| super::assemble::assemble(context, settings))
        .inspect_err(|_| process::release(Some(process::Refusal::Failed)))
}

/// With multicast, the library exits during start-up if its own teams do not fit.
fn check_team_limit(context: &CudaContext, size: usize, settings: &Settings) -> Result<()> {
    let TeamSlots { limit, reserved, .. } =
        TeamSlots::of(library_version(), true, settings.max_teams);
    let multicast = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED;
    let may_have_it = size > 1 && settings.allows_multicast && !settings.attached;
    if limit < reserved && may_have_it && context.attribute(multicast)? != 0 {
        return Err(Error::InvalidOption {
            name: "NVSHMEM_MAX_TEAMS".into(),
            value: settings.max_teams.unwrap_or(limit).to_string(),
            remedy: "with NVLink multicast the library itself takes up to 114. Give more, or set \
                     NVSHMEM_DISABLE_NVLS=1",
        });
    }
    Ok(())
}

/// # Safety
/// The caller holds the library's lock, and the PE's context is current.
unsafe fn start_library(rank: i32, size: i32, bootstrap: Bootstrap<'_>) -> Result<()> {
    let mut attributes = sys::NVSHMEMX_INIT_ATTR_INITIALIZER;
    // SAFETY: the attributes are initialised, and what they point to outlives the call that reads it.
    let status = unsafe {
        match bootstrap {
            Bootstrap::UniqueId(id) => {
                let id = id.as_raw();
                sys::nvshmemx_set_attr_uniqueid_args(rank, size, &id, &mut attributes);
                sys::nvshmemx_hostlib_init_attr(
                    sys::NVSHMEMX_INIT_WITH_UNIQUEID as _,
                    &mut attributes,
                )
            }
            #[cfg(feature = "mpi")]
            Bootstrap::Mpi(communicator) => {
                attributes.mpi_comm = communicator;
                sys::nvshmemx_hostlib_init_attr(
                    sys::NVSHMEMX_INIT_WITH_MPI_COMM as _,
                    &mut attributes,
                )
            }
            // A running library only counts this, and stays up until both sides have finalized.
            Bootstrap::Launcher | Bootstrap::Attach => {
                sys::nvshmemx_hostlib_init_attr(0, std::ptr::null_mut())
            }
        }
    };
    if status == 0 {
        return Ok(());
    }
    let reason =
        format!("the library failed with status {status}. NVSHMEM_DEBUG=INFO makes it say why");
    Err(Error::StartUp { reason })
}

/// Checks that the library runs with this rank and size, or, given none, that it does not run.
fn check_library(expected: Option<(usize, usize)>) -> Result<()> {
    // SAFETY: these calls only read the library's state, and the last two follow its start.
    let found = unsafe {
        (sys::nvshmemx_init_status() >= sys::NVSHMEM_STATUS_IS_INITIALIZED as i32)
            .then(|| (sys::nvshmem_my_pe() as usize, sys::nvshmem_n_pes() as usize))
    };
    let reason = match (expected, found) {
        _ if expected == found => return Ok(()),
        (None, _) => "other code in this process has started it. Share it with `attach`".into(),
        // Some releases report success when the GPU could not be set up.
        (_, None) => {
            "the library is not running on a GPU. NVSHMEM_DEBUG=INFO makes it say why".into()
        }
        (Some((rank, size)), Some((its_rank, its_size))) => format!(
            "this process should be PE {rank} of {size}, but the library has it as PE {its_rank} \
             of {its_size}. Give both the same communicator; under a launcher, check that \
             NVSHMEM_BOOTSTRAP and NVSHMEM_BOOTSTRAP_PMI suit it"
        ),
    };
    Err(Error::StartUp { reason })
}
