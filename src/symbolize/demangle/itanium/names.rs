//! The productions for [whole symbols and for
//! names](https://itanium-cxx-abi.github.io/cxx-abi/abi.html#mangling-structure).

use super::operators::OPERATORS;
use super::parser::Parser;
use super::tree::{Function, Id, Ids, Node};

/// The abbreviations of the standard library: in full, and as their constructors are called.
const STANDARD: [(&str, (&str, &str)); 6] = [
    ("a", ("std::allocator", "allocator")),
    ("b", ("std::basic_string", "basic_string")),
    ("s", ("std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "basic_string")),
    ("i", ("std::basic_istream<char, std::char_traits<char> >", "basic_istream")),
    ("o", ("std::basic_ostream<char, std::char_traits<char> >", "basic_ostream")),
    ("d", ("std::basic_iostream<char, std::char_traits<char> >", "basic_iostream")),
];

const OF_TYPES: [(&str, &str); 4] =
    [("TV", "vtable for %"), ("TT", "VTT for %"), ("TI", "typeinfo for %"), ("TS", "typeinfo name for %")];

const OF_VARIABLES: [(&str, &str); 3] =
    [("GV", "guard variable for %"), ("TH", "TLS init function for %"), ("TW", "TLS wrapper function for %")];

/// Thunks and other special names of a function, each with the number of offsets that precede the function.
const OF_FUNCTIONS: [(&str, (&str, usize)); 6] = [
    ("Th", ("non-virtual thunk to %", 1)),
    ("Tv", ("virtual thunk to %", 2)),
    ("Tc", ("covariant return thunk to %", 0)),
    ("GTt", ("transaction clone for %", 0)),
    ("GTn", ("non-transaction clone for %", 0)),
    ("GA", ("hidden alias for %", 0)),
];

/// A name, with what it tells of the function that it may belong to.
pub(super) struct Name {
    pub id: Id,
    /// The template arguments at its end.
    arguments: Option<Id>,
    /// A method's qualifiers.
    suffix: Option<Id>,
    /// Constructors, destructors and conversions have no return type in their mangling, even as templates.
    has_result: bool,
}

impl Name {
    fn new(id: Id) -> Self {
        Self { id, arguments: None, suffix: None, has_result: true }
    }
}

impl<'a> Parser<'a> {
    /// All that follows `_Z`, with the endings that compilers and linkers add.
    pub(super) fn symbol(&mut self) -> Option<Id> {
        let mut symbol = self.encoding(false)?;
        while let Some(ending) = self.rest.strip_prefix('.') {
            let is_word = |it: char| it.is_ascii_alphanumeric() || it == '_';
            let mut rest = ending.trim_start_matches(is_word);
            while let [b'.', b'0'..=b'9', ..] = rest.as_bytes() {
                rest = rest[1..].trim_start_matches(is_word);
            }
            let ending = self.take(self.rest.len() - rest.len()).filter(|it| *it != ".")?;
            let ending = self.text(ending);
            symbol = self.format("% [clone %]", &[symbol, ending]);
        }
        let version = self.text(self.rest);
        matches!(self.peek(), [0 | b'@', _]).then(|| self.format("%%", &[symbol, version]))
    }

    pub(super) fn encoding(&mut self, shows_result: bool) -> Option<Id> {
        self.nested(|this| {
            if let [b'T' | b'G', _] = this.peek() {
                return this.special_name();
            }
            let Name { id, arguments, suffix, has_result } = this.name()?;
            if let [0 | b'E' | b'.' | b'@', _] = this.peek() {
                return Some(id);
            }
            // Clang's `enable_if` attribute tells overloads apart.
            let mut suffix = suffix;
            if this.eat("Ua9enable_if") {
                let conditions = this.template_arguments()?;
                let before = suffix.unwrap_or_else(|| this.text(""));
                suffix = Some(this.format("% [enable_if:%]", &[before, conditions]));
            }
            let result = if arguments.is_some() && has_result { Some(this.r#type()?) } else { None };
            let (result, parameters) = (result.filter(|_| shows_result), this.parameters()?);
            this.skip_constraint()?;
            let function = Function { name: Some(id), arguments, result, parameters, suffix };
            Some(this.tree.add(Node::Function(function)))
        })
    }

    fn special_name(&mut self) -> Option<Id> {
        if let Some(format) = self.eat_any(&OF_TYPES) {
            return self.within(format, Self::r#type);
        }
        if let Some(format) = self.eat_any(&OF_VARIABLES) {
            return self.within(format, |this| Some(this.name()?.id));
        }
        if self.eat("TA") {
            return self.within("template parameter object for %", Self::template_argument);
        }
        if self.eat("TC") {
            let derived = self.r#type()?;
            self.skip_offsets(1)?;
            let base = self.r#type()?;
            return Some(self.format("construction vtable for %-in-%", &[base, derived]));
        }
        if self.eat("GR") {
            let name = self.name()?.id;
            let number = if self.rest.is_empty() { 0 } else { self.index(36)? };
            let number = self.tree.add(Node::Number(number));
            return Some(self.format("reference temporary #% for %", &[number, name]));
        }
        let is_covariant = self.rest.starts_with("Tc");
        let (format, offsets) = self.eat_any(&OF_FUNCTIONS)?;
        self.skip_offsets(offsets)?;
        for _ in 0..if is_covariant { 2 } else { 0 } {
            let offsets = self.eat_any(&[("h", 1), ("v", 2)])?;
            self.skip_offsets(offsets)?;
        }
        self.within(format, |this| this.encoding(false))
    }

    fn skip_offsets(&mut self, count: usize) -> Option<()> {
        (0..count).try_for_each(|_| {
            self.eat("n");
            self.digits();
            self.expect("_")
        })
    }

    pub(super) fn name(&mut self) -> Option<Name> {
        self.nested(|this| {
            if this.eat("N") {
                return this.nested_name();
            }
            if this.eat("Z") {
                return this.local_name();
            }
            let is_substitution = matches!(this.peek(), [b'S', second] if second != b't');
            let name = match is_substitution {
                true => Name::new(this.substitution()?),
                false => {
                    let scope = this.eat("St").then(|| this.tree.add(Node::Name("std")));
                    this.unqualified_name(scope)?
                }
            };
            if !this.rest.starts_with('I') {
                return Some(name);
            }
            this.substitutions.extend((!is_substitution).then_some(name.id));
            this.instantiated(name)
        })
    }

    fn instantiated(&mut self, name: Name) -> Option<Name> {
        let arguments = self.template_arguments()?;
        let id = self.tree.add(Node::Template([name.id, arguments]));
        Some(Name { id, arguments: Some(arguments), ..name })
    }

    /// `name` with the template arguments that follow it, if any do.
    pub(super) fn with_arguments(&mut self, name: Id) -> Option<Id> {
        if self.rest.starts_with('I') { Some(self.instantiated(Name::new(name))?.id) } else { Some(name) }
    }

    fn nested_name(&mut self) -> Option<Name> {
        // It marks an explicit `this`, which is among the parameters anyway.
        self.eat("H");
        let qualifiers = self.qualifiers();
        let reference = self.eat_any(&[("R", " &"), ("O", " &&")]);
        let suffix = self.function_suffix(qualifiers, None, reference);
        Some(Name { suffix, ..self.components(true)? })
    }

    /// The parts of a qualified name, up to an `E`.
    pub(super) fn components(&mut self, are_substitutable: bool) -> Option<Name> {
        let mut name: Option<Name> = None;
        while !self.eat("E") {
            let (next, is_new) = match (self.peek(), name) {
                // It follows the variable whose initializer holds a lambda.
                ([b'M', _], Some(name)) => (self.expect("M").map(|()| name)?, false),
                ([b'I', _], Some(name)) => (self.instantiated(name)?, true),
                ([b'S', _], None) => (Name::new(self.substitution()?), false),
                ([b'T', _], None) => (Name::new(self.template_parameter()?), true),
                ([b'D', b'T' | b't'], None) => (Name::new(self.r#type()?), false),
                (_, scope) => (self.unqualified_name(scope.map(|it| it.id))?, true),
            };
            if is_new && are_substitutable && !self.rest.starts_with('E') {
                self.substitutions.push(next.id);
            }
            name = Some(next);
        }
        name
    }

    fn local_name(&mut self) -> Option<Name> {
        let mut scope = self.encoding(false)?;
        self.expect("E")?;
        if self.eat("d") {
            let number = self.ordinal()?;
            scope = self.format("%::{default arg#%}", &[scope, number]);
        }
        let entity = if self.eat("s") { Name::new(self.text("string literal")) } else { self.name()? };
        self.skip_discriminator();
        Some(Name { id: self.format("%::%", &[scope, entity.id]), ..entity })
    }

    /// It numbers the local entities of one name, and is not shown.
    fn skip_discriminator(&mut self) {
        match self.rest.as_bytes() {
            [b'_', b'0'..=b'9', ..] => self.rest = &self.rest[2..],
            [b'_', b'_', b'0'..=b'9', ..] => {
                self.rest = &self.rest[2..];
                self.digits();
                self.eat("_");
            }
            _ => {}
        }
    }

    pub(super) fn unqualified_name(&mut self, scope: Option<Id>) -> Option<Name> {
        let module = self.module()?;
        // These mark a friend that has a constraint, and internal linkage.
        let (_, is_internal) = (self.eat("F"), self.eat("L"));
        let has_result = !matches!(self.peek(), [b'C', _] | [b'D', b'0'..=b'9'] | [b'c', b'v']);
        let mut id = match self.peek() {
            [b'0'..=b'9', _] => self.source_name()?,
            [b'C', _] | [b'D', b'0'..=b'9'] => self.constructor()?,
            _ if self.eat("DC") => self.within("[%]", |this| this.list("E", Self::source_name))?,
            _ if self.eat("Ut") => self.within("{unnamed type#%}", Self::ordinal)?,
            _ if self.eat("Ul") => self.lambda()?,
            _ => self.operator_name()?,
        };
        if is_internal {
            self.skip_discriminator();
        }
        if let Some(module) = module {
            let at = self.text("@");
            id = self.format("%%%", &[id, at, module]);
        }
        while self.eat("B") {
            let tag = self.identifier().map(|tag| self.text(tag))?;
            id = self.format("%[abi:%]", &[id, tag]);
        }
        let id = scope.map_or(id, |scope| self.tree.add(Node::Nested([scope, id])));
        Some(Name { has_result, ..Name::new(id) })
    }

    /// The C++20 module that a name is attached to, if it has one.
    fn module(&mut self) -> Option<Option<Id>> {
        let mut module = None;
        while let Some(format) = self.eat_any(&[("WP", "%:%"), ("W", "%.%")]) {
            let part = self.source_name()?;
            module = Some(module.map_or(part, |module| self.format(format, &[module, part])));
            self.substitutions.extend(module);
        }
        Some(module)
    }

    fn identifier(&mut self) -> Option<&'a str> {
        let length = self.digits().parse().ok().filter(|length| *length > 0)?;
        self.take(length)
    }

    pub(super) fn source_name(&mut self) -> Option<Id> {
        let name = self.identifier()?;
        let name = if name.starts_with("_GLOBAL__N") { "(anonymous namespace)" } else { name };
        self.class_name = Some(name);
        Some(self.tree.add(Node::Name(name)))
    }

    fn constructor(&mut self) -> Option<Id> {
        let (format, is_inherited) =
            self.eat_any(&[("CI", ("%", true)), ("C", ("%", false)), ("D", ("~%", false))])?;
        self.take(1).filter(|variant| ("0"..="5").contains(variant))?;
        if is_inherited {
            self.r#type()?;
        }
        self.within(format, |this| Some(this.text(this.class_name?)))
    }

    fn lambda(&mut self) -> Option<Id> {
        let mut head = Ids::new();
        while self.is_at_declaration() {
            let (kind, number) = (self.parameter_declaration()?, self.tree.add(Node::Number(head.len())));
            head.push(self.format("% $T%", &[kind, number]));
        }
        self.skip_constraint()?;
        let (list, declared) = (self.parameters()?, head.len());
        self.skip_constraint()?;
        self.expect("E")?;
        let head = self.tree.add(Node::List(head));
        let list = self.format(if declared > 0 { "<%>(%)" } else { "%(%)" }, &[head, list]);
        let (parameters, number) =
            (self.tree.add(Node::LambdaParameters { list, declared }), self.ordinal()?);
        Some(self.format("{lambda%#%}", &[parameters, number]))
    }

    fn operator_name(&mut self) -> Option<Id> {
        self.eat("on");
        if self.eat("cv") {
            let outer = std::mem::replace(&mut self.is_in_conversion, true);
            let target = self.r#type()?;
            self.is_in_conversion = outer;
            return Some(self.tree.add(Node::Conversion(target)));
        }
        if self.eat("li") {
            return self.within("operator\"\" %", Self::source_name);
        }
        let (sign, _) = self.eat_any(OPERATORS)?;
        let format = if sign.starts_with(char::is_alphabetic) { "operator %" } else { "operator%" };
        let sign = self.text(sign.trim_end());
        Some(self.format(format, &[sign]))
    }

    pub(super) fn substitution(&mut self) -> Option<Id> {
        self.expect("S")?;
        if self.eat("t") {
            return Some(self.tree.add(Node::Name("std")));
        }
        if let Some((text, class_name)) = self.eat_any(&STANDARD) {
            self.class_name = Some(class_name);
            return Some(self.text(text));
        }
        let index = self.index(36)?;
        self.substitutions.get(index).copied()
    }
}
