//! The library's driver: replaceable stages, the handle, and the sans-IO loop.

use std::io;
use std::num::NonZeroU32;
use std::sync::mpsc;
use std::time::Duration;

use stackreel::pipeline::{
    AddressSpace, Aggregator, Answer, BoxError, Catalog, Event, Flow, Frame, Loss, Need, Pipeline, Sink,
    Site, Source, Stack, Sums, Symbol, SymbolizedSample, Symbolizer, Unwinder, Unwound, ValueType, View,
    ViewId,
};
use stackreel::sinks::{Folded, Format};
use stackreel::sources::{Backend, Live, Replay, Target};
use stackreel::symbolize::NameTable;
use stackreel::unwind::NativeUnwinder;
use stackreel::{ControlError, Pause, Profiler};

use crate::support::*;

fn demo() -> Replay {
    Replay::new().file(fixture("demo.reel")).unwrap()
}

fn standard_pipeline() -> Pipeline {
    Pipeline::new(
        Box::new(NativeUnwinder::default()),
        Box::new(NameTable::default()),
        Box::new(Sums::default()),
    )
}

#[test]
fn each_stage_can_be_replaced_by_itself() {
    struct LeafOnly;
    impl Unwinder for LeafOnly {
        fn unwind(&mut self, stack: &Stack, space: &AddressSpace, frames: &mut Vec<Frame>) -> Unwound {
            let Stack::Raw(snapshot) = stack else { return Unwound::Whole };
            frames.push(Frame::new(snapshot.registers().pc(), space.site_of(snapshot.registers().pc())));
            Unwound::Truncated
        }
    }
    struct AllAlike;
    impl Symbolizer for AllAlike {
        fn symbols(&self, _: Site, _: &Catalog) -> Vec<Symbol> {
            vec![Symbol::new("code")]
        }
    }
    #[derive(Default)]
    struct Latest(Option<SymbolizedSample>);
    impl Aggregator for Latest {
        fn add(&mut self, sample: SymbolizedSample, catalog: &Catalog) {
            self.0 = catalog.sites(sample.stack).next().map(|_| sample).or(self.0.take());
        }
        fn sums(&self) -> Box<dyn Iterator<Item = SymbolizedSample> + '_> {
            Box::new(self.0.iter().cloned())
        }
        fn clear(&mut self) {
            self.0 = None;
        }
    }
    let builder =
        Profiler::builder(demo()).unwinder(LeafOnly).symbolizer(AllAlike).aggregator(Latest::default());
    assert_eq!(text(&builder.run().unwrap(), Format::Folded), "demo;[truncated];code 1001001\n");
}

#[test]
fn answers_that_come_late_change_no_stack() {
    let is_answer = |event: &Event| matches!(event, Event::Answer(Answer::Tables(..) | Answer::Code(..)));
    let events = events_of(Replay::new().file(fixture("shapes.reel")).unwrap());
    let (answers, events): (Vec<_>, Vec<_>) = events.into_iter().partition(is_answer);
    let mut pipeline = standard_pipeline();
    events.into_iter().for_each(|event| pipeline.handle(event, &mut ()).unwrap());
    assert!(pipeline.is_holding());
    while let Some(need) = pipeline.poll_need() {
        let answer = answers.iter().find_map(|event| match (event, &need) {
            (Event::Answer(it @ Answer::Tables(..)), Need::Tables(_)) => Some(it.clone()),
            (Event::Answer(it @ Answer::Code(_, had, _)), Need::Code(_, wanted)) if had == wanted => {
                Some(it.clone())
            }
            _ => None,
        });
        pipeline.answer(answer.unwrap_or_else(|| need.not_found()), Vec::new(), &mut ()).unwrap();
    }
    assert_eq!(pipeline.into_profile(), replay_fixture("shapes.reel"));
}

#[test]
fn held_events_go_on_after_one_that_is_refused() {
    let is_answer = |event: &Event| matches!(event, Event::Answer(_));
    let mut events: Vec<_> = events_of(demo()).into_iter().filter(|event| !is_answer(event)).collect();
    events.insert(events.len() / 2, Event::Lost(Loss::new(ViewId(7), 1)));
    let (mut pipeline, mut errors) = (standard_pipeline(), 0);
    events.into_iter().for_each(|event| pipeline.handle(event, &mut ()).unwrap());
    while let Some(need) = pipeline.poll_need() {
        errors += pipeline.answer(need.not_found(), Vec::new(), &mut ()).err().iter().count();
    }
    assert_eq!((errors, pipeline.is_holding()), (1, false));
    assert_eq!(pipeline.into_profile().quality().samples, replay_fixture("demo.reel").quality().samples);
}

#[test]
fn a_recording_that_does_not_fit_costs_the_next_one_nothing() {
    for name in [View::ON_CPU, "other"] {
        let mut odd = recording("t", [Event::View(Box::new(View::on_cpu(1))), named_sample(&["odd"], 5)]);
        odd[1] = Event::View(Box::new(View::new(name, ValueType::new("space", "bytes"))));
        if name != View::ON_CPU {
            odd.remove(3);
        }
        let sound = recording("t", [named_sample(&["sound"], 1)]);
        let mut pipeline = standard_pipeline();
        let refusals = [sound.clone(), odd, sound].map(|events| {
            events.into_iter().filter_map(|event| pipeline.handle(event, &mut ()).err()).count()
        });
        assert!(refusals.map(|count| count > 0) == [false, true, false], "{refusals:?}");
        assert_eq!(text(&pipeline.into_profile(), Format::Folded), "t;sound 2\n");
    }
}

#[test]
fn each_interval_lists_its_own_samples_under_their_own_names() {
    let output = Buffer::default();
    let mut sink = Format::JsonLines.sink(output.clone(), Default::default());
    let mut pipeline = standard_pipeline();
    let mut opening = recording("t", [named_sample(&["first"], 1)]);
    opening.pop();
    for events in [opening, vec![named_sample(&["second"], 2)]] {
        events.into_iter().for_each(|event| pipeline.handle(event, &mut sink).unwrap());
        sink.profile(&pipeline.cut()).unwrap();
    }
    let text = String::from_utf8(output.bytes()).unwrap();
    let names = text.lines().map(|line| ["first", "second"].map(|name| line.contains(name)));
    assert_eq!(names.collect::<Vec<_>>(), [[true, false], [false, true]], "{text}");
}

#[test]
fn a_span_of_time_counts_from_the_first_interval() {
    let filter =
        stackreel::pipeline::Filter::new().from(Duration::from_nanos(15)).until(Duration::from_nanos(25));
    let mut pipeline = standard_pipeline().filter(filter);
    recording("t", []).into_iter().take(3).for_each(|event| pipeline.handle(event, &mut ()).unwrap());
    let intervals = [10, 20, 30].map(|time| {
        let Event::Sample(mut sample) = named_sample(&["a"], 1) else { unreachable!() };
        sample.time.0 = time;
        pipeline.handle(Event::Sample(sample), &mut ()).unwrap();
        text(&pipeline.cut(), Format::Folded)
    });
    assert_eq!(intervals, ["", "t;a 1\n", ""]);
}

#[test]
fn a_failing_sink_costs_the_others_nothing() {
    struct Full;
    impl Sink for Full {
        fn event(&mut self, _: &Event) -> io::Result<()> {
            Err(io::ErrorKind::StorageFull.into())
        }
    }
    let output = Buffer::default();
    let error = Profiler::builder(demo()).sink(Full).sink(Folded::new(output.clone())).run().unwrap_err();
    assert_eq!((error.causes.len(), error.completed_sinks), (1, vec![1]));
    assert_eq!(output.bytes(), std::fs::read(fixture("expected/demo.folded")).unwrap());
}

#[test]
fn views_of_one_name_but_other_units_do_not_merge() {
    let mut other = recording("t", []);
    other[1] = Event::View(Box::new(View::new(View::ON_CPU, ValueType::new("space", "bytes"))));
    let error = Profiler::builder([recording("t", []), other].concat()).run().unwrap_err().to_string();
    assert!(error.contains("cpu/nanoseconds") && error.contains("space/bytes"), "{error}");
}

#[test]
fn a_file_can_wait_to_be_read_and_a_stream_cannot() {
    assert!(demo().can_wait());
    assert!(!demo().reader("a pipe", &b"main;work 1\n"[..]).unwrap().can_wait());
}

#[test]
fn a_source_that_hangs_makes_a_pause_time_out_but_can_be_stopped() {
    struct Hanging(mpsc::Sender<()>, mpsc::Receiver<()>);
    impl Source for Hanging {
        fn read(&mut self, _: &mut Vec<Event>) -> Result<Flow, BoxError> {
            self.0.send(())?;
            Ok(self.1.recv().map(|()| Flow::Done)?)
        }
    }
    let ((entered, has_entered), (_release, released)) = (mpsc::channel(), mpsc::channel());
    let profiler = Profiler::builder(Hanging(entered, released)).start().unwrap();
    has_entered.recv().unwrap();
    let handle = profiler.handle().clone();
    assert_eq!(handle.pause(), Pause::Timeout);
    profiler.stop().unwrap();
    assert_eq!(handle.pause(), Pause::NotRunning);
}

#[inline(never)]
fn spend(milliseconds: i64) {
    let used = || {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
        time.tv_sec * 1000 + time.tv_nsec / 1_000_000
    };
    let end = used() + milliseconds;
    while used() < end {
        (0..200_000).fold(1u64, |state, _| std::hint::black_box(state ^ state << 13));
    }
}

fn profile_this_thread(backend: Backend) -> Profiler {
    // A round rate stays in step with the scheduler's tick, at which a busy machine's time slices begin.
    let live = Live::new().backend(backend).sample_rate(NonZeroU32::new(523).unwrap());
    let thread = Target::Thread(rustix::thread::gettid().as_raw_pid() as u32);
    Profiler::builder(live.attach(thread).unwrap()).start().unwrap()
}

fn pauses_resumes_and_changes_its_rate(backend: Backend) {
    // Perf events on a single thread are charged stolen time.
    let (profiler, stolen) = (profile_this_thread(backend), StolenTime::start());
    let handle = profiler.handle();
    spend(200);
    assert_eq!(handle.pause(), Pause::Paused);
    let first = handle.snapshot().unwrap();
    Stacks::of(&first).assert_time_or_more("suite::profiler::spend", 200, stolen.milliseconds());

    spend(200);
    assert_eq!(handle.snapshot().unwrap().quality().samples, first.quality().samples);
    assert!(matches!(handle.set_sample_rate(NonZeroU32::MAX), Err(ControlError::Refused(_))));
    handle.set_sample_rate(NonZeroU32::new(1931).unwrap()).unwrap();
    handle.resume().unwrap();
    spend(200);
    let last = profiler.stop().unwrap();
    Stacks::of(&last).assert_time_or_more("suite::profiler::spend", 400, stolen.milliseconds());
    let most = 600 + 2 * stolen.milliseconds() as u64;
    assert!((400..most).contains(&last.quality().samples), "100 and 400 samples, not {}", last.quality());
}

#[test]
fn an_ebpf_run_pauses_resumes_and_changes_its_rate() {
    if can_use_ebpf() {
        pauses_resumes_and_changes_its_rate(Backend::Ebpf);
    }
}

#[test]
fn a_perf_run_pauses_resumes_and_changes_its_rate() {
    if can_sample() {
        pauses_resumes_and_changes_its_rate(Backend::Perf);
    }
}

#[test]
fn in_a_forked_child_the_profiler_is_inert() {
    if !can_sample() {
        return;
    }
    let (profiler, stolen) = (profile_this_thread(Backend::Auto), StolenTime::start());
    // SAFETY: the child makes only calls that promise to be inert, and leaves by `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let handle = profiler.handle();
        handle.stop();
        let is_inert = handle.pause() == Pause::NotRunning
            && handle.snapshot().is_err()
            && handle.wait_timeout(Duration::MAX);
        drop(profiler);
        // SAFETY: it ends the process.
        unsafe { libc::_exit(if is_inert { 0 } else { 1 }) };
    }
    let child = rustix::process::Pid::from_raw(child);
    let (_, status) =
        rustix::process::waitpid(child, rustix::process::WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
    spend(200);
    Stacks::of(&profiler.stop().unwrap()).assert_time_or_more(
        "suite::profiler::spend",
        200,
        stolen.milliseconds(),
    );
}

#[test]
fn two_clocks_of_one_recording_are_not_added_up_in_a_merge() {
    let mut clock = View::on_cpu(1000);
    clock.name = "task-clock".into();
    let Event::Sample(mut second) = named_sample(&["a"], 20) else { panic!() };
    second.view = ViewId(1);
    let later =
        recording("t", [Event::View(Box::new(clock)), named_sample(&["a"], 10), Event::Sample(second)]);
    let merged = profile_of([recording("t", [named_sample(&["a"], 1)]), later].concat());
    assert_eq!((Stacks::of(&merged).total(), merged.tables().len()), (11, 2));
}
