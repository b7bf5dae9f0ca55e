//! Spells out the families of C names that stand in doc aliases.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Attribute, ImplItem, ItemImpl, Lit, Meta};

/// The placeholders of NVIDIA's manual, each with all that it stands for in any family.
const PLACEHOLDERS: [(&str, &str); 3] = [
    (
        "TYPENAME",
        "bfloat16 half float double char schar short int long longlong uchar ushort uint ulong \
         ulonglong int8 int16 int32 int64 uint8 uint16 uint32 uint64 size ptrdiff",
    ),
    ("SIZE", "8 16 32 64 128"),
    ("OP", "sum prod min max and or xor"),
];

/// Gives each method of an `impl` block an alias for every member of the families among its aliases.
pub fn expand(block: TokenStream) -> syn::Result<TokenStream> {
    let mut block: ItemImpl = syn::parse2(block)?;
    for item in &mut block.items {
        let ImplItem::Fn(method) = item else { continue };
        let families = method.attrs.iter().flat_map(aliases);
        let names: Vec<_> = families.flat_map(|family| members(&family)).collect();
        if !names.is_empty() {
            method.attrs.push(syn::parse_quote!(#[doc(alias(#(#names),*))]));
        }
    }
    Ok(block.into_token_stream())
}

/// The names in `#[doc(alias = "a")]` or `#[doc(alias("a", "b"))]`.
fn aliases(attribute: &Attribute) -> Vec<String> {
    let names = match attribute.parse_args() {
        Ok(Meta::List(list)) if list.path.is_ident("alias") => list.tokens,
        Ok(Meta::NameValue(pair)) if pair.path.is_ident("alias") => pair.value.into_token_stream(),
        _ => return Vec::new(),
    };
    let text = |token: TokenTree| match syn::parse2(token.into()) {
        Ok(Lit::Str(name)) => Some(name.value()),
        _ => None,
    };
    names.into_iter().filter_map(text).collect()
}

/// Every way to fill the placeholders of a function's name. A name without any has no members.
fn members(family: &str) -> Vec<String> {
    let mut names = vec![family.to_owned()];
    for (placeholder, words) in PLACEHOLDERS {
        // Variables and constants, such as `NVSHMEM_SYMMETRIC_SIZE`, are in capitals throughout.
        if family.starts_with("nvshmem") && family.contains(placeholder) {
            let fill = |word| names.iter().map(move |name| name.replace(placeholder, word));
            names = words.split(' ').flat_map(fill).collect();
        }
    }
    names.retain(|name| name != family);
    names
}

#[cfg(test)]
mod tests {
    use super::members;

    #[test]
    fn every_placeholder_of_a_family_is_filled() {
        assert_eq!(members("nvshmem_putSIZE")[3], "nvshmem_put64");
        let reductions = members("nvshmem_TYPENAME_OP_reduce");
        assert_eq!(reductions.len(), 25 * 7);
        assert!(reductions.contains(&"nvshmem_double_max_reduce".to_owned()));
    }

    #[test]
    fn other_names_have_no_members() {
        for name in ["nvshmem_putmem", "NVSHMEM_SYMMETRIC_SIZE", "swap"] {
            assert_eq!(members(name), [""; 0]);
        }
    }
}
