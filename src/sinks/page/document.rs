//! What a page's script is given: a head as JSON, and the bulk as varints. `assets/data.js` reads both.

use std::borrow::Cow;
use std::collections::BTreeMap;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde_derive::Serialize;

use super::instructions::Code;
use super::io_tables::Io;
use super::memory::Memory;
use super::numbers::Numbers;
use super::scheduling::Scheduling;
use crate::sinks::common::variants::variant_tags;
use crate::sinks::printable;
use crate::symbolize::short_names::short_forms;

#[derive(Default)]
pub(super) struct Document {
    pub head: Head,
    /// The locations, the stacks, each view's entries, and those of the view `io` by file.
    pub numbers: Numbers,
    /// The text for a browser that runs no scripts.
    pub plain: String,
}

/// All its text is [`printable`].
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Head {
    pub title: String,
    /// Names and values, such as when it was recorded.
    pub facts: Vec<(&'static str, String)>,
    /// Milliseconds since 1970.
    pub started: Option<u64>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    pub functions: Vec<Function>,
    /// For each function, ever shorter forms of its name.
    pub short_names: Vec<Vec<String>>,
    /// By function, what tells it from others that have the same short forms.
    pub variants: BTreeMap<usize, String>,
    /// For the function of a numbered task, the one that stands for all tasks of that name.
    pub merged: BTreeMap<usize, usize>,
    /// Source files; the first stands for none.
    pub files: Vec<String>,
    /// Lines of source text, by file and line.
    pub text: BTreeMap<usize, BTreeMap<u32, String>>,
    /// The instructions of the hottest functions, if they were asked for.
    pub code: Option<BTreeMap<usize, Code>>,
    pub origins: Vec<Origin>,
    pub views: Vec<View>,
    /// The view and the value that the page opens with.
    pub opening: (usize, usize),
    /// A bucket's width and the timeline's length, in nanoseconds.
    pub timeline: (u64, u64),
    pub io: Option<Io>,
    pub memory: Option<Memory>,
    pub scheduling: Option<Scheduling>,
    /// Whether each view's two values are those of a base and of a new profile.
    pub is_comparison: bool,
}

/// A function's name; its binary or script, after its source file if that is needed to tell it apart; its
/// kind.
#[derive(Serialize)]
pub(super) struct Function(pub String, pub String, pub Kind);

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Native,
    Kernel,
    Unnamed,
    /// A frame that is not code: a task, or the mark of a truncated stack.
    Mark,
    /// It is written as the name of its language.
    #[serde(untagged, serialize_with = "lowercase")]
    Managed(&'static str),
}

fn lowercase<S: serde::Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&text.to_lowercase())
}

#[derive(Default, Serialize)]
pub(super) struct Origin {
    pub pid: Option<String>,
    pub tid: Option<String>,
    pub thread: Option<String>,
    /// The name that the thread shares with others that differ from it only in a number.
    pub group: Option<String>,
    pub labels: Vec<(String, String)>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct View {
    pub name: String,
    /// The name and the unit of each.
    pub values: Vec<(String, String)>,
    pub main: usize,
    pub timed: bool,
    /// The values that have no times, even if the view has.
    pub untimed_values: Vec<usize>,
    /// Whether its entries are what is still held, each in the bucket in which it was taken.
    pub is_level: bool,
    /// Whether the chart of memory goes with it.
    pub is_of_memory: bool,
    /// Whether its entries have a second column for each value, with the standard error.
    pub is_estimate: bool,
    /// The origins of the threads that only idle.
    pub idle_origins: Vec<usize>,
    /// One line on what was lost, cut or left without a name, and whether any of it is notable.
    pub quality: (String, bool),
    pub unnamed: Vec<Unnamed>,
    /// If it is empty, the possible reasons.
    pub why_empty: Vec<String>,
    /// Lines for the top of the page.
    pub notes: Vec<String>,
    /// In a comparison, each function with its verdict, the strongest evidence first.
    pub changes: Vec<(usize, &'static str)>,
    /// In a comparison, that of the whole.
    pub verdict: Option<&'static str>,
}

#[derive(Serialize)]
pub(super) struct Unnamed {
    pub place: String,
    pub own: f64,
    pub total: f64,
    pub cause: &'static str,
    pub remedy: Option<&'static str>,
}

/// Numbers functions and source files in the order in which they come.
pub(super) struct Names<'a> {
    functions: IndexSet<(Cow<'a, str>, Cow<'a, str>, Kind), FxBuildHasher>,
    pub files: IndexSet<&'a str, FxBuildHasher>,
}

impl<'a> Names<'a> {
    pub(super) fn new() -> Self {
        Self { functions: IndexSet::default(), files: [""].into_iter().collect() }
    }

    pub(super) fn function(&mut self, name: Cow<'a, str>, home: Cow<'a, str>, kind: Kind) -> usize {
        self.functions.insert_full((name, home, kind)).0
    }

    pub(super) fn finish(self, head: &mut Head) {
        let function = |(name, home, kind): (Cow<'_, str>, Cow<'_, str>, _)| match name.is_empty() {
            true => Function("[unnamed]".into(), text(&home), kind),
            false => Function(text(&name), text(&home), kind),
        };
        head.functions = self.functions.into_iter().map(function).collect();
        head.short_names = head.functions.iter().map(|function| short_forms(&function.0)).collect();
        let names = || head.functions.iter().map(|function| function.0.as_str());
        let tags = variant_tags(names());
        head.variants =
            names().enumerate().filter_map(|(it, name)| Some((it, tags.get(name)?.clone()))).collect();
        head.files = self.files.into_iter().map(text).collect();
    }
}

pub(super) fn text(text: &str) -> String {
    printable(text).into_owned()
}
