//! The [signature](https://github.com/dotnet/runtime/blob/v10.0.0/docs/design/coreclr/botr/readytorun-format.md#method-signatures)
//! by which a ReadyToRun image lists an instance of a generic method.

use super::cursor::Cursor;

const MAX_DEPTH: u32 = 64;

const HAS_TYPE_ARGUMENTS: u32 = 0x04;
const IS_SLOT: u32 = 0x08;
const IS_MEMBER_REF: u32 = 0x10;
const IS_CONSTRAINED: u32 = 0x20;
const HAS_OWNER: u32 = 0x40;
const IN_OTHER_MODULE: u32 = 0x80;
/// The prefix of a type of another module.
const MODULE_OVERRIDE: u8 = 0x3f;

/// Reads a whole signature. The result is the method's row, or 0 if it has none in this assembly.
pub(super) fn method_row(signature: &mut Cursor<'_>) -> Option<u32> {
    let flags = signature.compressed()?;
    let mut is_own = flags & (IS_SLOT | IS_MEMBER_REF | IN_OTHER_MODULE) == 0;
    if flags & IN_OTHER_MODULE != 0 {
        signature.compressed()?;
    }
    if flags & HAS_OWNER != 0 {
        is_own &= signature.0.first() != Some(&MODULE_OVERRIDE);
        skip_type(signature, 0)?;
    }
    let row = signature.compressed()?;
    let arguments = if flags & HAS_TYPE_ARGUMENTS != 0 { signature.compressed()? } else { 0 };
    skip_types(signature, arguments + u32::from(flags & IS_CONSTRAINED != 0), 0)?;
    Some(if is_own { row } else { 0 })
}

fn skip_types(signature: &mut Cursor<'_>, count: u32, depth: u32) -> Option<()> {
    (0..count).try_for_each(|_| skip_type(signature, depth))
}

/// See ECMA-335 II.23.1.16 for the element types. Those from 0x3b to 0x3f are ReadyToRun's own.
fn skip_type(signature: &mut Cursor<'_>, depth: u32) -> Option<()> {
    let depth = (depth < MAX_DEPTH).then_some(depth + 1)?;
    match signature.byte()? {
        // The built-in types, and the one that stands for any reference type.
        0x01..=0x0e | 0x16 | 0x18 | 0x19 | 0x1c | 0x3e => Some(()),
        // Pointers, references and vectors.
        0x0f | 0x10 | 0x1d | 0x3d | 0x45 => skip_type(signature, depth),
        // Classes, structs and type parameters.
        0x11..=0x13 | 0x1e | 0x3b => signature.compressed().map(drop),
        // Modifiers.
        0x1f | 0x20 | MODULE_OVERRIDE => signature.compressed().and_then(|_| skip_type(signature, depth)),
        // An array has a rank, a list of sizes and a list of lower bounds.
        0x14 => {
            skip_type(signature, depth)?;
            let lists = if signature.compressed()? == 0 { 0 } else { 2 };
            (0..lists).try_for_each(|_| {
                (0..signature.compressed()?).try_for_each(|_| signature.compressed().map(drop))
            })
        }
        // An instance of a generic type.
        0x15 => {
            skip_type(signature, depth)?;
            signature.compressed().and_then(|count| skip_types(signature, count, depth))
        }
        // A function pointer has a calling convention, a result and parameters.
        0x1b => {
            signature.byte()?;
            signature.compressed().and_then(|count| skip_types(signature, count + 1, depth))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_of_another_assembly_has_no_row() {
        // `List<int[,]>`, and row 9.
        let own = [0x40, 0x15, 0x12, 8, 1, 0x14, 0x08, 2, 0, 1, 0, 9];
        let foreign = [&[0x40, MODULE_OVERRIDE, 1], &own[1..]].concat();
        for (bytes, row) in [(&own[..], 9), (&foreign, 0)] {
            let mut signature = Cursor(bytes);
            assert_eq!((method_row(&mut signature), signature.0.len()), (Some(row), 0));
        }
    }

    #[test]
    fn types_nest_only_so_deep() {
        assert_eq!(skip_type(&mut Cursor(&[[0x1d; 100].as_slice(), &[0x08]].concat()), 0), None);
    }
}
