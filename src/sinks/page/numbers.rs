//! The bulk of a page's data, as varints. `assets/data.js` reads them.

use crate::pipeline::StackTree;

/// A sum of samples. Its values are those of its view.
#[derive(Clone)]
pub(super) struct Entry<V> {
    pub origin: usize,
    pub stack: usize,
    pub bucket: u32,
    pub values: V,
}

#[derive(Default)]
pub(super) struct Numbers(pub Vec<u8>);

impl Numbers {
    pub(super) fn push(&mut self, number: usize) {
        prost::encoding::encode_varint(number as u64, &mut self.0);
    }

    fn push_signed(&mut self, number: i64) {
        prost::encoding::encode_varint(((number << 1) ^ (number >> 63)) as u64, &mut self.0);
    }

    /// Appends stacks that are numbered depth first, and whose frames are locations. `frames` has the
    /// number of frames in each location.
    ///
    /// Most stacks follow their caller, so the shape of the tree is stored by branches: how many steps up from the
    /// stack before each one begins, and its length. Then come the locations, as [`RecentCallees`] codes them.
    pub(super) fn stacks(&mut self, stacks: &StackTree, frames: &[usize]) {
        let (mut branches, mut codes) = (Vec::<[u32; 2]>::new(), Self::default());
        let mut recent = RecentCallees::new(frames.len());
        // Each stack from the root to the latest, with its location. The root has one past the last.
        let mut path = vec![(0, frames.len() as u32)];
        let mut all_frames = 0;
        for (stack, caller, location) in stacks.iter() {
            let kept = path.iter().rposition(|(open, _)| *open == caller.index()).unwrap_or(0) + 1;
            match branches.last_mut().filter(|_| kept == path.len()) {
                Some([_, length]) => *length += 1,
                None => branches.push([(path.len() - kept) as u32, 1]),
            }
            codes.push(recent.code(path[kept - 1].1, location));
            all_frames += frames[location as usize];
            path.truncate(kept);
            path.push((stack.index(), location));
        }
        [stacks.len() - 1, all_frames, branches.len()].into_iter().for_each(|it| self.push(it));
        branches.into_iter().flatten().for_each(|it| self.push(it as usize));
        self.0.extend(codes.0);
    }

    /// Appends a column of standard errors, as whole numbers of small parts.
    pub(super) fn errors(&mut self, variances: impl Iterator<Item = f64>) {
        const ERROR_SCALE: f64 = 64.0;
        variances.for_each(|variance| self.push_signed((variance.sqrt() * ERROR_SCALE).round() as i64));
    }

    /// Takes one view's entries, each of which gives its value in any of the `columns`.
    pub(super) fn entries<V: Fn(usize) -> i64>(
        &mut self,
        entries: impl ExactSizeIterator<Item = Entry<V>> + Clone,
        columns: usize,
    ) {
        self.push(entries.len());
        for key in 0..3 {
            let mut latest = 0;
            for entry in entries.clone() {
                let number = [entry.origin, entry.stack, entry.bucket as usize][key] as i64;
                self.push_signed(number - std::mem::replace(&mut latest, number));
            }
        }
        for column in 0..columns {
            entries.clone().for_each(|entry| self.push_signed((entry.values)(column)));
        }
    }
}

/// Codes a location by the ones that its caller's location called before. A program calls the same few from each
/// place, so most codes are a byte that compresses well.
struct RecentCallees(Vec<([u32; RecentCallees::SLOTS], usize)>);

impl RecentCallees {
    const SLOTS: usize = 8;

    fn new(locations: usize) -> Self {
        Self(vec![([u32::MAX; Self::SLOTS], 0); locations + 1])
    }

    /// The slot that has `location`. If none has, it is [`Self::SLOTS`] more than the location, which then takes
    /// the slot that was filled longest ago.
    fn code(&mut self, caller: u32, location: u32) -> usize {
        let (slots, filled) = &mut self.0[caller as usize];
        slots.iter().position(|it| *it == location).unwrap_or_else(|| {
            slots[*filled % Self::SLOTS] = location;
            *filled += 1;
            Self::SLOTS + location as usize
        })
    }
}
