//! Holds docs/coverage.md against the library's exports and the crate's doc aliases.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

const PAGE: &str = include_str!("../../docs/coverage.md");
/// The tests of `nvshmem-sys` compare these with the library's export table.
const BINDINGS: &str = include_str!("../../nvshmem-sys/src/bindings.rs");
const NEWER: &str = include_str!("../../nvshmem-sys/src/newer.rs");

const TYPES: &str = "bfloat16 half float double char schar short int long longlong uchar ushort \
                     uint ulong ulonglong int8 int16 int32 int64 uint8 uint16 uint32 uint64 size ptrdiff";

/// The name under which the manual lists a function.
fn family(function: &str) -> String {
    let mut words: Vec<String> = function.split('_').map(String::from).collect();
    if TYPES.split(' ').any(|name| name == words[1]) {
        words[1] = "TYPENAME".into();
    } else if let Some(digits) = words[1].find(char::is_numeric) {
        words[1].replace_range(digits.., "SIZE");
    }
    if words.get(3).is_some_and(|word| word.starts_with("reduce")) {
        words[2] = "OP".into();
    }
    words.join("_")
}

fn exports() -> impl Iterator<Item = &'static str> {
    let newer = NEWER.split(": fn ").filter(|rest| rest.starts_with("nvshmem"));
    BINDINGS.split("pub fn ").skip(1).chain(newer).map(|rest| rest.split('(').next().unwrap())
}

fn quoted(text: &str, quote: char) -> impl Iterator<Item = &str> {
    text.split(quote).skip(1).step_by(2)
}

/// The C names in the first column of each table row, each with the second column.
fn rows(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let cells = text.lines().filter_map(|line| line.strip_prefix("| ")?.split_once(" | "));
    cells.flat_map(|(c, rust)| quoted(c, '`').map(move |name| (name, rust)))
}

#[test]
fn every_export_is_mapped_or_has_a_reason() {
    let listed = BTreeSet::from_iter(rows(PAGE).map(|row| row.0.to_owned()));
    let exports = BTreeSet::from_iter(exports().map(family));
    assert!(exports.contains("nvshmemx_TYPENAME_OP_reducescatter_on_stream"));
    assert!(exports.contains("nvshmemx_signal_counted_reset"));
    let missing: Vec<_> = exports.difference(&listed).collect();
    assert!(missing.is_empty(), "docs/coverage.md lacks {missing:?}");

    let (exported, _) = PAGE.split_once("## Not exported").unwrap();
    for (name, rust) in rows(exported) {
        assert!(exports.contains(name), "the library does not export {name}");
        assert!(
            rust.trim_end_matches([' ', '|']).len() > 5,
            "{name} has neither a form nor a reason"
        );
    }
}

/// Each name in the crate's documentation and each alias, with the items that a search for it finds.
fn documented() -> BTreeMap<String, BTreeSet<String>> {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("aliases");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["rustdoc", "--quiet", "--package", "nvshmem", "--target-dir"]).arg(&target);
    cargo.args(cfg!(feature = "mpi").then_some("--features=mpi"));
    cargo.args(["--", "-Zunstable-options", "--output-format=json"]);
    cargo
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .envs([("DOCS_RS", "1"), ("RUSTC_BOOTSTRAP", "1")]);
    assert!(cargo.status().unwrap().success());

    let json = fs::read_to_string(target.join("doc/nvshmem.json")).unwrap();
    let docs: serde_json::Value = serde_json::from_str(&json).unwrap();
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for item in docs["index"].as_object().unwrap().values() {
        let Some(name) = item["name"].as_str() else { continue };
        // How an attribute is written depends on the Rust version, but not the quoted text in it.
        let attributes = item["attrs"].to_string();
        for key in attributes.split("\\\"").skip(1).step_by(2).chain([name]) {
            found.entry(key.to_owned()).or_default().insert(name.to_owned());
        }
    }
    found
}

#[test]
fn searching_the_docs_for_a_c_name_finds_its_rust_form_needs_cargo() {
    let found = documented();
    let (mapped, _) = PAGE.split_once("## Left out").unwrap();
    let (host, _) = PAGE.split_once("## In kernels").unwrap();
    let (_, inline) = host.split_once("## Not exported").unwrap();
    let built = |(_, rust): &(_, &str)| cfg!(feature = "mpi") || !rust.contains("init_mpi");
    for (listed, rust) in rows(mapped).chain(rows(inline)).filter(built) {
        let items: Vec<_> = quoted(rust, '`').flat_map(|path| path.rsplit("::").next()).collect();
        for item in &items {
            assert!(found.contains_key(*item), "{listed}: there is no `{item}`");
        }
        for name in exports().filter(|name| family(name) == listed).chain([listed]) {
            let hits = found.get(name).cloned().unwrap_or_default();
            let right = items.iter().any(|item| hits.contains(*item));
            assert!(right, "searching the docs for {name} finds {hits:?}, and none of {items:?}");
        }
    }
}
