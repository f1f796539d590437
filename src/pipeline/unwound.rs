//! A stack that was unwound before, and needs neither memory nor unwind tables.

use std::sync::Arc;

use super::{AddressSpace, Catalog, Frame, Location, Mapping, RuntimeAddress, Site, Unwound};

/// One frame of it.
#[derive(Clone, Debug, PartialEq, Eq)]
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

/// The frames of a stack as a [`Capture`](crate::sinks::Capture) keeps them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnwoundStack(pub(crate) Vec<UnwoundFrame>);

impl UnwoundStack {
    /// What gives `frames` again in `space`.
    pub(crate) fn of(frames: &[Frame], space: &AddressSpace, catalog: &Catalog) -> Self {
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
                UnwoundFrame::At(address) => Frame::new(*address, space.site_of(*address)),
                UnwoundFrame::After(address) => {
                    Frame::new(*address, space.site_of(RuntimeAddress(address.0.wrapping_sub(1))))
                }
                UnwoundFrame::Given(location) => Frame::new(RuntimeAddress(0), catalog.add_given(location)),
                UnwoundFrame::Unknown => Frame::new(RuntimeAddress(0), Site::Unknown),
                UnwoundFrame::Cut => return Unwound::Truncated,
            });
        }
        Unwound::Whole
    }
}
