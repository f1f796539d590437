//! What the report blames, and what it does not.

use stackreel::diff::Outcome;

use super::*;

/// Both sides also have code that does not change.
fn compare(base: &str, new: &str) -> Diff {
    let [base, new] = [base, new].map(|it| folded(&format!("{it}\nmain;load 3001\nmain;save 2000")));
    gate().run(&base, &new).unwrap()
}

fn causes(diff: &Diff) -> Vec<&str> {
    diff.changes().iter().take_while(|it| it.is_cause).map(|it| it.name.as_str()).collect()
}

#[test]
fn the_cause_comes_before_its_callers() {
    let diff = compare("main;serve;route;check 500", "main;serve;route;check 1500");
    assert_eq!(causes(&diff), ["check"]);
    assert_eq!(regressions(&diff), ["check", "route", "serve", "main"]);
    assert!(diff.regressions().skip(1).all(|it| it.grew_with.as_deref() == Some("check")));
}

#[test]
fn a_caller_that_uses_a_shared_function_more_is_the_cause() {
    let diff = compare("main;a;copy 4000\nmain;b;copy 500", "main;a;copy 4000\nmain;b;copy 2000");
    assert_eq!(causes(&diff), ["b"]);
}

#[test]
fn two_causes_are_both_named() {
    assert_eq!(causes(&compare("main;a 300\nmain;b 300", "main;a 1000\nmain;b 1500")), ["b", "a"]);
}

#[test]
fn cost_that_only_moves_is_no_regression() {
    for (what, base, new) in [
        ("renamed", "main;old;copy 4000", "main;new;copy 4000"),
        ("in another file", "main;pay (a/cart.py:3) 4000", "main;pay (b/cart.py:9) 4000"),
        ("inlined", "main;run 1000\nmain;run;step 3000", "main;run 4000"),
        ("inlined at one call", "main;run;step 3000\nmain;b;step 200", "main;run 3000\nmain;b;step 200"),
        ("wrapped", "main;run 4000", "main;retry;run 4000"),
        ("renamed at the root", "old;a 4000", "new;a 4000"),
    ] {
        for diff in [compare(base, new), compare(new, base)] {
            assert_eq!(diff.outcome(), Some(Outcome::Passed), "{what}: {:?}", diff.changes());
            assert!(diff.changes().iter().any(|it| it.is_moved), "{what}: {:?}", diff.changes());
        }
    }
}

#[test]
fn a_new_function_and_a_renamed_one_that_got_slower_are_regressions() {
    assert_eq!(regressions(&compare("main 4000", "main 4000\nmain;new 1000"))[0], "new");
    assert_eq!(regressions(&compare("main;old 2000", "main;new 3800"))[0], "new");
}

#[test]
fn a_renamed_function_is_not_blamed_for_another_s_growth() {
    let diff = compare("main;old 2000\nmain;a 500", "main;new 2000\nmain;a 2500");
    assert_eq!(regressions(&diff), ["a", "main"]);
}
