//! Decides once for each address how its frame is unwound, from the CFI and the machine code.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::cfi::{Cfi, Context};
use super::code::{Code, Missing};
use super::fast::{FastRule, FastRuleCache};
use super::isa::{self, Isa};
use super::rule::{Recover, Rule};
use crate::pipeline::{
    Answer, ElfAddress, FileOffset, Module, ModuleId, Need, Section, Segment, UnwindTables,
};
use crate::runtimes::frame_table::{self, Role};

/// The cache is emptied when it holds this many addresses.
const MAX_STRATEGIES: usize = 1 << 18;

/// How the frame at one address is unwound.
#[derive(Clone, Debug)]
pub(super) enum Strategy {
    /// The outermost frame of a thread.
    Root,
    /// The outermost frame of a fiber. `makecontext` and its like plant the first address of a function as
    /// the return address, so no call precedes it.
    FiberRoot,
    /// The CFI gives this rule. The fast walk can apply it if it has a [`FastRule`] too.
    Cfi(Arc<Rule>, Option<FastRule>),
    /// A runtime's frame table gives this rule, which holds unless the role is to switch stacks.
    Table(Role, Arc<Rule>, Option<FastRule>),
    /// Rules inferred from the instructions, best first. One is accepted if its return address follows a
    /// call.
    Inferred(Arc<[Rule]>),
    /// Generated code, which by convention keeps frame pointers.
    Generated,
    /// The file could not be read, so a step by frame pointer may skip frames.
    Unreadable,
}

struct ModuleTables {
    isa: &'static dyn Isa,
    entry: ElfAddress,
    /// From `.eh_frame`, and then from `.debug_frame`.
    cfi: [Cfi; 2],
    /// The rows of `.eh_frame` that have been evaluated, by their first address, each with its end. Most addresses of
    /// a function are in one row.
    rows: BTreeMap<u64, (u64, Strategy)>,
    frame_table: Section,
    code: Code,
}

#[derive(Default)]
pub(super) struct Classifier {
    /// `None` for a module whose file could not be read.
    modules: FxHashMap<ModuleId, Option<Box<ModuleTables>>>,
    /// By module, site, and whether the site is a program counter rather than inside a call.
    strategies: FxHashMap<(ModuleId, FileOffset, bool), Strategy>,
    by_code: FxHashMap<(ModuleId, FileOffset), Option<Arc<Rule>>>,
    frame_pointers: FxHashMap<(ModuleId, FileOffset), Option<u64>>,
    /// A program has few distinct rules, so strategies share them.
    rules: FxHashSet<Arc<Rule>>,
    context: Box<Context>,
    pub fast_rules: FastRuleCache,
}

impl Classifier {
    pub(super) fn add_answer(&mut self, answer: &Answer) {
        let is_outdated = match answer {
            Answer::Tables(module, tables) => match (self.modules.get(&module.id), tables) {
                (Some(Some(_)), _) | (Some(None), None) => false,
                (None | Some(None), tables) => {
                    self.modules.insert(module.id, tables.as_deref().map(Self::index)).is_some()
                }
            },
            Answer::Code(module, offset, block) => match self.modules.get_mut(&module.id) {
                Some(Some(tables)) => tables.code.add(*offset, block.clone()),
                _ => false,
            },
            Answer::Names(..) | Answer::Ranges(..) | Answer::LockSymbols(..) => false,
        };
        if is_outdated {
            self.forget_addresses();
        }
    }

    fn forget_addresses(&mut self) {
        self.strategies.clear();
        self.modules.values_mut().flatten().for_each(|tables| tables.rows.clear());
        self.by_code.clear();
        self.frame_pointers.clear();
    }

    pub(super) fn retain(&mut self, is_needed: &dyn Fn(ModuleId) -> bool) {
        self.modules.retain(|id, _| is_needed(*id));
        self.strategies.retain(|(id, ..), _| is_needed(*id));
        self.by_code.retain(|(id, _), _| is_needed(*id));
        self.frame_pointers.retain(|(id, _), _| is_needed(*id));
        self.rules.retain(|rule| Arc::strong_count(rule) > 1);
    }

    fn index(tables: &UnwindTables) -> Box<ModuleTables> {
        let code = Code { segments: tables.segments.clone(), ..Code::default() };
        let (isa, frame_table) = (isa::of(tables.arch), tables.frame_table.clone());
        let (cfi, rows) = (Cfi::both(tables), BTreeMap::new());
        Box::new(ModuleTables { isa, entry: tables.entry, cfi, rows, frame_table, code })
    }

    /// The strategy for the frame at `site`, which is a program counter if `is_exact`, and else
    /// the byte before a return address.
    #[inline]
    pub(super) fn classify(
        &mut self,
        module: &Arc<Module>,
        site: FileOffset,
        is_exact: bool,
    ) -> Result<&Strategy, Need> {
        if self.strategies.len() >= MAX_STRATEGIES {
            self.forget_addresses();
            self.rules.clear();
        }
        Ok(match self.strategies.entry((module.id, site, is_exact)) {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(_) if module.is_anonymous() => &Strategy::Generated,
            Entry::Vacant(slot) => match self.modules.get_mut(&module.id) {
                None => return Err(Need::Tables(module.clone())),
                Some(None) => slot.insert(Strategy::Unreadable),
                Some(Some(tables)) => {
                    let strategy = tables.classify(site, is_exact, &mut self.rules, &mut self.context);
                    slot.insert(strategy.map_err(|it| it.need(module))?)
                }
            },
        })
    }

    /// The rule at `pc`, inferred by following the instructions to a `ret`. It ignores the CFI.
    pub(super) fn rule_from_code(
        &mut self,
        module: &Arc<Module>,
        pc: FileOffset,
    ) -> Result<Option<Arc<Rule>>, Need> {
        let Some(Some(tables)) = self.modules.get(&module.id) else { return Ok(None) };
        Ok(match self.by_code.entry((module.id, pc)) {
            Entry::Occupied(cached) => cached.get().clone(),
            Entry::Vacant(slot) => {
                let rule = tables.isa.by_return(&tables.code, pc.0, true);
                slot.insert(rule.map_err(|it| it.need(module))?.map(Arc::new)).clone()
            }
        })
    }

    /// How far the frame pointer is above the stack pointer at `pc`, by its function's prologue.
    pub(super) fn frame_pointer_distance(
        &mut self,
        module: &Arc<Module>,
        pc: FileOffset,
        is_exact: bool,
    ) -> Result<Option<u64>, Need> {
        let Some(Some(tables)) = self.modules.get(&module.id) else { return Ok(None) };
        Ok(match self.frame_pointers.entry((module.id, pc)) {
            Entry::Occupied(cached) => *cached.get(),
            Entry::Vacant(slot) => {
                let start = tables.function_start(FileOffset(pc.0.wrapping_sub(u64::from(!is_exact))));
                let distance = start
                    .map_or(Ok(None), |start| tables.isa.frame_pointer_distance(&tables.code, start, pc.0));
                *slot.insert(distance.map_err(|it| it.need(module))?)
            }
        })
    }

    /// Whether `offset` is a plausible return address. It is taken to be if the code cannot be read.
    pub(super) fn is_return_address(&self, module: &Arc<Module>, offset: FileOffset) -> Result<bool, Need> {
        let tables = match self.modules.get(&module.id) {
            None if !module.is_anonymous() => return Err(Need::Tables(module.clone())),
            None | Some(None) => return Ok(true),
            Some(Some(tables)) => tables,
        };
        let answer = tables.isa.is_return_address(&tables.code, offset.0);
        Ok(answer.map_err(|it| it.need(module))? || tables.begins_function(offset))
    }
}

impl ModuleTables {
    #[cold]
    fn classify(
        &mut self,
        site: FileOffset,
        is_exact: bool,
        rules: &mut FxHashSet<Arc<Rule>>,
        context: &mut Context,
    ) -> Result<Strategy, Missing> {
        let Some(address) = Segment::translate(&self.code.segments, site) else {
            return Ok(Strategy::Unreadable);
        };
        let mut shared = |rule: Rule| {
            rules.get(&rule).cloned().unwrap_or_else(|| {
                let rule = Arc::new(rule);
                rules.insert(rule.clone());
                rule
            })
        };
        match frame_table::frame_at(&self.frame_table, address) {
            None => {}
            Some((Role::Root, _)) => return Ok(Strategy::Root),
            Some((role, size)) => {
                let rule = self.isa.table_rule(role, size);
                let fast_rule = FastRule::of(&rule).filter(|_| role == Role::Plain);
                return Ok(Strategy::Table(role, shared(rule), fast_rule));
            }
        }
        if let Some((_, (_, known))) =
            self.rows.range(..=address.0).next_back().filter(|(_, it)| address.0 < it.0)
        {
            return Ok(known.clone());
        }
        let mut by_cfi = |rule: Rule| match (&rule.return_address, FastRule::of(&rule)) {
            (Recover::Undefined, _) => Strategy::Root,
            (_, fast_rule) => Strategy::Cfi(shared(rule), fast_rule),
        };
        let [eh_frame, debug_frame] = &self.cfi;
        if let Some((addresses, rule)) = eh_frame.row(address, context) {
            // On arm64, glibc's `_start` has one instruction before its CFI marks it as a root. Every program begins
            // with a page fault there.
            let is_start = addresses == (self.entry.0..self.entry.0.wrapping_add(4))
                && (eh_frame.row(ElfAddress(addresses.end), context))
                    .is_some_and(|(_, next)| matches!(next.return_address, Recover::Undefined));
            let strategy = if is_start { Strategy::Root } else { by_cfi(rule) };
            self.rows.insert(addresses.start, (addresses.end, strategy.clone()));
            return Ok(strategy);
        }
        // These rows are not kept, since `.eh_frame` may cover a part of one.
        if let Some((_, rule)) = debug_frame.row(address, context) {
            return Ok(by_cfi(rule));
        }

        let pc = FileOffset(site.0.wrapping_add(u64::from(!is_exact)));
        if !is_exact && self.begins_function(pc) && !self.isa.is_return_address(&self.code, pc.0)? {
            return Ok(Strategy::FiberRoot);
        }
        if let Some(distance) = address.0.checked_sub(self.entry.0)
            && self.isa.is_entry_stub(&self.code, site.0.wrapping_sub(distance), distance)?
        {
            return Ok(Strategy::Root);
        }
        Ok(match self.isa.infer(&self.code, pc.0, is_exact)? {
            Some(rules) => Strategy::Inferred(rules.into()),
            None => Strategy::Root,
        })
    }

    /// The file offset at which the FDE that covers `site` begins.
    fn function_start(&self, site: FileOffset) -> Option<u64> {
        let address = Segment::translate(&self.code.segments, site)?;
        let fde = self.cfi.iter().find_map(|it| it.fde(address))?;
        site.0.checked_sub(address.0 - fde.start)
    }

    /// Whether an FDE begins at `offset`, and none covers the byte before it.
    fn begins_function(&self, offset: FileOffset) -> bool {
        let [eh_frame, _] = &self.cfi;
        Segment::translate(&self.code.segments, offset).is_some_and(|address| {
            eh_frame.fde(address).is_some_and(|fde| fde.start == address.0)
                && eh_frame.fde(ElfAddress(address.0 - 1)).is_none()
        })
    }
}
