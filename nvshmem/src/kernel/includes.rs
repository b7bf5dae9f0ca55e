//! Finds every file that a compilation could read, since NVRTC does not tell.
//!
//! Conditions are not evaluated, so it finds too many. It also notes each place where a header was
//! sought in vain, because one that appears there would be read instead.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(super) fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// What was at a path.
#[derive(Debug, PartialEq)]
pub(super) struct Stamp {
    pub path: PathBuf,
    /// The SDK's many files are told by their sizes and times, and all others by their contents.
    pub installed: bool,
    pub digest: u64,
}

impl Stamp {
    pub fn of(path: PathBuf, installed: bool) -> Self {
        let file = fs::metadata(&path).ok().filter(fs::Metadata::is_file);
        let digest = match file {
            None => 0,
            Some(file) if installed => digest((file.len(), file.modified().ok())),
            Some(_) => digest(fs::read(&path).ok()),
        };
        Self { path, installed, digest }
    }

    pub fn holds(&self) -> bool {
        Self::of(self.path.clone(), self.installed).digest == self.digest
    }
}

#[derive(Default)]
struct Scan {
    /// The include path, with whether each folder is the SDK's.
    folders: Vec<(PathBuf, bool)>,
    sought: BTreeSet<String>,
    stamps: BTreeMap<OsString, Stamp>,
    /// Without their links and `..`s, so that headers that include each other come to an end.
    read: BTreeSet<(PathBuf, PathBuf)>,
    pending: Vec<(PathBuf, bool)>,
    /// Every value that a macro is given outside the SDK.
    macros: BTreeMap<String, BTreeSet<String>>,
    /// The macros that name headers, each with the folder of the file that includes it.
    computed: BTreeSet<(String, PathBuf)>,
}

/// What `texts` can include, under NVRTC's `flags` and with the SDK's `folders`. `None` if only a
/// preprocessor could tell.
pub(super) fn find(texts: &[&str], flags: &[OsString], folders: &[&Path]) -> Option<Vec<Stamp>> {
    let here = Path::new(".");
    let mut scan = Scan::default();
    scan.folders.extend(values(flags, ["--include-path", "-I"]).map(|dir| (dir.into(), false)));
    scan.folders.push((here.into(), false));
    scan.folders.extend(folders.iter().map(|&dir| (dir.into(), true)));
    for definition in values(flags, ["--define-macro", "-D"]).map(OsStr::to_string_lossy) {
        let (name, value) = definition.split_once('=').unwrap_or((&definition, "1"));
        scan.macros.entry(name.into()).or_default().insert(value.into());
    }
    for header in values(flags, ["--pre-include", "-include"]) {
        scan.seek(&format!("<{}>", header.to_str()?), here, false)?;
    }
    texts.iter().for_each(|text| scan.text(text, here, false));

    loop {
        while let Some((path, installed)) = scan.pending.pop() {
            let text = fs::read(&path).unwrap_or_default();
            scan.text(&String::from_utf8_lossy(&text), path.parent()?, installed);
        }
        for (name, folder) in scan.computed.clone() {
            for value in scan.macros.get(&name)?.clone() {
                scan.seek(&value, &folder, false)?;
            }
        }
        if scan.pending.is_empty() {
            return Some(scan.stamps.into_values().collect());
        }
    }
}

/// The values of an option, which follow its name directly, after `=` or as the next flag.
fn values<'a>(flags: &'a [OsString], names: [&'a str; 2]) -> impl Iterator<Item = &'a OsStr> {
    flags.iter().enumerate().filter_map(move |(index, flag)| {
        let flag = flag.as_bytes().trim_ascii();
        match names.iter().find_map(|name| flag.strip_prefix(name.as_bytes()))? {
            [] => flags.get(index + 1).map(OsString::as_os_str),
            [b'=', value @ ..] | value => Some(OsStr::from_bytes(value.trim_ascii())),
        }
    })
}

fn after_comments(text: &str) -> &str {
    let rest = text.trim_start().strip_prefix("/*").and_then(|rest| rest.split_once("*/"));
    rest.map_or(text.trim_start(), |(_, rest)| after_comments(rest))
}

impl Scan {
    fn text(&mut self, text: &str, folder: &Path, installed: bool) {
        let text = text.trim_start_matches('\u{feff}').replace("\\\r\n", "").replace("\\\n", "");
        // A comment may stand before a directive, and may hold a `#` itself.
        let directives = text
            .lines()
            .flat_map(|line| line.match_indices('#').map(|(at, _)| (&line[..at], &line[at + 1..])));
        for (before, directive) in directives {
            let is_code = before.trim().is_empty() || before.trim_end().ends_with("*/");
            let directive = after_comments(directive);
            let mut operands: Vec<_> = directive.split("__has_include").skip(1).collect();
            operands.extend(directive.strip_prefix("include"));
            for operand in operands {
                let operand = after_comments(operand.trim_start_matches("_next"));
                let (is_test, operand) =
                    (operand.starts_with('('), operand.trim_start_matches('('));
                let is_use = is_test || directive.starts_with("include");
                if self.seek(operand, folder, installed).is_none()
                    && is_use
                    && is_code
                    && !installed
                {
                    let name = operand.trim_start().split([' ', '\t', ')']).next().unwrap_or("");
                    self.computed.insert((name.into(), folder.into()));
                }
            }
            if let Some(definition) = directive.strip_prefix("define").filter(|_| !installed) {
                let (name, value) = definition.trim().split_once([' ', '\t']).unwrap_or_default();
                self.macros.entry(name.into()).or_default().insert(value.into());
            }
        }
    }

    /// Looks for the header with which `operand` begins, if it begins with one.
    fn seek(&mut self, operand: &str, folder: &Path, installed: bool) -> Option<()> {
        let (name, _) = operand.trim_start().strip_prefix(['"', '<'])?.split_once(['"', '>'])?;
        let mut places = Vec::<(PathBuf, _)>::new();
        places.extend(operand.trim_start().starts_with('"').then(|| (folder.into(), installed)));
        if self.sought.insert(name.into()) {
            places.extend(self.folders.clone());
        }
        for (folder, installed) in places {
            let path = folder.join(name);
            let stamp = self.stamps.entry(path.clone().into());
            if stamp.or_insert_with(|| Stamp::of(path.clone(), installed)).digest != 0 {
                let real = (path.parent()?.canonicalize().ok()?, path.file_name()?.into());
                self.pending.extend(self.read.insert(real).then_some((path, installed)));
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_any_file_that_could_be_read_is_noticed() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        let write = |name: &str, text: &str| {
            fs::create_dir_all(path(name).parent().unwrap()).unwrap();
            fs::write(path(name), text).unwrap();
        };
        write(
            "own/a.h",
            "/* #1 */ # /* and */ include /* then */ \\\n \"sub/b.h\"\n// #include nothing more",
        );
        write(
            "own/sub/b.h",
            "\u{feff}#include CHOSEN\n#include \"../a.h\"\n#include \"c.h\"\n#include INNER",
        );
        write("own/first.h", "#define INNER <inner.h>\n#if defined(__has_include)\n#endif");
        write("sdk/library.h", "#include <stdint.h>\n#include SOMETHING(else)");
        let text = "#include <a.h>\n#include <library.h>\n#if __has_include (<maybe.h>)\n#endif";
        let flags: [OsString; 4] = [
            "-I".into(),
            path("own").into(),
            "-DCHOSEN=\"chosen.h\"".into(),
            "--pre-include=first.h".into(),
        ];
        let scan = |text| find(&[text], &flags, &[&path("sdk")]);

        let unread = ["own/other.h", "sdk/other.h"];
        let read =
            ["own/sub/c.h", "own/sub/chosen.h", "own/inner.h", "own/maybe.h", "own/stdint.h"];
        for name in
            [&unread[..], &read, &["sdk/library.h", "own/library.h", "own/first.h"]].concat()
        {
            for addition in ["\n", " "] {
                let stamps = scan(text).unwrap();
                write(name, &(fs::read_to_string(path(name)).unwrap_or_default() + addition));
                assert_eq!(stamps.iter().all(Stamp::holds), unread.contains(&name), "{name}");
            }
        }
        for text in ["#include QUOTED(a.h)", "#define H QUOTED(a.h)\n#include H"] {
            assert_eq!(scan(text), None, "{text}");
        }
    }
}
