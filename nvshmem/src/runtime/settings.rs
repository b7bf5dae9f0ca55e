//! Resolves a `Config` and the environment into the values that a job runs with.

use std::path::PathBuf;
use std::time::Duration;

use nvshmem_launch::variables::switch;

use crate::config::{Algorithm, Config};
use crate::error::{Error, Result};
use crate::machine::Release;

const GIB: usize = 1 << 30;

/// Every option that this crate acts on.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub checked: bool,
    pub algorithm: Algorithm,
    pub timeout: Option<Duration>,
    pub warn_after: Duration,
    pub abort_when_blocked: bool,
    pub strict_versions: bool,
    /// Where PE 0 writes the trace.
    pub trace: Option<PathBuf>,
    /// The user's limit on the sum of all buffers.
    pub heap_size: Option<usize>,
    /// The library's limit on mapped memory.
    pub heap_ceiling: usize,
    /// The unit in which the heap grows.
    pub heap_step: usize,
    /// `NVSHMEM_MAX_TEAMS`.
    pub max_teams: Option<usize>,
    /// The largest source that the library's reduce-scatter has scratch space for.
    pub reduce_scatter_bytes: usize,
    /// Whether `NVSHMEM_MAX_CTAS` is set.
    pub blocks_overridden: bool,
    /// Whether the library may use NVLink multicast, where the machine has it.
    pub allows_multicast: bool,
    /// Whether other code started the library.
    pub attached: bool,
    /// What the library must find in the environment.
    pub variables: Vec<(String, String)>,
}

impl Settings {
    /// Resolves `config` against the environment of this process.
    pub fn new(config: &Config, library: Release) -> Result<Self> {
        let environment =
            |name: &str| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        Self::resolve(config, library, &environment)
    }

    fn resolve(
        config: &Config,
        library: Release,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        for (name, value) in &config.variables {
            if !name.starts_with("NVSHMEM_") || name.contains(['=', '\0']) {
                return Err(invalid(
                    "an option's name",
                    name,
                    "use one of the NVSHMEM_* variables",
                ));
            }
            if value.contains('\0') {
                return Err(invalid(name, value, "leave out the NUL character"));
            }
        }
        let source = Source { config, environment };
        // 3.9.1 is known to have the larger ceiling, and 3.4.5 the smaller, which is safe to assume.
        let newer = library >= [3, 9, 0];

        let mut variables = config.variables.clone();
        let mut heap_ceiling = source
            .read("NVSHMEM_MAX_MEMORY_PER_GPU", SIZE)?
            .unwrap_or(if newer { 256 * GIB } else { 128 * GIB });
        source.read("NVSHMEM_SYMMETRIC_SIZE", SIZE)?;
        if let Some(bytes) = config.heap_size {
            if bytes > 1 << 46 {
                return Err(invalid("the heap size", &bytes.to_string(), "stay below 64 TiB"));
            }
            // A heap of fixed size also holds this crate's own areas; a growing one, the teams too.
            variables.push(("NVSHMEM_SYMMETRIC_SIZE".into(), (bytes + GIB / 16).to_string()));
            if bytes + 4 * GIB > heap_ceiling {
                heap_ceiling = bytes + 4 * GIB;
                variables.push(("NVSHMEM_MAX_MEMORY_PER_GPU".into(), heap_ceiling.to_string()));
            }
        }
        source.read("NVSHMEM_RS_RACES", RACES)?;
        let max_teams = source.read("NVSHMEM_MAX_TEAMS", TEAMS)?;
        let scratch = source.read("NVSHMEM_REDUCE_SCRATCH_SIZE", SIZE)?.unwrap_or(512 << 10);

        Ok(Self {
            checked: source.or(config.checked, "NVSHMEM_RS_CHECKED", FLAG)?.unwrap_or(false),
            algorithm: source
                .or(config.algorithm, "NVSHMEM_RS_ALGORITHM", ALGORITHM)?
                .unwrap_or_default(),
            timeout: source.or(config.timeout, "NVSHMEM_RS_TIMEOUT", SECONDS)?,
            warn_after: source
                .or(config.warn_after, "NVSHMEM_RS_WARN_AFTER", SECONDS)?
                .unwrap_or(Duration::from_secs(60)),
            abort_when_blocked: source
                .or(config.abort_when_blocked, "NVSHMEM_RS_ABORT_WHEN_BLOCKED", FLAG)?
                .unwrap_or(false),
            strict_versions: source
                .or(config.strict_versions, "NVSHMEM_RS_STRICT_VERSIONS", FLAG)?
                .unwrap_or(false),
            trace: source.read("NVSHMEM_RS_TRACE", FILE)?,
            heap_size: config.heap_size,
            heap_ceiling,
            heap_step: source
                .read("NVSHMEM_CUMEM_GRANULARITY", STEP)?
                .unwrap_or(GIB / 2)
                .max(2 << 20),
            max_teams,
            reduce_scatter_bytes: scratch / 2,
            blocks_overridden: source.text("NVSHMEM_MAX_CTAS").is_some(),
            allows_multicast: !["NVSHMEM_DISABLE_NVLS", "NVSHMEM_DISABLE_CUDA_VMM"]
                .iter()
                .any(|name| source.library_flag(name)),
            attached: false,
            variables,
        })
    }
}

/// A kind of value: its parser, and what to say when that fails.
struct Format<T>(fn(&str) -> Option<T>, &'static str);

const SIZE: Format<usize> = Format(parse_size, "give bytes, with an optional K, M, G or T");
const STEP: Format<usize> = Format(
    |text| parse_size(text).filter(|bytes| bytes.is_power_of_two() && *bytes <= 2 * GIB),
    "give a power of two of at most 2G",
);
const TEAMS: Format<usize> = Format(
    |text| text.parse().ok().filter(|teams| (1..=1024).contains(teams)),
    "give a number from 1 to 1024",
);
const SECONDS: Format<Duration> = Format(
    |text| Duration::try_from_secs_f64(text.parse().ok()?).ok().filter(|time| !time.is_zero()),
    "give a positive number of seconds",
);
const FILE: Format<PathBuf> = Format(|text| Some(text.into()), "give a file");
const FLAG: Format<bool> = Format(switch, "give 1 or 0, true or false, yes or no, on or off");
const ALGORITHM: Format<Algorithm> = Format(
    |text| match &*text.to_ascii_lowercase() {
        "auto" => Some(Algorithm::Auto),
        "library" => Some(Algorithm::Library),
        "direct" => Some(Algorithm::Direct),
        _ => None,
    },
    "give auto, library or direct",
);

/// Only the emulator acts on it.
const RACES: Format<()> = Format(
    |text| ["deny", "warn", "off"].contains(&&*text.to_ascii_lowercase()).then_some(()),
    "give deny, warn or off",
);

struct Source<'a> {
    config: &'a Config,
    environment: &'a dyn Fn(&str) -> Option<String>,
}

impl Source<'_> {
    fn text(&self, name: &str) -> Option<String> {
        let set = self.config.variables.iter().rev().find(|(set, _)| set == name);
        set.map(|(_, value)| value.clone()).or_else(|| (self.environment)(name))
    }

    /// Reads a switch by the library's own rule.
    fn library_flag(&self, name: &str) -> bool {
        self.text(name).is_some_and(|text| !text.starts_with(['0', 'n', 'N', 'f', 'F']))
    }

    fn read<T>(&self, name: &str, Format(parse, remedy): Format<T>) -> Result<Option<T>> {
        let text = self.text(name).filter(|text| !text.trim().is_empty());
        text.map(|text| parse(text.trim()).ok_or_else(|| invalid(name, &text, remedy))).transpose()
    }

    fn or<T>(&self, explicit: Option<T>, name: &str, format: Format<T>) -> Result<Option<T>> {
        if explicit.is_some() { Ok(explicit) } else { self.read(name, format) }
    }
}

fn invalid(name: &str, value: &str, remedy: &'static str) -> Error {
    Error::InvalidOption { name: name.into(), value: value.into(), remedy }
}

/// Reads a size as the library does: a decimal number, then a unit of which one letter counts.
fn parse_size(text: &str) -> Option<usize> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit.chars().next() {
        None => 0,
        Some(letter) => 10 * (1 + "kmgt".find(letter.to_ascii_lowercase())?),
    };
    let bytes = number.parse::<f64>().ok()? * (1u64 << shift) as f64;
    (0.0..=(1u64 << 60) as f64).contains(&bytes).then(|| bytes.ceil() as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(config: Config, variables: &[(&str, &str)]) -> Result<Settings> {
        let environment = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.into());
        Settings::resolve(&config, [3, 4, 5], &environment)
    }

    #[test]
    fn sizes_take_units_and_fractions() {
        assert_eq!(parse_size("512"), Some(512));
        assert_eq!(parse_size("1.5k"), Some(1536));
        assert_eq!(parse_size("2GiB"), Some(2 * GIB));
        assert_eq!([parse_size("-1"), parse_size("1x"), parse_size("G")], [None; 3]);
    }

    #[test]
    fn the_config_wins_over_the_environment() {
        let variables = [("NVSHMEM_MAX_TEAMS", "40"), ("NVSHMEM_RS_CHECKED", "1")];
        let inherited = resolve(Config::new(), &variables).unwrap();
        assert_eq!((inherited.max_teams, inherited.checked), (Some(40), true));
        let set = resolve(Config::new().max_teams(50).checked(false), &variables).unwrap();
        assert_eq!((set.max_teams, set.checked), (Some(50), false));
    }

    #[test]
    fn a_large_heap_raises_the_ceiling() {
        let settings = resolve(Config::new().heap_size(200 * GIB), &[]).unwrap();
        assert!(settings.heap_ceiling > 200 * GIB);
        assert!(settings.variables.iter().any(|(name, _)| name == "NVSHMEM_MAX_MEMORY_PER_GPU"));
    }

    #[test]
    fn values_take_any_letter_case_and_blanks() {
        let variables = [
            ("NVSHMEM_RS_ALGORITHM", " Direct\r\n"),
            ("NVSHMEM_RS_CHECKED", "Yes "),
            ("NVSHMEM_RS_STRICT_VERSIONS", "ON"),
            ("NVSHMEM_RS_ABORT_WHEN_BLOCKED", " "),
            ("NVSHMEM_RS_TIMEOUT", "\t1E1"),
        ];
        let settings = resolve(Config::new(), &variables).unwrap();
        assert_eq!(settings.algorithm, Algorithm::Direct);
        assert!(settings.checked && settings.strict_versions && !settings.abort_when_blocked);
        assert_eq!(settings.timeout, Some(Duration::from_secs(10)));
    }

    #[test]
    fn the_default_ceiling_follows_the_release() {
        let ceiling = |it| Settings::resolve(&Config::new(), it, &|_| None).unwrap().heap_ceiling;
        assert_eq!([[3, 4, 5], [3, 6, 5], [3, 9, 1]].map(|it| ceiling(it) / GIB), [128, 128, 256]);
    }

    #[test]
    fn bad_values_are_named() {
        let error = resolve(Config::new(), &[("NVSHMEM_RS_TIMEOUT", "soon")]).unwrap_err();
        assert!(error.to_string().starts_with("NVSHMEM_RS_TIMEOUT cannot be \"soon\""));
        assert!(resolve(Config::new().set("PATH", "/"), &[]).is_err());
        assert!(resolve(Config::new().set("NVSHMEM_DEBUG", "a\0b"), &[]).is_err());
        assert!(resolve(Config::new().heap_size(usize::MAX), &[]).is_err());
    }
}
