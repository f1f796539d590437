//! Finds the scope of an inlined closure or lambda in code that was built with line tables only.
//!
//! Such DWARF calls it `{closure#0}` or `operator()` and no more, but the functions around it often tell.

use std::sync::Arc;

use itertools::Itertools;

use super::dwarf::SourceFrame;

/// Bounds the closure types that are examined in one name, since each costs a pass over it.
const MAX_CANDIDATES: usize = 64;

/// Whether `name` is one that all closures, or all lambdas, share.
pub(super) fn lacks_scope(name: &str) -> bool {
    name.starts_with('{') || name.starts_with("operator()")
}

/// The whole name of `closure`, from its `callers` with their whole names, the outermost first.
pub(super) fn scoped_name(
    closure: &SourceFrame<'_>,
    callers: &[(&SourceFrame<'_>, Arc<str>)],
) -> Option<String> {
    let name = closure.plain_name.as_deref()?;
    let by_type = || by_type_arguments(name, callers.last()?.0.plain_name.as_deref()?);
    let in_its_file = || {
        let file = closure.start_file.as_ref();
        callers.iter().rev().filter(move |(caller, _)| file.is_some() && caller.start_file.as_ref() == file)
    };
    // A closure whose lines lie between two lines of a caller was declared in that caller.
    let by_lines = || {
        let line = closure.lines.as_ref()?.start();
        let (_, scope) =
            in_its_file().find(|(caller, _)| caller.lines.as_ref().is_some_and(|it| it.contains(line)))?;
        Some(format!("{scope}::{name}"))
    };
    // A function has no line before a closure that it begins with. It may also have been handed the
    // closure, so this name says only where that was inlined.
    let by_caller = || in_its_file().next().map(|(_, caller)| format!("{name} in {caller}"));
    by_type().or_else(by_lines).or_else(by_caller)
}

/// rustc calls the type of `{closure#0}<T>` in `scope` `scope::{closure_env#0}<T>`, and generic code
/// that calls a closure has that type among its arguments. Async blocks are named alike.
fn by_type_arguments(closure: &str, caller: &str) -> Option<String> {
    let (own, _) = closure.strip_prefix('{').and(closure.split_once('}'))?;
    let its_type = format!("::{}", closure.replacen('#', "_env#", 1));
    let is_boundary = |it: char| " <(&,[".contains(it);
    let places =
        caller.match_indices(&its_type).filter(|(at, _)| !caller[at + its_type.len()..].starts_with('<'));
    let scopes = places.take(MAX_CANDIDATES).map(|(at, _)| {
        let start = caller[..at].rfind(is_boundary).map_or(0, |before| before + 1);
        let brackets = |it| caller[..start].matches(it).count();
        (brackets('<').saturating_sub(brackets('>')), &caller[start..at])
    });
    // A closure that is deeper in an argument is called by that argument's own functions.
    let (_, scope) = scopes.min_set_by_key(|(depth, _)| *depth).into_iter().all_equal_value().ok()?;
    Some(format!("{scope}::{own}}}"))
}

#[cfg(test)]
mod tests {
    use super::by_type_arguments;

    #[test]
    fn a_closure_is_found_among_its_caller_s_type_arguments() {
        let fold = "fold<Map<Range<u64>, a::{closure_env#0}>, &mut b::{impl#1}::f::{closure_env#0}, c::{closure_env#0}<u8>>";
        assert_eq!(by_type_arguments("{closure#0}", fold).unwrap(), "b::{impl#1}::f::{closure#0}");
        assert_eq!(by_type_arguments("{closure#0}<u8>", fold).unwrap(), "c::{closure#0}");
        assert_eq!(by_type_arguments("{closure#1}", fold), None);
        assert_eq!(
            by_type_arguments("{async_fn#0}", "poll<a::{async_fn_env#0}>").unwrap(),
            "a::{async_fn#0}"
        );
    }

    #[test]
    fn of_two_closures_that_fit_none_is_taken() {
        assert_eq!(
            by_type_arguments("{closure#0}", "map_or_else<a::{closure_env#0}, b::{closure_env#0}>"),
            None
        );
    }
}
