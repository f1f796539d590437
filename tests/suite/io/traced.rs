//! Runs `stackreel io` on the test program, and reads what comes of it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::*;

pub struct Traced(pub Scratch);

impl std::ops::Deref for Traced {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.0
    }
}

impl Traced {
    /// A folder with the program `files` in it, if calls can be traced here.
    pub fn new() -> Option<Self> {
        let scratch = can_use_ebpf().then(Scratch::new)?;
        scratch.compile("files", "cc", "files.c", &format!("{AS_SHIPPED} -fno-ipa-icf"));
        Some(Self(scratch))
    }

    /// The same, with the program `syscalls`.
    pub fn with_syscalls() -> Option<Self> {
        let scratch = can_use_ebpf().then(Scratch::new)?;
        scratch.compile("syscalls", "cc", "syscalls.c", AS_SHIPPED);
        Some(Self(scratch))
    }

    /// The folder as the kernel spells it, with a slash at its end.
    pub fn folder(&self) -> String {
        format!("{}/", self.path("").canonicalize().unwrap().display())
    }

    pub fn io(&self, words: &str) -> Ran {
        self.stackreel(&format!("io {words}")).ok()
    }

    /// The folded lines, in which a path is one frame, and relative if it is in the folder.
    pub fn sums(&self, words: &str) -> BTreeMap<String, i64> {
        self.io(&format!("-o out.folded {words}"));
        let line = |(frames, value): (Vec<String>, i64)| {
            let joined = frames.iter().fold(String::new(), |line, frame| {
                let begins_path = self.folder().starts_with(&format!("{frame}/")) || frame == "/dev";
                let goes_on = line.is_empty() || (frame.starts_with('/') && !begins_path);
                line + if goes_on { "" } else { " " } + frame
            });
            (joined.replace(&self.folder(), ""), value)
        };
        self.stacks("out.folded").0.into_iter().map(line).collect()
    }

    /// The rows, with paths in the folder made relative, and what the program printed.
    pub fn rows(&self, words: &str) -> (Vec<Value>, String) {
        let printed = self.io(&format!("-o rows.jsonl {words}")).stdout;
        let text = self.text("rows.jsonl").replace(&self.folder(), "");
        (text.lines().map(|line| serde_json::from_str(line).unwrap()).collect(), printed)
    }

    /// The values of some columns in each row, with blanks between them.
    pub fn columns(&self, columns: &str, words: &str) -> Vec<String> {
        let line = |row: &Value| {
            let cells = columns.split(' ').map(|column| &row[column]).filter(|cell| !cell.is_null());
            cells.map(|cell| cell.as_str().map_or(cell.to_string(), Into::into)).collect::<Vec<_>>().join(" ")
        };
        self.rows(words).0.iter().map(line).collect()
    }
}

#[track_caller]
pub fn assert_sums(found: &BTreeMap<String, i64>, expected: &[(&str, i64)]) {
    assert_eq!(*found, expected.iter().map(|(line, value)| (line.to_string(), *value)).collect());
}
