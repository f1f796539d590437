//! Writes a stack that holds memory on one line, as `a < b < c`: the innermost frames of the program's own code.

use super::code_kind::is_system_code;
use crate::pipeline::{FrameKind, Location, source_name};
use crate::sinks::shorten;

const FRAMES: usize = 3;
const NAME_WIDTH: usize = 60;

/// How the functions of allocators that are linked into a program begin.
#[rustfmt::skip]
const ALLOCATOR_PREFIXES: &[&str] = &[
    "__", "sysmalloc", "mi_", "_mi_", "je_", "tc_", "tcmalloc::", "mimalloc::", "tikv_jemallocator::", "stackreel::",
];
/// How the file name of the preloaded library begins.
const PRELOADED_PREFIX: &str = "heap-";

/// A page is mostly touched first inside an allocator, a container or a copy, which says nothing of who wanted it.
fn acts_for_caller(location: &Location, depth: usize, name: &str) -> bool {
    is_system_code(location, location.symbols.get(depth))
        || location.binary.as_ref().is_some_and(|it| it.file_name().starts_with(PRELOADED_PREFIX))
        || ALLOCATOR_PREFIXES.iter().any(|it| name.trim_start_matches('<').starts_with(it))
}

/// The first few of `frames` that are the program's own. In a program with managed frames, only those are.
pub(crate) fn describe(frames: &[&Location]) -> String {
    describe_with(frames, |_, _, name| name)
}

/// Adds the file and the line to the `name` of the function at `depth`, if they are known.
pub(super) fn with_line(location: &Location, depth: usize, name: String) -> String {
    let symbol = location.symbols.get(depth).filter(|it| it.line != 0);
    let Some((symbol, path)) = symbol.and_then(|it| Some((it, it.file.as_deref()?))) else { return name };
    let name =
        if location.kind.is_managed() { shorten(&symbol.function, NAME_WIDTH).to_string() } else { name };
    format!("{name} ({}:{})", source_name(path), symbol.line)
}

/// Makes the text of a stack's first frame from its location, the depth in that, and its name.
pub(super) type FirstFrame = fn(&Location, usize, String) -> String;

pub(super) fn describe_with(frames: &[&Location], first: FirstFrame) -> String {
    let is_managed = frames.iter().any(|it| it.kind.is_managed());
    let is_own = |location: &Location, depth, name: &str| match location.kind {
        FrameKind::Native => !is_managed && !acts_for_caller(location, depth, name),
        kind => kind.is_managed(),
    };
    let names = || {
        frames.iter().flat_map(|location| {
            let names = location.function_names().enumerate();
            names.map(move |(depth, name)| (is_own(location, depth, &name), (*location, depth, name)))
        })
    };
    let has_own = names().any(|(is_own, _)| is_own);
    let shown = names().filter(|(is_own, _)| !has_own || *is_own).take(FRAMES);
    let texts = shown.enumerate().map(|(index, (_, (location, depth, name)))| {
        let name = shorten(&name, NAME_WIDTH).to_string();
        if index == 0 { first(location, depth, name) } else { name }
    });
    texts.collect::<Vec<_>>().join(" < ")
}
