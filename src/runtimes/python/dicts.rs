//! Dicts, and the attributes of instances, which each version stores in its own way. See
//! <https://github.com/python/cpython/blob/main/Include/internal/pycore_dict.h>.

use super::objects::{Kind, Objects, as_pointer};

const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;

pub(super) struct Entry {
    /// 0 in a dict that has only strings for keys, from 3.11.
    pub hash: u64,
    pub key: u64,
    pub value: u64,
}

impl Objects<'_> {
    /// A dict's entries, oldest first.
    pub(super) fn entries(&self, dict: u64) -> Option<Vec<Entry>> {
        let keys = self.pointer(self.of_kind(Kind::Dict, dict)? + self.at.dict_keys)?;
        self.table(keys, self.pointer(dict + self.at.dict_values))
    }

    /// Instances of one class share their `keys`, and have only their `values` to themselves.
    fn table(&self, keys: u64, values: Option<u64>) -> Option<Vec<Entry>> {
        let at = self.at;
        let (index_bytes, stride) = if at.minor >= 11 {
            let has_hashes = self.byte(keys + at.keys_kind)? == 0;
            (1u64.checked_shl(self.byte(keys + at.keys_size)?.into())?, if has_hashes { 3 } else { 2 })
        } else {
            let slots = self.word(keys + at.keys_size)?;
            (slots.checked_mul(1 << (u8::from(slots > 0xff) + u8::from(slots > 0xffff)))?, 3)
        };
        let count = self.word(keys + at.keys_count).filter(|count| *count <= index_bytes)?;
        let words =
            self.words((keys + at.keys_indices).checked_add(index_bytes)?, count.checked_mul(stride)?)?;
        let own = match values {
            Some(values) => Some(self.words(values + at.values_items, count)?),
            None => None,
        };
        let entries = words.chunks(stride as usize).enumerate().filter_map(|(index, entry)| {
            let [.., key, value] = *entry else { return None };
            let value = own.as_ref().map_or(value, |own| own[index]);
            let hash = if stride == 3 { entry[0] } else { 0 };
            Some(Entry { hash, key: as_pointer(key)?, value: as_pointer(value)? })
        });
        Some(entries.collect())
    }

    fn value_of(&self, entries: &[Entry], name: &str) -> Option<u64> {
        entries.iter().find(|entry| self.is_text(entry.key, name)).map(|entry| entry.value)
    }

    pub(super) fn get(&self, dict: u64, name: &str) -> Option<u64> {
        self.value_of(&self.entries(dict)?, name)
    }

    /// What an instance or a module itself has under `name`.
    pub(super) fn attribute(&self, object: u64, name: &str) -> Option<u64> {
        let (at, class) = (self.at, self.type_of(object)?);
        let flags = self.word(class + at.type_flags)?;
        if at.minor < 11 || flags & MANAGED_DICT == 0 {
            let place =
                self.word(class + at.type_dict_offset).filter(|place| (1..1 << 20).contains(place))?;
            return self.get(self.pointer(object + place)?, name);
        }
        let before = object - at.object_dict_before;
        let values = match (at.minor, self.word(before)?) {
            (11, 0) => self.pointer(before - 8)?,
            (12, tagged) if tagged & 1 == 1 => as_pointer(tagged.wrapping_add(1))?,
            (13.., 0) if flags & INLINE_VALUES != 0 => {
                object + u64::from(self.int(class + at.type_size)? as u16)
            }
            (_, dict) => return self.get(as_pointer(dict)?, name),
        };
        self.value_of(&self.table(self.pointer(class + at.type_keys)?, Some(values))?, name)
    }
}
