//! Checks `--unwind fp`, and compares the native unwinder with framehop, which evaluates the same CFI with
//! code of its own. framehop cannot parse the CFI of signed return addresses, so only x86-64 is compared.

use std::collections::{BTreeSet, HashMap};

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};
use stackreel::Profiler;
use stackreel::pipeline::unwinding::{Segment, Snapshot};
use stackreel::pipeline::{
    Answer, Event, Flow, Frame, Pipeline, Sink, Site, Source, Stack, Sums, UnwindMethod, UnwoundSample,
};
use stackreel::sinks::Format;
use stackreel::sources::Replay;
use stackreel::symbolize::NameTable;
use stackreel::unwind::NativeUnwinder;

use crate::support::{fixture, text};

/// Each sample's registers and memory, with the frames that we found in them.
#[derive(Default)]
struct Walks(Vec<(Snapshot, Vec<Frame>)>);

impl Sink for Walks {
    fn sample(&mut self, sample: &UnwoundSample<'_>) -> std::io::Result<()> {
        if let Stack::Raw(snapshot) = &sample.raw.stack {
            let native = sample.frames.iter().filter(|frame| matches!(frame.site, Site::Native(..)));
            self.0.push(((**snapshot).clone(), native.cloned().collect()));
        }
        Ok(())
    }
}

/// Walks every sample of an x86-64 capture with both unwinders. Returns the number of callers on which they
/// agree and, for each stack on which they differ, the function that `main` called.
fn compare(capture: &str) -> (usize, BTreeSet<String>) {
    let (mut source, mut events) = (Replay::new().file(fixture(capture)).unwrap(), Vec::new());
    while source.read(&mut events).unwrap() == Flow::More {}
    let mut pipeline = Pipeline::new(
        Box::new(NativeUnwinder::default()),
        Box::new(NameTable::default()),
        Box::new(Sums::default()),
    );
    let (mut walks, mut modules, mut names) = (Walks::default(), HashMap::new(), HashMap::new());
    for event in events {
        match &event {
            Event::Answer(Answer::Tables(module, Some(tables))) => {
                let (start, bytes) = (tables.eh_frame.address.0, tables.eh_frame.bytes.clone());
                let sections = ExplicitModuleSectionInfo {
                    eh_frame_svma: Some(start..start + bytes.len() as u64),
                    eh_frame: Some(bytes),
                    ..Default::default()
                };
                let mut unwinder = UnwinderX86_64::new();
                unwinder.add_module(Module::new(module.path.to_string(), 0..u64::MAX, 0, sections));
                modules.insert(module.id, (unwinder, tables.segments.clone()));
            }
            Event::Answer(Answer::Names(module, found, _)) => {
                for (offset, symbols) in found {
                    names.insert(
                        Site::Native(module.id, *offset),
                        symbols.last().unwrap().function.to_string(),
                    );
                }
            }
            _ => {}
        }
        pipeline.handle(event, &mut walks).unwrap();
    }

    let (mut agreed, mut departures, mut cache) = (0, BTreeSet::new(), CacheX86_64::new());
    for (snapshot, frames) in &walks.0 {
        let [rbp, rsp] = [6, 7].map(|number| snapshot.registers().get(number).unwrap_or(0));
        let mut registers = UnwindRegsX86_64::new(0, rsp, rbp);
        for (depth, pair) in frames.windows(2).enumerate() {
            let Site::Native(module, offset) = pair[0].site else { unreachable!() };
            let (unwinder, segments) = &modules[&module];
            let site = Segment::translate(segments, offset).unwrap().0;
            let address = match depth {
                0 => FrameAddress::from_instruction_pointer(site),
                _ => FrameAddress::from_return_address(site + 1).unwrap(),
            };
            let mut read = |address| snapshot.word(address).ok_or(());
            let caller = unwinder.unwind_frame(address, &mut registers, &mut cache, &mut read);
            if caller != Ok(Some(pair[1].address.0)) {
                departures.insert(
                    names.get(&frames[frames.len().saturating_sub(3)].site).cloned().unwrap_or_default(),
                );
                break;
            }
            agreed += 1;
        }
    }
    (agreed, departures)
}

#[test]
fn framehop_finds_the_same_callers_in_compiled_code() {
    for capture in ["demo.reel", "stripped.reel"] {
        let (agreed, departures) = compare(capture);
        assert_eq!(departures, BTreeSet::new(), "{capture}");
        assert!(agreed > 1000, "only {agreed} callers were compared in {capture}");
    }
}

#[test]
fn framehop_departs_only_at_frames_that_need_more_than_two_registers() {
    let (agreed, departures) = compare("shapes.reel");
    assert_eq!(
        Vec::from_iter(departures),
        ["frame_in_rax", "interrupted", "realigned", "without_tables", "wrong_tables"]
    );
    assert!(agreed > 1000, "only {agreed} callers were compared");
}

#[test]
fn frame_pointers_on_arm_lead_up_to_the_outermost_record() {
    let source = Replay::new().file(fixture("arm64.reel")).unwrap();
    let profile = Profiler::builder(source).unwind(UnwindMethod::FramePointers).run().unwrap();
    let folded = text(&profile, Format::Folded);
    // `main` leaves the frame pointer at 0, and the leaf makes no record, so its caller is skipped.
    for stack in ["main;leaf", "main;with_a_record;leaf"] {
        assert!(folded.contains(&format!("arm64;[truncated];{stack} ")), "no {stack} in {folded}");
    }
}
