//! What the text of PTX says about its kernels.

use std::collections::{HashMap, HashSet};

/// A kernel's symbol, and the size and alignment of each parameter.
pub(super) struct Entry<'a> {
    pub symbol: &'a str,
    pub parameters: Vec<(u64, u64)>,
}

pub(super) fn entries(ptx: &str) -> Vec<Entry<'_>> {
    let mut entries = Vec::new();
    let mut lines = ptx.lines().map(code);
    while let Some(line) = lines.next() {
        let Some((_, rest)) = line.split_once(".entry ") else { continue };
        let (symbol, rest) = rest.split_once('(').unwrap_or((rest, ")"));
        let list = lines.by_ref().take(if rest.contains(')') { 0 } else { usize::MAX });
        let parameters = list.take_while(|line| line.starts_with(".param")).map(layout).collect();
        entries.push(Entry { symbol: symbol.trim(), parameters });
    }
    entries
}

fn code(line: &str) -> &str {
    line.split_once("//").map_or(line, |(code, _)| code).trim()
}

/// Of `.param .u32 name` or `.param .align 8 .b8 name[16]`.
fn layout(declaration: &str) -> (u64, u64) {
    let words: Vec<_> = declaration.split([' ', '\t', '[', ']']).collect();
    let bits = words.iter().find_map(|word| word.strip_prefix('.')?.get(1..)?.parse::<u64>().ok());
    let numbers: Vec<u64> = words.iter().filter_map(|word| word.parse().ok()).collect();
    match (bits.unwrap_or(0) / 8, &numbers[..]) {
        (bytes, &[align, count]) => (bytes * count, align),
        (bytes, _) => (bytes, bytes),
    }
}

/// The 32-bit words of a global variable, less any zeros at its end.
pub(super) fn words_of(ptx: &str, variable: &str) -> Vec<u32> {
    let declared = format!(" {variable}[");
    let mut lines = ptx.lines().filter(|line| line.contains(".global"));
    let values = lines.find_map(|line| line.split_once(&declared)?.1.split(['{', '}']).nth(1));
    let bytes: Vec<u8> =
        values.unwrap_or("").split(',').filter_map(|byte| byte.trim().parse().ok()).collect();
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte));
    bytes.chunks(4).map(word).collect()
}

/// Assembles the sections of debug information. Addresses of code and data become 0.
pub(super) fn sections(ptx: &str) -> HashMap<&str, Vec<u8>> {
    let (mut sections, mut labels) = (HashMap::<_, Vec<u8>>::new(), HashMap::new());
    // The first pass finds the labels, to which names in a table of strings refer.
    for _ in 0..2 {
        sections.clear();
        let mut current = None;
        for line in ptx.lines().skip_while(|line| !line.contains(".section")).map(code) {
            let (word, rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
            if word == ".section" {
                current = rest.split_whitespace().next();
            }
            let Some(bytes) = current.map(|name| sections.entry(name).or_default()) else {
                continue;
            };
            if let Some(label) = word.strip_suffix(':') {
                labels.insert(label, bytes.len() as i128);
            } else if let Some(bits) = word.strip_prefix(".b").and_then(|n| n.parse::<u8>().ok()) {
                let term = |term: &str| term.parse().ok().or(labels.get(term).copied());
                for value in rest.split(',') {
                    let sum: i128 = value.split('+').filter_map(|part| term(part.trim())).sum();
                    bytes.extend(sum.to_le_bytes().iter().take(usize::from(bits / 8)));
                }
            }
        }
    }
    sections
}

/// Every name that the function or variable `start` leads to, through any number of others.
pub(super) fn reachable<'a>(ptx: &'a str, start: &'a str) -> HashSet<&'a str> {
    let mut mentions = HashMap::<_, Vec<_>>::new();
    let mut owner = None;
    for line in ptx.lines().take_while(|line| !line.contains(".section")) {
        let words = code(line).split(|c: char| !c.is_alphanumeric() && !"_$.%".contains(c));
        let mut names = words.filter(|word| {
            word.starts_with(|c: char| c.is_alphabetic() || "_$".contains(c))
                && !word.starts_with("func_retval")
        });
        let defines = [".func", ".entry", ".global", ".const"].iter().any(|it| line.contains(it));
        if line.starts_with('.') && defines || owner.is_none() {
            owner = names.next();
        }
        mentions.entry(owner).or_default().extend(names);
    }
    let (mut found, mut pending) = (HashSet::new(), vec![start]);
    while let Some(name) = pending.pop() {
        if found.insert(name) {
            pending.extend(mentions.get(&Some(name)).into_iter().flatten());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = "\
.extern .func barrier
()
;
.global .align 8 .u64 table[1] = {helper};
.visible .global .align 4 .b8 marker[12] = {1, 0, 0, 0, 0, 0, 0, 0, 0, 1};
.func  (.param .b32 func_retval0) helper()
{
\tcall.uni
\tbarrier, ();
}
.visible .entry none()
{
\tret; // table
}
.visible .entry two(
\t.param .u64 .ptr .align 1 two_param_0,
\t.param .align 16 .b8 two_param_1[48]
)
.maxntid 256, 1, 1
{
\tld.global.u64 %rd1, [table];
}
\t.section\t.debug_info
\t{
.b8 1,2 // 3
.b32 second+1
\t}
\t.section\t.debug_str
\t{
.b16 0
second:
\t}";

    #[test]
    fn kernels_variables_and_sections_are_read() {
        let found: Vec<_> = entries(PTX).into_iter().map(|it| (it.symbol, it.parameters)).collect();
        assert_eq!(found, [("none", vec![]), ("two", vec![(8, 8), (48, 16)])]);
        assert_eq!(words_of(PTX, "marker"), [1, 0, 256]);
        assert_eq!(words_of(PTX, "mark"), []);
        assert_eq!(sections(PTX)[".debug_info"], [1, 2, 3, 0, 0, 0]);
    }

    #[test]
    fn calls_are_followed_through_functions_and_tables() {
        assert!(reachable(PTX, "two").contains("barrier"));
        assert!(!reachable(PTX, "none").contains("barrier"));
    }
}
