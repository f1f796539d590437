//! The names and lines of Java methods. See
//! [`constMethod.hpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/share/oops/constMethod.hpp).

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::JAVA;
use super::layout::MethodLayout;
use super::smap::LineMap;
use super::unloading::Reading;
use super::unsigned5::Unsigned5;
use crate::pipeline::{Location, Symbol, Time};
use crate::runtimes::Memory;
use crate::runtimes::locations::managed_location;

/// The cache is emptied when it holds about this much.
const MAX_CACHED_BYTES: usize = 8 << 20;
const MAX_NAME_BYTES: u64 = 1024;
const MAX_LINE_TABLE_BYTES: u64 = 64 << 10;
/// The most that a class file allows, for the entries of its pool and the bytes of each.
const MAX_POOL_SIZE: u64 = 0xffff;
const HAS_LINE_TABLE: u64 = 1;
/// An agent that redefines a class frees its methods with no unloading, so each is read again after this long.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
struct Description {
    function: Arc<str>,
    file: Option<Arc<str>>,
    bytecode: Range<u64>,
    /// Each line with the index of its first bytecode, by rising index.
    lines: Vec<(u32, u32)>,
}

pub(super) struct Method {
    description: Description,
    /// Another method may have been at its address before this time.
    valid_from: Time,
    /// The latest epoch in which it was read for a sample of that same epoch. Only that shows that it was alive,
    /// since an unloaded method stays readable until its memory is reused.
    alive_in: Option<u64>,
    /// When it was first read, or `alive_in` last changed.
    changed: Time,
    /// When it was last read, and in which epoch.
    checked: (Time, u64),
    /// By line. Samples share them, so the pipeline need not compare their names.
    locations: FxHashMap<u32, Arc<Location>>,
}

impl Method {
    /// The addresses of its bytecode. A native method has none.
    pub(super) fn bytecode(&self) -> Range<u64> {
        self.description.bytecode.clone()
    }

    /// Its name, with the line of the bytecode at `index`.
    pub(super) fn symbol(&self, index: Option<u32>) -> Symbol {
        let Description { function, file, .. } = &self.description;
        Symbol { file: file.clone(), line: self.line(index), ..Symbol::of(function.clone()) }
    }

    pub(super) fn location(&mut self, index: Option<u32>) -> Arc<Location> {
        let line = self.line(index);
        self.locations.get(&line).cloned().unwrap_or_else(|| {
            let location = managed_location(&JAVA, vec![self.symbol(index)]);
            self.locations.insert(line, location.clone());
            location
        })
    }

    fn line(&self, index: Option<u32>) -> u32 {
        let lines = &self.description.lines;
        let before = index.map_or(0, |index| lines.partition_point(|(start, _)| *start <= index));
        lines[..before].last().map_or(0, |(_, line)| *line)
    }
}

pub(super) struct Methods {
    pub layout: MethodLayout,
    pub version: u64,
    by_address: FxHashMap<u64, Method>,
    /// By the pool and the name of a Kotlin class, where in that pool its line map is.
    line_maps: FxHashMap<(u64, String), Option<u64>>,
    cached_bytes: usize,
}

impl Methods {
    pub(super) fn new(layout: MethodLayout, version: u64) -> Self {
        Self {
            layout,
            version,
            by_address: FxHashMap::default(),
            line_maps: FxHashMap::default(),
            cached_bytes: 0,
        }
    }

    /// The `Method` at `address`, if one is known to have been there when the sample was taken.
    pub(super) fn get(&mut self, reading: &Reading<'_>, address: u64) -> Option<&mut Method> {
        let Reading { taken, epoch, epoch_taken, is_calm, .. } = *reading;
        let lasts = if is_calm { TRUSTED_FOR } else { Duration::ZERO };
        let is_outdated = |it: &Method| {
            it.checked.0.after(lasts) < taken
                || it.checked.1 != epoch
                || (epoch_taken == epoch && it.alive_in != Some(epoch))
        };
        if self.by_address.get(&address).is_none_or(is_outdated) {
            self.refresh(reading, address);
        }
        // If it was alive before an unloading and is the same after it, it does not matter on which side of that
        // the sample was taken. Between two unloadings, another method may have come and gone.
        self.by_address.get_mut(&address).filter(|it| {
            it.valid_from <= taken
                && it.alive_in == Some(epoch_taken)
                && it.checked.1 == epoch
                && epoch <= epoch_taken + 1
        })
    }

    /// If no method can be read, as when the process has ended, the one that was cached stays.
    fn refresh(
        &mut self,
        &Reading { memory, now, epoch, epoch_taken, .. }: &Reading<'_>,
        address: u64,
    ) -> Option<()> {
        let description = self.describe(memory, address)?;
        let (alive_in, checked) = ((epoch_taken == epoch).then_some(epoch), (now, epoch));
        match self.by_address.get_mut(&address) {
            Some(known) if known.description == description => {
                known.checked = checked;
                if alive_in > known.alive_in {
                    (known.alive_in, known.changed) = (alive_in, now);
                }
            }
            known => {
                // With no unloading since it was alive, only the change itself shows that it was replaced.
                let valid_from =
                    if known.is_some_and(|it| it.alive_in == Some(epoch)) { now } else { Time(0) };
                self.cached_bytes += description.footprint();
                if self.cached_bytes > MAX_CACHED_BYTES {
                    (self.by_address, self.line_maps, self.cached_bytes) = Default::default();
                }
                let locations = FxHashMap::default();
                self.by_address.insert(
                    address,
                    Method { description, valid_from, alive_in, changed: now, checked, locations },
                );
            }
        }
        Some(())
    }

    pub(super) fn forget_read_at(&mut self, time: Time) {
        self.by_address.retain(|_, method| method.changed != time);
    }

    fn describe(&mut self, memory: &dyn Memory, method: u64) -> Option<Description> {
        let at = &self.layout;
        let constant = at.const_method.pointer(memory, method)?;
        let pool = at.pool.pointer(memory, constant)?;
        let holder = at.holder.pointer(memory, pool)?;
        let class = at.class_name(memory, holder)?;
        let name = at.pool_symbol(memory, pool, at.name_index.size(memory, constant)?)?;
        let file_index = at.file_index.size(memory, if at.is_file_in_pool { pool } else { holder })?;
        // As in a source tree, the file lies in its package's folder.
        let folder = &class[..class.rfind('/').map_or(0, |it| it + 1)];
        let file_name = at.pool_symbol(memory, pool, file_index);
        let file = file_name.as_ref().map(|file| format!("{folder}{file}").into());

        // The bytecode follows the `ConstMethod`, and the line table follows that.
        let start = constant + at.const_method_bytes;
        let bytecode = start..start + at.code_size.size(memory, constant)?;
        let rest =
            (constant + 8 * at.const_method_words.size(memory, constant)?).checked_sub(bytecode.end)?;
        let mut lines = match at.flags.number(memory, constant)? & HAS_LINE_TABLE {
            0 => Vec::new(),
            _ => {
                let table =
                    memory.bytes(bytecode.end, rest.min(MAX_LINE_TABLE_BYTES), MAX_LINE_TABLE_BYTES)?;
                lines(Unsigned5::new(&table, self.version))
            }
        };
        if let Some(file) = file_name.filter(|it| it.ends_with(".kt")) {
            let index = self.line_maps.entry((pool, class.clone())).or_insert_with(|| {
                self.cached_bytes += 64 + class.len();
                let length = at.pool_length.size(memory, pool)?.min(MAX_POOL_SIZE);
                (1..length).rfind(|index| at.line_map(memory, (pool, *index), &file).is_some())
            });
            if let Some(map) = index.and_then(|index| at.line_map(memory, (pool, index), &file)) {
                lines.iter_mut().for_each(|(_, line)| *line = map.own_line(*line));
            }
        }
        Some(Description {
            function: format!("{}.{name}", shown_class(&class)).into(),
            file,
            bytecode,
            lines,
        })
    }
}

impl Description {
    /// With room for a location for some of its lines.
    fn footprint(&self) -> usize {
        size_of::<Method>() + 2 * self.function.len() + 256 + 64 * self.lines.len()
    }
}

impl MethodLayout {
    /// As the JVM writes it: `java/lang/String`.
    pub(super) fn class_name(&self, memory: &dyn Memory, class: u64) -> Option<String> {
        self.symbol(memory, self.class_name.pointer(memory, class)?)
    }

    /// The text at `index` in a constant pool, where 0 stands for none.
    pub(super) fn pool_symbol(&self, memory: &dyn Memory, pool: u64, index: u64) -> Option<String> {
        (1..self.pool_length.size(memory, pool)?).contains(&index).then_some(())?;
        // JDK 8 marks some entries in the lowest bit.
        self.symbol(memory, memory.pointer(pool + self.pool_bytes + 8 * index)? & !1)
    }

    /// The line map of `file`, if this entry of a pool is all of it. HotSpot keeps a class's `SourceDebugExtension`
    /// only for a debugger, but Kotlin 1.8 and later repeat it in an annotation, whose text is in the pool.
    fn line_map(&self, memory: &dyn Memory, (pool, index): (u64, u64), file: &str) -> Option<LineMap> {
        let symbol = memory.pointer(pool + self.pool_bytes + 8 * index)? & !1;
        let body = |length| memory.bytes(symbol + self.symbol_body.offset, length, MAX_POOL_SIZE);
        (body(5)? == b"SMAP\n").then_some(())?;
        let text = body(self.symbol_length.size(memory, symbol)?)?;
        text.ends_with(b"*E\n").then(|| LineMap::parse(&String::from_utf8_lossy(&text), file))
    }

    fn symbol(&self, memory: &dyn Memory, symbol: u64) -> Option<String> {
        let length = self.symbol_length.size(memory, symbol)?.min(MAX_NAME_BYTES);
        let text = memory.bytes(symbol + self.symbol_body.offset, length, MAX_NAME_BYTES)?;
        // Java's modified UTF-8 has no byte 0, so that shows memory which is no symbol.
        (length > 0 && !text.contains(&0)).then(|| String::from_utf8_lossy(&text).into())
    }
}

/// With dots, and without the address that ends the name of a hidden class, such as a lambda's.
fn shown_class(name: &str) -> String {
    let hidden =
        name.rsplit_once("+0x").filter(|(_, address)| address.bytes().all(|it| it.is_ascii_hexdigit()));
    hidden.map_or(name, |(name, _)| name).replace('/', ".")
}

/// Each entry is a step of the bytecode's index and the line: both in one byte, or else after the byte 255.
/// See `CompressedLineNumberReadStream` in
/// [`method.cpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/share/oops/method.cpp).
fn lines(mut table: Unsigned5<'_>) -> Vec<(u32, u32)> {
    let (mut index, mut line) = (0u32, 0u32);
    let entries = std::iter::from_fn(|| {
        let steps = match table.byte()? {
            0 => return None,
            255 => (table.signed()?, table.signed()?),
            both => (i32::from(both >> 3), i32::from(both & 7)),
        };
        (index, line) = (index.wrapping_add_signed(steps.0), line.wrapping_add_signed(steps.1));
        Some((index, line))
    });
    let mut lines: Vec<_> = entries.collect();
    lines.sort_by_key(|(index, _)| *index);
    // Of several lines that begin at one bytecode, Java's own stack traces show the first.
    lines.dedup_by_key(|(index, _)| *index);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_table_has_short_and_long_steps() {
        let table = [255, 0, 80, 4 << 3 | 1, 255, 6, 3, 0, 9];
        assert_eq!(lines(Unsigned5::new(&table, 17)), [(0, 40), (4, 41), (7, 39)]);
    }

    #[test]
    fn a_hidden_class_has_the_same_name_in_every_run() {
        assert_eq!(shown_class("shop/Cart$$Lambda+0x00007f0c10001000"), "shop.Cart$$Lambda");
        assert_eq!(shown_class("shop/A+0xygen"), "shop.A+0xygen");
    }
}
