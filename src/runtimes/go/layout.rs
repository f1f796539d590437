//! The field offsets of the runtime's structures, read from the program's own DWARF.

use gimli::{AttributeValue, DebugAbbrev, DebugInfo, LittleEndian, constants as dw};
use rustc_hash::FxHashMap;

use crate::formats::elf::{Elf, ElfError};

const STRUCTURES: [&str; 6] = ["bucket", "memRecordCycle", "blockRecord", "g", "gobuf", "m"];
/// A larger size or offset is taken for damage.
const MAX_OFFSET: u64 = 16 << 10;

/// A `bucket` is a header, the addresses of a stack, and then a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BucketLayout {
    pub header_bytes: usize,
    pub next: usize,
    pub kind: usize,
    pub object_bytes: usize,
    pub depth: usize,
    /// The heap's record is four `memRecordCycle`s of this size.
    pub cycle_bytes: usize,
    pub allocations: usize,
    pub frees: usize,
    /// Those of `block` and `mutex` are a `blockRecord`.
    pub contention_bytes: usize,
    pub contentions: usize,
    pub ticks: usize,
}

/// A goroutine's `g`, which begins with the bounds of its stack, and a thread's `m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SchedulerLayout {
    pub g_bytes: usize,
    pub status: usize,
    pub saved_sp: usize,
    pub saved_pc: usize,
    pub syscall_sp: usize,
    pub syscall_pc: usize,
    pub start_pc: usize,
    pub labels: usize,
    pub next_m: usize,
    pub creation_stack: usize,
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

    fn get(&self, name: &str) -> Option<usize> {
        self.0.get(name).copied()
    }

    pub(super) fn buckets(&self) -> Option<BucketLayout> {
        Some(BucketLayout {
            header_bytes: self.get("bucket")?,
            next: self.get("bucket.allnext")?,
            kind: self.get("bucket.typ")?,
            object_bytes: self.get("bucket.size")?,
            depth: self.get("bucket.nstk")?,
            cycle_bytes: self.get("memRecordCycle")?,
            allocations: self.get("memRecordCycle.allocs")?,
            frees: self.get("memRecordCycle.frees")?,
            contention_bytes: self.get("blockRecord")?,
            contentions: self.get("blockRecord.count")?,
            ticks: self.get("blockRecord.cycles")?,
        })
    }

    pub(super) fn scheduler(&self) -> Option<SchedulerLayout> {
        Some(SchedulerLayout {
            g_bytes: self.get("g")?,
            status: self.get("g.atomicstatus")?,
            saved_sp: self.get("g.sched")? + self.get("gobuf.sp")?,
            saved_pc: self.get("g.sched")? + self.get("gobuf.pc")?,
            syscall_sp: self.get("g.syscallsp")?,
            syscall_pc: self.get("g.syscallpc")?,
            start_pc: self.get("g.startpc")?,
            labels: self.get("g.labels")?,
            next_m: self.get("m.alllink")?,
            creation_stack: self.get("m.createstack")?,
        })
    }
}
