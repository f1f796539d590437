//! `replay --function NAME --asm`, on made-up samples in real binaries.

use std::sync::Arc;

use object::{Object, ObjectSection, ObjectSymbol};
use stackreel::LocalResolver;
use stackreel::pipeline::code::{Module, ModuleStorage};
use stackreel::pipeline::profile::Binary;
use stackreel::pipeline::{Answer, Event, FileOffset, Need, Resolver};

use super::made_up::*;
use crate::support::*;

const PROGRAM: &str = "\
volatile long result;
__attribute__((noinline)) void report(void) { result = 0; }
static inline long mix(long value) { return value * 12345; }
__attribute__((noinline)) void crunch(long value) {
    result = mix(value);
    report();
    result = 1;
}
int main(int count, char **words) { crunch(count); }
";

/// A folder with the program, and `run.reel` with a sample at each byte of `crunch`.
pub fn recorded(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("crunch.c", PROGRAM);
    scratch.shell(&format!("cc -O1 -g {flags} crunch.c -o crunch")).ok();
    let bytes = scratch.read("crunch");
    let elf = object::File::parse(&*bytes).unwrap();
    let (code, function) = (elf.section_by_name(".text").unwrap(), elf.symbol_by_name("crunch").unwrap());
    let start = function.address() - code.address() + code.file_range().unwrap().0;
    let id = elf.build_id().unwrap().unwrap_or_default();
    let module = Module::new(scratch.path("crunch").to_str().unwrap(), id, ModuleStorage::AtPath);
    let offsets = (start..start + function.size()).map(FileOffset).collect();
    let answer =
        LocalResolver::default().resolve(&Need::Names(module.clone(), offsets, Vec::new()), &mut Vec::new());
    let Answer::Names(_, names, _) = answer else { unreachable!() };
    let binary = Arc::new(Binary::new(&module.path, &hex::encode(id)));
    let samples = names.into_iter().map(|(offset, symbols)| {
        let mut location = own("", "");
        (location.binary, location.offset, location.symbols) = (Some(binary.clone()), offset.0, symbols);
        Event::Sample(samples(1, &[location]))
    });
    let mut events = recording("crunch", samples);
    let Event::Start(run) = &mut events[0] else { unreachable!() };
    let built = scratch.path("crunch").metadata().unwrap().modified().unwrap();
    run.wall_time = built.duration_since(std::time::UNIX_EPOCH).unwrap().as_nanos() as u64;
    scratch.write("run.reel", capture_of(&events));
    scratch
}

/// The total shares of the instructions that `text` lists.
fn shares(text: &str) -> Vec<f64> {
    let rows = text.lines().skip_while(|line| !line.starts_with("Instructions in"));
    rows.filter_map(|line| line.get(8..15)?.trim().strip_suffix('%')?.parse().ok()).collect()
}

#[test]
fn instructions_have_their_shares_between_their_lines() {
    for flags in ["-Wl,--build-id", "-Wl,--build-id -no-pie", "-Wl,--build-id=none"] {
        let text = recorded(flags).stackreel("replay run.reel --function crunch --asm").ok().stdout;
        let place = |part: &str| text.find(part).unwrap_or_else(|| panic!("no {part} in {text}"));
        let order =
            ["crunch.c:5  result = mix(value);", "; mix\n", "crunch.c:6  report();", " <report>", "  ret"];
        assert!(order.map(place).is_sorted(), "{text}");
        assert!((shares(&text).iter().sum::<f64>() - 100.0).abs() < 1.0, "{text}");
    }
}

#[test]
fn an_inlined_function_has_only_its_own_instructions() {
    let text = recorded("-Wl,--build-id").stackreel("replay run.reel --function mix --asm").ok().stdout;
    assert!(text.contains(", inlined into crunch\n") && text.contains("crunch.c:3  static inline"), "{text}");
    assert!(!shares(&text).is_empty() && !text.contains("<report>"), "{text}");
}

#[test]
fn another_build_is_refused_and_the_right_one_found_by_its_id() {
    let scratch = recorded("-Wl,--build-id");
    scratch.shell("mkdir kept && mv crunch kept/old && cc -O2 -Wl,--build-id crunch.c -o crunch").ok();
    let refused = scratch.stackreel("replay run.reel --function crunch --asm").ends(1, "another build id");
    assert!(!refused.stdout.contains("Instructions"));
    let found = scratch.stackreel("replay run.reel --function crunch --asm --symbol-path kept").ok();
    assert!(found.stdout.contains("<report>"));
}

#[test]
fn a_file_without_a_build_id_is_refused_once_it_has_been_written_again() {
    let scratch = recorded("-Wl,--build-id=none");
    scratch.shell("sleep 0.05; cc -O1 -g -Wl,--build-id=none crunch.c -o crunch").ok();
    scratch.stackreel("replay run.reel --function crunch --asm").ends(1, "written after it ran");
}

#[test]
fn what_has_no_instructions_says_why() {
    let scratch = Scratch::new();
    scratch.write("in", "main 1\n");
    scratch.stackreel("replay in --function main --asm").ends(1, "which file holds it");
    scratch.stackreel("replay in --function main --asm --by function").ends(2, "--by function");
    scratch.stackreel("replay in --asm").ends(2, "--function");
}

/// No cross compiler is needed: the instructions are given as words, and the machine is set afterwards.
#[test]
fn arm64_is_decoded_on_any_machine() {
    let scratch = Scratch::new();
    // `madd x0, x1, x2, x3`, `subs x0, x0, #1`, `b.ne` to the first, `ret`.
    let words = ".long 0x9b020c20, 0xf1000400, 0x54ffffc1, 0xd65f03c0";
    scratch.write(
        "spin.s",
        format!(".globl _start\n.type _start, %function\n_start: {words}\n.size _start, 16\n"),
    );
    scratch.shell("cc -nostdlib -static -Wl,--build-id=0xabcd spin.s -o spin").ok();
    let mut bytes = scratch.read("spin");
    bytes[18..20].copy_from_slice(&object::elf::EM_AARCH64.to_le_bytes());
    scratch.write("spin", &bytes);
    let elf = object::File::parse(&*bytes).unwrap();
    let mut location = own("_start", "");
    location.binary = Some(Binary::new(scratch.path("spin").to_str().unwrap(), "abcd").into());
    location.offset = elf.section_by_name(".text").unwrap().file_range().unwrap().0 + 4;
    let text = with_capture([samples(1, &[location])])
        .stackreel("replay run.reel --function _start --asm")
        .ok()
        .stdout;
    let counting = format!("100.0% 100.0% {:x} subs x0, x0, #0x1", elf.entry() + 4);
    assert_lines(&text, &["madd x0, x1, x2, x3", &counting, &format!("b.ne {:#x}", elf.entry()), "ret"]);
}

#[test]
fn the_labels_at_the_entry_point_need_no_size() {
    let scratch = Scratch::new();
    let sized = ".type next, %function\nnext: .zero 8\n.size next, 8\nstray: .zero 8";
    scratch.write("start.s", format!(".globl _start\n_start: .zero 8\nrun_main: .zero 8\n{sized}\n"));
    scratch.shell("cc -nostdlib -static start.s -o start").ok();
    let bytes = scratch.read("start");
    let code =
        object::File::parse(&*bytes).unwrap().section_by_name(".text").unwrap().file_range().unwrap().0;
    let module = Module::new(scratch.path("start").to_str().unwrap(), &[], ModuleStorage::AtPath);
    let need = Need::Names(module, [4, 12, 20, 28].map(|it| FileOffset(code + it)).into(), Vec::new());
    let Answer::Names(_, names, _) = LocalResolver::default().resolve(&need, &mut Vec::new()) else {
        unreachable!()
    };
    let names: Vec<_> = names.iter().map(|(_, symbols)| &*symbols[0].function).collect();
    assert_eq!(names, ["_start", "run_main", "next"]);
}
