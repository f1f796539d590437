//! The productions for the [expressions](https://itanium-cxx-abi.github.io/cxx-abi/abi.html#expressions) in
//! template arguments and in `decltype`.

use super::operators::OPERATORS;
use super::parser::Parser;
use super::tree::{Function, Id, Node};

const CASTS: [(&str, &str); 4] = [
    ("sc", "static_cast<%>(%)"),
    ("dc", "dynamic_cast<%>(%)"),
    ("cc", "const_cast<%>(%)"),
    ("rc", "reinterpret_cast<%>(%)"),
];

const OF_TYPES: [(&str, &str); 3] = [("st", "sizeof (%)"), ("at", "alignof (%)"), ("ti", "typeid (%)")];

const OF_EXPRESSIONS: [(&str, &str); 5] =
    [("gs", "::%"), ("nx", "noexcept(%)"), ("te", "typeid (%)"), ("pp_", "++@"), ("mm_", "--@")];

/// The types whose literals need no cast.
const INTEGERS: [(&str, &str); 6] =
    [("i", "%%"), ("j", "%%u"), ("l", "%%l"), ("m", "%%ul"), ("x", "%%ll"), ("y", "%%ull")];

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Option<Id> {
        self.nested(|this| match this.peek() {
            [b'L', _] => this.literal(),
            [b'T', _] => this.template_parameter(),
            [b'0'..=b'9', _] | [b'o', b'n'] | [b'd', b'n'] => this.base_name(None),
            [b's', b'r'] => this.dependent_name(),
            [b'f', _] => this.parameter_or_fold(),
            [b'r', b'q' | b'Q'] => this.requirements(),
            [b'n', b'w' | b'a'] => this.allocation(),
            _ => this.operation(),
        })
    }

    fn expressions(&mut self) -> Option<Id> {
        self.list("E", Self::expression)
    }

    fn literal(&mut self) -> Option<Id> {
        self.expect("L")?;
        if self.eat("_Z") || self.eat("Z") {
            return self.encoding(true).filter(|_| self.eat("E"));
        }
        if let Some(word) = self.eat_any(&[("b0E", "false"), ("b1E", "true"), ("DnE", "decltype(nullptr)")]) {
            return Some(self.text(word));
        }
        let (format, kind) = match self.eat_any(&INTEGERS) {
            Some(format) => (format, None),
            // Floating-point numbers are given by their bytes.
            None if matches!(self.peek(), [b'd'..=b'g', _]) => ("(%)%[%]", Some(self.r#type()?)),
            None => ("(%)%%", Some(self.r#type()?)),
        };
        let parts = [if self.eat("n") { "-" } else { "" }, self.take_while(|it| it != 'E')];
        let parts = kind.into_iter().chain(parts.map(|part| self.text(part))).collect();
        self.expect("E").map(|()| self.tree.add(Node::Format(format, parts)))
    }

    fn base_name(&mut self, scope: Option<Id>) -> Option<Id> {
        if self.eat("dn") {
            let is_name = self.peek()[0].is_ascii_digit();
            let name = self.within("~%", if is_name { Self::expression } else { Self::r#type })?;
            return Some(scope.map_or(name, |scope| self.tree.add(Node::Nested([scope, name]))));
        }
        let name = self.unqualified_name(scope)?;
        self.with_arguments(name.id)
    }

    fn dependent_name(&mut self) -> Option<Id> {
        self.expect("sr")?;
        let is_list = self.peek()[0].is_ascii_digit() && !self.has_old_scopes;
        let scope = if is_list { self.components(false)?.id } else { self.r#type()? };
        self.base_name(Some(scope))
    }

    fn parameter_or_fold(&mut self) -> Option<Id> {
        if self.eat("fpT") {
            return Some(self.tree.add(Node::Name("this")));
        }
        let code = self.take(2)?;
        if code == "fp" || (code == "fL" && !self.digits().is_empty() && self.eat("p")) {
            self.qualifiers();
            let number = self.ordinal()?;
            return Some(self.tree.add(Node::Primary("{parm#%}", [number][..].into())));
        }
        let sign = self.eat_any(OPERATORS).map(|(sign, _)| self.text(sign))?;
        let first = self.expression()?;
        Some(match code {
            "fl" => self.format("(...%@)", &[sign, first]),
            "fr" => self.format("(@%...)", &[first, sign]),
            "fL" | "fR" => {
                self.expression().map(|last| self.format("(@%...%@)", &[first, sign, sign, last]))?
            }
            _ => return None,
        })
    }

    fn requirements(&mut self) -> Option<Id> {
        if self.take(2)? == "rQ" {
            self.until("_", Self::r#type)?;
        }
        let list = self.list("E", |this| match this.take(1)? {
            "X" => {
                let required = this.expression()?;
                this.eat("N");
                (!this.eat("R") || this.name().is_some()).then_some(required)
            }
            "T" => this.r#type(),
            "Q" => this.expression(),
            _ => None,
        })?;
        Some(self.format("requires {%}", &[list]))
    }

    fn allocation(&mut self) -> Option<Id> {
        self.take(2)?;
        let format = if self.rest.starts_with('_') { "new %%%" } else { "new (%) %%" };
        let (placement, kind) = (self.list("_", Self::expression)?, self.r#type()?);
        let initializer = match self.peek() {
            _ if self.eat("E") => self.text(""),
            _ if self.eat("pi") => self.within("(%)", Self::expressions)?,
            _ => self.expression()?,
        };
        Some(self.format(format, &[placement, kind, initializer]))
    }

    fn operation(&mut self) -> Option<Id> {
        if let Some(format) = self.eat_any(&OF_TYPES) {
            return self.within(format, Self::r#type);
        }
        if let Some(format) = self.eat_any(&OF_EXPRESSIONS) {
            return self.within(format, Self::expression);
        }
        let format = |format, children: &[Id]| Node::Format(format, children.into());
        let node = match self.eat_any(&CASTS) {
            Some(cast) => format(cast, &[self.r#type()?, self.expression()?]),
            _ if self.eat("cv") => {
                let kind = self.r#type()?;
                format("(%)@", &[kind, if self.eat("_") { self.expressions()? } else { self.expression()? }])
            }
            _ if self.eat("cl") => {
                let callee = self.expression()?;
                let name = if let Node::Function(it) = self.tree.get(callee) { it.name } else { None };
                format("@(%)", &[name.unwrap_or(callee), self.expressions()?])
            }
            _ if self.eat("ix") => format("@[%]", &[self.expression()?, self.expression()?]),
            _ if self.eat("qu") => {
                format("@?@ : @", &[self.expression()?, self.expression()?, self.expression()?])
            }
            _ if self.eat("di") => format(".%=@", &[self.source_name()?, self.expression()?]),
            _ if self.eat("dx") => format("[%]=@", &[self.expression()?, self.expression()?]),
            _ if self.eat("il") => Node::Primary("{%}", [self.expressions()?][..].into()),
            _ if self.eat("tl") => Node::Primary("%{%}", [self.r#type()?, self.expressions()?][..].into()),
            _ if self.eat("tr") => Node::Text("throw"),
            _ if self.eat("sp") => Node::Expansion(self.expression()?),
            _ if self.eat("sZ") => Node::PackSize(self.expression()?),
            _ if self.eat("sP") => format("sizeof...(%)", &[self.list("E", Self::template_argument)?]),
            _ if self.eat("u") => {
                format("%(%)", &[self.source_name()?, self.list("E", Self::template_argument)?])
            }
            _ => return self.operator(),
        };
        Some(self.tree.add(node))
    }

    fn operator(&mut self) -> Option<Id> {
        let (text, operands) = self.eat_any(OPERATORS)?;
        let (sign, first) = (self.text(text), self.expression()?);
        Some(match (text, operands, self.tree.get(first)) {
            ("&", 1, &Node::Function(Function { name: Some(name), suffix: None, .. }))
                if matches!(self.tree.get(name), Node::Nested(_)) =>
            {
                self.format("&%", &[name])
            }
            ("++" | "--", ..) => self.format("@%", &[first, sign]),
            (_, 1, _) => self.format("%@", &[sign, first]),
            _ => {
                let second = self.expression()?;
                // A bare `>` would seem to end the template's arguments.
                self.format(if text == ">" { "(@%@)" } else { "@%@" }, &[first, sign, second])
            }
        })
    }
}
