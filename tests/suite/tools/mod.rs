//! The commands and flags for a terminal.

mod doctor;
mod function;
mod manual;
mod scrub;
mod top;
