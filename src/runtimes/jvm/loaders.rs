//! Notices unloading in a JVM that does not count it, by the loaders that leave its list. See
//! [`classLoaderDataGraph.cpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/share/classfile/classLoaderDataGraph.cpp).

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::vm_structs::{Field, VmStructs};
use crate::pipeline::Time;
use crate::runtimes::Memory;

/// Of a longer list, only the newest are watched. A hidden class can have a loader of its own.
const MAX_LOADERS: usize = 16 << 10;
/// The list is read when its head or the count of collections changes. A concurrent collector can unload
/// classes without either, so it is also read this often.
const INTERVAL: Duration = Duration::from_millis(200);

/// One of a loader's classes, and the address of its name. They tell the loader from a later one at its address.
type Fingerprint = Option<(u64, u64)>;

pub(super) struct Loaders {
    /// Static. New loaders are added here.
    head: Field,
    next: Field,
    /// A loader's latest class, which JDK 8 does not describe, and a class's name.
    class: Option<(Field, Field)>,
    known: FxHashMap<u64, Fingerprint>,
    /// The head with its latest class, and the count of collections, when the list was last read.
    last_state: (u64, Fingerprint, u64),
    due: Time,
}

impl Loaders {
    pub(super) fn new(memory: &dyn Memory, vm: &VmStructs) -> Option<Self> {
        let field = |name| vm.field(&[name]).ok();
        let mut new = Self {
            head: field("ClassLoaderDataGraph::_head")?,
            next: field("ClassLoaderData::_next")?,
            class: field("ClassLoaderData::_klasses").zip(field("Klass::_name")),
            known: FxHashMap::default(),
            last_state: (0, None, 0),
            due: Time(0),
        };
        new.has_lost_any(memory, 0, Time(0));
        Some(new)
    }

    fn fingerprint(&self, memory: &dyn Memory, loader: u64) -> Fingerprint {
        let (latest, name) = self.class?;
        let class = latest.pointer(memory, loader)?;
        Some((class, name.pointer(memory, class)?))
    }

    /// Whether a loader has left since the last call.
    pub(super) fn has_lost_any(&mut self, memory: &dyn Memory, collections: u64, now: Time) -> bool {
        let Some(head) = self.head.pointer(memory, 0) else { return false };
        let state = (head, self.fingerprint(memory, head), collections);
        if std::mem::replace(&mut self.last_state, state) == state && now < self.due {
            return false;
        }
        self.due = now.after(INTERVAL);
        let list = memory.list(self.head.offset, self.next.offset, MAX_LOADERS);
        let current = list.map(|loader| (loader, self.fingerprint(memory, loader))).collect();
        let earlier = std::mem::replace(&mut self.known, current);
        let is_intact = |(class, name)| self.class.and_then(|it| it.1.pointer(memory, class)) == Some(name);
        earlier.into_iter().any(|(loader, fingerprint)| {
            self.known
                .get(&loader)
                .is_none_or(|now| *now != fingerprint && !fingerprint.is_none_or(is_intact))
        })
    }
}
