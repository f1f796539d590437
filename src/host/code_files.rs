//! Reads the machine code of a finished profile's binaries, from files that are the builds that ran.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::finder::FileFinder;
use super::module_symbols::ModuleSymbols;
use crate::disassemble::{Decoded, decode};
use crate::formats::elf::Elf;
use crate::pipeline::{Binary, ElfAddress, FileOffset, Module, ModuleStorage, Profile, Segment, Symbol};
use crate::unwind::FunctionRanges;

/// The largest function that is disassembled.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

/// Finds the binaries that a profile names: at their paths, or where a [`LocalResolver`](super::LocalResolver)
/// would look.
///
/// A file must have the build id that was recorded. If there is none, it must be older than the recording's
/// end, or lie in a symbol path.
#[derive(Clone, Default)]
pub struct CodeFiles(pub(super) FileFinder);

impl CodeFiles {
    /// Whether the file at the binary's own path on this machine is the build that ran.
    pub fn is_at_its_path(profile: &Profile, binary: &Binary) -> bool {
        matches!(Self::default().0.binary(&module_of(profile, binary)), Ok(Some(_)))
    }

    pub(crate) fn open(&self, profile: &Profile, binary: &Binary) -> Result<CodeFile, String> {
        let module = module_of(profile, binary);
        let failed = |cause: &dyn std::fmt::Display| match &*binary.build_id {
            "" => format!("cannot read {}: {cause}", binary.path),
            id => format!(
                "cannot read {}: {cause}; give --symbol-path a folder with the build {id}",
                binary.path
            ),
        };
        let elf = self.0.binary(&module).map_err(|error| failed(&error))?;
        let elf = elf.ok_or_else(|| failed(&"it is no file"))?;
        let ranges = FunctionRanges::of(&elf);
        let symbols = ModuleSymbols::new(&self.0, &module, &[], &mut Vec::new());
        Ok(CodeFile { module, elf, ranges, symbols })
    }
}

fn module_of(profile: &Profile, binary: &Binary) -> Arc<Module> {
    let build_id = hex::decode(&*binary.build_id).unwrap_or_default();
    let mut module = Module::plain(&binary.path, &build_id, ModuleStorage::AtPath);
    if build_id.is_empty() {
        let end = Duration::from_nanos(profile.wall_time().unwrap_or(0)) + profile.duration();
        module.recorded_file.mapped_by = Some(SystemTime::UNIX_EPOCH + end);
    }
    Arc::new(module)
}

/// One binary, open for disassembly.
pub(crate) struct CodeFile {
    module: Arc<Module>,
    elf: Elf,
    ranges: FunctionRanges,
    symbols: ModuleSymbols,
}

impl CodeFile {
    /// The functions at `offset`, innermost first.
    pub(crate) fn symbols(&mut self, offset: u64) -> Vec<Symbol> {
        let names = self.symbols.names(&self.module, &[FileOffset(offset)], &mut Vec::new());
        names.ok().and_then(|(mut found, _)| found.pop()).map(|(_, symbols)| symbols).unwrap_or_default()
    }

    /// The function that holds `offset`, apart from those that are inlined there.
    pub(crate) fn function(&mut self, offset: u64) -> Option<Arc<str>> {
        Some(self.symbols(offset).pop()?.function)
    }

    /// The offsets of the function that holds `offset`: by the unwind tables, or else by its name.
    pub(crate) fn range(&mut self, offset: u64) -> Option<Range<u64>> {
        if let Some(range) = self.ranges.holding(&[FileOffset(offset)]).pop() {
            return Some(range.start.0..range.end.0);
        }
        let name = self.function(offset)?;
        let mut reach = |step: fn(u64, u64) -> Option<u64>| {
            let is_inside = |at: &u64| self.function(*at).is_some_and(|it| it == name);
            let distances = (1..=MAX_FUNCTION_BYTES).map_while(|distance| step(offset, distance));
            distances.take_while(is_inside).last().unwrap_or(offset)
        };
        Some(reach(u64::checked_sub)..reach(u64::checked_add) + 1)
    }

    /// The instructions at these offsets. Their addresses are those that `objdump` shows.
    pub(crate) fn instructions(&self, range: Range<u64>) -> Result<Vec<Decoded>, String> {
        let path = &self.module.path;
        if range.end.saturating_sub(range.start) > MAX_FUNCTION_BYTES {
            return Err(format!("its code in {path} is over the limit of 1 MiB"));
        }
        let address = Segment::translate(&self.elf.code, FileOffset(range.start));
        let address = address.ok_or_else(|| format!("{path} has no code at {:#x}", range.start))?;
        let code = self.elf.contents.read(range).map_err(|error| format!("cannot read {path}: {error}"))?;
        decode(self.elf.arch(), (*code).as_ref(), address.0)
            .ok_or_else(|| format!("{path} is neither for x86-64 nor for arm64"))
    }

    /// The offset in the file of the code at `address`.
    pub(crate) fn offset_of(&self, address: u64) -> Option<u64> {
        Segment::offset_of(&self.elf.code, ElfAddress(address)).map(|offset| offset.0)
    }
}
