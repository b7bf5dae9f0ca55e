//! Finds a kernel by the name that its source gives it.

use cpp_demangle::{DemangleOptions, Symbol};

use crate::error::{Error, Result};

#[derive(Debug)]
pub(super) struct Name {
    pub symbol: String,
    /// Such as `app::step<float, 4>`.
    pub short: String,
    /// The same with the types of its parameters, if the symbol has them.
    full: String,
}

impl Name {
    pub fn new(symbol: &str) -> Self {
        // nvcc puts its file's name before the symbol of a `static` kernel.
        let start = symbol.starts_with("__nv_static_").then(|| symbol.find("__Z")).flatten();
        let mangled = &symbol[start.map_or(0, |start| start + 1)..];
        let parsed = mangled.starts_with("_Z").then(|| Symbol::new(mangled).ok()).flatten();
        let plain = DemangleOptions::new().no_return_type().hide_expression_literal_types();
        let [short, full] = [plain.no_params(), plain].map(|options| {
            let name = parsed.as_ref().and_then(|it| it.demangle_with_options(&options).ok());
            name.map_or(symbol.into(), |name| name.replace("(anonymous namespace)::", ""))
        });
        Self { symbol: symbol.into(), short, full }
    }

    /// Whether `wanted` is this name with some of its namespaces, its template's arguments or its
    /// parameters left out.
    fn answers_to(&self, wanted: &str) -> bool {
        let template = self.short.split('<').next().unwrap_or_default();
        [&*self.full, &*self.short, template].map(spelling).iter().any(|own| {
            own.strip_suffix(wanted)
                .is_some_and(|outer| outer.is_empty() || outer.ends_with(": : "))
        })
    }
}

/// The words and signs of a name between blanks, less what people and compilers spell differently.
fn spelling(name: &str) -> String {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_alphanumeric() || c == '_' { spaced.push(c) } else { spaced.extend([' ', c, ' ']) }
    }
    let (mut words, mut inside) = (Vec::new(), false);
    for word in spaced.split_whitespace() {
        inside |= ["<", "("].contains(&word);
        match (words.last().copied(), word) {
            (_, "const") | (Some("long" | "short"), "long" | "int") => {}
            (Some("unsigned"), "int") => {}
            (Some(":"), ":") if inside => words.truncate(words.len().saturating_sub(2)),
            (_, "size_t" | "uint64_t") => words.extend(["unsigned", "long"]),
            (_, "uint32_t") => words.push("unsigned"),
            (_, "uint16_t") => words.extend(["unsigned", "short"]),
            (_, "uint8_t") => words.extend(["unsigned", "char"]),
            (_, "int64_t") => words.push("long"),
            (_, "int32_t") => words.push("int"),
            (_, "int16_t") => words.push("short"),
            (_, "int8_t") => words.extend(["signed", "char"]),
            (_, "half") if inside => words.push("__half"),
            _ if word.starts_with(char::is_numeric) => {
                words.push(word.trim_end_matches(['u', 'l', 'U', 'L']))
            }
            _ => words.push(word),
        }
    }
    words.join(" ")
}

/// The one kernel that `wanted` names most exactly. It may be a symbol that another compiler made.
pub(super) fn find<'a>(names: &'a [Name], wanted: &str) -> Result<&'a Name> {
    let squeezed = |name: &str| name.split_whitespace().collect::<String>();
    let typed = Name::new(wanted.trim().trim_start_matches("::")).full;
    let (exact, loose) = (squeezed(&typed), spelling(&typed));
    let tests: [&dyn Fn(&Name) -> bool; 3] = [
        &|name| [&name.short, &name.full].into_iter().any(|own| squeezed(own) == exact),
        &|name| [&name.short, &name.full].into_iter().any(|own| spelling(own) == loose),
        &|name| name.answers_to(&loose),
    ];
    for test in tests {
        match names.iter().filter(|name| test(name)).collect::<Vec<_>>()[..] {
            [] => {}
            [only] => return Ok(only),
            ref several => {
                return Err(Error::AmbiguousKernel {
                    name: wanted.into(),
                    candidates: listed(several),
                });
            }
        }
    }
    let kernels = listed(&names.iter().collect::<Vec<_>>());
    Err(Error::NoSuchKernel { name: wanted.into(), kernels })
}

/// Each by the shortest of its names that no other has.
fn listed(names: &[&Name]) -> Vec<String> {
    let forms: [fn(&Name) -> &String; 2] = [|name| &name.short, |name| &name.full];
    let shortest = |name: &&Name| {
        let is_own = |form: &fn(&Name) -> &String| {
            names.iter().filter(|other| form(other) == form(name)).count() == 1
        };
        forms.into_iter().find(is_own).map_or(&name.symbol, |form| form(name)).clone()
    };
    let mut list: Vec<_> = names.iter().map(shortest).collect();
    list.sort();
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYMBOLS: [&str; 10] = [
        "_Z10ring_bcastPimiPy",
        "_ZN3app4stepEPf",
        "_Z4stepIfLi4EEvN10nvshmem_rs4SpanIT_EE",
        "_Z4stepIyLj8EEvN10nvshmem_rs4SpanIT_EE",
        "_Z5scalePKff",
        "_Z5scalePKdd",
        "_Z4fill",
        "_ZN3app5inner4fillEv",
        "__nv_static_25__030ac9c7_4_a_cu_46492746__ZN36_GLOBAL__N__030ac9c7_4_a_cu_464927466hiddenEi",
        "_Z4flagILb1EN3app1PEEvv",
    ];

    #[test]
    fn a_kernel_answers_to_its_name_as_people_type_it() {
        let names = SYMBOLS.map(Name::new);
        for (index, spellings) in [
            (0, &["ring_bcast", " ring_bcast ", "::ring_bcast", "_Z10ring_bcastPimiPm"][..]),
            (1, &["app::step", "app :: step", "step(float*)"]),
            (2, &["step<float, 4>", "step<float,4>", "step< float , 4 >(Span<float>)"]),
            (3, &["step<uint64_t, 8>", "step<unsigned long long int, 8u>"]),
            (4, &["scale(const float*, float)", "scale(float const*, float)"]),
            (6, &["fill"]),
            (7, &["inner::fill", "app::inner::fill"]),
            (8, &["hidden", "__nv_static_9__0_4_b_cu__ZN12_GLOBAL__N_16hiddenEi"]),
            (9, &["flag", "flag<true, app::P>", "flag<true, P>"]),
        ] {
            for wanted in spellings {
                let found = find(&names, wanted).map(|name| &*name.symbol);
                assert_eq!(found, Ok(SYMBOLS[index]), "{wanted}");
            }
        }
    }

    #[test]
    fn an_ambiguous_name_lists_candidates_that_are_each_found() {
        let names = SYMBOLS.map(Name::new);
        for (wanted, expected) in [
            ("step", &["app::step", "step<float, 4>", "step<unsigned long long, 8>"][..]),
            ("scale", &["scale(double const*, double)", "scale(float const*, float)"]),
        ] {
            let Err(Error::AmbiguousKernel { candidates, .. }) = find(&names, wanted) else {
                panic!("{wanted} is not ambiguous");
            };
            assert_eq!(candidates, expected);
            assert!(candidates.iter().all(|candidate| find(&names, candidate).is_ok()));
        }
        for wanted in ["", "bcast", "pp::step", "step<float, 5>", "<", "::", "_Z"] {
            assert!(matches!(find(&names, wanted), Err(Error::NoSuchKernel { .. })), "{wanted}");
        }
    }
}
