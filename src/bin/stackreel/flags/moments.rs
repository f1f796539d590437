//! The values of `--from` and `--until`: a time since a recording's start, a time of day, or a date with one.

use std::time::{Duration, SystemTime};

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime, civil};

use super::values;

/// A time of day that is this long before a recording's start is taken for that of the next day.
const HALF_A_DAY: Duration = Duration::from_secs(12 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    AfterStart(Duration),
    /// In this machine's time zone.
    OfDay(civil::Time),
    At(Timestamp),
}

pub fn moment(text: &str) -> Result<Moment, String> {
    let text = text.trim();
    if !text.contains(':') {
        return values::duration(text).map(Moment::AfterStart);
    }
    let local = |it: civil::DateTime| TimeZone::system().to_timestamp(it);
    let dated = text.parse().or_else(|_| text.parse().and_then(local)).map(Moment::At);
    // The parser wants two digits for the hour.
    let padded = if text.find(':') == Some(1) { format!("0{text}") } else { text.into() };
    let moment = dated.or_else(|_| padded.parse().map(Moment::OfDay));
    moment.map_err(|_| "write it as 1m30s since the start, as 14:03:20, or as 2026-03-09T14:03:20".into())
}

/// How long after `start` the window from `from` to `until` begins and ends.
pub fn window(
    from: Option<Moment>,
    until: Option<Moment>,
    start: SystemTime,
) -> (Duration, Option<Duration>) {
    let start = Timestamp::try_from(start).unwrap_or_default();
    let earliest = start.checked_sub(HALF_A_DAY).unwrap_or(start);
    let is_of_day = matches!(from, Some(Moment::OfDay(_) | Moment::At(_)));
    let from = from.and_then(|it| it.instant(start, earliest));
    let until = until.and_then(|it| it.instant(start, from.filter(|_| is_of_day).unwrap_or(earliest)));
    let since_start = |it: Timestamp| it.duration_since(start).try_into().unwrap_or_default();
    (from.map_or(Duration::ZERO, since_start), until.map(since_start))
}

impl Moment {
    /// A time of day is the first such time from `earliest` on, on the day of `start` or later.
    fn instant(self, start: Timestamp, earliest: Timestamp) -> Option<Timestamp> {
        match self {
            Self::AfterStart(time) => Some(start.checked_add(time).unwrap_or(Timestamp::MAX)),
            Self::At(instant) => Some(instant),
            Self::OfDay(time) => {
                let zone = TimeZone::system();
                let day = ZonedDateTime::new(start.max(earliest), zone.clone()).date();
                let days = [Some(day), day.tomorrow().ok()].into_iter().flatten();
                days.filter_map(|day| zone.to_timestamp(day.to_datetime(time)).ok())
                    .find(|it| *it >= earliest)
            }
        }
    }
}
