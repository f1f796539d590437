//! V8 as Node.js 18 to 26 has it, read from outside.
//!
//! All of V8's frames are on the native stack and keep a frame pointer. `stack` finds them in a sample's
//! copied stack, and `naming` names those that run JavaScript. A frame's closure leads to its `function`, and
//! that to its `script`. The program counter leads to the `code` that says what was inlined there. The garbage
//! collector moves closures within milliseconds, so `v8.h` notes each one's function at the instant of a sample.

mod build;
mod cache;
mod chunks;
mod code;
mod collections;
mod function;
#[cfg(all(feature = "live", any(fuzzing, test)))]
pub(crate) mod fuzzing;
mod heap;
mod innermost;
mod layout;
mod naming;
mod optimized;
mod plumbing;
mod positions;
mod reader;
mod safepoints;
mod script;
mod source_map;
mod stack;
#[cfg(all(test, feature = "live"))]
mod tests;
mod translation;
mod turnover;

use std::sync::Arc;

use super::built_in::recognised;
use super::{Build, BuiltIn, ElfFile, Runtime, split_frame};
use crate::pipeline::{FrameKind, Language, Symbol};

pub(crate) struct V8;

impl Runtime for V8 {
    fn name(&self) -> &'static str {
        "V8"
    }

    fn language(&self) -> Option<&'static Language> {
        Some(&plumbing::JAVASCRIPT)
    }

    fn is_on_native_stack(&self) -> bool {
        true
    }

    fn recognise(&self, file: &ElfFile<'_>) -> Result<Option<Arc<dyn Build>>, String> {
        recognised(build::V8Build::recognise(file.0), "Node.js 18 to 26 can be read on x86-64")
    }
}

impl BuiltIn for V8 {
    fn bpf_map(&self) -> Option<&'static str> {
        Some("v8_processes")
    }

    fn parse_frame(&self, symbol: &mut Symbol) -> Option<FrameKind> {
        let is_script = |file: &str| {
            let ending = file.rsplit_once('.').map(|(_, ending)| ending).unwrap_or_default();
            ["js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx"].contains(&ending)
                || file.starts_with("node:")
        };
        split_frame(symbol, is_script).then_some(FrameKind::Managed(&plumbing::JAVASCRIPT))
    }
}
