//! Shortens the names of functions, for the terminal, the SVG and the page.
//!
//! A name loses its parameters and template arguments first, and then its outer scopes. The function's
//! own name goes last.

use std::borrow::Cow;

/// The symbols that can follow `operator`. A longer one comes before its prefixes, so the first match is
/// right.
#[rustfmt::skip]
const OPERATORS: [&str; 15] = ["()", "[]", "<=>", "<<=", "<<", "<=", "<", ">>=", ">>", ">=", ">", "->*", "->", " new[]", " delete[]"];

/// What follows a C++ method's parameters.
const QUALIFIERS: [&str; 5] = [" const", " volatile", " restrict", " &&", " &"];

/// `name` in at most `width` characters: its longest form that fits, or else its shortest, cut.
///
/// ```
/// let name = "shop::Matcher<char>::operator()(std::string const&) const";
/// assert_eq!(stackreel::sinks::shorten(name, 24), "Matcher<…>::operator()");
/// ```
pub fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    let fits = |text: &str| text.len() <= width || text.chars().nth(width).is_none();
    if fits(name) {
        return name.into();
    }
    let forms = short_forms(name);
    match forms.iter().find(|form| fits(form)).or(forms.last()).map_or(name, String::as_str) {
        form if fits(form) => form.to_owned().into(),
        form => form.chars().take(width.saturating_sub(1)).chain((width > 0).then_some('…')).collect(),
    }
}

/// Ever shorter forms of `name`. There are none if its brackets do not match.
pub(crate) fn short_forms(name: &str) -> Vec<String> {
    // An inlined closure whose scope is unknown is `{closure#0} in shop::pay`.
    match name.split_once(" in ").filter(|_| super::closures::lacks_scope(name)) {
        Some((closure, caller)) => {
            forms_of_path(caller).iter().map(|it| format!("{closure} in {it}")).collect()
        }
        None => forms_of_path(name),
    }
}

/// `name` without its parameters, template arguments and trait, if its brackets match.
pub(crate) fn plain_form(name: &str) -> Option<String> {
    let (function, ending) = split_ending(name);
    Some(without_arguments(&without_trait(function))? + ending)
}

fn forms_of_path(name: &str) -> Vec<String> {
    let (function, ending) = split_ending(name);
    let function = without_trait(function);
    let Some(plain) = without_arguments(&function) else { return Vec::new() };
    let starts = scope_starts(&plain);
    // A closure is known by the function that holds it.
    let own = starts.iter().rposition(|start| !is_nameless(&plain, *start)).unwrap_or(0);
    let [with_scope, alone] = [own.saturating_sub(1), own].map(|index| &plain[starts[index]..]);
    let mut shortest = name.chars().count();
    let scope = &with_scope[..with_scope.len() - alone.len()];
    let with_receiver = receiver_forms(scope, own).into_iter().map(|it| format!("{it}.{alone}{ending}"));
    [format!("{plain}{ending}"), format!("{with_scope}{ending}")]
        .into_iter()
        .chain(with_receiver)
        .chain([format!("{alone}{ending}"), alone.into()])
        .filter(|form| {
            let length = form.chars().count();
            (1..shortest).contains(&length).then(|| shortest = length).is_some()
        })
        .collect()
}

/// Ever shorter forms of the type in a dotted name, such as Go's `(*Server).` or Java's `Server.`. Many types
/// have a `Read` or a `run`, so a part of the type says more than none. `depth` is the method's number of scopes.
fn receiver_forms(scope: &str, depth: usize) -> Vec<String> {
    let pointer = scope.strip_prefix("(*").and_then(|it| it.strip_suffix(")."));
    // With one scope only, that is a package.
    let value = scope.strip_suffix('.').filter(|it| depth > 1 && it.chars().all(is_word));
    let Some(name) = pointer.or(value) else { return Vec::new() };
    let cut = |length: usize| name.chars().take(length).chain(['…']).collect();
    vec![name.into(), cut(12), cut(7), cut(3)]
}

/// Splits off what is no part of the function's name: `_[k]`, ` [clone .cold]`, `@plt`, ` (file.py:12)`,
/// or the `  (file, binary)` of a table.
pub(crate) fn split_ending(name: &str) -> (&str, &str) {
    let mut function = name.strip_suffix("_[k]").unwrap_or(name);
    if let Some((before, place)) = function.strip_suffix(')').and_then(|it| it.rsplit_once(" ("))
        && (before.ends_with(' ') || !place.contains(['(', ')', ',']))
        && !before.is_empty()
    {
        function = before.trim_end();
    }
    let function = ["_[k]", "@plt"].iter().find_map(|it| function.strip_suffix(it)).unwrap_or(function);
    name.split_at(function.find(" [clone .").unwrap_or(function.len()))
}

/// The length of the token at `at`: an operator's name, an arrow, or one character.
fn token_length(text: &str, at: usize) -> usize {
    let rest = &text[at..];
    let sign = rest.strip_prefix("operator").filter(|_| !text[..at].ends_with(is_word));
    match sign.and_then(|sign| OPERATORS.iter().find(|it| sign.starts_with(**it))) {
        Some(sign) => "operator".len() + sign.len(),
        None if rest.starts_with("->") => 2,
        None => rest.chars().next().map_or(1, char::len_utf8),
    }
}

pub(crate) fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Where the piece at `start` ends: a token, or a bracket with all that it holds.
fn piece_end(text: &str, start: usize) -> Option<usize> {
    let (mut open, mut at, mut previous) = (Vec::new(), start, "");
    loop {
        let token = text.get(at..at + token_length(text, at))?;
        match token {
            // In an expression such as `(1)<(2)`, the sign is no bracket.
            "<" if previous == ")" => {}
            ">" if open.last().is_some_and(|it| *it != ">") => {}
            "<" | "(" | "[" | "{" => open.push([">", ")", "]", "}"]["<([{".find(token)?]),
            ">" | ")" | "]" | "}" => while open.pop()? != token {},
            _ => {}
        }
        (at, previous) = (at + token.len(), token);
        if open.is_empty() {
            return Some(at);
        }
    }
}

/// Each piece of `text` with its place. They end early at a bracket that does not match.
pub(crate) fn pieces(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let piece =
        |start: usize| Some((start, &text[start..(start < text.len()).then(|| piece_end(text, start))??]));
    std::iter::successors(piece(0), move |(start, last)| piece(start + last.len()))
}

/// `Type::method` for Rust's `<Type as Trait>::method` and `module::<impl Trait for Type>::method`.
pub(crate) fn without_trait(name: &str) -> Cow<'_, str> {
    let is_scope = |(at, piece): &(usize, &str)| {
        (*at == 0 && piece.starts_with('<') || piece.starts_with("<impl "))
            && name[at + piece.len()..].starts_with("::")
    };
    let Some((at, piece)) = pieces(name).find(is_scope) else { return name.into() };
    let inside = &piece[1..piece.len() - 1];
    let find = |word: &str| pieces(inside).map(|it| it.0).find(|at| inside[*at..].starts_with(word));
    let kind = match (find(" as "), find(" for ")) {
        (Some(end), _) => &inside[..end],
        (_, Some(start)) => &inside[start + " for ".len()..],
        _ => inside.strip_prefix("impl ").unwrap_or(inside),
    };
    format!("{kind}{}", &name[at + piece.len()..]).into()
}

/// Drops parameters, and puts `…` in place of template arguments.
pub(crate) fn without_arguments(name: &str) -> Option<String> {
    let (mut plain, mut end, mut follows_parameters) = (String::new(), 0, false);
    for (at, piece) in pieces(name) {
        if at < end {
            continue;
        }
        end = at + piece.len();
        let is_own_scope =
            at == 0 || name[..at].ends_with([':', '.', '&', ' ']) && !plain.ends_with("operator< ");
        let is_short = piece.len() <= "(anonymous namespace)".len() && !piece.contains("::");
        match piece.as_bytes()[0] {
            // Rust's `drop_in_place::<T>`.
            b'<' if plain.ends_with("::") => plain.replace_range(plain.len() - 2.., "<…>"),
            // `(anonymous namespace)`, Go's `(*Server)`, Python's `<module>` and `[unknown]` are names.
            b'<' | b'(' | b'[' if is_own_scope && is_short && !plain.ends_with("operator<< ") => {
                plain.push_str(piece)
            }
            b'(' if is_own_scope => {
                plain.extend([&piece[..piece.find(['[', '<', ',']).unwrap_or(piece.len() - 1)], ")"])
            }
            b'[' if at == 0 => plain.push_str(piece),
            b'[' if piece.starts_with("[abi:") => {}
            b'[' => plain.push_str("[…]"),
            b'<' => plain.push_str("<…>"),
            b'(' => follows_parameters = true,
            b'{' if piece.starts_with("{lambda") => {
                plain.extend(["{lambda", &piece[piece.rfind(['#']).unwrap_or(piece.len() - 1)..]])
            }
            _ => plain.push_str(piece),
        }
        while let Some(word) =
            QUALIFIERS.iter().find(|it| follows_parameters && name[end..].starts_with(**it))
        {
            end += word.len();
        }
        follows_parameters = false;
    }
    (end == name.len()).then_some(plain)
}

/// Where each of the scopes of `name` begins, and the function's own name.
fn scope_starts(name: &str) -> Vec<usize> {
    // A dot is no separator in a file's name, as in `lib.so+0x1f` or `pay - cart.rb`.
    let is_dotted =
        !name.starts_with('/') && pieces(name).all(|(_, piece)| !matches!(piece, ":" | " " | "+"));
    let mut starts = vec![0];
    for (at, piece) in pieces(name) {
        let start = match piece {
            // The scopes in `operator std::string` are its type's.
            "o" if starts.last() == Some(&at) && name[at..].starts_with("operator ") => break,
            ":" if name[..at].ends_with(':') => at + 1,
            "." if name[..at].ends_with('.') && is_constructor(&name[at..]) => continue,
            "." | "/" if is_dotted => at + 1,
            _ => continue,
        };
        starts.extend((start < name.len()).then_some(start));
    }
    starts
}

/// Whether `name` is that of .NET's constructors, which says nothing without its class.
fn is_constructor(name: &str) -> bool {
    matches!(name, ".ctor" | ".cctor")
}

/// Whether the part of `name` at `start` is one that a compiler made up.
fn is_nameless(name: &str, start: usize) -> bool {
    let (before, part) = name.split_at(start);
    let is_closure = |text: &str| text.starts_with(['{', '<', '$']) && !text.starts_with("<init>");
    let is_numbered =
        |prefix| part.strip_prefix(prefix).is_some_and(|it: &str| it.starts_with(char::is_numeric));
    let is_copy = ["cold", "isra.", "part.", "constprop.", "llvm.", "lto_priv."]
        .iter()
        .any(|it| part == *it || it.ends_with('.') && part.starts_with(it));
    is_closure(part)
        || is_constructor(part)
        || before.strip_suffix("::").and_then(|it| it.rsplit("::").next()).is_some_and(is_closure)
        || before.ends_with(['.', '/'])
            && (is_copy || ["", "func", "gowrap", "deferwrap"].into_iter().any(is_numbered))
}
