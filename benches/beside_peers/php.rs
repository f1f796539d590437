//! How true and how costly a profile of PHP is, beside that of Excimer. It needs root, and Debian's `composer` and
//! `php-excimer`.

use std::collections::{BTreeMap, BTreeSet};

use crate::bench::Bench;

const SCRIPT: &str = "$ROOT/benches/beside_peers/composer.php";
const RUNS: usize = 7;

/// For each of Composer's methods, the percentage of the time in any of them during which it is on the stack. Excimer
/// takes a sample at the next call or jump, which can move it to a callee, so the time of the innermost says less.
fn total_shares(folded: &str) -> BTreeMap<&str, f64> {
    let (mut sums, mut whole) = (BTreeMap::new(), 0.0);
    for (stack, weight) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        let functions = stack.split(';').map(|frame| frame.split_once(" (").map_or(frame, |(name, _)| name));
        let methods =
            BTreeSet::from_iter(functions.filter(|it| it.starts_with("Composer\\") && !it.contains('{')));
        let weight: f64 = weight.parse().unwrap();
        whole += if methods.is_empty() { 0.0 } else { weight };
        methods.into_iter().for_each(|method| *sums.entry(method).or_insert(0.0) += weight);
    }
    sums.into_iter().map(|(method, sum)| (method, 100.0 * sum / whole)).collect()
}

/// Both profilers record the same run.
pub fn composer(bench: &Bench) -> String {
    bench.run(&format!("php {SCRIPT} >composer.json"));
    bench.run(&format!(
        "COMPOSER_HOME=home COMPOSER_ALLOW_SUPERUSER=1 $STACKREEL record --stats-json stats.json -o ours.folded -- \
         php -dauto_prepend_file={SCRIPT} /usr/bin/composer update --dry-run --no-audit --quiet"
    ));
    let folded = ["ours", "excimer"].map(|name| bench.run(&format!("cat {name}.folded")));
    let [ours, theirs] = folded.each_ref().map(|it| total_shares(it));
    let mut rows =
        Vec::from_iter(theirs.iter().map(|(name, share)| (name, *share, *ours.get(name).unwrap_or(&0.0))));
    rows.sort_by(|a, b| (b.1 - b.2).abs().total_cmp(&(a.1 - a.2).abs()));
    let worst =
        rows.iter().take(10).map(|(name, theirs, ours)| format!("\n  {theirs:6.1}%  {ours:8.1}%  {name}"));
    let (samples, cut) = (bench.stats("samples"), bench.stats("truncated"));
    format!(
        "{:.2}% of {samples} stacks whole; of {} methods, these differ most\n  Excimer  stackreel{}",
        100.0 - 100.0 * cut / samples,
        rows.len(),
        String::from_iter(worst)
    )
}

pub fn overhead(bench: &Bench) -> String {
    bench.slowdown(RUNS, "php -n $ROOT/tests/programs/scenes.php timed")
}
