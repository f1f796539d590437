//! Makes the locations of the frames that runtimes read.

use std::sync::{Arc, LazyLock};

use crate::pipeline::{FrameKind, Language, Location, Symbol, Unnamed};

/// A frame of generated code that could not be named, and may not even be a managed one.
pub(super) static UNREAD: LazyLock<Arc<Location>> = LazyLock::new(|| {
    Arc::new(Location { unnamed: Some(Unnamed::Unread), ..Location::new(FrameKind::Native) })
});

/// A frame of `language`, with its inlined functions first. With no `symbols`, it counts as unnamed.
pub(super) fn managed_location(language: &'static Language, symbols: Vec<Symbol>) -> Arc<Location> {
    let unnamed = symbols.is_empty().then_some(Unnamed::Unread);
    Arc::new(Location { symbols, unnamed, ..Location::new(FrameKind::Managed(language)) })
}
