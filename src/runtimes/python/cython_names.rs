//! Gives the functions that Cython generates the names that their source has.
//!
//! A symbol is a prefix for its kind, each scope as `3pkg_`, a counter, and the name:
//! `__pyx_pf_4shop_4Cart_2pay` is `shop.Cart.pay`. See `mangle` and `next_id` in
//! <https://github.com/cython/cython/blob/master/Cython/Compiler/Symtab.py>. A counter can look like a
//! scope's length, so `__pyx_pf_4shop_4pull_data` is `shop.pull_data` or `shop.pull.data`. The names that the
//! module keeps for its tracebacks settle that. Where they do not, the symbol stays.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::Symbol;
use crate::runtimes::Names;

const PREFIX: &str = "__pyx_";

/// Reads a file's [`Cython`] when the first of Cython's symbols is met in it.
#[derive(Default)]
pub(super) struct CythonNames(Option<Cython>);

impl Names for CythonNames {
    fn rename(
        &mut self,
        file: &Elf,
        symbols: &mut Vec<Symbol>,
        search: &mut dyn FnMut(&str) -> Vec<String>,
    ) -> Result<(), ElfError> {
        if !symbols.iter().any(|symbol| symbol.function.starts_with(PREFIX)) {
            return Ok(());
        }
        let constants =
            file.section(".rodata").filter(|_| self.0.is_none()).map(|it| file.read(it)).transpose();
        let bytes = constants.iter().flatten().next().map_or(&[][..], |it| (**it).as_ref());
        self.0.get_or_insert_with(|| Cython::new(bytes, search(PREFIX).into_iter())).rename(symbols);
        constants.map(drop)
    }
}

/// Bounds the work on a malformed symbol, which has one possible reading for each scope.
const MAX_SCOPES: usize = 32;

/// One way to read a symbol.
struct Reading<'a> {
    /// The enclosing modules and classes, joined by dots.
    scopes: String,
    counter: Option<u32>,
    name: &'a str,
}

/// What one binary knows of its functions.
#[derive(Default)]
pub(crate) struct Cython {
    /// The last two parts of each name in its tracebacks.
    known: FxHashSet<Box<str>>,
    /// The name of each wrapper, by its scopes and its counter.
    wrappers: FxHashMap<(String, u32), String>,
}

impl Cython {
    /// `constants` are the binary's read-only data, and `symbols` its functions.
    pub(crate) fn new(constants: &[u8], symbols: impl Iterator<Item = String>) -> Self {
        let texts = constants.split(|byte| *byte == 0).filter_map(|bytes| str::from_utf8(bytes).ok());
        let mut cython =
            Self { known: texts.filter_map(last_two).map(Box::from).collect(), ..Self::default() };
        for symbol in symbols {
            if let Some(("pw", rest)) = kind_of(&symbol)
                && let Some(Reading { scopes, counter: Some(counter), name }) =
                    cython.only_reading("pw", rest)
            {
                cython.wrappers.insert((scopes, counter), name.into());
            }
        }
        cython
    }

    /// Renames the functions at one address, innermost first. A body that is inlined into its wrapper
    /// is one call, and so one frame.
    pub(crate) fn rename(&self, symbols: &mut Vec<Symbol>) {
        let mut inner = None;
        symbols.retain_mut(|symbol| {
            let name = self.source_name(&symbol.function);
            let is_wrapper = name.is_some() && name == inner && symbol.function.contains("__pyx_pw_");
            if let Some(name) = &name {
                symbol.function = name.as_str().into();
            }
            inner = name;
            !is_wrapper
        });
    }

    /// The dotted name of the source's function for which `symbol` was generated, if that is certain.
    fn source_name(&self, symbol: &str) -> Option<String> {
        match kind_of(symbol)? {
            ("pymod", rest) => Some(format!("{}.<module>", rest.strip_prefix("exec_")?)),
            // The body of a generator or a coroutine has no name, but the next counter after its wrapper.
            ("gb", rest) => readings(rest).filter(|it| it.name.starts_with("generator")).find_map(|it| {
                let key = (it.scopes, it.counter?.checked_sub(1)?);
                self.wrappers.get(&key).map(|name| format!("{}.{name}", key.0))
            }),
            // A Python function's wrapper and its body, and a `cdef` function.
            (kind @ ("pw" | "pf" | "f"), rest) => {
                self.only_reading(kind, rest).map(|it| format!("{}.{}", it.scopes, it.name))
            }
            _ => None,
        }
    }

    fn only_reading<'a>(&self, kind: &str, rest: &'a str) -> Option<Reading<'a>> {
        let fits = |it: &Reading<'_>| kind == "pf" || it.counter.is_some() == (kind == "pw");
        let mut all: Vec<_> = readings(rest).filter(|it| fits(it) && !it.name.contains(PREFIX)).collect();
        if all.len() > 1 {
            all.retain(|it| {
                last_two(&format!("{}.{}", it.scopes, it.name)).is_some_and(|it| self.known.contains(it))
            });
        }
        all.into_iter().exactly_one().ok()
    }
}

/// A symbol's kind, and what follows it up to C++'s parameters or a compiler's ending.
fn kind_of(symbol: &str) -> Option<(&str, &str)> {
    let symbol = symbol.split(['(', '.']).next()?.strip_prefix(PREFIX)?;
    // Each specialization of a function with fused types has a prefix of its own.
    let symbol = symbol.strip_prefix("fuse_").map_or(Some(symbol), |it| Some(it.split_once(PREFIX)?.1))?;
    symbol.split_once('_')
}

fn last_two(name: &str) -> Option<&str> {
    let scopes = &name[..name.rfind('.')?];
    Some(&name[scopes.rfind('.').map_or(0, |dot| dot + 1)..])
}

fn split_number(text: &str) -> (Option<u32>, &str) {
    let rest = text.trim_start_matches(|it: char| it.is_ascii_digit());
    (text[..text.len() - rest.len()].parse().ok(), rest)
}

/// A reading for each number of scopes that `text` can begin with.
fn readings(mut text: &str) -> impl Iterator<Item = Reading<'_>> {
    let mut scopes = Vec::new();
    let all = std::iter::from_fn(move || {
        let (length, rest) = split_number(text);
        let (scope, rest) = rest.split_at_checked(length? as usize)?;
        text = rest.strip_prefix('_')?;
        scopes.push(scope);
        let (counter, name) = split_number(text);
        Some(Reading { scopes: scopes.join("."), counter, name })
    });
    all.take(MAX_SCOPES).filter(|reading| !reading.name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::Cython;

    #[test]
    fn symbols_get_their_source_names_where_those_are_certain() {
        let tracebacks =
            b"shop.pull_data\0shop.Cart.__len__\0shop.apply_2d\0shop.Cart.size.__get__\0shop.relay\0";
        let cython = Cython::new(tracebacks, ["__pyx_pw_4shop_7relay".into()].into_iter());
        for (symbol, wanted) in [
            ("__pyx_pf_4shop_crunch", Some("shop.crunch")),
            ("__pyx_pw_4shop_1crunch(_object*, _object*)", Some("shop.crunch")),
            ("__pyx_pf_4shop_4pull_data.constprop.0", Some("shop.pull_data")),
            ("__pyx_pf_4shop_4Cart_5__len__", Some("shop.Cart.__len__")),
            ("__pyx_pw_4shop_5apply_2d", Some("shop.apply_2d")),
            ("__pyx_pf_4shop_4Cart_4size___get__", Some("shop.Cart.size.__get__")),
            ("__pyx_fuse_1__pyx_f_3pkg_4shop_4Cart_add_up", Some("pkg.shop.Cart.add_up")),
            ("__pyx_gb_4shop_8generator1", Some("shop.relay")),
            ("__pyx_pymod_exec_shop", Some("shop.<module>")),
            ("__pyx_pf_4shop_4push_data", None),
            ("__pyx_gb_4shop_4Cart_8generator", None),
            ("__pyx_tp_new_4shop_Cart", None),
            ("__pyx_pf_99shop_", None),
        ] {
            assert_eq!(cython.source_name(symbol).as_deref(), wanted, "{symbol}");
        }
    }
}
