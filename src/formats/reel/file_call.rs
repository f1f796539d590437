//! The file call of a sample, on the wire.

use prost::Message;

use crate::pipeline::FileCall;

/// Its strings are not interned: they compress well, and a table of all paths would grow without bound.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Record {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, optional, tag = "2")]
    path: Option<String>,
    #[prost(string, optional, tag = "3")]
    second_path: Option<String>,
    #[prost(string, optional, tag = "4")]
    flags: Option<String>,
    #[prost(string, optional, tag = "5")]
    error: Option<String>,
    #[prost(sint64, optional, tag = "6")]
    result: Option<i64>,
    #[prost(bool, tag = "7")]
    borrowed_stack: bool,
}

pub(super) fn encode(call: &FileCall) -> Box<Record> {
    let [path, second_path, flags, error] =
        [&call.path, &call.second_path, &call.flags, &call.error].map(|text| text.as_deref().map(Into::into));
    let (name, result, borrowed_stack) = (call.name.as_ref().into(), call.result, call.has_borrowed_stack);
    Box::new(Record { name, path, second_path, flags, error, result, borrowed_stack })
}

pub(super) fn decode(record: Record) -> Box<FileCall> {
    let [path, second_path, flags, error] =
        [record.path, record.second_path, record.flags, record.error].map(|text| text.map(Into::into));
    let (name, result, has_borrowed_stack) = (record.name.into(), record.result, record.borrowed_stack);
    Box::new(FileCall { name, path, second_path, flags, error, result, has_borrowed_stack })
}
