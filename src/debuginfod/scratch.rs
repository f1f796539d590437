//! The temporary file that receives a download. When its disk is full it moves from the cache to the
//! temporary folder, and then to memory, so that a full cache does not cost this run its names.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use rustix::fs::MemfdFlags;

/// The largest file that is kept in memory, when no disk has room.
const MAX_MEMORY_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Storage {
    Cache,
    TemporaryFolder,
    Memory,
}

pub(super) struct Scratch {
    pub file: File,
    pub size: u64,
    storage: Storage,
    /// Why it is not in the cache, if it was meant to be.
    pub cache_error: Option<io::Error>,
}

/// A new file in the first place after `full` that allows one.
fn create_after(full: Storage) -> io::Result<(File, Storage)> {
    if full == Storage::Cache
        && let Ok(file) = tempfile::tempfile()
    {
        return Ok((file, Storage::TemporaryFolder));
    }
    Ok((rustix::fs::memfd_create("debuginfod", MemfdFlags::CLOEXEC)?.into(), Storage::Memory))
}

impl Scratch {
    /// `in_cache` is the attempt to make a file in the cache, if there is a cache.
    pub(super) fn new(in_cache: Option<io::Result<File>>) -> io::Result<Self> {
        let ((file, storage), cache_error) = match in_cache {
            Some(Ok(file)) => ((file, Storage::Cache), None),
            failed => (create_after(Storage::Cache)?, failed.and_then(Result::err)),
        };
        Ok(Self { file, size: 0, storage, cache_error })
    }

    pub(super) fn is_in_cache(&self) -> bool {
        self.storage == Storage::Cache
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let end = self.size + bytes.len() as u64;
        let (mut storage, mut written) =
            (self.storage, write(&self.file, self.storage, None, self.size, bytes));
        while let Err(error) = written {
            match storage {
                Storage::Memory => return Err(error),
                Storage::Cache => self.cache_error = Some(error),
                Storage::TemporaryFolder => {}
            }
            let file;
            (file, storage) = create_after(storage)?;
            written = write(&file, storage, Some(&self.file), self.size, bytes);
            if written.is_ok() {
                (self.file, self.storage) = (file, storage);
            }
        }
        self.size = end;
        Ok(())
    }
}

/// Writes `bytes` at `offset`, after copying what precedes them from `earlier`.
fn write(
    mut file: &File,
    storage: Storage,
    earlier: Option<&File>,
    offset: u64,
    bytes: &[u8],
) -> io::Result<()> {
    if storage == Storage::Memory && offset + bytes.len() as u64 > MAX_MEMORY_BYTES {
        return Err(io::Error::other("neither the symbol cache nor the temporary folder has room"));
    }
    if let Some(mut earlier) = earlier {
        earlier.rewind()?;
        io::copy(&mut earlier.take(offset), &mut file)?;
    }
    file.write_all_at(bytes, offset)
}

#[cfg(test)]
mod tests {
    use rustix::fs::SealFlags;

    use super::*;

    #[test]
    fn what_has_come_moves_on_when_the_cache_fills_up() {
        let in_cache = File::from(rustix::fs::memfd_create("cache", MemfdFlags::ALLOW_SEALING).unwrap());
        let mut scratch = Scratch::new(Some(in_cache.try_clone())).unwrap();
        scratch.append(b"one ").unwrap();
        assert!(scratch.is_in_cache());
        rustix::fs::fcntl_add_seals(&in_cache, SealFlags::GROW).unwrap();
        scratch.append(b"two ").and_then(|()| scratch.append(b"three")).unwrap();
        assert!(!scratch.is_in_cache() && scratch.cache_error.is_some());
        scratch.file.rewind().unwrap();
        assert_eq!(io::read_to_string(scratch.file).unwrap(), "one two three");
    }
}
