//! Naming many addresses in a program with much DWARF. It needs g++ and llvm-symbolizer-19.

use std::io::Write;

use object::{Object, ObjectSection, ObjectSegment};
use stackreel::pipeline::code::{Mapping, Module, ModuleStorage};
use stackreel::pipeline::{
    Change, Event, FileOffset, RawSample, Run, RuntimeAddress, Sink, Stack, Task, TaskEvent, Time, View,
    ViewId,
};
use stackreel::sinks::Capture;

use crate::bench::{Bench, COMPILE};

const ADDRESSES: u64 = 10_000;
const COPIES: usize = 60;

/// A capture with no names, and one sample at each address.
fn capture(program: &object::File<'_>, addresses: &[u64], output: impl Write + Send) {
    let module = Module::new("large", program.build_id().unwrap().unwrap(), ModuleStorage::Unavailable);
    let mappings = program.segments().map(|segment| {
        let (offset, size) = segment.file_range();
        let mapping =
            Mapping::new(RuntimeAddress(segment.address()), size, FileOffset(offset), module.clone());
        Event::Task(TaskEvent::new(Time(0), Task::leader(1), Change::Mapped(mapping)))
    });
    let samples = addresses.iter().map(|address| {
        let mut sample =
            RawSample::new(ViewId(0), Time(1), &[1], Stack::Calls(vec![RuntimeAddress(*address)]));
        sample.task = Some(Task::leader(1));
        Event::Sample(sample)
    });
    let opening =
        [Event::Start(Box::new(Run::new("bench", Time(0)))), Event::View(Box::new(View::on_cpu(1)))];
    let mut capture = Capture::raw(output);
    for event in opening.into_iter().chain(mappings).chain(samples).chain([Event::End(Time(2))]) {
        capture.event(&event).unwrap();
    }
}

pub fn inlined_frames(bench: &Bench) -> String {
    // The program is never run, so what the copies call need not exist.
    bench.run(&format!(
        "{COMPILE} -g -fPIC; mkdir -p symbols
        for copy in $(seq {COPIES}); do objcopy --prefix-symbols=c${{copy}}_ compile.o copy$copy.o; done
        ld -shared --build-id copy*.o -o symbols/large; rm copy*.o"
    ));
    let folder = std::path::PathBuf::from(bench.run("pwd").trim_end());
    let bytes = std::fs::read(folder.join("symbols/large")).unwrap();
    let program = object::File::parse(&*bytes).unwrap();
    let dwarf = program.sections().filter(|it| it.name().unwrap().starts_with(".debug_"));
    let dwarf = dwarf.map(|section| section.size()).sum::<u64>() / 1_000_000;

    // They are spread evenly over the code, and come in no order.
    let code = program.section_by_name(".text").unwrap();
    let address = |number: u64| code.address() + number * 7919 % ADDRESSES * code.size() / ADDRESSES;
    let addresses: Vec<_> = (0..ADDRESSES).map(address).collect();
    let list: String = addresses.iter().map(|address| format!("{address:#x}\n")).collect();
    std::fs::write(folder.join("addresses"), list).unwrap();
    let mut bytes = Vec::new();
    capture(&program, &addresses, &mut bytes);
    std::fs::write(folder.join("large.reel"), bytes).unwrap();

    let replay = "replay large.reel --symbol-path symbols -o out.folded --stats-json stats.json";
    let ours = bench.seconds(5, &format!("$STACKREEL {replay}"));
    let llvm = bench.seconds(3, "llvm-symbolizer-19 --obj symbols/large <addresses >/dev/null");
    let (memory, named) = (bench.peak_memory(replay), bench.stats("named_frames"));
    format!(
        "{named} of {ADDRESSES} addresses in {dwarf} MB of DWARF in {ours:.2} s and {memory} MiB, \
         llvm-symbolizer {llvm:.2} s: {:.1}× faster",
        llvm / ours
    )
}
