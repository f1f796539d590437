//! A frame with its names, as profiles hold it.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Language, Unnamed, without_line};

/// One function at a location.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Symbol {
    /// The demangled name.
    pub function: Arc<str>,
    /// The source file, if known.
    pub file: Option<Arc<str>>,
    /// The line in it; 0 if unknown.
    pub line: u32,
    /// The file in which the function is defined, if known. Some of its lines can be in others.
    pub start_file: Option<Arc<str>>,
    /// The line on which its definition starts; 0 if unknown.
    pub start_line: u32,
}

impl Symbol {
    /// A function with no source position.
    pub fn new(function: &str) -> Self {
        Self::of(function.into())
    }

    /// As [`new`](Self::new), with a name that is shared.
    pub(crate) fn of(function: Arc<str>) -> Self {
        Self { function, file: None, line: 0, start_file: None, start_line: 0 }
    }
}

/// A file of code, by what tells it apart on any machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Binary {
    /// Its path as the target saw it.
    pub path: Arc<str>,
    /// Its build id as text; empty if there is none.
    pub build_id: Arc<str>,
}

impl Binary {
    /// The file at `path` with `build_id`.
    pub fn new(path: &str, build_id: &str) -> Self {
        Self { path: path.into(), build_id: build_id.into() }
    }

    /// The last part of its path.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// What sort of code a frame ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum FrameKind {
    /// User-space code.
    Native,
    /// The kernel.
    Kernel,
    /// No code: it marks that the stack's root was not reached.
    Truncated,
    /// Code that a language's runtime ran.
    Managed(&'static Language),
    /// No code: it names the runtime's task whose frames follow.
    Task(&'static Language),
}

impl FrameKind {
    pub(crate) fn is_managed(self) -> bool {
        matches!(self, Self::Managed(_))
    }

    /// The language of a managed frame or of a task.
    pub fn language(self) -> Option<&'static Language> {
        if let Self::Managed(language) | Self::Task(language) = self { Some(language) } else { None }
    }
}

/// One physical frame, and the functions that were inlined into it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Location {
    /// What sort of code it is.
    pub kind: FrameKind,
    /// The file that holds the code, if known.
    pub binary: Option<Arc<Binary>>,
    /// The offset in that file. With no file, an address, or 0 if that is unknown too.
    pub offset: u64,
    /// Its functions, innermost first; none if it has no name.
    pub symbols: Vec<Symbol>,
    /// Why it has no name, if it is code without one.
    pub unnamed: Option<Unnamed>,
    /// If it has no name: the offset at which its function starts, where unwind tables give that.
    pub function_start: Option<u64>,
}

/// A frame's function as pprof and OTLP have it. They give each function one file.
pub(crate) struct FunctionLine<'a> {
    pub name: Cow<'a, str>,
    pub file: &'a str,
    /// 0 if the function starts in another file.
    pub start_line: u32,
    pub line: u32,
}

impl Location {
    /// The name of the frame that marks a cut stack.
    pub const TRUNCATED: &'static str = "[truncated]";

    /// What text formats call the frame that they give to a sample with no stack.
    pub(crate) const NO_STACK: &'static str = "[no stack]";

    /// A frame of which nothing but its kind is known.
    pub fn new(kind: FrameKind) -> Self {
        Self { kind, binary: None, offset: 0, symbols: Vec::new(), unnamed: None, function_start: None }
    }

    /// A frame of which only the function is known.
    pub fn named(function: &str) -> Self {
        Self { symbols: vec![Symbol::new(function)], ..Self::new(FrameKind::Native) }
    }

    /// What to call a frame that has no symbol: the same for all of its function, if that is known.
    pub(crate) fn placeholder(&self) -> Cow<'static, str> {
        let offset = self.function_start.unwrap_or(self.offset);
        match (self.kind, &self.binary) {
            (FrameKind::Truncated, _) => Self::TRUNCATED.into(),
            (_, Some(binary)) => format!("{}+{offset:#x}", binary.file_name()).into(),
            (FrameKind::Kernel, None) => format!("[kernel]+{offset:#x}").into(),
            (_, None) => "[unknown]".into(),
        }
    }

    /// Its functions for a format that has fields for the file and the line, innermost first.
    pub(crate) fn functions(&self) -> impl Iterator<Item = FunctionLine<'_>> {
        self.names().enumerate().map(|(index, name)| match self.symbols.get(index) {
            Some(Symbol { function, file, line, start_file, start_line }) => {
                let name = if self.kind.is_managed() { (**function).into() } else { name };
                let file = start_file.as_deref().filter(|_| *line == 0).or(file.as_deref());
                let starts_there = start_file.is_none() || start_file.as_deref() == file;
                let start_line = if starts_there { *start_line } else { 0 };
                FunctionLine { name, file: file.unwrap_or_default(), start_line, line: *line }
            }
            None => FunctionLine { name, file: "", start_line: 0, line: 0 },
        })
    }

    /// The names to show for it, innermost first: at least one. Kernel frames end in `_[k]`, and
    /// managed ones in `(FILE:LINE)`.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = Cow<'_, str>> {
        self.shown(true)
    }

    /// As [`names`](Self::names), but the same for all lines of a function.
    pub fn function_names(&self) -> impl DoubleEndedIterator<Item = Cow<'_, str>> {
        self.shown(false)
    }

    fn shown(&self, with_line: bool) -> impl DoubleEndedIterator<Item = Cow<'_, str>> {
        let functions = self.symbols.iter().map(move |Symbol { function, file, line, .. }| {
            let file = file.as_deref().filter(|_| self.kind.is_managed());
            match file.map(source_name) {
                Some(file) if with_line && *line != 0 => format!("{function} ({file}:{line})").into(),
                Some(file) => format!("{function} ({file})").into(),
                None if with_line => Cow::Borrowed(&**function),
                None => without_line(function),
            }
        });
        let placeholder = self.symbols.is_empty().then(|| self.placeholder());
        functions.chain(placeholder).map(|name| match self.kind {
            FrameKind::Kernel => format!("{name}_[k]").into(),
            _ => name,
        })
    }
}

/// The last part of a source file's `path`. Ruby puts some paths in brackets, as in `<internal:/lib/require.rb>`.
pub(crate) fn source_name(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some((_, name)) if path.starts_with('<') => name.strip_suffix('>').unwrap_or(name),
        Some((_, name)) => name,
        None => path,
    }
}
