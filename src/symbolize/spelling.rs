//! Compares a name that a user typed with the names of functions.

use itertools::Itertools;

use super::short_names::{pieces, short_forms, split_ending, without_arguments, without_trait};

/// How alike two names must be, from 0 to 1, for one to be offered in place of the other.
const MIN_LIKENESS: f64 = 0.65;
/// Comparing for likeness takes quadratic time.
const MAX_COMPARED_BYTES: usize = 100;

/// Whether a spelling of `name` ends in `typed`: `checkout` means `shop::Cart::checkout(int)`.
pub(crate) fn means(typed: &str, name: &str) -> bool {
    let wanted = canonical(typed);
    spellings(name).iter().any(|spelling| match typed.strip_suffix('…') {
        Some(beginning) => spelling.starts_with(beginning),
        None => canonical(spelling)
            .strip_suffix(&wanted)
            .is_some_and(|it| it.is_empty() || it.ends_with(['.', '/', ':'])),
    })
}

/// `name` with all its scopes, but without what tells overloads and the instances of a template apart.
#[cfg(feature = "live")]
pub(crate) fn qualified(name: &str) -> String {
    let function = without_trait(split_ending(name).0);
    without_marks(&without_arguments(&function).unwrap_or_else(|| function.to_string()))
}

/// Whether `typed` has all the scopes of `name`.
#[cfg(feature = "live")]
pub(crate) fn is_in_full(typed: &str, name: &str) -> bool {
    canonical(&qualified(typed)) == canonical(&qualified(name))
}

/// Those of `all` whose names hold `typed` in any case, then those that are spelled much like it.
pub(crate) fn near_misses<'a, T>(
    all: &'a [T],
    name_of: impl Fn(&'a T) -> &'a str,
    typed: &str,
) -> Vec<&'a T> {
    let (part, own) = (typed.to_lowercase(), own_name(typed));
    let likeness = |name: &str| match name.to_lowercase().contains(&part) {
        true => 2.0,
        false => strsim::normalized_damerau_levenshtein(&own_name(name), &own),
    };
    let near = all.iter().map(|it| (likeness(name_of(it)), it)).filter(|(it, _)| *it >= MIN_LIKENESS);
    near.sorted_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, it)| it).unique_by(|it| name_of(it)).collect()
}

/// A short name that [`means`] `name`: the function with its nearest scope.
pub(crate) fn name_to_type(name: &str) -> String {
    let function = split_ending(name).0;
    let mut forms = [function.into()].into_iter().chain(short_forms(function)).map(|it| without_marks(&it));
    let shortest = forms.clone().next_back().unwrap_or_default();
    forms
        .rfind(|it| it.len() > shortest.len() && !it.contains('…') && it.ends_with(&shortest))
        .unwrap_or(shortest)
}

/// The ways in which people and tables write `name`, each from its outermost scope on.
fn spellings(name: &str) -> Vec<String> {
    let function = split_ending(name).0;
    let by_type = without_trait(function).into_owned();
    let mut all = vec![name.into(), function.into()];
    for path in [Some(by_type), by_trait(function)].into_iter().flatten() {
        all.extend(without_parameters(&path).map(Into::into));
        all.extend(without_arguments(&path).into_iter().flat_map(|it| [without_marks(&it), it]));
        all.push(path);
    }
    all.extend(short_forms(name));
    all
}

/// `Trait::method` for Rust's `<Type as Trait>::method`.
fn by_trait(name: &str) -> Option<String> {
    let (_, scope) = pieces(name).next()?;
    let (_, implemented) = scope.strip_prefix('<')?.strip_suffix('>')?.rsplit_once(" as ")?;
    Some(format!("{implemented}{}", &name[scope.len()..]))
}

/// `crunch<long>` for `crunch<long>(int) const`.
fn without_parameters(name: &str) -> Option<&str> {
    let (start, _) = pieces(name).filter(|(_, piece)| piece.starts_with('(')).last()?;
    Some(&name[..start]).filter(|it| !it.is_empty() && !it.ends_with(['.', ':']))
}

/// Without the marks that short forms have in place of template arguments.
fn without_marks(name: &str) -> String {
    name.replace("<…>", "").replace("[…]", "")
}

/// The same text for `a::b`, `a.b` and Go's `(*a).b`, however they are spaced.
fn canonical(name: &str) -> String {
    let name = name.replace("::<", "<").replace("::", ".").replace(' ', "");
    match name.split_once("(*").and_then(|(before, rest)| Some((before, rest.split_once(").")?))) {
        Some((before, (receiver, method))) => format!("{before}{receiver}.{method}"),
        None => name,
    }
}

/// The last part of `name`, in lower case.
fn own_name(name: &str) -> String {
    let own = without_marks(short_forms(name).last().map_or(name, String::as_str));
    own[..own.floor_char_boundary(MAX_COMPARED_BYTES)].to_lowercase()
}
