//! Streams an answer to disk, and gives up as soon as it cannot be the file that was asked for.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Downloads;
use super::protocol::Key;
use crate::formats::elf::Elf;
use crate::host::HeldFile;

/// How far a body may go past the end that its headers state, and how often that is checked.
const MAX_TRAILING_BYTES: u64 = 16 << 20;

pub(super) enum Failure {
    Missing,
    /// It gave no answer at all.
    Down(io::Error),
    /// Its answer did not end as it should.
    Cut(io::Error),
    Server(String),
    Disk(io::Error),
}

fn parse(file: File) -> Result<Elf, String> {
    let held = HeldFile::constant(file).map_err(|error| error.to_string())?;
    Elf::parse(Arc::new(held)).map_err(|error| format!("sent what is of no use ({error})"))
}

pub(super) fn verified(file: File, key: &Key) -> Result<Elf, String> {
    let elf = parse(file)?;
    key.check(&elf).map(|()| elf).map_err(str::to_owned)
}

pub(super) fn receive(
    mut body: impl Read,
    mut file: &File,
    max_bytes: u64,
    is_late: impl Fn() -> bool,
    Downloads(progress): &Downloads,
) -> Result<(), Failure> {
    let refuse = |problem: &str| Err(Failure::Server(problem.into()));
    let mut magic = Vec::new();
    body.by_ref().take(4).read_to_end(&mut magic).map_err(Failure::Cut)?;
    if magic != object::elf::ELFMAG {
        return refuse("sent something that is no ELF file");
    }
    let (mut body, mut buffer) = (magic.chain(body), vec![0; 256 << 10]);
    let (mut size, mut checked) = (0, 0);
    loop {
        let length = match body.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(_) if is_late() => return Err(Failure::Cut(io::ErrorKind::TimedOut.into())),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read.map_err(Failure::Cut)?,
        };
        size += length as u64;
        if size > max_bytes {
            return refuse(&format!("sent over the limit of {max_bytes} bytes"));
        }
        file.write_all(&buffer[..length]).map_err(Failure::Disk)?;
        progress.1.fetch_add(length as u64, Relaxed);
        if size - checked >= MAX_TRAILING_BYTES {
            checked = size;
            let so_far = parse(file.try_clone().map_err(Failure::Disk)?).map_err(Failure::Server)?;
            if size.saturating_sub(so_far.length()) > MAX_TRAILING_BYTES {
                return refuse("went on past the end of the file");
            }
        }
    }
}
