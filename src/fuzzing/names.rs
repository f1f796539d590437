//! The lists from which names and labels come.

use crate::formats::jit::JitList;
use crate::formats::kallsyms::{Kallsyms, parse_modules};
use crate::sources::live::processes::labels::of_cgroups;
use crate::sources::live::processes::pods::Container;

/// Parses `bytes` as a perf map and as a jitdump. Neither may depend on where a read ends.
pub fn jit(bytes: &[u8]) {
    for list in [|| JitList::Map, || JitList::Dump] {
        let read = |pause: usize| {
            let (mut list, mut routines) = (list(), Vec::new());
            let first = list.parse(&bytes[..pause], &mut routines);
            let used = first.and_then(|used| Ok(used + list.parse(&bytes[used..], &mut routines)?));
            (used, routines)
        };
        assert_eq!(read(0), read(bytes.len() / 2));
    }
}

/// Parses `text` as `/proc/kallsyms` and as `/proc/modules`.
pub fn kallsyms(text: &[u8]) {
    let symbols = Kallsyms::new(text.into());
    let text = String::from_utf8_lossy(text);
    assert!(parse_modules(&text).keys().all(|name| text.contains(name)));
    for (function, range) in symbols.functions() {
        assert!(range.start <= range.end);
        assert!(symbols.find(range.start).is_none_or(|found| found.address == function.address));
    }
}

/// Demangles `text` as each language's symbol, and shortens it.
pub fn symbol(text: &str) {
    let mut symbols = vec![crate::pipeline::Symbol::new(text)];
    crate::runtimes::python::Cython::new(text.as_bytes(), text.lines().map(String::from))
        .rename(&mut symbols);
    assert_eq!(symbols.len(), 1);
    let name = crate::symbolize::demangle(text);
    assert!(name.len() <= text.len().max(64 << 10));
    assert!(crate::sinks::shorten(&name, 20).chars().count() <= 20);
}

/// Parses `text` as `/proc/PID/cgroup`, as `mountinfo`, and as the paths of the kubelet's logs.
pub fn cgroups(text: &[u8]) {
    let text = String::from_utf8_lossy(text);
    assert!(crate::linux::procfs::parse_mounts(&text).all(|mount| text.contains(&mount.kind)));
    let (link, target) = text.split_once('\n').unwrap_or((&text, ""));
    assert!(Container::of_link(link, target.as_ref()).is_none() || link.matches('_').count() >= 2);
    let plain = |text: &str| text.replace('_', "-");
    assert!(of_cgroups(&text).values().all(|value| plain(&text).contains(&plain(&value.to_string()))));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn maps(text in "((0x)?[0-9a-g]{0,17}[ \t][0-9a-f]{0,17} ?.{0,4}\r?\n){0,8}") {
            super::jit(text.as_bytes());
        }

        #[test]
        fn dumps(records in prop::collection::vec((0..4u32, prop::collection::vec(0..3u8, 0..64)), 0..8)) {
            let mut bytes = [&b"DTiJ\x01\0\0\0\x28"[..], &[0; 31]].concat();
            for (kind, body) in records {
                bytes.extend([&kind.to_le_bytes()[..], &(8 + body.len() as u32).to_le_bytes(), &body].concat());
            }
            super::jit(&bytes);
        }

        #[test]
        fn kernel_symbols(text in "((f{13})?[0f]{1,3} [tTdW] (_text|_etext|.{0,3})(\t\\[[ab]\\])?\n){0,12}") {
            super::kallsyms(text.as_bytes());
        }

        #[test]
        fn symbols(text in "_Z(1f|N1a|Z1fv?E)?(I|E|J|X|L|[PRKMFivé]|1b|[ST]0?_|Dp|DT|A2_|Ul|E_|cv|C1|sr|cl|fp_|Li1E){0,12}") {
            super::symbol(&text);
        }

        #[test]
        fn cgroups(text in "([0-2]:(cpu)?:(/(kubepods|pod[0a_-]{36}|(crio-)?[0a]{64}|.{0,3})(.scope)?){0,4}\n){0,3}") {
            super::cgroups(text.as_bytes());
        }
    }
}
