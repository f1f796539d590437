//! The flags that shape a text table.

use clap::builder::PossibleValuesParser;
use clap::{Arg, Args};
use stackreel::sinks::{Grouping, Layout, Sort};

use super::processing::ProcessingFlags;
use super::values::{self, Choices};
use crate::error::UsageError;

/// The values of `--by` that choose a table's rows. The others choose what a frame is, in every output.
const GROUPINGS: [(&str, Grouping); 4] = [
    ("process", Grouping::Process),
    ("thread", Grouping::Thread),
    ("binary", Grouping::Binary),
    ("file", Grouping::File),
];
const SORTS: Choices<Sort> = &[("self", Sort::Own, ""), ("total", Sort::Total, "")];

#[derive(Args)]
#[command(next_help_heading = "Tables")]
pub struct TableFlags {
    /// Show the call tree, with callees indented below their callers
    #[arg(long)]
    pub tree: bool,
    /// Sort by a row's own cost, or by that with its callees [default: self, and total for --tree]
    #[arg(long, value_name = "COLUMN", value_parser = values::one_of(SORTS))]
    pub sort: Option<Sort>,
    /// Show at most this many rows [default: 50]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

/// Gives `--by` the values for tables, in the commands that have these flags.
pub fn with_groupings(by: Arg) -> Arg {
    let values = ["line", "function"].into_iter().chain(GROUPINGS.map(|(word, _)| word));
    let help = "A table's rows: process, thread, binary or file. Or what makes a frame in every output: each line \
                or address, or a whole function";
    by.value_parser(PossibleValuesParser::new(values)).help(help).help_heading("Tables")
}

impl TableFlags {
    /// The table that was asked for, or `None` if no flag was given.
    pub fn layout(&self, processing: &ProcessingFlags) -> Result<Option<Layout>, UsageError> {
        let (by, mut layout) =
            (GROUPINGS.iter().find(|(word, _)| *word == processing.frames.by), Layout::default());
        match (by, self.tree) {
            (Some((word, _)), true) => {
                bail_usage!(
                    "--tree and --by {word} are two tables; choose one, and narrow the tree with a filter"
                )
            }
            (Some((_, grouping)), false) => layout.by = *grouping,
            (None, true) => (layout.by, layout.sort) = (Grouping::Tree, Sort::Total),
            (None, false) if self.sort.is_none() && self.limit.is_none() => return Ok(None),
            (None, false) => {}
        }
        (layout.sort, layout.rows) = (self.sort.unwrap_or(layout.sort), self.limit.unwrap_or(layout.rows));
        Ok(Some(layout))
    }
}
