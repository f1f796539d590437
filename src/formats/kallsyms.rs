//! `/proc/kallsyms`: the kernel's symbols, which have addresses but no sizes.

use std::collections::BTreeMap;
use std::ops::Range;

const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Copy)]
pub(crate) struct KernelSymbol<'a> {
    pub address: u64,
    pub name: &'a str,
    /// The module's name, or a word such as `bpf`; empty for the kernel itself.
    pub owner: &'a str,
    is_code: bool,
    is_global: bool,
}

fn parse(line: &str) -> Option<KernelSymbol<'_>> {
    let mut fields = line.split_ascii_whitespace();
    let (address, kind, name) =
        (u64::from_str_radix(fields.next()?, 16).ok()?, fields.next()?, fields.next()?);
    let owner = fields.next().unwrap_or_default().trim_matches(['[', ']']);
    // These mark where code ends.
    let is_code = matches!(kind, "t" | "T" | "w" | "W") && !matches!(name, "_etext" | "_einittext");
    Some(KernelSymbol { address, name, owner, is_code, is_global: kind == "T" })
}

fn leading_address(line: &[u8]) -> Option<u64> {
    let (mut digits, mut address) = ([b'0'; 16], [0; 8]);
    let given = &line[..memchr::memchr(b' ', line)?];
    digits[16usize.checked_sub(given.len())?..].copy_from_slice(given);
    hex::decode_to_slice(digits, &mut address).ok().map(|()| u64::from_be_bytes(address))
}

pub(crate) struct Kallsyms {
    text: Vec<u8>,
    /// Each symbol's address and the start of its line, by rising address.
    lines: Vec<(u64, usize)>,
    /// The address of `_text`, unless addresses are hidden.
    pub start: Option<u64>,
}

impl Kallsyms {
    pub(crate) fn new(text: Vec<u8>) -> Self {
        let mut lines = Vec::with_capacity(memchr::memchr_iter(b'\n', &text).count() + 1);
        let (mut start, mut offset) = (None, 0);
        for end in memchr::memchr_iter(b'\n', &text).chain([text.len()]) {
            // Few of the lines are ever needed, so the rest of each is parsed only then.
            let line = text[offset..end].trim_ascii_end();
            if let Some(address @ 1..) = leading_address(line) {
                lines.push((address, offset));
                // Some architectures list only `_stext`, and then perf counts from that too.
                if line.ends_with(b" _text") || (line.ends_with(b" _stext") && start.is_none()) {
                    start = Some(address);
                }
            }
            offset = end + 1;
        }
        // The kernel's own symbols come in order, which this sort makes use of.
        lines.sort();
        Self { text, lines, start }
    }

    fn symbol(&self, (_, offset): &(u64, usize)) -> Option<KernelSymbol<'_>> {
        parse(str::from_utf8(self.text[*offset..].split(|byte| *byte == b'\n').next()?).ok()?)
    }

    /// The last symbol at or before `address`, if it is a function. Among aliases, the one with the fewest
    /// leading underscores wins, and then a global one.
    pub(crate) fn find(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let before = &self.lines[..self.lines.partition_point(|(start, _)| *start <= address)];
        let start = before.last()?.0;
        let aliases = before.iter().rev().take_while(|(other, _)| *other == start).take(32);
        let rank =
            |it: &KernelSymbol<'_>| (it.name.bytes().take_while(|byte| *byte == b'_').count(), !it.is_global);
        aliases.filter_map(|line| self.symbol(line)).filter(|symbol| symbol.is_code).min_by_key(rank)
    }

    /// Every function with the addresses that it can cover: up to the next symbol or, if that
    /// belongs to another owner, to the end of the page after its first.
    pub(crate) fn functions(&self) -> impl Iterator<Item = (KernelSymbol<'_>, Range<u64>)> {
        let mut symbols = self.lines.iter().filter_map(|line| self.symbol(line)).peekable();
        let all = std::iter::from_fn(move || {
            let symbol = symbols.next()?;
            let pages = (symbol.address | (PAGE_BYTES - 1)).saturating_add(1 + PAGE_BYTES);
            let end = symbols.peek().map_or(pages, |next| match next.owner == symbol.owner {
                true => next.address,
                false => next.address.min(pages),
            });
            Some((symbol, symbol.address..end))
        });
        all.filter(|(symbol, _)| symbol.is_code)
    }
}

/// The modules in `/proc/modules`, each with the address of its code.
pub(crate) fn parse_modules(text: &str) -> BTreeMap<String, u64> {
    let module = |line: &str| {
        let mut fields = line.split(' ');
        Some((fields.next()?.into(), u64::from_str_radix(fields.nth(4)?.strip_prefix("0x")?, 16).ok()?))
    };
    text.lines().filter_map(module).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "1000 T _text\n1000 T startup\n1100 t __alias\n1100 T read\n1200 T _etext\n\
                        9040 t ext4_read\t[ext4]\n9000 t ext4_open\t[ext4]\n20000 t bpf_prog_1\t[bpf]\n";

    #[test]
    fn an_address_has_the_last_function_before_it_and_none_past_the_code() {
        let symbols = Kallsyms::new(TEXT.into());
        let found =
            [0xfff, 0x1000, 0x11ff, 0x1200, 0x9041].map(|it| symbols.find(it).map(|it| (it.name, it.owner)));
        assert_eq!(
            found,
            [None, Some(("startup", "")), Some(("read", "")), None, Some(("ext4_read", "ext4"))]
        );
        let ends: Vec<_> = symbols.functions().map(|(_, range)| range.end).skip(3).collect();
        assert_eq!((symbols.start, ends), (Some(0x1000), vec![0x1200, 0x9040, 0xb000, 0x22000]));
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        let symbols = Kallsyms::new("0000 T _text\n0000 T read\n".into());
        assert!(symbols.start.is_none() && symbols.find(5).is_none());
    }

    #[test]
    fn a_module_is_listed_with_its_address() {
        assert_eq!(parse_modules("ext4 983040 1 - Live 0xffc0 (E)\n"), [("ext4".into(), 0xffc0)].into());
    }
}
