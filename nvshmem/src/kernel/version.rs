//! Which releases of NVSHMEM's device code may run on which host library.

use std::sync::Once;

use nvshmem_launch::note;

use crate::error::{Error, Result, name_release};
use crate::runtime::library_version;
use crate::runtime::settings::Settings;

/// Major, minor and patch numbers.
pub(crate) type Release = [i32; 3];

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
    check(module, library_version().into(), settings.strict_versions)
}

/// The library serves older device code of its own major release. `strict` refuses that too.
fn check(module: Release, library: Release, strict: bool) -> Result<()> {
    let served = module[0] == library[0] && module[1] <= library[1];
    if served && (!strict || module == library) {
        return Ok(());
    }
    Err(Error::ModuleVersion { module: public(module), library: public(library), strict: served })
}

/// Whether device code of release `module` finds teams' counters where the library keeps them.
///
/// They moved in 3.5 and in 3.6, for every team but the world, and the library does not check.
fn agree_on_teams(module: Release, library: Release) -> bool {
    module[1].clamp(4, 6) == library[1].clamp(4, 6)
}

/// Whether this crate's own kernels can synchronise a team other than the world.
pub(crate) fn shims_know_teams() -> bool {
    agree_on_teams(BUILT, library_version().into())
}

/// Whether this crate's own kernels sync exactly as the library's do. That is known from the source
/// of 3.4 alone, and a difference would hang a job in which some PEs call the library themselves.
pub(crate) fn shims_know_barriers() -> bool {
    [BUILT, library_version().into()].iter().all(|release| release[..2] == [3, 4])
}

/// Whether the library's `quiet` on a stream is the one that is known from the source of 3.4.
pub(crate) fn knows_quiet() -> bool {
    matches!(library_version(), (3, 4, _))
}

/// Says once if a user's kernels cannot synchronise teams other than the world.
pub(crate) fn warn_about_teams(module: Release) {
    static WARNING: Once = Once::new();
    let library: Release = library_version().into();
    if !agree_on_teams(module, library) {
        let [module, library] = [module, library].map(|release| name_release(&public(release)));
        WARNING.call_once(|| {
            note(format!(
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
    fn teams_moved_twice() {
        let agree = |(module, library)| agree_on_teams([3, module, 0], [3, library, 1]);
        assert_eq!([(4, 4), (5, 5), (6, 9), (9, 9)].map(agree), [true; 4]);
        assert_eq!([(4, 5), (5, 6), (4, 9)].map(agree), [false; 3]);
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
