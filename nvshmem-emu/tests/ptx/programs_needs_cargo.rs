//! The CUDA programs in `cuda/`, which assert their own results.
//!
//! The line before each kernel gives its launch, as `// <<<grid, block, shared bytes>>>` with
//! shapes such as `4x2`. Kernels run in the order in which they are written, as cooperative
//! launches. The bytes of their arguments count up from 0.

use std::fs;

use crate::machine::Machine;
use crate::ptx::{Launch, Program};
use crate::toolkit;

const USUAL: &str = "-arch=sm_80 -rdc=true -lineinfo";
const DEBUG: &str = "-arch=sm_80 -rdc=true -G";
const WHOLE: &str = "-arch=sm_90";

fn shape(text: &str) -> [u32; 3] {
    let mut sizes = text.split('x').map(|size| size.parse().unwrap());
    [(); 3].map(|()| sizes.next().unwrap_or(1))
}

/// Runs every kernel of a file with some seeds, and gives what they print with the last.
fn run(file: &str, flags: &str, seeds: u64) -> String {
    let (source, text) =
        (fs::read_to_string(toolkit::source(file)).unwrap(), toolkit::compile(file, flags));
    let mut printed = String::new();
    for seed in 0..seeds {
        let mut machine = Machine::new();
        let launch = machine.install(Program::link(&[(file, &text)]).unwrap());
        let (kernels, launches) = (launch.program.kernels(), source.split("// <<<").skip(1));
        assert_eq!(launches.clone().count(), source.matches("__global__").count());
        for rest in launches {
            let (sizes, rest) = rest.split_once(">>>").unwrap();
            let name = rest.split_once("void ").unwrap().1.split_once('(').unwrap().0;
            let kernel = kernels.iter().position(|kernel| kernel.name == name).unwrap();
            let sizes: Vec<_> = sizes.split(", ").map(shape).collect();
            let (grid, block, dynamic_shared) =
                (sizes[0], sizes[1], sizes.get(2).map_or(0, |size| size[0]));
            let arguments = (0..).take(kernels[kernel].argument_bytes).collect();
            let launch =
                Launch { kernel, grid, block, dynamic_shared, arguments, seed, ..launch.clone() };
            machine.finish(launch).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        }
        printed = machine.printed;
    }
    printed
}

const PRINTED: &str = "\
-5 7 4294967291 -9000000000 ff 0XFF 17 44 x|   42|42   |00042|+42|  007|
3.141593 3.14 1.000000e+10 0.0001 1E-05 0x1.8p+0 inf|  2.50|
word|  wo|word  |100%|(nil) 0x10
no arguments
";

#[test]
fn the_language_works() {
    assert_eq!(run("language.cu", USUAL, 1), PRINTED);
}

#[test]
fn the_language_works_in_a_debug_build() {
    assert_eq!(run("language.cu", DEBUG, 1), PRINTED);
}

#[test]
fn threads_cooperate() {
    run("threads.cu", USUAL, 3);
}

#[test]
fn threads_cooperate_in_a_debug_build_for_a_later_gpu() {
    run("threads.cu", "-arch=sm_90 -G", 1);
}

#[test]
fn the_maths_library_is_accurate() {
    run("maths.cu", USUAL, 1);
}

#[test]
fn fast_maths_is_nearly_accurate() {
    run("maths.cu", &format!("{WHOLE} --use_fast_math -DTOLERANCE=1e-4"), 1);
}

#[test]
fn cub_works() {
    run("cub.cu", USUAL, 2);
}

#[test]
fn groups_and_the_standard_library_work() {
    run("groups.cu", USUAL, 2);
}

#[test]
fn groups_and_the_standard_library_work_for_a_later_gpu() {
    run("groups.cu", WHOLE, 1);
}
