//! Recognises plumbing: the C functions by which Ruby runs any code, which are hidden by default.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::pipeline::{Language, Location};

pub(super) static RUBY: Language =
    Language::new("Ruby", "ruby").counting_loops_from_root().hiding(shown).waiting(super::waits::role);

/// The names of plumbing. The functions behind built-in methods, the collector, the parser, the JIT compiler and
/// the wait for the global lock are left out, and so stay visible.
const PLUMBING: &str = r"(?x-u) ^(?:
    # The interpreter, and the helpers that compiled code calls.
    (?:rb_)?vm_ | jit_exec | rb_(?:yjit_)?(?:ec_|iseq_eval) | __tls_get_addr
    # From `main` or a thread's start to the first frame.
  | ruby_(?:run|exec)_node | rb_main$ | thread_(?:start_func|do_start) | nt_start$ | call_thread_start_func
    # Calls of methods and blocks.
  | (?:ractor_safe_)?call_cfunc | builtin_invoker | invoke_(?:block|iseq_block|bmethod|bf) | yield_under
  | rb_(?:yield|funcall|call0?$|check_funcall|block_call|proc_call|iterate|lambda_call) | send_internal
  | setup_parameters | args_setup | (?:rb_)?callable_method_entry
    # Exceptions that are not raised.
  | rb_(?:ensure|protect|v?rescue2?|catch_obj)$
)";

fn is_plumbing(function: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(PLUMBING).unwrap());
    // Compilers give the parts and copies of a function endings such as `.cold`.
    function.split('.').next().is_some_and(|it| PATTERN.is_match(it))
}

fn shown(location: &Location, is_interpreter: bool) -> Option<Cow<'_, Location>> {
    let is_hidden = match location.symbols.last() {
        // The library asks the dynamic linker for the running fiber all the time.
        Some(outermost) if !is_interpreter => &*outermost.function == "__tls_get_addr",
        Some(outermost) => is_plumbing(&outermost.function),
        // Unnamed code is kept in a program that embeds the interpreter, since it may be the program's own.
        None => is_interpreter && location.binary.as_ref().is_some_and(|it| it.file_name().contains("ruby")),
    };
    if is_hidden {
        return None;
    }
    if !is_interpreter || !location.symbols.iter().any(|it| is_plumbing(&it.function)) {
        return Some(Cow::Borrowed(location));
    }
    let symbols = location.symbols.iter().filter(|it| !is_plumbing(&it.function)).cloned().collect();
    Some(Cow::Owned(Location { symbols, ..location.clone() }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::{Binary, FrameKind, Symbol};

    /// What is shown of a frame in an interpreter's binary, innermost first.
    fn left(binary: &str, functions: &[&str]) -> Option<String> {
        let mut location = Location::new(FrameKind::Native);
        location.binary = Some(Binary::new(binary, "").into());
        location.symbols.extend(functions.iter().copied().map(Symbol::new));
        Some(shown(&location, true)?.symbols.iter().map(|it| &*it.function).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn the_interpreter_is_hidden_and_built_ins_stay() {
        assert_eq!(left("libruby.so.3.4", &["RB_TYPE_P", "vm_exec_core.cold"]), None);
        assert_eq!(left("libruby.so.3.4", &["rb_yield", "rb_ary_each"]).unwrap(), "rb_ary_each");
        assert_eq!(left("libruby.so.3.4", &["gc_sweep_step"]).unwrap(), "gc_sweep_step");
    }

    #[test]
    fn unnamed_frames_stay_in_a_program_that_embeds_ruby() {
        assert_eq!([left("libruby-3.1.so.3.1", &[]), left("game", &[])], [None, Some(String::new())]);
    }
}
