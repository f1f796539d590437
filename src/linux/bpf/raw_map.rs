//! A BPF hash map whose values are plain bytes. aya's own needs their size at compile time.

use std::io;
use std::os::fd::AsFd;

use aya::maps::{Map, MapData};

use super::{Loading, syscall};

/// Its keys are `u32`.
pub(crate) struct RawHashMap {
    map: MapData,
    value_bytes: usize,
}

impl RawHashMap {
    pub(crate) fn new(map: Map) -> Loading<Self> {
        let (Map::HashMap(map) | Map::LruHashMap(map)) = map else {
            return Err("it is not a hash map".into());
        };
        let info = map.info()?;
        if info.key_size() != 4 {
            return Err("its keys are not of four bytes".into());
        }
        Ok(Self { map, value_bytes: info.value_size() as usize })
    }

    pub(crate) fn insert(&self, key: u32, value: &[u8]) -> io::Result<()> {
        assert_eq!(value.len(), self.value_bytes, "the value must mirror its BPF structure");
        // SAFETY: the sizes of the key and the value have been checked against the map's.
        unsafe { syscall::set_entry(self.map.fd().as_fd(), key, Some(value)) }
    }

    pub(crate) fn remove(&self, key: u32) -> io::Result<()> {
        // SAFETY: the size of the key has been checked against the map's.
        unsafe { syscall::set_entry(self.map.fd().as_fd(), key, None) }
    }
}
