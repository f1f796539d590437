//! The coroutines that Cython compiles, which have no frames. They are `__pyx_CoroutineObject` in
//! <https://github.com/cython/cython/blob/master/Cython/Utility/Coroutine.c>.

use std::sync::Arc;

use super::objects::{Kind, Objects};
use super::plumbing::PYTHON;
use crate::pipeline::{Location, Symbol};
use crate::runtimes::locations::managed_location;

/// The size of a `PyMemberDef`, and where in it the member's offset is.
const MEMBER_BYTES: u64 = 40;
const MEMBER_OFFSET: u64 = 16;
const MAX_MEMBERS: u64 = 8;

/// From Cython 3, the names of its types begin like `_cython_3_0_12.`.
pub(super) fn without_module(name: &[u8]) -> &[u8] {
    let plain = name.strip_prefix(b"_cython_").and_then(|it| it.rsplit(|byte| *byte == b'.').next());
    plain.unwrap_or(name)
}

/// The offset of the awaited object in instances of `class`, if that is one of Cython's types. It differs
/// between versions, so it is read from `tp_members`. CPython's own types have a getter instead.
pub(super) fn awaited_offset(objects: &Objects<'_>, class: u64) -> Option<u16> {
    let first = objects.pointer(class + objects.at.type_members)?;
    let members = (0..MAX_MEMBERS).map(|index| first + index * MEMBER_BYTES);
    let (member, _) = members
        .map_while(|member| Some((member, objects.c_text(member)?)))
        .find(|(_, name)| matches!(&name[..], b"cr_await" | b"gi_yieldfrom" | b"ag_await"))?;
    objects.word(member + MEMBER_OFFSET)?.try_into().ok()
}

/// The function of a coroutine whose field `yieldfrom` is at `awaited`. Cython does not keep the line
/// of the `await`, so the line is the function's first, as in the coroutine's own `cr_frame`.
pub(super) fn location(objects: &Objects<'_>, awaited: u64) -> Option<Arc<Location>> {
    let field = |kind, place| objects.of_kind(kind, objects.pointer(place)?);
    // The name, the qualified name, the module and the code follow, from 3.1 after a C function's address.
    let name = [awaited + 8, awaited + 16].into_iter().find(|it| field(Kind::Str, *it).is_some())?;
    let mut symbol = Symbol::new(&objects.text(field(Kind::Str, name + 8)?)?);
    if let Some(code) = field(Kind::Code, name + 24) {
        symbol.file = Some(objects.text_at(code + objects.at.code_file)?.into());
        symbol.line = objects.int(code + objects.at.code_first_line)?.try_into().ok()?;
    }
    Some(managed_location(&PYTHON, vec![symbol]))
}
