//! A live run while its samplers are being opened.

use super::{Plan, Sampler};
use crate::linux::bpf::Kernel;
use crate::pipeline::{View, ViewId};

/// What the modes of a run add themselves to.
pub(crate) struct Opening<'a> {
    pub plan: &'a Plan,
    /// There if eBPF is to be used.
    pub kernel: Option<&'a Kernel>,
    pub views: Vec<View>,
    pub samplers: Vec<Box<dyn Sampler>>,
    pub warnings: Vec<String>,
    /// Whether `/proc` stands in for the side band, and so tells of forks and execs late.
    pub is_surveyed: bool,
}

impl Opening<'_> {
    /// The id of one of the views that the run's modes have.
    pub(crate) fn view(&self, name: &str) -> ViewId {
        ViewId(self.views.iter().position(|view| view.name == name).expect("its mode declares it") as u32)
    }
}
