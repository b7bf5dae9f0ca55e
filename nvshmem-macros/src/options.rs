//! What stands between the attribute's parentheses.

use std::collections::HashSet;

use proc_macro2::{Span, TokenStream};
use syn::meta::ParseNestedMeta;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Ident, LitInt, LitStr, Path, Result, Token, bracketed, token};

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) pes: Vec<usize>,
    pub(crate) needs_gpu: bool,
    pub(crate) emulated: bool,
    pub(crate) no_mps: bool,
    pub(crate) nodes: Option<usize>,
    pub(crate) machine: Option<LitStr>,
    /// The name of a variant of `Races`.
    pub(crate) races: Option<Ident>,
    pub(crate) timeout: Option<usize>,
    pub(crate) should_fail: Option<LitStr>,
    pub(crate) config: Option<Path>,
}

fn races(mode: &LitStr) -> Result<Ident> {
    let variant =
        ["Deny", "Warn", "Off"].into_iter().find(|it| it.eq_ignore_ascii_case(mode.value().trim()));
    let refusal = || Error::new(mode.span(), "`races` is \"deny\", \"warn\" or \"off\"");
    variant.map(|variant| Ident::new(variant, mode.span())).ok_or_else(refusal)
}

impl Options {
    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        let mut given = HashSet::new();
        let parser = syn::meta::parser(|option| {
            let name = option.path.require_ident()?.to_string();
            options.set(&name, &option)?;
            if given.insert(name) { Ok(()) } else { Err(option.error("this is given twice")) }
        });
        parser.parse2(tokens)?;
        match options.conflict() {
            Some(problem) => Err(Error::new(Span::call_site(), problem)),
            None => Ok(options),
        }
    }

    fn set(&mut self, name: &str, option: &ParseNestedMeta<'_>) -> Result<()> {
        match name {
            "pes" => self.pes = counts(option.value()?)?,
            "needs_gpu" => self.needs_gpu = true,
            "emulated" => self.emulated = true,
            "no_mps" => self.no_mps = true,
            "nodes" => self.nodes = Some(count(option.value()?)?),
            "machine" => self.machine = Some(option.value()?.parse()?),
            "races" => self.races = Some(races(&option.value()?.parse()?)?),
            "timeout" => self.timeout = Some(count(option.value()?)?),
            "should_fail" => self.should_fail = Some(option.value()?.parse()?),
            "config" => self.config = Some(option.value()?.parse()?),
            _ => {
                return Err(option.error(
                    "the options are `pes`, `needs_gpu`, `emulated`, `machine`, `nodes`, `no_mps`, \
                     `config`, `races`, `timeout` and `should_fail`",
                ));
            }
        }
        Ok(())
    }

    fn conflict(&self) -> Option<String> {
        if self.pes.is_empty() {
            return Some("say how many PEs to test with, as in `pes = [1, 2, 4]`".into());
        }
        if self.needs_gpu && (self.emulated || self.nodes.is_some() || self.machine.is_some()) {
            return Some(
                "`emulated`, `machine` and `nodes` run on the emulator, and `needs_gpu` cannot"
                    .into(),
            );
        }
        let mut seen = HashSet::new();
        if let Some(pes) = self.pes.iter().find(|&pes| !seen.insert(pes)) {
            return Some(format!("{pes} is listed twice"));
        }
        let nodes = self.nodes?;
        let pes = self.pes.iter().find(|pes| !pes.is_multiple_of(nodes))?;
        Some(format!("{pes} PEs cannot be spread over {nodes} nodes evenly"))
    }
}

fn count(input: ParseStream<'_>) -> Result<usize> {
    let literal: LitInt = input.parse()?;
    match literal.base10_parse()? {
        0 => Err(Error::new(literal.span(), "this must be at least 1")),
        count => Ok(count),
    }
}

/// One count, or a list of them.
fn counts(input: ParseStream<'_>) -> Result<Vec<usize>> {
    if !input.peek(token::Bracket) {
        return Ok(vec![count(input)?]);
    }
    let list;
    bracketed!(list in input);
    Ok(list.parse_terminated(count, Token![,])?.into_iter().collect())
}
