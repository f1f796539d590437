//! Compares the demangler with `c++filt` on every C++ symbol of libstdc++, cc1plus and libLLVM.
#![expect(clippy::disallowed_methods, reason = "a test that runs other programs")]

use std::io::Write;
use std::process::Command;

use super::demangle;

const FILES: [&str; 3] = [
    "$(g++ -print-file-name=libstdc++.so)",
    "$(g++ -print-prog-name=cc1plus)",
    "$(ls /usr/lib/*/libLLVM.so.* | tail -1)",
];

fn output(script: &str) -> String {
    String::from_utf8(Command::new("sh").args(["-c", script]).output().unwrap().stdout).unwrap()
}

/// `c++filt` also writes a function template's return type.
fn agrees(ours: &str, theirs: &str) -> bool {
    theirs
        .strip_suffix(ours)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with(' ') && ours.contains(">("))
}

#[test]
#[ignore = "slow: demangles all of LLVM"]
fn names_are_spelled_as_cxxfilt_spells_them() {
    for file in FILES {
        let list = format!("nm -Dj {file} | grep -o '^_Z[^@]*' | LC_ALL=C sort -u");
        let (symbols, theirs) = (output(&list), output(&format!("{list} | c++filt")));
        if theirs.is_empty() {
            assert!(std::env::var_os("STACKREEL_TEST_NO_SKIPS").is_none(), "{file} or binutils is missing");
            writeln!(std::io::stderr(), "skipped: {file} or binutils is missing").unwrap();
            continue;
        }
        let all: Vec<_> =
            symbols.lines().zip(theirs.lines()).map(|(it, theirs)| (it, demangle(it), theirs)).collect();
        let mangled = all.iter().filter(|(symbol, ours, _)| symbol == ours).count();
        let known = all.iter().filter(|(symbol, _, theirs)| symbol != theirs);
        let (alike, unlike): (Vec<_>, Vec<_>) = known.partition(|(_, ours, theirs)| agrees(ours, theirs));
        let known = alike.len() + unlike.len();
        println!(
            "{file}: {} symbols, {known} read by c++filt, {} alike, {mangled} left mangled",
            all.len(),
            alike.len()
        );
        assert!(unlike.len() * 1000 < known && mangled * 1000 < all.len(), "such as {:#?}", unlike.first());
    }
}
