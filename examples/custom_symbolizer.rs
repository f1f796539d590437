//! Replaces the symbolizer, to name a stripped program from a map that its build left: the output
//! of `nm -nS`.

use std::error::Error;
use std::ops::Range;

use stackreel::Profiler;
use stackreel::pipeline::{Catalog, Selection, Site, Symbol, Symbolizer};
use stackreel::sinks::Top;
use stackreel::sources::Replay;

/// The map has addresses, and a site has an offset in the file. This program was linked at:
const BASE: u64 = 0x40_0000;

struct LinkerMap {
    program: &'static str,
    functions: Vec<(Range<u64>, Symbol)>,
}

impl LinkerMap {
    fn parse(program: &'static str, text: &str) -> Self {
        let function = |line: &str| {
            let [start, size, _, name] = line.split(' ').collect::<Vec<_>>().try_into().ok()?;
            let [start, size] = [start, size].map(|number| u64::from_str_radix(number, 16).ok());
            Some((start?..start? + size?, Symbol::new(name)))
        };
        Self { program, functions: text.lines().filter_map(function).collect() }
    }
}

impl Symbolizer for LinkerMap {
    /// Called once for each distinct site, when the profile is made.
    fn symbols(&self, site: Site, catalog: &Catalog) -> Vec<Symbol> {
        let Site::Native(module, offset) = site else { return Vec::new() };
        let is_ours = catalog.module(module).is_some_and(|module| module.path.ends_with(self.program));
        let covering =
            self.functions.iter().filter(|(range, _)| is_ours && range.contains(&(BASE + offset.0)));
        covering.map(|(_, symbol)| symbol.clone()).take(1).collect()
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let source = Replay::new().file(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/stripped.reel"))?;
    let map = LinkerMap::parse("/stripped", include_str!("../fixtures/stripped.map"));
    let profile = Profiler::builder(source).symbolizer(map).sink(Top::new(std::io::stdout())).run()?;

    let costs = profile.costs(&Selection::default())?;
    assert_eq!(costs.of("main").map(|cost| cost.total), Some(costs.whole));
    assert!(costs.of("merge").is_some());
    Ok(())
}
