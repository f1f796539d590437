//! The productions for [types](https://itanium-cxx-abi.github.io/cxx-abi/abi.html#mangling-type), template
//! parameters and template arguments.

use super::parser::Parser;
use super::tree::{Function, Id, Ids, Node, Qualifiers};

#[rustfmt::skip]
const BUILT_IN: [(&str, &str); 32] = [
    ("v", "void"), ("b", "bool"), ("w", "wchar_t"), ("z", "..."),
    ("c", "char"), ("a", "signed char"), ("h", "unsigned char"), ("s", "short"), ("t", "unsigned short"),
    ("i", "int"), ("j", "unsigned int"), ("l", "long"), ("m", "unsigned long"),
    ("x", "long long"), ("y", "unsigned long long"), ("n", "__int128"), ("o", "unsigned __int128"),
    ("f", "float"), ("d", "double"), ("e", "long double"), ("g", "__float128"),
    ("Dh", "half"), ("DF16b", "std::bfloat16_t"), ("Df", "decimal32"), ("Dd", "decimal64"), ("De", "decimal128"),
    ("Du", "char8_t"), ("Ds", "char16_t"), ("Di", "char32_t"),
    ("Da", "auto"), ("Dc", "decltype(auto)"), ("Dn", "decltype(nullptr)"),
];

const POINTERS: [(&str, &str); 5] =
    [("P", "*"), ("R", "&"), ("O", "&&"), ("C", " _Complex"), ("G", " _Imaginary")];

impl Parser<'_> {
    pub(super) fn r#type(&mut self) -> Option<Id> {
        if let Some(name) = self.eat_any(&BUILT_IN) {
            return Some(self.text(name));
        }
        if self.eat("DF") {
            let bits = self.dimension()?;
            return self.eat_any(&[("_", "_Float%"), ("x", "_Float%x")]).map(|it| self.format(it, &[bits]));
        }
        let id = match self.peek() {
            [b'S', second] if second != b't' => {
                let known = self.substitution()?;
                if !self.rest.starts_with('I') {
                    return Some(known);
                }
                self.with_arguments(known)?
            }
            _ => self.nested(Self::substitutable_type)?,
        };
        self.substitutions.push(id);
        Some(id)
    }

    fn substitutable_type(&mut self) -> Option<Id> {
        let qualifiers = self.qualifiers();
        let node = match self.peek() {
            [b'F', _] | [b'D', b'o' | b'O' | b'w' | b'x'] => self.function_type(qualifiers)?,
            _ if qualifiers != 0 => Node::Qualified(self.r#type()?, qualifiers),
            [b'P' | b'R' | b'O' | b'C' | b'G', _] => {
                let sign = self.eat_any(&POINTERS)?;
                Node::Pointer(self.r#type()?, sign)
            }
            _ if self.eat("M") => Node::MemberPointer([self.r#type()?, self.r#type()?]),
            _ if self.eat("A") => {
                let dimension = self.dimension()?;
                self.expect("_")?;
                Node::Array([self.r#type()?, dimension])
            }
            _ if self.eat("Dp") => Node::Expansion(self.r#type()?),
            _ => return self.named_type(),
        };
        Some(self.tree.add(node))
    }

    fn named_type(&mut self) -> Option<Id> {
        match self.peek() {
            [b'T', b's' | b'u' | b'e'] => self.take(2).and_then(|_| Some(self.name()?.id)),
            [b'T', _] => {
                let parameter = self.template_parameter()?;
                if self.is_in_conversion || !self.rest.starts_with('I') {
                    return Some(parameter);
                }
                self.substitutions.push(parameter);
                self.with_arguments(parameter)
            }
            _ if self.eat("Dt") || self.eat("DT") => {
                self.within("decltype (%)", Self::expression).filter(|_| self.eat("E"))
            }
            _ if self.eat("Dv") => {
                self.eat("_");
                let length = self.dimension()?;
                self.expect("_")?;
                let element = self.r#type()?;
                Some(self.format("% __vector(%)", &[element, length]))
            }
            [b'D', _] => {
                let format = self.eat_any(&[("DB", "_BitInt(%)"), ("DU", "unsigned _BitInt(%)")])?;
                self.within(format, Self::dimension).filter(|_| self.eat("_"))
            }
            // A vendor's type, and a vendor's qualifier.
            _ if self.eat("u") => self.source_name().and_then(|name| self.with_arguments(name)),
            [b'U', b'0'..=b'9'] => {
                self.expect("U")?;
                let qualifier = self.source_name().and_then(|name| self.with_arguments(name))?;
                let inner = self.r#type()?;
                Some(self.format("% %", &[inner, qualifier]))
            }
            [b'0'..=b'9' | b'N' | b'Z' | b'S' | b'L' | b'U' | b'W', _] => Some(self.name()?.id),
            _ => None,
        }
    }

    fn dimension(&mut self) -> Option<Id> {
        match self.peek() {
            [b'0'..=b'9' | b'_', _] => Some(self.digits()).map(|digits| self.text(digits)),
            _ => self.expression(),
        }
    }

    fn function_type(&mut self, qualifiers: Qualifiers) -> Option<Node<'static>> {
        let exceptions = match self.peek() {
            _ if self.eat("Do") => Some(self.text(" noexcept")),
            _ if self.eat("DO") => {
                Some(self.within(" noexcept(%)", Self::expression).filter(|_| self.eat("E"))?)
            }
            _ if self.eat("Dw") => Some(self.within(" throw(%)", |this| this.list("E", Self::r#type))?),
            _ if self.eat("Dx") => Some(self.text(" transaction_safe")),
            _ => None,
        };
        self.expect("F")?;
        // It stands for `extern "C"`.
        self.eat("Y");
        let (result, parameters) = (Some(self.r#type()?), self.parameters()?);
        let reference = self.eat_any(&[("RE", Some(" &")), ("OE", Some(" &&")), ("E", None)])?;
        let suffix = self.function_suffix(qualifiers, exceptions, reference);
        Some(Node::Function(Function { name: None, arguments: None, result, parameters, suffix }))
    }

    pub(super) fn function_suffix(
        &mut self,
        qualifiers: Qualifiers,
        exceptions: Option<Id>,
        reference: Option<&'static str>,
    ) -> Option<Id> {
        (qualifiers != 0 || exceptions.is_some() || reference.is_some()).then(|| {
            let exceptions = exceptions.unwrap_or_else(|| self.text(""));
            let parts =
                [self.tree.add(Node::Qualified(exceptions, qualifiers)), self.text(reference.unwrap_or(""))];
            self.format("%%", &parts)
        })
    }

    pub(super) fn parameters(&mut self) -> Option<Id> {
        let mut types = Ids::new();
        while !matches!(self.peek(), [0 | b'E' | b'.' | b'@' | b'Q', _] | [b'R' | b'O', b'E']) {
            types.push(self.r#type()?);
        }
        if matches!(self.tree.get(*types.first()?), Node::Text("void")) && types.len() == 1 {
            types.clear();
        }
        Some(self.tree.add(Node::List(types)))
    }

    pub(super) fn template_parameter(&mut self) -> Option<Id> {
        self.expect("T")?;
        // Only constraints and the lambdas within lambdas state a level.
        if self.eat("L") {
            self.index(10)?;
        }
        let index = self.index(10)?;
        Some(self.tree.add(Node::Parameter(index)))
    }

    pub(super) fn template_arguments(&mut self) -> Option<Id> {
        self.expect("I")?;
        let outer = (self.class_name, std::mem::take(&mut self.is_in_conversion));
        let list =
            self.list("E", |this| this.template_argument().filter(|_| this.skip_constraint().is_some()));
        (self.class_name, self.is_in_conversion) = outer;
        list
    }

    pub(super) fn template_argument(&mut self) -> Option<Id> {
        self.nested(|this| match this.peek() {
            [b'L', _] => this.expression(),
            _ if this.eat("X") => this.expression().filter(|_| this.eat("E")),
            _ if this.eat("J") || this.eat("I") => {
                let arguments = this.until("E", Self::template_argument)?;
                Some(this.tree.add(Node::Pack(arguments)))
            }
            _ if this.is_at_declaration() => {
                this.parameter_declaration().and_then(|_| this.template_argument())
            }
            _ => this.r#type(),
        })
    }

    pub(super) fn is_at_declaration(&self) -> bool {
        matches!(self.peek(), [b'T', b'y' | b'k' | b'n' | b't' | b'p'])
    }

    /// What kind of template parameter something is: `typename`, a concept, or a value's type.
    pub(super) fn parameter_declaration(&mut self) -> Option<Id> {
        self.nested(|this| match this.take(2)? {
            "Ty" => Some(this.text("typename")),
            "Tk" => Some(this.name()?.id),
            "Tn" => this.r#type(),
            "Tt" => this.within("template<%> class", |this| this.list("E", Self::parameter_declaration)),
            "Tp" => this.within("%...", Self::parameter_declaration),
            _ => None,
        })
    }

    /// A `requires` clause is not shown, but its substitutions count.
    pub(super) fn skip_constraint(&mut self) -> Option<()> {
        if self.eat("Q") { self.expression().map(drop) } else { Some(()) }
    }
}
