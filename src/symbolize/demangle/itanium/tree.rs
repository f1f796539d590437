//! A parsed name. A substitution is a second reference to a node, so nodes can have several parents.

use smallvec::SmallVec;

/// A node's place in its [`Tree`]. Children come before their parents.
#[derive(Clone, Copy)]
pub(super) struct Id(u32);

pub(super) type Ids = SmallVec<[Id; 4]>;

/// `const`, `volatile` and `restrict` as bits, in the order of [`QUALIFIERS`].
pub(super) type Qualifiers = u8;

pub(super) const QUALIFIERS: [(&str, &str); 3] = [("K", " const"), ("V", " volatile"), ("r", " restrict")];

pub(super) enum Node<'a> {
    /// An identifier.
    Name(&'a str),
    /// A built-in type, an operator or a literal's digits.
    Text(&'a str),
    Number(usize),
    /// Text in which each `%` stands for the next child, and each `@` for the next child as an
    /// operand, which gets parentheses unless it is a name.
    Format(&'static str, Ids),
    /// A format that needs no parentheses as an operand.
    Primary(&'static str, Ids),
    /// Children with commas between them.
    List(Ids),
    /// `scope::name`.
    Nested([Id; 2]),
    /// A name, and the list of its template arguments.
    Template([Id; 2]),
    /// The template parameter with this index.
    Parameter(usize),
    /// The arguments of a template parameter pack.
    Pack(Ids),
    /// A pattern that is repeated for each argument of the pack in it.
    Expansion(Id),
    /// `sizeof...`.
    PackSize(Id),
    /// The type of a conversion operator, which can refer to the operator's own template arguments.
    Conversion(Id),
    /// The parameter list of a lambda. Its template parameters past the `declared` ones are `auto`.
    LambdaParameters {
        list: Id,
        declared: usize,
    },
    Qualified(Id, Qualifiers),
    /// A type, and the `*`, `&` or `&&` that follows it.
    Pointer(Id, &'static str),
    /// The class, and the member's type.
    MemberPointer([Id; 2]),
    /// The element type, and the dimension.
    Array([Id; 2]),
    Function(Function),
}

/// A function, or with no name the type of one.
#[derive(Clone, Copy)]
pub(super) struct Function {
    pub name: Option<Id>,
    /// The list to which the template parameters in its signature refer.
    pub arguments: Option<Id>,
    pub result: Option<Id>,
    pub parameters: Id,
    /// What follows the parameters, such as ` const &`.
    pub suffix: Option<Id>,
}

#[derive(Default)]
pub(super) struct Tree<'a>(Vec<Node<'a>>);

impl<'a> Tree<'a> {
    pub(super) fn add(&mut self, node: Node<'a>) -> Id {
        self.0.push(node);
        Id(self.0.len() as u32 - 1)
    }

    pub(super) fn get(&self, id: Id) -> &Node<'a> {
        &self.0[id.0 as usize]
    }

    pub(super) fn children(&self, id: Id) -> &[Id] {
        match self.get(id) {
            Node::Format(_, ids) | Node::Primary(_, ids) | Node::List(ids) | Node::Pack(ids) => ids,
            Node::Nested(ids) | Node::Template(ids) | Node::MemberPointer(ids) | Node::Array(ids) => ids,
            Node::Conversion(id) | Node::Qualified(id, _) | Node::Pointer(id, _) => std::slice::from_ref(id),
            _ => &[],
        }
    }
}
