//! The five stages, each replaceable by itself: source, unwinder, symbolizer, aggregator, sink.
#![expect(unused_variables, reason = "default methods ignore arguments that the docs refer to by name")]

use std::io;
use std::num::NonZeroU32;

use super::{
    AddressSpace, Catalog, Event, FileOffset, Frame, ModuleId, Need, Profile, RawSample, Site, Stack, Symbol,
    SymbolizedSample, Unnamed, UnwoundSample, View,
};

/// Any error of a source.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Whether a source has more to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "there is more or there is not")]
pub enum Flow {
    /// Call again.
    More,
    /// That was all.
    Done,
}

/// What can be asked of a running source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Control {
    /// Take no samples until `Resume`. The time between is charged to no sample.
    Pause,
    /// Take samples again.
    Resume,
    /// Take this many samples a second from now on.
    SampleRate(NonZeroU32),
    /// Let the rate move to keep to its budget, or hold it where it is.
    Adapt(bool),
    /// Deliver what is under way too, such as waits that go on, since a snapshot is about to be made.
    Flush,
    /// Deliver what has been sampled, and end.
    Stop,
}

/// Produces the events of one recording or several, in time order.
pub trait Source: Send {
    /// Appends the next events. It may wait for them, but a source that can be controlled should
    /// return within about a tenth of a second.
    ///
    /// Events that were appended before an error still count.
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError>;

    /// Obeys `control`, or returns `false` if it cannot. Such a source is paused by not being
    /// read, and stopped by being dropped.
    fn control(&mut self, control: Control) -> Result<bool, BoxError> {
        Ok(false)
    }

    /// Whether it loses nothing while it is left unread, as a file does. Less of it is then read ahead.
    fn can_wait(&self) -> bool {
        false
    }

    /// Learns which thread of this process handles its events, so that it can count that thread's CPU
    /// time as part of the cost of sampling.
    fn set_pipeline_thread(&mut self, tid: u32) {}
}

/// How far an unwinder got.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Unwound {
    /// It reached the frame where the thread began.
    Whole,
    /// It did not, or frames on the way may be missing.
    Truncated,
    /// It will be given the same sample again once this need has been answered.
    Waiting(Need),
}

/// Turns what a source knows of a stack into frames.
pub trait Unwinder: Send {
    /// Sees every event but samples, among them the answers to its needs.
    fn observe(&mut self, event: &Event) {}

    /// Forgets the other modules than those that are still needed, between two intervals.
    fn retain(&mut self, is_needed: &dyn Fn(ModuleId) -> bool) {}

    /// Appends the frames of a [`Stack::Raw`], [`Stack::Chain`] or [`Stack::Calls`], innermost first.
    fn unwind(&mut self, stack: &Stack, space: &AddressSpace, frames: &mut Vec<Frame>) -> Unwound;

    /// What the pipeline calls: [`unwind`](Self::unwind) of the sample's stack, with the rest of it at hand.
    fn unwind_sample(
        &mut self,
        sample: &RawSample,
        space: &AddressSpace,
        frames: &mut Vec<Frame>,
    ) -> Unwound {
        self.unwind(&sample.stack, space, frames)
    }
}

/// Names sites. It never holds a sample up: names are needed only when a profile is made.
pub trait Symbolizer: Send {
    /// Sees every event but samples, among them the answers to its needs.
    fn observe(&mut self, event: &Event) {}

    /// Forgets the other modules than those that are still needed, between two intervals.
    fn retain(&mut self, is_needed: &dyn Fn(ModuleId) -> bool) {}

    /// Learns that `site` will have to be named.
    fn request(&mut self, site: Site, catalog: &Catalog) {}

    /// Something that it lacks. With `urgent`, a profile is about to be made, and it must not
    /// put any need off.
    fn poll_need(&mut self, urgent: bool) -> Option<Need> {
        None
    }

    /// The functions at `site`, innermost first; none if they are not known.
    fn symbols(&self, site: Site, catalog: &Catalog) -> Vec<Symbol>;

    /// Why it has no functions for `site`, if it knows.
    fn unnamed(&self, site: Site) -> Option<Unnamed> {
        None
    }

    /// Where the function at `site` starts in its file, if it knows that but not its name.
    fn function_start(&self, site: Site) -> Option<FileOffset> {
        None
    }
}

/// Reduces the samples of one recording to those that its profile will hold.
pub trait Aggregator: Send {
    /// Sees every event but samples.
    fn observe(&mut self, event: &Event) {}

    /// Takes a sample in.
    fn add(&mut self, sample: SymbolizedSample, catalog: &Catalog);

    /// What the pipeline calls: [`add`](Self::add), with the sample as the source delivered it at hand.
    fn add_sample(&mut self, raw: &RawSample, sample: SymbolizedSample, catalog: &Catalog) {
        self.add(sample, catalog);
    }

    /// The result so far, in any order.
    fn sums(&self) -> Box<dyn Iterator<Item = SymbolizedSample> + '_>;

    /// Forgets everything, since the recording is over and its ids lose their meaning.
    fn clear(&mut self);
}

/// Takes results out of the pipeline, at any of three taps.
pub trait Sink: Send {
    /// Each event, once the pipeline has all that it needed for it. So an answer comes before
    /// the sample that waited for it, and before the end of its recording.
    fn event(&mut self, event: &Event) -> io::Result<()> {
        Ok(())
    }

    /// Each sample with its frames, just before its event.
    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        Ok(())
    }

    /// The finished profile, after the last event. The sink completes its output here. A run that is cut
    /// into intervals has one for each.
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        Ok(())
    }

    /// A second sink that has seen all that this one has, and writes to another place, which has `number` in its
    /// name. [`Handle::write_outputs`](crate::Handle::write_outputs) completes it while this one goes on.
    ///
    /// If the copy would replace something in a run with these `views`, it fails with
    /// [`AlreadyExists`](io::ErrorKind::AlreadyExists), and all sinks are asked again with a higher number.
    fn numbered_copy(&mut self, number: u32, views: &[View]) -> io::Result<Option<Box<dyn Sink>>> {
        Ok(None)
    }
}

impl<S: Sink + ?Sized> Sink for Box<S> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        (**self).event(event)
    }

    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        (**self).sample(sample)
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        (**self).profile(profile)
    }

    fn numbered_copy(&mut self, number: u32, views: &[View]) -> io::Result<Option<Box<dyn Sink>>> {
        (**self).numbered_copy(number, views)
    }
}

/// The sink that keeps nothing.
impl Sink for () {}

/// Events that are already in memory.
impl Source for Vec<Event> {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        events.append(self);
        Ok(Flow::Done)
    }
}
