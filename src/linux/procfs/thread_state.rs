//! A thread's scheduler state and, unless it is on a CPU, its registers.

use std::{fs, io};

use super::{Stat, read_text};
use crate::pipeline::{Arch, LabelValue, Labels, Registers, RuntimeAddress, STATE_LABEL, Task};

/// The DWARF numbers of the registers that hold a system call's arguments, and of the stack pointer.
const ARGUMENTS: [u16; 6] =
    if cfg!(target_arch = "aarch64") { [0, 1, 2, 3, 4, 5] } else { [5, 4, 1, 10, 8, 9] };
const SP: u16 = Arch::HOST.stack_pointer();

/// What a thread is doing, as far as the scheduler knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum State {
    /// On a CPU. Without eBPF it may also be waiting for one, since `/proc` shows `R` for both.
    Running,
    /// Waiting for a CPU, after a wake-up or a preemption.
    Runnable,
    /// It left its CPU although it could have gone on.
    Preempted,
    Sleeping,
    /// In a sleep that no signal ends, which is mostly for a disk.
    Disk,
    /// By a signal or a debugger.
    Stopped,
}

impl State {
    /// From a value of `enum state` in the BPF header `states.h`.
    pub(crate) fn numbered(number: u32) -> Self {
        Self::from_repr(number as usize).unwrap_or(Self::Sleeping)
    }

    /// By its letter in `/proc`; none if the thread has exited.
    pub(crate) fn from_letter(letter: &str) -> Option<Self> {
        Some(match letter {
            "Z" | "X" => return None,
            "R" => Self::Running,
            "D" => Self::Disk,
            "T" | "t" => Self::Stopped,
            _ => Self::Sleeping,
        })
    }

    /// The label `state`.
    pub(crate) fn labels(self) -> Labels {
        let name: &str = self.into();
        Labels::from([(STATE_LABEL.into(), LabelValue::Text(name.into()))])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SystemCall {
    pub number: i64,
    /// The call's first arguments.
    pub arguments: [u64; 3],
}

impl SystemCall {
    /// `None` for a negative number, as when the thread entered the kernel by a fault or an interrupt.
    pub(crate) fn new(number: i64, arguments: [u64; 3]) -> Option<Self> {
        (number >= 0).then_some(Self { number, arguments })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ThreadState {
    pub state: State,
    /// A count that grows each time that it is scheduled; 0 if the kernel keeps none.
    pub switches: u64,
    /// The nanoseconds that it has run.
    pub cpu_time: u64,
    /// None if it is running, or has no user space.
    pub registers: Option<Registers>,
    pub call: Option<SystemCall>,
    /// Where the process's first stack began.
    pub main_stack_end: u64,
    /// Its TLS base. Only eBPF can read it.
    pub tls: Option<u64>,
    /// The kernel's frames, if they were asked for.
    pub kernel: Vec<RuntimeAddress>,
}

impl ThreadState {
    /// Reads the state from `/proc`; none if the thread has exited. If `schedstat` shows that it has not run
    /// since `earlier`, that is returned, which saves reading two more files.
    pub(crate) fn of(task: Task, earlier: Option<&Self>) -> io::Result<Option<Self>> {
        let path = |name| format!("/proc/{}/task/{}/{name}", task.pid, task.tid);
        let (cpu_time, switches) = parse_schedstat(&read_text(path("schedstat")).unwrap_or_default());
        if let Some(known) = earlier.filter(|it| it.state != State::Running && switches != 0)
            && (known.switches, known.cpu_time) == (switches, cpu_time)
        {
            return Ok(Some(known.clone()));
        }
        let Some(Stat { state: Some(mut state), start_stack: main_stack_end, .. }) = Stat::of(task) else {
            return Ok(None);
        };
        let entry = match state {
            State::Running => None,
            _ => match fs::read_to_string(path("syscall")) {
                Ok(text) => parse_syscall(&text),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
                Err(_) => return Ok(None),
            },
        };
        if entry.is_none() {
            state = State::Running;
        }
        let (registers, call) = entry.filter(|(registers, _)| registers.pc().0 != 0).unzip();
        let (call, kernel) = (call.flatten(), Vec::new());
        Ok(Some(Self { state, switches, cpu_time, registers, call, main_stack_end, tls: None, kernel }))
    }

    /// Whether the thread has stayed off the CPU since it was `earlier`, so that its stack is the same.
    pub(crate) fn is_still(&self, earlier: &Self) -> bool {
        ![self.state, earlier.state].contains(&State::Running)
            && (self.switches, self.cpu_time, &self.registers)
                == (earlier.switches, earlier.cpu_time, &earlier.registers)
    }

    pub(crate) fn stack_pointer(&self) -> Option<u64> {
        self.registers.as_ref()?.get(SP)
    }
}

/// The nanoseconds on a CPU, and the number of time slices there.
pub(crate) fn parse_schedstat(text: &str) -> (u64, u64) {
    let number = |place| text.split_whitespace().nth(place).and_then(|it| it.parse().ok()).unwrap_or(0);
    (number(0), number(2))
}

/// Parses `/proc/PID/syscall`; see proc_pid_syscall(5). It has a call's number, its six arguments if there is
/// one, the stack pointer and the program counter; or the word `running`.
pub(crate) fn parse_syscall(text: &str) -> Option<(Registers, Option<SystemCall>)> {
    let mut words = text.split_whitespace();
    let number = words.next()?.parse().ok()?;
    let values = words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let values: Vec<_> = values.collect::<Option<_>>()?;
    let [arguments @ .., sp, pc] = values.as_slice() else { return None };
    let mut registers = Registers::new(Arch::HOST, RuntimeAddress(*pc));
    for (number, value) in ARGUMENTS.into_iter().zip(arguments).chain([(SP, sp)]) {
        registers.set(number, *value);
    }
    Some((registers, arguments.first_chunk().and_then(|first| SystemCall::new(number, *first))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_thread_has_a_call_or_only_a_place() {
        let (registers, call) = parse_syscall("202 0x10 0x80 0x2 0x0 0x0 0x7 0x7ff0 0x4010\n").unwrap();
        assert_eq!(
            (registers.pc().0, registers.get(SP), registers.get(ARGUMENTS[5])),
            (0x4010, Some(0x7ff0), Some(7))
        );
        assert_eq!(call, Some(SystemCall { number: 202, arguments: [0x10, 0x80, 2] }));

        let (registers, call) = parse_syscall("-1 0x7ff0 0x4010\n").unwrap();
        assert_eq!((registers.iter().collect::<Vec<_>>(), call), (vec![(SP, 0x7ff0)], None));
        assert_eq!(parse_syscall("running\n"), None);
    }
}
