//! Turns a profile into a page's document.

use std::io;
use std::time::Duration;

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::buckets::{Cell, Timing};
use super::document::{self, Document, Entry, Kind, Names, text};
use super::io_tables::Io;
use super::memory::{Memory, untimed_values};
use super::scheduling::Scheduling;
use super::{PageInput, excerpts, instructions};
use crate::pipeline::{
    Accumulation, FrameKind, Location, Module, Origin, Profile, Row, SelectError, Selection, Sink, Table,
    ValueType, View, source_name, without_line,
};
use crate::sinks::Top;
use crate::sinks::common::memory_answer::MemoryAnswer;
use crate::sinks::common::numbered::Numbered;
use crate::sinks::common::tracks::TrackThread;

/// Below this share of whole stacks or named frames, the note on quality is a warning.
const GOOD_SHARE: f64 = 0.95;

pub(super) fn describe(
    page_input: &PageInput,
    profile: &Profile,
    selection: &Selection,
) -> io::Result<Document> {
    let mut document = Document::default();
    let Document { head, numbers, plain } = &mut document;
    let subjects = profile.subjects().collect::<Vec<_>>().join(", ");
    head.title = text(if subjects.is_empty() { "Profile" } else { &subjects });
    head.started = profile.wall_time().map(|time| time / 1_000_000);
    head.facts = details(profile);
    let answer = page_input.answer.clone().or_else(|| MemoryAnswer::of(profile, View::RESIDENT));
    let notes = answer.iter().flat_map(MemoryAnswer::lines).chain(page_input.notes.iter().cloned());
    head.notes = notes.map(|note| text(note.trim_start())).collect();
    head.scheduling = profile.scheduling().map(Scheduling::of);
    head.warnings = profile.warnings().map(text).collect();
    *plain = head.notes.iter().map(|note| format!("{note}\n")).collect();

    let (mut names, numbered) = (Names::new(), Numbered::of(profile));
    numbers.push(profile.locations().len());
    let (functions, mut functions_at) = (profile.functions(), Vec::new());
    for (location, own) in profile.locations().iter().zip(&functions.by_location) {
        let sources = own.iter().map(|function| &*functions.all[*function as usize].source);
        let own = add_location(location, sources.rev(), &mut names, numbers);
        if let Some(group) = numbered.group_of_frame(location) {
            head.merged.insert(own[0], names.function(group.into(), "".into(), Kind::Mark));
        }
        functions_at.push(own);
    }
    numbers.stacks(profile.stacks().iter().map(|(_, caller, location)| (caller, location)));
    if let Some(read) = &page_input.sources {
        head.text = excerpts::of(profile, &names.files, read);
    }
    names.finish(head);

    let Timing { width, length, tables } = page_input.buckets.finish(profile);
    head.timeline = (width, length);
    head.memory = Memory::of(profile, page_input.watched.as_ref(), width, length);
    let mut origins = IndexSet::<&Origin, FxBuildHasher>::default();
    for (table, cells) in profile.tables().iter().zip(tables) {
        let runs = table.rows.chunk_by(|a, b| std::sync::Arc::ptr_eq(&a.origin, &b.origin));
        let origin_of: Vec<_> = runs
            .flat_map(|rows| std::iter::repeat_n(origins.insert_full(&rows[0].origin).0, rows.len()))
            .collect();
        let is_timed = cells.is_some();
        let cells = cells.unwrap_or_else(|| {
            let cell = |(row, owner): (&Row, _)| Cell {
                owner,
                bucket: 0,
                count: row.count,
                values: row.values.clone(),
            };
            table.rows.iter().zip(0..).map(cell).collect()
        });
        let entries = cells.iter().map(|cell| Entry {
            origin: origin_of[cell.owner as usize],
            stack: table.rows[cell.owner as usize].stack.index(),
            bucket: cell.bucket,
            values: columns(cell.count, &cell.values),
        });
        let mut view = view(profile, table, is_timed);
        let idle = profile.idle_threads(table);
        view.idle_origins = origin_of.iter().copied().dedup().filter(|it| idle.has(origins[*it])).collect();
        view.quality.1 |= answer.as_ref().is_some_and(|it| it.is_missed_by(profile, table));
        numbers.entries(&entries.collect::<Vec<_>>(), view.values.len());
        for column in (0..view.values.len()).filter(|_| view.is_estimate) {
            numbers.errors(cells.iter().map(|cell| variance(table, cell, column)));
        }
        head.views.push(view);
    }
    if let Some((io, uses)) = Io::of(profile, &head.functions) {
        let of_view = profile.tables()[io.view].view.values.len().min(4);
        let entries = uses.iter().map(|(&(file, origin, stack), values)| Entry {
            origin: origins.insert_full(origin).0,
            stack: stack.index(),
            bucket: file,
            values: columns(values[0].unsigned_abs(), &values[..of_view]),
        });
        numbers.entries(&entries.collect::<Vec<_>>(), head.views[io.view].values.len());
        head.io = Some(io);
    }
    head.origins = origins.into_iter().map(|it| origin(it, &numbered)).collect();

    match opening(profile, &selection.opening(profile)) {
        Err(SelectError::Empty) => {
            plain.push_str("The profile has no stacks: no mode that takes them was recorded.\n")
        }
        opening => {
            let (selection, (view, value)) = opening?;
            head.opening = (view, value);
            if let Some(files) = &page_input.code {
                head.code =
                    Some(instructions::of(profile, &selection.column(profile)?, &functions_at, files, head));
            }
            let mut table = Vec::new();
            Top::new(&mut table).select(selection).profile(profile)?;
            plain.push_str(&String::from_utf8_lossy(&table));
            plain.extend(head.views[view].excuses.iter().map(|excuse| format!("{excuse}\n")));
        }
    }
    Ok(document)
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
    numbers: &mut document::Numbers,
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
    let TrackThread { name, task } = TrackThread::of(origin.thread.as_ref(), &origin.labels);
    let is_shown_apart = |key: &str| match key {
        "pid" | "tid" => origin.thread.is_none() && task.is_some(),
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
        remedy: code.reason.remedy(),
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
        excuses: if table.rows.is_empty() { why_empty(profile, table) } else { Vec::new() },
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
