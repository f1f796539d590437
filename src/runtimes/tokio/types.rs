//! Describes one type at a time, from the DWARF that rustc writes. See
//! <https://github.com/rust-lang/rust/tree/master/compiler/rustc_codegen_llvm/src/debuginfo/metadata>.

use std::path::PathBuf;

use gimli::{AttributeValue, Dwarf, EndianSlice, LittleEndian, Unit, UnitOffset, constants as dw};

pub(super) type Reader<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type Entry<'a> = gimli::DebuggingInformationEntry<Reader<'a>>;

/// How many types [`Types::find_member`] visits.
const MAX_VISITED: usize = 64;

/// An entry's offset in `.debug_info`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct EntryId(pub usize);

/// A module, an `impl` or a function, as the scope of other entries.
pub(super) struct Namespace<'a> {
    pub name: &'a str,
    /// Its index in [`Types::namespaces`], which is lower than its own.
    pub parent: Option<usize>,
    pub start: EntryId,
    pub end: EntryId,
}

pub(super) struct Types<'a> {
    pub dwarf: Dwarf<Reader<'a>>,
    /// Both are sorted by offset.
    pub units: Vec<Unit<Reader<'a>>>,
    pub namespaces: Vec<Namespace<'a>>,
}

pub(super) struct Type<'a> {
    pub tag: dw::DwTag,
    /// With its generic arguments, and without its namespace.
    pub name: &'a str,
    pub size: u64,
    /// What a pointer points to, or the type that a vtable is of.
    pub target: Option<EntryId>,
    pub members: Vec<Member<'a>>,
    /// An enum's, unless it has only one variant.
    pub discriminant: Option<Member<'a>>,
    /// An enum's variants with their discriminants. One without stands for all other values.
    pub variants: Vec<(Option<u64>, Member<'a>)>,
}

#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub id: EntryId,
    pub name: &'a str,
    pub offset: u64,
    pub of_type: EntryId,
}

impl<'a> Type<'a> {
    pub(super) fn member(&self, name: &str) -> Option<Member<'a>> {
        self.members.iter().find(|it| it.name == name).copied()
    }

    /// Its name without generic arguments.
    pub(super) fn stem(&self) -> &'a str {
        self.name.split('<').next().unwrap_or_default()
    }
}

impl<'a> Types<'a> {
    fn locate(&self, id: EntryId) -> Option<(&Unit<Reader<'a>>, UnitOffset)> {
        let unit =
            self.units.get(self.units.partition_point(|it| it.header.offset().0 <= id.0).checked_sub(1)?)?;
        Some((unit, gimli::UnitSectionOffset(id.0).to_unit_offset(&unit.header)?))
    }

    pub(super) fn text(&self, unit: &Unit<Reader<'a>>, value: Option<AttributeValue<Reader<'a>>>) -> &'a str {
        let text = value.and_then(|it| self.dwarf.attr_string(unit, it).ok());
        text.and_then(|it| it.to_string().ok()).unwrap_or_default()
    }

    pub(super) fn reference(
        unit: &Unit<Reader<'a>>,
        entry: &Entry<'a>,
        attribute: dw::DwAt,
    ) -> Option<EntryId> {
        match entry.attr_value(attribute)? {
            AttributeValue::UnitRef(offset) => Some(EntryId(unit.header.offset().0.checked_add(offset.0)?)),
            // Link-time optimisation makes references between units.
            AttributeValue::DebugInfoRef(offset) => Some(EntryId(offset.0)),
            _ => None,
        }
    }

    fn member(&self, unit: &Unit<Reader<'a>>, entry: &Entry<'a>) -> Option<Member<'a>> {
        (entry.tag() == dw::DW_TAG_member).then_some(())?;
        Some(Member {
            id: EntryId(unit.header.offset().0 + entry.offset().0),
            name: self.text(unit, entry.attr_value(dw::DW_AT_name)),
            offset: number(entry, dw::DW_AT_data_member_location).unwrap_or(0),
            of_type: Self::reference(unit, entry, dw::DW_AT_type)?,
        })
    }

    pub(super) fn get(&self, id: EntryId) -> Option<Type<'a>> {
        let (unit, offset) = self.locate(id)?;
        let mut tree = unit.entries_tree(Some(offset)).ok()?;
        let root = tree.root().ok()?;
        let reference = |attribute| Self::reference(unit, root.entry(), attribute);
        let mut found = Type {
            tag: root.entry().tag(),
            name: self.text(unit, root.entry().attr_value(dw::DW_AT_name)),
            size: number(root.entry(), dw::DW_AT_byte_size).unwrap_or(0),
            target: reference(dw::DW_AT_containing_type).or_else(|| reference(dw::DW_AT_type)),
            members: Vec::new(),
            discriminant: None,
            variants: Vec::new(),
        };
        let mut children = root.children();
        while let Some(child) = children.next().ok()? {
            match child.entry().tag() {
                dw::DW_TAG_variant_part => {
                    let mut parts = child.children();
                    while let Some(part) = parts.next().ok()? {
                        if part.entry().tag() != dw::DW_TAG_variant {
                            found.discriminant = self.member(unit, part.entry());
                            continue;
                        }
                        let value = part.entry().attr_value(dw::DW_AT_discr_value);
                        let value = value.map(|it| it.udata_value().or(it.sdata_value().map(|it| it as u64)));
                        let member =
                            part.children().next().ok()?.and_then(|it| self.member(unit, it.entry()));
                        // A discriminant of 128 bits is not read.
                        found.variants.push((value.map_or(Some(None), |it| it.map(Some))?, member?));
                    }
                }
                // The methods come last, and may be hundreds.
                dw::DW_TAG_subprogram => break,
                _ => found.members.extend(self.member(unit, child.entry())),
            }
        }
        Some(found)
    }

    /// The member `name` of a type, or else of the nearest type that it holds by value, with its offset in the whole.
    /// That sees through wrappers such as `UnsafeCell` and `Option`, whatever their version.
    pub(super) fn find_member(&self, id: EntryId, name: &str) -> Option<(u64, EntryId)> {
        let mut queue = vec![(0u64, id)];
        for index in 0..MAX_VISITED {
            let (base, id) = *queue.get(index)?;
            let Some(holder) = self.get(id) else { continue };
            if let Some(member) = holder.member(name) {
                return Some((base.wrapping_add(member.offset), member.of_type));
            }
            let held = holder.members.iter().chain(holder.variants.iter().map(|(_, member)| member));
            queue.extend(held.map(|it| (base.wrapping_add(it.offset), it.of_type)));
        }
        None
    }

    /// As [`find_member`](Self::find_member), for one name after the other.
    pub(super) fn find_path(&self, id: EntryId, names: &[&str]) -> Option<(u64, EntryId)> {
        names.iter().try_fold((0u64, id), |(base, id), name| {
            self.find_member(id, name).map(|(offset, id)| (base.wrapping_add(offset), id))
        })
    }

    /// The names of the namespace `index` and of those around it, innermost first.
    pub(super) fn scopes(&self, index: Option<usize>) -> impl Iterator<Item = &Namespace<'a>> {
        let get = |index: Option<usize>| self.namespaces.get(index?);
        std::iter::successors(get(index), move |it| get(it.parent))
    }

    /// The path of the namespace that holds an entry, such as `tokio::time::sleep`.
    pub(super) fn path(&self, id: EntryId) -> String {
        let latest = self.namespaces.partition_point(|it| it.start <= id).checked_sub(1);
        let mut names: Vec<_> = self.scopes(latest).filter(|it| id < it.end).map(|it| it.name).collect();
        names.reverse();
        names.join("::")
    }

    /// The file and the line at which an entry is declared.
    pub(super) fn declaration(&self, id: EntryId) -> Option<(String, u32)> {
        let (unit, offset) = self.locate(id)?;
        let (entry, lines) = (unit.entry(offset).ok()?, unit.line_program.as_ref()?.header());
        let AttributeValue::FileIndex(index) = entry.attr_value(dw::DW_AT_decl_file)? else { return None };
        let file = lines.file(index)?;
        let base = unit.comp_dir.and_then(|it| it.to_string().ok()).unwrap_or_default();
        let parts = [base, self.text(unit, file.directory(lines)), self.text(unit, Some(file.path_name()))];
        let path = PathBuf::from_iter(parts).to_string_lossy().into();
        Some((path, number(&entry, dw::DW_AT_decl_line)?.try_into().ok()?))
    }
}

fn number(entry: &Entry<'_>, attribute: dw::DwAt) -> Option<u64> {
    entry.attr_value(attribute)?.udata_value()
}
