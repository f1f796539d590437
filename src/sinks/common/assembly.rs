//! Lists a function's instructions, each with its source line and the profile's locations that fall on it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::host::{CodeFile, CodeFiles};
use crate::pipeline::{Binary, FrameKind, Location, Module, Profile, Symbol};
use crate::sinks::shorten;

/// A function can have been inlined in thousands of places. Only so many are listed.
const MAX_PARTS: usize = 16;
/// A longer listing keeps only the instructions that are near a sampled one.
const MAX_WHOLE_INSTRUCTIONS: usize = 120;
const CONTEXT: usize = 4;
const TARGET_WIDTH: usize = 60;

/// A function's code in one place: its body, its cold half, or a function that it was inlined into.
pub(crate) struct Part {
    pub binary: Arc<Binary>,
    /// The function that holds the code, if that is another one.
    pub inlined_into: Option<Arc<str>>,
    pub instructions: Vec<Instruction>,
}

pub(crate) struct Instruction {
    pub address: u64,
    /// It comes from the target's file, so it must be escaped like any name.
    pub text: String,
    /// The function's own file and line. For code that was inlined into it, they are those of the call.
    pub line: Option<(Arc<str>, u32)>,
    /// The innermost function, if that was inlined into this one.
    pub inlined: Option<Arc<str>>,
    /// The indices of the profile's locations that are in this instruction.
    pub locations: Vec<u32>,
    /// Whether instructions before it were left out.
    pub follows_gap: bool,
}

/// Lists functions of one profile, and opens each binary once.
pub(crate) struct Disassembler<'a> {
    profile: &'a Profile,
    files: &'a CodeFiles,
    opened: FxHashMap<&'a Binary, Result<CodeFile, String>>,
}

impl<'a> Disassembler<'a> {
    pub(crate) fn new(profile: &'a Profile, files: &'a CodeFiles) -> Self {
        Self { profile, files, opened: FxHashMap::default() }
    }

    /// The code of the function `name`, which has these of the profile's `locations`, the costliest first.
    /// The parts come in that order too. The error says why there is no code to show.
    pub(crate) fn listing(&mut self, name: &str, locations: &[u32]) -> Result<Vec<Part>, String> {
        let (mut parts, mut problem) = (Vec::<(&Arc<Binary>, Range<u64>, BTreeMap<_, _>)>::new(), None);
        for &index in locations {
            let location = &self.profile.locations()[index as usize];
            let holds = |(binary, range, _): &(&Arc<Binary>, Range<u64>, _)| {
                location.binary.as_ref() == Some(binary) && range.contains(&location.offset)
            };
            let key = (location.offset, index);
            match parts.iter().position(holds) {
                Some(part) => drop(parts[part].2.insert(key, location)),
                None if parts.len() == MAX_PARTS => {}
                None => match self.range_of(location) {
                    Ok((binary, range)) => parts.push((binary, range, [(key, location)].into())),
                    Err(cause) => drop(problem.get_or_insert(cause)),
                },
            }
        }
        if let Some(problem) = problem.filter(|_| parts.is_empty()) {
            return Err(problem);
        }
        let part = |(binary, range, sampled): (&'a Arc<Binary>, Range<u64>, Sampled<'_>)| {
            let holder = sampled.values().next().and_then(|it| it.symbols.last());
            let inlined_into = holder.map(|it| it.function.clone()).filter(|it| **it != *name);
            let instructions = list(self.file(binary)?, name, range, &sampled, inlined_into.is_some())?;
            Ok(Part { binary: binary.clone(), inlined_into, instructions })
        };
        parts.into_iter().map(part).collect()
    }

    fn file(&mut self, binary: &'a Binary) -> Result<&mut CodeFile, String> {
        let file = self.opened.entry(binary).or_insert_with(|| self.files.open(self.profile, binary));
        file.as_mut().map_err(|cause| cause.clone())
    }

    fn range_of(&mut self, location: &'a Location) -> Result<(&'a Arc<Binary>, Range<u64>), String> {
        let binary = match (location.kind, &location.binary) {
            (FrameKind::Kernel, _) => return Err("the kernel's code is not read".into()),
            (FrameKind::Native, Some(binary)) if &*binary.path != Module::ANONYMOUS => binary,
            (FrameKind::Native, None) => return Err("the recording does not say which file holds it".into()),
            _ => return Err("it was interpreted or compiled at run time, so no file holds its code".into()),
        };
        let (file, Location { offset, symbols, .. }) = (self.file(binary)?, location);
        let mut is_renamed = || file.function(*offset).as_ref() != symbols.last().map(|it| &it.function);
        let has_build_id = hex::decode(&*binary.build_id).is_ok_and(|it| !it.is_empty());
        if !has_build_id && symbols.is_empty() {
            return Err(format!(
                "{} has no build id and no names, so it may not be the file that ran",
                binary.path
            ));
        }
        if !has_build_id && is_renamed() {
            return Err(format!(
                "{} has no build id, and other functions than the file that ran",
                binary.path
            ));
        }
        let unknown = || format!("nothing in {} says where the function at {offset:#x} begins", binary.path);
        Ok((binary, file.range(*offset).ok_or_else(unknown)?))
    }
}

/// The sampled locations of a part, by their offset and their index.
type Sampled<'a> = BTreeMap<(u64, u32), &'a Location>;

fn list(
    file: &mut CodeFile,
    name: &str,
    range: Range<u64>,
    sampled: &Sampled<'_>,
    is_inlined: bool,
) -> Result<Vec<Instruction>, String> {
    let (mut listed, mut end) = (Vec::new(), range.start);
    for (number, decoded) in file.instructions(range.clone())?.into_iter().enumerate() {
        let start = end;
        end += decoded.length;
        let hits: Vec<_> = sampled.range((start, 0)..(end, 0)).collect();
        // The recording may have had debug information that this machine lacks.
        let symbols = hits.first().map_or_else(|| file.symbols(start), |(_, it)| it.symbols.clone());
        let depth = symbols.iter().position(|it| *it.function == *name);
        if is_inlined && depth.is_none() {
            continue;
        }
        let target = decoded.target.and_then(|it| file.offset_of(it)).filter(|it| !range.contains(it));
        let text = match target.and_then(|offset| file.function(offset)) {
            Some(callee) => format!("{} <{}>", decoded.text, shorten(&callee, TARGET_WIDTH)),
            None => decoded.text,
        };
        let line = |Symbol { file, line, .. }: &Symbol| file.clone().zip(Some(*line).filter(|it| *it != 0));
        let instruction = Instruction {
            address: decoded.address,
            text,
            line: depth.and_then(|depth| line(&symbols[depth])),
            inlined: depth.filter(|depth| *depth > 0).map(|_| symbols[0].function.clone()),
            locations: hits.iter().map(|((_, index), _)| *index).collect(),
            follows_gap: false,
        };
        listed.push((number, instruction));
    }
    Ok(near_samples(listed))
}

/// Thins out a long listing, and marks the gaps. Each instruction comes with its number in the part.
fn near_samples(listed: Vec<(usize, Instruction)>) -> Vec<Instruction> {
    let is_kept = |index: usize| {
        let near = &listed[index.saturating_sub(CONTEXT)..listed.len().min(index + CONTEXT + 1)];
        listed.len() <= MAX_WHOLE_INSTRUCTIONS || near.iter().any(|(_, it)| !it.locations.is_empty())
    };
    let are_kept: Vec<_> = (0..listed.len()).map(is_kept).collect();
    let mut next = 0;
    let kept = listed.into_iter().zip(are_kept).filter(|(_, is_kept)| *is_kept);
    kept.map(|((number, it), _)| Instruction {
        follows_gap: std::mem::replace(&mut next, number + 1) != number,
        ..it
    })
    .collect()
}
