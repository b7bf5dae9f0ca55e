//! Launches of kernels whose signatures the compiler does not know.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use cudarc::driver::{DeviceRepr, LaunchArgs, LaunchConfig, PushKernelArg};

use super::argument::Argument;
use super::blocks::Blocks;
use super::module::Kernel;
use crate::error::Result;
use crate::ops::Queue;
use crate::runtime::lent::{self, Lent};

/// A kernel and its arguments, from [`Queue::launch`].
#[derive(Debug)]
#[must_use = "nothing is launched until `enqueue` or `collective` is called"]
pub struct Launch<'a> {
    queue: &'a Queue,
    kernel: &'a Kernel,
    arguments: LaunchArgs<'a>,
    given: Vec<Argument>,
    /// They are only ever counted and dropped.
    handles: AssertUnwindSafe<Vec<Lent>>,
}

impl Queue {
    /// Begins a launch of `kernel` on this queue's stream. For a module that the build script makes,
    /// [`kernels!`](crate::kernels) has the compiler check the arguments instead.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(1).emulate_without_gpu(true).run(|pe| {
    /// # #[cfg(feature = "nvrtc")] {
    /// # let text = "#include <nvshmem_rs.cuh>\n__global__ void fill(nvshmem_rs::Span<int> cells, int value) { if (threadIdx.x < 3) cells[threadIdx.x] = value; }";
    /// # let module = nvshmem::Module::compile(pe, &nvshmem::CudaSource::new(text))?;
    /// // __global__ void fill(Span<int> cells, int value)
    /// let (q, fill, cells) = (pe.on(pe.stream())?, module.kernel("fill")?, pe.zeros::<i32>(3)?);
    /// let blocks = nvshmem::Blocks::covering(cells.len(), 256);
    /// // SAFETY: those are the kernel's types, and it stays within the span.
    /// unsafe { q.launch(&fill).arg(&cells).arg(&100).enqueue(blocks) }?;
    /// assert_eq!(q.to_vec(&cells)?, [100; 3]);
    /// # }
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn launch<'a>(&'a self, kernel: &'a Kernel) -> Launch<'a> {
        let arguments = self.stream().launch_builder(kernel.function());
        Launch { queue: self, kernel, arguments, given: Vec::new(), handles: Default::default() }
    }
}

impl<'a> Launch<'a> {
    /// Adds an argument: a reference to a buffer, a view, signals, a team or a PE, or anything else
    /// that cudarc passes to a kernel.
    ///
    /// The launch checks its size. A type of your own may stand for several parameters, so it ends
    /// those checks: give it to [`value`](Self::value) instead.
    pub fn arg<T>(mut self, argument: T) -> Self
    where
        LaunchArgs<'a>: PushKernelArg<T>,
    {
        let handles = lent::during(|| _ = self.arguments.arg(argument));
        self.given.push(Argument::by_name::<T>(!handles.is_empty()));
        self.handles.extend(handles);
        self
    }

    /// Adds an argument that is passed by value, such as a struct. The launch checks its size.
    pub fn value<T: DeviceRepr>(mut self, value: &'a T) -> Self {
        self.arguments.arg(value);
        self.given.push(Argument::value::<T>());
        self
    }

    /// Queues the kernel. A graph that captures it keeps the kernel loaded, and this crate's buffers,
    /// signals and teams among its arguments alive.
    ///
    /// # Safety
    /// The arguments have the types of the kernel's parameters, and the kernel is sound with them and
    /// with these blocks. Under capture, the caller keeps any other memory alive for as long as the
    /// graph.
    ///
    /// # Errors
    /// [`Error::InvalidLaunch`](crate::Error::InvalidLaunch) for a wrong number of arguments, one of
    /// the wrong size, or a shape that the kernel cannot have;
    /// [`Error::GridTooLarge`](crate::Error::GridTooLarge), with the size that fits.
    #[track_caller]
    pub unsafe fn enqueue(mut self, blocks: Blocks) -> Result<()> {
        let call = self.queue.call("launch")?;
        self.kernel.check_arguments(&self.given)?;
        for Lent { job, handle } in self.handles.0 {
            call.runtime.check_job(call.name, job)?;
            call.capture.iter().for_each(|pins| pins.add(&Arc::new(handle.clone())));
        }
        self.kernel.start(&call, blocks, |config| {
            // SAFETY: the caller vouches for the kernel, and its module is registered.
            unsafe {
                match blocks.collective {
                    true => self.arguments.launch_cooperative(config)?,
                    false => self.arguments.launch(config)?,
                }
            };
            Ok(())
        })
    }

    /// Queues the kernel with [all its blocks resident at once](Blocks::collective), as it needs if
    /// it waits or calls a collective.
    ///
    /// # Safety
    /// The arguments have the types of the kernel's parameters, and the kernel is sound with them and
    /// with this grid. Under capture, the caller keeps any other memory alive for as long as the graph.
    ///
    /// # Errors
    /// Those of [`enqueue`](Self::enqueue).
    #[doc(alias = "nvshmemx_collective_launch")]
    #[track_caller]
    pub unsafe fn collective(self, config: LaunchConfig) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.enqueue(Blocks::from(config).collective()) }
    }
}
