//! The offsets in V8's objects that differ between versions. Each major release of Node.js keeps one
//! version of V8.
//!
//! A binary exports some of these as [`v8dbg_*`](https://github.com/v8/v8/blob/main/tools/gen-postmortem-metadata.py),
//! but that list has gaps in every version. The classes are in
//! [`src/objects`](https://github.com/v8/v8/tree/main/src/objects).

#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// `JSFunction::shared`.
    pub closure_shared: u64,
    /// `name_or_scope_info`, `script` and `function_literal_id` of a `SharedFunctionInfo`.
    pub shared_scope: u64,
    pub shared_script: u64,
    pub shared_literal_id: u64,
    /// Whether a `ScopeInfo` has its source range before its variables, and not after them.
    pub has_range_first: bool,
    /// `Script::source_mapping_url`.
    pub script_map_url: u64,
    /// `BytecodeArray::source_position_table`, and the first bytecode.
    pub bytecode_positions: u64,
    pub bytecode_start: u64,
    /// The number of opcodes.
    pub bytecode_count: usize,
    /// How many flags precede the code offset in an entry of a source position table.
    pub position_flag_bits: u32,
    /// The size of the object header that precedes machine code.
    pub code_header: u64,
    /// Whether that header is an `InstructionStream`, which points to its `Code`. Else it is the `Code`.
    pub has_instruction_stream: bool,
    /// `deoptimization_data`, which the position table follows, `flags` and `instruction_size` of a `Code`.
    pub code_data: u64,
    pub code_flags: u64,
    pub code_size: u64,
    /// `CodeKind::REGEXP`.
    pub regexp_kind: u32,
    /// The indices of the literals and of the function in `DeoptimizationData`.
    pub literals_index: u64,
    pub function_index: u64,
    /// Where a safepoint table has its number of entries.
    pub safepoint_count: u64,
    /// The operand count of each `TranslationOpcode`, in the versions where Maglev keeps no positions.
    pub translation_operands: &'static [u8],
    /// `TranslationOpcode::BEGIN_WITHOUT_FEEDBACK`.
    pub translation_begin: u8,
}

const NODE_18: Layout = Layout {
    closure_shared: 24,
    shared_scope: 16,
    shared_script: 32,
    shared_literal_id: 52,
    has_range_first: false,
    script_map_url: 112,
    bytecode_positions: 32,
    bytecode_start: 56,
    bytecode_count: 198,
    position_flag_bits: 1,
    code_header: 128,
    has_instruction_stream: false,
    code_data: 16,
    code_flags: 48,
    code_size: 40,
    regexp_kind: 3,
    literals_index: 2,
    function_index: 6,
    safepoint_count: 0,
    translation_operands: &[],
    translation_begin: 0,
};

const NODE_19: Layout = Layout { bytecode_start: 54, ..NODE_18 };

const NODE_20: Layout =
    Layout { script_map_url: 120, code_header: 16, has_instruction_stream: true, code_size: 56, ..NODE_19 };

const NODE_21: Layout = Layout {
    closure_shared: 32,
    bytecode_start: 52,
    bytecode_count: 199,
    code_header: 32,
    code_data: 8,
    code_flags: 40,
    code_size: 44,
    ..NODE_20
};

const NODE_22: Layout = Layout {
    bytecode_positions: 24,
    bytecode_start: 64,
    bytecode_count: 203,
    code_flags: 48,
    code_size: 52,
    translation_operands: &[
        5, 3, 3, 3, 2, 1, 3, 4, 3, 2, 1, 0, 3, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1,
        1, 1, 1, 1, 2, 1,
    ],
    translation_begin: 12,
    ..NODE_21
};

const NODE_23: Layout = Layout {
    shared_scope: 24,
    shared_script: 40,
    shared_literal_id: 60,
    has_range_first: true,
    bytecode_count: 204,
    translation_operands: &[
        5, 3, 3, 3, 2, 1, 3, 4, 3, 3, 2, 1, 0, 0, 3, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
        1, 1, 0, 1, 1, 1, 1, 1, 2, 1,
    ],
    translation_begin: 14,
    ..NODE_22
};

const NODE_24: Layout = Layout {
    bytecode_count: 208,
    code_flags: 52,
    code_size: 56,
    literals_index: 3,
    function_index: 7,
    safepoint_count: 4,
    translation_operands: &[],
    ..NODE_23
};

const NODE_25: Layout = Layout { bytecode_count: 212, position_flag_bits: 2, ..NODE_24 };

const NODE_26: Layout = Layout { regexp_kind: 4, ..NODE_25 };

/// By V8's major and minor version.
pub(super) const LAYOUTS: [([u32; 2], Layout); 10] = [
    ([10, 1], NODE_18),
    ([10, 2], NODE_18),
    ([10, 8], NODE_19),
    ([11, 3], NODE_20),
    ([11, 8], NODE_21),
    ([12, 4], NODE_22),
    ([12, 9], NODE_23),
    ([13, 6], NODE_24),
    ([14, 1], NODE_25),
    ([14, 6], NODE_26),
];
