//! Names that must fit into less room than they take.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use stackreel::sinks::{Format, shorten};

use crate::support::*;

const MATCHER: &str = "FuzzyMatcher::operator()(std::basic_string<char, std::char_traits<char>, std::allocator<char> > const&, int) const";

/// Every form that `name` takes as its room shrinks, until it is cut.
fn forms(name: &str) -> Vec<String> {
    let mut forms: Vec<String> =
        (1..name.chars().count()).rev().map(|width| shorten(name, width).into()).collect();
    forms.dedup();
    forms.retain(|form| !form.ends_with('…'));
    forms
}

#[test]
fn a_name_loses_its_arguments_and_then_its_scopes() {
    let cases: &[(&str, &[&str])] = &[
        (MATCHER, &["FuzzyMatcher::operator()", "operator()"]),
        (
            "a::B<c::D>::operator<< <int>(int)",
            &["a::B<…>::operator<< <…>", "B<…>::operator<< <…>", "operator<< <…>"],
        ),
        ("A::operator std::string() const", &["A::operator std::string", "operator std::string"]),
        ("(anonymous namespace)::f[abi:cxx11](int)", &["(anonymous namespace)::f", "f"]),
        (
            "a::f(int) const::{lambda(b::C)#2}::operator()(b::C) const",
            &["a::f::{lambda#2}::operator()", "f::{lambda#2}::operator()"],
        ),
        ("a::f(int)  (x.cc, shop)", &["a::f  (x.cc, shop)", "f  (x.cc, shop)", "f"]),
        ("a::f(int) [clone .cold]", &["a::f [clone .cold]", "f [clone .cold]", "f"]),
        (
            "<alloc::vec::Vec<T> as core::ops::Drop>::drop",
            &["alloc::vec::Vec<…>::drop", "Vec<…>::drop", "drop"],
        ),
        ("core::num::<impl core::str::FromStr for u8>::from_str", &["u8::from_str", "from_str"]),
        (
            "core::ptr::drop_in_place::<fn() -> a::B>",
            &["core::ptr::drop_in_place<…>", "ptr::drop_in_place<…>", "drop_in_place<…>"],
        ),
        ("shop::cart::pay::{{closure}}", &["cart::pay::{{closure}}", "pay::{{closure}}"]),
        ("{closure#0} in shop::cart::pay", &["{closure#0} in cart::pay", "{closure#0} in pay"]),
        (
            "net/http.(*Server).Serve.func1",
            &["(*Server).Serve.func1", "Server.Serve.func1", "Ser….Serve.func1", "Serve.func1"],
        ),
        ("a.io/b.(*Map[go.shape.string]).Get", &["a.io/b.(*Map).Get", "(*Map).Get", "Map.Get", "Get"]),
        ("main.OrderBook.Len", &["OrderBook.Len", "OrderBo….Len", "Ord….Len", "Len"]),
        ("System.Regex..ctor", &["Regex..ctor"]),
        ("Parser..cctor (Parser.cs:3)", &["Parser..cctor"]),
        ("sorting.Slice", &["Slice"]),
        ("Cart.pay.<locals>.add (cart.py:12)", &["<locals>.add (cart.py:12)", "add (cart.py:12)", "add"]),
        ("<module> (cart.py:1)", &["<module>"]),
        ("tcp_ack.isra.0_[k]", &["tcp_ack.isra.0"]),
        ("libz.so.1+0x1a2b", &[]),
        ("[unnamed code in a long name.so]", &[]),
    ];
    for (name, wanted) in cases {
        assert_eq!(forms(name), *wanted, "{name}");
    }
}

#[test]
fn the_table_and_the_picture_show_the_same_short_name() {
    let profile = profile_of(from_bytes(format!("{MATCHER} 1\nrest 4\n").as_bytes()).unwrap());
    let picture = text(&profile, Format::FlameGraph);
    assert!(
        picture
            .contains(r#"data-short="FuzzyMatcher::operator();operator()">FuzzyMatcher::operator()</text>"#)
    );
    let mut table = Vec::new();
    stackreel::pipeline::Sink::profile(&mut stackreel::sinks::Top::new(&mut table).name_width(40), &profile)
        .unwrap();
    assert!(table.ends_with(b"  FuzzyMatcher::operator()\n"));
}

/// C++ types and template arguments. Each of their names has an `arg` in it.
fn argument() -> impl Strategy<Value = String> {
    let leaves = [
        "arg",
        "arg::arg const&",
        "(arg)3",
        "((1)>(2))",
        "(1)<(2)",
        "&arg::operator<",
        "&arg::operator->",
        "arg [3]",
    ];
    select(leaves.to_vec()).prop_map(String::from).prop_recursive(4, 16, 3, |inner| {
        let wrappers = vec![("arg<", " >"), ("arg (*)(", ")"), ("arg::{lambda(", ")#1}"), ("arg(", ")::arg")];
        (select(wrappers), prop::collection::vec(inner, 1..3))
            .prop_map(|((open, close), items)| format!("{open}{}{close}", items.join(", ")))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_function_stays_and_no_part_of_an_argument_does(
        own in select("f ~C operator() operator[] operator< operator<< operator> operator>>= operator<=> operator-> \
                       operator->* operator- operator== operator, cooperator".split_whitespace().collect::<Vec<_>>()),
        [class, template, parameter] in prop::array::uniform3(argument()),
        is_template: bool,
        qualifier in select(vec!["", " const", " const &&"]),
        spare in 0..40usize,
    ) {
        let space = if own.ends_with('<') { " " } else { "" };
        let [arguments, mark] = [&*template, "…"].map(|it| if is_template { format!("{space}<{it} >") } else { String::new() });
        let name = format!("shop::C<{class} >::{own}{arguments}({parameter}){qualifier}");
        let wanted = format!("{own}{}", mark.replace("… ", "…"));
        let short = shorten(&name, wanted.chars().count() + spare);
        prop_assert!(short == name || format!("shop::C<…>::{wanted}").ends_with(&*short) && short.ends_with(&wanted), "{name} became {short}");
    }

    #[test]
    fn any_text_fits_its_room(name in r"(operator|::| as |<impl |\{lambda|_\[k\]|[<>()\[\]{} .:/#aé-]){0,16}", width in 0..24usize) {
        let short = shorten(&name, width);
        prop_assert!(short.chars().count() <= width && (short == name) == (name.chars().count() <= width));
        prop_assert!(!short.is_empty() || width == 0 || name.is_empty());
    }
}
