//! Decodes machine code to text: x86-64 in Intel's syntax, and arm64.

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use crate::pipeline::Arch;

/// One decoded instruction.
pub(crate) struct Decoded {
    pub address: u64,
    pub length: u64,
    pub text: String,
    /// The address that it calls or jumps to, if that is part of the instruction.
    pub target: Option<u64>,
}

/// The instructions in `code`, which begins at `address`. `None` if there is no decoder for `arch`.
pub(crate) fn decode(arch: Arch, code: &[u8], address: u64) -> Option<Vec<Decoded>> {
    match arch {
        Arch::X86_64 => Some(x86_64(code, address)),
        Arch::Aarch64 => {
            let words = code.as_chunks().0.iter().zip((0..).step_by(4));
            Some(words.map(|(word, distance)| aarch64(word, address.wrapping_add(distance))).collect())
        }
        _ => None,
    }
}

fn x86_64(code: &[u8], address: u64) -> Vec<Decoded> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_signed_immediate_operands(true);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let decoded = instructions.map(|instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        let target = Some(instruction.near_branch_target()).filter(|target| *target != 0);
        Decoded { address: instruction.ip(), length: instruction.len() as u64, text, target }
    });
    decoded.collect()
}

fn aarch64(word: &[u8; 4], address: u64) -> Decoded {
    let mut decoded = Decoded { address, length: 4, text: String::new(), target: None };
    let Ok(instruction) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
        return Decoded { text: format!(".inst {:#010x}", u32::from_le_bytes(*word)), ..decoded };
    };
    decoded.text = instruction.to_string();
    // The decoder writes `$+0x10`, but a reader looks for the address in the listing.
    for operand in instruction.operands {
        if let Operand::PCOffset(distance) = operand {
            let is_of_page = instruction.opcode == Opcode::ADRP;
            let target = (if is_of_page { address & !0xfff } else { address }).wrapping_add_signed(distance);
            decoded.text = decoded.text.replace(&operand.to_string(), &format!("{target:#x}"));
            decoded.target = Some(target).filter(|_| !is_of_page);
        }
    }
    decoded
}
