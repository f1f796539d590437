//! Frames that come as text. The names that stackreel gives to frames without one are read back
//! as what they stand for, so that a converted profile counts its cut and unnamed frames rightly.

use std::sync::Arc;

use crate::pipeline::{Binary, FrameKind, Location, Symbol};

/// About how much text [`with_symbols`] copies for these symbols.
pub(super) fn copied_bytes(symbols: &[Symbol]) -> usize {
    let names = symbols.iter().map(|symbol| &symbol.function);
    names.filter(|name| name.ends_with("_[k]") || name.contains("+0x")).map(|name| name.len()).sum()
}

/// The frame whose functions, innermost first, are `symbols`, in `location`'s place.
pub(super) fn with_symbols(mut location: Location, mut symbols: Vec<Symbol>) -> Location {
    if !symbols.is_empty() && symbols.iter().all(|symbol| symbol.function.ends_with("_[k]")) {
        location.kind = FrameKind::Kernel;
        symbols
            .iter_mut()
            .for_each(|it| it.function = it.function[..it.function.len() - "_[k]".len()].into());
    }
    if let [Symbol { function, file: None, line: 0 }] = symbols.as_slice() {
        let in_file = function.rsplit_once("+0x").and_then(|(file, offset)| {
            let binary = Some(Arc::new(Binary::new(file, ""))).filter(|_| file != "[kernel]");
            Some(Location { binary, offset: u64::from_str_radix(offset, 16).ok()?, ..location.clone() })
        });
        let mark = Some(Location::new(FrameKind::Truncated)).filter(|_| location.kind == FrameKind::Native);
        let mut unnamed = [Some(location.clone()), mark, in_file].into_iter().flatten();
        if let Some(unnamed) = unnamed.find(|it| it.placeholder() == **function) {
            return unnamed;
        }
    }
    Location { symbols, ..location }
}
