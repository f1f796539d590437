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
    #[prost(string, tag = "8")]
    family: String,
    #[prost(bool, tag = "9")]
    sampled_out: bool,
}

pub(super) fn encode(call: &FileCall) -> Box<Record> {
    let [path, second_path, flags, error] =
        [&call.path, &call.second_path, &call.flags, &call.error].map(|text| text.as_deref().map(Into::into));
    let (name, result, borrowed_stack) = (call.name.as_ref().into(), call.result, call.has_borrowed_stack);
    let (family, sampled_out) = (call.family.map_or("", <&str>::from).into(), call.is_sampled_out);
    Box::new(Record { name, path, second_path, flags, error, result, borrowed_stack, family, sampled_out })
}

pub(super) fn decode(record: Record) -> Box<FileCall> {
    let [path, second_path, flags, error] =
        [record.path, record.second_path, record.flags, record.error].map(|text| text.map(Into::into));
    let (name, result, has_borrowed_stack) = (record.name.into(), record.result, record.borrowed_stack);
    let (family, is_sampled_out) = (record.family.parse().ok(), record.sampled_out);
    Box::new(FileCall {
        name,
        family,
        path,
        second_path,
        flags,
        error,
        result,
        has_borrowed_stack,
        is_sampled_out,
    })
}
