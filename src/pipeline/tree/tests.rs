//! Checks the tree against plain lists of frames, on seeded random stacks.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const FRAMES: u32 = 4;

/// Root first.
fn spelled(tree: &StackTree, stack: StackId) -> Vec<u32> {
    let mut frames: Vec<_> = tree.frames(stack).collect();
    frames.reverse();
    frames
}

/// Calls `check` with trees of many sizes, and the stacks that each was made of, in no order.
fn for_random_trees(check: impl Fn(&StackTree, &[(StackId, Vec<u32>)])) {
    for seed in 0..40 {
        let (mut random, mut tree) = (fastrand::Rng::with_seed(seed), StackTree::default());
        let stacks = (0..seed * 3).map(|_| {
            let frames: Vec<_> = (0..random.u32(..12)).map(|_| random.u32(..FRAMES)).collect();
            (frames.iter().fold(StackId::EMPTY, |caller, frame| tree.push(caller, *frame)), frames)
        });
        let stacks: Vec<_> = stacks.collect();
        check(&tree, &stacks);
    }
}

#[test]
fn each_stack_has_one_id_and_keeps_its_frames() {
    for_random_trees(|tree, stacks| {
        stacks.iter().for_each(|(stack, frames)| assert_eq!(spelled(tree, *stack), *frames));
        let distinct: BTreeSet<_> = tree.iter().map(|(stack, ..)| spelled(tree, stack)).collect();
        assert_eq!(distinct.len() + 1, tree.len());
    });
}

#[test]
fn callees_are_the_stacks_of_that_caller() {
    for_random_trees(|tree, _| {
        let callees = tree.callees();
        for caller in (0..tree.len()).map(StackId::at) {
            let expected = tree.iter().filter(|it| it.1 == caller).map(|(stack, _, frame)| (stack, frame));
            assert!(callees.of(caller).eq(expected));
        }
    });
}

#[test]
fn sums_count_a_recurring_key_once_in_any_order_of_stacks() {
    for_random_trees(|tree, stacks| {
        let (keys, values) = ([0, 1, 2, 3], || stacks.iter().zip(1u64..));
        let sums =
            tree.sums_by_key(values().map(|(it, value)| (it.0, value)), 4, |it| &keys[it as usize..][..1]);
        for key in keys {
            let own = values().filter(|(it, _)| it.1.last() == Some(&key)).map(|it| it.1).sum();
            let total = values().filter(|(it, _)| it.1.contains(&key)).map(|it| it.1).sum();
            assert_eq!(sums[key as usize], (own, total));
        }
    });
}

#[test]
fn a_sorted_copy_is_depth_first_and_maps_dropped_stacks_to_the_empty_one() {
    for_random_trees(|tree, _| {
        let (is_kept, ranks) = (tree.derive(true, |is_kept, frame| *is_kept && frame != 1), [2, 9, 0, 1]);
        let (sorted, ids) = tree.sorted(&is_kept, &ranks);
        assert!(sorted.iter().map(|(stack, ..)| spelled(&sorted, stack)).is_sorted_by(|a, b| a < b));
        let (again, next) = sorted.sorted(&vec![true; sorted.len()], &[2, 1, 0]);
        let both = ids.then(&next);
        for (stack, ..) in tree.iter() {
            let kept = spelled(tree, stack).into_iter().filter(|_| is_kept[stack.index()]);
            let expected: Vec<_> = kept.map(|it| ranks[it as usize]).collect();
            assert_eq!(spelled(&sorted, ids.get(stack)), expected);
            assert!(spelled(&again, both.get(stack)).into_iter().eq(expected.iter().map(|it| 2 - it)));
        }
    });
}

#[test]
fn coarsening_keeps_the_totals_of_heavy_stacks() {
    for_random_trees(|tree, stacks| {
        let coarse = tree.coarsening(stacks.iter().map(|it| (it.0, 1.0)), 5.0);
        let heavy = |totals: Vec<i128>| totals.into_iter().enumerate().filter(|it| it.1 >= 5);
        let before: BTreeMap<_, _> = heavy(tree.totals(stacks.iter().map(|it| (it.0, 1)))).collect();
        assert_eq!(
            heavy(tree.totals(stacks.iter().map(|it| (coarse(it.0), 1)))).collect::<BTreeMap<_, _>>(),
            before
        );
        assert!(stacks.len() < 50 || stacks.iter().any(|it| coarse(it.0) != it.0));
    });
}
