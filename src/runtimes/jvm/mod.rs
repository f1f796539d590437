//! HotSpot, the JVM of OpenJDK 8 to 25, read from outside.
//!
//! Java's frames lie on the thread's native stack, so they are found in each sample's copy of it. A compiled
//! frame has the fixed size that its code's header gives, and rbp is an ordinary register there. An
//! interpreted frame keeps its method, its bytecode pointer and its caller's stack pointer below rbp. See
//! [`frame_x86.hpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/cpu/x86/frame_x86.hpp).
//!
//! | Files | Job |
//! |---|---|
//! | `vm_structs`, `layout` | The offsets of HotSpot's fields, which it lists for its own debugger |
//! | `code_cache`, `compiled`, `sites`, `instructions` | From an address in generated code to its frame's shape and names |
//! | `methods`, `smap`, `unsigned5`, `unloading`, `loaders` | Names and lines, and how long they hold |
//! | `walk`, `callers` | The frames in one copied stack |
//! | `threads`, `objects`, `heap` | Java's names for threads, which are objects, and where the heap is |
//! | `allocations` | Where probes see allocations in the heap |
//! | `text`, `waits` | Frames and command lines as text, and which methods take a lock |

#[cfg(feature = "live")]
mod allocations;
mod callers;
mod code_cache;
mod compiled;
#[cfg(all(feature = "live", any(fuzzing, test)))]
pub(crate) mod fuzzing;
mod heap;
mod instance;
mod instructions;
mod layout;
mod loaders;
mod methods;
mod objects;
mod sites;
mod smap;
#[cfg(all(feature = "live", test))]
mod tests;
mod text;
mod threads;
mod unloading;
mod unsigned5;
mod vm_structs;
mod waits;
mod walk;

use std::borrow::Cow;
use std::sync::Arc;

use super::{Build, BuiltIn, ElfFile, Runtime};
use crate::pipeline::{Arch, FrameKind, Language, Location, Symbol};

static JAVA: Language = Language::new("Java", "jvm").hiding(without_plumbing).waiting(waits::role);

/// The stub through which native code calls Java.
const CALL_STUB: &str = "call_stub";

/// The beginnings of the names of the functions by which HotSpot calls any Java method, or runs any `new`.
#[rustfmt::skip]
const PLUMBING: [&str; 20] = [
    "JavaCalls::", "os::os_exception_wrapper",
    "OptoRuntime::new_", "OptoRuntime::multianewarray", "Runtime1::new_", "InterpreterRuntime::_new",
    "InterpreterRuntime::newarray", "InterpreterRuntime::anewarray", "InterpreterRuntime::multianewarray",
    "oopFactory::new_", "InstanceKlass::allocate_", "TypeArrayKlass::allocate", "ObjArrayKlass::allocate",
    "TypeArrayKlass::multi_allocate", "ObjArrayKlass::multi_allocate", "CollectedHeap::common_mem_allocate",
    "CollectedHeap::allocate_from_tlab", "CollectedHeap::array_allocate", "MemAllocator::", "AllocTracer::",
];

/// Whether a stub is one through which compiled code asks for a `new`, such as `_new_array_Java`.
fn is_allocation_stub(name: &str) -> bool {
    ["new_instance", "new_array", "new_type_array", "new_object_array", "new_multi_array", "multianewarray"]
        .iter()
        .any(|it| name.contains(it))
}

/// Hides the plumbing, so that an allocation's stack ends in the method that made it.
fn without_plumbing(location: &Location, is_in_libjvm: bool) -> Option<Cow<'_, Location>> {
    let is_plumbing = location.symbols.last().is_some_and(|Symbol { function, .. }| match location.binary {
        Some(_) => is_in_libjvm && PLUMBING.iter().any(|it| function.starts_with(it)),
        None => &**function == CALL_STUB || (!location.kind.is_managed() && is_allocation_stub(function)),
    });
    (!is_plumbing).then_some(Cow::Borrowed(location))
}

pub(crate) struct HotSpot;

impl Runtime for HotSpot {
    fn name(&self) -> &'static str {
        "HotSpot"
    }

    fn language(&self) -> Option<&'static Language> {
        Some(&JAVA)
    }

    fn is_on_native_stack(&self) -> bool {
        true
    }

    fn recognise(&self, file: &ElfFile<'_>) -> Result<Option<Arc<dyn Build>>, String> {
        let Some(build) = instance::Libjvm::recognise(file.0) else { return Ok(None) };
        match file.0.arch() {
            Arch::X86_64 => Ok(Some(Arc::new(build))),
            _ => Err("HotSpot for another processor than x86-64, so its Java frames cannot be read".into()),
        }
    }
}

impl BuiltIn for HotSpot {
    #[cfg(feature = "live")]
    fn allocation_hooks(&self, file: &crate::formats::elf::Elf) -> Vec<super::AllocationHook> {
        instance::Libjvm::recognise(file).map(|_| allocations::hooks(file)).unwrap_or_default()
    }

    fn parse_frame(&self, symbol: &mut Symbol) -> Option<FrameKind> {
        text::parse_frame(symbol)
    }

    fn entry_argument<'a>(&self, program: &str, arguments: &[&'a str]) -> Option<(usize, &'a str)> {
        (program == "java").then(|| text::main_class(arguments))?
    }
}
