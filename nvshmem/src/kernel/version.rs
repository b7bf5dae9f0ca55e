//! Which releases of NVSHMEM's device code may run on which host library.

use std::sync::Once;

use nvshmem_launch::warn;

use crate::error::{Error, Result, name_release};
use crate::machine::{Release, agree_on_teams};
use crate::runtime::library_version;
use crate::runtime::settings::Settings;

/// The release whose headers the crate's own kernels were compiled against.
pub(crate) const BUILT: Release = [
    nvshmem_sys::NVSHMEM_VENDOR_MAJOR_VERSION,
    nvshmem_sys::NVSHMEM_VENDOR_MINOR_VERSION,
    nvshmem_sys::NVSHMEM_VENDOR_PATCH_VERSION,
];

/// A release as the public API gives it.
pub(super) fn public(release: Release) -> (u32, u32, u32) {
    release.map(|number| number as u32).into()
}

/// Checks device code of release `module` against the host library that this process has loaded.
pub(crate) fn admit(module: Release, settings: &Settings) -> Result<()> {
    check(module, library_version(), settings.strict_versions)
}

/// The library serves older device code of its own major release. `strict` refuses that too.
fn check(module: Release, library: Release, strict: bool) -> Result<()> {
    let served = module[0] == library[0] && module[1] <= library[1];
    if served && (!strict || module == library) {
        return Ok(());
    }
    Err(Error::ModuleVersion { module: public(module), library: public(library), strict: served })
}

/// Says once if a user's kernels cannot synchronise teams other than the world.
pub(crate) fn warn_about_teams(module: Release) {
    static WARNING: Once = Once::new();
    let library = library_version();
    if !agree_on_teams(module, library) {
        let [module, library] = [module, library].map(|release| name_release(&public(release)));
        WARNING.call_once(|| {
            warn(format!(
                "kernels built with NVSHMEM {module} run on library {library}, so their barriers \
                 and collectives are right only on the world team. Build them with {library}"
            ))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_older_code_of_the_same_major_release_is_served() {
        let served = |module| check(module, [3, 4, 5], false).is_ok();
        assert_eq!([[3, 4, 5], [3, 4, 9], [3, 2, 1]].map(served), [true; 3]);
        assert_eq!([[3, 5, 0], [2, 4, 5], [4, 0, 0]].map(served), [false; 3]);
    }

    #[test]
    fn strict_mode_refuses_any_difference() {
        assert_eq!(check([3, 4, 5], [3, 4, 5], true), Ok(()));
        let message = check([3, 4, 5], [3, 9, 1], true).unwrap_err().to_string();
        assert!(
            ["3.4.5", "3.9.1", "strict"].iter().all(|part| message.contains(part)),
            "{message}"
        );
    }
}
