//! Decides whether a wait on a futex is for a lock, and names the lock.
//!
//! The functions in the stack decide. In a stripped binary, the call's arguments often do.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{End, FutexWait, LockSymbols, Role};
use crate::pipeline::{
    AddressSpace, Catalog, Frame, FrameKind, Module, ModuleId, Need, RuntimeAddress, Site,
};

/// No lock's code is deeper than this.
const MAX_FRAMES: usize = 24;
/// CPython keeps the GIL's futexes in this variable, and no others that a program waits on.
const PYTHON_RUNTIME: &str = "_PyRuntime";
const GIL: &str = "[GIL]";
/// A variable up to this size is one lock, wherever in it the futex is. So is one that has it near its start.
const MAX_LOCK_BYTES: u64 = 64;
const MAX_FUTEX_OFFSET: u64 = 16;
/// No lock has an address below this.
const FIRST_ADDRESS: u64 = 4096;

// The operations of `linux/futex.h`.
const OPERATION_MASK: u32 = 0x7f;
const WAIT: u32 = 0;
const LOCK_PI: u32 = 6;
const WAIT_BITSET: u32 = 9;
const LOCK_PI2: u32 = 13;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Lock {
    pub name: Arc<str>,
    /// Whether it is named after the place where it is taken, since its address is not known.
    pub is_by_place: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Lock(Lock),
    /// A lock whose waiters are not woken by its holder.
    ScheduledLock(Lock),
    /// A condition, a semaphore, a join or the like.
    Condition,
    Unknown,
}

/// What the frames of a stack say.
#[derive(Default)]
struct Evidence {
    role: Option<Role>,
    /// The name of the frame that called the lock's code.
    caller: Option<String>,
    /// Whether glibc made the call, and whether it did so for other code, in `syscall`.
    is_by_glibc: bool,
    is_forwarded: bool,
    is_in_python_lock: bool,
}

impl Evidence {
    /// Takes in a function that called those so far.
    fn add(&mut self, role: Role) {
        match (self.role, role) {
            (_, Role::PythonLock { parks }) => {
                self.is_in_python_lock = true;
                self.add(if parks { Role::ParkingLock } else { Role::Lock });
            }
            (_, Role::Helper) | (Some(Role::Gil | Role::Idle), _) | (Some(Role::ParkingLock), Role::Lock) => {
            }
            _ => (self.role, self.caller) = (Some(role), None),
        }
    }

    /// Whether the values that locks give their futexes show `wait` to be for one; `None` if that is open.
    fn has_lock_value(&self, wait: &FutexWait) -> Option<bool> {
        let is_contended_word = || match wait.end {
            // A condition's counter passes through these values too, but a wake-up has raised it.
            End::Woken { word, .. } => Some(word <= wait.expected),
            _ => None,
        };
        match (wait.operation & OPERATION_MASK, wait.expected) {
            (LOCK_PI | LOCK_PI2, _) => Some(true),
            // 2 is "locked, with waiters". musl waits for it in conditions and joins.
            (WAIT, 2) if self.is_by_glibc && !self.is_forwarded => Some(true),
            (WAIT, 2) if self.is_by_glibc => is_contended_word(),
            // Rust's `Mutex`, and glibc's timed mutexes and rwlocks.
            (WAIT_BITSET, 2 | 3) => is_contended_word(),
            // The bit for waiters, with a thread's id or a small count: robust mutexes, and musl's locks.
            (WAIT | WAIT_BITSET, 0x8000_0001..=0x8040_0000) => Some(true),
            // A reader of Rust's `RwLock` that a writer holds.
            (WAIT_BITSET, 0x7fff_ffff) => Some(true),
            _ => Some(false),
        }
    }
}

#[derive(Default)]
pub(super) struct Classifier {
    pub symbols: FxHashMap<ModuleId, Arc<LockSymbols>>,
}

impl Classifier {
    /// `frames` are those of the user stack, innermost first.
    pub(super) fn classify(
        &self,
        wait: &FutexWait,
        frames: &[Frame],
        space: &AddressSpace,
        catalog: &Catalog,
    ) -> Result<Verdict, Need> {
        let evidence = self.read_frames(frames, catalog)?;
        let variable = wait.address.map(|it| self.variable(it, space)).transpose()?.flatten();
        let lock = |name: &str| Ok(Verdict::Lock(Lock { name: name.into(), is_by_place: false }));
        if evidence.role == Some(Role::Gil) || variable.as_deref() == Some(GIL) {
            return lock(GIL);
        }
        let by_place = || Lock {
            name: format!("[in {}]", evidence.caller.as_deref().unwrap_or("unknown code")).into(),
            is_by_place: true,
        };
        match (evidence.role, evidence.has_lock_value(wait)) {
            (Some(Role::ScheduledLock), _) => Ok(Verdict::ScheduledLock(by_place())),
            (Some(Role::ParkingLot { alignment }), _) if wait.parked_on >= FIRST_ADDRESS => {
                let address = wait.parked_on - wait.parked_on % alignment;
                lock(&self.variable(address, space)?.unwrap_or_else(|| format!("{address:#x}")))
            }
            (Some(Role::ParkingLock | Role::ParkingLot { .. }), _) => Ok(Verdict::Lock(by_place())),
            (Some(Role::Lock), _) | (None, Some(true)) => {
                let address = || wait.address.map_or("[several]".into(), |it| format!("{it:#x}"));
                lock(&variable.unwrap_or_else(address))
            }
            (None, None) => Ok(Verdict::Unknown),
            _ => Ok(Verdict::Condition),
        }
    }

    /// Reads up to the first managed frame that has no part in the wait.
    fn read_frames(&self, frames: &[Frame], catalog: &Catalog) -> Result<Evidence, Need> {
        let mut evidence = Evidence::default();
        for (depth, frame) in frames.iter().take(MAX_FRAMES).enumerate() {
            if let Site::Native(id, offset) = frame.site {
                let Some(module) = catalog.module(id) else { continue };
                let symbols = self.symbols_of(module)?;
                let role = symbols.role_at(offset);
                if depth == 0 {
                    (evidence.is_by_glibc, evidence.is_forwarded) =
                        (symbols.is_glibc, role == Some(Role::Helper));
                }
                match role {
                    Some(role) => evidence.add(role),
                    None if evidence.role.is_some() && evidence.caller.is_none() => {
                        evidence.caller = Some(catalog.location(frame.site).placeholder().into());
                    }
                    None => {}
                }
                continue;
            }
            let location = catalog.location(frame.site);
            let FrameKind::Managed(language) = location.kind else { continue };
            for symbol in &location.symbols {
                let Some(role) = (language.wait_role)(symbol) else {
                    return Ok(Evidence { caller: Some(symbol.function.to_string()), ..evidence });
                };
                evidence.add(role);
            }
        }
        // Python frees the frames of its daemon threads before it exits, and those threads mostly idle.
        if evidence.is_in_python_lock {
            evidence.add(Role::Idle);
        }
        Ok(evidence)
    }

    fn symbols_of(&self, module: &Arc<Module>) -> Result<&LockSymbols, Need> {
        self.symbols.get(&module.id).map(|it| &**it).ok_or_else(|| Need::LockSymbols(module.clone()))
    }

    /// The name of the lock at `address`, if it is in a global variable. A binary's variables follow its code.
    fn variable(&self, address: u64, space: &AddressSpace) -> Result<Option<String>, Need> {
        let Some(mapping) = space.at_or_below(RuntimeAddress(address)) else { return Ok(None) };
        let found = self.symbols_of(&mapping.module)?.variable_at(address, mapping);
        Ok(found.map(|(name, size, offset)| match &**name {
            PYTHON_RUNTIME => GIL.into(),
            _ if size <= MAX_LOCK_BYTES || offset < MAX_FUTEX_OFFSET => name.to_string(),
            _ => format!("{name}+{offset:#x}"),
        }))
    }
}
