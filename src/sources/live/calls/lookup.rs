//! Finds the functions of a file that a typed name means, or says why there are none.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::symbolize::{FunctionSymbol, demangle, spelling};

/// The most overloads and instances of a template that one name may stand for.
const MAX_FUNCTIONS: usize = 256;
const NAMES_SHOWN: usize = 5;
/// What compilers add to the names of a function's copies and parts.
const SUFFIXES: [&str; 9] = [
    ".cold",
    ".part.",
    ".isra.",
    ".constprop.",
    ".lto_priv.",
    ".llvm.",
    ".localalias",
    ".__uniq.",
    ".specialized.",
];

/// A function, with all the copies of it that the compiler made.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Function {
    pub starts: Vec<u64>,
    /// The starts of the parts that were moved away since they seldom run.
    pub cold: Vec<u64>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Match {
    /// Whether the typed name has all its scopes.
    pub is_in_full: bool,
    /// The functions by name, or why they cannot be probed.
    pub functions: Result<BTreeMap<String, Function>, String>,
}

/// The symbol's name without a suffix of the compiler's, and that suffix.
fn split_suffix(symbol: &FunctionSymbol) -> (&str, &str) {
    let starts = SUFFIXES.iter().filter(|_| !symbol.is_of_runtime).filter_map(|it| symbol.name.find(it));
    symbol.name.split_at(starts.min().unwrap_or(symbol.name.len()))
}

/// A text that the mangled form of any name that `typed` means has too. It saves demangling all the others.
pub(super) fn key_word(typed: &str) -> String {
    let qualified = spelling::qualified(typed);
    let last =
        qualified.rsplit(|it: char| !it.is_ascii_alphanumeric() && it != '_').find(|it| !it.is_empty());
    last.filter(|_| !typed.contains("operator") && !typed.contains('{')).unwrap_or_default().into()
}

pub(super) fn list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    let shown = names.iter().take(NAMES_SHOWN).map(AsRef::as_ref).join(", ");
    if names.len() > NAMES_SHOWN { format!("{shown} and {} more", names.len() - NAMES_SHOWN) } else { shown }
}

/// What `typed` means among `symbols`, if anything.
pub(super) fn find(symbols: &[FunctionSymbol], typed: &str) -> Option<Match> {
    let word = key_word(typed);
    let meant = symbols.iter().filter(|it| it.name.contains(&word)).filter_map(|symbol| {
        let name = demangle(split_suffix(symbol).0);
        let is_literal = *symbol.name == *typed;
        let is_meant = is_literal || spelling::means(typed, &name);
        is_meant.then(|| (is_literal || spelling::is_in_full(typed, &name), (name, symbol)))
    });
    let (is_in_full, meant) = meant.into_group_map().into_iter().max_by_key(|(is_in_full, _)| *is_in_full)?;
    Some(Match { is_in_full, functions: group(meant, typed) })
}

fn group(meant: Vec<(String, &FunctionSymbol)>, typed: &str) -> Result<BTreeMap<String, Function>, String> {
    let distinct: Vec<_> = meant.iter().map(|(name, _)| spelling::qualified(name)).sorted().dedup().collect();
    if distinct.len() > 1 {
        return Err(format!("it could be {}; give more of its name", list(distinct)));
    }
    if meant.iter().any(|(_, symbol)| symbol.is_indirect) {
        return Err(format!(
            "it is an IFUNC, which only chooses a function for this CPU; name that one, such as __{typed}_avx2"
        ));
    }
    let (mut functions, mut seen) = (BTreeMap::<_, Function>::new(), Vec::new());
    // A `.part` is the rest of a function whose beginning was inlined. If the whole is there too, that calls it.
    let has_whole =
        meant.iter().any(|(_, it)| [".part.", ".cold"].iter().all(|of| !split_suffix(it).1.contains(of)));
    for (name, symbol) in meant {
        let (start, suffix) = (symbol.addresses.start, split_suffix(symbol).1);
        if seen.contains(&start) || (has_whole && suffix.contains(".part.")) {
            continue;
        }
        if functions.len() >= MAX_FUNCTIONS {
            return Err(format!("it has over {MAX_FUNCTIONS} instances; name one with its arguments"));
        }
        seen.push(start);
        let function = functions.entry(name).or_default();
        if suffix.contains(".cold") { &mut function.cold } else { &mut function.starts }.push(start);
    }
    Ok(functions)
}

/// The names among `symbols` that may be near `typed`. A slip leaves its first or its last letters as they were.
pub(super) fn candidates(symbols: &[FunctionSymbol], typed: &str) -> Vec<String> {
    let word = key_word(typed).to_ascii_lowercase();
    let ends = [&word[..word.len().min(3)], &word[word.len().saturating_sub(3)..]];
    let has_end = |name: &str| ends.iter().any(|end| name.contains(end));
    let near = symbols.iter().filter(|it| has_end(&it.name.to_ascii_lowercase()));
    near.map(|it| spelling::qualified(&demangle(split_suffix(it).0))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each function with the places of its symbols among `names`, or the error.
    fn found(names: &[&str], typed: &str) -> String {
        let symbols = names.iter().zip(0..).map(|(name, at)| FunctionSymbol::new(name, at..at + 1));
        match find(&symbols.collect::<Vec<_>>(), typed).map(|it| it.functions) {
            None => "none".into(),
            Some(Ok(all)) => {
                all.iter().map(|(name, it)| format!("{name} {:?} {:?}", it.starts, it.cold)).join("; ")
            }
            Some(Err(error)) => error,
        }
    }

    #[test]
    fn copies_are_entries_but_cold_parts_and_split_bodies_are_not() {
        assert_eq!(found(&["pay", "pay.cold", "pay.isra.0", "pay.part.0", "repay"], "pay"), "pay [0, 2] [1]");
        assert_eq!(found(&["pay.part.0", "pay.part.0.cold"], "pay"), "pay [0] [1]");
        assert_eq!(found(&["repay"], "pay"), "none");
    }

    #[test]
    fn a_name_stands_for_its_overloads_and_needs_only_the_scopes_that_tell_it_apart() {
        let names =
            ["_ZN4shop3payEi", "_ZN4shop3payEl", "_ZN4bank3payEv", "_ZN4crab4sell17h0123456789abcdefE"];
        assert_eq!(found(&names, "shop::pay"), "shop::pay(int) [0] []; shop::pay(long) [1] []");
        assert_eq!(found(&names, "shop::pay(long)"), "shop::pay(long) [1] []");
        assert_eq!(found(&names, "_ZN4bank3payEv"), "bank::pay() [2] []");
        assert_eq!(found(&names, "sell"), "crab::sell [3] []");
        assert_eq!(found(&names, "pay"), "it could be bank::pay, shop::pay; give more of its name");
        assert_eq!(found(&["_ZN4bank3payEv", "pay"], "pay"), "pay [1] []");
    }
}
