//! One pass over a program's DWARF, which notes the entries from which tasks are found.

use gimli::{Operation, Unit, constants as dw};
use rustc_hash::FxHashMap;

use super::types::{Entry, EntryId, Namespace, Reader, Types};

/// Namespaces that are nested deeper are taken for damage.
const MAX_DEPTH: isize = 128;

#[derive(Default)]
pub(super) struct Index<'a> {
    /// The variables of the thread-local `CONTEXT`: their offsets in the TLS block, and their types.
    pub contexts: Vec<(u64, EntryId)>,
    /// The addresses of the instances of `raw::poll<T, S>`, with their `<T, S>` and their entries.
    pub polls: Vec<(u64, &'a str, EntryId)>,
    /// The types `Cell<T, S>` by their `<T, S>`. Several units may have each.
    pub cells: FxHashMap<&'a str, Vec<EntryId>>,
    /// The addresses of the vtables of `dyn Future` and `dyn Stream`, with their types.
    pub vtables: Vec<(u64, EntryId)>,
    /// The symbols of async functions and blocks in an `impl`, by paths such as `app::{impl#0}::get::{async_fn#0}`.
    /// Only the symbol says which type the `impl` is for.
    pub methods: FxHashMap<String, &'a str>,
}

/// What is wanted of the entries that lie directly in a namespace.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    Nothing,
    Vtables,
    Context,
    Polls,
    Cells,
    Methods,
}

impl Wanted {
    /// `names` are those of the namespace and of those around it, outermost first.
    fn within(names: &[&str]) -> Self {
        match names {
            [] => Self::Vtables,
            ["tokio", "runtime", "context", "CONTEXT", ..] => Self::Context,
            ["tokio", "runtime", "task", "raw"] => Self::Polls,
            ["tokio", "runtime", "task", "core"] => Self::Cells,
            [outer @ .., _] if outer.iter().any(|it| it.starts_with("{impl#")) => Self::Methods,
            _ => Self::Nothing,
        }
    }

    fn includes(self, tag: dw::DwTag) -> bool {
        match self {
            Self::Nothing => false,
            Self::Vtables | Self::Context => tag == dw::DW_TAG_variable,
            Self::Polls | Self::Methods => tag == dw::DW_TAG_subprogram,
            Self::Cells => tag == dw::DW_TAG_structure_type,
        }
    }
}

impl<'a> Index<'a> {
    /// Also fills in the units and the namespaces of `types`.
    pub(super) fn read(types: &mut Types<'a>) -> gimli::Result<Self> {
        let (mut index, mut headers) = (Self::default(), types.dwarf.units());
        while let Some(header) = headers.next()? {
            let unit = types.dwarf.unit(header)?;
            index.read_unit(types, &unit)?;
            types.units.push(unit);
        }
        Ok(index)
    }

    /// Nearly all entries are skipped without being parsed.
    fn read_unit(&mut self, types: &mut Types<'a>, unit: &Unit<Reader<'a>>) -> gimli::Result<()> {
        let (mut entries, base) = (unit.entries_raw(None)?, unit.header.offset().0);
        // The namespaces that are open, by their indices and their names.
        let (mut open, mut names, mut wanted) = (Vec::<usize>::new(), Vec::new(), Wanted::Vtables);
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let (id, is_in_namespace) = (EntryId(base + offset.0), depth == open.len() as isize + 1);
            let Some(abbreviation) = entries.read_abbreviation()? else {
                if is_in_namespace && let Some(closed) = open.pop() {
                    types.namespaces[closed].end = id;
                    names.pop();
                    wanted = Wanted::within(&names);
                }
                continue;
            };
            entries.skip_attributes(abbreviation.attributes())?;
            let tag = abbreviation.tag();
            if is_in_namespace
                && tag == dw::DW_TAG_namespace
                && abbreviation.has_children()
                && depth < MAX_DEPTH
            {
                let name = types.text(unit, unit.entry(offset)?.attr_value(dw::DW_AT_name));
                types.namespaces.push(Namespace { name, parent: open.last().copied(), start: id, end: id });
                open.push(types.namespaces.len() - 1);
                names.push(name);
                wanted = Wanted::within(&names);
            } else if is_in_namespace && wanted.includes(tag) {
                self.add(types, unit, (id, &unit.entry(offset)?), (wanted, &names));
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        types: &Types<'a>,
        unit: &Unit<Reader<'a>>,
        (id, entry): (EntryId, &Entry<'a>),
        (wanted, namespace): (Wanted, &[&str]),
    ) -> Option<()> {
        let name = types.text(unit, entry.attr_value(dw::DW_AT_name));
        let location =
            || Some(entry.attr_value(dw::DW_AT_location)?.exprloc_value()?.operations(unit.encoding()));
        let of_type = || Types::reference(unit, entry, dw::DW_AT_type);
        match wanted {
            Wanted::Context => {
                let mut operations = location()?;
                if let (Operation::UnsignedConstant { value }, Operation::TLS) =
                    (operations.next().ok()??, operations.next().ok()??)
                {
                    self.contexts.push((value, of_type()?));
                }
            }
            Wanted::Vtables
                if ["::Future>::{vtable}", "::Stream>::{vtable}"].iter().any(|it| name.ends_with(it)) =>
            {
                let address = match location()?.next().ok()?? {
                    Operation::Address { address } => address,
                    Operation::AddressIndex { index } => types.dwarf.address(unit, index).ok()?,
                    _ => return None,
                };
                self.vtables.push((address, of_type()?));
            }
            Wanted::Polls => {
                let arguments = name.strip_prefix("poll")?;
                let address = types.dwarf.attr_address(unit, entry.attr_value(dw::DW_AT_low_pc)?).ok()??;
                // A function that the linker has dropped is at 0.
                self.polls.extend((address != 0).then_some((address, arguments, id)));
            }
            Wanted::Cells => self.cells.entry(name.strip_prefix("Cell")?).or_default().push(id),
            Wanted::Methods if name.starts_with("{async_") => {
                let symbol = types.text(unit, entry.attr_value(dw::DW_AT_linkage_name));
                self.methods.insert(format!("{}::{name}", namespace.join("::")), symbol);
            }
            _ => {}
        }
        Some(())
    }
}
