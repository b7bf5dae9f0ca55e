//! The declarations of one PTX text.

use std::collections::HashMap;
use std::sync::Arc;

use super::super::code::{CallSite, Slot, Space};
use super::declaration::{Declaration, Initialiser, Parameter};
use super::lexer::{Lexer, Position, Result, Token};

/// Who can see a name. Of two definitions that both are seen, the later kind wins.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Linkage {
    Private,
    Extern,
    Common,
    Weak,
    Visible,
}

pub struct Item<'a> {
    pub name: &'a str,
    pub linkage: Linkage,
    pub position: Position,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    Function(Function),
    Variable(Space, Declaration<'a>, Initialiser),
}

#[derive(Debug, Default)]
pub struct Function {
    pub is_kernel: bool,
    pub results: Vec<Parameter>,
    pub parameters: Vec<Parameter>,
    /// Where its results and parameters end.
    pub end: usize,
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    /// A directive that asks for clusters.
    pub cluster: Option<String>,
    /// Its opening brace, if it is defined.
    pub body: Option<Position>,
}

impl Function {
    /// Whether a call passes what it takes, and expects what it gives.
    pub fn fits(&self, site: &CallSite) -> bool {
        let alike = |own: &[Parameter], slots: &[Slot]| {
            own.iter().map(|parameter| parameter.size as u64).eq(slots.iter().map(|slot| slot.size))
        };
        let results = site.results.is_empty() || alike(&self.results, &site.results);
        !self.is_kernel && results && alike(&self.parameters, &site.arguments)
    }
}

#[derive(Default)]
pub struct Declarations<'a> {
    pub items: Vec<Item<'a>>,
    /// Each second name of a function, and its first.
    pub aliases: Vec<(&'a str, &'a str, Position)>,
    pub files: HashMap<u32, Arc<str>>,
}

pub fn read<'a>(name: &'a str, text: &'a str) -> Result<Declarations<'a>> {
    let mut lexer = Lexer::new(name, text, Position { byte: 0, line: 1 });
    if u32::try_from(text.len()).is_err() {
        return Err(lexer.error("the text is larger than 4 GiB"));
    }
    if !lexer.eat_dot("version") || !matches!(lexer.advance(), Token::Number(_)) {
        return Err(lexer.error("PTX starts with `.version` and a number"));
    }
    let mut found = Declarations::default();
    while lexer.token != Token::End {
        directive(&mut lexer, &mut found)?;
    }
    Ok(found)
}

fn directive<'a>(lexer: &mut Lexer<'a>, found: &mut Declarations<'a>) -> Result<()> {
    let linkages = [
        ("extern", Linkage::Extern),
        ("common", Linkage::Common),
        ("weak", Linkage::Weak),
        ("visible", Linkage::Visible),
    ];
    let linkage = linkages.iter().find(|(word, _)| lexer.eat_dot(word));
    let linkage = linkage.map_or(Linkage::Private, |found| found.1);
    let start = *lexer;
    let position = start.position();
    match lexer.advance() {
        Token::Dot("target") => while lexer.name().map(|_| lexer.eat(b','))? {},
        Token::Dot("address_size") => {
            if lexer.count()? != 64 {
                return Err(start.error("only `.address_size 64` is supported"));
            }
        }
        Token::Dot("file") => {
            let number = lexer.count()?;
            let Token::Quoted(path) = lexer.token else { return Err(lexer.expected("a path")) };
            lexer.advance();
            found.files.insert(number, unescape(path).into());
            // Its time and its size.
            while lexer.eat(b',') {
                lexer.integer()?;
            }
        }
        Token::Dot("section") => {
            lexer.advance();
            lexer.skip_block()?;
        }
        Token::Dot("pragma") => lexer.skip_statement()?,
        Token::Dot("alias") => match lexer.list(b';', Lexer::name)?[..] {
            [alias, function] => found.aliases.push((alias, function, position)),
            _ => return Err(start.error("an alias needs two names")),
        },
        Token::Dot(kind @ ("func" | "entry")) => {
            let (name, function) = function(lexer, kind == "entry")?;
            found.items.push(Item {
                name,
                linkage,
                position,
                content: Content::Function(function),
            });
        }
        Token::Dot(word @ ("global" | "const" | "shared")) => {
            let (space, shape) = (Space::named(word).unwrap_or(Space::Global), lexer.shape()?);
            let items = lexer.list(b';', |lexer| {
                let position = lexer.position();
                let mut variable = lexer.declaration(shape)?;
                let valued =
                    space != Space::Shared && linkage != Linkage::Extern && lexer.eat(b'=');
                let value = valued.then(|| lexer.initialiser(&mut variable)).transpose()?;
                let name = variable.name;
                let content = Content::Variable(space, variable, value.unwrap_or_default());
                Ok(Item { name, linkage, position, content })
            })?;
            found.items.extend(items);
        }
        _ => return Err(start.expected("a function, a variable or a directive")),
    }
    Ok(())
}

fn function<'a>(lexer: &mut Lexer<'a>, is_kernel: bool) -> Result<(&'a str, Function)> {
    let mut function = Function { is_kernel, ..Function::default() };
    if lexer.eat_dot("attribute") {
        lexer.skip_attribute()?;
    }
    if !is_kernel {
        function.results = lexer.parameters(&mut function.end, 8)?;
    }
    let name = lexer.name()?;
    function.parameters = lexer.parameters(&mut function.end, if is_kernel { 1 } else { 8 })?;
    while let Token::Dot(word) = lexer.token {
        let start = *lexer;
        lexer.advance();
        let mut numbers = [1; 3];
        for (index, number) in numbers.iter_mut().enumerate() {
            if index == 0 && matches!(lexer.token, Token::Number(_)) || lexer.eat(b',') {
                *number = lexer.count()?;
            }
        }
        match word {
            "maxntid" => function.max_threads = Some(numbers),
            "reqntid" => function.required_threads = Some(numbers),
            "explicitcluster" | "reqnctapercluster" | "blocksareclusters" => {
                function.cluster = Some(lexer.since(&start).trim_end().into());
            }
            "pragma" => lexer.skip_statement()?,
            "maxnreg"
            | "minnctapersm"
            | "maxnctapersm"
            | "maxclusterrank"
            | "noreturn"
            | "abi_preserve"
            | "abi_preserve_control" => {}
            _ => return Err(start.expected("`{` or `;`")),
        }
    }
    if !lexer.eat(b';') {
        function.body = Some(lexer.position());
        lexer.skip_block()?;
    }
    Ok((name, function))
}

/// Compilers write a path's odd bytes as C does.
fn unescape(quoted: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), quoted.as_bytes());
    loop {
        let (byte, after) = match rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, after)
            }
            [b'\\', byte, after @ ..] | [byte, after @ ..] => (*byte, after),
            [] => return String::from_utf8_lossy(&bytes).into(),
        };
        bytes.push(byte);
        rest = after;
    }
}
