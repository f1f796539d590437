//! Gives the frames of two profiles the names by which they are matched.

use std::collections::BTreeSet;

use super::stable::stable;
use crate::pipeline::{Binary, FrameKind, Location, Profile};
use crate::runtimes::BUILT_IN;
use crate::sinks::{field, without_numbers};

/// If `file` is a shared library, its name without the version, which may change: `libz.so` for `libz.so.1`.
pub(super) fn library_name(file: &str) -> Option<&str> {
    file.find(".so.").map(|at| &file[..at + ".so".len()]).or(file.ends_with(".so").then_some(file))
}

/// Names the frames of two profiles alike.
pub(super) struct Naming<'a> {
    /// The build ids that both profiles have. Only in those does an offset mean the same code in both.
    builds: BTreeSet<&'a str>,
    files: BTreeSet<&'a str>,
    has_dotted_names: bool,
}

impl<'a> Naming<'a> {
    pub(super) fn new(sides: &[Vec<&'a Profile>; 2]) -> Self {
        let in_both = |part: fn(&'a Binary) -> &'a str| {
            let [base, new] = sides.each_ref().map(|runs| {
                runs.iter()
                    .flat_map(|it| it.binaries())
                    .map(|(binary, _)| part(binary))
                    .collect::<BTreeSet<_>>()
            });
            base.intersection(&new).copied().filter(|it| !it.is_empty()).collect()
        };
        let mut symbols = sides.iter().flatten().flat_map(|it| it.locations()).flat_map(|it| &it.symbols);
        let has_dotted_names =
            symbols.any(|it| BUILT_IN.iter().any(|runtime| runtime.implies_dotted_names(&it.function)));
        Self { has_dotted_names, builds: in_both(|it| &it.build_id), files: in_both(Binary::file_name) }
    }

    /// Whether `location` has no name and cannot be matched, and so is pooled with other such code.
    pub(super) fn pools(&self, location: &Location) -> bool {
        let is_shared =
            |it: &Binary| self.builds.contains(&*it.build_id) && self.files.contains(it.file_name());
        let is_unnamed = location.symbols.is_empty() && location.kind != FrameKind::Truncated;
        is_unnamed && !location.binary.as_deref().is_some_and(is_shared)
    }

    /// Its functions, outermost first.
    pub(super) fn of(&self, location: &Location) -> Vec<String> {
        if matches!(location.kind, FrameKind::Task(_)) {
            // `Task-7` of one run has nothing to do with `Task-7` of another.
            return location.names().map(|name| without_numbers(&field(&name))).collect();
        }
        if !self.pools(location) {
            let names = location.names().rev();
            return names.map(|name| field(&stable(&name, self.has_dotted_names)).into()).collect();
        }
        // A program may be built under another name.
        let file = location.binary.as_deref().map(Binary::file_name);
        let library = file.and_then(library_name);
        vec![match library.or(file.filter(|it| self.files.contains(it) || it.starts_with('['))) {
            _ if location.kind == FrameKind::Kernel => "[unnamed code]_[k]".into(),
            Some(file) => field(&format!("[unnamed code in {file}]")).into(),
            None => "[unnamed code]".into(),
        }]
    }
}
