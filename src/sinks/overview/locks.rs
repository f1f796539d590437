//! Leads from the waiters of the most contended locks to their holders.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::folding::Folding;
use crate::pipeline::{
    FrameKind, Functions, LOCK_LABEL, Location, Profile, Selection, StackId, View, source_name,
};
use crate::sinks::common::code_kind::is_system_code;
use crate::sinks::common::shares::Shares;
use crate::sinks::{CodeKind, printable, shorten};

const MAX_LOCKS: usize = 3;
/// The most functions that are listed on each side of a lock, and the share of it that a further one needs.
const MAX_FUNCTIONS: usize = 2;
const MIN_FUNCTION_SHARE: f64 = 0.1;
/// The share of all waiting that a further lock needs.
const MIN_LOCK_SHARE: f64 = 0.02;
const NAME_WIDTH: usize = 56;

/// Names with their values, the largest first.
type Ranking = Vec<(String, i128)>;

fn ranked(sums: BTreeMap<String, i128>) -> Ranking {
    let mut ranking = Vec::from_iter(sums);
    ranking.sort_by_key(|(_, value)| Reverse(*value));
    ranking
}

/// The function and line of the most telling code in `stack`. In a thread of a runtime, that is the runtime's own.
fn place(
    profile: &Profile,
    functions: &Functions<'_>,
    folding: &Folding<'_>,
    stack: StackId,
) -> Option<String> {
    let folded = folding.of(stack);
    let mut symbols = profile.frames(stack).flat_map(|at| at.symbols.iter().map(move |it| (at, it)));
    if folded.kind == Some(CodeKind::Runtime)
        && let Some((_, symbol)) =
            symbols.find(|(at, it)| at.kind == FrameKind::Native && !is_system_code(at, Some(it)))
    {
        return Some(shorten(&symbol.function, NAME_WIDTH).into());
    }
    let site = folding.site(folded.stack)?;
    let name = &*functions.all[site.function as usize].name;
    let Some((file, line)) = site.line else { return Some(shorten(name, NAME_WIDTH).into()) };
    let file = source_name(file);
    let name = name.strip_suffix(&format!(" ({file})")).unwrap_or(name);
    Some(format!("{}  {file}:{line}", shorten(name, NAME_WIDTH)))
}

struct Lock {
    name: String,
    value: i128,
    waiters: Ranking,
    holders: Ranking,
}

/// The locks that were waited for longest, each with the functions that waited and those that held it.
pub struct LockOverview {
    shares: Shares,
    locks: Vec<Lock>,
}

impl LockOverview {
    /// There is none unless `profile` has both `mutex` and `lock-holders`.
    pub fn of(profile: &Profile) -> Option<Self> {
        let column = |view| Selection::of_view(view).column(profile).ok();
        let sides = [column(View::MUTEX)?, column(View::LOCK_HOLDERS)?];
        let functions = profile.functions();
        let folding =
            Folding::new(profile, &sides.each_ref(), &functions, &CodeKind::of_all(profile, &functions));
        let mut by_lock = BTreeMap::<String, [BTreeMap<String, i128>; 2]>::new();
        for (side, column) in sides.iter().enumerate() {
            for row in &column.table.rows {
                let Some(lock) = row.origin.labels.get(LOCK_LABEL) else { continue };
                let place = place(profile, &functions, &folding, row.stack);
                let sums = &mut by_lock.entry(lock.to_string()).or_default()[side];
                *sums.entry(place.unwrap_or_else(|| Location::NO_STACK.into())).or_default() +=
                    column.value(row) as i128;
            }
        }
        let locks = by_lock.into_iter().map(|(name, [waiters, holders])| Lock {
            name,
            value: waiters.values().sum(),
            waiters: ranked(waiters),
            holders: ranked(holders),
        });
        let mut locks: Vec<_> = locks.filter(|it| it.value > 0).collect();
        locks.sort_by_key(|it| Reverse(it.value));
        Some(Self { shares: Shares::new(profile, &sides[0]), locks })
    }

    /// The label `lock` of the lock that was waited for longest.
    pub fn top_lock(&self) -> Option<&str> {
        self.locks.first().map(|it| it.name.as_str())
    }

    /// A few lines for each of the top locks.
    pub fn lines(&self) -> Vec<String> {
        if self.locks.is_empty() {
            return vec!["no wait was for a lock; --offcpu shows conditions, joins and other waits".into()];
        }
        let mut lines =
            vec![format!("{}  lock, with who waited and who held it", self.shares.title("total"))];
        let is_notable =
            |(rank, lock): &(usize, &Lock)| *rank == 0 || self.shares.fraction(lock.value) >= MIN_LOCK_SHARE;
        for (_, lock) in self.locks.iter().take(MAX_LOCKS).enumerate().filter(is_notable) {
            lines.push(format!("{}  {}", self.shares.cell(lock.value), shorten(&lock.name, NAME_WIDTH)));
            for (role, ranking) in [("waited in", &lock.waiters), ("held by  ", &lock.holders)] {
                let listed = ranking.iter().take(MAX_FUNCTIONS).enumerate();
                let listed = listed
                    .filter(|(rank, it)| *rank == 0 || it.1 as f64 >= MIN_FUNCTION_SHARE * lock.value as f64);
                lines
                    .extend(listed.map(|(_, (place, value))| {
                        format!("{}    {role} {place}", self.shares.cell(*value))
                    }));
            }
        }
        lines.iter().map(|line| printable(line).into()).collect()
    }
}
