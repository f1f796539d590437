//! The heaviest part of a profile's call tree, as rows with callees indented below their callers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::groups::TableRow;
use crate::pipeline::{Column, FrameKind, Functions, Location, Profile, StackId, StackTree};
use crate::sinks::common::code_kind::is_of_language;
use crate::sinks::common::numbered::Numbered;
use crate::sinks::{CodeKind, Sort};

/// Deeper frames give their depth as a number, so that their names stay on the screen.
const MAX_INDENT: usize = 30;

/// The functions by which the C library and HotSpot start any thread.
const THREAD_STARTS: [&str; 4] = ["start_thread", "thread_native_entry", "java_start", "Thread::call_run"];

/// The `rows` frames with the largest totals, and how many more there are.
///
/// A function that calls itself is one frame, and so are numbered tasks. The frames by which a runtime starts a
/// thread are left out.
pub(super) fn rows(
    profile: &Profile,
    column: &Column<'_>,
    rows: usize,
    sort: Sort,
) -> (Vec<TableRow>, usize) {
    let (mut functions, mut tree) = (profile.functions(), StackTree::default());
    merge_numbered_tasks(profile, &mut functions);
    let kinds = CodeKind::of_all(profile, &functions);
    let starts = functions.all.iter().map(|it| it.name.split('(').next().unwrap_or_default());
    let starts: Vec<_> = starts.map(|name| THREAD_STARTS.contains(&name)).collect();
    let stacks = profile.stacks().derive((StackId::EMPTY, false), |caller, location| {
        let place = &profile.locations()[location as usize];
        let is_mark = matches!(place.kind, FrameKind::Truncated | FrameKind::Task(_));
        functions.by_location[location as usize].iter().rev().fold(
            *caller,
            |(stack, has_begun), &function| {
                let kind = kinds[function as usize];
                let begins =
                    !has_begun && (is_mark || kind <= CodeKind::Library || is_of_language(place, kind));
                let follows_start =
                    !has_begun && tree.pop(stack).is_some_and(|(_, last)| starts[last as usize]);
                let stack = if begins || follows_start { StackId::EMPTY } else { stack };
                let recurs = tree.pop(stack).is_some_and(|(_, last)| last == function);
                (if recurs { stack } else { tree.push(stack, function) }, has_begun || begins)
            },
        )
    });
    let mut own = vec![0; tree.len()];
    let values = || column.values().map(|(stack, value)| (stacks[stack.index()].0, value));
    values().for_each(|(stack, value)| own[stack.index()] += value);
    let totals = tree.totals(values());

    let (callees, mut shown) = (tree.callees(), FxHashMap::<_, Vec<_>>::default());
    let below = |caller| {
        let weighed = callees.of(caller).map(|(stack, it)| (totals[stack.index()].abs(), Reverse(stack), it));
        weighed.filter(|(total, ..)| *total != 0).map(move |it| (it, caller))
    };
    let mut heaviest: BinaryHeap<_> = below(StackId::EMPTY).collect();
    for _ in 0..rows {
        let Some(((_, Reverse(stack), function), caller)) = heaviest.pop() else { break };
        shown.entry(caller).or_default().push((stack, function));
        heaviest.extend(below(stack));
    }

    let order = if sort == Sort::Own { &own } else { &totals };
    let mut lightest_first = |caller, depth| {
        let callees = shown.remove(&caller).unwrap_or_default().into_iter();
        callees.sorted_by_key(|(it, _)| Reverse(order[it.index()].abs())).rev().map(move |it| (it, depth))
    };
    let (mut listed, mut pending) = (Vec::new(), lightest_first(StackId::EMPTY, 0).collect::<Vec<_>>());
    while let Some(((stack, function), depth)) = pending.pop() {
        let indent = match depth {
            0..=MAX_INDENT => "  ".repeat(depth),
            _ => format!("{:>1$}", format!("[{depth}] "), 2 * MAX_INDENT + 6),
        };
        let row = TableRow::of_function(&functions.all[function as usize]);
        listed.push(TableRow { own: own[stack.index()], total: totals[stack.index()], indent, ..row });
        pending.extend(lightest_first(stack, depth + 1));
    }
    let more = totals.iter().skip(1).filter(|total| **total != 0).count() - listed.len();
    let stackless = own[StackId::EMPTY.index()];
    let has_room = stackless != 0 && listed.len() < rows;
    listed.extend(has_room.then(|| TableRow::new(Location::NO_STACK.into(), (stackless, stackless))));
    (listed, more)
}

/// Gives all tasks of a group the first one's function, under the group's name.
fn merge_numbered_tasks(profile: &Profile, functions: &mut Functions<'_>) {
    let (numbered, mut firsts) = (Numbered::of(profile), FxHashMap::default());
    for (location, numbers) in profile.locations().iter().zip(&mut functions.by_location) {
        if let Some(group) = numbered.group_of_frame(location) {
            numbers[0] = *firsts.entry(group).or_insert(numbers[0]);
            functions.all[numbers[0] as usize].name = group.to_owned().into();
        }
    }
}
