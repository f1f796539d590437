//! Finds the hottest path and the top functions among the folded stacks.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::BuildHasher;

use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::folding::{Folded, Folding, Site};
use crate::pipeline::{Binary, Column, Functions, Location, Profile, StackId, source_name};
use crate::sinks::common::shares::Shares;
use crate::sinks::{CodeKind, without_numbers};
use crate::symbolize::short_names::split_ending;

/// A profile in which no stack has this share by itself is flat.
const MIN_STACK_SHARE: f64 = 0.1;
/// In a flat profile, the path ends before a callee with less than this share of the whole.
const MIN_PATH_SHARE: f64 = 0.05;
const MAX_ROWS: usize = 20;

/// One line of an overview.
#[derive(Default)]
pub(super) struct Entry {
    pub value: i128,
    pub name: String,
    /// Its hottest line, or else its binary.
    pub place: String,
    /// The library function that it spends most in, and how much.
    pub callee: Option<(String, i128)>,
    pub is_function: bool,
    /// Whether it is a function that has a symbol.
    pub is_named: bool,
    /// In the path, how many frames without names are left out before it.
    pub skipped: usize,
}

/// The key with the largest sum, and that sum. Of equal ones, it is the least key.
fn heaviest<K: Ord>(values: impl IntoIterator<Item = (K, i128)>) -> Option<(K, i128)> {
    let mut sums = BTreeMap::new();
    values.into_iter().for_each(|(key, value)| *sums.entry(key).or_default() += value);
    sums.into_iter().rev().filter(|(_, sum)| *sum > 0).max_by_key(|(_, sum)| *sum)
}

pub(super) struct Sums<'a> {
    pub functions: Functions<'a>,
    pub folding: Folding<'a>,
    /// The profile's stacks that have a value, but not those that are pooled under the runtime.
    pub weighed: Vec<(Folded, i128)>,
}

impl Sums<'_> {
    /// `function` on the heaviest of `lines`.
    fn entry<'a>(&self, function: u32, value: i128, lines: impl Iterator<Item = (Site<'a>, i128)>) -> Entry {
        let cost = &self.functions.all[function as usize];
        let line = heaviest(lines.filter_map(|(site, value)| Some((site.line?, value))));
        let (name, place) = match line {
            // The name of an interpreted function ends in its file.
            Some(((file, line), _)) => {
                let file = source_name(file);
                (
                    cost.name.strip_suffix(&format!(" ({file})")).unwrap_or(&cost.name),
                    format!("{file}:{line}"),
                )
            }
            None => (&*cost.name, cost.place().trim().into()),
        };
        Entry {
            value,
            name: name.into(),
            place,
            callee: None,
            is_function: true,
            is_named: cost.name.rsplit_once("+0x").is_none(),
            skipped: 0,
        }
    }

    /// The folded stacks of the most telling kind that matters, with their values. A Java program's path is then in its
    /// own code, even if the JDK took longer to start it.
    fn most_telling(&self, shares: &Shares) -> impl Iterator<Item = (StackId, i128)> + Clone {
        let mut by_kind = BTreeMap::<_, i128>::new();
        self.weighed.iter().for_each(|(it, value)| *by_kind.entry(it.kind).or_default() += value);
        let best = by_kind
            .into_iter()
            .find_map(|(kind, sum)| kind.filter(|_| shares.fraction(sum) >= MIN_PATH_SHARE));
        let telling = self.weighed.iter().filter(move |(it, _)| best.is_none() || it.kind == best);
        telling.map(|(folded, value)| (folded.stack, *value))
    }

    /// The functions of the stack that costs most by itself, outermost first, if it stands out.
    fn heaviest_stack(&self, own: impl Iterator<Item = (StackId, i128)> + Clone) -> Option<Vec<u32>> {
        let Folding { tree, sites, .. } = &self.folding;
        let least = MIN_STACK_SHARE * own.clone().map(|(_, value)| value).sum::<i128>() as f64;
        // Stacks that differ only in their lines get one hash. A second tree would take much longer to build.
        let mut hash =
            tree.deriver(1, |caller, site| FxBuildHasher.hash_one((caller, sites[site as usize].function)));
        let own = own.filter(|(stack, _)| *stack != StackId::EMPTY);
        let mut hashed: Vec<_> = own.map(|(stack, value)| (hash(stack), stack, value)).collect();
        hashed.sort_unstable_by_key(|(hash, ..)| *hash);
        let sums = hashed.chunk_by(|a, b| a.0 == b.0).map(|alike| {
            (alike.iter().map(|it| it.2).sum::<i128>(), Reverse(alike.iter().map(|it| it.1).min()))
        });
        let (_, Reverse(stack)) = sums.max().filter(|(value, _)| *value > 0 && *value as f64 >= least)?;
        let functions = tree.frames(stack?).map(|site| sites[site as usize].function);
        Some(functions.collect_vec().into_iter().rev().collect())
    }

    /// The path to the heaviest stack, or in a flat profile that of each heaviest callee from the root on.
    /// It also returns the folded stacks that end in its last function.
    pub(super) fn hottest_path(&self, shares: &Shares) -> (Vec<Entry>, Vec<StackId>) {
        let Folding { tree, sites, .. } = &self.folding;
        let own = self.most_telling(shares);
        let (callees, totals, guide) = (tree.callees(), tree.totals(own.clone()), self.heaviest_stack(own));
        // The calls from all lines of a function go on together.
        let (mut path, mut stacks) = (Vec::<Entry>::new(), vec![StackId::EMPTY]);
        loop {
            let calls = stacks.iter().flat_map(|stack| callees.of(*stack));
            let mut calls: Vec<_> = calls.map(|(stack, site)| (stack, sites[site as usize])).collect();
            let total = |stack: &StackId| totals[stack.index()];
            let own =
                stacks.iter().map(total).sum::<i128>() - calls.iter().map(|it| total(&it.0)).sum::<i128>();
            calls.retain(|(_, site)| {
                guide.as_ref().is_none_or(|it| it.get(path.len()) == Some(&site.function))
            });
            let next = heaviest(calls.iter().map(|(stack, site)| (site.function, totals[stack.index()])));
            let goes_on = |total| {
                guide.is_some() || path.is_empty() || total > own && shares.fraction(total) >= MIN_PATH_SHARE
            };
            let Some((function, total)) = next.filter(|(_, total)| goes_on(*total)) else {
                return (path, stacks);
            };
            // A caller's line is the one that leads on, which need not be its hottest.
            calls.retain(|(_, site)| site.function == function);
            let from = calls.iter().filter_map(|(stack, _)| {
                Some((self.folding.site(tree.pop(*stack)?.0)?, totals[stack.index()]))
            });
            if let (Some((caller, _)), Some(last)) = (from.clone().next(), path.last_mut()) {
                *last = self.entry(caller.function, last.value, from);
            }
            path.push(self.entry(
                function,
                total,
                calls.iter().map(|(it, site)| (*site, totals[it.index()])),
            ));
            stacks = calls.into_iter().map(|(stack, _)| stack).collect();
        }
    }

    /// The library function that `stacks` spend most in, and the hottest one below it, if they matter.
    pub(super) fn below(&self, stacks: &[StackId]) -> Vec<Entry> {
        let stacks: FxHashSet<_> = stacks.iter().collect();
        let ends = self.weighed.iter().filter(|(it, _)| stacks.contains(&it.stack));
        let own: i128 = ends.clone().map(|(_, value)| value).sum();
        let ends = ends.filter_map(|(it, value)| Some((it.below?, *value)));
        let matters = |(_, value): &(u32, i128)| *value >= own / 4;
        let called = heaviest(ends.clone().map(|((called, _), value)| (called, value))).filter(matters);
        let leaves = ends.filter(|((first, _), _)| called.is_some_and(|it| it.0 == *first));
        let leaf = heaviest(leaves.map(|((_, leaf), value)| (leaf, value))).filter(matters);
        let both = called.into_iter().chain(leaf).unique_by(|(function, _)| *function);
        both.map(|(function, value)| self.entry(function, value, std::iter::empty())).collect()
    }

    pub(super) fn top_functions(&self) -> Vec<(Entry, i128)> {
        let Folding { tree, sites, .. } = &self.folding;
        let keys: Vec<_> = sites.iter().map(|site| [site.function]).collect();
        let own = || self.weighed.iter().map(|(folded, value)| (folded.stack, *value));
        let sums = tree.sums_by_key(own(), self.functions.all.len(), |site| &keys[site as usize]);
        let costly = sums.into_iter().zip(0..).filter(|((own, _), _)| *own != 0);
        let costly =
            costly.k_smallest_by_key(MAX_ROWS, |((own, _), function)| (Reverse(own.abs()), *function));
        let costly: Vec<_> = costly.collect();
        let ends = self
            .weighed
            .iter()
            .filter_map(|(it, value)| Some((self.folding.site(it.stack)?, it.below, *value)));
        let ends = ends.filter(|(site, ..)| costly.iter().any(|(_, function)| *function == site.function));
        let ends = ends.into_group_map_by(|(site, ..)| site.function);
        let rows = costly.iter().map(|&((own, total), function)| {
            let ends = ends.get(&function).into_iter().flatten();
            let callee =
                heaviest(ends.clone().filter_map(|(_, below, value)| Some((below.as_ref()?.0, *value))));
            let entry = self.entry(function, own, ends.map(|(site, _, value)| (*site, *value)));
            (Entry { callee: self.named(callee), ..entry }, total)
        });
        let stackless = own().filter(|(stack, _)| *stack == StackId::EMPTY).map(|(_, value)| value).sum();
        let no_stack = Entry { value: stackless, name: Location::NO_STACK.into(), ..Entry::default() };
        rows.chain((stackless != 0).then_some((no_stack, stackless))).collect()
    }

    fn named(&self, callee: Option<(u32, i128)>) -> Option<(String, i128)> {
        callee.map(|(it, value)| (split_ending(&self.functions.all[it as usize].name).0.into(), value))
    }

    /// A row for each kind of thread that ran nothing but the runtime, such as a collector or a compiler.
    pub(super) fn runtime_by_thread(&self, column: &Column<'_>) -> Vec<(Entry, i128)> {
        let mut threads = BTreeMap::<_, (FxHashSet<_>, Vec<_>)>::new();
        for row in &column.table.rows {
            let Folded { kind, stack, .. } = self.folding.of(row.stack);
            if let Some(site) = self.folding.site(stack).filter(|_| kind == Some(CodeKind::Runtime)) {
                let name = row.origin.thread.as_ref().map_or("", |it| &*it.name);
                let (names, leaves) = threads.entry(without_numbers(name)).or_default();
                names.insert(name);
                leaves.push((site.function, i128::from(column.value(row))));
            }
        }
        let rows = threads.into_iter().map(|(pattern, (names, leaves))| {
            let thread = names.into_iter().exactly_one().unwrap_or(&pattern);
            let value = leaves.iter().map(|(_, value)| value).sum();
            let place = if thread.is_empty() { String::new() } else { format!("thread {thread}") };
            let callee = self.named(heaviest(leaves));
            (Entry { value, name: "[runtime]".into(), place, callee, ..Entry::default() }, value)
        });
        rows.filter(|(_, value)| *value != 0).collect()
    }

    pub(super) fn without_lines(
        &self,
        profile: &Profile,
        kinds: &[CodeKind],
        shares: &Shares,
    ) -> Option<(Binary, bool)> {
        const MIN_SHARE: f64 = 0.2;
        if profile.original.as_ref().is_some_and(|it| it.detail.by_function) {
            return None;
        }
        let all = &self.functions.all;
        let ends = self.weighed.iter().filter_map(|(it, value)| Some((self.folding.site(it.stack)?, *value)));
        let bare = ends.filter(|(it, _)| it.line.is_none() && kinds[it.function as usize] == CodeKind::Own);
        let (name, _) = heaviest(bare.map(|(site, value)| (all[site.function as usize].binary, value)))
            .filter(|(_, value)| shares.fraction(*value) >= MIN_SHARE)?;
        let sites = self.folding.sites.iter().filter(|it| all[it.function as usize].binary == name);
        let has_lines =
            sites.clone().any(|it| it.line.is_some() && kinds[it.function as usize] == CodeKind::Own);
        let of_rust = ["std::rt::", "std::sys::", "core::"];
        let is_rust =
            sites.into_iter().any(|it| of_rust.iter().any(|p| all[it.function as usize].name.starts_with(p)));
        let mut binaries = profile.binaries().map(|(binary, _)| binary);
        let binary = binaries.find(|it| it.file_name() == name && it.path.starts_with('/') && !has_lines)?;
        Some((binary.clone(), is_rust))
    }
}
