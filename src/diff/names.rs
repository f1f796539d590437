//! Names that a function keeps from one build to the next, and from one format to another.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::pairing::Input;
use crate::pipeline::{Binary, FrameKind, LabelValue, Location, Profile, StackId};
use crate::sinks::field;
use crate::symbolize::demangle;

/// What compilers append, before a number, to the copies and parts that they make of a function.
const COPIES: [&str; 8] =
    [".cold", ".constprop", ".isra", ".part", ".lto_priv", ".llvm", ".__uniq", ".specialized"];

/// Nothing calls these, so in folded stacks what stands before them is a thread's name.
const ROOTS: [&str; 8] = [
    "_start",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "__GI___clone3",
    "runtime.goexit",
    Location::TRUNCATED,
];

/// `text` without the number at its end, which follows `separator`.
fn before_number(text: &str, separator: char) -> Option<&str> {
    let (rest, number) = text.rsplit_once(separator)?;
    (!number.is_empty() && number.bytes().all(|it| it.is_ascii_digit())).then_some(rest)
}

/// `name` without one thing at its end that depends on the build.
fn shorter(name: &str, is_go: bool) -> Option<&str> {
    let is_hash = |it: &str| it.len() == 16 && it.bytes().all(|it| it.is_ascii_hexdigit());
    let rest = COPIES.iter().find_map(|copy| before_number(name, '.')?.strip_suffix(copy));
    rest.or_else(|| name.strip_suffix(".cold").filter(|_| !is_go))
        .or_else(|| name.rsplit_once(" [clone .").filter(|it| it.1.ends_with(']')).map(|it| it.0))
        .or_else(|| name.rsplit_once("::h").filter(|it| is_hash(it.1)).map(|it| it.0))
        .or_else(|| name.split_once("@@").map(|it| it.0))
        .filter(|rest| !rest.is_empty())
}

/// With `is_go`, `main.cold` is a package's function, and not a part of `main`.
fn stable(name: &str, is_go: bool) -> String {
    if let Some(function) = name.strip_suffix("_[k]") {
        return stable(function.trim_end_matches("_[k]"), false) + "_[k]";
    }
    // Python's `name (file.py:LINE)`.
    if let Some(rest) =
        name.strip_suffix(')').and_then(|it| before_number(it, ':')).filter(|it| it.contains(" ("))
    {
        return format!("{rest})");
    }
    // V8's `JS:*name file.js:LINE:COLUMN`, whose sign tells which of its compilers made it.
    if let Some(rest) = ["JS:", "LazyCompile:"].iter().find_map(|prefix| name.strip_prefix(prefix)) {
        let rest = rest.trim_start_matches(['*', '~', '^', '+', '\'']);
        return format!("JS:{}", (0..2).fold(rest, |it, _| before_number(it, ':').unwrap_or(it)));
    }
    let name = demangle(name);
    // A bound, so that a name of nothing but such endings takes no longer than others.
    std::iter::successors(Some(name.as_str()), |it| shorter(it, is_go))
        .take(16)
        .last()
        .unwrap_or_default()
        .into()
}

/// Names the frames of two profiles alike.
pub(super) struct Naming<'a> {
    /// The builds that both have, in which an offset means the same code.
    builds: BTreeSet<&'a str>,
    files: BTreeSet<&'a str>,
    has_go: bool,
}

impl<'a> Naming<'a> {
    pub(super) fn new(profiles: [&'a Profile; 2]) -> Self {
        let in_both = |part: fn(&'a Binary) -> &'a str| {
            let [base, new] =
                profiles.map(|it| it.binaries().map(|(binary, _)| part(binary)).collect::<BTreeSet<_>>());
            base.intersection(&new).copied().filter(|it| !it.is_empty()).collect()
        };
        let mut symbols = profiles.iter().flat_map(|it| it.locations()).flat_map(|it| &it.symbols);
        let has_go = symbols.any(|it| it.function.starts_with("runtime."));
        Self { has_go, builds: in_both(|it| &it.build_id), files: in_both(Binary::file_name) }
    }

    /// Whether `location` stands for all the code without names in its binary, or in any.
    pub(super) fn pools(&self, location: &Location) -> bool {
        location.symbols.is_empty()
            && location.kind != FrameKind::Truncated
            && location
                .binary
                .as_ref()
                .is_none_or(|it| !self.builds.contains(&*it.build_id) || !self.files.contains(it.file_name()))
    }

    /// Its functions, outermost first.
    pub(super) fn of(&self, location: &Location) -> Vec<String> {
        if !self.pools(location) {
            return location.names().rev().map(|name| field(&stable(&name, self.has_go)).into()).collect();
        }
        // A library's version may change, and a program may be built under another name.
        let file = location.binary.as_deref().map(Binary::file_name);
        let library = file.and_then(|file| Some(&file[..format!("{file}.").find(".so.")? + ".so".len()]));
        vec![match library.or(file.filter(|it| self.files.contains(it) || it.starts_with('['))) {
            _ if location.kind == FrameKind::Kernel => "[unnamed code]_[k]".into(),
            Some(file) => field(&format!("[unnamed code in {file}]")).into(),
            None => "[unnamed code]".into(),
        }]
    }
}

/// The stacks of one frame that are no functions but threads' names, as folded stacks may begin with.
pub(super) fn threads(input: &Input<'_>, other: &Input<'_>) -> FxHashSet<StackId> {
    if !input.is_folded() {
        return FxHashSet::default();
    }
    let outermost = |profile: &Profile, location: u32| {
        field(&profile.locations()[location as usize].names().next_back().unwrap_or_default()).into_owned()
    };
    // Of each stack of one frame: its name, and whether a root follows it.
    let first_fields = |profile: &Profile| {
        let callees = profile.stacks().callees();
        let first = callees.of(StackId::EMPTY).iter().map(|&(stack, location)| {
            let is_root = |it: &(_, u32)| ROOTS.contains(&outermost(profile, it.1).as_str());
            (stack, outermost(profile, location), callees.of(stack).iter().any(is_root))
        });
        first.collect::<Vec<_>>()
    };
    let origins = other.column.table.rows.chunk_by(|a, b| a.origin == b.origin).map(|rows| &rows[0].origin);
    let named = origins.filter_map(|origin| match (&origin.thread, origin.labels.get("comm")) {
        (Some(thread), _) => Some(&thread.name),
        (None, Some(LabelValue::Text(name))) => Some(name),
        _ => None,
    });
    let mut known: FxHashSet<String> = named.map(|name| field(name).into()).collect();
    for (_, name, precedes_root) in first_fields(other.profile) {
        match other.is_folded() && precedes_root {
            true => known.insert(name),
            false => known.remove(&name),
        };
    }
    let first = first_fields(input.profile).into_iter();
    first.filter(|(_, name, precedes_root)| *precedes_root || known.contains(name)).map(|it| it.0).collect()
}

#[cfg(test)]
mod tests {
    use super::stable;

    #[test]
    fn what_a_build_adds_to_a_name_is_left_out() {
        for (name, wanted) in [
            ("parse.constprop.0.isra.12", "parse"),
            ("parse.cold", "parse"),
            ("parse.llvm.8212847", "parse"),
            ("f(int) [clone .part.0] [clone .cold]", "f(int)"),
            ("_Z1fi", "f(int)"),
            ("crab::main::h0123456789abcdef", "crab::main"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("tcp_ack.isra.0_[k]", "tcp_ack_[k]"),
            ("Shop.checkout (shop.py:12)", "Shop.checkout (shop.py)"),
            ("JS:*price /app/shop.js:10:4", "JS:price /app/shop.js"),
        ] {
            assert_eq!(stable(name, false), wanted);
        }
    }

    #[test]
    fn other_names_stay_apart() {
        for name in
            ["main.func1", "main.init.0", "main.part", "main.cold", "memcpy@plt", "hash::h1", "f(a::b)"]
        {
            assert_eq!(stable(name, true), name);
        }
    }
}
