//! Spells a frame as PHP's own traces do, and remembers the result by the frame's content.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::plumbing::PHP;
use crate::pipeline::{Location, Symbol};
use crate::runtimes::locations::managed_location;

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
            file: (!source.file.is_empty()).then(|| file_name(&source.file).into()),
            line: source.line,
            start_line: source.start_line,
            ..Symbol::new(&qualified(&text(&source.class), &text(&source.function)))
        };
        let location = managed_location(&PHP, vec![symbol]);
        self.0.insert(source.clone(), location.clone());
        location
    }
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(bytes);
    if bytes.len() < MAX_TEXT_BYTES { text } else { format!("…{text}").into() }
}

/// With `allow_url_include`, a script's name can be a URL. That may hold a password or the whole script, so only its
/// [scheme](https://www.php.net/manual/en/wrappers.php) is shown. A name that was cut has lost its scheme.
fn file_name(bytes: &[u8]) -> Cow<'_, str> {
    if bytes.len() >= MAX_TEXT_BYTES {
        return "<long name>".into();
    }
    let name = String::from_utf8_lossy(bytes);
    let is_scheme = |text: &str| text.bytes().all(|it| it.is_ascii_alphanumeric() || b"+-.".contains(&it));
    let url = name.split_once(':').filter(|(scheme, _)| is_scheme(scheme));
    match url.map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest)) {
        Some((scheme, _)) if scheme == "data" => "<data URL>".into(),
        // With no host, it names a local file. PHP opens no remote archive.
        Some((scheme, rest)) if rest.starts_with("//") && !rest.starts_with("///") && scheme != "phar" => {
            format!("<{scheme} URL>").into()
        }
        _ => name,
    }
}

/// Whether `text` has only what the names of functions and classes can have, and so is no part of a file's name.
fn is_plain(text: &str) -> bool {
    text.bytes().all(|it| it.is_ascii_alphanumeric() || !it.is_ascii() || b"_\\:".contains(&it))
}

fn qualified(class: &str, function: &str) -> String {
    // The name of an anonymous class goes on after a zero byte, with where it was declared.
    let class = match class.starts_with('…') && !is_plain(class) {
        true => "class@anonymous",
        false => class.split('\0').next().unwrap_or_default(),
    };
    let (holder, function) = match function {
        // A file's own code has the class of the method that included it.
        "" => ("", "{main}"),
        // From 8.4 on: `{closure:HOLDER():LINE}`, or with a path if no function holds it.
        _ if function.starts_with("{closure:") => {
            let holder = function.trim_start_matches("{closure:").split_once("():").unwrap_or_default().0;
            (if is_plain(holder) { holder } else { class }, "{closure}")
        }
        _ if function.starts_with('…') && function.ends_with('}') => (class, "{closure}"),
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

    fn shown(class: &str, function: &str, file: &str) -> String {
        let [class, function, file] = [class, function, file]
            .map(|it| it.as_bytes()[it.len().saturating_sub(MAX_TEXT_BYTES)..].to_vec());
        let location = Names::default().locate(&Source { class, function, file, ..Source::default() });
        format!("{} {}", location.symbols[0].function, location.symbols[0].file.as_ref().unwrap())
    }

    #[test]
    fn a_url_is_shown_by_its_scheme_and_a_local_file_as_it_is() {
        for (file, name) in [
            ("https://me:secret@example.org/a.php?token=secret", "<https URL>"),
            ("DATA:text/plain,<?php secret();", "<data URL>"),
            ("php://filter/resource=ftp://me:secret@example.org/a.php(3) : eval()'d code", "<php URL>"),
        ] {
            assert_eq!(shown("", "f", file), format!("f {name}"));
        }
        for file in
            ["/srv/a://b.php", "phar://shop.phar/a.php", "compress.zlib:///srv/a.gz", "Command line code"]
        {
            assert_eq!(shown("", "f", file), format!("f {file}"));
        }
    }

    #[test]
    fn no_part_of_a_url_is_in_a_name_even_if_that_was_cut() {
        for (code, file) in [(String::new(), "<data URL>"), ("secret".repeat(100), "<long name>")] {
            let url = format!("data:,{code} function secret(): int");
            assert_eq!(shown("", &format!("{{closure:{url}:1}}"), &url), format!("{{closure}} {file}"));
            let class = format!("class@anonymous\0{url}:1$0");
            assert_eq!(shown(&class, "f", &url), format!("class@anonymous::f {file}"));
        }
    }
}
