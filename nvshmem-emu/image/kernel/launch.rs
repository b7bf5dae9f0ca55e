//! The driver's launches.

use std::ffi::{c_int, c_uint};
use std::slice;
use std::sync::Arc;

use super::residency::Footprint;
use super::run::Plan;
use super::shape::Kernel;
use crate::caller::Caller;
use crate::driver::device::MULTIPROCESSORS;
use crate::driver::{Error, Handle, Status, stream, valid};
use crate::library::device::Function;
use crate::{ptx, settings};

/// A launch's shape and stream, as `CUlaunchConfig` begins.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Config {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
}

/// Null, or a pointer to each argument.
#[repr(transparent)]
pub struct Arguments(*const *const u8);

/// Null, or pairs of a key and a value, which may give the arguments as one buffer.
#[repr(transparent)]
pub struct Extra(*const [usize; 2]);

impl Extra {
    pub const NONE: Self = Self(std::ptr::null());
}

fn gather(kernel: &ptx::Kernel, arguments: Arguments, extra: Extra) -> Status<Vec<u8>> {
    let mut bytes = vec![0; kernel.argument_bytes];
    let mut copy = |offset: usize, from: *const u8, len| {
        valid(!from.is_null())?;
        // SAFETY: whoever launches a kernel promises arguments of its parameters' sizes.
        bytes[offset..][..len].copy_from_slice(unsafe { slice::from_raw_parts(from, len) });
        Ok(())
    };
    if !arguments.0.is_null() {
        for (index, parameter) in kernel.parameters.iter().enumerate() {
            // SAFETY: as above.
            copy(parameter.offset, unsafe { *arguments.0.add(index) }, parameter.size)?;
        }
    } else if kernel.argument_bytes > 0 {
        const BUFFER: usize = 1;
        valid(!extra.0.is_null())?;
        // SAFETY: the caller promises a list that ends in a key of 0, and a value after any other.
        let buffer = unsafe {
            let pairs =
                (0..).map(|index| extra.0.add(index)).take_while(|pair| *pair.cast::<usize>() != 0);
            pairs.map(|pair| *pair).find(|[key, _]| *key == BUFFER)
        };
        copy(0, buffer.map_or(0, |[_, value]| value) as _, kernel.argument_bytes)?;
    }
    Ok(bytes)
}

/// The library's function for each of the program's imports that the kernel can reach.
fn resolve(kernel: &Kernel) -> Status<Vec<Option<Function>>> {
    let (program, name) = (&kernel.module.program, &kernel.head().name);
    let lacks = |what: &str| {
        let remedy = if what.contains("nvshmemi_") {
            ". Compile with -DNVSHMEM_HOSTLIB_ONLY -DNVSHMEM_DEVICE_DECLARATIONS_ONLY, as nvshmem-build does"
        } else if what.starts_with("_ZN8nvshmemx") && what.contains("tile_") {
            ". NVSHMEM's tile operations are not emulated: they need a GPU"
        } else {
            ", which is not emulated or is in an archive whose source was not named"
        };
        Error::unsupported(format_args!("cannot launch {name}: no PTX defines `{what}`{remedy}"))
    };
    if let Some(&variable) = kernel.needs.undefined.first() {
        return Err(lacks(&program.variables()[variable].name));
    }
    let mut functions = vec![None; program.imports().len()];
    for &index in &kernel.needs.imports {
        let import = &program.imports()[index].name;
        functions[index] = Some(Function::named(import).ok_or_else(|| lacks(import))?);
    }
    Ok(functions)
}

pub fn launch(
    function: Handle,
    config: Config,
    (arguments, extra): (Arguments, Extra),
    cooperative: bool,
) -> Status {
    let Config { grid, block, shared_bytes, stream } = config;
    let (kernel, stream) = (Kernel::find(function)?, stream::find(stream)?);
    if kernel.module.context != stream.context() {
        return Err(Error::INVALID_HANDLE);
    }
    let threads = block.into_iter().fold(1, u32::saturating_mul);
    let each = kernel.blocks_each(threads, shared_bytes as usize) as u32;
    let within =
        |sizes: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&sizes[i]));
    valid(each > 0 && block[2] <= 64 && within(grid, [i32::MAX as u32, 65_535, 65_535]))?;
    let blocks: u64 = grid.into_iter().map(u64::from).product();
    if cooperative && blocks > u64::from(each) * MULTIPROCESSORS as u64 {
        return Err(Error::COOPERATIVE_LAUNCH_TOO_LARGE);
    }

    let launch = ptx::Launch {
        program: Arc::clone(&kernel.module.program),
        kernel: kernel.index,
        grid,
        block,
        dynamic_shared: shared_bytes,
        arguments: gather(kernel.head(), arguments, extra)?,
        variables: Arc::clone(&kernel.module.addresses),
        workspace: 0,
        multiprocessors: MULTIPROCESSORS as u32,
        seed: settings::seed(),
    };
    ptx::Grid::new(launch.clone()).map_err(|problem| Error::NOT_SUPPORTED.because(problem))?;
    let plan = Arc::new(Plan {
        launch,
        functions: resolve(&kernel)?,
        module: kernel.module,
        footprint: Footprint::of_one_in(each),
        cooperative,
        caller: Caller::current(),
    });
    stream.submit(move || plan.run())
}

macro_rules! launches {
    ($($name:ident($($extra:ident)?), $cooperative:literal;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            function: Handle,
            gx: c_uint,
            gy: c_uint,
            gz: c_uint,
            bx: c_uint,
            by: c_uint,
            bz: c_uint,
            shared_bytes: c_uint,
            stream: Handle,
            arguments: Arguments,
            $($extra: Extra,)?
        ) -> Status {
            let config = Config { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, stream };
            let extra = [$($extra,)? Extra::NONE].into_iter().next().expect("it is not empty");
            launch(function, config, (arguments, extra), $cooperative)
        }
    )*};
}

launches! {
    cuLaunchKernel(extra), false;
    cuLaunchCooperativeKernel(), true;
}

/// `CUlaunchAttribute`.
#[repr(C, align(8))]
struct Attribute {
    id: c_uint,
    padding: c_uint,
    value: [c_int; 16],
}

/// `CUlaunchConfig`, and the runtime's `cudaLaunchConfig_t`.
#[repr(C)]
pub struct FullConfig {
    config: Config,
    attributes: *const Attribute,
    count: c_uint,
}

/// Other attributes are hints, or allow an overlap that need not happen.
#[unsafe(no_mangle)]
pub extern "C" fn cuLaunchKernelEx(
    full: Option<&FullConfig>,
    function: Handle,
    arguments: Arguments,
    extra: Extra,
) -> Status {
    const COOPERATIVE: c_uint = 2;
    const CLUSTER: c_uint = 4;
    let (full, mut cooperative) = (full.ok_or(Error::INVALID_VALUE)?, false);
    for index in 0..full.count as usize {
        // SAFETY: the caller promises so many.
        match unsafe { &*full.attributes.add(index) } {
            Attribute { id: COOPERATIVE, value, .. } => cooperative = value[0] != 0,
            Attribute { id: CLUSTER, value, .. } if value[..3] != [1; 3] => {
                return Err(Error::unsupported(format_args!(
                    "clusters of blocks are not emulated"
                )));
            }
            _ => {}
        }
    }
    launch(function, full.config, (arguments, extra), cooperative)
}
