//! The smallest Go program, in the layout of Go 1.20. A fuzz target uses it too.

use std::sync::Arc;

use stackreel::LocalResolver;
use stackreel::pipeline::code::{Module, ModuleStorage};
use stackreel::pipeline::{Answer, FileOffset, Need, Resolver, Symbol};

const TEXT: u64 = 0x100;
const TABLE: u64 = 0x400;

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn halves(halves: &[u32]) -> Vec<u8> {
    halves.iter().flat_map(|half| half.to_le_bytes()).collect()
}

/// `main.outer` has 32 bytes. The first 16 are line 10, and the rest line 20 of the inlined `main.inner`.
fn table() -> Vec<u8> {
    [
        // The magic and the units; one function and one file; the text's start; the five parts' offsets.
        &words(&[0x0801_0000_ffff_fff1, 1, 1, 0, 72, 96, 100, 108, 128])[..],
        b"main.outer\0main.inner\0\0\0",
        &halves(&[0]),
        b"a.go\0\0\0\0",
        // At 1 the frame's size, at 4 the file, at 7 the lines, and at 12 the inlined call.
        &[0, 2, 32, 0, 2, 32, 0, 22, 16, 20, 16, 0, 0, 16, 2, 16, 0, 0, 0, 0],
        // The function's start and record, and its end.
        &halves(&[0, 16, 32, 0]),
        // Its fixed fields, its three further tables, and its four data.
        &halves(&[0, 0, 0, 0, 1, 4, 7, 3, 0, 0, 4 << 24, 0, 0, 12, !0, !0, !0, 216]),
        // The inlined call: its kind, its name, the place of the call, and its first line.
        &halves(&[0, 11, 0, 19]),
    ]
    .concat()
}

fn program(table: &[u8]) -> Vec<u8> {
    let mut module = [0; 48];
    (module[0], module[1], module[22], module[40]) = (TABLE, TABLE + 72, TEXT, TABLE);
    let names = b"\0.go.buildinfo\0.go.module\0.gopclntab\0";
    let sections = (TABLE + table.len() as u64).next_multiple_of(8);
    let mut file = [
        &b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x3e\0\x01\0\0\0"[..],
        &words(&[TEXT, 64, sections]),
        &[0, 0, 0, 0, 64, 0, 56, 0, 1, 0, 64, 0, 5, 0, 4, 0],
        // One executable segment holds it all.
        &words(&[5 << 32 | 1, 0, 0, 0, sections, sections, 8]),
        names,
    ]
    .concat();
    for (start, bytes) in [(0x200, &words(&module)[..]), (TABLE, table), (sections, &[0; 64])] {
        file.resize(start as usize, 0);
        file.extend(bytes);
    }
    let all = [(1, 1, 0, 1), (15, 1, 0x200, 8 * 48), (26, 1, TABLE, table.len()), (0, 3, 120, names.len())];
    for (name, kind, start, size) in all {
        file.extend(words(&[kind << 32 | name, 0, start, start, size as u64, 0, 1, 0]));
    }
    file
}

/// The names in its code, once `damage` has been XORed into its table or added to it.
pub fn names(damage: &[u8]) -> Vec<(FileOffset, Vec<Symbol>)> {
    let mut table = table();
    table.resize(table.len().max(damage.len()), 0);
    table.iter_mut().zip(damage).for_each(|(byte, change)| *byte ^= change);
    let module = Module::new("program", &[], ModuleStorage::Held(Arc::new(program(&table))));
    let resolver = LocalResolver::default();
    resolver.resolve(&Need::Tables(module.clone()), &mut Vec::new());
    let need = Need::Names(module, (0..TABLE).step_by(16).map(FileOffset).collect(), Vec::new());
    let Answer::Names(_, found, _) = resolver.resolve(&need, &mut Vec::new()) else { panic!() };
    assert!(found.iter().flat_map(|(_, symbols)| symbols).all(|symbol| !symbol.function.is_empty()));
    found
}
