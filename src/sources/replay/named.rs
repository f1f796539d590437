//! Frames that come as text. The names that stackreel gives to frames without one are read back
//! as what they stand for, so that a converted profile counts its cut and unnamed frames rightly.

use std::sync::Arc;

use crate::pipeline::{Binary, FrameKind, Location, Symbol};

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

/// The frame whose functions, innermost first, are `symbols`, in `location`'s place.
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
        location.kind = of_python(symbol).unwrap_or(location.kind);
    }
    Location { symbols, ..location }
}

/// The kind of a frame that stackreel names as one of Python's. A file and a line in its name are
/// moved to their fields.
fn of_python(symbol: &mut Symbol) -> Option<FrameKind> {
    let is_python = |file: &str| file.ends_with(".py") || file.starts_with("<frozen ") || file == "<string>";
    if let Some(file) = &symbol.file {
        return is_python(file).then_some(FrameKind::Python);
    }
    let name = &*symbol.function;
    if name.ends_with(']') && (name.starts_with("[task ") || name.starts_with("[greenlet ")) {
        return Some(FrameKind::Task);
    }
    let (function, place) = name.strip_suffix(')')?.split_once(" (")?;
    let (file, line) = match place.rsplit_once(':') {
        Some((file, line)) => (file, line.parse().ok().filter(|_| !line.starts_with(['0', '+']))?),
        None => (place, 0),
    };
    // Only a file's last part is shown, so a name with more would not be written back as it came.
    (is_python(file) && !file.contains('/')).then_some(())?;
    *symbol = Symbol { file: Some(file.into()), line, ..Symbol::new(function) };
    Some(FrameKind::Python)
}
