//! Cuts PTX into tokens, and says where it is wrong.

use std::fmt::{self, Display};

/// What is wrong with a PTX text, and where.
#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    /// The name under which the text was linked.
    pub text: String,
    pub line: u32,
    pub message: String,
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}: {}", self.text, self.line, self.message)
    }
}

impl std::error::Error for Error {}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    /// A directive or a modifier, without its dot.
    Dot(&'a str),
    Number(&'a str),
    /// A string, without its quotes.
    Quoted(&'a str),
    Mark(u8),
    End,
}

/// A byte of a text, and its line.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub byte: u32,
    pub line: u32,
}

/// A place in a text, with the token that starts there.
#[derive(Clone, Copy)]
pub struct Lexer<'a> {
    name: &'a str,
    text: &'a str,
    start: usize,
    end: usize,
    line: u32,
    pub token: Token<'a>,
}

fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

impl<'a> Lexer<'a> {
    pub fn new(name: &'a str, text: &'a str, from: Position) -> Self {
        let start = from.byte as usize;
        let mut lexer = Self { name, text, start, end: start, line: from.line, token: Token::End };
        lexer.advance();
        lexer
    }

    pub fn position(&self) -> Position {
        Position { byte: self.start as u32, line: self.line }
    }

    /// The text from an earlier token up to this one.
    pub fn since(&self, earlier: &Self) -> &'a str {
        self.text.get(earlier.start..self.start).unwrap_or_default()
    }

    /// The text from this token on.
    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.start..]
    }

    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(0)
    }

    fn scan(&self, mut at: usize, wanted: impl Fn(u8) -> bool) -> usize {
        while self.byte(at) != 0 && wanted(self.byte(at)) {
            at += 1;
        }
        at
    }

    /// Moves past blanks and comments.
    fn skip_blanks(&mut self) {
        loop {
            match (self.byte(self.end), self.byte(self.end + 1)) {
                (b'\n', _) => (self.end, self.line) = (self.end + 1, self.line + 1),
                (b' ' | b'\t' | b'\r' | 0x0c, _) => self.end += 1,
                (b'/', b'/') => self.end = self.scan(self.end, |byte| byte != b'\n'),
                (b'/', b'*') => {
                    let Some(length) = self.text[self.end + 2..].find("*/") else { return };
                    self.line += self.text[self.end..][..length + 2].matches('\n').count() as u32;
                    self.end += length + 4;
                }
                _ => return,
            }
        }
    }

    /// Moves to the next token, and returns the one that it leaves.
    pub fn advance(&mut self) -> Token<'a> {
        let left = self.token;
        self.skip_blanks();
        let start = self.end;
        let (first, second) = (self.byte(start), self.byte(start + 1));
        // `.2d` after a word is a modifier, and `.2` elsewhere a number.
        let joined = start > 0 && in_name(self.byte(start - 1));
        let mut end = start + 1;
        self.token = match first {
            0 => {
                end = start;
                Token::End
            }
            _ if first.is_ascii_digit() || first == b'.' && second.is_ascii_digit() && !joined => {
                end = self.scan(start, |byte| in_name(byte) || byte == b'.');
                let decimal = !second.is_ascii_alphabetic() || second | 0x20 == b'e';
                if decimal && self.byte(end - 1) | 0x20 == b'e' && b"+-".contains(&self.byte(end)) {
                    end = self.scan(end + 1, in_name);
                }
                Token::Number(&self.text[start..end])
            }
            b'.' if in_name(second) => {
                end = self.scan(end, |byte| in_name(byte) || byte == b':');
                Token::Dot(&self.text[start + 1..end])
            }
            _ if in_name(first) || first == b'%' && in_name(second) => {
                end = self.scan(end, in_name);
                Token::Name(&self.text[start..end])
            }
            b'"' => {
                while !matches!(self.byte(end), b'"' | b'\n' | 0) {
                    end +=
                        if self.byte(end) == b'\\' && self.byte(end + 1) >= b' ' { 2 } else { 1 };
                }
                if self.byte(end) == b'"' {
                    end += 1;
                    Token::Quoted(&self.text[start + 1..end - 1])
                } else {
                    Token::Mark(first)
                }
            }
            _ => Token::Mark(first),
        };
        (self.start, self.end) = (start, end);
        left
    }

    /// Moves past a block in braces, much faster than token by token.
    pub fn skip_block(&mut self) -> Result<()> {
        if self.token != Token::Mark(b'{') {
            return Err(self.expected("`{`"));
        }
        let (opening, mut depth) = (*self, 0_usize);
        loop {
            match self.advance() {
                Token::Mark(b'{') => depth += 1,
                Token::Mark(b'}') if depth == 1 => return Ok(()),
                Token::Mark(b'}') => depth -= 1,
                Token::End => return Err(opening.error("this `{` is never closed")),
                _ => {}
            }
            if !matches!(self.token, Token::Mark(b'{' | b'}')) {
                for &byte in &self.text.as_bytes()[self.end..] {
                    if matches!(byte, b'{' | b'}' | b'/' | b'"' | 0) {
                        break;
                    }
                    self.line += u32::from(byte == b'\n');
                    self.end += 1;
                }
            }
        }
    }

    /// Moves past the next `;`.
    pub fn skip_statement(&mut self) -> Result<()> {
        while !matches!(self.token, Token::Mark(b';') | Token::End) {
            self.advance();
        }
        self.expect(b';')
    }

    fn eat_token(&mut self, token: Token) -> bool {
        let found = self.token == token;
        if found {
            self.advance();
        }
        found
    }

    pub fn eat(&mut self, mark: u8) -> bool {
        self.eat_token(Token::Mark(mark))
    }

    pub fn eat_dot(&mut self, word: &str) -> bool {
        self.eat_token(Token::Dot(word))
    }

    pub fn eat_name(&mut self, name: &str) -> bool {
        self.eat_token(Token::Name(name))
    }

    pub fn expect(&mut self, mark: u8) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { Err(self.expected(format_args!("`{}`", mark as char))) }
    }

    pub fn name(&mut self) -> Result<&'a str> {
        let Token::Name(name) = self.token else { return Err(self.expected("a name")) };
        self.advance();
        Ok(name)
    }

    /// Reads items with commas between them, and the mark that ends them.
    pub fn list<T>(
        &mut self,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(b',') {
                return Err(self.expected(format_args!("`,` or `{}`", close as char)));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn error(&self, message: impl Display) -> Error {
        Error { text: self.name.into(), line: self.line, message: message.to_string() }
    }

    pub fn expected(&self, what: impl Display) -> Error {
        let found = String::from_utf8_lossy(&self.rest()[..(self.end - self.start).min(80)]);
        match self.token {
            Token::End => self.error(format_args!("expected {what}, but the text ends")),
            _ => self.error(format_args!("expected {what}, found `{found}`")),
        }
    }
}
