"""Writes and takes apart .kperf files from docs/formats.md alone, with none of the project's code."""

import itertools
import json
import struct
import zlib
from datetime import datetime, timezone

HEADER = b"\x89KPERF\r\n" + struct.pack("<I", 1)
DESCRIPTION, SAMPLES, END = 1, 2, 3
SECOND = 10**9
START = 1000 * SECOND
HALF_PAST_TWO = int(datetime(2026, 12, 26, 2, 30, tzinfo=timezone.utc).timestamp()) * SECOND
BATCH = 50_000


def varint(number):
    out = bytearray()
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return out


def sized(data):
    return varint(len(data)) + data


def column(values):
    out, last = bytearray(), 0
    for value, equal in itertools.groupby(values):
        repeats, step = len(list(equal)), value - last
        if step:
            out += varint(step * 2 if step > 0 else -step * 2 - 1)
            repeats -= 1
        if repeats:
            out += b"\0" + varint(repeats)
        last = value
    return out


def table(number, first, rows, columns=None):
    columns = columns or [column(values) for values in zip(*rows)]
    return b"".join([*map(varint, (number, first, len(rows), len(columns))), *map(sized, columns)])


def join(sections):
    """A file of these (type, payload) pairs."""
    out, chain = [HEADER], 0
    for kind, payload in sections:
        header = struct.pack("<4I", kind, len(payload), 0, zlib.crc32(payload))
        chain = zlib.crc32(header, chain)
        out += [header, struct.pack("<I", chain), payload]
    return b"".join(out)


def split(data):
    """Each section's offset, type and inflated payload."""
    assert data.startswith(HEADER)
    at, chain = len(HEADER), 0
    while at < len(data):
        kind, size, inflated, payload_crc, header_crc = struct.unpack_from("<5I", data, at)
        payload, chain = data[at + 20 : at + 20 + size], zlib.crc32(data[at : at + 16], chain)
        assert (zlib.crc32(payload), chain) == (payload_crc, header_crc)
        yield at, kind, zlib.decompress(payload) if inflated else payload
        at += 20 + size


class Ids(dict):
    def __missing__(self, key):
        self[key] = len(self) + 1
        return self[key]


def batches(samples, period):
    strings, frames, stacks, tasks, known = Ids(), Ids(), Ids(), Ids(), {}

    def stack_of(text):
        stack = 0
        for name in text.split(";"):
            frame = (0, 1, strings[name], 0, strings["/usr/bin/server"], *[0] * 10)
            stack = stacks[frames[frame], stack]
        return known.setdefault(text, stack)

    rows = []
    for time, tid, comm, text in samples:
        task, stack = tasks[100, tid, strings[comm], 0], known.get(text) or stack_of(text)
        rows.append((0, 0, START + time, task, 0, 0, stack, 1, period, 0, 0, 0))
    texts = b"".join(sized(text.encode()) for text in strings)
    tables = table(0, 1, strings, [texts]) + table(1, 1, frames) + table(2, 1, stacks) + table(3, 1, tasks)
    for first in range(0, len(rows), BATCH):
        yield varint(1) + (b"" if first else tables) + table(4, 0, rows[first : first + BATCH])


def sections(samples, period=SECOND // 100, clocks=((0, HALF_PAST_TWO),), lost=0, about_session=(), **members):
    """Of samples that are (nanoseconds from the start, tid, comm, "root;...;leaf"), in order."""
    length = samples[-1][0] + period
    event = {"name": "cpu-clock", "unit": "ns", "scale": 1, "supported": True, "narrowed": False}
    zeros = "dropped throttled overwritten storedBytes stacks wholeStacks frames namedFrames".split()
    session = {
        **{"id": "1", "uid": 0, "kind": "sampling", "state": "finished", "detached": False},
        **{"target": "pid 100", "per": "system", "callGraph": "fp", "offCpu": False, "aggregate": False},
        "events": [event | {"type": 1, "config": "0x0", "period": period}],
        "warnings": [],
        "summary": dict.fromkeys(zeros, 0) | {"samples": len(samples), "lost": lost},
        **{"elapsedNs": length, "startTime": START, "endTime": START + length},
        "clocks": [{"time": START + time, "wallTime": wall} for time, wall in clocks],
    }
    times = {"firstTime": START + samples[0][0], "lastTime": START + samples[-1][0]}
    about = {"session": session | dict(about_session), "host": "db7", "command": "./server --port 80", **times, **members}
    payloads = [(SAMPLES, bytes(batch)) for batch in batches(samples, period)]
    return [(DESCRIPTION, json.dumps(about).encode()), *payloads, (END, b"")]


def write(path, samples, **options):
    path.write_bytes(join(sections(samples, **options)))
    return path


def steady(counts, period=SECOND // 100):
    """One thread's samples: so many of each stack."""
    stacks = [stack for stack, count in counts.items() for _ in range(count)]
    return [(index * period, 100, "server", stack) for index, stack in enumerate(stacks)]


def night():
    """An hour from 02:30 UTC at 100 Hz. The worker is always busy, but for 0.7 s from 03:00 in rehash."""
    usual = ["main;serve;parse"] * 4 + ["main;serve;render"] * 2 + ["main;serve;render;escape"]
    for tick in range(360_000):
        spike = 180_000 <= tick < 180_070
        yield tick * SECOND // 100, 100, "server", "main;serve;rehash" if spike else usual[tick % 7]
        if tick % 50 == 0:
            yield tick * SECOND // 100, 101, "logger", "start;flush;escape"
