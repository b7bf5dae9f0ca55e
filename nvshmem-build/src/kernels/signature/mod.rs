//! Reads kernels' signatures from PTX with debug information, for `nvshmem`'s `kernels!` macro and
//! for its messages.
//!
//! The result is lines of fields between tabs:
//!
//! | First field | The others |
//! |---|---|
//! | `kernel` | Symbol, name, method, then 1 if safe, 1 if always collective, and its threads or 0 |
//! | `parameter` | Name, type as declared, role, Rust type |
//! | `type` | For the parameter above: name, size, alignment or 0 |
//! | `error` | A line of the reason why there are no signatures |

mod dwarf;
mod ptx;
mod types;

use std::fmt::{Display, Write};

use cpp_demangle::{DemangleOptions, Symbol};

use dwarf::Tree;
use types::{Type, capitalised, words};

/// The architecture under which the text travels in a fatbin. No GPU has it.
pub const ARCH: u32 = 998;

/// To be included first. The compiler leaves parameters with this attribute out of its debug
/// information.
pub const PRELUDE: &str = "#undef __grid_constant__\n#define __grid_constant__\n";

/// What `#[nvshmem_device::kernel]` puts before a kernel's name, to name a variable that describes it.
const MARKER: &str = "__nvshmem_rs_kernel_";

/// How the names of the shims begin that only a collective launch may call.
const COLLECTIVES: [&str; 3] =
    ["nvshmem_rs_device_barrier_", "nvshmem_rs_device_sync_", "nvshmem_rs_device_collective_"];

/// Libraries whose headers add kernels of their own to a module.
const LIBRARIES: [&str; 3] = ["cub::", "thrust::", "nvshmemi_"];

struct Kernel {
    symbol: String,
    name: String,
    method: String,
    /// Whether it is safe, whether it is always collective, and its threads.
    marker: [u32; 3],
    parameters: Vec<Parameter>,
}

struct Parameter {
    name: String,
    declared: String,
    role: &'static str,
    rust: Type,
}

/// The signatures of the kernels in `texts`.
pub fn describe(texts: &[impl AsRef<[u8]>]) -> String {
    let mut kernels = Vec::new();
    for text in texts {
        if let Err(error) = read(&String::from_utf8_lossy(text.as_ref()), &mut kernels) {
            return failure(format!("the compiler's debug information cannot be read: {error}"));
        }
    }
    kernels.sort_by(|a, b| a.symbol.cmp(&b.symbol));
    kernels.dedup_by(|a, b| a.symbol == b.symbol);
    tell_methods_apart(&mut kernels);
    tell_types_apart(&mut kernels);

    let mut text = String::new();
    for Kernel { symbol, name, method, marker, parameters } in &mut kernels {
        let [safe, collective, threads] = marker;
        _ = writeln!(text, "kernel\t{symbol}\t{name}\t{method}\t{safe}\t{collective}\t{threads}");
        for Parameter { name, declared, role, rust } in parameters {
            _ = writeln!(text, "parameter\t{name}\t{declared}\t{role}\t{}", rust.rust());
            if let Some(types::Named { name, size, align, .. }) = rust.named() {
                _ = writeln!(text, "type\t{name}\t{size}\t{}", align.unwrap_or(0));
            }
        }
    }
    text
}

/// What stands for signatures that could not be had.
pub(super) fn failure(reason: impl Display) -> String {
    reason.to_string().lines().flat_map(|line| ["error\t", line, "\n"]).collect()
}

/// Adds the kernels of which every parameter is described.
fn read(text: &str, kernels: &mut Vec<Kernel>) -> gimli::Result<()> {
    let tree = Tree::read(&ptx::sections(text))?;
    let functions = tree.functions();
    for entry in ptx::entries(text) {
        let name = readable(entry.symbol);
        let Some(function) = functions.get(entry.symbol) else { continue };
        let nodes: Vec<_> = tree.children(function, gimli::DW_TAG_formal_parameter).collect();
        if nodes.len() != entry.parameters.len() || LIBRARIES.iter().any(|it| name.starts_with(it))
        {
            continue;
        }
        let parameters = nodes.into_iter().zip(entry.parameters).map(|(node, (size, align))| {
            let (role, mut rust) = tree.classify(node);
            match &mut rust {
                // Only the PTX has the alignments that C++ asked for.
                Type::Named(named) if role == "value" => _ = named.align.get_or_insert(align),
                Type::Any if role == "value" => rust = Type::Known(format!("[u8; {size}]")),
                _ => {}
            }
            Parameter { name: node.name.clone(), declared: tree.declared(node), role, rust }
        });
        kernels.push(Kernel {
            symbol: entry.symbol.into(),
            method: words(&name).collect::<Vec<_>>().join("_"),
            marker: marker(text, entry.symbol),
            parameters: parameters.collect(),
            name,
        });
    }
    Ok(())
}

/// A safe kernel that can reach a collective is launched as one, whatever its author said.
fn marker(text: &str, symbol: &str) -> [u32; 3] {
    let words = ptx::words_of(text, &format!("{MARKER}{symbol}"));
    let [safe, collective, threads] = [0, 1, 2].map(|i| words.get(i).copied().unwrap_or(0));
    let is_collective = |name: &&str| COLLECTIVES.iter().any(|start| name.starts_with(start));
    let reaches_one = safe == 1 && ptx::reachable(text, symbol).iter().any(is_collective);
    [safe, collective | u32::from(reaches_one), threads]
}

/// Such as `app::step<float, 4>`.
fn readable(symbol: &str) -> String {
    // nvcc puts its file's name before the symbol of a `static` kernel.
    let start = symbol.starts_with("__nv_static_").then(|| symbol.find("__Z")).flatten();
    let mangled = &symbol[start.map_or(0, |start| start + 1)..];
    let options =
        DemangleOptions::new().no_params().no_return_type().hide_expression_literal_types();
    let parsed = mangled.starts_with("_Z").then(|| Symbol::new(mangled).ok()).flatten();
    let name = parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok());
    name.map_or(symbol.into(), |name| name.replace("(anonymous namespace)::", ""))
}

/// An overloaded kernel's method ends in the types of the parameters in which the overloads differ.
fn tell_methods_apart(kernels: &mut [Kernel]) {
    let longer = |kernel: &Kernel| {
        let overloads: Vec<_> = kernels.iter().filter(|it| it.method == kernel.method).collect();
        let differing = kernel.parameters.iter().enumerate().filter(|(index, own)| {
            let declared = |it: &&Kernel| Some(it.parameters.get(*index)?.declared.clone());
            overloads.iter().any(|it| declared(it).as_ref() != Some(&own.declared))
        });
        let suffix = differing.flat_map(|(_, parameter)| words(&parameter.declared));
        suffix.fold(kernel.method.clone(), |method, word| method + "_" + &word.to_lowercase())
    };
    let methods: Vec<_> = kernels.iter().map(longer).collect();
    kernels.iter_mut().zip(methods).for_each(|(kernel, method)| kernel.method = method);
}

/// Where two types have one name, each use has its kernel's name before it.
fn tell_types_apart(kernels: &mut [Kernel]) {
    fn types_of(kernel: &mut Kernel) -> impl Iterator<Item = &mut types::Named> {
        kernel.parameters.iter_mut().filter_map(|parameter| parameter.rust.named())
    }
    let all: Vec<_> = kernels.iter_mut().flat_map(types_of).map(|named| named.clone()).collect();
    for kernel in kernels {
        let prefix: String = kernel.method.split('_').map(capitalised).collect();
        for own in types_of(kernel) {
            let mut namesakes = all.iter().filter(|other| other.name == own.name);
            if namesakes.any(|other| (other.size, &other.members) != (own.size, &own.members)) {
                own.name.insert_str(0, &prefix);
            }
        }
    }
}
