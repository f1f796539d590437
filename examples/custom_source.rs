//! A source of one's own: a log of slow queries, as a profile. It gets every sink, filter and diff.

use std::error::Error;
use std::sync::Arc;

use stackreel::Profiler;
use stackreel::pipeline::{
    BoxError, Event, Flow, Location, RawSample, Run, Selection, Source, Stack, Time, ValueType, View, ViewId,
};
use stackreel::sinks::Top;

/// Each line is a query's nanoseconds, and then who asked, outermost first.
const LOG: &str = "\
12000000 checkout load_cart
48000000 checkout reserve_stock
3000000 search load_cart";

struct QueryLog {
    lines: std::str::Lines<'static>,
    /// A recording's events go in the order of their times.
    now: Option<Time>,
}

impl Source for QueryLog {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        let now = self.now.get_or_insert_with(|| {
            let view = View::new("queries", ValueType::new("latency", "nanoseconds"));
            events.extend([
                Event::Start(Box::new(Run::new("query log", Time(0)))),
                Event::View(Box::new(view)),
            ]);
            Time(0)
        });
        let Some(line) = self.lines.next() else {
            events.push(Event::End(*now));
            return Ok(Flow::Done);
        };
        let (latency, callers) = line.split_once(' ').ok_or("a line has no callers")?;
        let latency: u32 = latency.parse()?;
        now.0 += u64::from(latency);
        let frames = callers.rsplit(' ').map(|name| Arc::new(Location::named(name)));
        let stack = Stack::Named(frames.collect());
        events.push(Event::Sample(RawSample::new(ViewId(0), *now, &[latency.into()], stack)));
        Ok(Flow::More)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let source = QueryLog { lines: LOG.lines(), now: None };
    let profile = Profiler::builder(source).sink(Top::new(std::io::stdout())).run()?;

    let costs = profile.costs(&Selection::of_view("queries"))?;
    assert_eq!(costs.of("load_cart").map(|cost| cost.own), Some(15_000_000));
    assert_eq!(costs.of("checkout").map(|cost| cost.total), Some(60_000_000));
    Ok(())
}
