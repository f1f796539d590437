//! Decides once for each address how its frame is unwound, from the tables and code at hand.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::cfi::{Cfi, Context, Flavour};
use super::code::{Code, Missing};
use super::isa::{self, Isa};
use super::rule::{Recover, Rule};
use super::shortcut::Shortcut;
use crate::pipeline::{
    Answer, ElfAddress, FileOffset, Module, ModuleId, Need, Section, Segment, Site, UnwindTables,
};
use crate::unwind::go::{self, Role};

/// Past this many plans, all are dropped and made again as they are needed.
const MAX_PLANS: usize = 1 << 18;

#[derive(Clone, Debug)]
pub(super) enum Plan {
    /// The thread began here.
    Root,
    /// Nothing called this function: its first address was planted as a return address, which
    /// is how `makecontext` and its kin begin a fiber.
    FiberRoot,
    /// The tables give this rule. With a shortcut, the fast walk can take it.
    Described(Arc<Rule>, Option<Shortcut>),
    /// Go code, whose rule holds unless its role says more.
    Go(Role, Arc<Rule>, Option<Shortcut>),
    /// The code suggests these rules, best first. One holds if it leads to just after a call.
    Inferred(Arc<[Rule]>),
    /// Generated code, which by convention keeps frame pointers.
    Generated,
    /// The file could not be read, so a step by frame pointer may skip frames.
    Blind,
}

struct Known {
    isa: &'static dyn Isa,
    entry: ElfAddress,
    eh_frame: Cfi,
    debug_frame: Cfi,
    go_frames: Section,
    code: Code,
}

#[derive(Default)]
pub(super) struct Planner {
    /// `None` for a module whose tables were asked for in vain.
    modules: FxHashMap<ModuleId, Option<Box<Known>>>,
    /// By module, site, and whether the site is a program counter rather than inside a call.
    plans: FxHashMap<(ModuleId, FileOffset, bool), Plan>,
    by_code: FxHashMap<(ModuleId, FileOffset), Option<Arc<Rule>>>,
    frame_pointers: FxHashMap<(ModuleId, FileOffset), Option<u64>>,
    /// A program has few distinct rules, so plans share them.
    rules: FxHashSet<Arc<Rule>>,
    context: Box<Context>,
    pub recent: Recent,
}

/// The shortcut that was last taken at each place in a stack. Outer frames stay where they are from
/// sample to sample, and a compiler has too many plans for the CPU's caches.
pub(super) struct Recent(Box<[Option<(Site, Shortcut)>; 1024]>);

impl Default for Recent {
    fn default() -> Self {
        Self(Box::new([None; _]))
    }
}

impl Recent {
    #[inline]
    pub(super) fn at(&mut self, sp: u64) -> &mut Option<(Site, Shortcut)> {
        &mut self.0[(sp / 16) as usize % self.0.len()]
    }
}

impl Planner {
    pub(super) fn learn(&mut self, answer: &Answer) {
        let plans_are_outdated = match answer {
            Answer::Tables(module, tables) => match (self.modules.get(&module.id), tables) {
                (Some(Some(_)), _) | (Some(None), None) => false,
                (None | Some(None), tables) => {
                    let known = tables.as_deref().map(Self::index);
                    self.modules.insert(module.id, known).is_some()
                }
            },
            Answer::Code(module, offset, block) => match self.modules.get_mut(&module.id) {
                Some(Some(known)) => known.code.add(*offset, block.clone()),
                _ => false,
            },
            Answer::Names(..) | Answer::Ranges(..) => false,
        };
        if plans_are_outdated {
            self.plans.clear();
            self.by_code.clear();
            self.frame_pointers.clear();
        }
    }

    pub(super) fn retain(&mut self, is_needed: &dyn Fn(ModuleId) -> bool) {
        self.modules.retain(|id, _| is_needed(*id));
        self.plans.retain(|(id, ..), _| is_needed(*id));
        self.by_code.retain(|(id, _), _| is_needed(*id));
        self.frame_pointers.retain(|(id, _), _| is_needed(*id));
        self.rules.retain(|rule| Arc::strong_count(rule) > 1);
    }

    fn index(tables: &UnwindTables) -> Box<Known> {
        let eh_frame = Cfi::new(tables.eh_frame.clone(), Flavour::EhFrame, tables.arch, &tables.segments);
        let debug_frame =
            Cfi::new(tables.debug_frame.clone(), Flavour::DebugFrame, tables.arch, &tables.segments);
        let mut code = Code::default();
        code.segments.clone_from(&tables.segments);
        Box::new(Known {
            isa: isa::of(tables.arch),
            entry: tables.entry,
            eh_frame,
            debug_frame,
            go_frames: tables.go_frames.clone(),
            code,
        })
    }

    /// The plan for the frame at `site`, which is a program counter if `is_exact`, and else
    /// the byte before a return address.
    #[inline]
    pub(super) fn plan(
        &mut self,
        module: &Arc<Module>,
        site: FileOffset,
        is_exact: bool,
    ) -> Result<&Plan, Need> {
        if self.plans.len() >= MAX_PLANS {
            self.plans.clear();
            self.by_code.clear();
            self.frame_pointers.clear();
            self.rules.clear();
        }
        Ok(match self.plans.entry((module.id, site, is_exact)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if module.is_anonymous() => &Plan::Generated,
            Entry::Vacant(slot) => match self.modules.get(&module.id) {
                None => return Err(Need::Tables(module.clone())),
                Some(None) => slot.insert(Plan::Blind),
                Some(Some(known)) => {
                    let plan = known.plan(site, is_exact, &mut self.rules, &mut self.context);
                    slot.insert(plan.map_err(|Missing(block)| Need::Code(module.clone(), block))?)
                }
            },
        })
    }

    /// The rule at a program counter as its function's way to a return shows it, whatever the tables say.
    pub(super) fn rule_by_code(
        &mut self,
        module: &Arc<Module>,
        pc: FileOffset,
    ) -> Result<Option<Arc<Rule>>, Need> {
        let Some(Some(known)) = self.modules.get(&module.id) else { return Ok(None) };
        Ok(match self.by_code.entry((module.id, pc)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => {
                let rule = known.isa.by_return(&known.code, pc.0, true);
                slot.insert(rule.map_err(|Missing(block)| Need::Code(module.clone(), block))?.map(Arc::new))
                    .clone()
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
        let Some(Some(known)) = self.modules.get(&module.id) else { return Ok(None) };
        Ok(match self.frame_pointers.entry((module.id, pc)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(slot) => {
                let start = known.function_start(FileOffset(pc.0.wrapping_sub(u64::from(!is_exact))));
                let distance = start
                    .map_or(Ok(None), |start| known.isa.frame_pointer_distance(&known.code, start, pc.0));
                *slot.insert(distance.map_err(|Missing(block)| Need::Code(module.clone(), block))?)
            }
        })
    }

    /// Whether a call or a signal can return to `offset`. Code that cannot be read passes.
    pub(super) fn is_return_address(&self, module: &Arc<Module>, offset: FileOffset) -> Result<bool, Need> {
        let known = match self.modules.get(&module.id) {
            None if !module.is_anonymous() => return Err(Need::Tables(module.clone())),
            None | Some(None) => return Ok(true),
            Some(Some(known)) => known,
        };
        let answer = known.isa.is_return_address(&known.code, offset.0);
        Ok(answer.map_err(|Missing(block)| Need::Code(module.clone(), block))?
            || known.begins_function(offset))
    }
}

impl Known {
    #[cold]
    fn plan(
        &self,
        site: FileOffset,
        is_exact: bool,
        rules: &mut FxHashSet<Arc<Rule>>,
        context: &mut Context,
    ) -> Result<Plan, Missing> {
        let Some(address) = Segment::translate(&self.code.segments, site) else { return Ok(Plan::Blind) };
        let mut shared = |rule: Rule| {
            rules.get(&rule).cloned().unwrap_or_else(|| {
                let rule = Arc::new(rule);
                rules.insert(rule.clone());
                rule
            })
        };
        match go::frame_at(&self.go_frames, address) {
            None => {}
            Some((Role::Root, _)) => return Ok(Plan::Root),
            Some((role, size)) => {
                let rule = self.isa.go_rule(role, size);
                let shortcut = Shortcut::of(&rule).filter(|_| role == Role::Plain);
                return Ok(Plan::Go(role, shared(rule), shortcut));
            }
        }
        if let Some(rule) =
            self.eh_frame.rule(address, context).or_else(|| self.debug_frame.rule(address, context))
        {
            if rule.return_address == Recover::Undefined {
                return Ok(Plan::Root);
            }
            let shortcut = Shortcut::of(&rule);
            return Ok(Plan::Described(shared(rule), shortcut));
        }

        let pc = FileOffset(site.0.wrapping_add(u64::from(!is_exact)));
        if !is_exact && self.begins_function(pc) && !self.isa.is_return_address(&self.code, pc.0)? {
            return Ok(Plan::FiberRoot);
        }
        if let Some(distance) = address.0.checked_sub(self.entry.0)
            && self.isa.is_entry_stub(&self.code, site.0.wrapping_sub(distance), distance)?
        {
            return Ok(Plan::Root);
        }
        Ok(match self.isa.infer(&self.code, pc.0, is_exact)? {
            Some(rules) => Plan::Inferred(rules.into()),
            None => Plan::Root,
        })
    }

    /// The offset at which the tables have the function around `site` begin.
    fn function_start(&self, site: FileOffset) -> Option<u64> {
        let address = Segment::translate(&self.code.segments, site)?;
        let fde = self.eh_frame.fde(address).or_else(|| self.debug_frame.fde(address))?;
        site.0.checked_sub(address.0 - fde.start)
    }

    /// Whether the tables have a function that begins at `offset`, with none just before it.
    fn begins_function(&self, offset: FileOffset) -> bool {
        Segment::translate(&self.code.segments, offset).is_some_and(|address| {
            self.eh_frame.fde(address).is_some_and(|fde| fde.start == address.0)
                && self.eh_frame.fde(ElfAddress(address.0 - 1)).is_none()
        })
    }
}
