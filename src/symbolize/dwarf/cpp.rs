//! Builds the full name of a C++ function that has no linkage name, with its scope and its parameters.
//!
//! GCC gives none to a function that is local to its unit: a static one, one in an anonymous
//! namespace, most lambdas, and the templates that are instantiated with those. The spelling is a
//! demangler's, so that a function has one name whether it was inlined or not.

use gimli::{DebuggingInformationEntry, constants as dw};

use super::Reader;
use super::entries::{Declaration, Entries, Entry};
use super::nesting::is_class;
use crate::symbolize::demangle;

/// Damaged entries can refer to each other in a circle. These bound the work for one name.
const MAX_DEPTH: usize = 64;
const MAX_ENTRIES: usize = 16 << 10;
const MAX_NAME_BYTES: usize = 64 << 10;

const CALL_OPERATOR: &str = "operator()";

/// GCC's words for the integer types, and a demangler's.
const INTEGERS: [(&str, &str); 6] = [
    ("long long unsigned int", "unsigned long long"),
    ("long unsigned int", "unsigned long"),
    ("short unsigned int", "unsigned short"),
    ("long int", "long"),
    ("short int", "short"),
    ("__int128 unsigned", "unsigned __int128"),
];

/// The function's whole name, unless its entries do not give one.
pub(super) fn qualified_name<'a>(entries: &mut Entries<'a>, function: &Declaration<'a>) -> Option<String> {
    let mut builder = NameBuilder { entries, depth: 0, entries_left: MAX_ENTRIES };
    function.entry.unit.nesting().has_types.then(|| builder.name(function))?
}

/// A type's text, in the two parts that surround a declared name: `int (*` and `)(char)`.
#[derive(Default)]
struct Type {
    before: String,
    /// Its own, which a parameter's type leaves out.
    qualifiers: String,
    after: String,
}

impl Type {
    fn named(name: String) -> Self {
        Self { before: name, ..Self::default() }
    }

    fn whole(self) -> String {
        self.before + &self.qualifiers + &self.after
    }

    /// A pointer or a reference to it.
    fn pointer(self, sign: &str) -> Self {
        let (open, close) = if self.after.starts_with(['(', ' ']) { (" (", ")") } else { ("", "") };
        let before = format!("{}{}{open}{sign}", self.before, self.qualifiers);
        Self { before, qualifiers: String::new(), after: format!("{close}{}", self.after) }
    }
}

type Attributes<'a> = DebuggingInformationEntry<Reader<'a>>;

struct NameBuilder<'e, 'a> {
    entries: &'e mut Entries<'a>,
    depth: usize,
    entries_left: usize,
}

impl<'a> NameBuilder<'_, 'a> {
    fn nested<T>(&mut self, spell: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.entries_left = self.entries_left.checked_sub(1).filter(|_| self.depth < MAX_DEPTH)?;
        self.depth += 1;
        let spelled = spell(self);
        self.depth -= 1;
        spelled
    }

    fn declaration(&mut self, entry: Entry<'a>) -> Option<Declaration<'a>> {
        self.nested(|it| it.entries.declaration(entry).ok())
    }

    fn children(&mut self, parent: &Entry<'a>) -> Option<Vec<Attributes<'a>>> {
        let mut tree = parent.unit.unit.entries_tree(Some(parent.offset)).ok()?;
        let (mut nodes, mut children) = (tree.root().ok()?.children(), Vec::new());
        while let Some(node) = nodes.next().ok()? {
            self.entries_left = self.entries_left.checked_sub(1)?;
            children.push(node.entry().clone());
        }
        Some(children)
    }

    /// Of a function, a namespace or a type that has a name.
    fn name(&mut self, it: &Declaration<'a>) -> Option<String> {
        let is_function = it.tag == dw::DW_TAG_subprogram;
        if let Some(name) = it.linkage_name.as_ref().filter(|_| is_function) {
            return Some(demangle(name));
        }
        let parent = it.entry.unit.nesting().parent(it.entry.offset);
        let parent = match parent {
            Some(parent) => Some(self.declaration(it.entry.at(parent))?),
            None => None,
        };
        if is_function && it.is_external && !parent.as_ref().is_some_and(|parent| is_class(parent.tag)) {
            // It has the linkage of C.
            return it.name.as_deref().map(String::from);
        }
        let mut name = match &parent {
            Some(parent) => self.nested(|it| it.name(parent))? + "::",
            None => String::new(),
        };
        name += &match &it.name {
            Some(own) => INTEGERS.iter().fold(own.to_string(), |own, (from, to)| own.replace(from, to)),
            None if it.tag == dw::DW_TAG_namespace => "(anonymous namespace)".into(),
            None if is_function => return None,
            None => self.lambda(it).unwrap_or_else(|| "{unnamed type}".into()),
        };
        if is_function {
            let (parameters, qualifiers) = self.parameters(&it.entry)?;
            name += &format!("({parameters}){qualifiers}");
        }
        Some(name).filter(|name| name.len() <= MAX_NAME_BYTES)
    }

    /// Such as `{lambda(int)#2}`, for the class of the second lambda in its scope.
    fn lambda(&mut self, class: &Declaration<'a>) -> Option<String> {
        let operator = self.call_operator(&class.entry)?;
        // Each instance of a generic lambda has other parameters.
        let is_generic = operator.name.as_deref() != Some(CALL_OPERATOR);
        let parameters = if is_generic { "auto".into() } else { self.parameters(&operator.entry)?.0 };

        let nesting = class.entry.unit.nesting();
        let position = |it: &Declaration<'_>| (it.line, it.column, it.entry.offset);
        let mut number = 1;
        for &other in nesting.unnamed_classes_in(nesting.parent(class.entry.offset)) {
            let other = self.declaration(class.entry.at(other))?;
            number +=
                usize::from(position(&other) < position(class) && self.call_operator(&other.entry).is_some());
        }
        Some(format!("{{lambda({parameters})#{number}}}"))
    }

    fn call_operator(&mut self, class: &Entry<'a>) -> Option<Declaration<'a>> {
        let functions = self.children(class)?.into_iter().filter(|it| it.tag() == dw::DW_TAG_subprogram);
        let mut functions = functions.filter_map(|it| self.declaration(class.at(it.offset())));
        functions.find(|it| it.name.as_ref().is_some_and(|name| name.starts_with(CALL_OPERATOR)))
    }

    /// Those of a function or of a function's type, and the qualifiers of its `this`.
    fn parameters(&mut self, function: &Entry<'a>) -> Option<(String, String)> {
        let (mut list, mut of_this) = (Vec::new(), None);
        for child in self.children(function)? {
            match child.tag() {
                dw::DW_TAG_formal_parameter if child.has_attr(dw::DW_AT_artificial) => {
                    of_this = of_this.or_else(|| self.qualifiers_of_this(function, child));
                }
                dw::DW_TAG_formal_parameter => {
                    let Type { before, after, .. } = self.type_of(function, &child)?;
                    list.push(before + &after);
                }
                dw::DW_TAG_GNU_formal_parameter_pack => {
                    let pack = self.nested(|it| it.parameters(&function.at(child.offset())))?.0;
                    list.extend(Some(pack).filter(|pack| !pack.is_empty()));
                }
                dw::DW_TAG_unspecified_parameters => list.push("...".into()),
                _ => {}
            }
            (list.iter().map(String::len).sum::<usize>() <= MAX_NAME_BYTES).then_some(())?;
        }
        Some((list.join(", "), of_this.unwrap_or_default()))
    }

    /// They stand between the pointer and its class.
    fn qualifiers_of_this(&mut self, function: &Entry<'a>, this: Attributes<'a>) -> Option<String> {
        let (mut entry, mut attributes, mut qualifiers) = (function.clone(), this, String::new());
        for _ in 0..MAX_DEPTH {
            entry = self.entries.follow(&entry, attributes.attr_value(dw::DW_AT_type)?).ok()??;
            attributes = entry.unit.unit.entry(entry.offset).ok()?;
            match attributes.tag() {
                dw::DW_TAG_pointer_type => qualifiers.clear(),
                dw::DW_TAG_const_type => qualifiers += " const",
                dw::DW_TAG_volatile_type => qualifiers += " volatile",
                _ => break,
            }
        }
        Some(qualifiers)
    }

    /// The type that an entry in the unit of `near` refers to.
    fn type_of(&mut self, near: &Entry<'a>, attributes: &Attributes<'a>) -> Option<Type> {
        let Some(reference) = attributes.attr_value(dw::DW_AT_type) else {
            return Some(Type::named("void".into()));
        };
        match self.entries.follow(near, reference).ok()? {
            Some(entry) => self.nested(|it| it.spell_type(&entry)),
            None => Some(Type::named("?".into())),
        }
    }

    fn spell_type(&mut self, entry: &Entry<'a>) -> Option<Type> {
        let attributes = entry.unit.unit.entry(entry.offset).ok()?;
        let mut inner = self.type_of(entry, &attributes)?;
        match attributes.tag() {
            dw::DW_TAG_pointer_type => return Some(inner.pointer("*")),
            dw::DW_TAG_reference_type => return Some(inner.pointer("&")),
            dw::DW_TAG_rvalue_reference_type => return Some(inner.pointer("&&")),
            dw::DW_TAG_const_type => inner.qualifiers += " const",
            dw::DW_TAG_volatile_type => inner.qualifiers += " volatile",
            dw::DW_TAG_restrict_type | dw::DW_TAG_atomic_type => {}
            // A structure without a name goes by that of its typedef.
            dw::DW_TAG_typedef if !inner.before.ends_with("{unnamed type}") => {}
            dw::DW_TAG_subroutine_type => {
                inner.after.insert_str(0, &format!("({})", self.parameters(entry)?.0))
            }
            dw::DW_TAG_array_type => {
                let length =
                    |it: &Attributes<'_>| it.attr(dw::DW_AT_upper_bound)?.udata_value()?.checked_add(1);
                let bound = |it| length(it).map_or("[]".into(), |length| format!("[{length}]"));
                let bounds: String = self.children(entry)?.iter().map(bound).collect();
                inner.after.insert_str(0, &format!(" {bounds}"));
            }
            dw::DW_TAG_ptr_to_member_type => {
                let class =
                    self.entries.follow(entry, attributes.attr_value(dw::DW_AT_containing_type)?).ok()??;
                let class = self.nested(|it| it.spell_type(&class))?.whole();
                let space = if inner.after.is_empty() { " " } else { "" };
                return Some(inner.pointer(&format!("{space}{class}::*")));
            }
            _ => {
                let declaration = self.declaration(entry.clone())?;
                return self.name(&declaration).map(Type::named);
            }
        }
        Some(inner)
    }
}
