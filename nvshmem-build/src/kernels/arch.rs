//! GPU architectures.

use std::process::Command;

use crate::{Error, Result, Toolkit, cargo, process};

const VARIABLE: &str = "NVSHMEM_RS_CUDA_ARCHS";

/// One for each generation from Ampere on: code for 80 also runs on 86 and 89, and for 100 on 103.
const DEFAULT: [&str; 4] = ["80", "90", "100", "120"];

/// The architectures to build for, such as `90` or `90a`: those `asked` for in the build script, or
/// else those in the variable, or else the defaults.
pub(super) fn resolve(asked: &[String], toolkit: &Toolkit) -> Result<Vec<String>> {
    let mut nvcc = Command::new(toolkit.nvcc());
    let listing = process::run(nvcc.arg("--list-gpu-code"), "ask nvcc for its architectures")?;
    let variable = cargo::var(VARIABLE).map(|list| list.to_string_lossy().into_owned());
    choose(asked, variable.as_deref(), &listing.stdout)
}

fn choose(asked: &[String], variable: Option<&str>, listing: &str) -> Result<Vec<String>> {
    let known: Vec<_> =
        listing.split_whitespace().filter_map(|code| code.strip_prefix("sm_")).collect();
    let (setting, wanted): (_, Vec<&str>) = match (asked, variable) {
        ([], None) => ("the default", DEFAULT.into_iter().filter(|a| known.contains(a)).collect()),
        ([], Some(list)) => (VARIABLE, list.split([',', ';']).collect()),
        _ => ("the architecture", asked.iter().map(String::as_str).collect()),
    };
    let mut chosen = Vec::new();
    for word in wanted {
        let arch = word.trim().to_ascii_lowercase().trim_start_matches("sm_").replace('.', "");
        if !known.contains(&arch.strip_suffix(['a', 'f']).unwrap_or(&arch)) {
            let problem = format!("this nvcc compiles only for {}.", known.join(", "));
            return Err(Error::setting(setting, word, problem));
        }
        if !chosen.contains(&arch) {
            chosen.push(arch);
        }
    }
    Ok(chosen)
}

/// The number of an architecture that `resolve` gave.
pub(super) fn number(arch: &str) -> u32 {
    arch.trim_end_matches(['a', 'f']).parse().expect("nvcc lists numbers")
}

pub(super) fn flag(arch: &str) -> String {
    format!("-gencode=arch=compute_{arch},code=sm_{arch}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const CUDA_12_4: &str = "sm_70\nsm_75\nsm_80\nsm_86\nsm_89\nsm_90\n";

    #[test]
    fn the_default_leaves_out_what_nvcc_lacks() {
        assert_eq!(choose(&[], None, CUDA_12_4).unwrap(), ["80", "90"]);
    }

    #[test]
    fn the_variable_takes_the_usual_spellings() {
        let chosen = choose(&[], Some(" SM_80, 8.6;90A,sm_80\n"), CUDA_12_4).unwrap();
        assert_eq!(chosen, ["80", "86", "90a"]);
    }

    #[test]
    fn the_build_script_wins_over_the_variable() {
        assert_eq!(choose(&["75".into()], Some("90"), CUDA_12_4).unwrap(), ["75"]);
    }

    #[test]
    fn an_unknown_architecture_is_refused_with_the_known_ones() {
        for bad in ["120", "90,", "hopper", "90 -G"] {
            let error = choose(&[], Some(bad), CUDA_12_4).unwrap_err().to_string();
            assert!(error.starts_with(VARIABLE) && error.contains("70, 75, 80"), "{error}");
        }
    }
}
