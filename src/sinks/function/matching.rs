//! Finds the functions that a typed name means, or else those that come near it.

use crate::pipeline::{Cost, without_line};
use crate::symbolize::spelling;

/// Those of `functions` that have exactly the name `wanted`, or else a spelling that ends in it:
/// `checkout` means `shop::Cart::checkout(int)`. It may be followed by the place that tables show.
pub(super) fn matching<'a, 'b>(functions: &'a [Cost<'b>], wanted: &str) -> Vec<&'a Cost<'b>> {
    let (name, place) = wanted.trim().split_at(wanted.trim().find("  (").unwrap_or(wanted.trim().len()));
    let in_place = || {
        functions
            .iter()
            .filter(|it| place.is_empty() || Cost::place_of(&it.source, it.binary).contains(&place[3..]))
    };
    // The page tells the instances of a template apart by a tag such as `‹long›`.
    let name = without_line(name.split('‹').next().unwrap_or_default());
    let exact: Vec<_> = in_place().filter(|it| it.name == name).collect();
    if !exact.is_empty() || name.is_empty() {
        return exact;
    }
    in_place().filter(|it| spelling::means(&name, &it.name)).collect()
}

/// The functions whose names hold `wanted` in any case, then those that are spelled much like it.
pub(super) fn near_misses<'a, 'b>(functions: &'a [Cost<'b>], wanted: &str) -> Vec<&'a Cost<'b>> {
    spelling::near_misses(functions, |it| &it.name, wanted)
}
