//! A file of code that a process has mapped, and the way to its bytes.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use super::Binary;

/// Bytes that are owned or mapped.
pub type Bytes = Box<dyn AsRef<[u8]> + Send + Sync>;

/// Random access to a file's bytes, handed to the parsers so that they open nothing themselves.
pub trait Contents: Send + Sync {
    /// The file's length.
    fn size(&self) -> u64;

    /// Exactly the bytes in `range`. Fails if the file is no longer what it was when mapped.
    fn read(&self, range: Range<u64>) -> io::Result<Bytes>;

    /// Fills `buffer` with the bytes from `offset` on.
    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        buffer.copy_from_slice((*self.read(offset..offset.saturating_add(buffer.len() as u64))?).as_ref());
        Ok(())
    }

    /// Fails if bytes that were read earlier may have changed since, as mapped ones can.
    fn check(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Contents for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let bytes = self.get(range.start as usize..range.end as usize);
        Ok(Box::new(bytes.ok_or(io::ErrorKind::UnexpectedEof)?.to_vec()))
    }
}

/// The file system as a target in a container or a `chroot` sees it.
pub(crate) trait Root: Send + Sync {
    /// The regular file at `path`. No link and no `..` leads out of the root.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn Contents>>;

    /// Whether it can still be searched.
    fn is_held(&self) -> bool;
}

/// Where a module's bytes can be had.
#[derive(Clone)]
#[non_exhaustive]
pub enum ModuleStorage {
    /// To be sought by its path and its build id. A file with another build id is not it.
    AtPath,
    /// The source holds the very file that was mapped.
    Held(Arc<dyn Contents>),
    /// Nowhere: it is anonymous memory, or the file could not be opened.
    Unavailable,
    /// The recording carries the answers about it, so this machine's files are not consulted.
    Recorded,
}

/// What a recording knows of a file for which it has no build id.
#[derive(Clone, Copy, Default)]
pub(crate) struct RecordedFile {
    pub inode: Option<u64>,
    pub generation: Option<u32>,
    /// The file was mapped at this time or earlier.
    pub mapped_by: Option<SystemTime>,
}

/// Tells modules apart within this process. It never reaches an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleId(u32);

/// An executable, a shared library, the vdso, or anonymous executable memory.
///
/// A source makes one `Module` for each distinct file, and shares it among all mappings of it.
#[derive(Clone, derive_more::Debug)]
#[debug("Module({path:?}, {})", hex::encode(build_id))]
#[non_exhaustive]
pub struct Module {
    /// Unique to this module.
    pub id: ModuleId,
    /// The path as the target sees it, or a name in brackets such as `[vdso]`.
    pub path: Arc<str>,
    /// The GNU build id; empty if there is none.
    pub build_id: Arc<[u8]>,
    /// Where its bytes are.
    pub storage: ModuleStorage,
    /// Whether it is the kernel or one of its modules. Their offsets count from their first code.
    pub is_kernel: bool,
    /// What its path is relative to, unless that is this process's root.
    pub(crate) root: Option<Arc<dyn Root>>,
    /// What the file at its path must agree with.
    pub(crate) recorded_file: RecordedFile,
}

impl Module {
    /// The path that stands for executable memory with no file behind it.
    pub const ANONYMOUS: &'static str = "[anon]";

    /// The path that stands for the kernel itself.
    pub const KERNEL: &'static str = "[kernel.kallsyms]";

    /// A module that is distinct from all others.
    pub fn new(path: &str, build_id: &[u8], storage: ModuleStorage) -> Arc<Self> {
        Arc::new(Self::plain(path, build_id, storage))
    }

    /// As [`new`](Self::new), for the kernel or one of its modules.
    pub fn of_kernel(path: &str, build_id: &[u8], storage: ModuleStorage) -> Arc<Self> {
        Arc::new(Self { is_kernel: true, ..Self::plain(path, build_id, storage) })
    }

    pub(crate) fn plain(path: &str, build_id: &[u8], storage: ModuleStorage) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let id = ModuleId(NEXT.fetch_add(1, Ordering::Relaxed));
        Self {
            id,
            path: path.into(),
            build_id: build_id.into(),
            storage,
            is_kernel: false,
            root: None,
            recorded_file: RecordedFile::default(),
        }
    }

    /// What a profile says of it.
    pub(crate) fn binary(&self) -> Binary {
        Binary { path: self.path.clone(), build_id: hex::encode(&self.build_id).into() }
    }

    /// Whether this is memory with no file, as a JIT compiler fills it.
    pub fn is_anonymous(&self) -> bool {
        &*self.path == Self::ANONYMOUS
    }
}
