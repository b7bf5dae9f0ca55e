//! Writes a struct with a method for each kernel of a module.

mod listing;
mod method;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Error, LitStr, Token, Visibility};

use listing::{Kernel, Layout};

struct Request {
    attributes: Vec<Attribute>,
    visibility: Visibility,
    name: Ident,
    module: LitStr,
    /// The methods, if not all are wanted.
    chosen: Option<Vec<Ident>>,
}

impl Parse for Request {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let (attributes, visibility) = (input.call(Attribute::parse_outer)?, input.parse()?);
        input.parse::<Token![struct]>()?;
        let (name, _, module) = (input.parse()?, input.parse::<Token![=]>()?, input.parse()?);
        let mut chosen = None;
        if input.peek(syn::token::Brace) {
            let list;
            syn::braced!(list in input);
            chosen = Some(list.parse_terminated(Ident::parse, Token![,])?.into_iter().collect());
        }
        input.parse::<Option<Token![;]>>()?;
        Ok(Self { attributes, visibility, name, module, chosen })
    }
}

pub(crate) fn expand(input: TokenStream) -> syn::Result<TokenStream> {
    let Request { attributes, visibility, name, module, chosen } =
        syn::parse2(input).map_err(|error| {
            let usage = "write it as `kernels!(struct Stencil = \"stencil\")`";
            Error::new(error.span(), format!("{error}: {usage}"))
        })?;
    let stem = module.value();
    let text = signatures(&stem).map_err(|problem| Error::new(module.span(), problem))?;
    let kernels = listing::read(&text).map_err(|problem| {
        Error::new(module.span(), format!("the build has no signatures for `{stem}`: {problem}"))
    })?;

    let mut taken = vec!["load".into()];
    let mut kernels: Vec<_> =
        kernels.into_iter().map(|it| (method::fresh(it.method, &mut taken), it)).collect();
    if let Some(chosen) = chosen {
        if let Some(unknown) = chosen.iter().find(|it| !taken[1..].contains(&it.to_string())) {
            let known = taken[1..].join(", ");
            let problem = format!("`{stem}` has no kernel `{unknown}`, only: {known}");
            return Err(Error::new(unknown.span(), problem));
        }
        kernels.retain(|(method, _)| chosen.contains(method));
    }

    let methods =
        kernels.iter().enumerate().map(|(index, (name, it))| method::write(index, it, name));
    let methods = methods.collect::<syn::Result<Vec<_>>>()?;
    let entries = kernels.iter().map(
        |(_, Kernel { symbol, collective, threads, .. })| quote!((#symbol, #collective, #threads)),
    );
    let types = kernels.iter().flat_map(|(_, it)| it.types.iter().map(|&layout| (layout, it.safe)));
    let checks =
        types.collect::<BTreeSet<_>>().into_iter().map(|(layout, safe)| check(layout, safe));
    let checks = checks.collect::<syn::Result<Vec<_>>>()?;
    let listing = format!("/{stem}.signatures");
    Ok(quote! {
        #(#attributes)*
        #[derive(Clone, Debug)]
        #visibility struct #name(::nvshmem::__private::Typed<#name>);

        #[allow(dead_code, non_snake_case, clippy::too_many_arguments)]
        impl #name {
            /// Loads the kernels, as `Module::load` does.
            pub fn load(pe: &::nvshmem::Pe) -> ::nvshmem::Result<Self> {
                let image = ::nvshmem::include_module!(#module);
                unsafe { ::nvshmem::__private::Typed::load(pe, image, &[#(#entries),*]) }.map(Self)
            }

            #(#methods)*
        }

        impl ::core::ops::Deref for #name {
            type Target = ::nvshmem::Module;

            fn deref(&self) -> &::nvshmem::Module {
                self.0.module()
            }
        }

        const _: () = {
            // So that cargo compiles this again when the signatures change.
            let _ = ::core::include_bytes!(::core::concat!(::core::env!("OUT_DIR"), #listing));
            #(#checks)*
        };
    })
}

fn signatures(stem: &str) -> Result<String, String> {
    let remedy = format!("`nvshmem_build::Kernels::new().file(..).module({stem:?})`");
    let dir = env::var_os("OUT_DIR").map(PathBuf::from);
    let dir = dir.ok_or_else(|| format!("this package needs a build.rs that calls {remedy}"))?;
    fs::read_to_string(dir.join(format!("{stem}.signatures"))).map_err(|_| {
        let others = match modules_in(&dir).join(", ") {
            none if none.is_empty() => none,
            others => format!(", only: {others}"),
        };
        format!("build.rs made no module `{stem}`{others}. It makes one with {remedy}")
    })
}

fn modules_in(dir: &Path) -> Vec<String> {
    let files = fs::read_dir(dir).into_iter().flatten().flatten();
    let stem =
        |file: fs::DirEntry| Some(file.file_name().to_str()?.strip_suffix(".signatures")?.into());
    files.filter_map(stem).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Any plain data of the right layout is sound, so a safe kernel needs no proof that the type is its
/// own.
fn check(Layout { name, size, align }: Layout<'_>, safe: bool) -> syn::Result<TokenStream> {
    let (name, private): (TokenStream, _) = (name.parse()?, quote!(::nvshmem::__private));
    let aligned = (align != 0).then(|| {
        quote!(#private::same_alignment::<#name, { ::core::mem::align_of::<#name>() }, #align>();)
    });
    let plain = safe.then(|| quote!(#private::plain_data::<#name>();));
    Ok(quote! {
        #private::same_size::<#name, { ::core::mem::size_of::<#name>() }, #size>();
        #aligned
        #plain
    })
}
