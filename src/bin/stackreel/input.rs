//! The recordings that `replay`, `diff` and `io -ior` read.

use std::path::Path;

use stackreel::sources::{Replay, ReplayError};

use crate::stdio::is_standard;

/// What messages call an input.
pub fn name(path: &Path) -> String {
    if is_standard(path) { "standard input".into() } else { path.display().to_string() }
}

/// One source that merges all of `paths`.
pub fn open(paths: &[impl AsRef<Path>]) -> Result<Replay, ReplayError> {
    paths.iter().map(AsRef::as_ref).try_fold(Replay::new(), |source, path| match is_standard(path) {
        true => source.reader(&name(path), std::io::stdin()),
        false => source.file(path),
    })
}
