//! Reads a real interpreter through memory that has been damaged at random, which reaches far more
//! of the reader than memory that is made up.
#![expect(clippy::disallowed_methods, reason = "it starts a program")]

use std::cell::Cell;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use super::RuntimeTable;
use crate::host::HeldFile;
use crate::linux::procfs;
use crate::pipeline::{Change, Mapping, Module, ModuleStorage, Processes, Task, TaskEvent, Time};
use crate::runtimes::Pages;
use std::sync::Arc;

const PYTHON: &str = "/usr/bin/python3";

#[test]
#[ignore = "slow: reads Debian's Python 300 times"]
fn damaged_memory_is_read_to_an_end() {
    let scenes = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/scenes.py");
    let Ok(mut child) = Command::new(PYTHON).args([scenes, "tasks"]).stdout(Stdio::piped()).spawn() else {
        assert!(std::env::var_os("STACKREEL_TEST_NO_SKIPS").is_none(), "it needs {PYTHON}");
        return writeln!(std::io::stderr(), "skipped: it needs {PYTHON}").unwrap();
    };
    let pid = child.id();
    let outcome =
        child.stdout.take().unwrap().read_exact(&mut [0]).map(|()| std::panic::catch_unwind(|| read(pid)));
    child.kill().and_then(|()| child.wait()).unwrap();
    let (undamaged, fewer) = outcome.unwrap().unwrap();
    assert!(undamaged >= 8 && fewer > 0, "{undamaged} tasks, and fewer {fewer} times");
}

/// How many tasks wait, and how often damage hid some.
fn read(pid: u32) -> (usize, usize) {
    let module =
        Module::new("", &[], ModuleStorage::Held(Arc::new(HeldFile::open(PYTHON.as_ref()).unwrap())));
    let (table, file) = (RuntimeTable::default(), procfs::mappings(Task::leader(pid)).unwrap().remove(0));
    let mapped = Change::Mapped(Mapping::new(file.start, file.length, file.offset, module));
    table.follow(&TaskEvent::new(Time(0), Task::leader(pid), mapped), &Processes::default(), &mut Vec::new());
    let (_, loaded) = table.find(pid, |_| true).unwrap();
    let counts = (0..300u64).map(|seed| {
        let (pages, draws) = (Pages::default(), Cell::new(seed << 32));
        let memory = pages.of(|address: u64, bytes: &mut [u8]| {
            crate::linux::memory::read_exactly(pid, address, bytes)?;
            let mut random = fastrand::Rng::with_seed(draws.replace(draws.get() + 1));
            let words = bytes.as_chunks_mut::<8>().0;
            for _ in 0..words.len() as u64 * (seed % 30) / 2000 {
                let (to, from) = (random.usize(..words.len()), random.usize(..words.len()));
                let choices =
                    [0, u64::MAX, random.u64(..), address + 8 * from as u64, u64::from_le_bytes(words[from])];
                words[to] = random.choice(choices)?.to_le_bytes();
            }
            Some(())
        });
        let mut instance = loaded.binary.build.clone().instance(pid, loaded.bias);
        instance.frames(&memory, Time(0), pid, true);
        instance.parked_tasks(&memory, Time(0), true, None).found.len()
    });
    let counts: Vec<_> = counts.collect();
    (counts[0], counts.iter().filter(|count| **count < counts[0]).count())
}
