//! The commands and flags for a terminal.

pub mod assembly;
mod doctor;
mod function;
mod habits;
mod made_up;
mod manual;
mod scrub;
mod summary;
mod tables;
mod tasks;
mod top;
