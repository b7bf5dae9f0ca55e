//! `#[nvshmem_device::kernel]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Error, Expr, FnArg, ItemFn, Pat, Result, ReturnType, Signature};

pub fn expand(options: TokenStream, function: TokenStream) -> Result<TokenStream> {
    let (mut collective, mut threads) = (false, quote!(0));
    let parser = syn::meta::parser(|option| {
        if option.path.is_ident("collective") {
            collective = true;
        } else if option.path.is_ident("threads") {
            let count: Expr = option.value()?.parse()?;
            threads = quote_spanned! {count.span()=> {
                #[allow(clippy::unnecessary_cast)]
                let threads = (#count) as u64;
                assert!(matches!(threads, 1..=1024), "a block has 1 to 1024 threads");
                threads as u32
            }};
        } else {
            return Err(option.error("the options are `threads = N` and `collective`"));
        }
        Ok(())
    });
    parser.parse2(options)?;
    let function: ItemFn = syn::parse2(function)?;
    let (signature, name) = (&function.sig, &function.sig.ident);
    check(signature)?;

    let (unsafety, safe) = (signature.unsafety, signature.unsafety.is_none());
    let (mut parameters, mut checks) = (Vec::new(), Vec::new());
    for (index, input) in signature.inputs.iter().enumerate() {
        let FnArg::Typed(input) = input else {
            return Err(Error::new_spanned(input, "a kernel is no method"));
        };
        let (ty, name) = match &*input.pat {
            Pat::Ident(binding) => (&input.ty, binding.ident.clone()),
            _ => (&input.ty, format_ident!("argument_{index}")),
        };
        parameters.push(quote!(#name: #ty));
        checks.extend(safe.then(|| quote!(::nvshmem_device::entry::check::<#ty, _>();)));
    }

    let facts = format_ident!("__nvshmem_rs_kernel_{}", name);
    let [safe, collective] = [safe, collective].map(u32::from);
    Ok(quote! {
        #[inline(always)]
        #[allow(clippy::too_many_arguments)]
        #function

        const _: () = {
            #(#checks)*
            ::nvshmem_device::kernel_entry! {
                [#unsafety] #name(#(#parameters),*), #facts = [#safe, #collective, #threads]
            }
        };
    })
}

fn check(signature: &Signature) -> Result<()> {
    let refuse = |problem| Err(Error::new_spanned(signature, problem));
    match signature {
        Signature { output: ReturnType::Type(..), .. } => {
            refuse("a kernel returns nothing: store its result in a span")
        }
        Signature { generics, .. } if !generics.params.is_empty() => refuse(
            "a kernel cannot be generic: call a generic function from a kernel for each type",
        ),
        Signature { asyncness: Some(_), .. } | Signature { abi: Some(_), .. } => {
            refuse("a kernel is a plain `fn`, without `async` or `extern`")
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(options: &str, function: &str) -> String {
        let result = expand(options.parse().unwrap(), function.parse().unwrap());
        result.map_or_else(|error| error.to_string(), |tokens| tokens.to_string())
    }

    #[test]
    fn the_facts_follow_the_function() {
        let safe = expanded("collective", "fn step(mut n: u32, _: f32) {}");
        assert!(safe.contains("step (n : u32 , argument_1 : f32)"), "{safe}");
        assert!(safe.contains("= [1u32 , 1u32 , 0]") && safe.contains("check"), "{safe}");
        let raw = expanded("", "unsafe fn step(at: *mut u8) {}");
        assert!(raw.contains("= [0u32 , 0u32 , 0]") && !raw.contains("check"), "{raw}");
    }

    #[test]
    fn what_is_no_kernel_is_refused() {
        for (options, function, problem) in [
            ("blocks = 2", "fn f() {}", "the options are"),
            ("", "fn f() -> u32 { 1 }", "returns nothing"),
            ("", "fn f<T>(x: T) {}", "cannot be generic"),
            ("", "async fn f() {}", "a plain `fn`"),
            ("", "fn f(self) {}", "no method"),
        ] {
            assert!(expanded(options, function).contains(problem), "{function}");
        }
    }
}
