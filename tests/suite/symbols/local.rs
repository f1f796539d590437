//! Debug information on this machine, and the reasons that are given without it.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use stackreel::LocalResolver;
use stackreel::pipeline::code::{Contents, Module, ModuleStorage};
use stackreel::pipeline::{Answer, FileOffset, Need, Resolver, Unnamed};

use super::*;

/// The functions that are found in the file `name`, why other places have none, and the warnings.
fn functions(scratch: &Scratch, name: &str) -> (Vec<String>, Option<Unnamed>, Vec<String>) {
    let module = Module::new(scratch.path(name).to_str().unwrap(), &[], ModuleStorage::AtPath);
    let need = Need::Names(module, (0..0x4000).step_by(4).map(FileOffset).collect(), Vec::new());
    let mut warnings = Vec::new();
    let Answer::Names(_, found, reason) = LocalResolver::default().resolve(&need, &mut warnings) else {
        panic!()
    };
    let symbols = found.iter().flat_map(|(_, symbols)| symbols);
    (symbols.map(|symbol| symbol.function.to_string()).collect(), reason, warnings)
}

#[test]
fn a_debug_link_leads_beside_the_binary_and_to_its_debug_folder_if_the_crc_holds() {
    let scratch = with_search();
    scratch.shell("mkdir bin/.debug && objcopy --add-gnu-debuglink=debug bin/search").ok();
    let all = functions(&scratch, "whole");
    assert!(all.0.len() > 10);
    for place in ["bin/debug", "bin/.debug/debug"] {
        scratch.shell(&format!("cp debug {place}")).ok();
        assert_eq!(functions(&scratch, "bin/search"), all);
        scratch.shell(&format!("echo >>{place}")).ok();
        let (found, reason, warnings) = functions(&scratch, "bin/search");
        assert_eq!((found.len(), reason), (0, Some(Unnamed::Stripped)));
        assert!(matches!(&warnings[..], [only] if only.contains("its CRC is not")), "{warnings:?}");
    }
    scratch.shell("truncate -s 8T bin/debug").ok();
    assert!(functions(&scratch, "bin/search").2[0].contains("over 32 GiB"));
}

#[test]
fn a_symbol_path_is_searched_by_build_id_whatever_the_names() {
    let scratch = with_search();
    scratch.shell("mkdir -p store/a/b && mkfifo store/pipe && head -c 900 debug >store/cut").ok();
    scratch.shell("objcopy --compress-debug-sections=zlib debug store/a/b/anything").ok();
    named(&mut replay(&scratch, "--symbol-path store"));
}

#[test]
fn mini_debug_info_names_functions_and_its_damage_is_reported() {
    if !has_program("xz") {
        return;
    }
    let scratch = with_search();
    scratch
        .shell("strip -g -o symbols whole && strip -g -o mini debug && xz mini && head -c 99 mini.xz >cut")
        .ok();
    for (section, output) in [("mini.xz", "packed"), ("cut", "damaged")] {
        scratch.shell(&format!("objcopy --add-section .gnu_debugdata={section} bin/search {output}")).ok();
    }
    assert_eq!(functions(&scratch, "packed"), functions(&scratch, "symbols"));
    let (found, reason, warnings) = functions(&scratch, "damaged");
    assert_eq!((found.len(), reason, warnings.len()), (0, Some(Unnamed::Damaged), 1));
}

#[test]
fn a_debug_file_is_sought_for_its_frames_only_where_the_binary_lacks_some() {
    let scratch = Scratch::new();
    for (flags, is_needed) in [("-fno-asynchronous-unwind-tables", true), ("", false)] {
        scratch.build("work", &format!("cc {flags}"));
        scratch.shell("objcopy --only-keep-debug work debug && strip work").ok();
        let server = Server::sending(scratch.read("debug"));
        let servers = stackreel::debuginfod::Debuginfod::new().cache_dir(scratch.path("cache"));
        let fetching = LocalResolver::default().debuginfod(servers.server(&server.url).unwrap());
        for resolver in [fetching, LocalResolver::with_symbol_paths([scratch.path("")])] {
            let module = Module::new(scratch.path("work").to_str().unwrap(), &[], ModuleStorage::AtPath);
            let answer = resolver.resolve(&Need::Tables(module), &mut Vec::new());
            let Answer::Tables(_, Some(tables)) = answer else { panic!() };
            assert_eq!(!tables.debug_frame.bytes.is_empty(), is_needed);
        }
        assert_eq!(server.paths().len(), usize::from(is_needed));
    }
}

#[test]
fn the_summary_and_the_stats_give_a_module_its_cost_its_build_id_and_a_remedy() {
    let scratch = with_search();
    let id = build_id(&scratch, "whole");
    let row = format!("100.0% 100.0%  /tmp/fixtures/search (build id {id}): stripped\n");
    unnamed(&mut replay(&scratch, "-o run.reel --stats-json stats.json"), &row).ends(0, "give --symbol-path");
    let listed = &scratch.json("stats.json")["unnamed"];
    assert_eq!((&listed[0]["build_id"], listed[0]["self"].as_f64()), (&id.into(), Some(1.0)));
    // A capture keeps the reason.
    scratch.stackreel("replay run.reel").ends(0, &row);
    scratch.stackreel("replay in").ends(0, "the file is missing or is another build");
}

#[test]
fn every_frame_without_a_name_has_a_reason() {
    for name in ["stripped.reel", "perf/dwarf.data", "expected/stripped.folded", "expected/stripped.pb.gz"] {
        let profile = replay_fixture(name);
        let code =
            profile.locations().iter().filter(|it| it.kind != stackreel::pipeline::FrameKind::Truncated);
        assert!(code.clone().any(|location| location.symbols.is_empty()), "{name}");
        code.for_each(|it| assert_eq!(it.symbols.is_empty(), it.unnamed.is_some(), "{name}: {it:?}"));
    }
}

#[test]
fn a_debug_file_that_is_truncated_while_mapped_costs_only_its_own_names() {
    let scratch = with_search();
    scratch.shell("mkdir store && strip -g -o symbols whole").ok();
    // A hole makes a section large enough to be mapped, at no cost.
    let mut debug = scratch.read("debug");
    let range = {
        use object::{Object, ObjectSection};
        object::File::parse(&*debug).unwrap().section_by_name(".debug_str").unwrap().file_range().unwrap()
    };
    let header = [range.0.to_le_bytes(), range.1.to_le_bytes()].concat();
    let size_at = debug.windows(16).rposition(|bytes| bytes == header).unwrap() + 8;
    debug[size_at..size_at + 8].copy_from_slice(&(256u64 << 20).to_le_bytes());
    scratch.write("store/debug", debug);
    scratch.shell("truncate -s 257M store/debug").ok();

    let module = Module::new("search", &[], ModuleStorage::Held(Arc::new(scratch.read("symbols"))));
    let resolver = LocalResolver::with_symbol_paths([scratch.path("store")]);
    let ask = || {
        let need = Need::Names(module.clone(), (0..0x4000).step_by(4).map(FileOffset).collect(), Vec::new());
        let mut warnings = Vec::new();
        let Answer::Names(_, found, _) = resolver.resolve(&need, &mut warnings) else { panic!() };
        let symbols = found.iter().flat_map(|(_, symbols)| symbols);
        (Vec::from_iter(symbols.map(|symbol| symbol.function.to_string())), warnings)
    };
    assert_eq!(ask(), (functions(&scratch, "whole").0, vec![]));
    scratch.write("store/debug", "");
    let (found, warnings) = ask();
    assert_eq!(found, functions(&scratch, "symbols").0);
    assert!(matches!(&warnings[..], [only] if only.contains("has changed")), "{warnings:?}");
}

/// A sound file that stops being readable after so many reads.
struct Failing(Vec<u8>, AtomicIsize);

impl Contents for Failing {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read(&self, range: std::ops::Range<u64>) -> std::io::Result<stackreel::pipeline::code::Bytes> {
        if self.1.fetch_sub(1, Relaxed) > 0 {
            self.0.read(range)
        } else {
            Err(rustix::io::Errno::MFILE.into())
        }
    }

    fn check(&self) -> std::io::Result<()> {
        self.read(0..0).map(drop)
    }
}

#[test]
fn a_failure_to_read_is_never_called_damage() {
    for reads in 0.. {
        let file = Arc::new(Failing(std::fs::read(fixture("perf/search")).unwrap(), reads.into()));
        let module = Module::new("search", &[], ModuleStorage::Held(file.clone()));
        let (need, mut warnings) = (Need::Names(module, vec![FileOffset(0x210)], Vec::new()), Vec::new());
        let Answer::Names(_, _, reason) = LocalResolver::default().resolve(&need, &mut warnings) else {
            panic!()
        };
        if file.1.load(Relaxed) >= 0 {
            return assert!(reads > 5 && warnings.is_empty());
        }
        assert_eq!(reason, Some(Unnamed::Unreadable), "after {reads} reads");
        assert!(warnings[0].contains("Too many open files"), "{warnings:?}");
    }
}
