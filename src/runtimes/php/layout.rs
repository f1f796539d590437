//! The offsets that differ between versions of PHP.

/// `struct php` in `php.h` has them in this order, and so has `offsets.py`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "live", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub(super) struct Offsets {
    /// In the executor's globals: the innermost frame, and the block of the heap that holds frames.
    pub globals_frame: u32,
    pub globals_stack: u32,
    /// In a function that is written in PHP. An opline is one instruction.
    pub function_oplines: u32,
    pub function_opline_count: u32,
    pub function_file: u32,
    pub function_start_line: u32,
    /// In a generator: its frame, and the generator that it has delegated to with `yield from`.
    pub generator_frame: u32,
    pub generator_delegate: u32,
    /// The frame without a function that stands for a generator and its delegates, while the last of those runs.
    pub generator_placeholder: u32,
}

impl From<[u32; 9]> for Offsets {
    fn from(row: [u32; 9]) -> Self {
        Self {
            globals_frame: row[0],
            globals_stack: row[1],
            function_oplines: row[2],
            function_opline_count: row[3],
            function_file: row[4],
            function_start_line: row[5],
            generator_frame: row[6],
            generator_delegate: row[7],
            generator_placeholder: row[8],
        }
    }
}
