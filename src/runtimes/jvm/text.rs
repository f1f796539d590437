//! Java in text: frames in other profilers' files, and the launcher's command line.

use super::JAVA;
use crate::pipeline::{FrameKind, Symbol};
use crate::runtimes::{is_dotted, split_frame};

/// The endings of the source files of the JVM's languages.
const SOURCES: [&str; 5] = [".java", ".kt", ".scala", ".groovy", ".clj"];

/// The launcher's options whose value is the next argument. See the `java` command's manual.
const OPTIONS: [&str; 16] = [
    "-cp",
    "-classpath",
    "--class-path",
    "-p",
    "--module-path",
    "--upgrade-module-path",
    "--add-modules",
    "--limit-modules",
    "--add-opens",
    "--add-exports",
    "--add-reads",
    "--patch-module",
    "--enable-native-access",
    "--source",
    "-d",
    "--describe-module",
];

/// Reads `pkg.Class.method (File.java:LINE)`, as stackreel writes it.
pub(super) fn parse_frame(symbol: &mut Symbol) -> Option<FrameKind> {
    split_frame(symbol, |file| SOURCES.iter().any(|it| file.ends_with(it)))
        .then_some(FrameKind::Managed(&JAVA))
}

/// The main class or module, and its argument's index. What follows it, or a jar, is the program's own.
pub(super) fn main_class<'a>(arguments: &[&'a str]) -> Option<(usize, &'a str)> {
    let mut rest = arguments.iter().copied().enumerate();
    let (index, name) = loop {
        match rest.next()? {
            (_, "-jar") => return None,
            (_, "-m" | "--module") => break rest.next()?,
            (index, word) if word.starts_with("--module=") => break (index, word.split_once('=')?.1),
            (_, word) if OPTIONS.contains(&word) => drop(rest.next()),
            (_, word) if word.starts_with('-') => {}
            // That may be a file of arguments, `@name`, which may hold the main class.
            first => break first,
        }
    };
    name.split('/').all(is_dotted).then_some((index, name))
}
