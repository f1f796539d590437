//! Follows a coroutine through all that it awaits, down to a future.

use std::sync::Arc;

use super::cython_coroutines;
use super::frames::{GeneratorState, MAX_FRAMES, RawFrame};
use super::objects::{Kind, Objects};
use crate::pipeline::Location;

pub(super) enum Coroutine {
    Interpreted(RawFrame),
    Compiled(Arc<Location>),
}

/// Coroutines that await each other.
#[derive(Default)]
pub(super) struct AwaitChain {
    /// Innermost first.
    pub coroutines: Vec<Coroutine>,
    /// Whether it goes on in an object that cannot be looked into, such as a proxy.
    pub is_cut: bool,
}

impl AwaitChain {
    /// `None` if it changed while it was read.
    pub(super) fn of(objects: &Objects<'_>, outermost: u64) -> Option<Self> {
        let (mut chain, mut next, mut awaiter) = (Self::default(), Some(outermost), None);
        for _ in 0..MAX_FRAMES {
            next = match next.map(|object| (objects.kind(object), object)) {
                Some((Kind::Wrapper, object)) => objects.first_field(object),
                Some((Kind::Generator, object)) => {
                    let (frame, progress) = objects.generator(object)?;
                    chain.coroutines.push(Coroutine::Interpreted(objects.frame(frame)?));
                    awaiter = Some(object);
                    objects.awaited(frame).filter(|_| progress == GeneratorState::Suspended)
                }
                Some((Kind::Compiled(offset), object)) => {
                    let awaited = object + u64::from(offset);
                    let location = cython_coroutines::location(objects, awaited)?;
                    chain.coroutines.push(Coroutine::Compiled(location));
                    awaiter = Some(object);
                    objects.pointer(awaited)
                }
                last => {
                    let is_end =
                        matches!(last, None | Some((Kind::FutureIterator | Kind::Future | Kind::Task, _)));
                    chain.is_cut = !is_end && !awaiter.is_some_and(|it| may_only_yield(objects, it));
                    chain.coroutines.reverse();
                    return Some(chain);
                }
            };
        }
        None
    }

    /// The frames of those that have one, innermost first.
    pub(super) fn frames(&self) -> impl Iterator<Item = &RawFrame> {
        self.coroutines.iter().filter_map(|it| match it {
            Coroutine::Interpreted(frame) => Some(frame),
            Coroutine::Compiled(_) => None,
        })
    }
}

/// Whether `awaiter` is a plain generator, as in an `__await__`. That may be suspended at a `yield`, and the
/// top of its value stack is then not something that it awaits.
fn may_only_yield(objects: &Objects<'_>, awaiter: u64) -> bool {
    let name = objects.type_of(awaiter).and_then(|class| objects.c_text(class + objects.at.type_name));
    objects.kind(awaiter) == Kind::Generator && name.is_some_and(|name| name == b"generator")
}
