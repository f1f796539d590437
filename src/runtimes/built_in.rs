//! What the built-in stages ask of the built-in runtimes. A runtime from outside the crate does the same
//! with an unwinder, a symbolizer or an enricher of its own.

use std::sync::Arc;

use super::frame_table::Role;
use super::{Build, Runtime};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{
    AddressSpace, Coroutine, ElfAddress, FrameKind, ManagedStack, Need, Registers, RuntimeAddress, Section,
    Snapshot, Symbol,
};

/// Applies a frame's unwind rule to its registers, which gives its caller's.
pub(crate) type Step<'a> = &'a dyn Fn(&Registers) -> Option<Registers>;

/// A function that a runtime calls when it allocates in its collected heap, on the thread that allocates.
#[cfg(feature = "live")]
pub(crate) enum AllocationHook {
    /// An object needed a new buffer for its thread. The third argument is the buffer's size, and the fourth the
    /// object's. The whole buffer is charged to that object's stack.
    Buffer(ElfAddress),
    /// An object was placed outside any buffer. The third argument is its size.
    Object(ElfAddress),
}

pub(crate) trait BuiltIn: Runtime {
    /// The hash map of its BPF header, which gets [`Build::bpf_value`] by pid.
    fn bpf_map(&self) -> Option<&'static str> {
        None
    }

    /// Whether the CPU sampler leaves its BPF header out until a target has the runtime. The kernel takes about
    /// 5 ms to load 1,000 instructions, which a run without that language should not pay. The price is that the
    /// first process of it may run for some 20 ms before its frames are read, unless it is the launched command.
    #[cfg(feature = "live")]
    fn is_bpf_deferred(&self) -> bool {
        self.bpf_map().is_some()
    }

    /// Whether `program` will load it as a shared library. This only has a deferred BPF header loaded in time.
    #[cfg(feature = "live")]
    fn is_linked_to(&self, _program: &Elf) -> bool {
        false
    }

    /// If `file` holds it: the functions that it calls as its collected heap hands out memory.
    #[cfg(feature = "live")]
    fn allocation_hooks(&self, _file: &Elf) -> Vec<AllocationHook> {
        Vec::new()
    }

    /// Whether its binaries may have a copy of a well-known allocator that only the runtime calls, and mostly
    /// not through the functions that probes know.
    #[cfg(feature = "live")]
    fn has_private_allocator(&self) -> bool {
        false
    }

    /// The objects that it allocates without `malloc` in a process with this environment, if `--heap` sees them
    /// only through the preloaded library.
    #[cfg(feature = "live")]
    fn pooled_objects(&self, _environment: &str) -> Option<&'static str> {
        None
    }

    /// The [frame table](super::frame_table) of code that it compiled ahead of time, without `.eh_frame`.
    fn frame_table(&self, _: &Elf) -> Option<Section> {
        None
    }

    /// The caller of a function whose role in the frame table is to switch stacks. `callee` is its
    /// registers, and whether it was interrupted. `coroutine` is updated as the walk passes each switch.
    fn leave_stack_switch(
        &self,
        _function: (Role, Step<'_>),
        _callee: (&Registers, bool),
        _coroutine: &mut Coroutine,
        _: &Snapshot,
    ) -> Option<Registers> {
        None
    }

    /// The caller of code that it generated, and does not unwind itself. The flag says that the frame only
    /// repeats a managed one, and so is dropped if the sample has those.
    fn leave_generated_code(
        &self,
        _: &mut dyn NativeWalk,
        _: &GeneratedFrame<'_>,
    ) -> Result<Option<(Registers, bool)>, Need> {
        Ok(None)
    }

    /// Whether its fibers' first functions have the return address 0. Elsewhere that is a sign of a wrong step.
    fn has_null_roots(&self) -> bool {
        false
    }

    /// What it adds to the names that a file's symbol tables and DWARF give.
    fn names(&self, _: &Elf) -> Result<Option<Box<dyn Names>>, ElfError> {
        Ok(None)
    }

    /// Whether `function` shows that names in its program have the form `package.function`. A diff must
    /// then not take `main.cold` for a part of `main`.
    fn implies_dotted_names(&self, _function: &str) -> bool {
        false
    }

    /// The kind of a frame from pprof or folded stacks, if it is written as this language's are. A file
    /// and a line in its name are moved to their fields.
    fn parse_frame(&self, _: &mut Symbol) -> Option<FrameKind> {
        None
    }

    /// If `program` is its launcher: the argument that names the code to run and is no path, with its index.
    fn entry_argument<'a>(&self, _program: &str, _arguments: &[&'a str]) -> Option<(usize, &'a str)> {
        None
    }

    /// If `program` is its launcher: the module that `argument` names, if `is_file` finds its source.
    fn module_argument<'a>(
        &self,
        _program: &str,
        _argument: &'a str,
        _is_file: &mut dyn FnMut(&str) -> bool,
    ) -> Option<&'a str> {
        None
    }
}

/// One file's names, as far as a runtime knows them.
pub(crate) trait Names: Send {
    /// The functions at `address`, innermost first, if it knows them. `text` interns a name or a path.
    fn symbols(&self, _: ElfAddress, _text: &mut dyn FnMut(&[u8]) -> Arc<str>) -> Option<Vec<Symbol>> {
        None
    }

    /// The names and the addresses of the functions that it knows.
    #[cfg(feature = "live")]
    fn functions(&self) -> Vec<(String, std::ops::Range<u64>)> {
        Vec::new()
    }

    /// Of the names that have `word`, at least those of the functions that were inlined somewhere.
    #[cfg(feature = "live")]
    fn inlined_functions(&self, _word: &str) -> Vec<String> {
        Vec::new()
    }

    /// Changes the functions that the symbol tables and DWARF give for one address. `search` lists the
    /// file's functions whose symbols contain a text.
    fn rename(
        &mut self,
        _: &Elf,
        _: &mut Vec<Symbol>,
        _search: &mut dyn FnMut(&str) -> Vec<String>,
    ) -> Result<(), ElfError> {
        Ok(())
    }
}

/// The frame in generated code at which the native walk stands.
pub(crate) struct GeneratedFrame<'a> {
    pub registers: &'a Registers,
    /// Whether it was interrupted, and so has made no call.
    pub is_exact: bool,
    /// The address of the frame that it called.
    pub callee: Option<RuntimeAddress>,
    pub memory: &'a Snapshot,
    pub space: &'a AddressSpace,
    pub managed: &'a ManagedStack,
}

impl GeneratedFrame<'_> {
    /// Whether `address` is in the binary that holds the interpreter.
    pub(super) fn is_interpreter(&self, address: RuntimeAddress) -> bool {
        let module = |address| self.space.find(address).map(|it| it.module.id);
        module(address).is_some_and(|id| Some(id) == module(self.managed.interpreter))
    }

    /// Whether `address` is in executable memory that has no file, where JIT compilers put their code.
    pub(super) fn is_generated(&self, address: RuntimeAddress) -> bool {
        self.space.find(address).is_some_and(|it| it.module.is_anonymous())
    }
}

/// What the native unwinder can tell a runtime that seeks a caller.
pub(crate) trait NativeWalk {
    /// `caller`, if its program counter follows a call instruction.
    fn plausible(&self, caller: Option<Registers>) -> Result<Option<Registers>, Need>;

    /// The plausible caller, by the unwind tables, of a frame that has made a call.
    fn caller_by_tables(&mut self, callee: &Registers, memory: &Snapshot) -> Result<Option<Registers>, Need>;

    /// The caller that the frame pointer leads to.
    fn caller_by_frame_pointer(&self, callee: &Registers, memory: &Snapshot) -> Option<Registers>;
}

/// The result of [`Runtime::recognise`], from what was `found` in a file: nothing, a build, or the description of one
/// that cannot be read. `supported` ends the warning about that, as in "PHP 7.4 to 8.5 can be read".
pub(super) fn recognised<B: Build + 'static>(
    found: Option<Result<B, String>>,
    supported: &str,
) -> Result<Option<Arc<dyn Build>>, String> {
    match found {
        None => Ok(None),
        Some(Ok(build)) => Ok(Some(Arc::new(build))),
        Some(Err(what)) => Err(format!("{what}, so its stacks are native only; the frames of {supported}")),
    }
}

/// Whether `name` has the form `package.module`.
pub(crate) fn is_dotted(name: &str) -> bool {
    let is_letter = |it: char| it.is_alphanumeric() || "_$".contains(it);
    name.split('.').all(|part| !part.is_empty() && part.chars().all(is_letter))
}

/// Whether `symbol` is in a file that `is_source`. If it is written as `function (FILE:LINE)`, the file and the
/// line are moved to their fields.
pub(crate) fn split_frame(symbol: &mut Symbol, is_source: impl Fn(&str) -> bool) -> bool {
    if let Some(file) = &symbol.file {
        return is_source(file);
    }
    let split = symbol.function.strip_suffix(')').and_then(|name| {
        // A function can have parentheses too, as Ruby's `block (2 levels) in run` does.
        let is_balanced = |text: &str| text.matches('(').count() == text.matches(')').count();
        let mut splits = name.match_indices(" (").map(|(at, _)| (&name[..at], &name[at + 2..]));
        let is_last = |(_, place): &(&str, &str)| place.split_inclusive(')').all(is_balanced);
        let (function, place) = splits.find(is_last).or_else(|| name.split_once(" ("))?;
        let (file, line) = match place.rsplit_once(':') {
            Some((file, line)) => (file, line.parse().ok().filter(|_| !line.starts_with(['0', '+']))?),
            None => (place, 0),
        };
        // Only a file's last part is shown, so a name with more would not be written back as it came.
        (is_source(file) && !file.contains('/')).then(|| Symbol {
            file: Some(file.into()),
            line,
            ..Symbol::new(function)
        })
    });
    split.map(|split| *symbol = split).is_some()
}
