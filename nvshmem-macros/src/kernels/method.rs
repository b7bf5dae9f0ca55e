//! Writes the method that launches one kernel.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;

use super::listing::{Kernel, Parameter};

/// `name`, with as many underscores after it as make it a new identifier.
pub(super) fn fresh(name: &str, taken: &mut Vec<String>) -> Ident {
    let mut name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(char::is_numeric) {
        name.insert(0, '_');
    }
    while name == "gen" || syn::parse_str::<Ident>(&name).is_err() || taken.contains(&name) {
        name.push('_');
    }
    taken.push(name.clone());
    Ident::new(&name, Span::call_site())
}

pub(super) fn write(index: usize, kernel: &Kernel<'_>, method: &Ident) -> syn::Result<TokenStream> {
    let [queue, blocks, call] =
        ["q", "blocks", "call"].map(|it| Ident::new(it, Span::mixed_site()));
    let mut taken = ["q", "blocks", "call"].map(String::from).to_vec();
    let (mut names, mut types, mut generics) = (Vec::new(), Vec::new(), Vec::new());
    let (mut admissions, mut loans) = (Vec::new(), Vec::new());

    for (place, Parameter { name, role, rust, .. }) in (1..).zip(&kernel.parameters) {
        // A capital could name one of the caller's constants, and so be a pattern.
        let name = if name.is_empty() { format!("parameter_{place}") } else { name.to_lowercase() };
        let name = fresh(&name, &mut taken);
        let mut element: TokenStream = rust.parse()?;
        if rust.is_empty() && !["signals", "team"].contains(role) {
            element = format!("Element{place}").parse()?;
            generics.push(element.clone());
        }
        types.push(match *role {
            "span" => quote!(impl ::nvshmem::Symmetric<#element>),
            "cells" => quote!(impl ::nvshmem::Destination<#element>),
            "const" => quote!(impl ::nvshmem::ConstPointer<#element>),
            "mut" => quote!(impl ::nvshmem::MutPointer<#element>),
            "signals" => quote!(&::nvshmem::Signals),
            "team" => quote!(&::nvshmem::Team),
            _ => element.clone(),
        });
        match *role {
            "span" => admissions.push(quote!(let #name = #call.span::<#element>(&#name)?;)),
            "signals" => admissions.push(quote!(let #name = #call.signals(#name)?;)),
            "team" => admissions.push(quote!(let #name = #call.team(#name)?;)),
            "cells" => loans.push((quote!(cells::<#element>), name.clone())),
            "const" | "mut" => loans.push((quote!(pointer::<#element>), name.clone())),
            _ => {}
        }
        names.push(name);
    }

    let finish = quote!(unsafe { #call.finish(&mut [#((&raw const #names).cast_mut().cast()),*]) });
    let launch =
        loans.iter().rfold(finish, |rest, (lend, name)| quote!(#call.#lend(#name, |#name| #rest)));
    let (docs, safety) = (docs(kernel), (!kernel.safe).then(|| quote!(unsafe)));
    Ok(quote! {
        #[doc = #docs]
        #[track_caller]
        pub #safety fn #method<#(#generics),*>(
            &self,
            #queue: &::nvshmem::Queue,
            #blocks: ::nvshmem::Blocks,
            #(#names: #types),*
        ) -> ::nvshmem::Result<()> {
            let #call = self.0.begin(#index, #queue, #blocks)?;
            #(#admissions)*
            #launch
        }
    })
}

fn docs(kernel: &Kernel<'_>) -> String {
    let parameters: Vec<_> =
        kernel.parameters.iter().map(|it| format!("{}: {}", it.name, it.declared)).collect();
    let mut docs = format!("Queues `{}({})`.", kernel.name, parameters.join(", "));
    if kernel.collective {
        docs += " The launch is always collective.";
    }
    if kernel.threads != 0 {
        docs += &format!(" A block must have {} threads.", kernel.threads);
    }
    if !kernel.safe {
        docs += "\n\n# Safety\nThe kernel is sound with these arguments and these blocks.";
    }
    docs
}
