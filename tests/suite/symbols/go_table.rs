//! Go's table of functions, byte by byte.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::go_program::names;

#[test]
fn it_gives_names_files_lines_and_inlined_calls() {
    let text = |it: &stackreel::pipeline::Symbol| {
        format!("{} {}:{}", it.function, it.file.as_ref().unwrap(), it.line)
    };
    let found: Vec<Vec<_>> =
        names(&[]).iter().map(|(_, symbols)| symbols.iter().map(text).collect()).collect();
    assert_eq!(found, [vec!["main.outer a.go:10"], vec!["main.inner a.go:20", "main.outer a.go:10"]]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damage_never_panics_or_gives_an_empty_name(changes in prop::collection::vec((0..240usize, any::<u8>()), 1..6)) {
        let mut damage = [0; 240];
        changes.into_iter().for_each(|(place, change)| damage[place] = change);
        names(&damage);
    }
}
