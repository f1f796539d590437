//! The commands and flags for a terminal.

mod doctor;
mod manual;
mod scrub;
