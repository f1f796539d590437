//! Tells functions of one name apart by where they are defined.
//!
//! Two builds of a program differ in their folders and their lines. So a path or a line counts only
//! as far as it is needed to tell two functions of one build apart.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::pipeline::{Location, Symbol};

/// The endings of the files that are compiled by themselves, and so are known under one path.
const UNIT_ENDINGS: [&str; 6] = [".c", ".cc", ".cpp", ".cxx", ".S", ".s"];

/// Only so much of the end of a path is compared, since an input can have paths of megabytes.
const MAX_PATH_BYTES: usize = 512;

/// Where a function is defined.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Definition {
    /// Its source file, if that is known.
    pub file: Option<Arc<str>>,
    /// Its first line; 0 if that is unknown, or if its binary has no build id to say which source it means.
    pub line: u32,
    /// Whether debug information covers the frame, and not just a symbol table.
    has_source: bool,
}

impl Definition {
    /// That of `symbol`, which is one of `location`'s.
    pub(crate) fn of(location: &Location, symbol: &Symbol) -> Self {
        let of_managed = symbol.file.as_ref().filter(|_| location.kind.is_managed());
        let has_build_id = location.binary.as_ref().is_some_and(|binary| !binary.build_id.is_empty());
        Self {
            file: of_managed.or(symbol.start_file.as_ref()).cloned(),
            line: if has_build_id { symbol.start_line } else { 0 },
            has_source: symbol.file.is_some(),
        }
    }

    /// For definitions of one name in one binary: what to show beside each, such as `a.c`, `net/util.c`
    /// or `main.rs:12`. Those of one function get the same text, and if there is just one, none.
    pub fn sources(all: &[&Self]) -> Vec<String> {
        Sources::where_needed(&all.iter().map(|it| (Build::default(), *it)).collect::<Vec<_>>())
    }
}

/// Frames of one build come from the same sources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Build<'a>(&'a str, Option<usize>);

impl<'a> Build<'a> {
    /// Without a build id, a binary is known by its path, and only within the profile of this number.
    pub(crate) fn of(location: &'a Location, profile: usize) -> Self {
        match location.binary.as_deref() {
            Some(binary) if !binary.build_id.is_empty() => Self(&binary.build_id, None),
            binary => Self(binary.map_or("", |it| &it.path), Some(profile)),
        }
    }
}

/// What sets each definition of one name apart.
pub(crate) struct Sources {
    /// Each has at least its file's name, if that is known.
    pub texts: Vec<String>,
    /// Whether any one build has several functions of the name.
    pub are_needed: bool,
}

/// The parts of a file's path, and a line.
type Position<'a> = (Vec<&'a str>, u32);

impl Sources {
    /// The texts for a table: all empty, unless they are needed.
    pub(super) fn where_needed(all: &[(Build<'_>, &Definition)]) -> Vec<String> {
        let sources = (all.len() > 1).then(|| Self::new(all, true)).filter(|it| it.are_needed);
        sources.map_or_else(|| vec![String::new(); all.len()], |it| it.texts)
    }

    /// Functions of one file are told apart only `by_line`.
    pub(crate) fn new(all: &[(Build<'_>, &Definition)], by_line: bool) -> Self {
        let mut builds = FxHashMap::<_, Vec<_>>::default();
        all.iter().enumerate().for_each(|(index, (build, _))| builds.entry(build).or_default().push(index));
        let (mut positions, mut are_needed) = (vec![Position::default(); all.len()], false);
        // The ends of paths that tell files of one name apart, and the files that have several functions.
        let (mut ends, mut shared_files) = (FxHashSet::default(), Vec::new());
        for indices in builds.values() {
            let mut own = positions_in_one_build(indices.iter().map(|index| all[*index].1).collect());
            own.iter_mut().filter(|_| !by_line).for_each(|(_, line)| *line = 0);
            indices.iter().zip(&own).for_each(|(index, position)| positions[*index].clone_from(position));
            own.sort_unstable_by(|a, b| (a.0.last(), a).cmp(&(b.0.last(), b)));
            own.dedup();
            are_needed |= own.len() > 1;
            for alike in own.chunk_by(|a, b| a.0.last() == b.0.last()) {
                let (first, last) = (&alike[0].0, &alike[alike.len() - 1].0);
                let common = first.iter().zip(last).take_while(|(a, b)| a == b).count();
                ends.extend(
                    alike.iter().map(|(path, _)| path[common..].to_vec()).filter(|end| !end.is_empty()),
                );
            }
            shared_files
                .extend(own.chunk_by(|a, b| a.0 == b.0).filter(|it| it.len() > 1).map(|it| it[0].0.clone()));
        }
        let shown = |path: &[&str]| {
            let end = (0..path.len()).find(|start| ends.contains(&path[*start..]));
            path[end.unwrap_or(path.len().saturating_sub(1))..].join("/")
        };
        let shared_files: FxHashSet<_> = shared_files.iter().map(|path| shown(path)).collect();
        let texts = positions.iter().map(|(path, line)| match shown(path) {
            file if *line != 0 && shared_files.contains(&file) => format!("{file}:{line}"),
            file => file,
        });
        Self { texts: texts.collect(), are_needed }
    }
}

/// Gives the same position to the definitions that are of one function.
fn positions_in_one_build(all: Vec<&Definition>) -> Vec<Position<'_>> {
    let mut positions: Vec<_> = all
        .iter()
        .map(|it| it.file.as_deref().map_or_else(Position::default, |file| (parts(file), it.line)))
        .collect();

    // A header, or a file of Rust's library, has another path in code that was compiled elsewhere.
    let mut first_paths = FxHashMap::default();
    for (path, line) in positions.iter_mut().filter(|(_, line)| *line != 0) {
        if let Some(name) = path.last().filter(|name| !UNIT_ENDINGS.iter().any(|it| name.ends_with(it))) {
            *path = first_paths.entry((*name, *line)).or_insert_with(|| path.clone()).clone();
        }
    }

    // A definition with no line gets that of the function in its file, if the file has just one.
    let mut only_lines = FxHashMap::default();
    for (path, line) in positions.iter().filter(|(_, line)| *line != 0) {
        only_lines.entry(path.clone()).and_modify(|only| *only *= u32::from(only == line)).or_insert(*line);
    }
    for (path, line) in positions.iter_mut().filter(|(_, line)| *line == 0) {
        *line = only_lines.get(path).copied().unwrap_or(0);
    }
    // Likewise one with no file joins the only one that has a file. That needs debug information: a symbol
    // table gives files only to static functions, so there the one without is another, global function.
    let mut known = positions.iter().filter(|(path, _)| !path.is_empty());
    match known.next().filter(|first| all.iter().any(|it| it.has_source) && known.all(|it| it == *first)) {
        Some(only) => vec![only.clone(); all.len()],
        None => positions,
    }
}

/// Without `.` and `..`, by which each unit reaches a header in its own way.
fn parts(path: &str) -> Vec<&str> {
    let (path, mut parts) =
        (&path[path.ceil_char_boundary(path.len().saturating_sub(MAX_PATH_BYTES))..], Vec::new());
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        match part {
            ".." => parts.truncate(parts.len().saturating_sub(1)),
            _ => parts.push(part),
        }
    }
    parts
}
