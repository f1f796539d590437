//! The lines on which functions start, without which Go's `-pgo` refuses a profile.

use stackreel::sinks::Format;

use super::*;

/// `mix` is too large to be inlined, unless a profile shows that its call is hot.
const PACKAGE: &str = "package work

func step(x int) int { return (x*31 + 7) % 1000003 }

func mix(x int) int {
	return step(step(step(step(step(step(step(step(step(step(step(step(x))))))))))))
}

//go:noinline
func Run(x int) int {
	for i := 0; i < 3000000; i++ {
		x = mix(x)
	}
	return x
}
";

fn start_lines(pprof: &[u8], function: &str) -> Vec<u32> {
    let profile = profile_of(from_bytes(pprof).unwrap());
    let symbols =
        profile.locations().iter().flat_map(|it| &it.symbols).filter(|it| &*it.function == function);
    Vec::from_iter(BTreeSet::from_iter(symbols.map(|it| it.start_line)))
}

#[test]
fn dwarf_gives_them_for_inlined_functions_too() {
    if has_program("g++") {
        let scratch = Scratch::new();
        scratch.shell(&format!("g++ -g -O0 -DINLINE {} -o program", program_source("scopes.cc"))).ok();
        let pprof = render(&profile_at_every_byte(&scratch, &["program"]), Format::Pprof);
        let source = std::fs::read_to_string(program_source("scopes.cc")).unwrap();
        for (function, text) in [("main", "int main("), ("shop::tax(int)::Local::run()", "void run()")] {
            let line = 1 + source.lines().position(|line| line.contains(text)).unwrap();
            assert_eq!(start_lines(&pprof, function), [line as u32]);
        }
    }
}

#[test]
#[ignore = "slow: builds Go programs"]
fn go_optimises_by_a_recorded_profile_and_by_a_merged_one() {
    if !can_sample() || !has_program("go1.26") {
        return;
    }
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("work")).unwrap();
    scratch.write("go.mod", "module app\ngo 1.26\n");
    scratch.write("work/work.go", PACKAGE);
    scratch.write("main.go", r#"package main; import "app/work"; func main() { println(work.Run(1)) }"#);
    let build = |flags: &str| Ran::of(&mut scratch.command("go1.26", &format!("build {flags}"))).ok().stderr;
    build("-buildvcs=false -o app");
    scratch.stackreel("record -o run.reel -o recorded.pb.gz -- ./app").ok();
    scratch.stackreel("replay run.reel recorded.pb.gz -o merged.pb.gz").ok();

    // Only the package is built, since a program's runtime would be compiled again for each profile.
    let inlines = |pgo| build(&format!("-pgo {pgo} -gcflags=-m ./work")).contains("inlining call to mix");
    assert!(!inlines("off"));
    for file in ["recorded.pb.gz", "merged.pb.gz"] {
        let lines =
            ["step", "mix", "Run"].map(|it| start_lines(&scratch.read(file), &format!("app/work.{it}")));
        assert_eq!(lines, [[3], [5], [10]], "{file}");
        assert!(inlines(file), "{file}");
    }
}
