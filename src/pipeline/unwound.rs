//! A stack that was unwound before, and needs neither memory nor unwind tables.

use std::sync::Arc;

use super::{
    AddressSpace, Catalog, Frame, Location, ManagedStack, Mapping, RawSample, RuntimeAddress, Site, Stack,
    Unwound, UnwoundSample,
};

/// One frame of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum UnwoundFrame {
    /// An instruction that was running, or was interrupted.
    At(RuntimeAddress),
    /// A return address, whose site is the byte before it.
    After(RuntimeAddress),
    Given(Arc<Location>),
    /// Outside every mapping, with its address withheld.
    Unknown,
    /// The root was not reached.
    Cut,
}

impl UnwoundFrame {
    /// The address that gives its site, if it has one.
    pub(super) fn code_address(&self) -> Option<RuntimeAddress> {
        match self {
            Self::At(address) => Some(*address),
            Self::After(address) => Some(RuntimeAddress(address.0.wrapping_sub(1))),
            _ => None,
        }
    }
}

impl UnwoundSample<'_> {
    /// The sample with its unwound stack in place of registers and memory, unless it had nothing to unwind.
    pub(crate) fn without_memory(&self) -> Option<RawSample> {
        let Self { raw, frames, catalog, processes, .. } = *self;
        if matches!(raw.stack, Stack::Absent | Stack::Named(_) | Stack::Unwound(_)) {
            return None;
        }
        let space = processes.space(raw.task.unwrap_or_default().pid);
        let given = raw.kernel.len() + usize::from(raw.leaf_frame().is_some());
        let stack = Stack::Unwound(UnwoundStack::of(frames.get(given..).unwrap_or_default(), space, catalog));
        // Managed frames are in the unwound stack, so only what they say of the thread remains.
        let managed = raw.managed.as_deref().map(|it| {
            let (interpreter, thread) = (it.interpreter, it.thread.clone());
            Arc::new(ManagedStack { interpreter, thread, ..ManagedStack::new(it.language) })
        });
        Some(RawSample { stack, managed, ..raw.clone() })
    }
}

/// The frames of a stack as a [`Capture`](crate::sinks::Capture) keeps them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnwoundStack(pub(crate) Vec<UnwoundFrame>);

impl UnwoundStack {
    /// What gives `frames` again in `space`.
    fn of(frames: &[Frame], space: &AddressSpace, catalog: &Catalog) -> Self {
        // Neighbouring frames are mostly in one mapping.
        let mut mapping: Option<&Mapping> = None;
        let frame = |&Frame { address, site, .. }: &Frame| {
            let offset = match site {
                Site::Unknown if address.0 == 0 => return UnwoundFrame::Unknown,
                Site::Unknown => None,
                Site::Truncated => return UnwoundFrame::Cut,
                Site::Given(_) => return UnwoundFrame::Given(Arc::new(catalog.location(site))),
                Site::Native(_, offset) | Site::Kernel(_, offset) => Some(offset.0),
                Site::Generated(_) => Some(catalog.location(site).offset),
            };
            mapping = mapping.filter(|it| it.contains(address)).or_else(|| space.find(address));
            match mapping.map(|it| it.offset_of(address).0) == offset {
                true => UnwoundFrame::At(address),
                false => UnwoundFrame::After(address),
            }
        };
        Self(frames.iter().map(frame).collect())
    }

    pub(super) fn append_frames(
        &self,
        space: &AddressSpace,
        catalog: &mut Catalog,
        frames: &mut Vec<Frame>,
    ) -> Unwound {
        for frame in &self.0 {
            frames.push(match frame {
                UnwoundFrame::At(address) | UnwoundFrame::After(address) => {
                    Frame::new(*address, frame.code_address().map_or(Site::Unknown, |it| space.site_of(it)))
                }
                UnwoundFrame::Given(location) => Frame::new(RuntimeAddress(0), catalog.add_given(location)),
                UnwoundFrame::Unknown => Frame::new(RuntimeAddress(0), Site::Unknown),
                UnwoundFrame::Cut => return Unwound::Truncated,
            });
        }
        Unwound::Whole
    }
}
