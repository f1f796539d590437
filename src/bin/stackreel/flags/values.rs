//! Parses the values of flags.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use stackreel::pipeline::unwinding::MAX_STACK_BYTES;
use stackreel::sinks::Format;

use crate::stdio::{STANDARD_STREAM, names_standard_output};

/// The highest CPU number that is accepted, which is above any kernel's `NR_CPUS`.
const MAX_CPU: u32 = 65_535;

/// How long to record; `None` is for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeLimit(pub Option<Duration>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuList(pub Vec<u32>);

/// The words that a flag takes, each with what it stands for and its help, which may be empty.
pub type Choices<T> = &'static [(&'static str, T, &'static str)];

/// Parses an output's path. Another name of standard output becomes `-`, and so replaces what a command
/// prints there by default.
pub fn output_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new()
        .map(|path| if names_standard_output(&path) { STANDARD_STREAM.into() } else { path })
}

pub fn one_of<T: Copy + Send + Sync>(choices: Choices<T>) -> impl TypedValueParser<Value = T> {
    let words = choices.iter().map(|&(word, _, help)| match help {
        "" => PossibleValue::new(word),
        _ => PossibleValue::new(word).help(help),
    });
    PossibleValuesParser::new(words)
        .map(|given| choices.iter().find(|(word, ..)| *word == given).expect("clap has checked it").1)
}

pub fn within<T: PartialOrd>(value: T, allowed: RangeInclusive<T>, message: &str) -> Result<T, String> {
    if allowed.contains(&value) { Ok(value) } else { Err(message.into()) }
}

pub fn percent(text: &str, allowed: RangeInclusive<f64>, message: &str) -> Result<f64, String> {
    within(text.trim().trim_end_matches('%').trim_end().parse().map_err(|_| message)?, allowed, message)
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|_| "it is negative or too long".into()),
        Err(_) => humantime::parse_duration(text.trim())
            .map_err(|error| format!("{error}; write it as 10s or 1m30s")),
    }
}

pub fn time_limit(text: &str) -> Result<TimeLimit, String> {
    match text.trim() {
        "forever" => Ok(TimeLimit(None)),
        _ if duration(text)?.is_zero() => Err("it must be above zero, or `forever`".into()),
        _ => duration(text).map(Some).map(TimeLimit),
    }
}

pub fn id(text: &str) -> Result<u32, String> {
    text.trim().parse().ok().filter(|id| *id > 0).ok_or_else(|| "an id is a whole number above zero".into())
}

pub fn rate(text: &str) -> Result<NonZeroU32, String> {
    let rate = text.trim().parse().ok().filter(|rate: &NonZeroU32| rate.get() <= 100_000);
    rate.ok_or_else(|| "a rate is a whole number from 1 to 100000".into())
}

pub fn size(text: &str) -> Result<u64, String> {
    Ok(text.trim().parse::<bytesize::ByteSize>()?.as_u64())
}

pub fn heap_interval(text: &str) -> Result<NonZeroU32, String> {
    let bytes = size(text)?.try_into().ok().and_then(NonZeroU32::new);
    bytes.ok_or_else(|| "expected at least 1 byte, which records every allocation, and less than 4GiB".into())
}

pub fn stack_bytes(text: &str) -> Result<usize, String> {
    Ok(within(size(text)?, 256..=MAX_STACK_BYTES as u64, "it must be from 256 bytes to 16MiB")? as usize)
}

pub fn cpus(text: &str) -> Result<CpuList, String> {
    let number = |text: &str| text.trim().parse::<u32>().ok().filter(|cpu| *cpu <= MAX_CPU);
    let mut cpus = std::collections::BTreeSet::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (number(first), number(last)) {
            (Some(first), Some(last)) if first <= last => cpus.extend(first..=last),
            _ => return Err(format!("{part:?} is neither a CPU's number nor a range such as 0-3")),
        }
    }
    Ok(CpuList(cpus.into_iter().collect()))
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or_else(|| "write it as KEY=VALUE".into())
}

pub fn format(text: &str) -> Result<Format, String> {
    Format::named(text.trim().trim_start_matches('.')).ok_or_else(|| format!("choose one of {}", endings()))
}

/// All formats' endings, for messages.
pub fn endings() -> String {
    Format::ALL.iter().flat_map(|format| format.endings()).copied().collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_limit_has_units_or_is_seconds_or_forever() {
        for (text, millis) in
            [("10s", 10_000), ("1m30s", 90_000), ("500ms", 500), ("2", 2000), ("0.5", 500), ("1.5s", 1500)]
        {
            assert_eq!(time_limit(text), Ok(TimeLimit(Some(Duration::from_millis(millis)))), "{text}");
        }
        assert_eq!(time_limit("forever"), Ok(TimeLimit(None)));
        for wrong in ["0", "0s", "-1", "nan", "inf", "soon", ""] {
            assert!(time_limit(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_cpu_list_has_numbers_and_rising_ranges() {
        assert_eq!(cpus("8, 0-2,1"), Ok(CpuList(vec![0, 1, 2, 8])));
        for wrong in ["", "3-1", "0-4000000000", "a", "1,"] {
            assert!(cpus(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_stack_size_has_a_unit_and_a_limit() {
        assert_eq!(stack_bytes("64KiB"), Ok(65_536));
        assert_eq!(stack_bytes("4096"), Ok(4096));
        assert!(stack_bytes("17MiB").is_err() && stack_bytes("0").is_err());
    }
}
