//! Picks the functions whose instructions a page carries, and lists them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_derive::Serialize;
use smallvec::SmallVec;

use super::document::{Head, Kind, text};
use crate::host::CodeFiles;
use crate::pipeline::{Column, Profile};
use crate::sinks::common::assembly;
use crate::sinks::common::assembly::Disassembler;
use crate::sinks::shorten;

const FUNCTIONS: usize = 40;
const TITLE_WIDTH: usize = 80;

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Code {
    Parts(Vec<Part>),
    /// Why there are no instructions.
    Problem(String),
}

#[derive(Serialize)]
pub(super) struct Part {
    title: String,
    instructions: Vec<Instruction>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Instruction {
    address: String,
    text: String,
    /// An index of the page's files. It and the line are 0 if they are unknown.
    file: usize,
    line: u32,
    inlined: Option<String>,
    locations: Vec<u32>,
    follows_gap: bool,
}

/// The code of the hottest functions, by their index in `head`, which gains the source files that it lacks.
/// `functions_at` has those indices for each of the profile's locations.
pub(super) fn of(
    profile: &Profile,
    column: &Column<'_>,
    functions_at: &[SmallVec<[usize; 2]>],
    files: &CodeFiles,
    head: &mut Head,
) -> BTreeMap<usize, Code> {
    // A function is hot if stacks end in it, or in a function that it calls, such as `memcpy`.
    let mut heat = vec![0u64; functions_at.len()];
    for row in &column.table.rows {
        for location in profile.stacks().frames(row.stack).take(2).map(|it| it as usize) {
            heat[location] = heat[location].saturating_add(column.value(row).unsigned_abs());
        }
    }
    let mut functions = BTreeMap::<usize, (u64, Vec<u32>)>::new();
    for (own, location) in functions_at.iter().zip(0..) {
        for function in own.iter().filter(|it| head.functions[**it].2 != Kind::Mark) {
            let (sum, locations) = functions.entry(*function).or_default();
            *sum = sum.saturating_add(heat[location as usize]);
            locations.push(location);
        }
    }
    let mut hottest: Vec<_> = functions.into_iter().filter(|(_, (sum, _))| *sum > 0).collect();
    hottest.sort_by_key(|(_, (sum, _))| Reverse(*sum));

    let mut disassembler = Disassembler::new(profile, files);
    let listed = hottest.into_iter().take(FUNCTIONS).map(|(function, (_, mut locations))| {
        locations.sort_by_key(|it| Reverse(heat[*it as usize]));
        let code = match disassembler.listing(&head.functions[function].0, &locations) {
            Ok(parts) => Code::Parts(parts.into_iter().map(|it| part(it, &mut head.files)).collect()),
            Err(problem) => Code::Problem(text(&problem)),
        };
        (function, code)
    });
    listed.collect()
}

fn part(part: assembly::Part, files: &mut Vec<String>) -> Part {
    let title = match &part.inlined_into {
        Some(holder) => format!("Inlined into {}", shorten(holder, TITLE_WIDTH)),
        None => part.binary.file_name().into(),
    };
    let mut file_index = |path: String| {
        files.iter().position(|it| *it == path).unwrap_or_else(|| {
            files.push(path);
            files.len() - 1
        })
    };
    let instructions = part.instructions.into_iter().map(|it| {
        let (file, line) = it.line.map_or((0, 0), |(path, line)| (file_index(text(&path)), line));
        Instruction {
            address: format!("{:x}", it.address),
            text: text(&it.text),
            file,
            line,
            inlined: it.inlined.as_deref().map(text),
            locations: it.locations,
            follows_gap: it.follows_gap,
        }
    });
    Part { title: text(&title), instructions: instructions.collect() }
}
