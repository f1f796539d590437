//! Lets the crate `object` read a file's headers, with a limit on the bytes that it reads.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use object::read::ReadCacheOps;
use object::{ReadCache, ReadRef};

use crate::pipeline::Contents;

/// The most that is read of the program headers, section headers, names and notes together. `object` keeps
/// all that it reads, and a sparse file can claim any size.
const MAX_BYTES: u64 = 64 << 20;

pub(super) struct Headers {
    cache: ReadCache<Cursor>,
    left: Cell<u64>,
}

impl Headers {
    pub(super) fn of(contents: Arc<dyn Contents>) -> Self {
        Self { cache: ReadCache::new(Cursor { contents, position: 0, error: None }), left: MAX_BYTES.into() }
    }

    /// The first failure to read, which `object` reports as a malformed header, or not at all.
    pub(super) fn into_error(self) -> Option<io::Error> {
        self.cache.into_inner().error
    }

    fn spend(&self, bytes: u64) -> Result<(), ()> {
        self.left.get().checked_sub(bytes).map(|left| self.left.set(left)).ok_or(())
    }
}

impl<'a> ReadRef<'a> for &'a Headers {
    fn len(self) -> Result<u64, ()> {
        self.cache.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size)?;
        self.cache.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.spend(1)?;
        let found = self.cache.read_bytes_at_until(range, delimiter)?;
        self.spend(found.len() as u64).inspect_err(|()| self.left.set(0)).map(|()| found)
    }
}

struct Cursor {
    contents: Arc<dyn Contents>,
    position: u64,
    error: Option<io::Error>,
}

impl ReadCacheOps for Cursor {
    fn len(&mut self) -> Result<u64, ()> {
        Ok(self.contents.size())
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        let left = self.contents.size().saturating_sub(self.position);
        let length = left.min(buffer.len() as u64) as usize;
        self.read_exact(&mut buffer[..length]).map(|()| length)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<(), ()> {
        let end = self.position.checked_add(buffer.len() as u64);
        let end = end.filter(|end| *end <= self.contents.size()).ok_or(())?;
        if let Err(error) = self.contents.read_into(self.position, buffer) {
            self.error.get_or_insert(error);
            return Err(());
        }
        self.position = end;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_reads_of_a_small_file_come_to_an_end() {
        let headers = Headers::of(Arc::new(vec![0; 2 << 20]));
        let read = (0..1000).take_while(|offset| headers.read_bytes_at(*offset, 1 << 20).is_ok());
        assert_eq!(read.count() as u64, MAX_BYTES >> 20);
    }
}
