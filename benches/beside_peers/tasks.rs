//! What a look of `--wall` costs as the number of parked goroutines grows. It needs root and Go.

use crate::bench::Bench;

pub fn goroutines(bench: &Bench) -> String {
    bench.run("go build -o requests $ROOT/tests/programs/requests.go");
    let [few, many] = [100, 100_000].map(|count| {
        let milliseconds = bench.number(&format!(
            r"./requests {count} 1000000000 >/dev/null & trap 'kill $!' EXIT
            sleep 3
            $STACKREEL record --wall --sample-rate 99 --pid $! -d 10s -o out.folded 2>&1 |
                sed -n 's/.* used \([0-9.]*\) s of CPU.*/\1e3/p'"
        ));
        milliseconds / 100.0
    });
    format!(
        "--wall at 99 Hz uses {few:.1}% of a core with 100 parked goroutines, and {many:.1}% with 100,000"
    )
}
