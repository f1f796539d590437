//! The sink that puts any format into a file, or into one for each view.

mod destination;
mod output_file;
mod stream;
mod stream_copy;

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::common::timeline::Timeline;
use super::page::PageInput;
use super::{Format, Layout, Top};
use crate::host::CodeFiles;
use crate::pipeline::{Event, Profile, Selection, Sink, Table, UnwoundSample, View};
pub use output_file::OutputFile;
use output_file::{Unfinished, check, exists, is_stream, naming};
use stream::ReaderWait;
use stream_copy::StreamFile;

/// In a path, it stands for each view's name in turn.
const VIEW: &str = "{view}";
const ALL_VIEWS: &str = "all";

/// Writes one format to a path.
///
/// The file appears whole or not at all. A capture is the exception: it is written in place, so
/// that it survives a crash, and a file that is in its way is first renamed to end in `.old`.
/// If the path holds `{view}`, each view gets a file. A pipe, a device or a descriptor such as `/dev/stdout` is
/// written to directly.
///
/// For a format that lists samples, those of a long run wait in a nameless file in the same folder.
pub struct FileSink {
    path: PathBuf,
    format: Format,
    selection: Selection,
    layout: Layout,
    owner: Option<(u32, u32)>,
    reader_wait: Option<ReaderWait>,
    /// For a format that is written as events come: its sink, which is made at the first event.
    streamed: Option<Box<dyn Sink>>,
    stream_file: Option<StreamFile>,
    /// The temporary file that `streamed` writes to, unless it writes in place.
    unfinished: Option<Unfinished>,
    /// The samples, for a format that lists them.
    timeline: Option<Timeline>,
    page: Option<PageInput>,
}

impl FileSink {
    /// A sink for `path`, if a file can be made there. Nothing is changed yet.
    pub fn new(path: impl Into<PathBuf>, format: Format) -> io::Result<Self> {
        format.check()?;
        let path = path.into();
        let new_timeline = |_| Timeline::new(format == Format::PerfData, folder_beside(&path));
        let sink = Self {
            timeline: format.timeline_writer().map(new_timeline),
            path,
            format,
            selection: Selection::default(),
            layout: Layout::default(),
            owner: None,
            reader_wait: None,
            streamed: None,
            stream_file: None,
            unfinished: None,
            page: (format == Format::Page).then(PageInput::default),
        };
        // A folder with `{view}` in its name cannot be checked until the views are known.
        if sink.path.parent().is_none_or(|folder| expand(folder, "") == folder) {
            check(&sink.path_of("view")).map_err(naming(&sink.path))?;
        }
        Ok(sink)
    }

    /// Writes another view or value, if the format has room for only one.
    #[must_use]
    pub fn select(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }

    /// Shapes a text table, as [`Top::layout`] does.
    #[must_use]
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Gives its files to this user and group.
    #[must_use]
    pub fn owner(self, user: u32, group: u32) -> Self {
        Self { owner: Some((user, group)), ..self }
    }

    /// Calls `check` many times a second while the path is a named pipe that has no reader. It gets the path and the
    /// time waited, which is zero the first time. If it fails, so does the sink. Without it, the wait has no end.
    #[must_use]
    pub fn while_waiting_for_reader(self, check: fn(&Path, Duration) -> io::Result<()>) -> Self {
        Self { reader_wait: Some(check), ..self }
    }

    /// Gives a page its source text, as [`Page::sources`](super::Page::sources) does.
    #[must_use]
    pub fn sources(mut self, read: impl Fn(&str) -> Option<String> + Send + 'static) -> Self {
        if let Some(page) = &mut self.page {
            page.sources = Some(Arc::new(Mutex::new(read)));
        }
        self
    }

    /// Gives a page its instructions, as [`Page::assembly`](super::Page::assembly) does.
    #[must_use]
    pub fn assembly(mut self, files: CodeFiles) -> Self {
        if let Some(page) = &mut self.page {
            page.code = Some(files);
        }
        self
    }

    /// The files that a sink for `path` and `format` writes for `profile`. With `{view}` there is one
    /// for each of its tables, and views whose names come out alike are numbered.
    pub fn paths(path: &Path, format: Format, profile: &Profile) -> Vec<PathBuf> {
        if format.is_streamed() || expand(path, "") == path {
            return vec![expand(path, ALL_VIEWS)];
        }
        let mut paths = indexmap::IndexSet::new();
        for (table, number) in profile.tables().iter().zip(1..) {
            let mut name = table.view.name.clone();
            while !paths.insert(expand(path, &name)) {
                name = format!("{number}-{name}");
            }
        }
        paths.into_iter().collect()
    }

    /// Where the [numbered copy](Sink::numbered_copy) of a sink for `path` goes, such as `out-1.pb.gz` for
    /// `out.pb.gz`. A pipe or a device has none.
    pub fn numbered_path(path: &Path, number: u32) -> Option<PathBuf> {
        let name = path.file_name().filter(|_| !is_stream(path))?.as_bytes();
        let dots = || memchr::memchr_iter(b'.', name).filter(|dot| *dot > 0);
        let known = dots().find(|dot| Format::named(&String::from_utf8_lossy(&name[dot + 1..])).is_some());
        let (stem, ending) = name.split_at(known.or_else(|| dots().next_back()).unwrap_or(name.len()));
        Some(
            path.with_file_name(OsString::from_vec([stem, format!("-{number}").as_bytes(), ending].concat())),
        )
    }

    fn path_of(&self, view: &str) -> PathBuf {
        expand(&self.path, view)
    }

    fn file_at(&self, path: PathBuf) -> OutputFile {
        OutputFile { path, owner: self.owner, reader_wait: self.reader_wait }
    }

    fn begin_stream(&mut self) -> io::Result<Box<dyn Sink>> {
        let (file, selection) = (self.file_at(self.path_of(ALL_VIEWS)), self.selection.clone());
        let (output, unfinished) =
            if self.format.is_capture() { (file.open_in_place()?, None) } else { file.begin()? };
        (self.stream_file, self.unfinished) = (StreamFile::of(&output)?, unfinished);
        Ok(self.format.sink(output, selection))
    }

    fn end_stream(&mut self, profile: &Profile) -> io::Result<()> {
        self.streamed.as_mut().map_or(Ok(()), |sink| sink.profile(profile))?;
        self.unfinished.take().map_or(Ok(()), |it| self.file_at(self.path_of(ALL_VIEWS)).finish(it))
    }

    fn write_views(&self, profile: &Profile) -> io::Result<()> {
        if self.path_of("") == self.path {
            return self.write_whole(&self.path, self.selection.clone(), profile);
        }
        let (tables, value) = (profile.tables(), self.selection.value.as_deref());
        let has = |table: &Table, value| table.view.value_named(value).is_some();
        for (table, path) in tables.iter().zip(Self::paths(&self.path, self.format, profile)) {
            // A view that lacks the selected value is written with its default one.
            let value = value.filter(|value| has(table, *value) || !tables.iter().any(|it| has(it, *value)));
            let selection = Selection { view: Some(table.view.name.clone()), value: value.map(Into::into) };
            self.write_whole(&path, selection, profile)?;
        }
        Ok(())
    }

    fn write_whole(&self, path: &Path, selection: Selection, profile: &Profile) -> io::Result<()> {
        let timeline = self.format.timeline_writer().zip(self.timeline.as_ref());
        self.file_at(path.into()).write(|file| match (&self.page, timeline) {
            (Some(page), _) => page.write(profile, &selection, file),
            (_, Some((write, timeline))) => write(timeline, profile, &selection, file),
            _ if self.format == Format::Top => {
                Top::new(file).select(selection).layout(self.layout).profile(profile)
            }
            _ => self.format.sink(file, selection).profile(profile),
        })
    }
}

impl Sink for FileSink {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.timeline.iter_mut().try_for_each(|it| it.event(event)).map_err(naming(&self.path))?;
        self.page.iter_mut().for_each(|page| page.buckets.event(event));
        if self.streamed.is_none() && self.format.is_streamed() {
            self.streamed = Some(self.begin_stream().map_err(naming(&self.path))?);
        }
        self.streamed.as_mut().map_or(Ok(()), |sink| sink.event(event)).map_err(naming(&self.path))
    }

    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        self.timeline.iter_mut().try_for_each(|it| it.sample(sample)).map_err(naming(&self.path))?;
        self.page.iter_mut().for_each(|page| page.buckets.sample(sample));
        self.streamed.as_mut().map_or(Ok(()), |sink| sink.sample(sample)).map_err(naming(&self.path))
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        if self.format.is_streamed() {
            return self.end_stream(profile).map_err(naming(&self.path));
        }
        let written = self.write_views(profile);
        self.page.iter_mut().for_each(|page| page.buckets.restart());
        written.and(self.timeline.iter_mut().try_for_each(Timeline::restart).map_err(naming(&self.path)))
    }

    fn numbered_copy(&mut self, number: u32, views: &[View]) -> io::Result<Option<Box<dyn Sink>>> {
        let Some(path) = Self::numbered_path(&self.path, number) else { return Ok(None) };
        if views.iter().map(|view| view.name.as_str()).chain([ALL_VIEWS]).any(|it| exists(&expand(&path, it)))
        {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let destination = self.file_at(expand(&path, ALL_VIEWS));
        if let Some((stream, file)) = self.streamed.as_mut().zip(self.stream_file.as_ref()) {
            // Parquet is readable only with its footer, and takes no rows after that.
            if self.format == Format::CallsParquet {
                return Ok(None);
            }
            // Any other streamed format takes nothing from a profile, and writes out what it has gathered.
            stream.profile(&Profile::default()).map_err(naming(&self.path))?;
            return Ok(Some(Box::new(file.copy_to(destination, self.format).map_err(naming(&path))?)));
        }
        Ok(Some(Box::new(Self {
            selection: self.selection.clone(),
            layout: self.layout,
            owner: self.owner,
            reader_wait: self.reader_wait,
            timeline: self.timeline.clone(),
            page: self.page.as_ref().map(PageInput::copy),
            ..Self::new(path, self.format)?
        })))
    }
}

/// The folder for a temporary file that goes with `path`. It is on the same disk, since the system's temporary folder
/// is often in memory. A pipe or a device has none.
fn folder_beside(path: &Path) -> Option<PathBuf> {
    let file = output_file::regular_file(path)
        .or_else(|| std::path::absolute(path).ok().filter(|_| !is_stream(path)))?;
    file.ancestors().skip(1).find(|folder| expand(folder, "") == *folder).map(Into::into)
}

/// `path` with the view's name, made safe for a file name, wherever it has [`VIEW`].
fn expand(path: &Path, view: &str) -> PathBuf {
    let is_safe = |it: char| it.is_alphanumeric() || matches!(it, '-' | '_');
    let view: String = view.chars().take(60).map(|it| if is_safe(it) { it } else { '_' }).collect();
    let (mut expanded, mut rest) = (Vec::new(), path.as_os_str().as_bytes());
    while let Some(start) = memchr::memmem::find(rest, VIEW.as_bytes()) {
        expanded.extend([&rest[..start], view.as_bytes()].concat());
        rest = &rest[start + VIEW.len()..];
    }
    expanded.extend(rest);
    OsString::from_vec(expanded).into()
}
