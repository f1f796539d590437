//! A frame with its names, as profiles hold it.

use std::borrow::Cow;
use std::sync::Arc;

use super::Unnamed;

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
}

impl Symbol {
    /// A function with no source position.
    pub fn new(function: &str) -> Self {
        Self { function: function.into(), file: None, line: 0 }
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
    /// Python code.
    Python,
    /// No code: it names the asyncio task or the greenlet whose frames follow.
    Task,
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
}

impl Location {
    /// The name of the frame that marks a cut stack.
    pub const TRUNCATED: &'static str = "[truncated]";

    /// What text formats call the frame that they give to a sample with no stack.
    pub(crate) const NO_STACK: &'static str = "[no stack]";

    /// A frame of which nothing but its kind is known.
    pub fn new(kind: FrameKind) -> Self {
        Self { kind, binary: None, offset: 0, symbols: Vec::new(), unnamed: None }
    }

    /// A frame of which only the function is known.
    pub fn named(function: &str) -> Self {
        Self { symbols: vec![Symbol::new(function)], ..Self::new(FrameKind::Native) }
    }

    /// What to call a frame that has no symbol.
    pub fn placeholder(&self) -> Cow<'static, str> {
        match (self.kind, &self.binary) {
            (FrameKind::Truncated, _) => Self::TRUNCATED.into(),
            (_, Some(binary)) => format!("{}+{:#x}", binary.file_name(), self.offset).into(),
            (FrameKind::Kernel, None) => format!("[kernel]+{:#x}", self.offset).into(),
            (_, None) => "[unknown]".into(),
        }
    }

    /// Its functions for a format that has fields for the file and the line, innermost first.
    pub(crate) fn functions(&self) -> impl Iterator<Item = (Cow<'_, str>, &str, u32)> {
        self.names().enumerate().map(|(index, name)| match self.symbols.get(index) {
            Some(Symbol { function, file, line }) => {
                let name = if self.kind == FrameKind::Python { (**function).into() } else { name };
                (name, file.as_deref().unwrap_or_default(), *line)
            }
            None => (name, "", 0),
        })
    }

    /// The names to show for it, innermost first: at least one. Kernel frames end in `_[k]`, and
    /// those of Python in `(file.py:LINE)`.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = Cow<'_, str>> {
        self.shown(true)
    }

    /// As [`names`](Self::names), but the same for all lines of a function.
    pub fn function_names(&self) -> impl DoubleEndedIterator<Item = Cow<'_, str>> {
        self.shown(false)
    }

    fn shown(&self, with_line: bool) -> impl DoubleEndedIterator<Item = Cow<'_, str>> {
        let functions = self.symbols.iter().map(move |Symbol { function, file, line }| {
            let file = file.as_deref().filter(|_| self.kind == FrameKind::Python);
            match file.and_then(|path| path.rsplit('/').next()) {
                Some(file) if with_line && *line != 0 => format!("{function} ({file}:{line})").into(),
                Some(file) => format!("{function} ({file})").into(),
                None => Cow::Borrowed(&**function),
            }
        });
        let placeholder = self.symbols.is_empty().then(|| self.placeholder());
        functions.chain(placeholder).map(|name| match self.kind {
            FrameKind::Kernel => format!("{name}_[k]").into(),
            _ => name,
        })
    }
}
