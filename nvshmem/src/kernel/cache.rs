//! Keeps what was compiled at run time, for the node's other PEs and for later runs.
//!
//! Nothing here can fail: what cannot be read or kept is compiled again.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use nvshmem_launch::Limit;

use super::includes::{Stamp, digest};
use crate::error::Result;
use crate::runtime::Watch;

/// How long to wait for another process's compiler, since that process may have been suspended.
const PATIENCE: Duration = Duration::from_secs(120);

/// Above this, a folder loses its oldest entries.
const MOST_BYTES: u64 = 1 << 30;

/// The folders, of which the first that can be written takes new entries.
pub(super) struct Cache(Vec<PathBuf>);

impl Cache {
    pub fn of_this_user() -> Self {
        let folder = |name| {
            let value = env::var_os(name)?;
            let path = Path::new(OsStr::from_bytes(value.as_bytes().trim_ascii()));
            (path != Path::new("")).then(|| path.to_owned())
        };
        let chosen = folder("NVSHMEM_RS_KERNEL_CACHE").or_else(|| {
            let caches = folder("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
            Some(caches?.join("nvshmem-rs"))
        });
        let chosen = chosen.map(|folder| folder.join("compiled"));
        let is_writable = |folder: &PathBuf| {
            fs::create_dir_all(folder).is_ok() && tempfile::tempfile_in(folder).is_ok()
        };
        let spare = chosen.iter().all(|it| !is_writable(it)).then(|| private_in(&env::temp_dir()));
        Self(chosen.into_iter().chain(spare.flatten()).collect())
    }

    /// What `compile` makes. That must follow from `key`, and from the files that `inputs` finds.
    pub fn get(
        &self,
        key: &[u8],
        inputs: impl FnOnce() -> Option<Vec<Stamp>>,
        compile: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let name = format!("{:016x}", digest(key));
        let entries = self.0.iter().map(|folder| folder.join(&name));
        let kept = || entries.clone().find_map(|entry| read(&entry, key));
        if let Some(image) = kept() {
            return Ok(image);
        }
        let turn = entries.clone().find_map(|entry| Turn::take(entry).ok());
        if let Some(image) = kept() {
            return Ok(image);
        }
        // Where nothing will be kept, the others need not wait.
        let keeping = turn.and_then(|turn| Some((inputs()?, turn)));
        let image = compile()?;
        // A header may have changed under the compiler.
        if let Some((stamps, turn)) = keeping.filter(|(it, _)| it.iter().all(Stamp::holds)) {
            _ = write(&turn.entry, key, &stamps, &image);
        }
        Ok(image)
    }
}

/// A folder in `parent` into which no other user can have put a kernel.
fn private_in(parent: &Path) -> Option<PathBuf> {
    // SAFETY: the call has no conditions.
    let user = unsafe { libc::geteuid() };
    let folder = parent.join(format!("nvshmem-rs-compiled-{user}"));
    _ = DirBuilder::new().mode(0o700).create(&folder);
    let found = fs::symlink_metadata(&folder).ok()?;
    (found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0).then_some(folder)
}

/// The turn to make an entry. It only saves work, for entries appear whole.
struct Turn {
    entry: PathBuf,
    /// The system unlocks it however the process ends.
    _lock: File,
}

impl Turn {
    fn take(entry: PathBuf) -> io::Result<Self> {
        let lock = File::create(entry.with_extension("lock"))?;
        let _watch = Watch::on("Module::compile", "another process to compile the same source");
        let start = Instant::now();
        // SAFETY: the file is open.
        while unsafe { libc::flock(lock.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } != 0
            && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
            && start.elapsed() < PATIENCE
        {
            thread::sleep(Duration::from_millis(10));
        }
        Ok(Self { entry, _lock: lock })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        _ = fs::remove_file(self.entry.with_extension("lock"));
    }
}

/// An entry is a checksum, then the key, the image and each stamp, every one after its length.
fn write(entry: &Path, key: &[u8], stamps: &[Stamp], image: &[u8]) -> io::Result<()> {
    let mut body = Vec::new();
    let mut add = |parts: &[&[u8]]| {
        body.extend(parts.iter().map(|part| part.len()).sum::<usize>().to_le_bytes());
        parts.iter().for_each(|part| body.extend_from_slice(part));
    };
    add(&[key]);
    add(&[image]);
    for Stamp { path, installed, digest } in stamps {
        add(&[&digest.to_le_bytes(), &[u8::from(*installed)], path.as_os_str().as_bytes()]);
    }
    Limit::check_file_size(8 + body.len() as u64)?;

    let folder = entry.parent().ok_or(io::ErrorKind::NotFound)?;
    make_room(folder, MOST_BYTES)?;
    // With the usual permissions, for a folder that a team shares.
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    file.write_all(&digest(&body[..]).to_le_bytes())?;
    file.write_all(&body)?;
    Ok(file.persist(entry).map(drop)?)
}

fn read(entry: &Path, key: &[u8]) -> Option<Vec<u8>> {
    let bytes = fs::read(entry).ok()?;
    let (checksum, mut rest) = bytes.split_first_chunk()?;
    if u64::from_le_bytes(*checksum) != digest(rest) {
        return None;
    }
    let mut parts = std::iter::from_fn(|| {
        let (len, after) = rest.split_first_chunk()?;
        let part;
        (part, rest) = after.split_at_checked(usize::from_le_bytes(*len))?;
        Some(part)
    });
    let (own_key, image) = (parts.next()?, parts.next()?);
    let stamp = |part: &[u8]| {
        let ([digest @ .., installed], path) = part.split_first_chunk::<9>()?;
        let path = OsString::from(OsStr::from_bytes(path)).into();
        Some(Stamp { path, installed: *installed != 0, digest: u64::from_le_bytes(*digest) })
    };
    let is_current = own_key == key && parts.all(|part| stamp(part).is_some_and(|it| it.holds()));
    is_current.then(|| image.into())
}

fn make_room(folder: &Path, most: u64) -> io::Result<()> {
    let describe = |file: fs::DirEntry| {
        let found = file.metadata().ok()?;
        Some((found.modified().ok()?, found.len(), file.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    files.sort();
    let mut total = 0;
    for (_, len, path) in files.into_iter().rev() {
        total += len;
        if total > most {
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::time::SystemTime;

    use super::*;
    use crate::error::Error;

    /// A compiler that copies a header, and counts its runs.
    struct Rig {
        root: tempfile::TempDir,
        runs: AtomicUsize,
    }

    impl Rig {
        fn new() -> Self {
            let rig = Self { root: tempfile::tempdir().unwrap(), runs: AtomicUsize::new(0) };
            fs::create_dir(rig.path("cache")).unwrap();
            fs::write(rig.path("header"), "old").unwrap();
            rig
        }

        fn path(&self, name: &str) -> PathBuf {
            self.root.path().join(name)
        }

        fn get_with(&self, folders: &[&str], key: &str, during: impl FnOnce()) -> (String, usize) {
            let cache = Cache(folders.iter().map(|name| self.path(name)).collect());
            let inputs = || Some(vec![Stamp::of(self.path("header"), false)]);
            let image = cache.get(key.as_bytes(), inputs, || {
                self.runs.fetch_add(1, SeqCst);
                during();
                Ok(fs::read(self.path("header")).unwrap())
            });
            (String::from_utf8(image.unwrap()).unwrap(), self.runs.load(SeqCst))
        }

        fn get(&self, key: &str) -> (String, usize) {
            self.get_with(&["cache"], key, || ())
        }

        fn entries(&self) -> Vec<PathBuf> {
            fs::read_dir(self.path("cache")).unwrap().map(|file| file.unwrap().path()).collect()
        }
    }

    #[test]
    fn only_another_key_or_header_compiles_again() {
        let rig = Rig::new();
        assert_eq!(["a", "a", "b", "a"].map(|key| rig.get(key).1), [1, 1, 2, 2]);
        fs::write(rig.path("header"), "new").unwrap();
        assert_eq!([rig.get("a"), rig.get("a")], [("new".into(), 3), ("new".into(), 3)]);

        rig.get_with(&["cache"], "c", || fs::write(rig.path("header"), "mid").unwrap());
        fs::write(rig.path("header"), "new").unwrap();
        assert_eq!(rig.get("c"), ("new".into(), 5));
    }

    #[test]
    fn any_damage_to_an_entry_is_mended() {
        let rig = Rig::new();
        rig.get("other");
        let foreign = fs::read(&rig.entries()[0]).unwrap();
        fs::remove_file(&rig.entries()[0]).unwrap();
        rig.get("key");
        let [entry] = &rig.entries()[..] else { panic!("{:?}", rig.entries()) };
        let whole = fs::read(entry).unwrap();
        let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
        let damaged = (0..whole.len()).flat_map(|at| [whole[..at].to_vec(), flipped(at)]);
        for (runs, bytes) in (3..).zip(damaged.chain([foreign])) {
            fs::write(entry, bytes).unwrap();
            assert_eq!(rig.get("key"), ("old".into(), runs));
            assert_eq!(fs::read(entry).unwrap(), whole);
        }
    }

    #[test]
    fn callers_that_start_together_compile_once() {
        let rig = Rig::new();
        let slow = || rig.get_with(&["cache"], "key", || thread::sleep(Duration::from_millis(50)));
        thread::scope(|scope| {
            for caller in [(); 8].map(|()| scope.spawn(slow)) {
                assert_eq!(caller.join().unwrap(), ("old".into(), 1));
            }
        });
    }

    #[test]
    fn a_folder_that_cannot_be_written_is_passed_over() {
        let rig = Rig::new();
        let get = |folders| rig.get_with(folders, "key", || ());
        let (none, spare) = (&["header/cache"][..], &["header/cache", "cache"][..]);
        assert_eq!(
            [none, none, spare, spare].map(get),
            [1, 2, 3, 3].map(|runs| ("old".into(), runs))
        );

        let private = private_in(rig.root.path()).unwrap();
        fs::set_permissions(private, PermissionsExt::from_mode(0o777)).unwrap();
        assert_eq!(private_in(rig.root.path()), None);
    }

    #[test]
    fn failures_and_results_of_unknown_inputs_are_not_kept() {
        let rig = Rig::new();
        let (cache, error) =
            (Cache(vec![rig.path("cache")]), Error::Compile { step: "", log: "no".into() });
        assert_eq!(cache.get(b"key", || Some(Vec::new()), || Err(error.clone())), Err(error));
        assert_eq!(cache.get(b"key", || None, || Ok(vec![1])), Ok(vec![1]));
        assert_eq!(rig.entries(), [] as [PathBuf; 0]);
    }

    #[test]
    fn the_oldest_entries_make_room() {
        let rig = Rig::new();
        for (seconds, name) in (1..).zip(["cache/b", "cache/c", "cache/a"]) {
            let file = File::create(rig.path(name)).unwrap();
            file.set_len(10).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        }
        make_room(&rig.path("cache"), 19).unwrap();
        assert_eq!(rig.entries(), [rig.path("cache/a")]);
    }
}
