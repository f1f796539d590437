//! Looks calls up in the table, by name and by this machine's numbers.

use super::layout::{CALLS_PER_ABI, Call, ENDS_JUMPS, MAX_CALLS, OTHER_NUMBERS};
use super::signature::NOTHING;
use super::table::{FAMILIES, NONE};
use crate::pipeline::{Family, FileCall};

/// The table's columns for this machine's own calls, and for those that its 32-bit programs make.
const COLUMNS: &[usize] = if cfg!(target_arch = "aarch64") { &[1] } else { &[0, 2] };

/// The calls whose tracepoints have another name than their manual page.
const TRACEPOINTS: &[(&str, &str)] = &[
    ("stat", "newstat"),
    ("lstat", "newlstat"),
    ("fstat", "newfstat"),
    ("sendfile", "sendfile64"),
    ("uname", "newuname"),
    ("umount2", "umount"),
];

#[derive(Clone, Copy)]
pub(super) struct SystemCall {
    pub name: &'static str,
    pub family: Family,
    pub signature: Call,
}

/// Stands for every number that the table lacks.
const UNKNOWN: SystemCall =
    SystemCall { name: FileCall::UNKNOWN_CALL, family: Family::Misc, signature: NOTHING };

impl SystemCall {
    /// Its name, and that of its tracepoint if that differs.
    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        let other = TRACEPOINTS.iter().find(|(call, _)| *call == self.name);
        other.map(|(_, tracepoint)| *tracepoint).into_iter().chain([self.name])
    }
}

fn rows() -> impl Iterator<Item = ([u16; 3], SystemCall)> {
    FAMILIES.into_iter().flat_map(|(family, rows)| {
        rows.iter().map(move |&(name, numbers, signature)| (numbers, SystemCall { name, family, signature }))
    })
}

/// The calls of all architectures.
pub(super) fn all() -> impl Iterator<Item = SystemCall> {
    rows().map(|(_, call)| call).chain([UNKNOWN])
}

/// This machine's calls, by their index in the programs' table.
pub(super) fn numbered() -> Vec<SystemCall> {
    let mut calls = vec![UNKNOWN; MAX_CALLS];
    for (of_abi, &column) in calls.chunks_mut(CALLS_PER_ABI).zip(COLUMNS) {
        for (numbers, call) in rows().filter(|(numbers, _)| numbers[column] != NONE) {
            of_abi[usize::from(numbers[column])] = call;
        }
    }
    // A return from a signal handler ends with the number -1.
    calls.chunks_mut(CALLS_PER_ABI).for_each(|of_abi| of_abi[OTHER_NUMBERS].signature.traits |= ENDS_JUMPS);
    calls
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_column(column: usize) -> impl Iterator<Item = (&'static str, u16)> {
        rows().map(move |(numbers, call)| (call.name, numbers[column])).filter(|(_, number)| *number != NONE)
    }

    #[test]
    fn no_two_calls_of_an_architecture_have_one_number() {
        for column in 0..3 {
            let mut numbers: Vec<_> = of_column(column).map(|(_, number)| number).collect();
            numbers.sort_unstable();
            assert!(
                numbers.is_sorted_by(|a, b| a < b) && usize::from(numbers[numbers.len() - 1]) < OTHER_NUMBERS
            );
        }
    }

    /// The generic numbers are those of aarch64. Headers that are older than a call lack it.
    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_numbers_are_those_of_the_kernels_headers() {
        for (column, header) in
            ["asm/unistd_64.h", "asm-generic/unistd.h", "asm/unistd_32.h"].iter().enumerate()
        {
            let mut command = std::process::Command::new("cc");
            command.args([
                "-E",
                "-dM",
                "-D__ARCH_WANT_NEW_STAT",
                "-D__ARCH_WANT_RENAMEAT",
                "-include",
                header,
            ]);
            let macros =
                String::from_utf8(command.args(["-xc", "/dev/null"]).output().unwrap().stdout).unwrap();
            let value =
                |name: &str| macros.lines().find_map(|it| it.strip_prefix(&format!("#define {name} ")));
            let mut checked = 0;
            for (name, ours) in of_column(column) {
                let Some(number) = value(&format!("__NR_{name}")) else { continue };
                assert_eq!(value(number).unwrap_or(number), ours.to_string(), "{name} in {header}");
                checked += 1;
            }
            assert!(checked > 280, "{header} has only {checked} of them");
        }
    }
}
