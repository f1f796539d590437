//! Code without names goes by its functions' ranges in the unwind tables.

use std::collections::BTreeMap;

use object::ObjectSymbol;
use stackreel::Profiler;
use stackreel::pipeline::Selection;
use stackreel::sinks::{Capture, Format};

use super::*;

fn own_costs(profile: &Profile) -> BTreeMap<String, i128> {
    let costs = profile.costs(&Selection::default()).unwrap();
    costs.functions.iter().map(|it| (it.name.to_string(), it.own)).collect()
}

#[test]
fn a_function_is_one_row_also_from_a_capture_and_from_pprof() {
    let scratch = Scratch::new();
    // Its addresses are not its offsets.
    scratch.build("whole", "cc -no-pie -Wl,--build-id");
    scratch.shell("mkdir debug && strip whole -o bare && objcopy --only-keep-debug whole debug/it").ok();
    let capture = Buffer::default();
    let events = at_every_byte(&scratch, &["bare"]);
    let profile = Profiler::builder(events).sink(Capture::new(capture.clone())).run().unwrap();

    let (bytes, costs) = (scratch.read("whole"), own_costs(&profile));
    let elf = object::File::parse(&*bytes).unwrap();
    let code = elf.section_by_name(".text").unwrap();
    let functions = elf.symbols().filter(|it| it.section_index() == Some(code.index()) && it.size() > 0);
    let functions: Vec<_> = functions.filter(|it| !it.name().unwrap().starts_with('_')).collect();
    assert!(functions.len() > 10);
    for function in functions {
        let name = format!("bare+{:#x}", function.address() - code.address() + code.file_range().unwrap().0);
        assert_eq!(costs.get(&name), Some(&(1000 * i128::from(function.size()))), "{function:?}");
    }

    std::fs::rename(scratch.path("bare"), scratch.path("debug/bare")).unwrap();
    assert_eq!(profile_of(from_bytes(&capture.bytes()).unwrap()), profile);
    let through_pprof = profile_of(from_bytes(&render(&profile, Format::Pprof)).unwrap());
    assert_eq!(own_costs(&through_pprof), costs);
    assert!(through_pprof.binaries().map(|it| it.0).eq(profile.binaries().map(|it| it.0)));

    // The capture has each sample's own address, so a debug file still gives its line.
    scratch.write("run.reel", capture.bytes());
    scratch.stackreel("replay run.reel --symbol-path debug -o named.pb.gz").ok();
    let lines = |profile: Profile| {
        let named = profile.locations().iter().filter(|it| !it.symbols.is_empty());
        BTreeSet::from_iter(named.map(|it| (it.offset, it.symbols[0].function.clone(), it.symbols[0].line)))
    };
    let named = lines(profile_of(from_bytes(&scratch.read("named.pb.gz")).unwrap()));
    assert_eq!(named, lines(profile_at_every_byte(&scratch, &["whole"])));
}

#[test]
fn perf_data_has_as_many_stacks_stripped_as_with_symbols() {
    let scratch = Scratch::new();
    let (program, recording) = (fixture("perf/search"), fixture("perf/build-id.data"));
    let script = "mkdir bare symbols && strip -o bare/search $1 && strip -g -o symbols/search $1";
    Ran::of(scratch.command("sh", "-c").args([script, "sh"]).arg(program)).ok();
    let [bare, named] = ["bare", "symbols"].map(|folder| {
        let mut replay =
            scratch.command(STACKREEL, &format!("replay --symbol-path {folder} --format folded -o -"));
        Stacks::parse(&Ran::of(replay.arg(&recording)).ok().stdout)
    });
    let shapes =
        |stacks: &Stacks| BTreeSet::from_iter(stacks.0.iter().map(|(frames, value)| (frames.len(), *value)));
    assert!(bare.0.iter().all(|(frames, _)| frames[1].starts_with("search+0x")), "{bare}");
    assert_eq!((bare.0.len(), shapes(&bare)), (named.0.len(), shapes(&named)));
}
