//! PHP 7.4 to 8.5, read from outside.
//!
//! The executor's globals point to the innermost `zend_execute_data`, and each of those to its function and its
//! caller. One native call of `execute_ex` runs a chain of frames, of which the outermost is flagged
//! `ZEND_CALL_TOP`, and that call is their anchor. See
//! <https://github.com/php/php-src/blob/master/Zend/zend_compile.h>.
//!
//! `php.h` walks the chain in the kernel, and `walk` does so from outside. Both copy the names anew each time, since
//! a request's functions are freed at its end, and the next request reuses their addresses.

#[cfg(feature = "live")]
mod bpf;
mod build;
#[cfg(all(feature = "live", any(fuzzing, test)))]
pub(crate) mod fuzzing;
mod generated_code;
mod heap;
mod instance;
mod layout;
mod names;
mod offsets;
mod plumbing;
mod stack;
#[cfg(all(feature = "live", test))]
mod tests;
mod threads;
mod walk;

use std::sync::Arc;

use super::built_in::recognised;
use super::{Build, BuiltIn, ElfFile, GeneratedFrame, NativeWalk, Runtime, split_frame};
use crate::pipeline::{FrameKind, Language, Need, Registers, Symbol};

pub(crate) struct Php;

impl Runtime for Php {
    fn name(&self) -> &'static str {
        plumbing::PHP.name()
    }

    fn language(&self) -> Option<&'static Language> {
        Some(&plumbing::PHP)
    }

    fn recognise(&self, file: &ElfFile<'_>) -> Result<Option<Arc<dyn Build>>, String> {
        recognised(build::PhpBuild::recognise(file.0), "PHP 7.4 to 8.5 can be read")
    }
}

impl BuiltIn for Php {
    fn bpf_map(&self) -> Option<&'static str> {
        Some("php_processes")
    }

    fn leave_generated_code(
        &self,
        walk: &mut dyn NativeWalk,
        frame: &GeneratedFrame<'_>,
    ) -> Result<Option<(Registers, bool)>, Need> {
        Ok(generated_code::caller(walk, frame)?.zip(Some(true)))
    }

    fn parse_frame(&self, symbol: &mut Symbol) -> Option<FrameKind> {
        let is_script = |file: &str| {
            [".php", ".inc", ".phtml", ".phar", "eval()'d code"].iter().any(|it| file.ends_with(it))
        };
        split_frame(symbol, is_script).then_some(FrameKind::Managed(&plumbing::PHP))
    }
}
