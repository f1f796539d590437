//! The field offsets of the runtime's structures, from the program's own DWARF or else by its version.

use gimli::{AttributeValue, DebugAbbrev, DebugInfo, LittleEndian, constants as dw};
use rustc_hash::FxHashMap;

use crate::formats::elf::{Elf, ElfError};

const STRUCTURES: [&str; 6] = ["bucket", "memRecordCycle", "blockRecord", "g", "gobuf", "m"];
/// A larger size or offset is taken for damage.
const MAX_OFFSET: u64 = 16 << 10;

/// Declares a struct of sizes and offsets. Each is the sum of some entries of [`Types`].
macro_rules! layout {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $field:ident: [$($entry:literal),+],)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(super) struct $name { $($(#[$note])* pub $field: usize,)* }

        impl $name {
            pub(super) fn of(types: &Types) -> Option<Self> {
                Some(Self { $($field: 0 $(+ types.0.get($entry)?)+,)* })
            }
        }
    };
}

layout! {
    /// A `bucket` is a header, the addresses of a stack, and then a record.
    BucketLayout {
        header_bytes: ["bucket"],
        next: ["bucket.allnext"],
        kind: ["bucket.typ"],
        object_bytes: ["bucket.size"],
        depth: ["bucket.nstk"],
        /// The heap's record is four cycles.
        cycle_bytes: ["memRecordCycle"],
        allocations: ["memRecordCycle.allocs"],
        frees: ["memRecordCycle.frees"],
        /// The record of the profiles `block` and `mutex`.
        contention_bytes: ["blockRecord"],
        contentions: ["blockRecord.count"],
        ticks: ["blockRecord.cycles"],
    }
}

layout! {
    /// A goroutine's `g`, which begins with the bounds of its stack.
    SchedulerLayout {
        g_bytes: ["g"],
        m: ["g.m"],
        status: ["g.atomicstatus"],
        saved_sp: ["g.sched", "gobuf.sp"],
        saved_pc: ["g.sched", "gobuf.pc"],
        syscall_sp: ["g.syscallsp"],
        syscall_pc: ["g.syscallpc"],
        start_pc: ["g.startpc"],
        labels: ["g.labels"],
    }
}

layout! {
    /// A thread's `m`. It differs between machines too, so it is known only from DWARF.
    ThreadLayout {
        next_m: ["m.alllink"],
        creation_stack: ["m.createstack"],
    }
}

impl SchedulerLayout {
    /// As the DWARF of each version gives it for 64-bit machines, for programs that were linked without.
    pub(super) fn of_version(version: u32) -> Option<Self> {
        let (status, syscall_sp, start_pc) = match version {
            18..=20 => (144, 112, 312),
            21 | 22 => (144, 112, 296),
            23 | 24 => (152, 112, 304),
            25 => (144, 104, 296),
            26 => (144, 104, 304),
            _ => return None,
        };
        let (syscall_pc, labels) = (syscall_sp + 8, start_pc + 48);
        Some(Self {
            g_bytes: labels + 8,
            m: 48,
            status,
            saved_sp: 56,
            saved_pc: 64,
            syscall_sp,
            syscall_pc,
            start_pc,
            labels,
        })
    }
}

impl BucketLayout {
    /// The versions in which it is [`Self::USUAL`].
    pub(super) const USUAL_IN: std::ops::RangeInclusive<u32> = 18..=26;

    pub(super) const USUAL: Self = Self {
        header_bytes: 48,
        next: 8,
        kind: 16,
        object_bytes: 32,
        depth: 40,
        cycle_bytes: 32,
        allocations: 0,
        frees: 8,
        contention_bytes: 16,
        contentions: 0,
        ticks: 8,
    };
}

/// Maps `structure` to its size, and `structure.field` to its offset.
#[derive(Default)]
pub(super) struct Types(FxHashMap<String, usize>);

impl Types {
    /// Empty if the file has no DWARF.
    pub(super) fn read(file: &Elf) -> Result<Self, ElfError> {
        let mut types = Self::default();
        let (Some(info), Some(abbreviations)) = (file.section(".debug_info"), file.section(".debug_abbrev"))
        else {
            return Ok(types);
        };
        let (info, abbreviations) = (file.read(info)?, file.read(abbreviations)?);
        let abbreviations = DebugAbbrev::new((*abbreviations).as_ref(), LittleEndian);
        let (mut headers, mut units) = (DebugInfo::new((*info).as_ref(), LittleEndian).units(), Vec::new());
        while let Some(header) = headers.next()? {
            units.push(header);
        }
        // Go's linker puts all types into its last unit, which it calls `runtime`.
        for unit in units.iter().rev() {
            let abbreviations = unit.abbreviations(&abbreviations)?;
            let (mut entries, mut structure) = (unit.entries(&abbreviations), None);
            while let Some(entry) = entries.next_dfs()? {
                let name = match entry.attr_value(dw::DW_AT_name) {
                    Some(AttributeValue::String(name)) => name.to_string().unwrap_or_default(),
                    _ => "",
                };
                let number = |attribute| {
                    let number = entry.attr_value(attribute)?.udata_value()?;
                    (number <= MAX_OFFSET).then_some(number as usize)
                };
                match (entry.tag(), structure) {
                    (dw::DW_TAG_compile_unit, _) if name != "runtime" => break,
                    (dw::DW_TAG_structure_type, _) => {
                        structure = name.strip_prefix("runtime.").filter(|name| STRUCTURES.contains(name));
                        types.0.extend(structure.map(String::from).zip(number(dw::DW_AT_byte_size)));
                    }
                    (dw::DW_TAG_member, Some(structure)) => {
                        let offset = number(dw::DW_AT_data_member_location);
                        types.0.extend(offset.map(|offset| (format!("{structure}.{name}"), offset)));
                    }
                    _ => structure = None,
                }
            }
            if !types.is_empty() {
                break;
            }
        }
        Ok(types)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
