//! The files that have been fetched, up to a size, shared between processes. `docs/symbols.md`
//! describes the layout.
//!
//! All state is in files' names and times, and an entry appears by one link. So there is no index
//! to damage, and a process that is killed leaves nothing half done.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Seek};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD};
use sha2::{Digest, Sha256};

use super::protocol::{Key, MISS_LIFETIME};
use crate::host::descriptor_path;

/// The subfolder for this version of the layout, inside the folder that the user names.
const VERSION: &str = "v1";
const MISSING: &str = "missing";

pub(super) struct Cache {
    folder: PathBuf,
    max_bytes: u64,
}

fn sha256(file: &File) -> io::Result<String> {
    let (mut hash, mut buffer, mut offset) = (Sha256::new(), vec![0; 256 << 10], 0);
    while let length @ 1.. = file.read_at(&mut buffer, offset)? {
        hash.update(&buffer[..length]);
        offset += length as u64;
    }
    Ok(hex::encode(hash.finalize()))
}

fn is_expired(miss: &Metadata) -> bool {
    !miss.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < MISS_LIFETIME))
}

impl Cache {
    pub(super) fn open(folder: &Path, max_bytes: u64) -> io::Result<Self> {
        let folder = folder.join(VERSION);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let found = fs::symlink_metadata(&folder)?;
        if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("it is a link, or belongs to another user"));
        }
        if found.mode() & 0o077 != 0 {
            fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        }
        let cache = Self { folder, max_bytes };
        // The cap may be lower than last time. A cache that is read-only still serves.
        let _ = cache.lock().and_then(|_held| cache.make_room(0));
        Ok(cache)
    }

    fn lock(&self) -> io::Result<File> {
        let folder = File::open(&self.folder)?;
        // Where a folder cannot be locked, the cap may be passed until the next write.
        let _ = folder.lock();
        Ok(folder)
    }

    fn entries(&self) -> impl Iterator<Item = (String, fs::DirEntry)> + use<> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry)))
    }

    fn prefix(key: &Key) -> String {
        format!("{}.{}.", key.id(), key.kind())
    }

    /// The cached file and its path. A file that has changed since it was stored is removed instead.
    pub(super) fn get(&self, key: &Key) -> Option<(File, PathBuf)> {
        let prefix = Self::prefix(key);
        self.entries().find_map(|(name, entry)| {
            let (sum, file) = (name.strip_prefix(&prefix)?, File::open(entry.path()).ok()?);
            if !sha256(&file).is_ok_and(|found| found == sum) {
                let _ = fs::remove_file(entry.path());
                return None;
            }
            let _ = file.set_modified(SystemTime::now());
            Some((file, entry.path()))
        })
    }

    /// A file with no name, for a download.
    pub(super) fn scratch(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.folder)
    }

    /// Keeps a [`scratch`](Self::scratch) file and returns its path, unless it is larger than the whole cache.
    pub(super) fn put(&self, key: &Key, mut file: &File) -> io::Result<Option<PathBuf>> {
        let size = file.metadata()?.len();
        if size > self.max_bytes {
            return Ok(None);
        }
        let path = self.folder.join(Self::prefix(key) + &sha256(file)?);
        let _held = self.lock()?;
        // Another process may have fetched it too.
        for (_, other) in self.entries().filter(|(name, _)| name.starts_with(&Self::prefix(key))) {
            let _ = fs::remove_file(other.path());
        }
        self.make_room(size)?;
        file.set_permissions(fs::Permissions::from_mode(0o600))?;
        file.set_modified(SystemTime::now())?;
        let own = descriptor_path(file);
        if rustix::fs::linkat(CWD, own, CWD, &path, AtFlags::SYMLINK_FOLLOW).is_err() {
            // Some file systems cannot link an `O_TMPFILE` file, so it is copied.
            let mut copy = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.rewind()?;
            io::copy(&mut file, &mut copy)?;
            copy.persist(&path)?;
        }
        Ok(Some(path))
    }

    /// Removes the files that were used longest ago until `wanted` more bytes fit, and old misses.
    fn make_room(&self, wanted: u64) -> io::Result<()> {
        let mut files = Vec::new();
        for (name, entry) in self.entries() {
            match entry.metadata() {
                Ok(miss) if name.starts_with(MISSING) => {
                    drop(is_expired(&miss).then(|| fs::remove_file(entry.path())))
                }
                Ok(found) if found.is_file() => files.push((found.modified()?, found.len(), entry.path())),
                _ => {}
            }
        }
        files.sort();
        let mut used = files.iter().map(|(_, size, _)| size).sum::<u64>();
        for (_, size, path) in files {
            if used.saturating_add(wanted) > self.max_bytes {
                let _ = fs::remove_file(path);
                used -= size;
            }
        }
        Ok(())
    }

    fn miss(&self, key: &Key, server: &str) -> PathBuf {
        let server = hex::encode(&Sha256::digest(server)[..8]);
        self.folder.join(format!("{MISSING}.{}{server}", Self::prefix(key)))
    }

    pub(super) fn is_missing(&self, key: &Key, server: &str) -> bool {
        fs::metadata(self.miss(key, server)).is_ok_and(|miss| !is_expired(&miss))
    }

    /// Records that `server` lacks the file. If that fails, the server is only asked again.
    pub(super) fn record_missing(&self, key: &Key, server: &str) {
        let _ = fs::write(self.miss(key, server), "");
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::host::Artifact;

    const CAP: usize = 100;

    #[derive(Clone, Debug)]
    enum Step {
        Put(u8, usize),
        Get(u8),
        Damage(u8),
    }

    fn step() -> impl Strategy<Value = Step> {
        let put = (0..6u8, 1..CAP + 20)
            .prop_map(|(id, size)| Step::Put(id, if size % 4 == 0 { size } else { 1 + size / 4 }));
        prop_oneof![4 => put, 4 => (0..6u8).prop_map(Step::Get), 1 => (0..6u8).prop_map(Step::Damage)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// The model lists the id, the size and the soundness of each entry, the least recently used first.
        #[test]
        fn it_behaves_as_a_list_by_recency_across_restarts(steps in prop::collection::vec(step(), 1..40)) {
            let (folder, mut model) = (tempfile::tempdir()?, Vec::<(u8, usize, bool)>::new());
            let key = |id| Key(vec![id], Artifact::Debug);
            for step in steps {
                let cache = Cache::open(folder.path(), CAP as u64)?;
                match step {
                    Step::Put(id, size) => {
                        let mut file = cache.scratch()?;
                        file.write_all(&vec![id; size])?;
                        cache.put(&key(id), &file)?;
                        if size <= CAP {
                            model.retain(|entry| entry.0 != id);
                            model.push((id, size, true));
                            while model.iter().map(|entry| entry.1).sum::<usize>() > CAP {
                                model.remove(0);
                            }
                        }
                    }
                    Step::Get(id) => {
                        let entry = model.extract_if(.., |entry| entry.0 == id).next().filter(|entry| entry.2);
                        model.extend(entry);
                        let found = cache.get(&key(id)).map(|(file, _)| io::read_to_string(file).unwrap().into_bytes());
                        prop_assert_eq!(found, entry.map(|entry| vec![id; entry.1]));
                    }
                    Step::Damage(id) => {
                        for (_, entry) in cache.entries().filter(|(name, _)| name.starts_with(&Cache::prefix(&key(id)))) {
                            let (file, time) = (File::options().write(true).open(entry.path())?, entry.metadata()?.modified()?);
                            file.write_all_at(b"x", 0)?;
                            file.set_modified(time)?;
                        }
                        model.iter_mut().filter(|entry| entry.0 == id).for_each(|entry| entry.2 = false);
                    }
                }
                prop_assert_eq!(cache.entries().count(), model.len());
            }
        }
    }
}
