//! NVIDIA's compiler and assembler. They are slow, so what they make is kept between runs.
//!
//! A test that comes here has `needs_cargo` in its name, which keeps it out of a bundle's run.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use nvshmem_build::Sdk;

static SDK: LazyLock<Sdk> = LazyLock::new(|| Sdk::find().unwrap_or_else(|error| panic!("{error}")));

/// Runs a tool on a file, unless it has been run on that content, and gives the path of its output.
fn run(tool: &str, flags: &str, input: &Path) -> PathBuf {
    let tool = SDK.toolkit().nvcc().with_file_name(tool);
    let mut key = DefaultHasher::new();
    (&tool, flags, fs::read(input).unwrap()).hash(&mut key);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let output = folder.join(format!("ptx-{:016x}", key.finish()));
    if !output.exists() {
        let partial = tempfile::NamedTempFile::new_in(folder).unwrap().into_temp_path();
        let mut command = Command::new(tool);
        command.args(flags.split_whitespace()).arg(input).arg("-o").arg(&partial);
        let result = command.output().unwrap();
        assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
        partial.persist(&output).unwrap();
    }
    output
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/ptx/cuda").join(name)
}

/// The PTX of a file in `cuda/`.
pub fn compile(name: &str, flags: &str) -> String {
    fs::read_to_string(run("nvcc", &format!("-std=c++17 -ptx {flags}"), &source(name))).unwrap()
}

/// Requires that a text is PTX.
pub fn assemble(text: &str) {
    let file = tempfile::Builder::new().suffix(".ptx").tempfile().unwrap();
    fs::write(&file, text).unwrap();
    run("ptxas", "-arch=sm_90 -O0", file.path());
}
