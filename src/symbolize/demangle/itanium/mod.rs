//! Demangles C++ names as GNU `c++filt` spells them, but without a function's return type.
//!
//! The grammar is that of <https://itanium-cxx-abi.github.io/cxx-abi/abi.html#mangling>. It is parsed
//! here because no library fits: `cpp_demangle` and LLVM's demangler differ from `c++filt` on 1% to
//! 10% of a real program's symbols, and libiberty is C under the LGPL that would read untrusted files.

mod expressions;
mod names;
mod operators;
mod parser;
mod print;
mod tree;
mod types;

/// How deep the parser and the printer may call themselves.
const MAX_NESTING: u32 = 256;

/// The readable form of `symbol`, if it is a mangled name and that form has at most `max_bytes`.
pub(super) fn demangle(symbol: &str, max_bytes: usize) -> Option<String> {
    let encoding = symbol.strip_prefix("_Z").filter(|it| it.len() <= max_bytes)?;
    // The two forms of a dependent name can only be told apart by whether the whole symbol parses.
    [false, true].into_iter().find_map(|has_old_scopes| {
        let mut parser = parser::Parser::new(encoding, has_old_scopes);
        let root = parser.symbol()?;
        print::print(&parser.tree, root, max_bytes)
    })
}
