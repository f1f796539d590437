//! The page, the SVG and `diff` on many distinct stacks. The page's parts need Chromium and `npm ci`, and
//! `large_diff` needs GNU time.

use std::collections::BTreeSet;
use std::io::{BufWriter, Write};
use std::time::Instant;

use crate::bench::Bench;

const STACKS: usize = 100_000;
const MANY_STACKS: usize = 2_000_000;
const FUNCTIONS: u16 = 5000;

/// Writes `count` folded stacks of 10 to 40 frames to `file`. As in a program, each function has a few callees,
/// and favours some. If they are `scattered`, any calls any, so the stacks share next to nothing.
#[expect(clippy::disallowed_types, reason = "a benchmark is at the edge")]
fn write_stacks(bench: &Bench, file: &str, count: usize, scattered: bool, mut seed: u64) {
    let mut random = |below: u16| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((seed >> 33) % u64::from(below)) as u16
    };
    let mut all = BTreeSet::new();
    while all.len() < count {
        let mut stack = vec![0];
        for _ in 0..9 + random(31) {
            let callee = random(4u16.pow(6)).trailing_zeros().min(10) as u16 / 2;
            let usual = (stack[stack.len() - 1] * 7 + callee + 1) % FUNCTIONS;
            stack.push(if scattered { random(FUNCTIONS) } else { usual });
        }
        all.insert(stack);
    }
    let names: Vec<_> =
        (0..FUNCTIONS).map(|it| format!("space{}::Type{}::method_{it}", it % 40, it % 300)).collect();
    let mut output = BufWriter::new(std::fs::File::create(bench.folder().join(file)).unwrap());
    for stack in all {
        let frames: Vec<_> = stack.iter().map(|it| names[usize::from(*it)].as_str()).collect();
        writeln!(output, "{} {}", frames.join(";"), 1 + random(100)).unwrap();
    }
    output.flush().unwrap();
}

/// Calls `measure` with each shape of stacks in `in.folded`.
fn of_both_shapes(bench: &Bench, measure: impl Fn() -> String) -> String {
    let [usual, scattered] = [false, true].map(|scattered| {
        write_stacks(bench, "in.folded", STACKS, scattered, 1);
        measure()
    });
    format!("{usual}; if scattered, {scattered}")
}

fn page_figures(bench: &Bench) -> String {
    let seconds = bench.seconds(3, "$STACKREEL replay in.folded -o out.html");
    let in_browser = bench.run("node $ROOT/benches/beside_peers/page_in_browser.js out.html");
    let (draw, zoom) = in_browser.trim().split_once(' ').unwrap();
    let size = bench.megabytes("out.html");
    format!("{size:.1} MB in {seconds:.2} s, drawn in {draw} ms, zoomed in {zoom} ms")
}

pub fn page(bench: &Bench) -> String {
    of_both_shapes(bench, || page_figures(bench))
}

pub fn large_page(bench: &Bench) -> String {
    write_stacks(bench, "in.folded", MANY_STACKS, false, 1);
    let (peer, read) = (inferno_seconds(bench), bench.seconds(3, "wc -l in.folded"));
    format!("{}; inferno's SVG {peer:.1} s, wc -l {read:.2} s", page_figures(bench))
}

/// The two sides are drawn from one program with different seeds, as two runs would be.
pub fn large_diff(bench: &Bench) -> String {
    for (side, seed) in [("base", 1), ("new", 2)] {
        write_stacks(bench, &format!("{side}.folded"), MANY_STACKS, false, seed);
        bench.run(&format!("$STACKREEL replay {side}.folded -o {side}.pb.gz -o {side}.reel"));
    }
    let figures = ["folded", "pb.gz", "reel"].map(|ending| {
        bench.run(&format!("env time -o used -f '%e %M' $STACKREEL diff base.{ending} new.{ending}"));
        let [seconds, kibibytes] = [1, 2].map(|field| bench.number(&format!("cut -d ' ' -f {field} used")));
        format!("{ending} {seconds:.1} s and {:.0} MiB", kibibytes / 1024.0)
    });
    let read = bench.seconds(3, "wc -l base.folded & wc -l new.folded; wait");
    let unpack = bench.seconds(3, "gzip -t base.pb.gz & gzip -t new.pb.gz; wait");
    let ([base, new], began) =
        (["base.folded", "new.folded"].map(|it| bench.folder().join(it)), Instant::now());
    inferno::differential::from_files(Default::default(), base, new, std::io::sink()).unwrap();
    let peer = began.elapsed().as_secs_f64();
    bench.run("rm base.* new.*");
    format!("{}; inferno {peer:.1} s, wc -l {read:.2} s, gzip -t {unpack:.2} s", figures.join(", "))
}

/// The time of inferno's flame graph of `in.folded`. It runs in this process, which spares it the start of one.
fn inferno_seconds(bench: &Bench) -> f64 {
    let (path, began) = (bench.folder().join("in.folded"), Instant::now());
    inferno::flamegraph::from_files(&mut Default::default(), &[path], Vec::new()).unwrap();
    began.elapsed().as_secs_f64()
}

/// Neither picture goes to a disk.
pub fn flame_graph(bench: &Bench) -> String {
    of_both_shapes(bench, || {
        let ours = bench.seconds(5, "$STACKREEL replay in.folded -o /dev/null --format svg");
        let peer = (0..5).map(|_| inferno_seconds(bench)).fold(f64::INFINITY, f64::min);
        format!("{ours:.2} s, inferno {peer:.2} s")
    })
}
