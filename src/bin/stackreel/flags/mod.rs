//! The groups of flags that several subcommands share, each with the code that turns it into settings.
//!
//! A doc comment on a field is its line in `--help`. The structs have none, since clap would take it for the
//! description of the subcommand.

mod comparison;
mod filters;
mod flight_recorder;
mod frames;
mod metrics;
mod moments;
mod otel;
mod otel_list;
mod outputs;
mod overhead;
mod page;
mod processing;
mod pushing;
mod sampling;
mod tables;
mod target;
pub mod values;

pub use comparison::ComparisonFlags;
pub use filters::FilterFlags;
pub use flight_recorder::FlightRecorderFlags;
pub use metrics::MetricsFlags;
pub use outputs::{OutputFlags, check_view_and_value};
pub use processing::ProcessingFlags;
pub use pushing::PushFlags;
pub use sampling::{BACKENDS, CollectionFlags, LiveFlags, ModeFlags, SamplingFlags};
pub use tables::{TableFlags, with_groupings};
pub use target::{TargetFlags, processes};
