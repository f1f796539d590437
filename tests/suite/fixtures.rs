//! Replays the committed captures, whose programs' stacks are known from their source.

use std::collections::BTreeSet;
use std::io::Write;

use stackreel::Profiler;
use stackreel::pipeline::{Selection, UnwindMethod};
use stackreel::sinks::{Capture, Format};
use stackreel::sources::Replay;

use crate::support::*;

#[test]
fn every_capture_replays_to_its_committed_outputs() {
    for name in ["arm64", "demo", "shapes", "stripped"] {
        let profile = replay_fixture(&format!("{name}.reel"));
        let expected = |ending: &str| std::fs::read(fixture(&format!("expected/{name}.{ending}"))).unwrap();
        assert_eq!(text(&profile, Format::Folded).as_bytes(), expected("folded"), "{name}");
        assert_eq!(text(&profile, Format::Top).as_bytes(), expected("txt"), "{name}");
        assert_eq!(unzip(&render(&profile, Format::Pprof)), unzip(&expected("pb.gz")), "{name}");
        assert_eq!((profile.quality().truncated, profile.warnings().count()), (0, 0), "{name}");
    }
}

#[test]
fn a_capture_of_javascript_replays_without_node() {
    let profile = replay_fixture("node/scenes.reel");
    let folded = text(&profile, Format::Folded);
    assert_eq!(folded.as_bytes(), std::fs::read(fixture("node/scenes.folded")).unwrap());
    let is_inlined = |it: &&stackreel::pipeline::Location| {
        it.symbols.iter().map(|it| &*it.function).take(2).eq(["relay", "batch"])
    };
    let found = profile.locations().iter().find(is_inlined).unwrap();
    assert_eq!(found.kind.language().map(|it| it.frame_type()), Some("v8js"));
    assert_eq!(found.symbols[0].file.as_deref(), Some("/mnt/scenes.js"));
    assert!(folded.contains(";[regexp] "), "{folded}");

    let again = profile_of(from_bytes(folded.as_bytes()).unwrap());
    assert!(again.locations().iter().any(|it| it.kind == found.kind && it.symbols[0].line > 0));
}

#[test]
fn captures_of_each_version_of_php_replay_without_it() {
    for version in ["7.4", "8.0", "8.1", "8.4-zts", "8.5"] {
        let profile = replay_fixture(&format!("php/{version}.reel"));
        let folded = text(&profile, Format::Folded);
        assert_eq!(folded.as_bytes(), std::fs::read(fixture(&format!("php/{version}.folded"))).unwrap());
        let stacks = Stacks::parse(&folded).bare();
        stacks.assert_mostly(&stacks.whole());
        for path in
            [r"Shop\Cart::total;usort;Shop\burn", r"Shop\outer;Shop\middle;Shop\inner", "preg_match_all"]
        {
            assert!(
                stacks.whole().under(&format!("_start;{{main}};{path}")).total() > 0,
                "{version}: {path}"
            );
        }
        let again = profile_of(from_bytes(folded.as_bytes()).unwrap());
        assert!(
            again.locations().iter().any(|it| it.kind.language().is_some_and(|it| it.frame_type() == "php"))
        );
    }
}

#[test]
fn a_capture_of_java_replays_without_a_jvm() {
    let profile = replay_fixture("java/scenes.reel");
    let folded = text(&profile, Format::Folded);
    assert_eq!(folded.as_bytes(), std::fs::read(fixture("java/scenes.folded")).unwrap());
    let inlined = ["shop.Scenes.stir", "shop.Scenes.relay", "shop.Scenes.batch"];
    let mut locations = profile.locations().iter();
    let found = locations.find(|it| it.symbols.iter().map(|it| &*it.function).take(3).eq(inlined)).unwrap();
    assert_eq!(found.kind.language().map(|it| it.frame_type()), Some("jvm"));
    assert_eq!(found.symbols[1].file.as_deref(), Some("shop/Scenes.java"));
    assert!(folded.contains("\nmain;") && !folded.contains("call_stub"), "{folded}");

    // Folded text has lost which frames were inlined, but not which are Java's.
    let again = Profiler::builder(from_bytes(folded.as_bytes()).unwrap()).run().unwrap();
    let is_java = |it: &stackreel::pipeline::Location| it.kind == found.kind && it.symbols[0].line > 0;
    assert!(again.locations().iter().any(is_java));
}

#[test]
fn the_captures_of_each_version_of_ruby_replay_without_it() {
    for version in ["3.2", "3.3", "3.4", "4.0"] {
        let profile = replay_fixture(&format!("ruby/{version}.reel"));
        let folded = text(&profile, Format::Folded);
        assert_eq!(folded.as_bytes(), std::fs::read(fixture(&format!("ruby/{version}.folded"))).unwrap());
        assert_ruby_calls(&Stacks::parse(&folded));

        let is_ruby = |it: &stackreel::pipeline::Location| {
            it.kind.language().is_some_and(|it| it.frame_type() == "ruby") && it.symbols[0].line > 0
        };
        assert!(profile_of(from_bytes(folded.as_bytes()).unwrap()).locations().iter().any(is_ruby));
    }
}

#[test]
fn captures_of_dotnet_replay_without_a_runtime() {
    for version in [8, 9] {
        let profile = replay_fixture(&format!("dotnet/scenes-{version}.reel"));
        let folded = text(&profile, Format::Folded);
        assert_eq!(
            folded.as_bytes(),
            std::fs::read(fixture(&format!("dotnet/scenes-{version}.folded"))).unwrap()
        );
        crate::live::dotnet::assert_calls(&Stacks::parse(&folded));

        // Folded text says by their files which frames are .NET's.
        let again = profile_of(from_bytes(folded.as_bytes()).unwrap());
        let mut languages = again.locations().iter().filter_map(|it| it.kind.language());
        assert!(languages.any(|it| it.frame_type() == "dotnet"));
    }
}

#[test]
fn each_hard_shape_has_exactly_its_true_stack() {
    let folded = text(&replay_fixture("shapes.reel"), Format::Folded);
    for stack in [
        &format!("{}leaf;churn", "nest;".repeat(27)),
        "untouched_pages;leaf;churn",
        "realigned;leaf;churn",
        "without_tables;leaf;churn",
        "frame_in_rax;spares_rax",
        "wrong_tables",
        "interrupted;return_from_signal;handler;leaf;churn",
    ] {
        assert!(folded.contains(&format!("shapes;_start;main;{stack} ")), "no {stack} in {folded}");
    }
    assert!(folded.contains("<b>:& [1m  7;_start;main;forked;leaf;churn "), "{folded}");
}

#[test]
fn each_hard_shape_on_arm_has_exactly_its_true_stack() {
    let folded = text(&replay_fixture("arm64.reel"), Format::Folded);
    for stack in [
        &format!("{}leaf", "nest;".repeat(9)),
        "of_any_size;leaf",
        "without_tables;leaf",
        "leaf_without_tables",
        "with_a_record;only_a_record;leaf",
        "interrupted;system_call;return_from_signal;handler;leaf",
    ] {
        assert!(folded.contains(&format!("arm64;_start;main;{stack} ")), "no {stack} in {folded}");
    }
}

#[test]
fn inlined_functions_have_their_own_frames_and_lines() {
    let profile = replay_fixture("demo.reel");
    let source = std::fs::read_to_string(fixture("programs/demo.c")).unwrap();
    let call = source.lines().position(|line| line.contains("words[at] = mix(")).unwrap() + 1;
    let is_it = |location: &&stackreel::pipeline::Location| {
        location.symbols.iter().map(|symbol| &*symbol.function).eq(["mix", "split_words"])
    };
    let outer = &profile.locations().iter().find(is_it).unwrap().symbols[1];
    assert_eq!((outer.file.as_deref(), outer.line), (Some("/tmp/fixtures/demo.c"), call as u32));
}

#[test]
fn a_stripped_program_has_whole_stacks_and_no_guessed_names() {
    let profile = replay_fixture("stripped.reel");
    assert_eq!((profile.quality().whole_share(), profile.quality().named_frames), (Some(1.0), 0));
    let stacks = Stacks::of(&profile);
    assert!(stacks.0.iter().all(|(frames, _)| frames[1..].iter().all(|it| it.starts_with("stripped+0x"))));
    assert!(stacks.0.iter().any(|(frames, _)| frames.len() > 15), "the recursion of `sort` is missing");
}

#[test]
fn frame_pointers_that_the_program_does_not_keep_give_marked_stacks() {
    let source = Replay::new().file(fixture("demo.reel")).unwrap();
    let profile = Profiler::builder(source).unwind(UnwindMethod::FramePointers).run().unwrap();
    let stacks = Stacks::of(&profile);
    assert_eq!(stacks.total(), Stacks::of(&replay_fixture("demo.reel")).total());
    stacks.assert_mostly(&stacks.under("[truncated]"));
}

#[test]
fn a_capture_of_a_replay_replays_alike() {
    for capture in [Capture::new, Capture::raw] {
        let (source, copy) = (Replay::new().file(fixture("shapes.reel")).unwrap(), Buffer::default());
        let first = Profiler::builder(source).sink(capture(copy.clone())).run().unwrap();
        assert_eq!(profile_of(from_bytes(&copy.bytes()).unwrap()), first);
    }
}

#[test]
fn captures_merge_whether_listed_or_joined() {
    let (demo, shapes) = (fixture("demo.reel"), fixture("shapes.reel"));
    let merged = replay_fixture("demo.reel").merge(&replay_fixture("shapes.reel")).unwrap();
    assert_eq!(profile_of(Replay::new().file(&demo).unwrap().file(&shapes).unwrap()), merged);
    let joined = [std::fs::read(shapes).unwrap(), std::fs::read(demo).unwrap()].concat();
    assert_eq!(profile_of(from_bytes(&joined).unwrap()), merged);
}

/// Each folder of `fixtures/released` has captures of one version of the format, with what their writer read in them.
#[test]
fn the_captures_of_every_release_open_whole() {
    let entries = |folder| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries(fixture("released")).flat_map(entries);
    let captures: Vec<_> = files.filter(|path| path.extension().unwrap() == "reel").collect();
    // The version is at byte 12. Each one, up to that which is written now, must have captures.
    let versions: BTreeSet<_> = captures.iter().map(|path| std::fs::read(path).unwrap()[12]).collect();
    assert!(versions.into_iter().eq(1..=capture_of(&recording("t", []))[12]));
    for capture in captures {
        let profile = profile_of(Replay::new().file(&capture).unwrap());
        let mut found = Vec::new();
        for table in profile.tables() {
            Format::Folded.sink(&mut found, Selection::of_view(&table.view.name)).profile(&profile).unwrap();
        }
        if let Some(scheduling) = profile.scheduling() {
            let total = scheduling.total();
            writeln!(found, "{} slices, {} ns", total.on_cpu.count(), total.on_cpu.sum()).unwrap();
        }
        let expected = std::fs::read_to_string(capture.with_extension("txt")).unwrap();
        assert_eq!(String::from_utf8(found).unwrap(), expected, "{}", capture.display());
    }
}
