//! The tree of functions and types in DWARF debug information.

use std::collections::HashMap;

use gimli::{AttributeValue, DwTag, EndianSlice, LittleEndian};

/// A function, a parameter, a type or a member.
pub(super) struct Node {
    pub tag: DwTag,
    pub name: String,
    /// The symbol, where it differs from the name.
    pub symbol: Option<String>,
    /// The outermost namespace, which for Rust is the crate. nvcc gives none.
    pub origin: String,
    pub size: Option<u64>,
    pub align: Option<u64>,
    /// The length of an array's dimension.
    pub count: Option<u64>,
    pub encoding: Option<gimli::DwAte>,
    target: Option<usize>,
    children: Vec<usize>,
}

/// Nodes by their offsets.
pub(super) struct Tree(HashMap<usize, Node>);

impl Tree {
    pub fn read(sections: &HashMap<&str, Vec<u8>>) -> gimli::Result<Self> {
        let dwarf = gimli::Dwarf::load(|id| {
            let bytes = sections.get(id.name()).map_or(&[][..], Vec::as_slice);
            gimli::Result::Ok(EndianSlice::new(bytes, LittleEndian))
        })?;
        let mut nodes = HashMap::<usize, Node>::new();
        let mut units = dwarf.units();
        while let Some(unit) = units.next()? {
            let abbreviations = dwarf.abbreviations(&unit)?;
            let start = unit.offset().as_debug_info_offset().map_or(0, |offset| offset.0);
            let (mut entries, mut path) = (unit.entries(&abbreviations), Vec::new());
            while let Some((deeper, entry)) = entries.next_dfs()? {
                path.truncate((path.len() as isize + deeper - 1).max(0) as usize);
                let value = |name| entry.attr_value(name).ok().flatten();
                let number = |name| value(name)?.udata_value();
                let text = |name| {
                    Some(value(name)?.string_value(&dwarf.debug_str)?.to_string_lossy().into())
                };
                let outermost = path.get(1).map(|offset| &nodes[offset]);
                let namespace = outermost.filter(|node| node.tag == gimli::DW_TAG_namespace);
                let node = Node {
                    tag: entry.tag(),
                    name: text(gimli::DW_AT_name).unwrap_or_default(),
                    symbol: text(gimli::DW_AT_linkage_name)
                        .or_else(|| text(gimli::DW_AT_MIPS_linkage_name)),
                    origin: namespace.map(|node| node.name.clone()).unwrap_or_default(),
                    size: number(gimli::DW_AT_byte_size),
                    align: number(gimli::DW_AT_alignment),
                    count: number(gimli::DW_AT_count)
                        .or_else(|| number(gimli::DW_AT_upper_bound)?.checked_add(1)),
                    encoding: match value(gimli::DW_AT_encoding) {
                        Some(AttributeValue::Encoding(encoding)) => Some(encoding),
                        _ => None,
                    },
                    target: match value(gimli::DW_AT_type) {
                        Some(AttributeValue::UnitRef(offset)) => Some(start + offset.0),
                        Some(AttributeValue::DebugInfoRef(offset)) => Some(offset.0),
                        _ => None,
                    },
                    children: Vec::new(),
                };
                let offset = start + entry.offset().0;
                if let Some(parent) = path.last().and_then(|parent| nodes.get_mut(parent)) {
                    parent.children.push(offset);
                }
                nodes.insert(offset, node);
                path.push(offset);
            }
        }
        Ok(Self(nodes))
    }

    /// Every function, by its symbol.
    pub fn functions(&self) -> HashMap<&str, &Node> {
        let functions = self.0.values().filter(|node| node.tag == gimli::DW_TAG_subprogram);
        functions.map(|node| (node.symbol.as_deref().unwrap_or(&node.name), node)).collect()
    }

    /// The type of a parameter or a member, or the one that a type is made from.
    pub fn target(&self, node: &Node) -> Option<&Node> {
        self.0.get(&node.target?)
    }

    pub fn children<'a>(&'a self, node: &'a Node, tag: DwTag) -> impl Iterator<Item = &'a Node> {
        node.children.iter().map(|offset| &self.0[offset]).filter(move |child| child.tag == tag)
    }
}
