//! A page's data, read back without the crate's help.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::support::unzip;

pub struct Unpacked {
    pub head: Value,
    /// For each view, each entry's bucket and first value.
    pub entries: Vec<Vec<(i64, i64)>>,
}

impl Unpacked {
    pub fn of(page: &str) -> Self {
        let packed = page.split_once(r#"octet-stream">"#).unwrap().1.split_once('<').unwrap().0;
        let bytes = unzip(&BASE64_STANDARD.decode(packed).unwrap());
        let (head, mut rest) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n').unwrap() + 1);
        let head: Value = serde_json::from_slice(head).unwrap();
        let mut take = |count: u64| -> Vec<u64> {
            (0..count).map(|_| prost::encoding::decode_varint(&mut rest).unwrap()).collect()
        };
        for _location in 0..take(1)[0] {
            let frames = take(1)[0];
            take(3 * frames);
        }
        let [stacks, _frames, branches] = take(3)[..] else { unreachable!() };
        take(2 * branches + stacks);
        let entries = head["views"].as_array().unwrap().iter().map(|view| {
            let count = take(1)[0];
            let signed =
                |column: Vec<u64>| column.into_iter().map(|it| (it >> 1) as i64 ^ -((it & 1) as i64));
            take(2 * count);
            let buckets = signed(take(count)).scan(0, |bucket, step| {
                *bucket += step;
                Some(*bucket)
            });
            let columns = view["values"].as_array().unwrap().len() as u64;
            let values = signed(take(count * columns));
            take(if view["isEstimate"] == true { count * columns } else { 0 });
            buckets.zip(values).collect()
        });
        let entries = entries.collect();
        // Only the entries by file follow.
        assert_eq!(rest.is_empty(), head["io"].is_null());
        Self { head, entries }
    }

    pub fn is_timed(&self, view: usize) -> bool {
        self.head["views"][view]["timed"].as_bool().unwrap()
    }

    /// The width of a bucket.
    pub fn width(&self) -> u64 {
        self.head["timeline"][0].as_u64().unwrap()
    }

    /// The sum of a view's buckets that begin in `times`.
    pub fn sum(&self, view: usize, times: impl std::ops::RangeBounds<u64>) -> i64 {
        let within =
            self.entries[view].iter().filter(|(bucket, _)| times.contains(&(*bucket as u64 * self.width())));
        within.map(|(_, value)| value).sum()
    }
}
