//! The page and the SVG of 100,000 distinct stacks. The page's part needs Chromium and `npm ci`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Instant;

use crate::bench::Bench;

const STACKS: usize = 100_000;
const FUNCTIONS: u64 = 5000;

/// Writes folded stacks of 10 to 40 frames, and returns their path. As in a program, each function has a few
/// callees, and favours some. If they are `scattered`, any calls any, so the stacks share next to nothing.
fn stacks(bench: &Bench, scattered: bool) -> PathBuf {
    let mut state = 1u64;
    let mut random = |below: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % below
    };
    let mut all = BTreeSet::new();
    while all.len() < STACKS {
        let mut stack = vec![0];
        for _ in 0..9 + random(31) {
            let callee = u64::from(random(4u64.pow(6)).trailing_zeros().min(10) / 2);
            let usual = (stack[stack.len() - 1] * 7 + callee + 1) % FUNCTIONS;
            stack.push(if scattered { random(FUNCTIONS) } else { usual });
        }
        all.insert(stack);
    }
    let name = |it: &u64| format!("space{}::Type{}::method_{it}", it % 40, it % 300);
    let line = |stack: &Vec<u64>| {
        format!("{} {}\n", stack.iter().map(name).collect::<Vec<_>>().join(";"), 1 + random(100))
    };
    let path = PathBuf::from(bench.run("pwd").trim_end()).join("in.folded");
    std::fs::write(&path, all.iter().map(line).collect::<String>()).unwrap();
    path
}

fn of_both_shapes(bench: &Bench, measure: impl Fn(PathBuf) -> String) -> String {
    format!("{}; if scattered, {}", measure(stacks(bench, false)), measure(stacks(bench, true)))
}

pub fn page(bench: &Bench) -> String {
    of_both_shapes(bench, |_| {
        let seconds = bench.seconds(3, "$STACKREEL replay in.folded -o out.html");
        let in_browser = bench.run("node $ROOT/benches/beside_peers/page_in_browser.js out.html");
        let (draw, zoom) = in_browser.trim().split_once(' ').unwrap();
        let size = bench.megabytes("out.html");
        format!("{size:.1} MB in {seconds:.2} s, drawn in {draw} ms, zoomed in {zoom} ms")
    })
}

/// inferno runs in this process, which spares it the start of one. Neither picture goes to a disk.
pub fn flame_graph(bench: &Bench) -> String {
    of_both_shapes(bench, |path| {
        let ours = bench.seconds(5, "$STACKREEL replay in.folded -o /dev/null --format svg");
        let once = |_| {
            let (began, mut picture) = (Instant::now(), Vec::new());
            inferno::flamegraph::from_files(
                &mut Default::default(),
                std::slice::from_ref(&path),
                &mut picture,
            )
            .unwrap();
            began.elapsed().as_secs_f64()
        };
        format!("{ours:.2} s, inferno {:.2} s", (0..5).map(once).fold(f64::INFINITY, f64::min))
    })
}
