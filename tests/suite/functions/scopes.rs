//! Lambdas, closures and local functions have the scope that holds them, inlined or not.

use super::*;

/// The names of the functions in a program of `tests/programs`.
fn names_in(source: &str, compiler: &str, flags: &str) -> BTreeSet<String> {
    let scratch = Scratch::new();
    scratch.shell(&format!("{compiler} {flags} {} -o program", program_source(source))).ok();
    let profile = profile_at_every_byte(&scratch, &["program"]);
    let symbols = profile.locations().iter().flat_map(|it| &it.symbols);
    let own = symbols.filter(|it| it.start_file.as_ref().is_some_and(|file| file.ends_with(source)));
    own.map(|it| it.function.to_string()).collect()
}

#[test]
fn gcc_s_local_functions_have_their_scopes_and_parameters() {
    let expected = [
        "(anonymous namespace)::Hidden::go(char const* const*, unsigned long) const",
        "(anonymous namespace)::over(Box<long> const&, Point*, void (*)(int, ...), int (&) [3], int Point::*)",
        "(anonymous namespace)::over(int)",
        "main",
        "main::{lambda(long&)#1}::operator()(long&) const",
        "shop::tax(int)",
        "shop::tax(int)::Local::run()",
        "shop::tax(int)::{lambda(int)#1}::operator()(int) const",
        "shop::tax(int)::{lambda(int)#2}::operator()(int) const",
        "shop::tax(int)::{lambda(int)#2}::operator()(int) const::{lambda()#1}::operator()() const",
    ];
    if has_program("g++") {
        // The first has the names that the compiler mangled.
        for flags in ["-O0", "-O1 -DINLINE", "-O1 -DINLINE -flto", "-O1 -DINLINE -gsplit-dwarf -gdwarf-4"] {
            assert_eq!(Vec::from_iter(names_in("scopes.cc", "g++ -g", flags)), expected, "{flags}");
        }
    }
}

#[test]
fn clang_s_local_functions_have_one_name_inlined_or_not() {
    if has_program("clang++-19") {
        let inlined = names_in("scopes.cc", "clang++-19 -g", "-O1 -DINLINE");
        assert_eq!(inlined.len(), 10, "{inlined:#?}");
        assert_eq!(inlined, names_in("scopes.cc", "clang++-19 -g", "-O0"));
    }
}

#[test]
fn with_line_tables_only_a_lambda_has_the_function_around_it() {
    if has_program("clang++-19") {
        let names = names_in("scopes.cc", "clang++-19 -gline-tables-only", "-O0 -DINLINE");
        assert!(names.contains("main::operator()") && names.contains("operator() in tax"), "{names:#?}");
    }
}

#[test]
fn with_line_tables_only_rust_s_closures_have_their_functions() {
    if has_program("rustc") {
        let flags = "-O -Cdebuginfo=line-tables-only -Cprefer-dynamic";
        let expected = [
            "closures::discount",
            "closures::main",
            "closures::tax",
            "closures::tax::{closure#0}",
            "{closure#0} in closures::discount",
        ];
        assert_eq!(Vec::from_iter(names_in("closures.rs", "rustc", flags)), expected);
    }
}
