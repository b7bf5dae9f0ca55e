//! The macros of `nvshmem` and `nvshmem-device`. Use them through those crates.

mod c_names;
mod entry;
mod kernels;
mod options;
mod print;

use std::env;
use std::path::Path;

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ItemFn;

use crate::options::Options;

/// The function takes a `&Pe`, and returns `nvshmem::Outcome` or nothing.
#[proc_macro_attribute]
pub fn test(
    options: proc_macro::TokenStream,
    function: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    expand(options.into(), function.into(), gpu_expected())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// The module must be one that this package's build script makes.
#[proc_macro]
pub fn kernels(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    kernels::expand(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// For the documentation of `nvshmem`: lets a search for `nvshmem_double_put` find the method of an
/// `impl` block that has the alias `nvshmem_TYPENAME_put`.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn c_names(
    _: proc_macro::TokenStream,
    block: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    c_names::expand(block.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// The function is at the top level of a module, in a crate that depends on `nvshmem-device`.
#[proc_macro_attribute]
pub fn kernel(
    options: proc_macro::TokenStream,
    function: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    entry::expand(options.into(), function.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// The format is checked when the kernel is compiled.
#[proc_macro]
pub fn device_println(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    print::expand(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// The test harness fixes at compile time which tests are ignored, so this is asked at that time.
fn gpu_expected() -> bool {
    let is_on = |name| env::var(name).is_ok_and(|value| means_on(&value));
    let present = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists());
    let is_set = |name| env::var(name).is_ok_and(|value| !value.trim().is_empty());
    let pretends = is_set("NVSHMEM_RS_MACHINE") && !is_set("NVSHMEM_RS_EMULATE");
    is_on("NVSHMEM_RS_REQUIRE_GPU") || present && !is_on("NVSHMEM_RS_EMULATE") && !pretends
}

/// A value that is no switch counts as off here. The test refuses it when it runs.
fn means_on(value: &str) -> bool {
    matches!(value.trim().to_ascii_lowercase().as_str(), "1" | "true" | "yes" | "on")
}

fn expand(options: TokenStream, function: TokenStream, gpu: bool) -> syn::Result<TokenStream> {
    let options = Options::parse(options)?;
    let mut function: ItemFn = syn::parse2(function)?;
    check(&function)?;

    let mut ignore: Vec<_> =
        function.attrs.extract_if(.., |attribute| attribute.path().is_ident("ignore")).collect();
    if options.needs_gpu && !gpu && ignore.is_empty() {
        ignore.push(syn::parse_quote!(#[ignore = "needs a GPU"]));
    }

    let Options { pes, needs_gpu, emulated, no_mps, .. } = &options;
    let nodes = optional(options.nodes.as_ref());
    let machine = optional(options.machine.as_ref());
    let races = optional(options.races.as_ref().map(|it| quote!(::nvshmem::Races::#it)).as_ref());
    let timeout = optional(options.timeout.as_ref());
    let should_fail = optional(options.should_fail.as_ref());
    let config = match &options.config {
        Some(path) => quote!(#path),
        None => quote!(<::nvshmem::Config as ::core::default::Default>::default),
    };
    let name = &function.sig.ident;
    // The user's paths are resolved here, beside the function, and not in the module below.
    let runner = format_ident!("__nvshmem_run_{}", name);
    let tests = pes.iter().map(|pes| {
        let test = format_ident!("pes_{}", pes);
        let suffix = format!("::{test}");
        quote! {
            #[::core::prelude::v1::test]
            #(#ignore)*
            fn #test() -> ::nvshmem::__private::Verdict {
                super::#runner(::core::concat!(::core::module_path!(), #suffix), #pes)
            }
        }
    });
    // Reading the variables makes cargo compile the tests again when they change.
    let tracking = needs_gpu.then(|| {
        quote! {
            let _ = ::core::option_env!("NVSHMEM_RS_REQUIRE_GPU");
            let _ = ::core::option_env!("NVSHMEM_RS_EMULATE");
            let _ = ::core::option_env!("NVSHMEM_RS_MACHINE");
        }
    });
    Ok(quote! {
        #[cfg(test)]
        #function

        #[cfg(test)]
        fn #runner(path: &'static str, pes: usize) -> ::nvshmem::__private::Verdict {
            #tracking
            ::nvshmem::__private::Test {
                path,
                pes,
                needs_gpu: #needs_gpu,
                emulated: #emulated,
                no_mps: #no_mps,
                nodes: #nodes,
                machine: #machine,
                races: #races,
                timeout: #timeout,
                should_fail: #should_fail,
                config: #config,
            }
            .run(#name)
        }

        #[cfg(test)]
        mod #name {
            #(#tests)*
        }
    })
}

fn check(function: &ItemFn) -> syn::Result<()> {
    if let Some(attribute) = function.attrs.iter().find(|a| a.path().is_ident("should_panic")) {
        let remedy =
            "the PEs are other processes: write `should_fail = \"text\"` among the options";
        return Err(syn::Error::new_spanned(attribute, remedy));
    }
    if function.sig.inputs.len() != 1 || function.sig.asyncness.is_some() {
        let shape = "expected `fn name(pe: &Pe)`, which returns `nvshmem::Outcome` or nothing";
        return Err(syn::Error::new_spanned(&function.sig, shape));
    }
    Ok(())
}

fn optional(value: Option<&impl quote::ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}

#[cfg(test)]
mod tests {
    use super::{TokenStream, expand, quote};

    fn expanded(options: TokenStream, gpu: bool) -> Result<String, String> {
        let function = quote! { fn ring(pe: &Pe) {} };
        expand(options, function, gpu).map(|code| code.to_string()).map_err(|e| e.to_string())
    }

    #[test]
    fn a_switch_is_read_as_people_write_it() {
        assert_eq!(["1", "True", " YES", "on\n"].map(super::means_on), [true; 4]);
        assert_eq!(["0", "off", " "].map(super::means_on), [false; 3]);
    }

    #[test]
    fn a_test_that_needs_a_gpu_is_ignored_only_without_one() {
        let ignored = |options, gpu| expanded(options, gpu).unwrap().matches("needs a GPU").count();
        assert_eq!(ignored(quote!(pes = [1, 2], needs_gpu), false), 2);
        assert_eq!(ignored(quote!(pes = [1, 2], needs_gpu), true), 0);
        assert_eq!(ignored(quote!(pes = [1, 2]), false), 0);
    }

    #[test]
    fn wrong_options_say_what_is_right() {
        for (options, expected) in [
            (quote!(), "pes = [1, 2, 4]"),
            (quote!(pes = []), "pes = [1, 2, 4]"),
            (quote!(pes = [0]), "at least 1"),
            (quote!(pes = [2, 2]), "2 is listed twice"),
            (quote!(pes = 2, pes = 3), "given twice"),
            (quote!(pes = [4, 3], nodes = 2), "3 PEs cannot be spread over 2 nodes"),
            (quote!(pes = 2, nodes = 2, needs_gpu), "run on the emulator"),
            (quote!(pes = 2, timeout = 0), "at least 1"),
            (quote!(pes = 2, gpu), "the options are"),
        ] {
            let error = expanded(options, true).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn wrong_functions_say_what_is_right() {
        for (function, expected) in [
            (quote! { fn ring() {} }, "fn name(pe: &Pe)"),
            (quote! { #[should_panic] fn ring(pe: &Pe) {} }, "should_fail"),
        ] {
            let error = expand(quote!(pes = 2), function, true).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}
