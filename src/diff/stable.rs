//! The part of a name that a function keeps from one build or run to the next, as any profiler spells it.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::pipeline::{before_number, without_line};
use crate::symbolize::demangle;

/// The suffixes, each before a number, that compilers give to clones and split parts of a function.
const CLONE_SUFFIXES: [&str; 8] =
    [".cold", ".constprop", ".isra", ".part", ".lto_priv", ".llvm", ".__uniq", ".specialized"];

/// The tiers that async-profiler and FlameGraph's scripts append: compiled, inlined, interpreted and C1.
const TIERS: [&str; 4] = ["_[j]", "_[i]", "_[0]", "_[1]"];

/// Rules that remove what differs between runs. Each has a substring that all its matches contain, which
/// spares most names the regex; the regex; and its replacement.
const RULES: [(&str, &str, &str); 15] = [
    // The JVM's hidden classes: `Shop$$Lambda$14/0x0000000800c01234`, and `LambdaForm$MH/1831932724`.
    ("$$Lambda", r"(\$\$Lambda)(\$[0-9]+)?([/.+](0x[0-9a-f]+|[0-9]+))*", "$1"),
    ("LambdaForm$", r"(LambdaForm\$[A-Z]+)[0-9]*([/.+](0x[0-9a-f]+|[0-9]+))*", "$1"),
    // Classes that reflection, proxies and libraries generate are numbered as they are needed.
    ("Accessor", r"(Generated[A-Za-z]+Accessor)[0-9]+", "$1"),
    ("$Proxy", r"(?:(jdk[./]proxy)[0-9]+([./]))?(\$Proxy)[0-9]+", "$1$2$3"),
    ("CGLIB$$", r"(CGLIB)\$\$[0-9a-f]+", "$1"),
    ("ByGuice$$", r"(ByGuice)\$\$[0-9a-f]+", "$1"),
    ("$", r"(\$(ByteBuddy|HibernateProxy|MockitoMock|auxiliary))\$[0-9A-Za-z]+", "$1"),
    // Any other address, such as that of a hidden class, or in Ruby's `#<Class:0x000055d0c0ffee00>`.
    ("0x", r"[/.:]0x[0-9a-f]{8,}", ""),
    ("0x", r"^0x[0-9a-f]+$", "[unnamed code]"),
    // The files that stand for a process's generated code.
    ("perf-", r"perf-[0-9]+\.map", "perf.map"),
    ("jitted-", r"jitted-[0-9]+-[0-9]+\.so", "jitted.so"),
    // The tiers in the perf maps of .NET, and of V8 for WebAssembly.
    ("]", r"\[(PreJIT|MinOptJitted|QuickJitted|Optimized(Tier1(OSR)?)?|InstrumentedTier(Optimized)?)\]$", ""),
    ("JS:", r"-(liftoff|turbofan)$", ""),
    // Rails ends the method of a template in a hash that each process seeds.
    ("_erb_", r"(_erb)_+[0-9]+_[0-9]+", "$1"),
    // Two checkouts have two folders. stackreel's own frames have only the file's name too.
    ("/", r"(^|[ (:])(file://)?/[^:()]*/([^/:()]+\.[a-z]+([:)]|$))", "$1$3"),
];

static PATTERNS: LazyLock<[Regex; RULES.len()]> =
    LazyLock::new(|| RULES.map(|(_, pattern, _)| Regex::new(pattern).expect("the tests use each")));

/// `name` without one thing at its end that depends on the build.
fn shorter(name: &str, has_dotted_names: bool) -> Option<&str> {
    let is_hash = |it: &str| it.len() == 16 && it.bytes().all(|it| it.is_ascii_hexdigit());
    let rest = CLONE_SUFFIXES.iter().find_map(|copy| before_number(name, '.')?.strip_suffix(copy));
    rest.or_else(|| name.strip_suffix(".cold").filter(|_| !has_dotted_names))
        .or_else(|| name.rsplit_once(" [clone .").filter(|it| it.1.ends_with(']')).map(|it| it.0))
        .or_else(|| name.rsplit_once("::h").filter(|it| is_hash(it.1)).map(|it| it.0))
        .or_else(|| name.split_once("@@").map(|it| it.0))
        .or_else(|| before_number(name, '+').filter(|it| !it.contains(' ')))
        .filter(|rest| !rest.is_empty())
}

/// V8's `JS:*name file.js:LINE:COLUMN`. The prefix and the sign tell which of its compilers made it.
fn of_v8(name: &str) -> Option<String> {
    let (kind, rest) = name.split_once(':').filter(|(_, rest)| !rest.starts_with(':'))?;
    ["JS", "LazyCompile", "Function", "InterpretedFunction", "Eval", "Script"].contains(&kind).then(|| {
        let rest = rest.trim_start_matches(['*', '~', '^', '+', '\'']);
        format!("JS:{}", (0..2).fold(rest, |it, _| before_number(it, ':').unwrap_or(it)))
    })
}

/// With `has_dotted_names`, `main.cold` is a package's function, and not a part of `main`.
pub(super) fn stable(name: &str, has_dotted_names: bool) -> String {
    if let Some(function) = name.strip_suffix("_[k]") {
        return stable(function.trim_end_matches("_[k]"), false) + "_[k]";
    }
    let name = TIERS.iter().find_map(|tier| name.strip_suffix(tier)).unwrap_or(name);
    let mut name = of_v8(name).unwrap_or_else(|| demangle(&without_line(name)));
    for (index, (part, _, replacement)) in RULES.iter().enumerate() {
        if name.contains(part)
            && let Cow::Owned(changed) = PATTERNS[index].replace_all(&name, *replacement)
        {
            name = changed;
        }
    }
    // A bound, so that a name of nothing but such endings takes no longer than others.
    std::iter::successors(Some(name.as_str()), |it| shorter(it, has_dotted_names))
        .take(16)
        .last()
        .unwrap_or_default()
        .into()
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
            ("JS:*price /app/shop.js:10:4", "JS:price shop.js"),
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
