//! What the modes' BPF objects share: the set of targets, the copying of stacks, and the ring of samples. The
//! kernel's side of it is in `include`.

pub(crate) mod assemble;
mod label;
pub(crate) mod layout;
pub(crate) mod machine;
pub(crate) mod object;
