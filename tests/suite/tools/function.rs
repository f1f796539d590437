//! `replay --function`.

use super::made_up::lines;
use crate::support::*;

fn with_demo() -> Scratch {
    let scratch = Scratch::new();
    std::fs::copy(fixture("demo.reel"), scratch.path("demo.reel")).unwrap();
    std::fs::copy(fixture("programs/demo.c"), scratch.path("demo.c")).unwrap();
    scratch
}

fn report(scratch: &Scratch, flags: &str) -> Vec<String> {
    lines(&scratch.stackreel(&format!("replay {flags}")).ok().stdout)
}

#[test]
fn callers_and_callees_count_each_sample_once() {
    let scratch = Scratch::new();
    scratch.write("in", "main;f;f;f;g 50\nmain;h;f 30\nmain;g 20\n");
    let wanted = "f|30 30.0% self|80 80.0% total|Called by|50 50.0% f|50 50.0% main|30 30.0% h|Calls|50 50.0% f|50 50.0% g";
    let all = report(&scratch, "in --function f").join("|");
    assert!(all.contains(wanted) && all.contains("no lines"), "{all}");
}

#[test]
fn lines_have_their_costs_and_their_text() {
    let lines = report(&with_demo(), "demo.reel --function split_words --source-dir /tmp/fixtures=.");
    let inlined = Stacks::of(&replay_fixture("demo.reel")).under("split_words;mix").total() as f64 / 1e6;
    let call = lines.iter().find(|line| line.ends_with(" 18 words[at] = mix(at + seed);")).unwrap();
    let callee = lines.iter().find(|line| line.ends_with(" mix")).unwrap();
    assert!(callee.starts_with(&format!("{inlined:.2} ms")) && call.contains(" ms "), "{lines:#?}");
    assert!(lines.contains(&"16 FRAME void split_words(unsigned seed) {".into()), "{lines:#?}");
}

#[test]
fn source_that_is_missing_or_too_short_leaves_the_numbers() {
    let scratch = with_demo();
    let lines = report(&scratch, "demo.reel --function merge");
    assert!(lines.iter().any(|it| it.contains("--source-dir")) && lines.iter().any(|it| it.ends_with(" 31")));
    scratch.write("demo.c", "another file\n");
    let all = report(&scratch, "demo.reel --function merge --source-dir /tmp/fixtures=.").join("|");
    assert!(all.contains("shorter than when it was built") && !all.contains("another"), "{all}");
}

#[test]
fn a_name_may_lack_its_path_and_its_parameters() {
    let scratch = Scratch::new();
    scratch.write("in", "shop::Cart<int>::pay(int) const 3\nCart.pay (shop.py:7) 2\nrepay 1\npay\x1b[2J 1\n");
    let lines = report(&scratch, "in --function pay");
    let shown: Vec<_> =
        lines.windows(2).filter(|pair| pair[1].ends_with(" self")).map(|pair| &pair[0]).collect();
    assert_eq!(shown, ["shop::Cart<int>::pay(int) const", "Cart.pay (shop.py)"]);
    let said = scratch.stackreel("replay in --function PAY").ends(1, "these come near: shop::").stderr;
    assert!(!said.contains('\x1b'));
    scratch.stackreel("replay in --function pay -o - --format svg").ends(2, "standard output");
}

const NAMES: [&str; 8] = [
    "shop::crunch<unsigned long>(unsigned long, int)",
    "shop::crunch<char>(char, int)",
    "shop::FuzzyMatcher::operator()(std::basic_string<char, std::char_traits<char> > const&) const",
    "<shop::cart::Cart<T> as core::fmt::Display>::fmt",
    "example.org/shop/web.(*Server).Handle",
    "org.shop.Ledger.post",
    "Shelf.restock (shop.py:7)",
    "shop::index::{closure#0}",
];

/// The functions of [`NAMES`] that `typed` finds, or else the error.
fn found(typed: &str) -> Result<Vec<usize>, String> {
    use stackreel::pipeline::Sink;
    let folded: String = NAMES.iter().map(|name| format!("main;{name} 1\n")).collect();
    let (profile, mut text) = (profile_of(from_bytes(folded.as_bytes()).unwrap()), Vec::new());
    stackreel::sinks::FunctionReport::new(&mut text, typed).profile(&profile).map_err(|it| it.to_string())?;
    let text = String::from_utf8(text).unwrap();
    let is_shown = |index: &usize| text.contains(&format!("\n\n{}\n", NAMES[*index].replace(":7", "")));
    Ok((0..NAMES.len()).filter(is_shown).collect())
}

#[test]
fn names_are_found_as_people_type_them() {
    for (typed, wanted) in [
        ("crunch<unsigned long>", &[0][..]),
        ("crunch", &[0, 1]),
        ("FuzzyMatcher::operator()", &[2]),
        ("Cart::fmt", &[3]),
        ("Display::fmt", &[3]),
        ("Server.Handle", &[4]),
        ("web.(*Server).Handle", &[4]),
        ("Ledger::post", &[5]),
        ("Shelf.restock (shop.py:7)", &[6]),
    ] {
        assert_eq!(found(typed), Ok(wanted.into()), "{typed}");
    }
}

#[test]
fn a_name_that_was_shortened_to_any_width_can_be_pasted_back() {
    for (index, name) in NAMES.iter().enumerate() {
        for width in 4..name.len() {
            let short = stackreel::sinks::shorten(name, width);
            assert!(found(&short).is_ok_and(|found| found.contains(&index)), "{short}: {:?}", found(&short));
        }
    }
}

#[test]
fn a_mistyped_name_is_offered_those_that_come_near() {
    assert!(
        found("Server.Hnadle").unwrap_err().ends_with("come near: example.org/shop/web.(*Server).Handle")
    );
    assert!(found("zebra").unwrap_err().ends_with("has a function zebra"));
}

#[test]
fn callers_are_shortened() {
    let scratch = Scratch::new();
    scratch.write("in", format!("{};hash 1\n", NAMES[2]));
    assert!(
        report(&scratch, "in --function hash").contains(&"1 100.0% shop::FuzzyMatcher::operator()".into())
    );
}
