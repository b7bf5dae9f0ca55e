//! Chooses the Rust type that the host passes for each type of a kernel's parameter.

use super::dwarf::{Node, Tree};

/// A type of the user's, of which the host has its own definition.
#[derive(Clone)]
pub(super) struct Named {
    pub name: String,
    pub size: u64,
    pub align: Option<u64>,
    /// Tells apart two types of one name.
    pub members: Vec<String>,
}

#[derive(Clone)]
pub(super) enum Type {
    /// What a `void*` points to.
    Any,
    /// A path that means the same everywhere.
    Known(String),
    Array(Box<Type>, u64),
    Named(Named),
}

impl Type {
    fn primitive(name: &str) -> Self {
        Self::Known(format!("::core::primitive::{name}"))
    }

    fn exported(name: &str) -> Self {
        Self::Known(format!("::nvshmem::__private::{name}"))
    }

    fn array(self, len: u64) -> Self {
        Self::Array(Box::new(self), len)
    }

    pub fn named(&mut self) -> Option<&mut Named> {
        match self {
            Self::Named(named) => Some(named),
            Self::Array(element, _) => element.named(),
            _ => None,
        }
    }

    pub fn rust(&self) -> String {
        match self {
            Self::Any => String::new(),
            Self::Known(path) => path.clone(),
            Self::Array(element, len) => format!("[{}; {len}]", element.rust()),
            Self::Named(named) => named.name.clone(),
        }
    }
}

/// The words of a name, without its punctuation.
pub(super) fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

pub(super) fn capitalised(word: &str) -> String {
    word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect()
}

/// A type without its aliases and qualifiers.
struct Bare<'a> {
    node: Option<&'a Node>,
    constant: bool,
    aliases: Vec<&'a str>,
}

impl Tree {
    /// The type that `of` has, or is made from.
    fn bare<'a>(&'a self, of: &'a Node) -> Bare<'a> {
        let mut bare = Bare { node: self.target(of), constant: false, aliases: Vec::new() };
        while let Some(node) = bare.node {
            match node.tag {
                gimli::DW_TAG_const_type => bare.constant = true,
                gimli::DW_TAG_typedef => bare.aliases.push(&node.name),
                gimli::DW_TAG_volatile_type | gimli::DW_TAG_restrict_type => {}
                gimli::DW_TAG_array_type => {
                    bare.constant |= self.bare(node).constant;
                    break;
                }
                _ => break,
            }
            bare.node = self.target(node);
        }
        bare
    }

    /// The type of `of`, as the kernel's source spells it.
    pub fn declared(&self, of: &Node) -> String {
        let Some(node) = self.target(of) else { return "void".into() };
        match node.tag {
            _ if !node.name.is_empty() => node.name.clone(),
            gimli::DW_TAG_const_type => match self.declared(node) {
                pointer if pointer.ends_with('*') => pointer,
                other => format!("const {other}"),
            },
            gimli::DW_TAG_pointer_type => self.declared(node) + "*",
            gimli::DW_TAG_array_type => {
                let lengths = self.lengths(node).into_iter();
                lengths.fold(self.declared(node), |text, len| format!("{text}[{len}]"))
            }
            _ => self.declared(node),
        }
    }

    fn lengths(&self, array: &Node) -> Vec<u64> {
        let dimensions = self.children(array, gimli::DW_TAG_subrange_type);
        dimensions.map(|dimension| dimension.count.unwrap_or(0)).collect()
    }

    /// The parameter's role, as the `kernels!` macro knows them, and its type or its elements'.
    pub fn classify(&self, parameter: &Node) -> (&'static str, Type) {
        let Bare { node, aliases, .. } = self.bare(parameter);
        let Some(node) = node else { return ("value", Type::Any) };
        let first = self.children(node, gimli::DW_TAG_member).next();
        let ours = |name: &str, member: &str| {
            let in_header = node.origin.is_empty() && first.is_some_and(|it| it.name == member);
            node.name.split('<').next() == Some(name)
                && (node.origin == "nvshmem_device" || in_header)
        };
        let is_cells = node.origin == "nvshmem_device" && node.name.starts_with("Cells<");
        if is_cells || ours("Span", "data_") {
            let generic = self.children(node, gimli::DW_TAG_template_type_parameter).next();
            let typed = generic.or_else(|| self.bare(first?).node);
            (
                if is_cells { "cells" } else { "span" },
                typed.map_or(Type::Any, |typed| self.element(typed)),
            )
        } else if ours("SignalSpan", "words_") {
            ("signals", Type::Any)
        } else if ours("TeamHandle", "raw_") || aliases.contains(&"nvshmem_team_t") {
            ("team", Type::Any)
        } else if node.tag == gimli::DW_TAG_pointer_type {
            let shared = node.name.starts_with(['&', '*']) && !node.name[1..].starts_with("mut ");
            (if shared || self.bare(node).constant { "const" } else { "mut" }, self.element(node))
        } else {
            ("value", self.value(parameter))
        }
    }

    /// Device memory holds no `bool`, since it may hold any bits.
    fn element(&self, of: &Node) -> Type {
        match self.bare(of).node.and_then(|node| node.encoding) {
            Some(gimli::DW_ATE_boolean) => Type::primitive("u8"),
            _ => self.value(of),
        }
    }

    fn value(&self, of: &Node) -> Type {
        let Bare { node, aliases, .. } = self.bare(of);
        let Some(node) = node else { return Type::Any };
        let (name, size) = (&*node.name, node.size.unwrap_or(0));
        let number = |letter| Type::primitive(&format!("{letter}{}", size * 8));
        match (node.tag, node.encoding) {
            (gimli::DW_TAG_pointer_type, _) => Type::primitive("u64"),
            (gimli::DW_TAG_array_type, _) => {
                self.lengths(node).into_iter().rfold(self.value(node), Type::array)
            }
            _ if size == 0 || name == "c_void" && node.origin == "core" => Type::Any,
            (_, Some(_)) if name == "usize" || aliases.contains(&"size_t") => {
                Type::primitive("usize")
            }
            (_, Some(_)) if name == "isize" || aliases.contains(&"ptrdiff_t") => {
                Type::primitive("isize")
            }
            (_, Some(gimli::DW_ATE_boolean)) => Type::primitive("bool"),
            (_, Some(gimli::DW_ATE_float)) => number('f'),
            // C++'s plain `char` is signed on some hosts only.
            (_, Some(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char)) if name != "char" => {
                number('i')
            }
            (_, Some(_)) => number('u'),
            (gimli::DW_TAG_enumeration_type, _) if node.origin.is_empty() => {
                number(if size == 4 { 'i' } else { 'u' })
            }
            _ => self.built_in(node).unwrap_or_else(|| {
                let declared =
                    if name.is_empty() { aliases.last().unwrap_or(&"Unnamed") } else { name };
                let mut words = words(declared);
                let first = words.next().unwrap_or_default().into();
                let members = self.children(node, gimli::DW_TAG_member);
                Type::Named(Named {
                    name: words.map(capitalised).fold(first, |name: String, word| name + &word),
                    size,
                    align: node.align,
                    members: members.map(|member| member.name.clone()).collect(),
                })
            }),
        }
    }

    /// The structs of CUDA's headers, of `half` and of `nvshmem-device`.
    fn built_in(&self, node: &Node) -> Option<Type> {
        const SCALARS: [&str; 8] =
            ["char", "short", "int", "long", "longlong", "float", "double", "dim"];
        Some(match (&*node.origin, node.name.trim_end_matches("_raw")) {
            ("nvshmem_device", "PeId") => Type::exported("PeId"),
            ("half", "f16") | ("", "__half") => Type::exported("f16"),
            ("half", "bf16") | ("", "__nv_bfloat16") => Type::exported("bf16"),
            ("", "__half2") => Type::exported("f16").array(2),
            ("", "__nv_bfloat162") => Type::exported("bf16").array(2),
            ("", name) if name.starts_with("__nv_fp") => {
                Type::primitive(&format!("u{}", node.size? * 8))
            }
            ("", name) => {
                let (scalar, rest) = name.split_at(name.find(['1', '2', '3', '4'])?);
                let lanes: Vec<_> = self.children(node, gimli::DW_TAG_member).collect();
                let is_vector = SCALARS.contains(&scalar.trim_start_matches('u'))
                    && rest.starts_with(&lanes.len().to_string());
                is_vector.then(|| self.value(lanes[0]).array(lanes.len() as u64))?
            }
            _ => return None,
        })
    }
}
