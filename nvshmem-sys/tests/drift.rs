//! The committed declarations are what bindgen makes of release 3.4.5.
#![cfg(feature = "bindgen")]

use std::{env, fs};

#[test]
#[cfg_attr(not(committed_release), ignore = "needs NVSHMEM 3.4.5")]
fn the_committed_bindings_are_current() {
    let generated = include_str!(concat!(env!("OUT_DIR"), "/bindings.rs"));
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bindings.rs");
    let update = env::var("NVSHMEM_RS_UPDATE_BINDINGS").unwrap_or_default().to_lowercase();
    if matches!(update.trim(), "1" | "true" | "yes" | "on") {
        assert_eq!(nvshmem_sys::NVSHMEM_VENDOR_VERSION, 30405, "set NVSHMEM_HOME to release 3.4.5");
        fs::write(path, generated).unwrap();
    }
    // prettyplease's releases differ in where they break lines.
    let tokens = |text: &str| text.replace([' ', '\n', ','], "");
    let committed = fs::read_to_string(path).unwrap();
    assert!(tokens(&committed) == tokens(generated), "they differ: run scripts/update-bindings");
}
