//! An interval's profile as tables of sums by name, which add up over intervals.

use std::cmp::Reverse;
use std::collections::HashMap;

use stackreel::Profile;
use stackreel::pipeline::profile::{Costs, Definition, Table};
use stackreel::pipeline::{Accumulation, Cost, FileKey, Quality, Rank, Selection, ValueType, View};

/// Past this many names in a ranking, the cheaper half is dropped.
const MAX_ROWS: usize = 20_000;

type Sums = [i128; 4];

/// Identifies a row. A function keeps its definition, since another of the same name may come in a later
/// interval.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey {
    name: String,
    binary: String,
    definition: Definition,
}

/// One table on the screen, such as the functions or the threads of a view.
#[derive(Clone, Default)]
pub struct Ranking {
    pub view: String,
    /// What its rows are, such as `function`.
    pub subject: &'static str,
    /// Whether it shows a level, such as the live heap. Each interval then replaces the one before.
    pub is_gauge: bool,
    /// The heading and the unit of each column.
    pub columns: Vec<(&'static str, ValueType)>,
    pub whole: Sums,
    pub rows: HashMap<RowKey, Sums>,
    /// The numbers of samples that were taken, lost and truncated.
    pub counts: [u64; 3],
}

impl Ranking {
    fn new(view: &str, subject: &'static str, columns: Vec<(&'static str, ValueType)>) -> Self {
        Self { view: view.into(), subject, columns, ..Self::default() }
    }

    fn add_row(&mut self, subject: RowKey, sums: Sums) {
        add(self.rows.entry(subject).or_default(), sums);
    }

    /// Adds a row that overlaps no other, and so counts towards the whole.
    fn add_part(&mut self, name: String, sums: Sums) {
        self.add_row(RowKey { name, ..RowKey::default() }, sums);
        add(&mut self.whole, sums);
    }

    /// Adds the same ranking of the next interval.
    pub fn extend(&mut self, next: &Self) {
        if self.is_gauge {
            return self.clone_from(next);
        }
        add(&mut self.whole, next.whole);
        self.counts.iter_mut().zip(next.counts).for_each(|(sum, count)| *sum = sum.saturating_add(count));
        next.rows.iter().for_each(|(name, sums)| self.add_row(name.clone(), *sums));
        if self.rows.len() > MAX_ROWS {
            let whole = self.whole.map(|it| it.max(1) as f64);
            let share = |sums: &Sums| (0..4).map(|it| (sums[it].abs() as f64 / whole[it]).to_bits()).max();
            let mut rows: Vec<_> = self.rows.drain().collect();
            rows.sort_by_cached_key(|(_, sums)| Reverse(share(sums)));
            self.rows.extend(rows.into_iter().take(MAX_ROWS / 2));
        }
    }

    /// The first `count` rows by the column `sort_column`.
    pub fn top(&self, sort_column: usize, count: usize) -> Vec<(String, Sums)> {
        let mut all: Vec<_> = self.rows.iter().collect();
        all.sort_unstable();
        let mut by_name = HashMap::<_, Sums>::new();
        for alike in all.chunk_by(|(a, _), (b, _)| (&a.name, &a.binary) == (&b.name, &b.binary)) {
            let sources =
                Definition::sources(&alike.iter().map(|(it, _)| &it.definition).collect::<Vec<_>>());
            for ((it, sums), source) in alike.iter().zip(sources) {
                let name = format!("{}{}", it.name, Cost::place_after(&it.name, &source, &it.binary));
                add(by_name.entry(name).or_default(), **sums);
            }
        }
        let mut rows: Vec<_> = by_name.into_iter().filter(|(_, sums)| *sums != [0; 4]).collect();
        let size = |sums: &Sums| Reverse((sums[sort_column], *sums));
        rows.sort_unstable_by(|a, b| (size(&a.1), &a.0).cmp(&(size(&b.1), &b.0)));
        rows.truncate(count);
        rows
    }
}

fn add(sums: &mut Sums, more: Sums) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

/// The rankings of every view, each view's main one first. Every interval has the same ones in the same sequence.
pub fn of(profile: &Profile, value: Option<&str>) -> Vec<Ranking> {
    let of_table = |table: &Table| {
        let mut selection = Selection::of_view(&table.view.name);
        let by_default = selection.clone();
        selection.value = value.map(String::from);
        let Ok(costs) = profile.costs(&selection).or_else(|_| profile.costs(&by_default)) else {
            return Vec::new();
        };
        let Quality { samples, lost, truncated, .. } = costs.quality;
        let files = (table.view.name == View::IO).then(|| files(profile));
        let mut all: Vec<_> =
            files.into_iter().flatten().chain(functions_and_threads(table, costs)).collect();
        for ranking in &mut all {
            (ranking.counts, ranking.is_gauge) =
                ([samples, lost, truncated], table.view.accumulation == Accumulation::Gauge);
        }
        all
    };
    profile.tables().iter().flat_map(of_table).collect()
}

fn functions_and_threads(table: &Table, costs: Costs<'_>) -> [Ranking; 2] {
    let view = &table.view;
    let column = |name| (name, costs.value.clone());
    let mut functions = Ranking::new(&view.name, "function", vec![column("self"), column("total")]);
    functions.whole = [costs.whole, costs.whole, 0, 0];
    for Cost { name, binary, definition, own, total, .. } in costs.functions {
        functions
            .add_row(RowKey { name: name.into(), binary: binary.into(), definition }, [own, total, 0, 0]);
    }

    let index = view.values.iter().position(|value| *value == costs.value);
    let mut threads = Ranking::new(&view.name, "thread", vec![("total", costs.value)]);
    for rows in table.rows.chunk_by(|a, b| a.origin.thread == b.origin.thread) {
        let name = rows[0].origin.thread.as_ref().map_or("[unknown]".into(), |thread| match thread.task {
            Some(task) => format!("{}  (pid {}, tid {})", thread.name, task.pid, task.tid),
            None => thread.name.to_string(),
        });
        let values = rows.iter().map(|row| index.map_or(row.count.into(), |it| i128::from(row.values[it])));
        threads.add_part(name, [values.sum(), 0, 0, 0]);
    }
    [functions, threads]
}

fn column((name, unit): (&'static str, &str)) -> (&'static str, ValueType) {
    (name, ValueType::new(name, unit))
}

fn files(profile: &Profile) -> [Ranking; 2] {
    let columns = [("calls", "count"), ("time", "nanoseconds"), ("bytes", "bytes"), ("errors", "count")];
    [("file", FileKey::Path), ("call", FileKey::Call)].map(|(subject, key)| {
        let mut ranking = Ranking::new(View::IO, subject, columns.map(column).into());
        for it in profile.files().top(key, Rank::Calls, usize::MAX) {
            let name = it.path.or(it.call).map_or("[no file]".into(), |name| name.to_string());
            ranking.add_part(name, [it.calls, it.nanoseconds, it.bytes, it.errors].map(i128::from));
        }
        ranking
    })
}

/// The scheduler's sums, by process.
pub fn scheduler(profile: &Profile) -> Ranking {
    let columns =
        [("on CPU", "nanoseconds"), ("run queue", "nanoseconds"), ("preempted", "count"), ("waits", "count")];
    let mut ranking = Ranking::new("scheduler", "process", columns.map(column).into());
    for it in profile.scheduling().iter().flat_map(|scheduling| scheduling.processes()) {
        let sums = [it.on_cpu.sum(), it.run_queue.sum(), it.preempted, it.voluntary + it.io_wait];
        ranking.add_part(format!("{}  (pid {})", it.name, it.pid), sums.map(i128::from));
    }
    ranking
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_of_one_name_stay_apart_across_intervals() {
        let interval = |file: &str, sum| {
            let (mut ranking, mut definition) =
                (Ranking::new("on-cpu", "function", Vec::new()), Definition::default());
            definition.file = Some(file.into());
            ranking.add_row(RowKey { name: "process".into(), binary: "shop".into(), definition }, [sum; 4]);
            ranking
        };
        let mut ranking = interval("/src/a.c", 1);
        assert_eq!(ranking.top(0, 9), [("process  (shop)".into(), [1; 4])]);
        ranking.extend(&interval("/src/b.c", 5));
        ranking.extend(&interval("/src/net/../a.c", 2));
        assert_eq!(
            ranking.top(0, 9),
            [("process  (b.c, shop)".into(), [5; 4]), ("process  (a.c, shop)".into(), [3; 4])]
        );
    }
}
