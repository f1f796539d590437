#!/usr/bin/env python3
"""Prints offsets.rs, given the interpreters 3.8 to 3.14, 3.13t and 3.14t in that order.

Each one's headers are compiled with `cc`. The few structures that are in no header are found by
looking at live objects in that interpreter.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

COLUMNS = [(8, 0), (9, 0), (10, 0), (11, 0), (12, 0), (13, 0), (14, 0), (13, 1), (14, 1)]

# A field is its name, its place in `_Py_DebugOffsets` if it has one, and its values, each after
# the minor version from which it holds. `T.a` is an offset, `?a` is probed, and the rest is C.
# With `t`, only free-threaded builds have it. A field that a version lacks is 0.
FIELDS = """
runtime_interpreters | runtime_state.interpreters_head | 8 _PyRuntimeState.interpreters.head
runtime_gil | | 8 _PyRuntimeState.ceval.gil | 12 0
runtime_gc | | 8 _PyRuntimeState.gc | 9 0
interpreter_next | interpreter_state.next | 8 PyInterpreterState.next
interpreter_threads | interpreter_state.threads_head | 8 PyInterpreterState.tstate_head \
    | 11 PyInterpreterState.threads.head
interpreter_modules | interpreter_state.imports_modules | 8 PyInterpreterState.modules \
    | 12 PyInterpreterState.imports.modules
interpreter_gil | interpreter_state.ceval_gil | 12 PyInterpreterState.ceval.gil
interpreter_gc | interpreter_state.gc | 9 PyInterpreterState.gc
gil_locked | | 8 Gil.locked
gil_holder | | 8 Gil.last_holder
gc_generations | | 8 Gc.generations | 13t 0
gc_generation_size | | 8 sizeof(struct gc_generation)
gc_permanent | | 8 Gc.permanent_generation
gc_head_size | | 8 sizeof(PyGC_Head)
thread_size | thread_state.size | 8 sizeof(PyThreadState)
thread_previous | thread_state.prev | 8 PyThreadState.prev
thread_next | thread_state.next | 8 PyThreadState.next
thread_pthread | thread_state.thread_id | 8 PyThreadState.thread_id
thread_tid | thread_state.native_thread_id | 11 PyThreadState.native_thread_id
thread_frame | thread_state.current_frame | 8 PyThreadState.frame | 11 0 | 13 PyThreadState.current_frame
thread_loop | | 10 PyThreadState.cframe | 13 0
thread_attached | | 13t PyThreadState.state
thread_running_task | | 14 offsetof(_PyThreadStateImpl, asyncio_running_task) - sizeof(PyThreadState)
thread_tasks | | 14 offsetof(_PyThreadStateImpl, asyncio_tasks_head) - sizeof(PyThreadState)
loop_frame | | 11 _PyCFrame.current_frame | 13 0
loop_previous | | 10 CFrame.previous | 11 _PyCFrame.previous | 13 0
frame_previous | interpreter_frame.previous | 8 Frame.f_back | 11 Frame.previous
frame_code | interpreter_frame.executable | 8 Frame.f_code | 13 Frame.f_executable
frame_instruction | interpreter_frame.instr_ptr | 8 Frame.f_lasti | 11 Frame.prev_instr | 13 Frame.instr_ptr
frame_entry | interpreter_frame.owner | 11 Frame.is_entry | 12 Frame.owner
frame_entry_from | | 11 1 | 12 FRAME_OWNED_BY_CSTACK | 14 FRAME_OWNED_BY_INTERPRETER
frame_globals | | 8 Frame.f_globals
frame_locals | interpreter_frame.localsplus | 8 Frame.f_localsplus | 11 Frame.localsplus
frame_values | | 8 Frame.f_valuestack | 11 0
frame_top | | 8 Frame.f_stacktop | 10 Frame.f_stackdepth | 11 Frame.stacktop | 14 Frame.stackpointer
frame_return | | 14 Frame.return_offset
frame_copy | | 14t Frame.tlbc_index
frame_object_frame | | 11 PyFrameObject.f_frame
code_name | code_object.name | 8 PyCodeObject.co_name
code_qualified | code_object.qualname | 8 PyCodeObject.co_name | 11 PyCodeObject.co_qualname
code_file | code_object.filename | 8 PyCodeObject.co_filename
code_lines | code_object.linetable | 8 PyCodeObject.co_lnotab | 10 PyCodeObject.co_linetable
code_first_line | code_object.firstlineno | 8 PyCodeObject.co_firstlineno
code_constants | | 8 PyCodeObject.co_consts
code_serial | | 8 PyCodeObject.co_consts | 12 PyCodeObject.co_version
code_instructions | code_object.co_code_adaptive | 11 PyCodeObject.co_code_adaptive
code_copies | | 14t PyCodeObject.co_tlbc
generator_frame | | 8 PyGenObject.gi_frame | 11 PyGenObject.gi_iframe
generator_state | | 8 PyGenObject.gi_running | 10 Frame.f_state | 11 PyGenObject.gi_frame_state
generator_created | | 10 -FRAME_CREATED
object_size | pyobject.size | 8 sizeof(PyObject)
object_type | pyobject.ob_type | 8 PyObject.ob_type
object_length | | 8 PyVarObject.ob_size
object_dict_before | | 11 3 * sizeof(void *) | 13 -MANAGED_DICT_OFFSET
type_name | type_object.tp_name | 8 PyTypeObject.tp_name
type_size | | 8 PyTypeObject.tp_basicsize
type_flags | type_object.tp_flags | 8 PyTypeObject.tp_flags
type_members | | 8 PyTypeObject.tp_members
type_base | | 8 PyTypeObject.tp_base
type_dict | | 8 PyTypeObject.tp_dict
type_dict_offset | | 8 PyTypeObject.tp_dictoffset
type_keys | | 8 PyHeapTypeObject.ht_cached_keys
text_hash | | 8 PyASCIIObject.hash
text_state | unicode_object.state | 8 PyASCIIObject.state
text_kind_bit | | 8 BIT(kind)
text_ascii | unicode_object.asciiobject_size | 8 sizeof(PyASCIIObject)
text_wide | | 8 sizeof(PyCompactUnicodeObject)
bytes_data | bytes_object.ob_sval | 8 PyBytesObject.ob_sval
integer_digits | long_object.ob_digit | 8 PyLongObject.ob_digit | 12 PyLongObject.long_value.ob_digit
tuple_items | tuple_object.ob_item | 8 PyTupleObject.ob_item
list_items | list_object.ob_item | 8 PyListObject.ob_item
set_mask | | 8 PySetObject.mask
set_table | | 8 PySetObject.table
dict_used | | 8 PyDictObject.ma_used
dict_keys | dict_object.ma_keys | 8 PyDictObject.ma_keys
dict_values | dict_object.ma_values | 8 PyDictObject.ma_values
keys_size | | 8 ?keys_size | 11 PyDictKeysObject.dk_log2_index_bytes
keys_kind | | 11 PyDictKeysObject.dk_kind
keys_count | | 8 ?keys_count | 11 PyDictKeysObject.dk_nentries
keys_indices | | 8 ?keys_indices | 11 PyDictKeysObject.dk_indices
values_items | | 11 PyDictValues.values
function_code | | 8 PyFunctionObject.func_code
function_closure | | 8 PyFunctionObject.func_closure
function_qualified | | 8 PyFunctionObject.func_qualname
method_function | | 8 PyMethodObject.im_func
method_self | | 8 PyMethodObject.im_self
built_in_self | | 8 PyCFunctionObject.m_self
partial_arguments | | 8 ?partial_arguments
future_loop | | 8 ?future_loop
future_callback | | 8 ?future_callback
future_callbacks | | 8 ?future_callbacks
task_waiter_back | | 8 ?task_waiter
task_coroutine_back | | 8 ?task_coroutine
task_name_back | | 8 ?task_name
task_node_back | | 14 ?task_node
"""

PRELUDE = """
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <internal/pycore_pystate.h>
#if PY_MINOR_VERSION >= 9
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_object.h>
#define Frame _PyInterpreterFrame
#else
#define Frame PyFrameObject
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#endif
#define Gil struct _gil_runtime_state
#define Gc struct _gc_runtime_state
#define BIT(field) ({ union { PyASCIIObject it; char all[99]; } u = {.all = {0}}; u.it.state.field = 1; \\
                      __builtin_ctz(*(unsigned *)&u.it.state); })
"""

# The fields of a task are counted from its end, since patch releases add to the future before them.
PROBE = """
import asyncio, ctypes, functools, sys
def words(address, size): return list((ctypes.c_uint64 * (size // 8)).from_address(address))
def place(it, field): return 8 * words(id(it), type(it).__basicsize__).index(id(field))
async def wait(future): await future
async def main():
    future, found = asyncio.Future(), {}
    task = asyncio.create_task(wait(future), name="probed")
    await asyncio.sleep(0)
    task.add_done_callback(id), task.add_done_callback(repr)
    size = type(task).__basicsize__
    found["future_loop"], found["future_callback"] = place(task, task.get_loop()), place(task, id)
    found["future_callbacks"] = place(task, task._callbacks[0][1]) + 8
    for name, field in (("waiter", future), ("coroutine", task.get_coro()), ("name", task.get_name())):
        found["task_" + name] = size - place(task, field)
    newer = asyncio.create_task(wait(future))
    links = [word - id(newer) for word in words(id(task), size) if 0 < word - id(newer) < size]
    found["task_node"] = size - min(links, default=size)
    partial = functools.partial(id, 1)
    found["partial_arguments"] = place(partial, partial.args)
    if sys.version_info < (3, 11):
        small = dict(a=1, b=2)
        keys = words(words(id(small), 48)[4], 72)
        found["keys_size"], found["keys_count"] = 8 * keys.index(8), 8 * keys.index(2)
        found["keys_indices"] = 8 * keys.index(id("a")) - 16
    print(*("#define PROBED_%s %d" % it for it in found.items()), sep="\\n")
asyncio.run(main())
"""

ABOUT = """import sys, sysconfig
print(sys.version_info[1], sysconfig.get_config_var("Py_GIL_DISABLED") or 0, sysconfig.get_path("include"))"""


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def expression(choices: list[str], minor: int, is_free: int) -> str:
    """The C for the last of `choices` that holds in a build."""
    value = "0"
    for choice in choices:
        since, text = choice.split(" ", 1)
        if int(since.rstrip("t")) <= minor and (is_free or not since.endswith("t")):
            value = text
    if value.startswith("?"):
        return "PROBED_" + value[1:]
    return "offsetof({}, {})".format(*value.split(".", 1)) if "." in value else value


def measure(python: str, column: tuple[int, int], fields: list[list[str]]) -> list[list[str]]:
    """For each field, its value and its place in `_Py_DebugOffsets`."""
    minor, is_free, include = run(python, "-I", "-c", ABOUT).strip().split(" ", 2)
    if (int(minor), int(is_free)) != column:
        sys.exit(f"{python} is not 3.{column[0]}{'t' * column[1]}")
    lines = [PRELUDE, run(python, "-I", "-c", PROBE), "int main(void) {"]
    for _, published, *choices in fields:
        place = f"offsetof(_Py_DebugOffsets, {published})" if published and column[0] >= 13 else "0"
        lines.append(f'printf("%ld %ld\\n", (long)({expression(choices, *column)}), (long){place});')
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "offsets.c"), Path(folder, "offsets")
        source.write_text("\n".join([*lines, "}"]))
        run("cc", "-w", f"-I{include}", f"-I{include}/internal/mimalloc", source, "-o", program)
        return [line.split() for line in run(program).splitlines()]


def main(pythons: list[str]) -> None:
    if len(pythons) != len(COLUMNS):
        sys.exit(__doc__)
    fields = [[part.strip() for part in line.split("|")] for line in FIELDS.strip().splitlines()]
    columns = [measure(python, column, fields) for python, column in zip(pythons, COLUMNS)]
    print("//! Generated by `offsets.py`, which says what each field is.\n")
    print("super::layout::offsets! {")
    heads = "".join(f"{f'3.{minor}' + 't' * is_free:>6}" for minor, is_free in COLUMNS)
    print(f"    {'//':23}{heads}   in _Py_DebugOffsets")
    for row, (name, *_) in enumerate(fields):
        values = "".join(f"{column[row][0]:>6}" for column in columns)
        places = " ".join(columns[COLUMNS.index((minor, 0))][row][1] for minor in (13, 14))
        print(f"    {name:22}[{values}] [{places}]")
    print("}")


if __name__ == "__main__":
    main(sys.argv[1:])
