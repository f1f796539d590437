//! Writes a function's instructions with their costs, between their source lines.

use std::cmp::Reverse;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::code_of;
use crate::host::SourceFiles;
use crate::pipeline::source_name;
use crate::sinks::common::assembly::{Disassembler, Part};
use crate::sinks::common::shares::Shares;
use crate::sinks::shorten;

const NAME_WIDTH: usize = 60;

pub(super) struct Listing<'a> {
    pub disassembler: Disassembler<'a>,
    /// What each of the profile's locations costs: as the innermost frame, and anywhere in a stack.
    pub costs: Vec<(i128, i128)>,
    pub shares: &'a Shares,
    pub sources: &'a SourceFiles,
}

impl Listing<'_> {
    /// The lines of text for the function `name`, which is in these of the profile's `locations`.
    pub(super) fn lines(&mut self, name: &str, mut locations: Vec<u32>) -> Result<Vec<String>, String> {
        locations.retain(|index| self.costs[*index as usize].1 != 0);
        locations.sort_by_key(|index| Reverse(self.costs[*index as usize].1.abs()));
        let parts = self.disassembler.listing(name, &locations)?;
        let mut lines: Vec<_> = parts.iter().flat_map(|part| self.part(part)).collect();
        let listed = parts.iter().flat_map(|it| &it.instructions).map(|it| it.locations.len()).sum::<usize>();
        if listed < locations.len() {
            lines.push(format!(
                "{} sampled instructions in other places are not shown.",
                locations.len() - listed
            ));
        }
        Ok(lines)
    }

    fn part(&self, Part { binary, inlined_into, instructions }: &Part) -> Vec<String> {
        let holder = inlined_into.as_ref().map(|it| format!(", inlined into {}", shorten(it, NAME_WIDTH)));
        let mut lines = vec![
            format!("Instructions in {}{}", binary.path, holder.unwrap_or_default()),
            format!("{:>7} {:>7} {:>9}", "self", "total", "address"),
        ];
        let files = instructions.iter().filter_map(|it| Some(&it.line.as_ref()?.0)).unique();
        let texts: FxHashMap<_, _> =
            files.filter_map(|file| Some((file, self.sources.read(file)?))).collect();
        let mut texts: FxHashMap<_, Vec<_>> =
            texts.iter().map(|(file, it)| (*file, it.lines().collect())).collect();
        // A file that is shorter than when it was built has been edited since.
        for (file, line) in instructions.iter().filter_map(|it| it.line.as_ref()) {
            texts.retain(|other, text| *other != file || text.len() >= *line as usize);
        }
        let mut shown = None;
        for instruction in instructions {
            if instruction.follows_gap {
                lines.push(format!("{:>25}", "⋮"));
            }
            if let Some(place @ (file, line)) = &instruction.line
                && shown.replace(place) != Some(place)
            {
                let code = texts.get(file).and_then(|text| text.get(*line as usize - 1));
                let code = code.map(|it| code_of(it.trim())).unwrap_or_default();
                lines.push(format!("{:16}{}:{line}  {code}", "", source_name(file)));
            }
            let costs = instruction.locations.iter().map(|index| self.costs[*index as usize]);
            let (own, total) = costs.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
            let [own, total] = [own, total].map(|cost| match cost {
                0 => String::new(),
                _ => format!("{:.1}%", 100.0 * self.shares.fraction(cost)),
            });
            let inlined = instruction.inlined.as_ref().map(|it| format!(" ; {}", shorten(it, NAME_WIDTH)));
            let (address, text, inlined) =
                (instruction.address, &instruction.text, inlined.unwrap_or_default());
            lines.push(format!("{own:>7} {total:>7} {address:>9x}  {text:36}{inlined}"));
        }
        lines
    }
}
