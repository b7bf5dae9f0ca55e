//! Joins the declarations of several texts.

use std::collections::HashMap;
use std::sync::Arc;

use super::super::code::{Shared, Space, function_address};
use super::declaration::{Address, Parameter};
use super::lexer::{Error, Lexer, Position, Result};
use super::text::{self, Content, Item, Linkage};

/// A function that the host can launch.
#[derive(Debug)]
pub struct Kernel {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// The size of all its arguments together.
    pub argument_bytes: usize,
    /// `.maxntid`, which bounds the product of a block's sizes.
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`.
    pub required_threads: Option<[u32; 3]>,
    pub(super) function: u32,
}

/// A function that no text defines, and that the host runs.
#[derive(Debug)]
pub struct Import {
    pub name: String,
    /// The sizes of its parameters.
    pub parameters: Vec<usize>,
    /// The size of its result, or 0.
    pub result: usize,
}

/// A global or constant variable, which the host allocates.
#[derive(Debug)]
pub struct Variable {
    pub name: String,
    pub space: Space,
    pub size: u64,
    pub align: u64,
    /// If no text defines it, only the host can.
    pub defined: bool,
    runs: Vec<(u64, Vec<u8>)>,
    pub(super) addresses: Vec<(Address, Symbol)>,
}

impl Variable {
    /// Writes its initial value over `size` zeros, given the address of each of the program's
    /// variables.
    pub fn initialise(&self, memory: &mut [u8], variables: &[u64]) {
        let mut write =
            |at: u64, new: &[u8]| memory[at as usize..][..new.len()].copy_from_slice(new);
        self.runs.iter().for_each(|(at, run)| write(*at, run));
        for (address, symbol) in &self.addresses {
            let base = match *symbol {
                Symbol::Function(function) => function_address(function),
                Symbol::Variable(variable) => variables[variable as usize],
                Symbol::Shared(_) => unreachable!("linking refuses it"),
            };
            let bits = base.wrapping_add(address.offset) >> address.shift;
            write(address.at, &bits.to_le_bytes()[..address.bytes]);
        }
    }
}

/// What a call runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Callee {
    Body,
    Import(usize),
    Print,
    AssertFail,
}

#[derive(Debug)]
pub struct Function {
    pub name: String,
    pub text: usize,
    pub callee: Callee,
    pub head: text::Function,
}

#[derive(Clone, Copy, Debug)]
pub enum Symbol {
    Function(u32),
    Variable(u32),
    Shared(Shared),
}

#[derive(Debug)]
pub struct Text {
    pub name: Arc<str>,
    content: Box<str>,
    pub files: HashMap<u32, Arc<str>>,
    /// What each name that it declares means, and the size of a variable's elements.
    pub symbols: HashMap<Box<str>, (Symbol, u64)>,
}

impl Text {
    pub fn lexer(&self, from: Position) -> Lexer<'_> {
        Lexer::new(&self.name, &self.content, from)
    }

    fn error(&self, line: u32, message: String) -> Error {
        Error { text: self.name.to_string(), line, message }
    }
}

#[derive(Debug, Default)]
pub struct Linked {
    pub texts: Vec<Text>,
    pub functions: Vec<Function>,
    pub kernels: Vec<Kernel>,
    pub imports: Vec<Import>,
    pub variables: Vec<Variable>,
}

impl Item<'_> {
    /// Which of two items of one name is kept.
    fn strength(&self) -> (bool, Linkage, u64) {
        match &self.content {
            Content::Function(function) => (function.body.is_some(), self.linkage, 0),
            Content::Variable(_, variable, _) => {
                let size = if self.linkage == Linkage::Common { variable.size } else { 0 };
                (self.linkage != Linkage::Extern, self.linkage, size)
            }
        }
    }

    fn space(&self) -> Option<Space> {
        if let Content::Variable(space, ..) = self.content { Some(space) } else { None }
    }
}

impl Linked {
    pub fn new(texts: &[(&str, &str)]) -> Result<Self> {
        let mut linked = Self::default();
        // The item that each symbol stands for so far, and the text that it is from.
        let mut chosen: Vec<(usize, Item)> = Vec::new();
        let (mut public, mut scopes) = (HashMap::new(), Vec::new());
        for (index, &(name, content)) in texts.iter().enumerate() {
            let text::Declarations { items, aliases, files } = text::read(name, content)?;
            let (name, content, symbols) = (name.into(), content.into(), HashMap::new());
            linked.texts.push(Text { name, content, files, symbols });
            let mut own = HashMap::new();
            for item in items {
                let slot = *own.entry(item.name).or_insert_with(|| match item.linkage {
                    Linkage::Private => chosen.len(),
                    _ => *public.entry(item.name).or_insert(chosen.len()),
                });
                match chosen.get_mut(slot) {
                    Some(rival) => linked.choose(rival, (index, item))?,
                    None => chosen.push((index, item)),
                }
            }
            scopes.push((own, aliases));
        }

        let mut targets: Vec<usize> = (0..chosen.len()).collect();
        for (text, (own, aliases)) in linked.texts.iter().zip(&scopes) {
            for (alias, function, position) in aliases {
                let slot = |name, defined| {
                    let fits = |item: &Item| item.space().is_none() && item.strength().0 == defined;
                    own.get(name).filter(|&&slot| fits(&chosen[slot].1))
                };
                let message = format!("{alias} must be only declared, and {function} defined");
                let slots = slot(alias, false).zip(slot(function, true));
                let (&alias, &function) =
                    slots.ok_or_else(|| text.error(position.line, message))?;
                targets[alias] = function;
            }
        }
        let mut pending = Vec::new();
        let symbols: Vec<_> = (chosen.into_iter().enumerate())
            .map(|(slot, (text, item))| linked.add(text, item, targets[slot] != slot, &mut pending))
            .collect();
        for (text, (own, _)) in linked.texts.iter_mut().zip(scopes) {
            let symbol = |(name, slot): (&str, usize)| (name.into(), symbols[targets[slot]]);
            text.symbols = own.into_iter().map(symbol).collect();
        }
        for (variable, (text, addresses)) in linked.variables.iter_mut().zip(pending) {
            let text: &Text = &linked.texts[text];
            for address in addresses {
                let Some(&(symbol @ (Symbol::Function(_) | Symbol::Variable(_)), _)) =
                    text.symbols.get(address.name.as_str())
                else {
                    let message = format!("{} is no function or global variable", address.name);
                    return Err(text.error(address.line, message));
                };
                variable.addresses.push((address, symbol));
            }
        }
        Ok(linked)
    }

    /// Keeps the stronger of two items of one name.
    fn choose<'a>(&self, kept: &mut (usize, Item<'a>), new: (usize, Item<'a>)) -> Result<()> {
        let is_final = |item: &Item| {
            item.strength().0 && !matches!(item.linkage, Linkage::Weak | Linkage::Common)
        };
        let clash = match () {
            () if kept.1.space() != new.1.space() => "is declared as something else",
            () if is_final(&kept.1) && is_final(&new.1) => "is already defined",
            () => {
                if new.1.strength() > kept.1.strength() {
                    *kept = new;
                }
                return Ok(());
            }
        };
        let (name, text, line) = (new.1.name, &self.texts[kept.0].name, kept.1.position.line);
        let message = format!("{name} {clash} in {text}, line {line}");
        Err(self.texts[new.0].error(new.1.position.line, message))
    }

    /// Makes a symbol. The addresses in a variable's value go to `pending`, until all are made.
    fn add(
        &mut self,
        text: usize,
        item: Item,
        is_alias: bool,
        pending: &mut Vec<(usize, Vec<Address>)>,
    ) -> (Symbol, u64) {
        let (name, defined) = (item.name.to_owned(), item.strength().0);
        match item.content {
            Content::Function(head) => (self.add_function(name, text, head, is_alias), 1),
            Content::Variable(space, variable, value) => {
                let (size, align, element) =
                    (variable.size, variable.shape.align, variable.shape.ty);
                if space == Space::Shared {
                    let (id, size) = ((text as u32, item.position.byte), defined.then_some(size));
                    return (Symbol::Shared(Shared { id, size, align }), element.bytes());
                }
                pending.push((text, value.addresses));
                let (runs, addresses) = (value.runs, Vec::new());
                self.variables.push(Variable {
                    name,
                    space,
                    size,
                    align,
                    defined,
                    runs,
                    addresses,
                });
                (Symbol::Variable(self.variables.len() as u32 - 1), element.bytes())
            }
        }
    }

    fn add_function(
        &mut self,
        name: String,
        text: usize,
        head: text::Function,
        is_alias: bool,
    ) -> Symbol {
        let function = self.functions.len() as u32;
        let callee = match (name.as_str(), head.parameters.len()) {
            _ if head.body.is_some() || is_alias => Callee::Body,
            ("vprintf", 2) => Callee::Print,
            ("__assertfail", 5) => Callee::AssertFail,
            _ => {
                self.imports.push(Import {
                    name: name.clone(),
                    parameters: head.parameters.iter().map(|parameter| parameter.size).collect(),
                    result: head.results.first().map_or(0, |result| result.size),
                });
                Callee::Import(self.imports.len() - 1)
            }
        };
        if head.is_kernel && head.body.is_some() {
            self.kernels.push(Kernel {
                name: name.clone(),
                parameters: head.parameters.clone(),
                argument_bytes: head.end,
                max_threads: head.max_threads,
                required_threads: head.required_threads,
                function,
            });
        }
        self.functions.push(Function { name, text, callee, head });
        Symbol::Function(function)
    }
}
