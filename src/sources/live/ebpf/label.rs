//! Reads the labels that `include/label.h` writes.

use std::sync::Arc;

use crate::pipeline::LabelValue;
use crate::runtimes::Memory;

/// The key and the value in `record`. Texts that BPF could not copy are read from `memory`, which pages them in.
pub(super) fn read(record: &[u8], memory: &dyn Memory) -> Option<(Arc<str>, LabelValue)> {
    let (header, copied) = record.split_first_chunk::<32>()?;
    let [key, key_length, value, value_length] = bytemuck::pod_read_unaligned::<[u64; 4]>(header);
    let text = |address, start: u64, length: u64| {
        let mut bytes = vec![0; length as usize];
        match copied.get(start as usize..(start + length) as usize) {
            Some(copy) => bytes.copy_from_slice(copy),
            None if length == 0 => {}
            None => memory.read(address, &mut bytes)?,
        }
        Some(String::from_utf8_lossy(&bytes).into())
    };
    Some((text(key, 0, key_length)?, LabelValue::Text(text(value, key_length, value_length)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copied_texts_win_over_memory_which_may_have_changed() {
        let header = [0u64, 5, 5, 4].map(u64::to_ne_bytes).concat();
        let memory = |address: u64, bytes: &mut [u8]| {
            bytes.copy_from_slice(&b"later/bag"[address as usize..][..bytes.len()]);
            Some(())
        };
        let label = |key: &str, value: &str| Some((key.into(), LabelValue::Text(value.into())));
        assert_eq!(read(&[&header, &b"route/pa\xff"[..]].concat(), &memory), label("route", "/pa\u{fffd}"));
        assert_eq!(read(&header, &memory), label("later", "/bag"));
        assert_eq!(read(&header, &|_, _: &mut [u8]| None), None);
    }
}
