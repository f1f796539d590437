//! Writes a parsed name as text.
//!
//! A C++ type can stand on both sides of what it declares, as `void (*` and `)(int)` do, so each node
//! has a left and a right part. Template parameters are looked up here and not by the parser, since
//! one substitution can stand for a parameter of several templates.

use super::MAX_NESTING;
use super::tree::{Function, Id, Node, QUALIFIERS, Qualifiers, Tree};

/// Empty packs print nothing, so the limit on bytes alone would not bound the work.
const MAX_STEPS_PER_BYTE: usize = 4;

/// What template parameters stand for at one place in a name.
#[derive(Clone, Copy, Default)]
struct Scope<'s> {
    /// The arguments of the innermost function template, and the scope that those were written in.
    template: Option<(Id, &'s Scope<'s>)>,
    /// The arguments that follow the name that is being written.
    following: Option<Id>,
    /// Which argument of a pack is being expanded.
    element: Option<usize>,
    /// In a lambda's parameters, how many template parameters it declares.
    lambda: Option<usize>,
}

impl<'s> Scope<'s> {
    fn inside(&'s self, arguments: Option<Id>) -> Self {
        Self { template: arguments.map(|it| (it, self)).or(self.template), ..*self }
    }
}

struct Printer<'t> {
    tree: &'t Tree<'t>,
    text: String,
    max_bytes: usize,
    steps_left: usize,
    depth: u32,
    /// Where a list last ended in an empty pack. c++filt writes `>>` there, and else `> >`.
    empty_end: usize,
}

pub(super) fn print(tree: &Tree<'_>, root: Id, max_bytes: usize) -> Option<String> {
    let steps_left = max_bytes * MAX_STEPS_PER_BYTE;
    let mut printer = Printer { tree, text: String::new(), max_bytes, steps_left, depth: 0, empty_end: 0 };
    printer.whole(root, Scope::default()).map(|()| printer.text)
}

impl Printer<'_> {
    fn put(&mut self, text: &str) -> Option<()> {
        (self.text.len() + text.len() <= self.max_bytes).then(|| self.text.push_str(text))
    }

    fn step(&mut self) -> Option<()> {
        self.steps_left.checked_sub(1).map(|left| self.steps_left = left)
    }

    fn nested<T>(&mut self, visit: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.step().filter(|()| self.depth < MAX_NESTING)?;
        self.depth += 1;
        let result = visit(self);
        self.depth -= 1;
        result
    }

    /// What a node stands for: itself, unless it is a template parameter.
    fn resolve<'s>(&mut self, mut id: Id, mut scope: Scope<'s>) -> Option<(Id, Scope<'s>)> {
        self.step()?;
        while let (Node::Parameter(index), None) = (self.tree.get(id), scope.lambda) {
            let (arguments, outer) = scope.template?;
            id = *self.tree.children(arguments).get(*index)?;
            if let (Node::Pack(all), Some(element)) = (self.tree.get(id), scope.element) {
                id = *all.get(element)?;
            }
            scope = *outer;
        }
        Some((id, scope))
    }

    /// What a pointer or a reference leads to, and its sign. References to references collapse.
    fn target<'s>(
        &mut self,
        id: Id,
        mut sign: &'static str,
        scope: Scope<'s>,
    ) -> Option<(Id, &'static str, Scope<'s>)> {
        let (mut id, mut scope) = self.resolve(id, scope)?;
        while let (Node::Pointer(inner, other @ ("&" | "&&")), "&" | "&&") = (self.tree.get(id), sign) {
            ((id, scope), sign) = (self.resolve(*inner, scope)?, sign.min(other));
        }
        Some((id, sign, scope))
    }

    /// The parenthesis that a pointer to this type needs, if it is a function or an array.
    fn opening(&mut self, id: Id, scope: Scope<'_>) -> Option<&'static str> {
        let (id, scope) = self.resolve(id, scope)?;
        match self.tree.get(id) {
            Node::Function(Function { name: None, .. }) => Some("("),
            Node::Array(_) => Some(" ("),
            Node::Qualified(inner, _) => self.nested(|this| this.opening(*inner, scope)),
            _ => Some(""),
        }
    }

    fn has_right(&mut self, id: Id, scope: Scope<'_>) -> Option<bool> {
        let (id, scope) = self.resolve(id, scope)?;
        match self.tree.get(id) {
            Node::Pointer(inner, _) | Node::Qualified(inner, _) | Node::MemberPointer([_, inner]) => {
                self.nested(|this| this.has_right(*inner, scope))
            }
            node => Some(matches!(node, Node::Function(_) | Node::Array(_))),
        }
    }

    fn whole(&mut self, id: Id, scope: Scope<'_>) -> Option<()> {
        self.left(id, scope, 0)?;
        self.right(id, scope)
    }

    /// `following` are the qualifiers that will be written after it, and so need not be twice.
    fn left(&mut self, id: Id, scope: Scope<'_>, following: Qualifiers) -> Option<()> {
        let (id, scope) = self.resolve(id, scope)?;
        self.nested(|this| match this.tree.get(id) {
            Node::Qualified(inner, qualifiers) => {
                this.left(*inner, scope, following | qualifiers)?;
                // A function cannot be `const`, though a template's `const T` can stand for one.
                if this.opening(*inner, scope)? == "(" {
                    return Some(());
                }
                let mut own =
                    QUALIFIERS.iter().zip(0..).filter(|it| (qualifiers & !following) >> it.1 & 1 == 1);
                own.try_for_each(|((_, word), _)| this.put(word))
            }
            Node::Pointer(inner, sign) => {
                let (inner, sign, scope) = this.target(*inner, sign, scope)?;
                this.left(inner, scope, 0)?;
                this.opening(inner, scope).and_then(|opening| this.put(opening))?;
                this.put(sign)
            }
            Node::MemberPointer([class, member]) => {
                this.left(*member, scope, 0)?;
                this.opening(*member, scope).and_then(|it| this.put(if it.is_empty() { " " } else { it }))?;
                this.format("%::*", &[*class], scope)
            }
            Node::Array([element, _]) => this.left(*element, scope, following),
            Node::Function(function) => {
                if let Some(result) = function.result {
                    let scope = scope.inside(function.arguments);
                    this.left(result, scope, 0)?;
                    this.has_right(result, scope).and_then(|it| this.put(if it { "" } else { " " }))?;
                }
                function.name.map_or(Some(()), |name| this.whole(name, scope))
            }
            _ => this.one_sided(id, scope),
        })
    }

    fn right(&mut self, id: Id, scope: Scope<'_>) -> Option<()> {
        let (id, scope) = self.resolve(id, scope)?;
        self.nested(|this| match this.tree.get(id) {
            Node::Qualified(inner, _) => this.right(*inner, scope),
            node @ (Node::Pointer(inner, _) | Node::MemberPointer([_, inner])) => {
                let sign = if let Node::Pointer(_, sign) = node { sign } else { "*" };
                let (inner, _, scope) = this.target(*inner, sign, scope)?;
                this.opening(inner, scope).and_then(|it| this.put(if it.is_empty() { "" } else { ")" }))?;
                this.right(inner, scope)
            }
            Node::Array([element, dimension]) => {
                this.format(if this.text.ends_with(']') { "[%]" } else { " [%]" }, &[*dimension], scope)?;
                this.right(*element, scope)
            }
            Node::Function(Function { arguments, result, parameters, suffix, .. }) => {
                let scope = scope.inside(*arguments);
                this.format("(%)", &[*parameters], scope)?;
                suffix.map_or(Some(()), |suffix| this.whole(suffix, scope))?;
                result.map_or(Some(()), |result| this.right(result, scope))
            }
            _ => Some(()),
        })
    }

    /// Writes a node that has no right part.
    fn one_sided(&mut self, id: Id, scope: Scope<'_>) -> Option<()> {
        match self.tree.get(id) {
            Node::Name(text) | Node::Text(text) => self.put(text),
            Node::Number(number) => self.put(&number.to_string()),
            Node::Format(format, children) | Node::Primary(format, children) => {
                self.format(format, children, scope)
            }
            Node::List(items) | Node::Pack(items) => self.list(items, scope),
            Node::Nested(parts) => self.format("%::%", parts, scope),
            Node::Template([name, arguments]) => {
                self.whole(*name, Scope { following: Some(*arguments), ..scope })?;
                self.put(if self.text.ends_with('<') { " <" } else { "<" })?;
                self.whole(*arguments, scope)?;
                let needs_space = self.text.ends_with('>') && self.empty_end != self.text.len();
                self.put(if needs_space { " >" } else { ">" })
            }
            Node::Parameter(index) => match index.checked_sub(scope.lambda?) {
                Some(_) => self.put(&format!("auto:{}", index + 1)),
                None => self.put(&format!("$T{index}")),
            },
            Node::LambdaParameters { list, declared } => {
                self.whole(*list, Scope { lambda: Some(*declared), ..scope })
            }
            Node::Conversion(target) => self.format("operator %", &[*target], scope.inside(scope.following)),
            Node::PackSize(pattern) => match self.pack_size(*pattern, scope)? {
                Some(size) => self.put(&size.to_string()),
                None => self.format("sizeof...(%)", &[*pattern], scope),
            },
            Node::Expansion(pattern) => match self.pack_size(*pattern, scope)? {
                Some(size) => (0..size).try_for_each(|element| {
                    let format = if element == 0 { "%" } else { ", %" };
                    self.format(format, &[*pattern], Scope { element: Some(element), ..scope })
                }),
                None => self.format("@...", &[*pattern], scope),
            },
            _ => None,
        }
    }

    fn format(&mut self, mut format: &str, children: &[Id], scope: Scope<'_>) -> Option<()> {
        for child in children {
            let (before, rest) = format.split_at(format.bytes().position(|it| it == b'%' || it == b'@')?);
            let is_bare = rest.starts_with('%')
                || matches!(self.tree.get(*child), Node::Name(_) | Node::Nested(_) | Node::Primary(..));
            self.put(before)?;
            if is_bare { self.whole(*child, scope) } else { self.format("(%)", &[*child], scope) }?;
            format = &rest[1..];
        }
        self.put(format)
    }

    /// An empty pack gets no comma.
    fn list(&mut self, items: &[Id], scope: Scope<'_>) -> Option<()> {
        let start = self.text.len();
        for item in items {
            let end = self.text.len();
            self.put(if end > start { ", " } else { "" })?;
            self.whole(*item, scope)?;
            if end > start && self.text.len() == end + ", ".len() {
                self.text.truncate(end);
                self.empty_end = end;
            }
        }
        Some(())
    }

    /// The number of arguments of the first pack that `pattern` refers to, if it refers to one.
    fn pack_size(&mut self, pattern: Id, scope: Scope<'_>) -> Option<Option<usize>> {
        let tree = self.tree;
        let signature;
        let children = match tree.get(pattern) {
            Node::Parameter(_) if scope.lambda.is_none() => {
                let (argument, _) = self.resolve(pattern, Scope { element: None, ..scope })?;
                return Some(if let Node::Pack(all) = tree.get(argument) { Some(all.len()) } else { None });
            }
            Node::Function(Function { name: None, result: Some(result), parameters, .. }) => {
                signature = [*result, *parameters];
                &signature
            }
            _ => tree.children(pattern),
        };
        let mut sizes = children.iter().map(|child| self.nested(|this| this.pack_size(*child, scope)));
        sizes.find(|size| *size != Some(None)).unwrap_or(Some(None))
    }
}
