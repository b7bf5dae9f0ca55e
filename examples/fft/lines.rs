//! Transforms a PE's box along one axis.

use cudarc::cufft::sys::cufftType::CUFFT_C2C;
use cudarc::cufft::{CudaFft, FftDirection, result};
use nvshmem::{Blocks, Outcome, Pe, Queue, View};

/// A real and an imaginary part.
pub type Complex = [f32; 2];

nvshmem::kernels!(struct Kernels = "dft");

/// What transforms the lines.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Method {
    /// cuFFT
    Cufft,
    /// A slow kernel, which the emulator can run
    Definition,
}

impl Method {
    /// Collective over all PEs. It transforms a dense array of this `shape` in place.
    pub fn transform(
        self,
        pe: &Pe,
        q: &Queue,
        data: View<'_, Complex>,
        shape: [usize; 3],
        axis: usize,
    ) -> Outcome {
        let (len, stride) = (shape[axis], shape[axis + 1..].iter().product());
        match self {
            Self::Cufft if data.is_empty() => Ok(()),
            Self::Cufft => by_cufft(q, data, len, stride),
            Self::Definition => by_definition(pe, q, data.cast()?, len, stride),
        }
    }
}

fn by_cufft(q: &Queue, data: View<'_, Complex>, len: usize, stride: usize) -> Outcome {
    // A plan takes lines that are evenly spaced: all of them, or those of one plane.
    let (lines, distance) = if stride == 1 { (data.len() / len, len) } else { (stride, 1) };
    let ([n, stride, distance, batch], stream) =
        ([len, stride, distance, lines].map(i32::try_from), q.stream());
    let (n, stride, distance) = ([n?], stride?, distance?);
    let plan = CudaFft::plan_many(
        &n,
        Some(&n),
        stride,
        distance,
        Some(&n),
        stride,
        distance,
        CUFFT_C2C,
        batch?,
        stream.clone(),
    )?;
    for start in (0..data.len()).step_by(lines * len) {
        let lines = data.slice(start..start + lines * len)?.as_raw().cast();
        // SAFETY: the plan covers just these elements, which outlive the wait below.
        unsafe { result::exec_c2c(plan.handle(), lines, lines, FftDirection::Forward as i32) }?;
    }
    Ok(q.wait()?)
}

fn by_definition(pe: &Pe, q: &Queue, data: View<'_, f32>, len: usize, stride: usize) -> Outcome {
    let (kernels, result) = (Kernels::load(pe)?, pe.zeros_max(data.len())?);
    let (blocks, result) = (Blocks::covering(data.len().max(1), 128), result.slice(..data.len())?);
    // SAFETY: both operands are whole lines of that length and stride.
    unsafe {
        kernels.dft(q, blocks, result, data, (data.len() / 2) as _, len.try_into()?, stride as _)
    }?;
    Ok(q.put(data.at(pe.id()), result)?)
}
