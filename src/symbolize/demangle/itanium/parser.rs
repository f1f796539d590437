//! The parser's state, and the steps that all productions of the grammar share.

use super::MAX_NESTING;
use super::tree::{Id, Ids, Node, QUALIFIERS, Qualifiers, Tree};

/// Each method reads one production, and returns `None` if the text is not one. It never goes back.
pub(super) struct Parser<'a> {
    pub rest: &'a str,
    pub tree: Tree<'a>,
    /// The [substitutions](https://itanium-cxx-abi.github.io/cxx-abi/abi.html#mangling-compression): what
    /// `S_`, `S0_` and so on stand for.
    pub substitutions: Vec<Id>,
    /// The latest identifier outside template arguments, which a constructor repeats.
    pub class_name: Option<&'a str>,
    /// Whether template arguments after a template parameter belong to a conversion operator.
    pub is_in_conversion: bool,
    /// Whether `A::x` in an expression is `sr1A1x`, as GCC long wrote it, and not `sr1AE1x`.
    pub has_old_scopes: bool,
    depth: u32,
}

impl<'a> Parser<'a> {
    pub(super) fn new(rest: &'a str, has_old_scopes: bool) -> Self {
        let (tree, substitutions, class_name, is_in_conversion, depth) = Default::default();
        Self { rest, tree, substitutions, class_name, is_in_conversion, has_old_scopes, depth }
    }

    /// The next two bytes, with 0 past the end.
    pub(super) fn peek(&self) -> [u8; 2] {
        [0, 1].map(|at| self.rest.as_bytes().get(at).copied().unwrap_or(0))
    }

    pub(super) fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    pub(super) fn expect(&mut self, prefix: &str) -> Option<()> {
        self.eat(prefix).then_some(())
    }

    /// The value of the first entry whose code comes next.
    pub(super) fn eat_any<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        let first = self.peek()[0];
        table.iter().find(|(code, _)| code.as_bytes()[0] == first && self.eat(code)).map(|it| it.1)
    }

    pub(super) fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }

    pub(super) fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|it| !test(it)).unwrap_or(self.rest.len())).unwrap_or_default()
    }

    pub(super) fn digits(&mut self) -> &'a str {
        self.take_while(|it| it.is_ascii_digit())
    }

    /// `_` is 0, `0_` is 1, and so on.
    pub(super) fn index(&mut self, radix: u32) -> Option<usize> {
        let index = match self.take_while(|it| it.is_digit(radix) && !it.is_ascii_lowercase()) {
            "" => 0,
            digits => usize::from(u16::from_str_radix(digits, radix).ok()?) + 1,
        };
        self.expect("_").map(|()| index)
    }

    /// An index, as a number that counts from 1.
    pub(super) fn ordinal(&mut self) -> Option<Id> {
        let index = self.index(10)?;
        Some(self.tree.add(Node::Number(index + 1)))
    }

    pub(super) fn qualifiers(&mut self) -> Qualifiers {
        (0..QUALIFIERS.len()).rev().map(|bit| u8::from(self.eat(QUALIFIERS[bit].0)) << bit).sum()
    }

    /// Reads a recursive production, within the limit on depth.
    pub(super) fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let result = if self.depth <= MAX_NESTING { read(self) } else { None };
        self.depth -= 1;
        result
    }

    pub(super) fn until(&mut self, end: &str, read: fn(&mut Self) -> Option<Id>) -> Option<Ids> {
        let mut items = Ids::new();
        while !self.eat(end) {
            items.push(read(self)?);
        }
        Some(items)
    }

    pub(super) fn list(&mut self, end: &str, read: fn(&mut Self) -> Option<Id>) -> Option<Id> {
        let items = self.until(end, read)?;
        Some(self.tree.add(Node::List(items)))
    }

    pub(super) fn text(&mut self, text: &'a str) -> Id {
        self.tree.add(Node::Text(text))
    }

    pub(super) fn format(&mut self, format: &'static str, children: &[Id]) -> Id {
        self.tree.add(Node::Format(format, children.into()))
    }

    /// Reads one production, and puts it into `format`.
    pub(super) fn within(&mut self, format: &'static str, read: fn(&mut Self) -> Option<Id>) -> Option<Id> {
        let child = read(self)?;
        Some(self.format(format, &[child]))
    }
}
