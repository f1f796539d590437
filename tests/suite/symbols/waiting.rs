//! What waits for names, and what is kept for them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use stackreel::pipeline::code::*;
use stackreel::pipeline::*;
use stackreel::{LocalResolver, Profiler};

use crate::support::*;

/// A live source with one sample, and from the first flush on a flood of other events.
struct Flooding(Vec<Event>, bool);

impl Source for Flooding {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        events.append(&mut self.0);
        events.extend(std::iter::repeat_n(Event::Tick(Time(1)), if self.1 { 10_000 } else { 0 }));
        std::thread::yield_now();
        Ok(Flow::More)
    }

    fn control(&mut self, control: Control) -> Result<bool, BoxError> {
        self.1 |= control == Control::Flush;
        Ok(control == Control::Flush)
    }
}

struct Slow(Arc<AtomicBool>);

impl Resolver for Slow {
    fn resolve(&self, need: &Need, _: &mut Vec<String>) -> Answer {
        let Need::Names(module, offsets, _) = need else { return need.not_found() };
        eventually(|| self.0.load(Relaxed));
        Answer::Names(module.clone(), vec![(offsets[0], vec![Symbol::new("late")])], None)
    }
}

#[test]
fn a_snapshot_goes_without_names_before_it_keeps_a_live_source_waiting() {
    let module = Module::new("app", &[], ModuleStorage::AtPath);
    let mapping = Change::Mapped(Mapping::new(RuntimeAddress(0x1000), 0x1000, FileOffset(0), module));
    let mut sample = RawSample::new(ViewId(0), Time(1), &[1], Stack::Calls(vec![RuntimeAddress(0x1010)]));
    sample.task = Some(Task::leader(1));
    let mapped = Event::Task(TaskEvent::new(Time(0), Task::leader(1), mapping));
    let mut events = recording("app", [mapped, Event::Sample(sample)]);
    events.pop();

    let may_answer = Arc::new(AtomicBool::new(false));
    let profiler =
        Profiler::builder(Flooding(events, false)).resolver(Slow(may_answer.clone())).start().unwrap();
    let early = profiler.handle().snapshot().unwrap();
    may_answer.store(true, Relaxed);
    profiler.handle().stop();
    assert_eq!(Stacks::of(&early).under("app+0x10").total(), 1);
    assert_eq!(Stacks::of(&profiler.wait().unwrap()).under("late").total(), 1);
}

#[test]
fn names_that_a_server_delivers_late_replace_those_known_so_far() {
    let module = Module::new("app", &[1], ModuleStorage::Held(Arc::new(Vec::new())));
    let answer = |names: &[(u64, &str)], reason| {
        let found = names.iter().map(|(offset, name)| (FileOffset(*offset), vec![Symbol::new(name)]));
        Event::Answer(Answer::Names(module.clone(), found.collect(), reason))
    };
    let mut table = stackreel::symbolize::NameTable::default();
    let mut asked_after = |event| {
        table.observe(&event);
        match table.poll_need(false) {
            Some(Need::Names(_, offsets, _)) => Some(Vec::from_iter(offsets.iter().map(|it| it.0))),
            _ => None,
        }
    };
    let second = |count: u64| Event::Tick(Time(count * 1_000_000_000));
    assert_eq!(asked_after(answer(&[(16, "exported")], Some(Unnamed::FetchFailed))), None);
    assert_eq!(asked_after(second(1)), Some(vec![]));
    assert_eq!((asked_after(answer(&[], None)), asked_after(second(10))), (None, None));
    assert_eq!(asked_after(second(11)), Some(vec![]));
    assert_eq!(asked_after(answer(&[], Some(Unnamed::NoSymbol))), Some(vec![16]));
    assert_eq!(
        (asked_after(answer(&[(16, "inlined")], Some(Unnamed::NoSymbol))), asked_after(second(60))),
        (None, None)
    );
    let symbols = table.symbols(Site::Native(module.id, FileOffset(16)), &Catalog::default());
    assert_eq!(symbols, [Symbol::new("inlined")]);
}

#[test]
fn a_poll_finds_the_debug_file_once_the_server_is_back() {
    let (scratch, is_back) = (super::with_search(), Arc::new(AtomicBool::new(false)));
    let (debug, is_up) = (scratch.read("debug"), is_back.clone());
    let server = super::Server::new(move |_, _, output| {
        super::server::respond(output, if is_up.load(Relaxed) { 200 } else { 503 }, "", &debug)
    });
    let servers = stackreel::debuginfod::Debuginfod::new().cache_dir(scratch.path("cache"));
    let servers = servers.server(&server.url).unwrap().retry_pause(std::time::Duration::ZERO);
    let resolver = LocalResolver::default().debuginfod(servers);
    let module = Module::new("search", &[], ModuleStorage::Held(Arc::new(scratch.read("bin/search"))));
    let ask = |offsets: &[FileOffset]| match resolver
        .resolve(&Need::Names(module.clone(), offsets.into(), vec![]), &mut vec![])
    {
        Answer::Names(_, found, reason) => (found.len(), reason),
        _ => panic!(),
    };
    assert_eq!((ask(&[FileOffset(0x210)]), ask(&[])), ((0, Some(Unnamed::FetchFailed)), (0, None)));
    is_back.store(true, Relaxed);
    eventually(|| ask(&[]).1 == Some(Unnamed::NoSymbol));
    assert_eq!(ask(&[FileOffset(0x210)]).0, 1);
}

/// Counts how often it is parsed from its first byte.
struct Counted(Vec<u8>, AtomicUsize);

impl Contents for Counted {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read(&self, range: Range<u64>) -> std::io::Result<Bytes> {
        self.1.fetch_add(usize::from(range.start == 0), Relaxed);
        self.0.read(range)
    }
}

#[test]
fn only_the_modules_that_were_used_last_stay_parsed() {
    let file = Arc::new(Counted(std::fs::read(fixture("perf/search")).unwrap(), AtomicUsize::new(0)));
    let modules = [(); 100].map(|()| Module::new("search", &[], ModuleStorage::Held(file.clone())));
    let resolver = LocalResolver::default();
    let is_parsed_again = |module: &Arc<Module>| {
        let answer =
            resolver.resolve(&Need::Names(module.clone(), vec![FileOffset(0x210)], vec![]), &mut vec![]);
        assert!(matches!(answer, Answer::Names(_, found, _) if found.len() == 1));
        file.1.swap(0, Relaxed) > 0
    };
    assert!(is_parsed_again(&modules[0]));
    for module in &modules[1..] {
        assert!(is_parsed_again(module) && !is_parsed_again(&modules[0]));
    }
    assert!(is_parsed_again(&modules[1]));
}
