//! Turns C++ and Rust linkage names into what their authors wrote.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions};

/// Back-references let a short name expand without bound. Past this, it stays mangled.
const MAX_NAME_BYTES: usize = 64 << 10;

/// Real template libraries nest deeper than the demangler's default limits allow.
const MAX_NESTING: u32 = 256;

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

/// The readable form of `name`, or `name` itself if it has none.
pub(crate) fn demangle(name: &str) -> String {
    rust(name).or_else(|| cpp(name)).unwrap_or_else(|| name.into())
}

fn rust(name: &str) -> Option<String> {
    if !name.starts_with("_R") && !name.starts_with("_ZN") {
        return None;
    }
    let mut text = Bounded::default();
    write!(text, "{:#}", rustc_demangle::try_demangle(name).ok()?).ok()?;
    Some(text.0)
}

fn cpp(name: &str) -> Option<String> {
    // Without the prefix, the demangler would take a C function called `f` for the type `float`.
    name.strip_prefix("_Z")?;
    let options = ParseOptions::default().recursion_limit(MAX_NESTING);
    let symbol = cpp_demangle::Symbol::new_with_options(name, &options).ok()?;
    let mut text = Bounded::default();
    let options = DemangleOptions::new().no_return_type().recursion_limit(MAX_NESTING);
    symbol.structured_demangle(&mut text, &options).ok()?;
    Some(text.0)
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn cpp_names_keep_their_parameters_and_lose_their_return_type() {
        assert_eq!(demangle("_ZN4shop4CartIiE8checkoutEv"), "shop::Cart<int>::checkout()");
        assert_eq!(demangle("_Z3maxIiET_S0_S0_"), "max<int>(int, int)");
    }

    #[test]
    fn rust_names_lose_their_hash_in_both_schemes() {
        assert_eq!(demangle("_ZN4crab4shop8checkout17h0123456789abcdefE"), "crab::shop::checkout");
        assert_eq!(demangle("_ZN4crab4main17h0123456789abcdefE.llvm.123"), "crab::main");
        assert_eq!(demangle("_RNvNtCs1234_4crab4shop8checkout"), "crab::shop::checkout");
    }

    #[test]
    fn other_names_stay_as_they_are() {
        for name in ["f", "i", "main", "Run", "ZN1aE", "_Z", "_Zombie", "_Reset"] {
            assert_eq!(demangle(name), name);
        }
    }
}
