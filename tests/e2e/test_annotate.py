"""kperfctl annotate."""

import json
import os
import re
import shutil

import pytest
from profiles import WORKLOADS, build, run

SOURCE = (WORKLOADS / "hotspots.c").read_text()
LINES = {name: number for number, text in enumerate(SOURCE.splitlines(), 1) for name in re.findall(r"/\* (\w+) \*/", text)}


@pytest.fixture
def record(daemon, alice, home):
    """record(*flags) builds ./hot from a source in a folder with an awkward name, and profiles it."""
    os.chown(home, alice.uid, alice.gid)  # for the last recording

    def record(*flags, compile=(), source=SOURCE):
        path = home / "my src: (new)/hot.c"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(source.encode())
        build(home / "hot", path, "-g", "-fno-omit-frame-pointer", "-Wl,--build-id", *compile)
        alice.kperfctl("record", "-e", "cpu-clock:u", "-F", 5000, "-o", "x.kperf", *flags, "./hot", 60_000)
        return path

    return record


def annotate(user, *words, **options):
    """The first function, and the codes of the warnings."""
    result = json.loads(user.kperfctl("annotate", "--json", *words, **options).stdout)
    return result["functions"][0], {warning["code"] for warning in result["warnings"]}


def by_line(function):
    return {row["line"]: row for row in function["lines"]}


def test_each_instruction_has_the_samples_that_perf_gives_it(alice, home, record):
    record("-o", "perf.data")
    function, _ = annotate(alice, "x.kperf", "checksum")
    text = run("perf", "--buildid-dir", home / "ids", "annotate", "-fi", home / "perf.data", "--stdio", "-n", "--no-source", "checksum")
    theirs = {int(at, 16): (int(count), name) for count, at, name in re.findall(r"^ +(\d+) +: +([0-9a-f]+): +([a-z]\w*)", text, re.M)}
    ours = {int(row["address"], 16): (row["samples"], row["text"].split()[0]) for row in function["instructions"]}
    assert ours == theirs and sum(count for count, _ in ours.values()) == function["samples"] > 100


@pytest.mark.parametrize("flags", [["-g"], ["-g", "--lines"]])
def test_inlined_code_and_callees_are_charged_to_the_line_that_calls_them(alice, record, flags):
    record(*flags)
    function, warnings = annotate(alice, "checksum")
    lines = by_line(function)
    assert not warnings & {"sourceChanged", "binaryChanged", "noSource", "noLines"}
    assert sum(row["samples"] for row in lines.values()) == function["samples"]
    assert lines[LINES["inlined"]]["percent"] == pytest.approx(75, abs=12) and "scramble(value)" in lines[LINES["inlined"]]["text"]
    assert min(lines) > SOURCE[: SOURCE.index("void checksum")].count("\n")
    assert max(function["instructions"], key=lambda row: row["samples"])["inlined"] == "divide"
    (call,) = [row for row in function["instructions"] if row["total"] > row["samples"]]
    assert "<finish>" in call["text"] and call["line"] == LINES["call"]
    assert any(re.search(r" <\+0x\w+>$", row["text"]) for row in function["instructions"])
    assert call["total"] - call["samples"] == annotate(alice, "finish")[0]["samples"]


def test_a_name_may_be_left_out_inlined_or_misspelt(alice, record):
    record("--lines")
    assert annotate(alice, "x.kperf")[0]["function"] in ("checksum", "finish")
    function, warnings = annotate(alice, "scramble")
    assert function["function"] == "checksum" and "inlined" in warnings
    assert "Did you mean 'checksum'?" in alice.kperfctl("annotate", "chekcsum", check=False).stderr
    assert "no sample to annotate" in alice.kperfctl("annotate", "--comm", "other", check=False).stderr
    assert "did not run" in alice.kperfctl("annotate", "--hide", "x", check=False).stderr


def test_another_binary_is_never_disassembled(alice, home, record):
    source = record("--lines")
    before, _ = annotate(alice, "checksum")
    shutil.copy2(home / "hot", home / "kept")
    build(home / "hot", source, "-O0", "-Wl,--build-id")
    for code in "binaryChanged", "noBinary":
        function, warnings = annotate(alice, "checksum")
        assert code in warnings and not any(row["text"] for row in function["instructions"])
        assert by_line(function)[LINES["inlined"]] == by_line(before)[LINES["inlined"]]
        (home / "hot").unlink(missing_ok=True)
    assert annotate(alice, "checksum", "--binary", "kept")[0] == before
    assert "noBinutils" in annotate(alice, "checksum", "--binary", "kept", env={"PATH": "/none"})[1]


def test_a_binary_without_a_build_id_is_judged_by_its_time(alice, home, record):
    record(compile=["-Wl,--build-id=none"])
    assert "noBuildId" in annotate(alice, "checksum")[1]
    os.utime(home / "hot", (2**32, 2**32))
    assert "binaryChanged" in annotate(alice, "checksum")[1]


def test_a_source_that_has_moved_or_changed_is_said_to_have(alice, home, record):
    source = record(source="\ufeff" + SOURCE.replace("    ", "\t").replace("\n", "\r\n").replace("/* own */", "/* \x1b[2J */"))
    source.parent.rename(home / "moved")
    assert "noSource" in annotate(alice, "checksum")[1]
    text = alice.kperfctl("annotate", "checksum", "--source-dir", "moved").stdout
    assert re.search(r"%.* hot.c:\d+ +value = ~value / divisor; /\* \\x1b\[2J \*/\n", text) and "Inlined from" in text
    assert "\\x0d" not in text and "\\x09" not in text and "has been written" not in text
    (home / "moved/hot.c").write_text("\n" + SOURCE)
    assert "sourceChanged" in annotate(alice, "checksum", "--source-dir", "moved")[1]
    (home / "moved/hot.c").write_text("int x;\n")
    os.utime(home / "moved/hot.c", (0, 0))
    assert "sourceChanged" in annotate(alice, "checksum", "--source-dir", "moved")[1]


@pytest.mark.parametrize("name", ["@options", "-options"])
def test_a_binarys_name_is_never_taken_for_an_option_of_binutils(alice, home, record, name):
    record()
    (home / "hot").rename(home / name)
    (home / "options").write_text("--version\n")
    function, warnings = annotate(alice, "x.kperf", "checksum", f"--binary={name}")
    assert not warnings and all(row["text"] for row in function["instructions"]) and function["instructions"]
