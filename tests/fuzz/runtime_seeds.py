"""Small, sound images of a runtime's memory, as tests/fuzz/runtime.c takes them; and jitdumps."""

import re
import struct
from collections import defaultdict
from pathlib import Path

BASE = 0x100000
REGISTERS = 64
STACK = REGISTERS + 33 * 8
FRAME = 128
SOURCES = Path(__file__).resolve().parents[2] / "daemon/symbolizer/runtime"


class Memory:
    def __init__(self):
        self.bytes = bytearray(STACK + 4 * FRAME)

    def put(self, address, *values):
        """Each is a word, or bytes."""
        data = b"".join(each if isinstance(each, bytes) else struct.pack("Q", each) for each in values)
        self.bytes[address - BASE : address - BASE + len(data)] = data

    def new(self, size, fields=()):
        address = BASE + len(self.bytes)
        self.bytes += bytes(-size % 8 + size)
        for offset, value in dict(fields).items():
            self.put(address + offset, value)
        return address

    def text(self, text):
        return self.new(len(text) + 1, {0: text.encode()})

    def word(self, value):
        return self.new(8, {0: value})

    def scene(self, is_java, is_arm64, symbols, pcs):
        offsets = [each and each - BASE for each in [*symbols, *[0] * (24 - len(symbols)), *pcs]]
        self.put(BASE, struct.pack("6B29H", is_java, is_arm64, *[is_java] * 4, 2000, *offsets))
        return bytes(self.bytes)


def python(minor):
    memory = Memory()
    text_at = 40 if minor >= 12 else 48
    code_type = memory.new(32, {24: memory.text("code")})

    def string(text):
        return memory.new(text_at + len(text), {0: 1, 16: len(text), 32: 0x64, text_at: text.encode()})

    def data(content):
        return memory.new(32 + len(content), {0: 1, 16: len(content), 32: content})

    def code(name):
        """Its address, and that of an instruction."""
        fields = {0: 1, 8: code_type, 16: 8}
        if minor < 11:
            bytecode = data(bytes(16))
            fields |= {40: 7, 48: bytecode, 104: string("a.py"), 112: string(name), 120: data(b"\2\1\6\2")}
            return memory.new(128, fields), bytecode + 36
        fields |= {112: string("a.py"), 128: string(name), 136: data(b"\xd8\0\0\xeb\x44\1\xf3\2"), 68: 7}
        address = memory.new(224, fields)
        return address, address + (184 if minor == 11 else 192) + 4

    interpreter = memory.new(8)
    stack, caller, cframe = BASE + STACK, 0, 0
    thread = memory.new(64, {16: interpreter})
    for native in 2, 1:
        anchor = stack + native * FRAME + 48
        if minor >= 12:
            memory.put(anchor + 8, caller)
            memory.put(anchor + 70, b"\3")
            caller = anchor
        for is_entry in 1, 0:
            address, position = code(f"f{native}{is_entry}")
            fields = (
                {32: address, 48: caller, 68: bytes([is_entry])} if minor == 11 else {0: address, 8: caller}
            )
            caller = memory.new(80, fields | {56: position})
        memory.put(stack + native * FRAME, address, position, caller, thread)
        if minor == 11:
            memory.put(anchor + 8, caller, cframe)
            cframe = anchor
    memory.put(thread + 56, cframe if minor == 11 else memory.word(caller) if minor == 12 else caller)
    runtime = memory.new(648, {0: b"xdebugpy", 40: interpreter})
    if minor == 13:
        offsets = {
            280: 112,
            296: 128,
            312: 68,
            304: 136,
            344: 192,
            560: 40,
            40: 640,
            184: 56,
            232: 8,
            248: 56,
            264: 70,
        }
        for at, value in (offsets | {640: interpreter}).items():
            memory.put(runtime + at, value)
    evaluator = memory.new(8)
    version = memory.word(minor << 16) if minor >= 11 else 0
    symbols = [code_type, runtime, evaluator, version, evaluator, evaluator * (minor >= 10)]
    return memory.scene(0, 0, symbols, [runtime, evaluator + 4, evaluator + 4, runtime])


def java(version, is_arm64):
    memory = Memory()
    source = (SOURCES / "hotspot_vm.c").read_text()
    rows = {
        field: (kind, name)
        for field, kind, name in re.findall(r'{(\w+), "([^"]+)", "?(NULL|[\w.]+)"?}', source)
    }
    newer = source[source.index("/* In 25 they") : source.index("/* Either. */")]
    older = source[source.index("/* Up to 22") : source.index("/* In 25 they")]
    for field in re.findall(r"^ +(\w+),", older if version == 25 else newer, re.MULTILINE):
        del rows[field]
    at, sizes = {}, defaultdict(int)
    for field, (kind, name) in rows.items():
        family = "blob" if field.startswith(("BLOB", "NMETHOD")) else field.partition("_")[0]
        at[field] = sizes[family]
        sizes[family] += 0 if name == "NULL" else 16 if field in ("HEAP_MEMORY", "HEAP_SEGMENT_MAP") else 8

    def fields(start=0, **values):
        return {start + at[field]: value for field, value in values.items() if field in at}

    def symbol(text):
        return memory.new(32, fields(SYMBOL_LENGTH=len(text), SYMBOL_BODY=text.encode()))

    def numbers(*values):
        return bytes(value + (version >= 20) for value in values)

    holder = memory.new(16, fields(CLASS_NAME=symbol("a/B$$Lambda/0x1")))
    names = {at["POOL_SIZE"] + 16: symbol("run"), at["POOL_SIZE"] + 24: symbol("B.java")}
    pool = memory.new(64, fields(POOL_HOLDER=holder, POOL_LENGTH=4, POOL_SOURCE=3) | names)
    table = {at["CONST_SIZE"] + 8: b"\x09\xff" + numbers(4, 6)}
    method = memory.word(
        memory.new(64, fields(CONST_POOL=pool, CONST_FLAGS=1, CONST_CODE_SIZE=8, CONST_NAME=2) | table)
    )
    # Three blobs, of one segment each: a method, the interpreter and a stub.
    low = memory.new(3 * 512)
    prologue = bytes.fromhex("fd7bbfa9ff4300d1" if is_arm64 else "554883ec10")
    for i, name in enumerate(["nmethod", "Interpreter", "stub"]):
        blob = low + 512 * i + at["BLOCK_SIZE"]
        values = fields(
            BLOB_NAME=memory.text(name), BLOB_SIZE=500, BLOB_FRAME_COMPLETE=12, BLOB_FRAME_SIZE=16
        )
        values |= fields(
            BLOB_CODE=blob + 256, BLOB_CODE_OFFSET=256, NMETHOD_METHOD=method, NMETHOD_IMMUTABLE_DATA=blob
        )
        values |= fields(
            NMETHOD_PCS=400, NMETHOD_PCS_END=416, NMETHOD_SCOPES_OFFSET=416, NMETHOD_SCOPES=blob + 416
        )
        values |= fields(NMETHOD_METADATA=440, BLOB_MUTABLE_DATA=blob + 440) | fields(
            400, PC_OFFSET=32, PC_SCOPE=1
        )
        for offset, value in (values | {256: prologue, 417: numbers(4, 1, 3, 0, 1, 1), 440: method}).items():
            memory.put(blob + offset, value)
        memory.put(low + 512 * i, 1)
    space = {at["HEAP_MEMORY"]: low, at["HEAP_MEMORY"] + 8: low + 3 * 512}
    heap = memory.new(48, space | fields(HEAP_SEGMENT_MAP=memory.new(8), HEAP_SEGMENT_SHIFT=9))
    heaps = memory.new(16, fields(ARRAY_LENGTH=1, ARRAY_DATA=memory.word(heap)))
    static = {
        "MAJOR_VERSION": memory.word(version),
        "CALL_STUB_RETURN": memory.word(8),
        "HEAPS": memory.word(heaps),
    }
    tables = {True: [], False: []}
    for field, (kind, name) in rows.items():
        row = [memory.text(kind), memory.text(name), at[field], static.get(field, 0)]
        tables[name == "NULL"] += row
    structs, types = (
        memory.new(8 * len(row) + 8, {8 * i: each for i, each in enumerate(row)})
        for row in (tables[False], tables[True])
    )
    frame_pointer = BASE + STACK + 2 * FRAME + 96
    memory.put(BASE + REGISTERS + 8 * (29 if is_arm64 else 6), frame_pointer)
    memory.put(frame_pointer - 24, method)
    symbols = [memory.word(value) for value in (structs, 32, 0, 8, 16, 24, types, 32, 0, 16)]
    code = low + at["BLOCK_SIZE"] + 256
    return memory.scene(1, is_arm64, symbols, [code + 8, code + 32, code + 512 + 32, code + 1024 + 32])


def images():
    return [*map(python, (9, 10, 11, 12, 13)), java(17, 0), java(21, 1), java(25, 0)]


def dumps():
    def record(kind, body):
        return struct.pack("IIQ", kind, 16 + len(body), 5) + body

    lines = (
        struct.pack("QQQii", 0x1000, 2, 0x1040, 3, 0)
        + b"a.js\0"
        + struct.pack("Qii", 0x1044, 4, 0)
        + b"\xff\0"
    )
    load = struct.pack("II4Q", 1, 1, 0x1000, 0x1000, 8, 0) + b"first\0" + bytes(8)
    move = struct.pack("II5Q", 1, 1, 0, 0x1000, 0x2000, 8, 0)
    body = record(4, bytes(24)) + record(2, lines) + record(0, load) + record(1, move) + record(3, b"")
    return [b"DTiJ" + struct.pack("5I2Q", 1, 40, 62, padding, 1, 0, 0) + body for padding in (0, 0xDEADBEEF)]
