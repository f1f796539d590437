//! Rows as Parquet, which DuckDB reads back.

use crate::support::*;

#[test]
#[cfg(not(feature = "parquet"))]
fn a_build_without_parquet_says_how_to_get_it_before_it_runs_anything() {
    let scratch = Scratch::new();
    for words in ["-parquet rows", "-o rows.parquet"] {
        scratch.stackreel(&format!("io {words} -- touch ran")).ends(2, "--features parquet");
    }
    assert!(scratch.files().is_empty());
}

#[cfg(feature = "parquet")]
mod written {
    use stackreel::Profiler;
    use stackreel::sinks::CallParquet;

    use super::super::recorded::{call, calls, sample};
    use super::super::traced::Traced;
    use super::*;

    const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/pythons/3.12/bin/python3");

    fn has_duckdb() -> bool {
        requires(
            "DuckDB, from tests/pythons.sh",
            try_script(&format!("'{PYTHON}' -c 'import duckdb'")).is_ok(),
        )
    }

    /// The rows of each query, as Python prints them.
    fn query(scratch: &Scratch, queries: &[&str]) -> Vec<String> {
        let script = "import duckdb, sys\nfor it in sys.argv[1:]: print(duckdb.sql(it).fetchall())";
        Ran::of(scratch.command(PYTHON, "-c").arg(script).args(queries))
            .ok()
            .stdout
            .lines()
            .map(Into::into)
            .collect()
    }

    #[test]
    #[ignore = "slow: needs DuckDB"]
    fn the_file_has_the_rows_of_the_run_and_a_replay_gives_the_same_bytes() {
        let Some(traced) = Traced::new().filter(|_| has_duckdb()) else { return };
        let ran = traced.io("-trace-families all -parquet rows -o rows.jsonl -o run.reel -- ./files basics");
        traced.io("-ior run.reel -o again.parquet");
        assert!(ran.stdout.is_empty() && traced.read("rows") == traced.read("again.parquet"));
        traced.io("-ior run.reel -comm nobody -parquet empty.parquet");
        let answers = query(
            &traced,
            &[
                "select time_ns, gap_ns, latency_ns, comm, pid, tid, syscall, ret, is_error, errno, bytes, file, \
                 second_file, flags from 'again.parquet' order by seq",
                "select time, durationToPrevNs, durationNs, comm, pid, tid, call, result, errno is not null, \
                 coalesce(errno, ''), bytes, coalesce(path, ''), coalesce(secondPath, ''), coalesce(flags, '') \
                 from 'rows.jsonl'",
                "select family, sum(bytes) from 'again.parquet' where file like '%/a.log' group by 1 order by 1",
                "select count(*) from 'empty.parquet'",
            ],
        );
        assert_eq!(answers[0], answers[1]);
        assert_eq!(answers[2..], ["[('FS', 1080), ('Network', 40)]", "[(0,)]"]);
    }

    #[test]
    #[ignore = "slow: needs DuckDB"]
    fn many_rows_or_long_paths_are_written_in_several_row_groups() {
        if !has_duckdb() {
            return;
        }
        let scratch = Scratch::new();
        for (name, rows, length, paths) in [("many", 70_000, 10, 7), ("long", 1500, 4000, 1500)] {
            let row = |index: usize| {
                let mut call = call("read", &format!("/{:0length$}", index % paths));
                call.result = Some(1);
                sample(call, 1, 5)
            };
            let file = std::fs::File::create(scratch.path(format!("{name}.parquet"))).unwrap();
            Profiler::builder(calls((0..rows).map(row))).sink(CallParquet::new(file)).run().unwrap();
            let sums = format!("select count(*), max(seq), count(distinct file) from '{name}.parquet'");
            let groups = format!("select num_row_groups from parquet_file_metadata('{name}.parquet')");
            assert_eq!(
                query(&scratch, &[&sums, &groups]),
                [format!("[({rows}, {rows}, {paths})]"), "[(2,)]".into()]
            );
        }
    }
}
