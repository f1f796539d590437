//! Knows which targets run Python, through forks and execs, and tells the samplers.

use std::process::Command;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::formats::elf::Elf;
use crate::host::HeldFile;
use crate::pipeline::{
    Change, Event, Interpreted, Module, ModuleId, Processes, RawSample, Stack, TaskEvent, Whereabouts,
};
use crate::sources::live::sampling::Hint;
use crate::unwind::python::{Build, Interpreter};

/// Tells of the interpreter that is linked into what `command` will run, so that even its first samples
/// have frames. If this is the wrong file, nothing comes of it.
pub(crate) fn expected_of(command: &Command) -> Option<Hint> {
    let file = HeldFile::open(&crate::sources::live::program::binary_of(command)?).ok()?;
    let build = Build::recognise(&Elf::parse(Arc::new(file)).ok()?)?.ok()?;
    Some(Hint::PythonProgram(Arc::new(build)))
}

#[derive(Default)]
pub(super) struct Pythons {
    /// Each file is looked at once.
    seen: FxHashSet<ModuleId>,
    builds: FxHashMap<ModuleId, Arc<Build>>,
    by_pid: FxHashMap<u32, Interpreter>,
}

impl Pythons {
    /// Takes in `event`, which `processes` already have, and returns what it means for its process.
    pub(super) fn follow(
        &mut self,
        event: &TaskEvent,
        processes: &Processes,
        events: &mut Vec<Event>,
    ) -> Option<Hint> {
        let pid = event.task.pid;
        let runs = match &event.change {
            Change::Mapped(mapping) => {
                let found = self.build(&mapping.module, events)?.at(mapping)?;
                // An extension may bring a second copy of the interpreter, which never runs.
                self.by_pid
                    .get(&pid)
                    .is_none_or(|known| Arc::ptr_eq(&known.build, &found.build))
                    .then_some(())?;
                Some(found)
            }
            Change::BornOf(parent) if parent.pid != pid => self.by_pid.get(&parent.pid).cloned(),
            Change::Found | Change::Exec(_) => None,
            Change::Exited if !processes.is_running(pid) => None,
            _ => return None,
        };
        match &runs {
            Some(interpreter) => drop(self.by_pid.insert(pid, interpreter.clone())),
            None => drop(self.by_pid.remove(&pid)?),
        }
        Some(Hint::Python(runs))
    }

    /// Notes in a sample that has no Python frames which interpreter its process runs. A sampler may not
    /// have been told yet, or have had no room, and the pipeline can then see that frames are missing.
    pub(super) fn note_unread(&self, sample: &mut RawSample) {
        let is_unread = sample.interpreted.as_ref().is_none_or(|it| it.frames.is_empty() && !it.is_cut);
        if is_unread
            && !matches!(sample.stack, Stack::Absent | Stack::Named(_))
            && let Some(interpreter) = sample.task.and_then(|task| self.by_pid.get(&task.pid))
        {
            let thread = sample.interpreted.take().and_then(|it| it.thread.clone());
            sample.interpreted = Some(Arc::new(Interpreted { thread, ..interpreter.unread() }));
        }
    }

    fn build(&mut self, module: &Module, events: &mut Vec<Event>) -> Option<&Arc<Build>> {
        if let Whereabouts::Held(contents) = &module.whereabouts
            && self.seen.insert(module.id)
        {
            match Build::recognise(&Elf::parse(contents.clone()).ok()?)? {
                Ok(build) => drop(self.builds.insert(module.id, Arc::new(build))),
                Err(what) => events.push(Event::Warning(format!(
                    "{} is {what}, so its stacks are native only; the frames of CPython 3.8 to 3.14 can be read",
                    module.path
                ))),
            }
        }
        self.builds.get(&module.id)
    }
}
