//! Follows a parked task's chain of awaits, which branches where it waits for several futures at once.

use std::sync::Arc;

use super::lists::{COMPLETE, JOIN_WAKER, RUNNING, Target, Task};
use super::shape::{Shape, ShapeId};
use super::shapes::RUST;
use crate::pipeline::{Anchor, Location, ManagedFrame, ManagedStack};

/// For one task: the most values that are visited, how deep they may lie in each other, and the most branches.
const MAX_STEPS: usize = 4096;
const MAX_DEPTH: usize = 512;
const MAX_BRANCHES: usize = 64;
/// How many tasks may await each other in a row.
const MAX_ANCESTORS: usize = 32;

/// One way from a task to something that it waits for.
#[derive(Default)]
struct Branch {
    /// Outermost first.
    frames: Vec<Arc<Location>>,
    /// The header of the parked task that it awaits, if it ends at that one's `JoinHandle`.
    child: Option<u64>,
    is_cut: bool,
}

struct Walk<'a> {
    target: Target<'a>,
    header: u64,
    frames: Vec<Arc<Location>>,
    branches: Vec<Branch>,
    steps: usize,
}

impl Walk<'_> {
    fn end_branch(&mut self, child: Option<u64>, is_cut: bool) {
        self.branches.push(Branch { frames: self.frames.clone(), child, is_cut });
    }

    /// Adds the branches of the value at `address`. It fails if that is past a limit.
    fn visit(&mut self, (address, shape): (u64, ShapeId), depth: usize) -> Option<()> {
        self.steps += 1;
        if self.steps > MAX_STEPS || depth > MAX_DEPTH || self.branches.len() >= MAX_BRANCHES {
            self.end_branch(None, true);
            return None;
        }
        let target = self.target;
        match &target.layout.shapes[shape] {
            Shape::Frame(location, awaited) => {
                let earlier = self.branches.len();
                self.frames.push(location.clone());
                if let Some((offset, shape)) = awaited {
                    self.visit((address.wrapping_add(*offset), *shape), depth + 1)?;
                }
                if self.branches.len() == earlier {
                    self.end_branch(None, false);
                }
                self.frames.pop();
            }
            Shape::Dyn { pointer, vtable } => {
                let vtable = target.word(address, *vtable).map(|it| it.wrapping_sub(target.bias));
                match target.word(address, *pointer).zip(vtable.and_then(|it| target.layout.vtables.get(&it)))
                {
                    Some((value, Some(shape))) => self.visit((value, *shape), depth + 1)?,
                    Some((_, None)) => {}
                    None => self.end_branch(None, true),
                }
            }
            Shape::Join(offset) => {
                let child = target.word(address, *offset).and_then(|it| target.task(it));
                if let Some(child) = child.filter(|it| parent(target, it) == Some(self.header)) {
                    self.end_branch(is_parked(&child).then_some(child.key.header), false);
                }
            }
            shape => match shape.contents(target.memory, address) {
                Some(values) => values.into_iter().try_for_each(|it| self.visit(it, depth + 1))?,
                None => self.end_branch(None, true),
            },
        }
        Some(())
    }
}

fn is_parked(task: &Task<'_>) -> bool {
    task.state & (RUNNING | COMPLETE) == 0
}

/// The header of the task that awaits `task`, if a task does. Otherwise it is the data of some other waker.
fn parent(target: Target<'_>, task: &Task<'_>) -> Option<u64> {
    (task.state & (JOIN_WAKER | COMPLETE) == JOIN_WAKER)
        .then(|| target.word(task.key.header, task.layout?.waker))?
}

fn branches(target: Target<'_>, task: &Task<'_>) -> Vec<Branch> {
    let Some(layout) = task.layout else { return vec![Branch { is_cut: true, ..Branch::default() }] };
    let mut walk =
        Walk { target, header: task.key.header, frames: Vec::new(), branches: Vec::new(), steps: 0 };
    walk.visit((task.key.header.wrapping_add(layout.stage.0), layout.stage.1), 0);
    walk.branches
}

/// The branches that lead from task to task down to `task`, innermost first.
fn ancestry<'a>(target: Target<'a>, mut task: Task<'a>) -> Vec<Branch> {
    let mut above = Vec::new();
    while above.len() < MAX_ANCESTORS
        && let Some(parent) = parent(target, &task).and_then(|it| target.task(it)).filter(is_parked)
        && let Some(branch) =
            branches(target, &parent).into_iter().find(|it| it.child == Some(task.key.header))
    {
        above.push(branch);
        task = parent;
    }
    above
}

/// A stack for each thing that `task` waits for, or `None` if it has ended. There are none while it runs, since it is
/// then on its thread's stack. A branch that awaits a parked task is left out, and is the base of that one's stacks.
pub(super) fn stacks<'a>(target: Target<'a>, task: Task<'a>) -> Option<Vec<ManagedStack>> {
    if !is_parked(&task) {
        return (task.state & COMPLETE == 0).then(Vec::new);
    }
    let own = Some(branches(target, &task)).filter(|it| !it.is_empty())?;
    let above = ancestry(target, task);
    let stacks = own.iter().filter(|it| it.child.is_none()).map(|branch| {
        let locations = [branch].into_iter().chain(&above).flat_map(|it| it.frames.iter().rev());
        let frames =
            locations.map(|it| ManagedFrame { location: it.clone(), anchor: Anchor::Caller }).collect();
        ManagedStack {
            frames,
            is_cut: branch.is_cut || above.len() == MAX_ANCESTORS,
            ..ManagedStack::new(&RUST)
        }
    });
    Some(stacks.collect())
}
