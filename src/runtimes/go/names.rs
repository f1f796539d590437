//! Names Go code, with lines and inlined calls, from the table that even a stripped binary has.

use std::sync::Arc;

use super::Pclntab;
use super::pclntab::MAX_INLINING;
use crate::pipeline::{ElfAddress, Symbol};
use crate::runtimes::Names;

impl Names for Pclntab {
    #[cfg(feature = "live")]
    fn functions(&self) -> Vec<(String, std::ops::Range<u64>)> {
        // C code that was linked in has no lines.
        let of_go = Pclntab::functions(self).filter(|it| it.line(0).is_some());
        let each = of_go.filter_map(|it| {
            let end = it.start.0.checked_add(it.size.into())?;
            Some((String::from_utf8_lossy(it.name()?).into(), it.start.0..end))
        });
        each.collect()
    }

    #[cfg(feature = "live")]
    fn inlined_functions(&self, word: &str) -> Vec<String> {
        self.names().map(String::from_utf8_lossy).filter(|it| it.contains(word)).map(Into::into).collect()
    }

    fn symbols(&self, address: ElfAddress, text: &mut dyn FnMut(&[u8]) -> Arc<str>) -> Option<Vec<Symbol>> {
        let function = self.function_at(address)?;
        let (mut distance, mut symbols) = (u32::try_from(address.0 - function.start.0).ok()?, Vec::new());
        // Padding has no line, nor has C code that was linked in. The symbol tables name those.
        function.line(distance)?;
        let mut symbol = |name, start_line, distance| Symbol {
            file: function.file(distance).map(&mut *text),
            line: function.line(distance).unwrap_or(0),
            start_line,
            ..Symbol::of(text(name))
        };
        while symbols.len() < MAX_INLINING
            && let Some(inlined) = function.inlined(distance)
        {
            symbols.push(symbol(inlined.name, inlined.start_line, distance));
            distance = inlined.call;
        }
        symbols.push(symbol(function.name()?, function.start_line(), distance));
        Some(symbols)
    }
}
