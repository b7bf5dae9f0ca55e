//! What the names in a body mean, block by block.

use std::collections::HashMap;
use std::rc::Rc;

use super::super::super::code::{Operand, Shared, Slot};
use super::super::declaration::Shape;
use super::super::lexer::{Lexer, Result};

/// Something that has an address.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// A kernel's parameter.
    Argument(Slot),
    /// A function's parameter, or an argument of one of its calls.
    Frame(Slot),
    /// An offset among the frame's variables.
    Local(u64),
    Shared(Shared),
    Variable(u32),
    Function(u32),
}

#[derive(Clone)]
pub enum Meaning {
    Register(Operand),
    /// One register, or with a count those whose names add a number below it.
    Registers {
        id: u32,
        count: Option<u32>,
        shape: Shape,
    },
    /// With the size of its elements.
    Place(Place, u64),
    Targets(Rc<[u32]>),
    Unsupported,
}

#[derive(Default)]
struct Block<'a> {
    names: HashMap<&'a str, Meaning>,
    /// The prefixes of numbered registers, which do not hide plain names.
    prefixes: HashMap<&'a str, Meaning>,
    labels: HashMap<&'a str, u32>,
    /// Uses of labels that have yet to be found: the name, the use's number, and where it is.
    references: Vec<(&'a str, u32, Lexer<'a>)>,
    frame_end: u64,
}

#[derive(Default)]
pub struct Names<'a> {
    outer: Vec<Block<'a>>,
    inner: Block<'a>,
}

impl<'a> Names<'a> {
    pub fn open(&mut self, frame_end: u64) {
        let block = Block { frame_end, ..Block::default() };
        self.outer.push(std::mem::replace(&mut self.inner, block));
    }

    /// Settles the uses of the block's labels, and returns what `open` was given.
    pub fn close(&mut self, targets: &mut [u32]) -> u64 {
        let block = std::mem::replace(&mut self.inner, self.outer.pop().unwrap_or_default());
        for reference in block.references {
            match block.labels.get(reference.0) {
                Some(&target) => targets[reference.1 as usize] = target,
                None => self.inner.references.push(reference),
            }
        }
        block.frame_end
    }

    pub fn finish(&self) -> Result<()> {
        let Some((name, _, lexer)) = self.inner.references.first() else { return Ok(()) };
        Err(lexer.error(format_args!("there is no label {name}")))
    }

    pub fn declare(&mut self, name: &'a str, meaning: Meaning) {
        match meaning {
            Meaning::Registers { count: Some(_), .. } => self.inner.prefixes.insert(name, meaning),
            _ => self.inner.names.insert(name, meaning),
        };
    }

    /// Says whether the label is new.
    pub fn define_label(&mut self, name: &'a str, target: u32) -> bool {
        self.inner.labels.insert(name, target).is_none()
    }

    pub fn use_label(&mut self, name: &'a str, number: u32, at: Lexer<'a>) {
        self.inner.references.push((name, number, at));
    }

    /// A name's meaning, and its number if it is one of several registers.
    pub fn find(&self, name: &str) -> Option<(Meaning, u32)> {
        let digits = name.bytes().rev().take(10).take_while(u8::is_ascii_digit).count();
        std::iter::once(&self.inner).chain(self.outer.iter().rev()).find_map(|block| {
            let numbered = (name.len() - digits..name.len()).find_map(|cut| {
                let (meaning, number) =
                    (block.prefixes.get(&name[..cut])?, name[cut..].parse().ok()?);
                let fits =
                    matches!(meaning, Meaning::Registers { count, .. } if Some(number) < *count);
                fits.then(|| (meaning.clone(), number))
            });
            numbered.or_else(|| Some((block.names.get(name)?.clone(), 0)))
        })
    }
}
