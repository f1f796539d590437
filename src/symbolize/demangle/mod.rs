//! Demangles C++ and Rust linkage names.

#[cfg(test)]
mod agreement;
mod itanium;

use std::fmt::{self, Write};

/// Back-references let a short name expand without bound. Past this, it stays mangled.
const MAX_NAME_BYTES: usize = 64 << 10;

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
    rust(name).or_else(|| itanium::demangle(name, MAX_NAME_BYTES)).unwrap_or_else(|| name.into())
}

fn rust(name: &str) -> Option<String> {
    // Only the trailing hash distinguishes Rust's legacy mangling from the name of a C++ variable.
    let is_hash = |it: &[u8]| it.starts_with(b"17h") && it[3..19].iter().all(u8::is_ascii_hexdigit);
    if !(name.starts_with("_R") || name.starts_with("_ZN") && name.as_bytes().windows(20).any(is_hash)) {
        return None;
    }
    let mut text = Bounded::default();
    write!(text, "{:#}", rustc_demangle::try_demangle(name).ok()?).ok()?;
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
    fn cpp_names_of_every_kind_come_out_whole() {
        for (name, wanted) in [
            (
                "_ZSt4swapIiENSt9enable_ifIXsrSt6__and_IJSt6__not_ISt15__is_tuple_likeIT_EEEE5valueEvE4typeERS4_SA_",
                "std::swap<int>(int&, int&)",
            ),
            ("_Z1fIJEEvN1AIiJDpT_EEE", "f<>(A<int>)"),
            ("_Z1fIJRicEEvDpOT_", "f<int&, char>(int&, char&&)"),
            ("_Z1fPFPA3_iiEM1AKFvvE", "f(int (*(*)(int)) [3], void (A::*)() const)"),
            ("_Z1kIiEPFviET_", "k<int>(int)"),
            ("_Z1cIFviEEvRKT_", "c<void (int)>(void (&)(int))"),
            (
                "_ZN1AIiLj4EEltIcEEbT_.isra.0.cold",
                "A<int, 4u>::operator< <char>(char) [clone .isra.0] [clone .cold]",
            ),
            ("_ZNK1AcvT_IiEEv", "A::operator int<int>() const"),
            ("_ZZ4mainENKUlT_E0_clIiEEDaS_", "main::{lambda(auto:1)#2}::operator()<int>(int) const"),
            ("_ZN12_GLOBAL__N_11xE", "(anonymous namespace)::x"),
            ("_ZThn16_N1AB5cxx11D1Ev@@V1", "non-virtual thunk to A[abi:cxx11]::~A()@@V1"),
            ("_Z1fIiTnNSt9enable_ifILb1EiE4typeELi0EEvT_Q1CIS3_E", "f<int, 0>(int)"),
            // `S1_` is the `T_` of `g` where it first comes, and that of `f` at the end.
            ("_Z1fIZ1gIiEvOT_E1LEvRS1_", "f<g<int>(int&&)::L>(g<int>(int&&)::L&)"),
        ] {
            assert_eq!(demangle(name), wanted);
        }
    }

    #[test]
    fn names_that_nest_or_expand_without_bound_stay_mangled() {
        let doubling = |open: &str| {
            (0..30)
                .map(|it| {
                    format!("{open}S{0}_S{0}_E", char::from_digit(it, 36).unwrap().to_ascii_uppercase())
                })
                .collect::<String>()
        };
        for name in [
            format!("_Z1f{}i", "P".repeat(50_000)),
            format!("_Z1fIX{}Li1EEEvv", "ng".repeat(20_000)),
            format!("_Z1fI{}", "J".repeat(50_000)),
            format!("_Z{}", "Z".repeat(50_000)),
            format!("_ZN{}Ev", "1a".repeat(20_000)),
            format!("_Z1f1A1B{}", doubling("Fv")),
            "_Z1fIT_EvT_".into(),
        ] {
            assert_eq!(demangle(&name), name);
        }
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
