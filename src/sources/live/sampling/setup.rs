//! A live run while its samplers are being opened.

use super::{Plan, Sampler};
use crate::linux::bpf::Kernel;
use crate::pipeline::{View, ViewId};

/// What the modes of a run add themselves to.
pub(crate) struct Setup<'a> {
    pub plan: &'a Plan,
    /// `None` if the run does without eBPF.
    pub kernel: Option<&'a Kernel>,
    pub views: Vec<View>,
    pub samplers: Vec<Box<dyn Sampler>>,
    pub warnings: Vec<String>,
    /// Whether `/proc` is polled in place of the side band, so that forks and execs are reported late.
    pub polls_proc: bool,
}

impl Setup<'_> {
    pub(crate) fn add(&mut self, sampler: impl Sampler + 'static) {
        self.samplers.push(Box::new(sampler));
    }

    /// The id of one of the views that the run's modes have.
    pub(crate) fn view(&self, name: &str) -> ViewId {
        self.find_view(name).expect("its mode declares it")
    }

    pub(crate) fn find_view(&self, name: &str) -> Option<ViewId> {
        self.views.iter().position(|view| view.name == name).map(|it| ViewId(it as u32))
    }
}
