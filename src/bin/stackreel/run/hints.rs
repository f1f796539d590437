//! The closing summary's advice on missing names and lines. Each hint appears only where it applies.

use std::collections::HashSet;

use stackreel::pipeline::profile::UnnamedCode;
use stackreel::pipeline::{Selection, Unnamed};
use stackreel::sinks::{CodeKind, Overview};
use stackreel::{CodeFiles, Profile};

use super::packages;

const MAX_UNNAMED_ROWS: usize = 3;
const NOTABLE_SHARE: f64 = 0.02;
/// The mapping in which the kernel runs its copies of probed instructions. No file could name it.
const UPROBES: &str = "[uprobes]";

fn kind(code: &UnnamedCode) -> CodeKind {
    code.binary.as_deref().map_or(CodeKind::Own, CodeKind::of_binary)
}

fn is_notable(code: &UnnamedCode) -> bool {
    match code.reason {
        Unnamed::NotRecorded => false,
        // Every stack begins in the C library, and nobody misses those names.
        Unnamed::Stripped | Unnamed::NoSymbol | Unnamed::NotOnServers if kind(code) == CodeKind::Runtime => {
            code.own >= NOTABLE_SHARE
        }
        _ => code.total >= NOTABLE_SHARE,
    }
}

fn remedy(profile: &Profile, code: &UnnamedCode) -> Option<String> {
    match (code.reason, code.binary.as_deref()) {
        (_, Some(binary)) if &*binary.path == UPROBES => None,
        (Unnamed::Stripped, _) if kind(code) == CodeKind::Own => {
            Some("do not strip it, or give --symbol-path the folder of its debug file".into())
        }
        // This machine's packages say nothing of a file from a container or from another machine.
        (Unnamed::Stripped, Some(binary)) if CodeFiles::is_at_its_path(profile, binary) => {
            packages::remedy(&binary.path).or_else(|| code.reason.remedy_in(profile).map(Into::into))
        }
        (Unnamed::NoSymbol, _) if kind(code) != CodeKind::Own => None,
        _ => code.reason.remedy_in(profile).map(Into::into),
    }
}

/// A table of the code without names that matters, with what would name it.
pub fn unnamed(profile: &Profile, selection: &Selection) -> Vec<String> {
    let (mut lines, mut explained) = (Vec::new(), HashSet::new());
    let all = profile.unnamed(selection).unwrap_or_default();
    for code in all.iter().filter(|code| is_notable(code)).take(MAX_UNNAMED_ROWS) {
        let is_first = lines.is_empty();
        if is_first {
            lines.push(format!("{:>7} {:>6}  code without names", "self", "total"));
        }
        // The build id is what finds a debug file by hand, which a package's files do not need.
        let place = match code.binary.as_deref() {
            Some(binary) if binary.build_id.is_empty() => binary.path.to_string(),
            Some(binary) if code.reason == Unnamed::Stripped && kind(code) != CodeKind::Own => {
                binary.path.to_string()
            }
            Some(binary) => format!("{} (build id {})", binary.path, binary.build_id),
            None => "[unknown]".into(),
        };
        let (own, total) = (100.0 * code.own, 100.0 * code.total);
        let cause =
            if place == UPROBES { "the kernel's copies of probed instructions" } else { code.reason.cause() };
        lines.push(format!("{own:6.1}% {total:5.1}%  {place}: {cause}"));
        let remedy = remedy(profile, code).map(|remedy| format!("  to name it, {remedy}"));
        lines.extend(remedy.filter(|it| explained.insert(it.clone())));
    }
    lines
}

/// How to get the lines of a program that has none.
pub fn missing_lines(overview: &Overview) -> Option<String> {
    let (binary, is_rust) = overview.binary_without_lines()?;
    let remedy = match is_rust {
        true => "set debug = true in Cargo.toml's [profile.release], or run `cargo stackreel`",
        false => "compile it with -g",
    };
    Some(format!("hint: {} has no lines; {remedy}", binary.file_name()))
}
