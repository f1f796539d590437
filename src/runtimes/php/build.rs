//! Recognises PHP in an executable or a library, by symbols that even a stripped build exports to its extensions.

use std::ops::Range;

use parking_lot::Mutex;
use regex::bytes::Regex;

use super::layout::Offsets;
use super::names::Names;
use super::offsets::VERSIONS;
use super::plumbing::PHP;
use super::threads::{Globals, ThreadTable};
use crate::formats::elf::Elf;
use crate::pipeline::{Arch, ManagedStack};
use crate::runtimes::interpreter_loop::{empty_stack, with_cold_part};

const LOOP: &str = "execute_ex";

/// A binary that holds an interpreter of a known version. Addresses are those of the file.
pub(super) struct PhpBuild {
    pub offsets: Offsets,
    pub globals: Globals,
    pub code: Range<u64>,
    pub loops: [Range<u64>; 2],
    /// Names are known by their content, so all processes can share them.
    pub names: Mutex<Names>,
}

impl PhpBuild {
    /// `None` if `file` holds no interpreter. For one that cannot be read, the error describes it.
    pub(super) fn recognise(file: &Elf) -> Option<Result<Self, String>> {
        if file.arch() != Arch::HOST || !file.may_export(LOOP) {
            return None;
        }
        let [function, shared, offset, free_thread] =
            file.exported([LOOP, "executor_globals", "executor_globals_offset", "ts_free_thread"]);
        let function = function?;
        let globals = match shared {
            Some(shared) => Some(Globals::Shared(shared.start)),
            None => ThreadTable::find(file, offset?.start, free_thread).map(Globals::PerThread),
        };
        let constants = file.section(".rodata").and_then(|it| file.read(it).ok());
        Some(offsets_of(constants.as_ref().map_or(&[], |it| (**it).as_ref())).and_then(|offsets| {
            let globals = globals.ok_or("a thread-safe PHP whose table of threads was not found")?;
            let (code, loops) = (file.code_addresses(), with_cold_part(file, function));
            Ok(Self { offsets, globals, code, loops, names: Mutex::default() })
        }))
    }

    pub(super) fn empty_stack(&self, bias: u64) -> ManagedStack {
        empty_stack(&PHP, &self.code, &self.loops, bias)
    }
}

/// The offsets of the version that has these `constants`. Among them is the text that an extension must match to be
/// loaded, such as `API20220829,NTS`, whose number changes whenever the structures do.
fn offsets_of(constants: &[u8]) -> Result<Offsets, String> {
    let find = |pattern| {
        let found = Regex::new(pattern).expect("it is valid").captures(constants)?;
        str::from_utf8(found.get(1)?.as_bytes()).ok()
    };
    let api = find("API(20[0-9]{6}),N?TS").and_then(|it| it.parse().ok());
    let version = VERSIONS.iter().find(|(_, known, _)| Some(*known) == api);
    version.map(|(.., offsets)| Offsets::from(*offsets)).ok_or_else(|| {
        let name = find("X-Powered-By: PHP/([-.0-9A-Za-z]{1,20})");
        name.map_or("an unknown version of PHP".into(), |name| format!("PHP {name}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_layout_is_read_whatever_the_version_says() {
        let frame = |constants: &str| offsets_of(constants.as_bytes()).map(|it| it.globals_frame);
        assert_eq!(frame("API420220829,NTS\0API20220829,NTS\0"), Ok(488));
        assert_eq!(frame("API20250925,TS,debug\0"), Ok(512));
        assert_eq!(frame("API20250730,NTS\0X-Powered-By: PHP/8.5.0beta1\0"), Err("PHP 8.5.0beta1".into()));
        assert_eq!(frame(""), Err("an unknown version of PHP".into()));
    }
}
