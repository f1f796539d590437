//! Reads arrays, strings and lists from a target. Their lengths may be anything, so each read has a limit.

use std::cell::Cell;

use super::Memory;

const PAGE_BYTES: u64 = 4096;

/// `bytes`, as memory that begins at the address `base`.
pub(super) fn memory_at(base: u64, bytes: &[u8]) -> impl Memory {
    move |address: u64, to: &mut [u8]| {
        let start = usize::try_from(address.checked_sub(base)?).ok()?;
        bytes.get(start..)?.get(..to.len()).map(|from| to.copy_from_slice(from))
    }
}

impl dyn Memory + '_ {
    /// `N` little-endian numbers of four bytes each.
    pub(super) fn numbers<const N: usize>(&self, address: u64) -> Option<[u32; N]> {
        let mut all = [[0; 4]; N];
        self.read(address, all.as_flattened_mut()).map(|()| all.map(u32::from_le_bytes))
    }

    pub(super) fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut all = [[0; 8]; N];
        self.read(address, all.as_flattened_mut()).map(|()| all.map(u64::from_le_bytes))
    }

    /// The `length` bytes at `address`, unless they are more than `limit`.
    pub(super) fn bytes<T: Into<u64>>(&self, address: u64, length: T, limit: T) -> Option<Vec<u8>> {
        let mut bytes = vec![0; Some(length.into()).filter(|it| *it <= limit.into())? as usize];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// The units of `N` bytes up to one that is zero, or the first `limit` of them.
    pub(super) fn terminated<const N: usize>(&self, mut address: u64, limit: usize) -> Option<Vec<[u8; N]>> {
        let mut units = Vec::new();
        while units.len() < limit {
            // What follows the text may be unreadable.
            let mut piece = [[0; N]; 32];
            let count = ((PAGE_BYTES - address % PAGE_BYTES) as usize / N).clamp(1, piece.len());
            let count = [count, 1]
                .into_iter()
                .find(|it| self.read(address, piece[..*it].as_flattened_mut()).is_some())?;
            let end = piece[..count].iter().position(|it| *it == [0; N]);
            units.extend(&piece[..end.unwrap_or(count)]);
            if end.is_some() {
                break;
            }
            address = address.checked_add((count * N) as u64)?;
        }
        units.truncate(limit);
        Some(units)
    }

    /// A C string in UTF-8, cut at `limit` bytes.
    pub(super) fn c_string(&self, address: u64, limit: usize) -> Option<String> {
        Some(String::from_utf8_lossy(self.terminated::<1>(address, limit)?.as_flattened()).into())
    }

    /// The first `limit` nodes of the linked list whose head pointer is at `head`. Each has its link at the offset
    /// `next`.
    pub(super) fn list(&self, head: u64, next: u64, limit: usize) -> impl Iterator<Item = u64> {
        std::iter::successors(self.pointer(head), move |node| self.pointer(node + next)).take(limit)
    }
}

/// Limits the total that is read for one sample, since a target's objects can lead on to others without end.
pub(super) struct Budgeted<'a> {
    memory: &'a dyn Memory,
    bytes_left: Cell<u64>,
    /// What each read costs beside its bytes.
    overhead: u64,
}

impl<'a> Budgeted<'a> {
    pub(super) fn new(memory: &'a dyn Memory, bytes: u64, overhead: u64) -> Self {
        Self { memory, bytes_left: Cell::new(bytes), overhead }
    }

    /// The memory without the limit.
    pub(super) fn unlimited(&self) -> &'a dyn Memory {
        self.memory
    }

    /// Charges for as much work as reading `bytes` is. `None` if too little is left.
    pub(super) fn spend(&self, bytes: u64) -> Option<()> {
        let left = self.bytes_left.get().checked_sub(bytes)?.checked_sub(self.overhead);
        left.map(|left| self.bytes_left.set(left))
    }

    pub(super) fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.spend(length)?;
        self.memory.bytes(address, length, length)
    }

    pub(super) fn fixed<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.spend(N as u64)?;
        let mut bytes = [0; N];
        self.memory.read(address, &mut bytes).map(|()| bytes)
    }

    pub(super) fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        self.spend(8 * N as u64)?;
        self.memory.words(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_may_end_where_the_memory_does_and_is_cut_at_its_limit() {
        let memory: &dyn Memory = &memory_at(4094, b"across\0");
        assert_eq!([99, 3].map(|limit| memory.c_string(4094, limit).unwrap()), ["across", "acr"]);
    }

    #[test]
    fn a_circular_list_ends_at_its_limit() {
        let node = 4096u64.to_le_bytes();
        let memory: &dyn Memory = &memory_at(4096, &node);
        assert_eq!(memory.list(4096, 0, 5).count(), 5);
    }

    #[test]
    fn a_read_that_is_over_the_budget_fails() {
        let memory = memory_at(0, &[0; 64]);
        let budgeted = Budgeted::new(&memory, 50, 10);
        assert_eq!([u64::MAX, 30, 1].map(|length| budgeted.bytes(0, length).is_some()), [false, true, false]);
    }
}
