//! Turns a profile into a page's document.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::buckets::{Cell, Timing};
use super::document::{self, Document, Kind, Names, text};
use super::io_tables::Io;
use super::memory::{Memory, untimed_values};
use super::numbers::{Entry, Numbers};
use super::scheduling::Scheduling;
use super::{PageInput, excerpts, instructions};
use crate::pipeline::{
    Accumulation, FrameKind, Location, Module, Origin, Profile, Row, SelectError, Selection, Sink, Table,
    ValueType, View, source_name, without_line,
};
use crate::sinks::Top;
use crate::sinks::common::memory_answer::MemoryAnswer;
use crate::sinks::common::numbered::Numbered;
use crate::sinks::common::sample_thread::SampleThread;

/// Below this share of whole stacks or named frames, the note on quality is a warning.
const GOOD_SHARE: f64 = 0.95;

/// The origins that a page's entries refer to.
type Origins<'a> = IndexSet<&'a Origin, FxBuildHasher>;
/// For each of a profile's locations, the page's functions there, outermost first.
type FunctionsAt = Vec<SmallVec<[usize; 2]>>;

pub(super) fn describe(input: &PageInput, profile: &Profile, selection: &Selection) -> io::Result<Document> {
    let mut document = Document::default();
    let answer = input.answer.clone().or_else(|| MemoryAnswer::of(profile, View::RESIDENT));
    add_heading(input, profile, answer.as_ref(), &mut document);
    let numbered = Numbered::of(profile);
    let functions_at = add_stacks(input, profile, &numbered, &mut document);

    let Timing { width, length, tables } = input.buckets.finish(profile);
    document.head.timeline = (width, length);
    document.head.memory = Memory::of(profile, input.watched.as_ref(), width, length);
    let mut origins = Origins::default();
    for (table, cells) in profile.tables().iter().zip(tables) {
        let mut view = add_entries(profile, table, cells, &mut origins, &mut document.numbers);
        view.quality.1 |= answer.as_ref().is_some_and(|it| it.is_missed_by(profile, table));
        document.head.views.push(view);
    }
    add_files(profile, &mut origins, &mut document);
    document.head.origins = origins.into_iter().map(|it| origin(it, &numbered)).collect();

    let Document { head, plain, .. } = &mut document;
    match opening(profile, &selection.opening(profile)) {
        Err(SelectError::Empty) => {
            plain.push_str("The profile has no stacks: no mode that takes them was recorded.\n")
        }
        opening => {
            let (selection, (view, value)) = opening?;
            head.opening = (view, value);
            if let Some(files) = &input.code {
                head.code =
                    Some(instructions::of(profile, &selection.column(profile)?, &functions_at, files, head));
            }
            let mut table = Vec::new();
            Top::new(&mut table).select(selection).profile(profile)?;
            plain.push_str(&String::from_utf8_lossy(&table));
            plain.extend(head.views[view].why_empty.iter().map(|reason| format!("{reason}\n")));
        }
    }
    Ok(document)
}

/// Adds what the page says of the run as a whole.
fn add_heading(input: &PageInput, profile: &Profile, answer: Option<&MemoryAnswer>, document: &mut Document) {
    let Document { head, plain, .. } = document;
    let subjects = profile.subjects().collect::<Vec<_>>().join(", ");
    head.title = text(if subjects.is_empty() { "Profile" } else { &subjects });
    head.started = profile.wall_time().map(|time| time / 1_000_000);
    head.facts = details(profile);
    let notes = answer.into_iter().flat_map(MemoryAnswer::lines).chain(input.notes.iter().cloned());
    head.notes = notes.map(|note| text(note.trim_start())).collect();
    head.scheduling = profile.scheduling().map(Scheduling::of);
    head.warnings = profile.warnings().map(text).collect();
    *plain = head.notes.iter().map(|note| format!("{note}\n")).collect();
}

/// Adds the locations and the stacks, with their names and their source text.
fn add_stacks(
    input: &PageInput,
    profile: &Profile,
    numbered: &Numbered<'_>,
    document: &mut Document,
) -> FunctionsAt {
    let Document { head, numbers, .. } = document;
    let (functions, mut names, mut functions_at) = (profile.functions(), Names::new(), FunctionsAt::new());
    numbers.push(profile.locations().len());
    for (location, own) in profile.locations().iter().zip(&functions.by_location) {
        let sources = own.iter().map(|function| &*functions.all[*function as usize].source);
        let own = add_location(location, sources.rev(), &mut names, numbers);
        if let Some(group) = numbered.group_of_frame(location) {
            head.merged.insert(own[0], names.function(group.into(), "".into(), Kind::Mark));
        }
        functions_at.push(own);
    }
    numbers.stacks(profile.stacks(), &functions_at.iter().map(SmallVec::len).collect::<Vec<_>>());
    if let Some(read) = &input.sources {
        head.text = excerpts::of(profile, &names.files, read);
    }
    names.finish(head);
    functions_at
}

/// Adds a table's sums, which are its `cells` if it has a timeline and else its rows, and returns its view.
fn add_entries<'a>(
    profile: &Profile,
    table: &'a Table,
    cells: Option<Vec<Cell>>,
    origins: &mut Origins<'a>,
    numbers: &mut Numbers,
) -> document::View {
    let runs = table.rows.chunk_by(|a, b| Arc::ptr_eq(&a.origin, &b.origin));
    let origin_of: Vec<_> = runs
        .flat_map(|rows| std::iter::repeat_n(origins.insert_full(&rows[0].origin).0, rows.len()))
        .collect();
    let (mut view, idle) = (view(profile, table, cells.is_some()), profile.idle_threads(table));
    view.idle_origins = origin_of.iter().copied().dedup().filter(|it| idle.has(origins[*it])).collect();

    let cells = cells.unwrap_or_else(|| {
        let cell = |(owner, row): (usize, &Row)| Cell {
            owner: owner as u32,
            bucket: 0,
            count: row.count,
            values: row.values.clone(),
        };
        table.rows.iter().enumerate().map(cell).collect()
    });
    let entries = cells.iter().map(|cell| Entry {
        origin: origin_of[cell.owner as usize],
        stack: table.rows[cell.owner as usize].stack.index(),
        bucket: cell.bucket,
        values: columns(cell.count, &cell.values),
    });
    numbers.entries(entries, view.values.len());
    for column in (0..view.values.len()).filter(|_| view.is_estimate) {
        numbers.errors(cells.iter().map(|cell| variance(table, cell, column)));
    }
    view
}

/// Adds the tables of files and of calls, and the entries of the view `io` by file.
fn add_files<'a>(
    profile: &'a Profile,
    origins: &mut Origins<'a>,
    Document { head, numbers, .. }: &mut Document,
) {
    let Some((io, uses)) = Io::of(profile, &head.functions) else { return };
    origins.extend(uses.keys().map(|(_, origin, _)| *origin));
    let of_view = profile.tables()[io.view].view.values.len().min(4);
    let entries = uses.iter().map(|(&(file, origin, stack), values)| Entry {
        origin: origins.get_index_of(origin).unwrap_or_default(),
        stack: stack.index(),
        bucket: file,
        values: columns(values[0].unsigned_abs(), &values[..of_view]),
    });
    numbers.entries(entries, head.views[io.view].values.len());
    head.io = Some(io);
}

/// A view's values, and then its count.
fn columns(count: u64, values: &[i64]) -> impl Fn(usize) -> i64 {
    move |column| values.get(column).copied().unwrap_or(i64::try_from(count).unwrap_or(i64::MAX))
}

/// The cell's share of its row's variance.
fn variance(table: &Table, cell: &Cell, column: usize) -> f64 {
    let row = &table.rows[cell.owner as usize];
    match (cell.values.get(column), row.values.get(column)) {
        (Some(part), Some(whole)) if *part > 0 && *whole > 0 => {
            table.view.variance(row, column) * *part as f64 / *whole as f64
        }
        _ => 0.0,
    }
}

/// The view and value that the page opens with. Unless a view is named, it is the first that has the value,
/// and among those the first that has samples.
fn opening(profile: &Profile, selection: &Selection) -> Result<(Selection, (usize, usize)), SelectError> {
    let tables = profile.tables();
    let candidates = tables.iter().filter(|table| selection.view.is_none() && !table.rows.is_empty());
    let mut candidates =
        candidates.map(|it| Selection { view: Some(it.view.name.clone()), ..selection.clone() });
    let selection = candidates.find(|it| it.column(profile).is_ok()).unwrap_or_else(|| selection.clone());
    let column = selection.column(profile)?;
    let view = tables.iter().position(|table| std::ptr::eq(table, column.table)).unwrap_or(0);
    Ok((selection, (view, column.index.unwrap_or(column.table.view.values.len()))))
}

fn details(profile: &Profile) -> Vec<(&'static str, String)> {
    let duration = Some(profile.duration()).filter(|it| !it.is_zero()).map(|it| format!("{it:.2?}"));
    let sources = profile.sources().map(|source| ("Source", text(source)));
    let tags = profile.tags().map(|tag| ("Tag", text(tag)));
    duration.map(|it| ("Length", it)).into_iter().chain(sources).chain(tags).collect()
}

/// Appends a location: its number of frames, and each one's function, file and line, outermost first.
/// `sources` are in that order, and tell functions of the same name apart. Returns the functions.
fn add_location<'a>(
    location: &'a Location,
    sources: impl Iterator<Item = &'a str>,
    names: &mut Names<'a>,
    numbers: &mut Numbers,
) -> SmallVec<[usize; 2]> {
    let kind = match location.kind {
        FrameKind::Kernel => Kind::Kernel,
        FrameKind::Managed(language) => Kind::Managed(language.name()),
        FrameKind::Native if location.symbols.is_empty() => Kind::Unnamed,
        FrameKind::Native => Kind::Native,
        _ => Kind::Mark,
    };
    numbers.push(location.symbols.len().max(1));
    let mut functions = SmallVec::new();
    if location.symbols.is_empty() {
        functions.push(names.function(location.placeholder(), "".into(), kind));
        [functions[0], 0, 0].into_iter().for_each(|it| numbers.push(it));
    }
    let binary = location.binary.as_deref().filter(|it| &*it.path != Module::KERNEL);
    for (symbol, source) in location.symbols.iter().rev().zip(sources) {
        let file = symbol.file.as_deref().unwrap_or_default();
        let home = match kind {
            Kind::Managed(_) => source_name(file),
            _ => binary.map_or("", |it| it.file_name()),
        };
        let home = match source {
            "" => home.into(),
            _ if location.kind.is_managed() || home.is_empty() => source.into(),
            _ => format!("{source}, {home}").into(),
        };
        let function = names.function(without_line(&symbol.function), home, kind);
        functions.push(function);
        numbers.push(function);
        numbers.push(names.files.insert_full(file).0);
        numbers.push(symbol.line as usize);
    }
    functions
}

fn origin(origin: &Origin, numbered: &Numbered<'_>) -> document::Origin {
    let thread = SampleThread::of(origin);
    let (name, task) = (thread.name, thread.task());
    let is_shown_apart = |key: &str| match key {
        "pid" | "tid" => origin.thread.as_ref().is_none_or(|it| it.task.is_none()) && task.is_some(),
        "comm" => origin.thread.is_none() && name.is_some(),
        _ => false,
    };
    let labels = origin.labels.iter().filter(|(key, _)| !is_shown_apart(key));
    document::Origin {
        pid: task.map(|task| task.pid.to_string()),
        tid: task.map(|task| task.tid.to_string()),
        thread: name.map(text),
        group: name.and_then(|name| numbered.group_of_thread(name)).map(text),
        labels: labels.map(|(key, value)| (text(key), text(&value.to_string()))).collect(),
    }
}

fn view(profile: &Profile, table: &Table, timed: bool) -> document::View {
    let view = &table.view;
    let counts = view.counted.then(ValueType::samples);
    let quality = profile.quality_of([table]);
    let is_poor =
        [quality.whole_share(), quality.named_share()].into_iter().flatten().any(|it| it < GOOD_SHARE);
    let unnamed = profile.unnamed(&Selection::of_view(&view.name)).unwrap_or_default();
    let unnamed = unnamed.into_iter().map(|code| document::Unnamed {
        place: text(code.binary.as_ref().map_or("[unknown]", |binary| &binary.path)),
        own: code.own,
        total: code.total,
        cause: code.reason.cause(),
        remedy: code.reason.remedy_in(profile),
    });
    document::View {
        name: text(&view.name),
        values: view.values.iter().chain(&counts).map(|it| (text(&it.name), text(&it.unit))).collect(),
        main: view.default_value,
        timed,
        untimed_values: untimed_values(view),
        is_level: view.accumulation == Accumulation::Gauge,
        is_of_memory: view.is_of_heap() || view.name == View::RESIDENT,
        is_estimate: view.is_estimated(),
        quality: (quality.to_string(), is_poor || quality.lost > 0),
        unnamed: unnamed.collect(),
        why_empty: if table.rows.is_empty() { why_empty(profile, table) } else { Vec::new() },
        ..document::View::default()
    }
}

/// Why a table may have no rows.
fn why_empty(profile: &Profile, Table { view, lost, .. }: &Table) -> Vec<String> {
    let period = Duration::from_nanos(view.period);
    let is_periodic = view.period > 1 && view.period_type.unit == "nanoseconds";
    let all = [
        (*lost > 0)
            .then(|| format!("All {lost} samples were lost. Record again with a lower --sample-rate.")),
        is_periodic.then(|| {
            format!(
                "The target may have been too brief: a sample is taken every {period:.2?}. \
                 Record for longer, or with a higher --sample-rate."
            )
        }),
        Some(match view.name == View::ON_CPU {
            true => "The target may have been waiting all the time. --offcpu and --wall show where.".into(),
            false => "The target may have done nothing that this view measures while it was recorded.".into(),
        }),
        Some("A filter, such as --pid, --thread, --from or --focus, may have left no samples.".into()),
        profile.warnings().next().map(|_| "A warning may name the cause.".into()),
    ];
    all.into_iter().flatten().collect()
}
