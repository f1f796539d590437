//! C# with no variable set for the profiler's sake, on the SDK that `tests/dotnet.sh` installs.
//!
//! When a method is compiled again is up to the runtime, so these ask which stacks there are, and not their times.

use std::path::Path;
use std::sync::OnceLock;

use crate::support::*;

with_each_source!(
    #[ignore = "slow: needs .NET"]
    every_mode_sees_a_running_program
);

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SDK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/dotnets/10/lib/dotnet");
const RECORD: &str = "--sample-rate 499";

fn compile(scratch: &Scratch, options: &str) {
    scratch.shell(&format!("{ROOT}/tests/dotnet.sh 10 {} {options}", program_source("Scenes.cs"))).ok();
}

/// A folder with `Scenes.dll` and its PDB.
fn with_scenes() -> Option<Scratch> {
    static FILES: OnceLock<Vec<(String, Vec<u8>)>> = OnceLock::new();
    let scratch = requires("the SDK of tests/dotnet.sh", Path::new(SDK).exists()).then(Scratch::new)?;
    let files = FILES.get_or_init(|| {
        compile(&scratch, "");
        scratch.files().into_iter().map(|name| (name.clone(), scratch.read(&name))).collect()
    });
    files.iter().for_each(|(name, bytes)| scratch.write(name, bytes));
    Some(scratch)
}

/// Records the scene `calls`. `before` are options, `--`, and perhaps a command that starts the runtime.
fn record(scratch: &Scratch, before: &str) -> Stacks {
    scratch.record(&format!("{RECORD} {before} {SDK}/dotnet Scenes.dll calls"))
}

/// The stacks with `Scenes`' methods by their bare names, and no frame's file.
fn methods(stacks: &Stacks) -> Stacks {
    let method = |frame: &String| frame.replace("Shop.Scenes.", "");
    Stacks(
        stacks.bare().0.iter().map(|(frames, value)| (frames.iter().map(method).collect(), *value)).collect(),
    )
}

/// `Scenes.cs:LINE`, for the line that ends in `comment`.
fn place(comment: &str) -> String {
    format!("(Scenes.cs:{})", line_ending_in("Scenes.cs", comment))
}

/// Asserts that some whole stack has each of `paths`, with no other frame in between.
#[track_caller]
fn assert_adjacent(stacks: &Stacks, paths: &[&str]) {
    for path in paths {
        let found =
            stacks.whole().matching(|frames| format!("{};", frames.join(";")).contains(&format!(";{path};")));
        assert!(found.total() > 0, "nothing whole has {path}: {stacks}");
    }
}

#[track_caller]
fn assert_lines(stacks: &Stacks) {
    let [looping, relaying] = ["the loop's line", "the relay's line"].map(place);
    let paths = [
        format!("Shop.Scenes.Burn {looping};Shop.Scenes.Relay {relaying}"),
        format!("Shop.Scenes.Caught {}", place("the handler's line")),
        format!("Shop.Till.PayAsync {}", place("the line after the await")),
        format!("Shop.Scenes.Calls {}", place("a method with a loop has patchpoints")),
    ];
    assert_adjacent(stacks, &paths.each_ref().map(|it| &**it));
}

#[track_caller]
fn assert_frames(stacks: &Stacks) {
    let stacks = methods(stacks);
    assert_adjacent(
        &stacks,
        &[
            "Main;Calls;Dive",
            "CalledBack;Burn",
            "Calls;Caught",
            "Calls;Finally;Burn",
            "Calls;Closures;Closures.<lambda>;Closures.Local;Burn",
            "Calls;Items;Burn",
            "Calls;Shop.Shelf<TItem>.Row<TKey>.Find;Burn",
            "Calls;Emitted;Burn",
            "Calls;Plugin;Burn",
            "Shop.Till.PayAsync;Burn",
        ],
    );
    stacks.assert_paths(&[
        "Calls;Native;CalledBack",
        "Calls;Caught;Caught;Burn",
        "Calls;System.Collections.Generic.GenericArraySortHelper<T>.Sort;Shop.Price.CompareTo",
        "Calls;System.Collections.Generic.ArraySortHelper<T>.Sort;Calls.<lambda>",
    ]);
    let count = |frames: &[String], name: &str| frames.iter().filter(|it| *it == name).count();
    let (stirring, deep) = (stacks.under("Stir"), stacks.under("Dive;Burn"));
    let is_called_once = |it: &[String]| it.join(";").contains(";Burn;Relay;Stir") && count(it, "Burn") == 1;
    stirring.assert_mostly(&stirring.whole().matching(is_called_once));
    deep.assert_mostly(&deep.whole().matching(|frames| count(frames, "Dive") == 300));
}

/// What a profile of the scene `calls` has, in any version.
#[track_caller]
pub fn assert_calls(stacks: &Stacks) {
    assert_frames(stacks);
    assert_lines(stacks);
}

#[test]
#[ignore = "slow: needs .NET"]
fn a_program_in_a_container_has_all_kinds_of_frames_and_replays_without_its_files() {
    let Some(scratch) = with_scenes().filter(|_| can_use_ebpf() && can_unshare()) else { return };
    scratch.write("inside.sh", "mount -t tmpfs none /mnt && mv Scenes.* /mnt && cd /mnt && exec \"$@\"");
    assert_calls(&record(&scratch, "-o run.reel -- unshare --pid --fork --mount-proc sh inside.sh"));
    scratch.shell("$0 replay run.reel -o again.folded && cmp out.folded again.folded").ok();
}

fn every_mode_sees_a_running_program(source: &str) {
    let Some(scratch) = with_scenes() else { return };
    let server = scratch.serve(&format!("{SDK}/dotnet"), "Scenes.dll serve");
    let target = format!("{source} --pid {}", server.pid());
    let assert_view =
        |view: &str, path: &str| methods(&scratch.stacks(&format!("{view}.folded"))).assert_paths(&[path]);
    let sleeper = "dozer;Doze;System.Threading.Thread.Sleep";
    scratch.stackreel(&format!("record --profile --wall --offcpu {target} -d 1.5 -o {{view}}.folded")).ok();
    assert_view("on-cpu", "Main;Serve;Burn");
    assert_view("wall", sleeper);
    assert_view("off-cpu", sleeper);
    scratch.stackreel(&format!("dump {target} -o threads.folded")).ok();
    assert_view("threads", sleeper);
    if source.ends_with("ebpf") {
        scratch.stackreel(&format!("record --locks --io {target} -d 1.5 -o {{view}}.folded")).ok();
        assert_view("mutex", "queuer;Queue");
        assert_view("io", "Main;Serve;SystemNative_PWrite");
        let heap = scratch.record(&format!("--memory -d 0.5 {target}")).under("[dotnet heap]").total();
        assert!((48 << 20..256 << 20).contains(&heap), "{heap} bytes");
    }
}

#[test]
#[ignore = "slow: needs .NET"]
fn the_pdb_of_another_build_gives_no_lines() {
    let Some(scratch) = with_scenes().filter(|_| can_sample()) else { return };
    // Its id is the first of its streams.
    let mut pdb = scratch.read("Scenes.pdb");
    let stream = u32::from_le_bytes(pdb[32..36].try_into().unwrap());
    pdb[stream as usize] ^= 1;
    scratch.write("Scenes.pdb", pdb);
    let stacks = record(&scratch, "--");
    assert_frames(&stacks);
    assert!(!stacks.to_string().contains("Scenes.cs"), "{stacks}");
}

#[test]
#[ignore = "slow: needs .NET"]
fn optimised_code_with_an_embedded_pdb_is_read_without_root() {
    let Some(scratch) = with_scenes().filter(|_| can_sample_as_nobody()) else { return };
    compile(&scratch, "-debug:embedded");
    // The project's folder may be closed to other users.
    let copy = format!("cp -r {SDK}/dotnet {SDK}/host . && cp -r {SDK}/shared/*.NETCore.App shared");
    scratch.shell(&format!("rm Scenes.pdb && mkdir shared && {copy}")).ok();
    let command = "env DOTNET_TieredCompilation=0 ./dotnet Scenes.dll calls";
    scratch.as_nobody(&format!("record {RECORD} -o out.folded -- {command}")).ok();
    assert_calls(&scratch.stacks("out.folded"));
}
