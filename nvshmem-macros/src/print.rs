//! `nvshmem_device::device_println!`, which turns a Rust format into `printf`'s.

use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Error, Expr, ExprLit, Ident, Lit, Result, Token};

/// A format for `printf`, and for each value its name, if it has one, and where its letter is.
#[derive(Debug, Default)]
struct Format {
    text: String,
    holes: Vec<(String, usize)>,
}

fn translate(mut rest: &str) -> std::result::Result<Format, String> {
    let mut format = Format::default();
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        match next {
            '%' => format.text += "%%",
            '{' | '}' if rest.starts_with(next) => {
                rest = &rest[1..];
                format.text.push(next);
            }
            '{' if rest.contains('}') => {
                let hole;
                (hole, rest) = rest.split_once('}').unwrap_or_default();
                let (name, style) = hole.split_once(':').unwrap_or((hole, ""));
                let sizes = style.strip_suffix(['x', 'e']).unwrap_or(style);
                let is_size = |size: &str| size.is_empty() || size.parse::<u8>().is_ok();
                if !sizes.splitn(2, '.').all(is_size) {
                    return Err(format!(
                        "a kernel prints `{{:8}}`, `{{:08x}}`, `{{:.3}}` or `{{:e}}`, not `{{{hole}}}`"
                    ));
                }
                let usual = if sizes.contains('.') { 'f' } else { '?' };
                let letter = style[sizes.len()..].chars().next().unwrap_or(usual);
                format.text += &format!("%{sizes}l{letter}");
                format.holes.push((name.into(), format.text.len() - 1));
            }
            '{' | '}' => {
                return Err(format!("this `{next}` has no partner; `{next}{next}` prints one"));
            }
            _ => format.text.push(next),
        }
    }
    format.text += "\n\0";
    Ok(format)
}

pub fn expand(input: TokenStream) -> Result<TokenStream> {
    let mut given =
        Punctuated::<Expr, Token![,]>::parse_terminated.parse2(input.clone())?.into_iter();
    let Some(Expr::Lit(ExprLit { lit: Lit::Str(literal), .. })) = given.next() else {
        return Err(Error::new_spanned(input, "the first argument must be a string literal"));
    };
    let refuse = |problem: &str| Error::new(literal.span(), problem);
    let Format { text, holes } = translate(&literal.value()).map_err(|problem| refuse(&problem))?;
    let value = |(name, _): &(String, usize)| match syn::parse_str::<Ident>(name) {
        Ok(mut name) => {
            name.set_span(literal.span());
            Ok(syn::parse_quote!(#name))
        }
        Err(_) if name.is_empty() => given.next().ok_or_else(|| refuse("a `{}` has no value")),
        Err(_) => Err(refuse("a value is `{}` or `{name}`")),
    };
    let values = holes.iter().map(value).collect::<Result<Vec<Expr>>>()?;
    if let Some(extra) = given.next() {
        return Err(Error::new_spanned(extra, "the format has no `{}` for this"));
    }
    if holes.len() > 32 {
        return Err(refuse("a kernel prints at most 32 values at once"));
    }

    let text = Literal::byte_string(text.as_bytes());
    let places: Vec<_> = holes.iter().map(|hole| hole.1).collect();
    let types: Vec<_> = (0..holes.len()).map(|index| format_ident!("T{index}")).collect();
    let names: Vec<_> = (0..holes.len()).map(|index| format_ident!("value_{index}")).collect();
    let module = quote!(::nvshmem_device::kernel::print);
    Ok(quote! {
        ({
            #[inline(always)]
            #[allow(unused_mut, clippy::too_many_arguments)]
            fn print<#(#types: #module::Printable),*>(#(#names: #types),*) {
                let format = &const {
                    let mut format = *#text;
                    #(format[#places] = #module::letter::<#types>(format[#places]);)*
                    format
                };
                // SAFETY: the format has a conversion for each word, and ends with a NUL.
                unsafe { #module::print(format, &[#(#names.word()),*]) }
            }
            print
        })(#(#values),*)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_becomes_printfs() {
        let format = translate("{{é}} {} {n:08x} {:.2}% {:9.1e}").unwrap();
        assert_eq!(format.text, "{é} %l? %08lx %.2lf%% %9.1le\n\0");
        let holes = format.holes.iter().map(|(name, at)| (&name[..], &format.text[*at..=*at]));
        assert_eq!(Vec::from_iter(holes), [("", "?"), ("n", "x"), ("", "f"), ("", "e")]);
    }

    #[test]
    fn what_printf_cannot_do_is_refused() {
        for (input, problem) in [
            (r#""{:?}", a"#, "not `{:?}`"),
            (r#""{:.*}", a"#, "not `{:.*}`"),
            (r#""{", a"#, "no partner"),
            (r#""{} {}", a"#, "has no value"),
            (r#""{0}", a"#, "`{name}`"),
            (r#""{a}", a"#, "no `{}` for this"),
            ("text", "string literal"),
            (&format!("{:?}", "{a}".repeat(33)), "at most 32"),
        ] {
            let error = expand(input.parse().unwrap()).unwrap_err().to_string();
            assert!(error.contains(problem), "{input}: {error}");
        }
    }
}
