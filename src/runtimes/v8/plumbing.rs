//! Recognises plumbing: the functions by which V8 runs any code, which are hidden by default.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::pipeline::{Language, Location};

pub(super) static JAVASCRIPT: Language = Language::new("JavaScript", "v8js")
    .hiding(|location, is_v8| (!is_v8 || !is_plumbing(location)).then_some(Cow::Borrowed(location)));

/// The builtins of the standard library, the collector, the compilers and Node's own functions are left out,
/// and so stay visible.
const PLUMBING: &str = r"(?x-u) ^(?:
    Builtins_(?:
        # The interpreter, and Sparkplug's helpers.
        \w+Handler | Interpreter\w+ | Baseline\w+ | \w+_Baseline\w* | Maglev\w+
        # Calls, and the ways in from C++ and out to it.
      | JS(?:Construct|RunMicrotasks)?Entry\w* | RunMicrotasksTrampoline | CEntry\w* | Adaptor\w+ | Call\w*
      | Construct\w* | JSConstructStub\w+ | JSBuiltinsConstructStub | FastConstruct\w* | ResumeGeneratorTrampoline
        # Property access and the write barrier.
      | \w*(?:Load|Store|Has|Own|Global|Super|Literal|Object)IC\w* | RecordWrite\w+
    )
  | v8::internal::(?: \(anonymous\ namespace\)::(?:Invoke|InvokeWithTryCatch|HandleApiCallHelper) | Execution::\w+
      | Builtin_(?:Impl_)?HandleApi\w+ | FunctionCallbackArguments::Call\w* )
  | v8::Function::(?:Call|NewInstance\w*)
) (?: $ | [(<.\ ] )";

fn is_plumbing(location: &Location) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(PLUMBING).unwrap());
    match location.symbols.last() {
        Some(outermost) => PATTERN.is_match(&outermost.function),
        // A stripped library has no names for its builtins. A program may have unnamed code of its own.
        None => location.binary.as_ref().is_some_and(|it| it.file_name().starts_with("libnode.")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_library_and_the_collector_are_no_plumbing() {
        let hidden = [
            "Builtins_LdarHandler",
            "Builtins_KeyedLoadIC_Megamorphic",
            "v8::internal::(anonymous namespace)::Invoke",
        ];
        let shown = [
            "Builtins_ArrayMap",
            "v8::internal::Heap::CollectGarbage",
            "v8::Function::CallMe",
            "node::Start",
        ];
        assert_eq!(hidden.map(|it| is_plumbing(&Location::named(it))), [true; 3]);
        assert_eq!(shown.map(|it| is_plumbing(&Location::named(it))), [false; 4]);
    }
}
