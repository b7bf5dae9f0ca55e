//! The blocks of the manual that cannot be doctests.

use nvshmem::CudaSource;

const KERNELS: &str = include_str!("../../docs/kernels.md");
const PORTING: &str = include_str!("../../docs/porting.md");
const PYTHON: &str = include_str!("../../docs/python.md");

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    let found: Vec<_> = fenced.filter_map(|block| block.strip_prefix(language)).collect();
    assert!(!found.is_empty(), "the page has no {language} block");
    found
}

#[test]
fn the_cuda_compiles() {
    for block in blocks(KERNELS, "cuda") {
        CudaSource::new(block).compile(90).unwrap();
    }
}

#[test]
fn each_excerpt_is_from_an_example_in_order() {
    let kernels = concat!(
        include_str!("../../examples/rust_ring/kernel/src/lib.rs"),
        include_str!("../../nvshmem-device/doc/cells.rs")
    );
    for (page, language, example) in [
        (KERNELS, "rust,ignore", kernels),
        (PORTING, "rust,ignore", include_str!("../../examples/port_mpi/main.rs")),
        (PORTING, "cpp", include_str!("../../examples/port_mpi/original.cpp")),
        (PYTHON, "rust,ignore", include_str!("../../examples/pytorch/src/group.rs")),
    ] {
        for block in blocks(page, language) {
            let mut rest = example.lines().map(str::trim);
            let code = block
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with("//"));
            for line in code {
                assert!(rest.any(|theirs| theirs == line), "the example lacks `{line}`");
            }
        }
    }
}
