//! The table of live processes. It follows the targets through forks, execs and mappings, holds their
//! binaries open, and gives them labels.

mod cgroup_namespace;
pub(crate) mod command;
mod jit;
pub(crate) mod kernel;
mod labeller;
pub(crate) mod labels;
mod modules;
pub(crate) mod pods;
mod poller;
mod program_labels;
mod roots;
pub(crate) mod selection;
pub(crate) mod service;
mod side_band;
mod tracker;

pub(crate) use labeller::Labeller;
pub(crate) use poller::ProcPoller;
pub(crate) use side_band::SideBand;
pub(crate) use tracker::Tracker;
