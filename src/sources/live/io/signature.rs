//! Builds the description of a call's arguments that the programs follow. The numbers are indices of arguments.

use super::layout::{
    Call, HAS_MESSAGE_HEADER, NO_ADDRESS, NO_ARGUMENT, Operand, RETURNS_BYTES, RETURNS_FILE, WORKING_FOLDER,
};

const ABSENT: Operand = Operand { base: NO_ARGUMENT, name: NO_ARGUMENT };

/// A call on no file.
pub(super) const NOTHING: Call = Call {
    traits: 0,
    flags: NO_ARGUMENT,
    numbering_argument: NO_ARGUMENT,
    numbering_bit: 0,
    address_use: NO_ADDRESS,
    address: NO_ARGUMENT,
    unused: 0,
    operands: [ABSENT; 2],
    rate: 1,
};
/// A call that moves bytes to or from its first argument.
pub(super) const DATA: Call = fd(0).with(RETURNS_BYTES);
/// A call that makes a file with no name.
pub(super) const CREATES: Call = NOTHING.with(RETURNS_FILE);

/// A call on a path that is relative to a descriptor.
pub(super) const fn at(base: u8, name: u8) -> Call {
    Call { operands: [Operand { base, name }, ABSENT], ..NOTHING }
}

pub(super) const fn fd(index: u8) -> Call {
    at(index, NO_ARGUMENT)
}

/// A call on a path that is relative to the working folder.
pub(super) const fn name(index: u8) -> Call {
    at(WORKING_FOLDER, index)
}

/// A call on a name that is shown as it is, such as the text of a symbolic link.
pub(super) const fn text(index: u8) -> Call {
    at(NO_ARGUMENT, index)
}

impl Call {
    pub(super) const fn with(self, traits: u16) -> Self {
        Self { traits: self.traits | traits, ..self }
    }

    pub(super) const fn to(self, second: Self) -> Self {
        Self { operands: [self.operands[0], second.operands[0]], ..self }
    }

    /// If this bit of this argument is set, the operand is no descriptor.
    pub(super) const fn unless(self, numbering_argument: u8, numbering_bit: u8) -> Self {
        Self { numbering_argument, numbering_bit, ..self }
    }

    pub(super) const fn opens(self, flags: u8) -> Self {
        Self { flags, ..self.with(RETURNS_FILE) }
    }

    /// The argument `address` is a socket address, and the next one is its length or points to it.
    pub(super) const fn address(self, address_use: u8, address: u8) -> Self {
        Self { address_use, address, ..self }
    }

    /// The second argument is a `struct msghdr`, which has the socket address.
    pub(super) const fn message(self, address_use: u8) -> Self {
        self.address(address_use, 1).with(HAS_MESSAGE_HEADER)
    }
}
