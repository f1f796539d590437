//! The source's thread: it reads, and between reads obeys the handle.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use super::ControlError;
use super::interim::InterimRequest;
use super::queue::{Input, InputQueue};
use crate::pipeline::{BoxError, Control, Flow, Source};

pub(super) enum Request {
    Control(Control, Sender<Result<(), ControlError>>),
    Interim(InterimRequest),
    /// The pipeline's thread has started, and has this id.
    PipelineThread(u32),
}

pub(super) fn read(
    source: Box<dyn Source>,
    interval: Option<Duration>,
    requests: &Receiver<Request>,
    inputs: &InputQueue,
) {
    let result = catch_unwind(AssertUnwindSafe(|| read_all(source, interval, requests, inputs)));
    inputs.send(Input::Done(result.unwrap_or_else(|_| Err("the source panicked".into()))));
}

fn read_all(
    mut source: Box<dyn Source>,
    interval: Option<Duration>,
    requests: &Receiver<Request>,
    inputs: &InputQueue,
) -> Result<(), BoxError> {
    // A source that cannot pause is left unread instead.
    let mut is_left_unread = false;
    let mut cut = interval.and_then(|it| Instant::now().checked_add(it));
    loop {
        let mut interim = None;
        match if is_left_unread { requests.recv().ok() } else { requests.try_recv().ok() } {
            None => {}
            Some(Request::PipelineThread(tid)) => {
                source.set_pipeline_thread(tid);
                continue;
            }
            Some(Request::Interim(request)) => {
                inputs.set_live(source.control(Control::Flush)?);
                interim = Some(request);
            }
            Some(Request::Control(control, reply)) => {
                let obeyed = source.control(control);
                let is_dropped = control == Control::Stop && !matches!(obeyed, Ok(true));
                let _ = reply.send(match (obeyed, control) {
                    (Err(error), _) => Err(ControlError::Refused(error)),
                    (Ok(false), Control::SampleRate(_)) => {
                        Err(ControlError::Refused("it has no rate".into()))
                    }
                    (Ok(false), Control::Adapt(_)) => Err(ControlError::Refused("it has no budget".into())),
                    (Ok(true), Control::SampleRate(_) | Control::Adapt(_)) => Ok(()),
                    (Ok(obeyed), _) => {
                        is_left_unread = control == Control::Pause && !obeyed;
                        Ok(())
                    }
                });
                if is_dropped {
                    return Ok(());
                }
            }
        }
        let is_cut_due = cut.is_some_and(|cut| cut <= Instant::now());
        if is_cut_due {
            inputs.set_live(source.control(Control::Flush)?);
            // Intervals end on a fixed schedule, unless one is so late that the next would be very short.
            cut = cut.zip(interval).map(|(cut, length)| (cut + length).max(Instant::now() + length / 2));
        }
        let mut events = Vec::new();
        let flow = if is_left_unread { Ok(Flow::More) } else { source.read(&mut events) };
        let messages = (!events.is_empty()).then_some(Input::Events(events));
        let cut = (is_cut_due && matches!(flow, Ok(Flow::More))).then_some(Input::Cut);
        let is_wanted =
            [messages, interim.map(Input::Interim), cut].into_iter().flatten().all(|it| inputs.send(it));
        if flow? == Flow::Done || !is_wanted {
            return Ok(());
        }
    }
}
