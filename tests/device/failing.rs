//! What the emulator says of a kernel that goes wrong.

use nvshmem::{CudaSource, Module, Outcome, Pe, include_module};

use crate::rig::{Rig, grid, run};

fn launch(pe: &Pe, module: Module, kernel: &str) -> Outcome {
    let (rig, data) = (Rig::new(pe, module)?, pe.zeros::<i32>(128)?);
    run!(rig, kernel, grid(2, 64), data);
    Ok(rig.q.wait()?)
}

/// Tests that each kernel of `failing.cu` fails its job with the message.
macro_rules! reports {
    ($($name:ident = $kernel:literal, $message:literal;)*) => {$(
        #[nvshmem::test(pes = 1, emulated, should_fail = $message)]
        fn $name(pe: &Pe) -> Outcome {
            launch(pe, Module::load(pe, include_module!("test_cuda"))?, $kernel)
        }
    )*};
}

reports! {
    an_overrun_names_the_kernel_and_the_thread = "overrun",
        "overrun, block [1, 0, 0], thread [35, 0, 0]: a write of 4 bytes";
    an_overrun_names_the_buffer = "overrun", "past the end of the symmetric buffer of 512 bytes";
    an_overrun_names_its_line = "overrun", "failing.cu:10\n";
    an_overrun_names_the_line_of_the_call = "overrun", "failing.cu:13\n";
    a_misaligned_access_names_the_buffer = "misaligned",
        "is misaligned for 4 bytes: it is at offset 6 of the symmetric buffer of 512 bytes";
    an_assertion_is_quoted = "asserting",
        "failing.cu:20: void asserting(int *): assertion `!is_culprit()` failed";
    printf_is_seen_before_a_trap = "trapping", "thread 35 has 0.25\n";
    a_trap_names_the_thread = "trapping", "thread [35, 0, 0]: the kernel trapped";
    a_bad_call_names_the_thread = "no_such_pe",
        "there is no PE 7 in a job of 1\n    in no_such_pe, block [1, 0, 0], thread [35, 0, 0]";
    a_bad_call_names_its_line = "no_such_pe", "failing.cu:27\n";
    a_call_of_a_block_needs_all_of_it = "part_of_a_block", "needs all 64 of the block";
    an_instruction_is_refused_at_launch = "tensor_core", "cannot launch tensor_core: `mma.sync";
    a_refused_instruction_has_its_line = "tensor_core", "failing.cu:35\n";
}

#[nvshmem::test(pes = 1, emulated, should_fail = "tile operations are not emulated")]
fn a_tile_operation_compiles_and_is_refused_at_launch(pe: &Pe) -> Outcome {
    let source = "#include <nvshmem.h>
        #include <nvshmemx.h>
        extern \"C\" __global__ void tile(int*) {
            nvshmemx::tile_collective_wait_block<(nvshmemx::tile_coll_algo_t)1>(0, 0);
        }";
    launch(pe, Module::compile(pe, &CudaSource::new(source))?, "tile")
}
