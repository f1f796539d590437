//! Runs the DWARF expressions of unwind tables against a sample.

use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location, Value};

use super::rule;
use crate::pipeline::{Registers, Snapshot};

/// Expressions can loop. The longest in real tables, for PLT stubs, takes nine steps.
const MAX_STEPS: u32 = 256;

const ENCODING: Encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };

/// The result of `code`. A register's expression begins with `cfa` on its stack.
pub(super) fn evaluate(
    code: &[u8],
    cfa: Option<u64>,
    registers: &Registers,
    memory: &Snapshot,
) -> Option<u64> {
    let mut evaluation = Expression(EndianSlice::new(code, LittleEndian)).evaluation(ENCODING);
    evaluation.set_max_iterations(MAX_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(rule::register(registers, register.0)?))
            }
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                let mask = u64::MAX >> (64 - 8 * u32::from(size));
                evaluation.resume_with_memory(Value::Generic(memory.word(address)? & mask))
            }
            _ => return None,
        };
    }
    match evaluation.as_result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}
