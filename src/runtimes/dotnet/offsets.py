#!/usr/bin/env python3
"""Writes offsets.rs, which has the offsets that the reader needs for each major version of .NET.

    src/runtimes/dotnet/offsets.py SDK_8 SDK_9 SDK_10 > src/runtimes/dotnet/offsets.rs

Each argument is the folder that holds an SDK's `dotnet`, oldest first. An offset comes from the runtime's contract
descriptor if that has it. For the others, the SDK runs a program that prints the addresses of its own structures, and
its memory is searched for them. Fields that cannot be found in that way are taken from the newest descriptor. Each
table is then checked by following it from the address of some code to its method.
"""

from __future__ import annotations

import json
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Callable

PROBE = """
using System; using System.Reflection; using System.Reflection.Emit; using System.Runtime.InteropServices;
class Probe {
    static int Target(int n) { int a = 1, b = 2, c = 3; for (int i = 0; i < n; i++) a += b * c; return a; }
    static void Main() {
        const BindingFlags Any = BindingFlags.NonPublic | BindingFlags.Instance | BindingFlags.Static;
        MethodInfo target = typeof(Probe).GetMethod("Target", Any);
        var made = new DynamicMethod("made_at_run_time", null, null);
        made.GetILGenerator().Emit(OpCodes.Ret);
        made.CreateDelegate<Action>()();
        Target(1);
        MethodInfo describe = typeof(DynamicMethod).GetMethod("GetMethodDescriptor", Any);
        var handle = (RuntimeMethodHandle)describe.Invoke(made, null);
        Module module = typeof(Probe).Module;
        Console.WriteLine(string.Join(" ",
            target.MethodHandle.Value, target.MetadataToken, target.MethodHandle.GetFunctionPointer(),
            typeof(Probe).TypeHandle.Value, typeof(Probe).MetadataToken,
            module.GetType().GetField("m_pData", Any).GetValue(module), handle.Value,
            GCHandle.Alloc(new byte[1], GCHandleType.Pinned).AddrOfPinnedObject(), handle.GetFunctionPointer()));
        Console.ReadLine();
        GC.KeepAlive(made);
    }
}
"""

HEAP_BYTES = 1 << 34

DESCRIBED = """
    RangeSectionFragment.Next RangeSectionFragment.RangeBegin RangeSectionFragment.RangeEndOpen
    RangeSectionFragment.RangeSection RangeSection.RangeBegin RangeSection.Flags RangeSection.HeapList
    CodeHeapListNode.MapBase CodeHeapListNode.HeaderMap RealCodeHeader.MethodDesc RealCodeHeader.NumUnwindInfos
    RealCodeHeader.UnwindInfos MethodDesc.Flags3AndTokenRemainder MethodDesc.ChunkIndex MethodDesc.Flags
    MethodDescChunk.! MethodDescChunk.MethodTable MethodDescChunk.FlagsAndTokenRange MethodTable.MTFlags2
    MethodTable.NumVirtuals MethodTable.Module
""".split()


class Process:
    """The probe, while it waits."""

    def __init__(self, pid: int) -> None:
        self.memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        self.maps = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]

    def read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self.memory, size, address)
        except (OSError, OverflowError):
            return b""

    def number(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def file(self, name: str) -> tuple[int, str]:
        """The first address and the path of a mapped file."""
        row = next(row for row in self.maps if row[-1].endswith(name))
        return int(row[0].split("-")[0], 16), row[-1]

    def symbols(self, name: str) -> dict[str, int]:
        start, path = self.file(name)
        listed = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
        return {row[2].split("@")[0]: start + int(row[0], 16) for row in map(str.split, listed.splitlines())}

    def search(self, start: int, is_found: Callable[[int], bool], sizes: list[int]) -> list[int]:
        """The shortest chain of offsets from `start` to a word that `is_found`. `sizes` bound each step's struct."""
        level: list[tuple[int, list[int]]] = [(start, [])]
        for size in sizes:
            level = [(self.number(at + to), [*chain, to]) for at, chain in level for to in range(0, size, 8)]
            level = [(word, chain) for word, chain in level if word > 4096]
            for word, chain in level:
                if is_found(word):
                    return chain
        sys.exit("no chain of pointers leads to a field")


def described(process: Process) -> dict[str, int]:
    """The offsets in the runtime's descriptor, which .NET 8 lacks."""
    header = process.symbols("libcoreclr.so").get("DotNetRuntimeContractDescriptor")
    if header is None:
        return {}
    types = json.loads(process.read(process.number(header + 16), process.number(header + 12, 4)))["types"]
    return {f"{kind}.{field}": offset for kind, fields in types.items() for field, offset in fields.items()}


def method_at(process: Process, table: dict[str, list[int]], range_map: int, code: int) -> int:
    """The `MethodDesc` of the code that begins at `code`."""

    def word(base: int, field: str) -> int:
        return process.number(base + table[field][0])

    fragment = range_map
    for shift in range(49, 16, -8):
        fragment = process.number(fragment + 8 * (code >> shift & 255)) & ~1
    field = "RangeSectionFragment."
    while fragment and not word(fragment, field + "RangeBegin") <= code < word(fragment, field + "RangeEndOpen"):
        fragment = word(fragment, field + "Next") & ~1
    section = word(fragment, field + "RangeSection")
    heap = word(section, "RangeSection.HeapList")
    base, header = word(heap, "CodeHeapListNode.MapBase"), process.number(code - 8)
    bucket = (code - base) // 32
    nibble = process.number(word(heap, "CodeHeapListNode.HeaderMap") + bucket // 8 * 4, 4) >> 28 - bucket % 8 * 4 & 15
    assert word(section, "RangeSection.Flags") & 6 == 2
    assert nibble == 1 + (code - base) % 32 // 4
    assert process.number(header + table["RealCodeHeader.NumUnwindInfos"][0], 4) == 1
    relative = code - word(section, "RangeSection.RangeBegin")
    assert process.number(header + table["RealCodeHeader.UnwindInfos"][0], 4) == relative
    return word(header, "RealCodeHeader.MethodDesc")


def measure(process: Process, printed: bytes, newest: dict[str, int]) -> dict[str, list[int]]:
    method, token, code, method_table, type_token, module, dynamic, pinned, dynamic_code = map(int, printed.split())
    own = described(process)
    table = {name: [own.get(name, newest[name])] for name in DESCRIBED}
    base, path = process.file("probe.dll")

    def holds(text: bytes) -> Callable[[int], bool]:
        return lambda word: process.read(word, len(text)) == text

    for name, start, is_found, sizes in [
        ("Module.Base", module, lambda word: word == base, [512, 64, 192, 32]),
        ("Module.Path", module, holds(f"{path}\0".encode("utf-16-le")), [512, 64, 32]),
        ("DynamicMethodDesc.MethodName", dynamic, holds(b"made_at_run_time\0"), [64]),
    ]:
        table[name] = [own[name]] if name in own else process.search(start, is_found, sizes)

    # The debug information of a method with a loop has a byte of flags, and then a `PatchpointInfo`. That counts the
    # locals, has the frame's size, has -1 for each special slot that is unused, and is followed by the locals' slots.
    info = struct.unpack("16i", process.read(process.number(process.number(entry_of(process, code) - 8)) + 1, 64))
    count = next(at for at in range(2, 16) if info[at + 2] == -1)
    size = next(at for at in range(count + 2, 16) if info[at] != -1)
    assert info[count] == 5
    table["PatchpointInfo.LocalCount"], table["PatchpointInfo.!"] = [4 * count], [4 * size]

    # `g_dacTable` lists the addresses of global variables. The heap's two bounds are neighbours in it.
    slots = struct.unpack("128Q", process.read(process.symbols("libcoreclr.so")["g_dacTable"], 1024))
    values = [process.number(slot) for slot in slots]
    (lowest,) = [at for at in range(127) if 0 <= pinned - values[at] < values[at + 1] - values[at] == HEAP_BYTES]
    table["DacGlobals.LowestAddress"], table["DacGlobals.HighestAddress"] = [8 * lowest], [8 * lowest + 8]
    table["DacGlobals.CodeRangeMap"] = [0]

    def number(base: int, field: str, size: int) -> int:
        return process.number(base + table[field][0], size)

    chunk = method - 8 * number(method, "MethodDesc.ChunkIndex", 1) - table["MethodDescChunk.!"][0]
    row = (number(chunk, "MethodDescChunk.FlagsAndTokenRange", 2) & 0xFFF) << 12
    assert method_at(process, table, slots[0], entry_of(process, code)) == method
    assert method_at(process, table, slots[0], entry_of(process, dynamic_code)) == dynamic
    assert row | number(method, "MethodDesc.Flags3AndTokenRemainder", 2) & 0xFFF == token & 0xFFFFFF
    assert [number(it, "MethodDesc.Flags", 2) & 7 for it in (method, dynamic)] == [0, 7]
    assert number(chunk, "MethodDescChunk.MethodTable", 8) == method_table
    assert number(method_table, "MethodTable.Module", 8) == module
    assert number(method_table, "MethodTable.NumVirtuals", 2) == 4
    assert number(method_table, "MethodTable.MTFlags2", 4) >> (8 if own else 16) == type_token & 0xFFFFFF
    return table


def entry_of(process: Process, pointer: int) -> int:
    """A function pointer may be that of a stub, which jumps through a slot: `jmp [rip + distance]`."""
    if process.read(pointer, 2) != b"\xff\x25":
        return pointer
    return process.number(pointer + 6 + process.number(pointer + 2, 4))


def probe(sdk: Path, folder: Path, newest: dict[str, int]) -> tuple[int, dict[str, list[int]], dict[str, int]]:
    """The major version of `sdk`, its table, and the newest descriptor's offsets."""
    (runtime,) = sdk.glob("shared/Microsoft.NETCore.App/*")
    (compiler,) = sdk.glob("sdk/*/Roslyn/bincore/csc.dll")
    framework = {"name": "Microsoft.NETCore.App", "version": runtime.name}
    (folder / "probe.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {"framework": framework}}))
    (folder / "probe.cs").write_text(PROBE)
    references = [f"-r:{path}" for path in sdk.glob("packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll")]
    # Counting calls would put another stub between a method's pointer and its code.
    settings = {"SYSTEM_GLOBALIZATION_INVARIANT": "1", "GCRegionRange": f"{HEAP_BYTES:x}", "TC_CallCounting": "0"}
    dotnet, env, pipe = sdk / "dotnet", {f"DOTNET_{name}": value for name, value in settings.items()}, subprocess.PIPE
    options = ["-nologo", "-optimize", "-out:probe.dll", *references]
    subprocess.run([dotnet, compiler, *options, "probe.cs"], check=True, cwd=folder, env=env, stdout=sys.stderr)
    with subprocess.Popen([dotnet, "probe.dll"], stdin=pipe, stdout=pipe, cwd=folder, env=env) as child:
        assert child.stdout
        printed = child.stdout.readline()
        process = Process(child.pid)
        newest = newest or described(process)
        return int(runtime.name.split(".")[0]), measure(process, printed, newest), newest


def main() -> None:
    tables: dict[int, dict[str, list[int]]] = {}
    newest: dict[str, int] = {}
    for sdk in reversed(sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            version, table, newest = probe(Path(sdk).resolve(), Path(folder), newest)
        tables = {version: table, **tables}
    print("//! The offsets of the runtime's fields on x86-64. `offsets.py` writes this file.\n")
    print(f"pub(super) const VERSIONS: [u32; {len(tables)}] = {list(tables)};\n")
    print("/// By the descriptor's names, each version's offset. With several, each but the last is that of a pointer.")
    print("#[rustfmt::skip]")
    print(f"pub(super) const OFFSETS: [(&str, [&[u16]; {len(tables)}]); {len(table)}] = [")
    for name in table:
        print(f'    ("{name}", [{", ".join(f"&{it[name]}" for it in tables.values())}]),')
    print("];")


if __name__ == "__main__":
    main()
