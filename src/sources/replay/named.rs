//! Parses the frame names of pprof and folded stacks. Placeholders such as `[truncated]` and `libc.so+0x1a`
//! are recognised, so that a converted profile still counts its truncated stacks and unnamed frames.

use std::sync::Arc;

use crate::pipeline::{Binary, FrameKind, Location, Symbol};
use crate::runtimes::BUILT_IN;

/// About how much text [`with_symbols`] copies for these symbols.
pub(super) fn copied_bytes(symbols: &[Symbol]) -> usize {
    let names = symbols.iter().map(|symbol| &symbol.function);
    names
        .filter(|name| {
            name.ends_with("_[k]") || name.contains("+0x") || name.ends_with(')') && name.contains(" (")
        })
        .map(|name| name.len())
        .sum()
}

/// Gives `location` its `symbols`, innermost first, and the kind of frame that their names imply.
pub(super) fn with_symbols(mut location: Location, mut symbols: Vec<Symbol>) -> Location {
    if !symbols.is_empty() && symbols.iter().all(|symbol| symbol.function.ends_with("_[k]")) {
        location.kind = FrameKind::Kernel;
        symbols
            .iter_mut()
            .for_each(|it| it.function = it.function[..it.function.len() - "_[k]".len()].into());
    }
    if let [Symbol { function, file: None, line: 0, .. }] = symbols.as_slice() {
        let place = function.rsplit_once("+0x");
        let place = place.and_then(|(file, offset)| Some((file, u64::from_str_radix(offset, 16).ok()?)));
        let in_function = place.filter(|_| location.binary.is_some());
        let in_function = in_function.map(|it| Location { function_start: Some(it.1), ..location.clone() });
        let in_file = place.map(|(file, offset)| {
            let binary = Some(Arc::new(Binary::new(file, ""))).filter(|_| file != "[kernel]");
            Location { binary, offset, ..location.clone() }
        });
        let mark = Some(Location::new(FrameKind::Truncated)).filter(|_| location.kind == FrameKind::Native);
        let mut unnamed = [Some(location.clone()), mark, in_function, in_file].into_iter().flatten();
        if let Some(unnamed) = unnamed.find(|it| it.placeholder() == **function) {
            return unnamed;
        }
    }
    if let [symbol] = symbols.as_mut_slice()
        && location.kind == FrameKind::Native
        && location.binary.is_none()
    {
        location.kind = BUILT_IN.iter().find_map(|it| it.parse_frame(symbol)).unwrap_or(location.kind);
    }
    Location { symbols, ..location }
}
