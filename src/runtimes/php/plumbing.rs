//! Recognises plumbing: the C functions by which PHP runs any code, which are hidden by default.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::pipeline::{Language, Location};

pub(super) static PHP: Language = Language::new("PHP", "php")
    .hiding(|location, is_php| (!is_plumbing(location, is_php)).then_some(Cow::Borrowed(location)))
    .counting_loops_from_root();

/// The compiler, the collector, and what internal functions call are left out, and so stay visible.
const PLUMBING: &str = r"(?x-u) ^(?:
    # From `main` to the first frame.
    do_cli | php_execute_script\w* | zend_execute\w*
    # The loop, its instructions, and the helpers of the JIT compiler's code.
  | execute_(?:ex|internal) | ZEND_\w+_HANDLER | zend_\w+_helper(?:_SPEC\w*)?
    # Calls, generators and fibers.
  | zend_call_\w+ | _call_user_function\w+ | zend_user_it_\w+ | zend_init_\w*execute_data | zend_generator_\w+
  | zend_fiber_(?:execute|trampoline|switch_\w+|resume\w*|suspend\w*|start) | (?:make|jump)_fcontext | trampoline
    # Properties, keys and memory.
  | zend_std_\w+ | _?zend_hash_\w*find\w* | _(?:safe_)?f?e(?:malloc|free|realloc|calloc)\w* | zend_mm_\w+
) (?: $ | \. )";

fn is_plumbing(location: &Location, is_php: bool) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(PLUMBING).unwrap());
    match location.symbols.last().map(|it| &*it.function) {
        // These implement an internal function or method, which has a frame of PHP's too.
        Some(function) if function.starts_with("zif_") || function.starts_with("zim_") => true,
        Some(function) => is_php && PATTERN.is_match(function),
        // Unnamed code is kept in a program that embeds the interpreter, since it may be the program's own.
        None => location.binary.as_ref().map(|it| it.file_name()).is_some_and(|name| {
            name == "opcache.so" || (is_php && (name.starts_with("php") || name.starts_with("libphp")))
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::{Binary, FrameKind};

    #[test]
    fn the_compiler_and_the_collector_are_no_plumbing() {
        let hidden = ["execute_ex.cold", "ZEND_DO_ICALL_SPEC_HANDLER", "zend_leave_helper_SPEC", "zif_usort"];
        let shown = ["compile_file", "zend_gc_collect_cycles", "zend_sort", "main"];
        assert_eq!(hidden.map(|it| is_plumbing(&Location::named(it), true)), [true; 4]);
        assert_eq!(shown.map(|it| is_plumbing(&Location::named(it), true)), [false; 4]);
    }

    #[test]
    fn unnamed_frames_stay_in_a_program_that_embeds_php() {
        let unnamed = |path| Location {
            binary: Some(Binary::new(path, "").into()),
            ..Location::new(FrameKind::Native)
        };
        assert_eq!(
            ["/sbin/php-fpm8.2", "/bin/frankenphp"].map(|it| is_plumbing(&unnamed(it), true)),
            [true, false]
        );
    }
}
