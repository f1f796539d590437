//! Reports on the calls of timed functions: a histogram, the callers, and the slowest calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use itertools::Itertools;
use serde_json::{Value, json};

use super::common::shares::time;
use super::{printable, shorten};
use crate::pipeline::{Histogram, Latency, Location, Profile, Sink, StackId};

const BAR_WIDTH: u128 = 40;
const CALLER_ROWS: usize = 8;
const SLOWEST_ROWS: usize = 5;
/// How many of a slow call's callers are shown.
const CALLERS_SHOWN: usize = 3;
const NAME_WIDTH: usize = 50;

/// Writes the latency of each function of [`Profile::latencies`] as text; nothing if there are none.
pub struct LatencyReport<W> {
    output: W,
}

/// The functions that led to a call, innermost first.
fn callers(profile: &Profile, stack: StackId) -> impl Iterator<Item = String> {
    profile.frames(stack).flat_map(Location::function_names).skip(1).map(String::from)
}

/// The durations by the function that made the call, with the greatest sum first.
fn by_caller(profile: &Profile, latency: &Latency) -> Vec<(String, Histogram)> {
    let mut all = BTreeMap::<_, Histogram>::new();
    for (stack, durations) in latency.by_stack() {
        let caller = callers(profile, stack).next().unwrap_or(Location::NO_STACK.into());
        all.entry(caller).or_default().merge(durations);
    }
    all.into_iter().sorted_by_key(|(_, durations)| Reverse(durations.sum())).collect()
}

/// The counts from each of 1, 2, 5, 10, 20, … ns up to the next, from the first to the last that is not 0.
fn coarse_buckets(durations: &Histogram) -> Vec<(u64, u64)> {
    let steps =
        (0..=u64::MAX.ilog10()).flat_map(|power| [1, 2, 5].map(|it| 10u64.pow(power).checked_mul(it)));
    let mut all: Vec<_> = [0].into_iter().chain(steps.flatten()).map(|from| (from, 0)).collect();
    for (value, count) in durations.buckets() {
        // `value` is up to a thousandth too low, which would put a call of just 1 ms below that.
        let after = all.partition_point(|(from, _)| *from <= value.saturating_add(value / 1024));
        all[after - 1].1 += count;
    }
    while all.pop_if(|(_, count)| *count == 0).is_some() {}
    all.into_iter().skip_while(|(_, count)| *count == 0).collect()
}

impl<W: Write> LatencyReport<W> {
    /// A sink that writes to `output`.
    pub fn new(output: W) -> Self {
        Self { output }
    }

    fn write_function(&mut self, profile: &Profile, function: &str, latency: &Latency) -> io::Result<()> {
        let (all, function) = (latency.durations(), printable(function));
        let calls = if all.count() == 1 { "1 call".into() } else { format!("{} calls", all.count()) };
        let unfinished = match latency.unfinished() {
            0 => String::new(),
            count => format!(", and {count} that did not return"),
        };
        if all.count() == 0 {
            return writeln!(self.output, "{function}: {calls}{unfinished}");
        }
        let ([p50, p99], min, max) = (all.quantiles([0.5, 0.99]).map(time), time(all.min()), time(all.max()));
        writeln!(self.output, "{function}: {calls} in {}{unfinished}", time(all.sum()))?;
        writeln!(self.output, "  min {min}, p50 {p50}, p99 {p99}, max {max}")?;
        self.write_histogram(&all)?;
        self.write_callers(&by_caller(profile, latency))?;
        writeln!(self.output, "{:>11} {:>11} {:>9}  called by", "slowest", "began at", "thread")?;
        latency.slowest().into_iter().take(SLOWEST_ROWS).try_for_each(|(call, stack)| {
            let names = callers(profile, stack).take(CALLERS_SHOWN);
            let names = names.map(|name| shorten(&name, NAME_WIDTH).into_owned()).join(" < ");
            let (duration, start) = (time(call.duration.as_nanos()), call.start.as_secs_f64());
            writeln!(self.output, "{duration:>11} {start:>9.3} s {:>9}  {}", call.task.tid, printable(&names))
        })
    }

    fn write_histogram(&mut self, durations: &Histogram) -> io::Result<()> {
        let buckets = coarse_buckets(durations);
        let most = buckets.iter().map(|(_, count)| *count).max().unwrap_or(1);
        writeln!(self.output, "{:>11} {:>11}", "from", "calls")?;
        buckets.into_iter().try_for_each(|(from, count)| {
            let bar = "#".repeat((u128::from(count) * BAR_WIDTH).div_ceil(most.into()) as usize);
            let line = format!("{:>11} {count:>11}  {bar}", time(from).replace(".00", ""));
            writeln!(self.output, "{}", line.trim_end())
        })
    }

    fn write_callers(&mut self, callers: &[(String, Histogram)]) -> io::Result<()> {
        let mut row = |[total, calls, p50, p99, max]: [&str; 5], caller: &str| {
            writeln!(self.output, "{total:>11} {calls:>11} {p50:>9} {p99:>9} {max:>9}  {caller}")
        };
        row(["total", "calls", "p50", "p99", "max"], "caller")?;
        for (caller, it) in callers.iter().take(CALLER_ROWS) {
            let [p50, p99] = it.quantiles([0.5, 0.99]).map(time);
            let cells = [&*time(it.sum()), &it.count().to_string(), &p50, &p99, &time(it.max())];
            row(cells, &printable(&shorten(caller, NAME_WIDTH)))?;
        }
        match callers.len().saturating_sub(CALLER_ROWS) {
            0 => Ok(()),
            more => row([""; 5], &format!("and {more} more, which --stats-json lists")),
        }
    }
}

impl<W: Write + Send> Sink for LatencyReport<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let mut probed =
            profile.latencies().filter(|(_, it)| it.failure().is_none() || it.by_stack().count() > 0);
        probed.try_for_each(|(function, latency)| self.write_function(profile, function, latency))?;
        self.output.flush()
    }
}

fn figures(it: &Histogram) -> Value {
    let [p50, p90, p99, p999] = it.quantiles([0.5, 0.9, 0.99, 0.999]);
    json!({
        "count": it.count(), "sum": it.sum(), "min": it.min(), "max": it.max(),
        "p50": p50, "p90": p90, "p99": p99, "p999": p999,
    })
}

/// The same report as JSON, by function. All times are nanoseconds.
pub(super) fn to_json(profile: &Profile) -> Value {
    let functions = profile.latencies().map(|(function, latency)| {
        let all = latency.durations();
        let buckets = coarse_buckets(&all).into_iter().map(|(from, count)| json!({"from": from, "count": count}));
        let slowest = latency.slowest().into_iter().map(|(call, stack)| {
            json!({
                "duration": call.duration.as_nanos() as u64, "start": call.start.as_nanos() as u64,
                "pid": call.task.pid, "tid": call.task.tid, "callers": callers(profile, stack).collect::<Vec<_>>(),
            })
        });
        let mut report = figures(&all);
        report["unfinished"] = latency.unfinished().into();
        report["failure"] = latency.failure().into();
        report["histogram"] = buckets.collect();
        report["callers"] = by_caller(profile, latency).into_iter().map(|(name, it)| (name, figures(&it))).collect();
        report["slowest"] = slowest.collect();
        (function, report)
    });
    functions.collect()
}
