//! Spells a frame as PHP's own traces do, and remembers the result by the frame's content.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::plumbing::PHP;
use crate::pipeline::{FrameKind, Location, Symbol};

/// Only the end of a longer name or path is kept. `php.h` has the same limit.
pub(super) const MAX_TEXT_BYTES: usize = 512;
/// The cache is emptied when it has this many lines.
const MAX_LOCATIONS: usize = 1 << 15;

/// What a frame's function says of itself. A text that it lacks is empty.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Source {
    pub function: Vec<u8>,
    pub class: Vec<u8>,
    pub file: Vec<u8>,
    /// 0 if unknown.
    pub line: u32,
    pub start_line: u32,
}

#[derive(Default)]
pub(super) struct Names(FxHashMap<Source, Arc<Location>>);

impl Names {
    pub(super) fn locate(&mut self, source: &Source) -> Arc<Location> {
        if let Some(known) = self.0.get(source) {
            return known.clone();
        }
        if self.0.len() >= MAX_LOCATIONS {
            self.0.clear();
        }
        let symbol = Symbol {
            file: (!source.file.is_empty()).then(|| text(&source.file).into()),
            line: source.line,
            start_line: source.start_line,
            ..Symbol::new(&qualified(&text(&source.class), &text(&source.function)))
        };
        let location =
            Arc::new(Location { symbols: vec![symbol], ..Location::new(FrameKind::Managed(&PHP)) });
        self.0.insert(source.clone(), location.clone());
        location
    }
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(bytes);
    if bytes.len() < MAX_TEXT_BYTES { text } else { format!("…{text}").into() }
}

fn qualified(class: &str, function: &str) -> String {
    // The name of an anonymous class goes on after a zero byte, with where it was declared.
    let class = class.split('\0').next().unwrap_or_default();
    let (holder, function) = match function {
        // A file's own code has the class of the method that included it.
        "" => ("", "{main}"),
        // From 8.4 on: `{closure:HOLDER():LINE}`, or with a path if no function holds it.
        _ if function.starts_with("{closure:") => {
            let holder = function.trim_start_matches("{closure:").split_once("():").unwrap_or_default().0;
            (if holder.contains('\0') { class } else { holder }, "{closure}")
        }
        // Before that, a closure's name has its namespace, which a class has too.
        _ if function.ends_with("\\{closure}") && !class.is_empty() => (class, "{closure}"),
        _ => (class, function),
    };
    if holder.is_empty() { function.into() } else { format!("{holder}::{function}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closures_and_anonymous_classes_have_no_path_or_line_in_their_names() {
        for (class, function, name) in [
            ("App\\Cart", "total", "App\\Cart::total"),
            ("App\\Cart", "", "{main}"),
            ("App\\Cart", "App\\{closure}", "App\\Cart::{closure}"),
            ("", "App\\{closure}", "App\\{closure}"),
            ("App\\Cart", "{closure:{closure:App\\Cart::total():3}:4}", "App\\Cart::total::{closure}"),
            ("", "{closure:/srv/a.php:3}", "{closure}"),
            ("class@anonymous\0/srv/a.php:3$0", "run", "class@anonymous::run"),
            ("class@anonymous\0/a", "{closure:class@anonymous\0/a::run():3}", "class@anonymous::{closure}"),
        ] {
            assert_eq!(qualified(class, function), name);
        }
    }
}
