//! Recognises plumbing: the C functions by which CPython runs any code, which are hidden by default.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::pipeline::{Language, Location, Module};

pub(super) static PYTHON: Language =
    Language::new("Python", "cpython").waiting(super::waits::role).hiding(|location, is_interpreter| {
        match is_interpreter || is_outer_plumbing(location) {
            true => without_plumbing(location).map(Cow::Owned),
            false => Some(Cow::Borrowed(location)),
        }
    });

/// The names of plumbing. Built-in functions and methods, operators, the collector, the compiler and the wait
/// for the GIL are left out, and so stay visible.
const PLUMBING: &str = r"(?x-u) ^(?:
    # The C API and its private half: the loop, calls, attributes, references and allocation.
    _?Py.* | _TAIL_CALL_.* | py_trampoline.* | py::.* | __tls_get_addr.*
    # From `main` or a thread's start to the first frame.
  | pymain_.* | pyrun_.* | run_(?:mod|eval_code_obj) | t_bootstrap | thread_run | pythread_wrapper
    # Calls.
  | .*vectorcall.* | c?function_(?:call|code_fastcall).* | (?:call|trace_call)_(?:function|method|unbound|attribute).*
  | do_call_core | (?:type|method|methoddescr|wrapperdescr|wrapper|partial)_call | object_vacall | context_run
  | slot_(?:tp|nb|sq|mp|am)_.* | wrap_(?:call|init|next|[a-z]+func[a-z_]*) | initialize_locals | lookup_(?:maybe_)?method
  | binary_i?op1? | ternary_op | do_richcompare | (?:func|method|property|getset)_(?:descr_)?get | member_get
    # Frames, generators and iteration.
  | gen_(?:send|iternext).* | async_gen_asend_.* | (?:clear_(?:thread|gen)|take_ownership).* | frame_alloc
  | (?:range|list|tuple)iter_next.*
    # Names and memory.
  | lookdict.* | (?:unicodekeys_lookup|do_lookup|find_name_in_mro).* | pymalloc_.* | _?mi_.* | gc_alloc
  | allocate_from_new_pool | (?:frame|long|float|tuple|method|meth|object|subtype|unicode)_?dealloc.*
)$";

fn is_plumbing(function: &str) -> bool {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&PLUMBING.replace(".*", "(?u:.*)")).unwrap());
    // Compilers give the parts and copies of a function endings such as `.cold`.
    PATTERN.is_match(function.split('.').next().unwrap_or_default())
}

fn is_built_in(function: &str) -> bool {
    (function.starts_with("builtin_") || function.ends_with("_impl")) && !is_plumbing(function)
}

/// The plumbing outside the interpreter's binary. From 3.12, a shared interpreter asks the dynamic linker
/// for its thread's state all the time, and `-X perf` generates a trampoline `py::NAME:FILE` for each function.
fn is_outer_plumbing(location: &Location) -> bool {
    let is_trampoline = |name: &str| {
        name.starts_with("py::") && location.binary.as_ref().is_some_and(|it| &*it.path == Module::ANONYMOUS)
    };
    location.symbols.last().is_some_and(|it| &*it.function == "__tls_get_addr" || is_trampoline(&it.function))
}

/// What is left of a frame in an interpreter's binary without the plumbing, if anything is.
fn without_plumbing(location: &Location) -> Option<Location> {
    let Some(outermost) = location.symbols.last() else {
        // Unnamed code is kept in a program that embeds the interpreter, since it may be the program's own.
        let is_python = location.binary.as_ref().is_some_and(|it| it.file_name().contains("python"));
        return (!is_python).then(|| location.clone());
    };
    let mut symbols = location.symbols.clone();
    if is_plumbing(&outermost.function) {
        // The helpers that were inlined into plumbing are hidden with it, up to the first built-in.
        symbols.truncate(symbols.iter().rposition(|it| is_built_in(&it.function))? + 1);
    }
    symbols.retain(|symbol| !is_plumbing(&symbol.function));
    Some(Location { symbols, ..location.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::{Binary, FrameKind, Symbol};

    fn left(binary: &str, functions: &[&str]) -> Option<Vec<String>> {
        let location = Location {
            binary: Some(Binary::new(binary, "").into()),
            symbols: functions.iter().map(|it| Symbol::new(it)).collect(),
            ..Location::new(FrameKind::Native)
        };
        without_plumbing(&location).map(|it| it.symbols.iter().map(|it| it.function.to_string()).collect())
    }

    #[test]
    fn the_loop_goes_with_all_that_is_inlined_but_built_ins() {
        assert_eq!(left("python3", &["read_u16", "_PyEval_EvalFrameDefault.cold"]), None);
        assert_eq!(left("python3", &["builtin_len", "cfunction_vectorcall_O"]).unwrap(), ["builtin_len"]);
        assert_eq!(left("python3", &["Py_DECREF", "list_sort_impl"]).unwrap(), ["list_sort_impl"]);
        assert_eq!(left("python3", &["gc_collect_main"]).unwrap(), ["gc_collect_main"]);
    }

    #[test]
    fn unnamed_frames_stay_in_a_program_that_embeds_python() {
        assert_eq!(left("/usr/bin/python3.11", &[]), None);
        assert_eq!(left("/usr/bin/blender", &[]), Some(Vec::new()));
    }
}
