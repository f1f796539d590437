//! A method's name as its source has it.
//!
//! The C# compiler moves async methods, iterators, lambdas and local functions into types and methods with
//! [names of its own](https://github.com/dotnet/roslyn/blob/main/src/Compilers/CSharp/Portable/Symbols/Synthesized/GeneratedNames.cs).
//! These have the form `<ORIGIN>KIND…`, where the origin may be such a name again.

use super::metadata::{GENERIC_PARAM, MAX_NAME_BYTES, METHOD_DEF, Metadata, NESTED_CLASS, TYPE_DEF};
use crate::runtimes::Memory;

const MAX_NESTING: usize = 16;
const MAX_TYPE_PARAMETERS: u32 = 32;

/// The row of the type that declares the method in `row`.
pub(super) fn owner(metadata: &Metadata, image: &dyn Memory, row: u32) -> Option<u32> {
    metadata.last_up_to(image, TYPE_DEF, 5, row)
}

/// `Namespace.Class.Method`, for the method in `row`.
pub(super) fn method_name(metadata: &Metadata, image: &dyn Memory, row: u32) -> Option<String> {
    let (method, mut class) = (metadata.text(image, METHOD_DEF, row, 3)?, owner(metadata, image, row)?);
    let mut types = vec![type_name(metadata, image, class)?];
    while types.len() < MAX_NESTING {
        let nesting = metadata.last_up_to(image, NESTED_CLASS, 0, class)?;
        if metadata.cell(image, NESTED_CLASS, nesting, 0) != Some(class) {
            break;
        }
        class = metadata.cell(image, NESTED_CLASS, nesting, 1)?;
        types.insert(0, type_name(metadata, image, class)?);
    }
    let mut name = source_name(&metadata.text(image, TYPE_DEF, class, 2)?, &types, &method);
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
    Some(name)
}

/// Writes ``List`1`` as `List<T>`.
fn type_name(metadata: &Metadata, image: &dyn Memory, row: u32) -> Option<String> {
    let name = metadata.text(image, TYPE_DEF, row, 1)?;
    let with_parameters = || {
        let (stem, count) = name.rsplit_once('`')?;
        let count = count.parse().ok().filter(|it| (1..=MAX_TYPE_PARAMETERS).contains(it))?;
        // A nested type repeats the parameters of the types around it, and its own come last.
        let last = metadata.last_up_to(image, GENERIC_PARAM, 2, row << 1)?;
        let names = (last.checked_sub(count)? + 1..=last).map(|parameter| {
            metadata.cell(image, GENERIC_PARAM, parameter, 2).filter(|owner| *owner == row << 1)?;
            metadata.text(image, GENERIC_PARAM, parameter, 3)
        });
        Some(format!("{stem}<{}>", names.collect::<Option<Vec<_>>>()?.join(",")))
    };
    Some(with_parameters().unwrap_or(name))
}

/// The origin of a generated name, and what follows that.
fn split_generated(name: &str) -> Option<(&str, &str)> {
    let (inner, mut depth) = (name.strip_prefix('<')?, 1);
    let end = inner.bytes().position(|byte| {
        depth += i32::from(byte == b'<') - i32::from(byte == b'>');
        depth == 0
    })?;
    Some((&inner[..end], &inner[end + 1..]))
}

fn source_method(name: &str) -> String {
    match split_generated(name) {
        Some((origin, kind)) if kind.starts_with("b__") => format!("{}.<lambda>", source_method(origin)),
        Some((origin, kind)) if kind.starts_with("g__") => {
            format!("{}.{}", source_method(origin), kind[3..].split('|').next().unwrap_or_default())
        }
        // Top-level statements, and the entry point that waits for an async `Main`.
        Some((origin, "$" | "")) => origin.into(),
        _ => name.into(),
    }
}

/// `types` begin with the outermost.
fn source_name(namespace: &str, types: &[String], method: &str) -> String {
    let mut parts: Vec<String> = Vec::from_iter((!namespace.is_empty()).then(|| namespace.into()));
    let mut is_state_machine = false;
    for name in types {
        is_state_machine = false;
        match split_generated(name) {
            // The class that holds lambdas and what they capture.
            Some(("", kind)) if kind.starts_with('c') => {}
            Some((origin, kind)) if kind.starts_with('d') => {
                // A type's name can have no dots, so those of an interface's method have become dashes.
                parts.push(source_method(&origin.replace('-', ".")));
                is_state_machine = true;
            }
            // A type that is local to its file: `<File>FCHECKSUM__Name`.
            Some((_, kind)) if kind.starts_with('F') => {
                parts.push(kind.split_once("__").map_or(&**name, |it| it.1).into());
            }
            _ => parts.push(name.clone()),
        }
    }
    parts.extend((!is_state_machine || method != "MoveNext").then(|| source_method(method)));
    parts.join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_names_become_those_of_the_source() {
        for (types, method, expected) in [
            ("Cart+Line", ".ctor", "Shop.Cart.Line..ctor"),
            ("Cart+Enumerator", "MoveNext", "Shop.Cart.Enumerator.MoveNext"),
            ("Cart<T>+<PayAsync>d__3<U>", "MoveNext", "Shop.Cart<T>.PayAsync"),
            ("Cart+<Lines>d__4", "System.IDisposable.Dispose", "Shop.Cart.Lines.System.IDisposable.Dispose"),
            ("Cart+<Shop-IList<T>-Items>d__4", "MoveNext", "Shop.Cart.Shop.IList<T>.Items"),
            ("Cart+<>c", "<Total>b__3_0", "Shop.Cart.Total.<lambda>"),
            ("Cart+<>c__DisplayClass3_0+<<Total>b__0>d", "MoveNext", "Shop.Cart.Total.<lambda>"),
            ("Cart", "<Total>g__Add|3_0", "Shop.Cart.Total.Add"),
            ("Program+<<<Main>$>g__Run|0_0>d", "MoveNext", "Shop.Program.Main.Run"),
            ("<Cart>F12AB__Helper", "Run", "Shop.Helper.Run"),
            ("<PrivateImplementationDetails>", "<Odd", "Shop.<PrivateImplementationDetails>.<Odd"),
        ] {
            let types: Vec<_> = types.split('+').map(String::from).collect();
            assert_eq!(source_name("Shop", &types, method), expected);
        }
        assert_eq!(source_name("", &["Program".into()], "<Main>$"), "Program.Main");
    }
}
