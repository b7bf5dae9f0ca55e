//! Every device operation, from each kind of module.

use nvshmem::{CudaSource, Module, Outcome, Pe, include_module};

use crate::rig::{Rig, grid, run};
use crate::{channels, collectives, elements, transfers};

fn all(pe: &Pe, module: Module) -> Outcome {
    let rig = Rig::new(pe, module)?;
    transfers::check(&rig)?;
    elements::check(&rig)?;
    channels::check(&rig)?;
    collectives::check(&rig)
}

fn fault(pe: &Pe, image: &[u8], which: i32) -> Outcome {
    let rig = Rig::new(pe, Module::load(pe, image)?)?;
    let data = pe.zeros::<i32>(4)?;
    run!(rig, "fault", grid(1, 1), which, data);
    Ok(rig.q.wait()?)
}

/// Tests that kernel `fault` traps with each message.
macro_rules! faults {
    ($module:literal: $($name:ident = $which:literal, $message:literal;)*) => {$(
        #[nvshmem::test(pes = 1, should_fail = $message)]
        fn $name(pe: &Pe) -> Outcome {
            fault(pe, include_module!($module), $which)
        }
    )*};
}

mod cuda {
    use super::*;

    #[nvshmem::test(pes = [1, 4])]
    fn built_by_the_build_script(pe: &Pe) -> Outcome {
        all(pe, Module::load(pe, include_module!("test_cuda"))?)
    }

    /// Also the build without checks, and the collectives' paths for network peers.
    #[nvshmem::test(pes = 3)]
    fn compiled_at_run_time(pe: &Pe) -> Outcome {
        let source = CudaSource::new(include_str!("kernels/operations.cu"));
        all(pe, Module::compile(pe, &source.define("NVSHMEM_RS_WITHOUT_PEER_POINTERS", None))?)
    }

    faults! { "test_cuda":
        a_bad_index_traps = 0, "index 4 is out of bounds for 4 elements";
        a_bad_pe_traps = 1, "there is no PE 5 in a job of 1";
        a_bad_length_traps = 2, "an operand has 2 elements where 1 are needed";
    }
}

#[cfg(feature = "rust-kernels")]
mod rust {
    use super::*;

    #[nvshmem::test(pes = [1, 4])]
    fn built_by_the_build_script(pe: &Pe) -> Outcome {
        all(pe, Module::load(pe, include_module!("test_rust"))?)
    }

    faults! { "test_rust":
        a_bad_index_traps = 0, "index 4 is out of bounds for 4 elements";
        a_bad_pe_traps = 1, "there is no PE 5 in a job of 1";
        a_bad_length_traps = 2, "an operand has 2 elements where 1 are needed";
        a_panic_traps = 3, "the kernel gave up";
    }
}
