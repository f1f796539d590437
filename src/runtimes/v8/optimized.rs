//! Reads what Maglev or TurboFan inlined into some code, from its
//! [`DeoptimizationData`](https://github.com/v8/v8/blob/main/src/objects/deoptimization-data.h).

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::function::{Function, Functions};
use super::heap::{Heap, Object, smi};
use super::positions::{Position, Table, source_positions};
use super::{safepoints, translation};
use crate::pipeline::Symbol;

const MAX_INLINED: usize = 1024;
/// Decoding a translation counts against a sample's budget as reading this many bytes does.
const TRANSLATION_COST: u64 = 16 << 10;

pub(super) struct Optimized {
    pub function: Arc<Function>,
    positions: Table<Position>,
    /// Each inlined call's position in its caller, and the function that it calls.
    inlined: Vec<(Position, Arc<Function>)>,
    /// If there are no positions: the functions at each return offset.
    translated: FxHashMap<u32, Vec<Symbol>>,
    /// The return offset that each trampoline stands for, in a frame whose code has been deoptimized.
    trampolines: FxHashMap<u32, u32>,
}

impl Optimized {
    /// The functions at `offset`, innermost first. Inlined builtins are left out.
    pub(super) fn symbols(&self, offset: u32, is_return: bool) -> Vec<Symbol> {
        let (offset, is_return) = self.trampolines.get(&offset).map_or((offset, is_return), |it| (*it, true));
        if let Some(symbols) = self.translated.get(&offset) {
            return symbols.clone();
        }
        let mut position = self.positions.at(offset.saturating_sub(is_return.into()) as i32);
        let mut symbols = Vec::new();
        // A caller precedes its callees in the list, so this ends.
        let mut outer = &self.inlined[..];
        while let Some(index) = position.and_then(Position::inlining) {
            let Some((call, function)) = outer.get(index) else { return Vec::new() };
            symbols.extend(function.source.as_ref().map(|it| it.symbol(position)));
            (position, outer) = (Some(*call), &outer[..index]);
        }
        symbols.extend(self.function.source.as_ref().map(|it| it.symbol(position)));
        symbols
    }

    pub(super) fn footprint(&self) -> usize {
        let translated: usize = self.translated.values().map(|symbols| size_of_val(&**symbols) + 32).sum();
        self.positions.footprint() + size_of_val(&*self.inlined) + translated + 16 * self.trampolines.len()
    }

    /// `end` is that of the code's instructions.
    pub(super) fn read(
        heap: &Heap<'_>,
        functions: &mut Functions,
        code: Object,
        end: u64,
        is_maglev: bool,
    ) -> Option<Self> {
        let layout = &heap.build.layout;
        let data = heap.field(code, layout.code_data)?;
        let literals = heap.object_in(data, layout.literals_index)?;
        // From Node.js 23 on, a wrapper is in between.
        let shared = heap.object_in(data, layout.function_index)?;
        let shared = heap.typed(shared, heap.build.types.shared).or_else(|| heap.field(shared, 8))?;
        let function = functions.current(heap, shared)?;
        // A function that was inlined into itself has no literal.
        let mut literal = |index: i32| match u64::try_from(index) {
            Ok(index) => functions.current(heap, heap.object_in(literals, index)?),
            Err(_) => Some(function.clone()),
        };

        let inlined = heap.byte_array(heap.object_in(data, layout.function_index + 1)?)?;
        let inlined =
            inlined.as_chunks().0.as_chunks().0.iter().take(MAX_INLINED).map(|[position, index]| {
                Some((Position(u64::from_le_bytes(*position)), literal(u64::from_le_bytes(*index) as i32)?))
            });
        let inlined = inlined.collect::<Option<_>>()?;
        let positions = heap.byte_array(heap.field(code, layout.code_data + 8)?)?;
        let positions = source_positions(&positions, layout.position_flag_bits)?;
        let calls = safepoints::calls(heap, end, is_maglev)?;

        let mut translated = FxHashMap::default();
        if positions.is_empty() && !layout.translation_operands.is_empty() {
            let all = heap.byte_array(heap.object_in(data, 0)?)?;
            for call in &calls {
                // Each point has three elements, of which the second is the start of its translation.
                let start = smi(heap.element(data, layout.function_index + 6 + 3 * u64::from(call.point))?)?;
                heap.memory.spend(TRANSLATION_COST)?;
                let frames = translation::frames(layout, &all, start.try_into().ok()?)?;
                let symbols: &mut Vec<_> = translated.entry(call.offset).or_default();
                for [bytecode, index] in frames {
                    heap.memory.spend(size_of::<Symbol>() as u64)?;
                    symbols.extend(
                        literal(index)?.source.as_ref().map(|it| it.symbol_at_bytecode(Some(bytecode))),
                    );
                }
            }
        }
        let trampolines = calls.iter().map(|call| (call.trampoline, call.offset)).collect();
        Some(Self { function, positions, inlined, translated, trampolines })
    }
}
