//! Follows a perf map or a jitdump as its compiler adds to it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::{FileIdentity, Located};
use crate::formats::jit::JitList;
use crate::pipeline::Routine;

const CHUNK_BYTES: usize = 1 << 20;
/// The most that is read of one file.
const MAX_BYTES: u64 = 2 << 30;
const ENDING_BYTES: usize = 64;

pub(crate) struct JitFile {
    file: Arc<File>,
    pub identity: FileIdentity,
    list: JitList,
    offset: u64,
    /// The start of an entry that is not complete yet.
    unused: Vec<u8>,
    /// The last bytes that were read, to detect a rewrite: the JVM rewrites its whole map on each request.
    ending: Vec<u8>,
}

impl JitFile {
    pub(crate) fn new(found: &Located, is_dump: bool) -> io::Result<Self> {
        let (file, identity) = (found.open_for_reading()?, found.identity);
        let list = if is_dump { JitList::Dump } else { JitList::Map };
        Ok(Self { file, identity, list, offset: 0, unused: Vec::new(), ending: Vec::new() })
    }

    /// Whether a mapped file's path is that of a jitdump, which a compiler maps to be noticed.
    pub(crate) fn is_dump_path(path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or_default();
        name.starts_with("jit-") && name.ends_with(".dump")
    }

    /// Appends the routines that have been added since the last call.
    pub(crate) fn read(&mut self, routines: &mut Vec<Routine>) -> io::Result<()> {
        let mut ending = vec![0; self.ending.len()];
        if self.file.read_exact_at(&mut ending, self.offset - self.ending.len() as u64).is_err()
            || ending != self.ending
        {
            self.list = if matches!(self.list, JitList::Map) { JitList::Map } else { JitList::Dump };
            (self.offset, self.unused, self.ending) = Default::default();
        }
        let size = self.file.metadata()?.len();
        if size > MAX_BYTES {
            return Err(io::Error::other("it is over the limit of 2 GiB"));
        }
        while self.offset < size {
            // An incomplete entry is parsed again after each read, so reads double in size to keep that
            // linear.
            let (had, wanted) = (self.unused.len(), CHUNK_BYTES.max(self.unused.len()));
            self.unused.resize(had + wanted.min((size - self.offset) as usize), 0);
            let length = self.file.read_at(&mut self.unused[had..], self.offset)?;
            self.unused.truncate(had + length);
            if length == 0 {
                break;
            }
            self.offset += length as u64;
            self.ending = self.unused[self.unused.len().saturating_sub(ENDING_BYTES)..].to_vec();
            let used = self.list.parse(&self.unused, routines).map_err(io::Error::other)?;
            self.unused.drain(..used);
        }
        self.unused.shrink_to_fit();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::HeldFile;

    #[test]
    fn a_map_is_followed_as_it_grows_and_when_it_is_written_anew() {
        let map = tempfile::NamedTempFile::new().unwrap();
        let mut file = JitFile::new(&HeldFile::locate(map.path()).unwrap(), false).unwrap();
        for (text, added) in [
            ("10 4 one\n20 4 t", "one"),
            ("10 4 one\n20 4 two\n", "two"),
            ("10 4 one\n20 4 two\n", ""),
            ("10 4 one\n30 4 three\n40 4 four\n", "one three four"),
            ("50 4 five\n", "five"),
        ] {
            std::fs::write(&map, text).unwrap();
            let mut routines = Vec::new();
            file.read(&mut routines).unwrap();
            assert_eq!(routines.iter().map(|it| &*it.name).collect::<Vec<_>>().join(" "), added);
        }
    }
}
