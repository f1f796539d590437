//! Recognises CRuby in an executable or a library, whatever that is called.

use std::ffi::CStr;
use std::ops::Range;

use super::offsets::Offsets;
use super::stripped;
use crate::formats::elf::Elf;
use crate::pipeline::Arch;
use crate::runtimes::interpreter_loop::with_cold_part;

/// A binary that holds Ruby of a known version. Addresses are those of the file.
pub(super) struct RubyBuild {
    pub offsets: Offsets,
    /// The address of `ruby_current_vm_ptr`.
    pub vm_pointer: u64,
    pub code: Range<u64>,
    pub data: Range<u64>,
    /// The code of `rb_vm_exec`.
    pub loops: [Range<u64>; 2],
}

/// Whether `program` calls Ruby's library to start it, as the command `ruby` does.
#[cfg(feature = "live")]
pub(super) fn is_linked_to(program: &Elf) -> bool {
    const MAX_NAMES_BYTES: u64 = 64 << 10;
    let names = program.section(".dynstr").filter(|it| it.size <= MAX_NAMES_BYTES);
    let names = names.and_then(|it| program.read(it).ok());
    names.is_some_and(|it| (*it).as_ref().split(|byte| *byte == 0).any(|name| name == b"ruby_init"))
}

/// The offsets for the values of `ruby_version` and `ruby_patchlevel`. An error describes the version.
pub(super) fn offsets_of(version: &str, patch_level: i32) -> Result<Offsets, String> {
    let numbers: Option<Vec<u32>> = version.split('.').map(|it| it.parse().ok()).collect();
    let release = numbers.and_then(|it| it.try_into().ok()).ok_or("a Ruby of an unknown version")?;
    // Structures change until the release.
    if patch_level < 0 {
        return Err(format!("a pre-release of Ruby {version}"));
    }
    Offsets::of(release).ok_or_else(|| format!("Ruby {version}"))
}

impl RubyBuild {
    /// `None` if `file` holds no interpreter. For one that cannot be read, the error describes it.
    pub(super) fn recognise(file: &Elf) -> Option<Result<Self, String>> {
        if !file.may_export("rb_iseq_eval_main") {
            return None;
        }
        let [version, patch_level, eval, eval_main, at_exit] = file.exported([
            "ruby_version",
            "ruby_patchlevel",
            "rb_iseq_eval",
            "rb_iseq_eval_main",
            "ruby_vm_at_exit",
        ]);
        let (version, evals) = (file.bytes_at::<12>(version?.start)?, [&eval?, &eval_main?]);
        let version = CStr::from_bytes_until_nul(&version).map(CStr::to_string_lossy).unwrap_or_default();
        let patch_level = i32::from_le_bytes(file.bytes_at(patch_level?.start)?);
        Some(offsets_of(&version, patch_level).and_then(|offsets| {
            if [file.arch(), Arch::HOST] != [Arch::X86_64; 2] {
                return Err(format!("Ruby {version} for another processor"));
            }
            let build = Self::of(file, offsets, evals, at_exit);
            build.ok_or_else(|| format!("a build of Ruby {version} whose interpreter was not found"))
        }))
    }

    fn of(
        file: &Elf,
        offsets: Offsets,
        evals: [&Range<u64>; 2],
        at_exit: Option<Range<u64>>,
    ) -> Option<Self> {
        let symbol = |name| {
            [".dynsym", ".symtab"].iter().find_map(|table| file.ranges_of(table, [name]).ok()?[0].take())
        };
        let vm_pointer = symbol("ruby_current_vm_ptr").map(|it| it.start);
        let vm_exec = symbol("rb_vm_exec").or_else(|| stripped::vm_exec(file, evals))?;
        Some(Self {
            offsets,
            vm_pointer: vm_pointer.or_else(|| stripped::vm_pointer(file, &at_exit?))?,
            code: file.code_addresses(),
            data: file.section(".data")?.addresses(),
            loops: with_cold_part(file, vm_exec),
        })
    }
}
