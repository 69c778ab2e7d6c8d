"""The Python packages. Scripts measure their own writes to a word, so the right answers are exact."""

import ctypes
import importlib.util
import json
import re
import subprocess
import textwrap

import pytest
from harness import ROOT, program, python

PRELUDE = """
import ctypes, os, sys, warnings
import kperf, kperf_client, ksym
byte = ctypes.c_char()
EVENT = f"mem:{ctypes.addressof(byte):#x}/1:w:u"
def write(count):
    for _ in range(count):
        byte.value = b"x"
def raises(kind, function, *arguments):
    try:
        function(*arguments)
    except kind as error:
        return error
    raise AssertionError(f"{function} raised nothing")
def enter(block):
    with block:
        pass
warnings.simplefilter("error")
"""


def run(user, script, *arguments):
    return python.run(user, PRELUDE + textwrap.dedent(script), *arguments)


def load(path):
    spec = importlib.util.spec_from_file_location("loaded", ROOT / "client/python" / path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return {name: value for name, value in vars(module).items() if getattr(value, "__module__", "") == "loaded"}


def evaluate_in_c(home, statements):
    includes = [f"-I{ROOT / each}" for each in ("client/libkperf-pmu/include", "client/libkperf-client/include", "lib/include")]
    headers = "".join(f"#include <{name}.h>\n" for name in ("kperf/pmu", "kperf/client", "stdio"))
    source = headers + "int main(void) {\n" + "\n".join(statements) + "\n}\n"
    subprocess.run(["cc", *includes, "-w", "-xc", "-", "-o", home / "a"], input=source, text=True, check=True)
    return subprocess.check_output([home / "a"], text=True).splitlines()


@pytest.mark.parametrize("path, whole", [("_libkperf/structs.py", True), ("kperf_client/_c.py", False)])
def test_every_member_is_where_c_has_it(home, path, whole):
    expected = {}

    def members(struct):
        for field in getattr(struct, "_fields_", ()):
            yield from members(field[1]) if field[0] in getattr(struct, "_anonymous_", ()) else [field]

    for name, struct in load(path).items():
        for member, kind, *bits in () if name.startswith("_") else members(struct):
            of = f"((struct {name} *)0)->{member}"
            if bits:
                value = bytes(struct(**{member: 1}))
                at = next(index for index, byte in enumerate(value) if byte)
                expected[f"((unsigned char *)&(struct {name}){{.{member} = 1}})[{at}]"] = value[at]
            else:
                expected[f"&{of}"] = getattr(struct, member).offset
                expected[f"sizeof({of})"] = ctypes.sizeof(kind)
            if whole:
                expected[f"sizeof(struct {name})"] = ctypes.sizeof(struct)
    assert len(expected) > 100
    found = evaluate_in_c(home, [f'printf("%ld\\n", (long)({each}));' for each in expected])
    assert dict(zip(expected, map(int, found))) == expected


def test_every_constant_has_cs_value(home):
    classes = load("kperf/_constants.py")
    expected = {name: value for each in classes.values() for name, value in vars(each).items() if name.isupper()}
    expected |= {f"KPERF_OPT_{each.name}": each.value for each in load("kperf_client/_c.py")["Option"]}
    found = evaluate_in_c(home, [f'printf("%ld\\n", (long)({each}));' for each in expected])
    assert dict(zip(expected, map(int, found))) == expected
    codes = re.findall(r"#define (\w+) \w", (ROOT / "client/libkperf-pmu/include/kperf/pcerrc.h").read_text())
    assert set(codes) <= set(vars(classes["Error"]))


def test_libkperfs_tasks_count_and_sample(home, daemon, alice):
    run(alice, """
        attr = kperf.PmuAttr(evtList=[EVENT, "page-faults"], pidList=[0], evtAttr=[kperf.EvtAttr(3), 3])
        pd = kperf.open(kperf.PmuTaskType.COUNTING, attr)
        assert kperf.enable(pd) == 0, kperf.error()
        write(25)
        assert kperf.disable(pd) == 0
        rows = kperf.read(pd)
        first = next(rows.iter)
        assert (rows.len, first.evt, first.count, first.groupId, first.pid) == (2, EVENT, 25, 3, os.getpid())
        assert first.stack is None and first.comm == "python3"
        kperf.close(pd)
        rows = kperf.read(pd)
        assert len(rows) == 0 and kperf.errorno() == kperf.Error.LIBPERF_ERR_INVALID_PD

        attr = kperf.PmuAttr([EVENT], [0], sampleRate=5, callStack=True, symbolMode=kperf.SymbolMode.RESOLVE_DELAY_ELF)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        pd = kperf.open(kperf.PmuTaskType.SAMPLING, attr)
        file = kperf.begin_write("perf.data", attr, 1)
        kperf.enable(pd)
        write(50)
        rows = kperf.read(pd)
        assert kperf.resolvePmuDataSymbol(rows) == kperf.dump(rows, "dump", 0) == kperf.write_data(file, rows) == 0
        kperf.end_write(file)
        kept = list(rows)
        rows.free()
        assert [row.period for row in kept] == [5] * 10 and not list(rows)
        assert "Py_BytesMain" in [frame.symbol.symbolName for frame in kept[0].stack]
        assert kept[0].stack.next.prev is kept[0].stack and kept[0].cpuTopo.coreId == kept[0].cpu

        assert kperf.open(kperf.PmuTaskType.COUNTING, kperf.PmuAttr(["page-fualts"], [0])) == -1
        assert "page-faults" in kperf.error() and "page-faults" in kperf.event_list(kperf.PmuEventType.CORE_EVENT)
    """)
    assert (home / "dump").read_text().count("Py_BytesMain") == 10
    assert len(alice.run("perf", "script", "-i", "perf.data", "-F", "ip").stdout.splitlines()) == 10


def test_libkperfs_fields_fill_ctypes_objects(start_daemon, alice):
    start_daemon("[default]\nallow = own, tracepoints\n")
    run(alice, """
        pd = kperf.open(kperf.PmuTaskType.SAMPLING, kperf.PmuAttr(["task:task_rename"], [0], sampleRate=1))
        kperf.enable(pd)
        with open("/proc/self/comm", "w") as file:
            file.write("renamed")
        (row,) = kperf.read(pd)
        name, pid = ctypes.create_string_buffer(64), (ctypes.c_int * 2)(0, -1)
        assert kperf.get_field(row, "newcomm", name) == 0 and name.value == b"renamed"
        for wrap in ctypes.pointer, ctypes.byref, lambda itself: itself:
            pid[0] = 0
            assert kperf.get_field(row, "common_pid", wrap(ctypes.c_int.from_buffer(pid))) == 0
            assert list(pid) == [os.getpid(), -1]
        assert kperf.get_field_exp(row, "newcomm").size == 16 and kperf.get_field_exp(row, "none") is None
        row.rawData.owner.free()
        assert kperf.get_field(row, "newcomm", name) == kperf.Error.LIBPERF_ERR_INVALID_FIELD_ARGS
    """)


def test_ksym_names_addresses_and_frequencies_cover_every_cpu(alice):
    run(alice, """
        pid, address = os.getpid(), ctypes.cast(ctypes.pythonapi.Py_BytesMain, ctypes.c_void_p).value
        assert ksym.get_symbol(pid, address) is None and ksym.record_module(pid) == 0
        assert ksym.get_symbol(pid, address + 2).offset == 2
        assert [frame.symbol.symbolName for frame in ksym.get_stack(pid, [address, address + 1])] == ["Py_BytesMain"] * 2
        ksym.free_module(pid)
        assert ksym.get_stack(pid, [address]) is None
        ksym.destroy()
        assert [each.cpuId for each in kperf.read_cpu_freq_detail().iter] == list(range(os.sysconf("SC_NPROCESSORS_CONF")))
        assert kperf.open_cpu_freq_sampling(0) == kperf.get_cpu_freq(100000) == -1
    """)


def test_the_resolver_works_in_a_child_that_was_forked_while_it_was_busy(alice):
    run(alice, """
        import signal, threading
        warnings.simplefilter("ignore")
        def record():
            ksym.free_module(os.getpid())
            return ksym.record_module(os.getpid())
        def keep_busy():
            while not done.is_set():
                record()
        done = threading.Event()
        threading.Thread(target=keep_busy).start()
        statuses = []
        while len(statuses) < 10 and not any(statuses):
            if os.fork() == 0:
                signal.alarm(20)
                os._exit(record())
            statuses.append(os.wait()[1])
        done.set()
        assert not any(statuses), statuses
    """)


def test_the_resolver_ignores_a_perf_map_that_another_user_planted(root, alice):
    run(root, f"""
        import mmap
        code = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
        address, path = ctypes.addressof(ctypes.c_char.from_buffer(code)), f"/tmp/perf-{{os.getpid()}}.map"
        names = []
        with open(path, "x") as file:
            print(f"{{address:x}} 10 jitted", file=file, flush=True)
        for owner in 0, {alice.uid}:
            os.chown(path, owner, -1)
            ksym.destroy()
            ksym.record_module(os.getpid())
            names.append(ksym.get_symbol(os.getpid(), address).symbolName)
        os.unlink(path)
        assert names[0] == "jitted" != names[1], names
    """)


@pytest.mark.slow
def test_meson_installs_where_the_systems_python_looks(tmp_path):
    options = {"env": {"PATH": "/usr/bin:/bin"}, "text": True}
    subprocess.check_output(["meson", "setup", "-Dtests=false", tmp_path, ROOT], **options)
    installed = json.loads((tmp_path / "meson-info/intro-installed.json").read_text())
    folder = next(place for place in installed.values() if place.endswith("/ksym"))
    looked_in = subprocess.check_output(["python3", "-c", "import site; print(*site.getsitepackages())"], **options)
    assert folder.removesuffix("/ksym") in looked_in.split()


def test_a_block_is_counted_and_leaves_no_session(start_daemon, alice):
    start_daemon("[default]\nallow = own\n")
    run(alice, """
        write(3)
        with kperf_client.count(EVENT) as counts:
            write(40)
            raises(RuntimeError, len, counts)
        write(3)
        assert (counts[EVENT].value, counts[EVENT].status, list(counts)) == (40, kperf_client.Status.EXACT, [EVENT])

        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            with kperf_client.profile("page-faults", period=1) as profile:
                bytearray(10 << 20)
        assert profile.events == ("page-faults:u",) and profile.top(event="page-faults")
        assert ("narrowed", "<string>") in [(each.message.code, each.filename) for each in seen]

        def fail():
            with kperf_client.count(EVENT):
                raise KeyError
        before = os.listdir("/proc/self/fd")
        raises(KeyError, fail)
        assert os.listdir("/proc/self/fd") == before
    """)
    assert alice.connect().call("ListSessions")["sessions"] == []


def test_failures_raise_with_their_cause_and_remedy(daemon, alice):
    run(alice, """
        import pickle
        error = raises(kperf_client.InvalidEvent, enter, kperf_client.count("page-fualts"))
        assert "page-fualts" in error.cause and "page-faults" in error.remedy
        assert str(pickle.loads(pickle.dumps(error))) == f"{error.cause} {error.remedy}"
        raises(kperf_client.PermissionDenied, enter, kperf_client.profile(pid=1))
        assert "self-read" in raises(kperf_client.PermissionDenied, kperf_client.ThreadCounters, EVENT).cause
        raises(ValueError, enter, kperf_client.count("cs\\0"))
        raises(ValueError, enter, kperf_client.profile(frequency=-1))
        raises(ValueError, enter, kperf_client.count(pid=2**64 + os.getpid()))
        assert "['cs'] is no event" in str(raises(TypeError, enter, kperf_client.count(["cs"])))
        assert "absent.kperf" in raises(kperf_client.Error, kperf_client.load, "absent.kperf").cause
        os.environ["KPERF_SOCKET"] = "absent"
        raises(kperf_client.DaemonUnavailable, enter, kperf_client.count())
    """)


def test_a_thread_counts_its_regions_in_process(start_daemon, alice):
    start_daemon("[default]\nallow = own, self-read\n")
    run(alice, """
        with kperf_client.ThreadCounters(EVENT) as counters:
            for times in 0, 7:
                write(2)
                with counters.region() as counts:
                    write(times)
                    raises(RuntimeError, enter, counters.region())
                assert counts[EVENT].value == times
        raises(RuntimeError, enter, counters.region())

        before = os.listdir("/proc/self/fd")
        kperf_client.ThreadCounters(EVENT)
        assert os.listdir("/proc/self/fd") == before
    """)


@pytest.mark.parametrize("leave", ["sys.exit()", "pass"])
@pytest.mark.parametrize(
    "block, total",
    [
        ("kperf_client.count(EVENT)", "result[EVENT].value"),
        ("kperf_client.profile(EVENT, period=1)", "sum(each.count for each in result)"),
        ("kperf_client.ThreadCounters(EVENT).region()", "result[EVENT].value"),
    ],
)
def test_a_child_that_leaves_a_block_takes_nothing_from_its_parent(start_daemon, alice, block, total, leave):
    start_daemon("[default]\nallow = own, self-read\n")
    run(alice, f"""
        warnings.simplefilter("ignore")
        parent = os.getpid()
        try:
            with {block} as result:
                if os.fork() == 0:
                    {leave}
                else:
                    assert os.wait()[1] == 0
                    write(40)
        except kperf_client.Error as error:
            assert os.getpid() != parent and error.name == "io.kperf.Forked", error
            sys.exit()
        assert os.getpid() == parent and {total} == 40
    """)


def test_a_block_is_profiled(daemon, alice):
    run(alice, """
        import time
        start = time.time_ns()
        # The block may have returned by the time that its Python callers are read.
        warnings.filterwarnings("ignore", "Of 60 samples in Python")
        with kperf_client.profile(EVENT, period=1) as profile:
            write(60)
        assert {each.code for each in profile.warnings} <= {"approximatePython"}
        samples = list(profile)
        assert len(samples) == len(list(profile)) == 60 and profile.missed == 0
        assert all(start < each.time_ns < time.time_ns() and each.tid == os.getpid() for each in samples)
        assert ("Py_BytesMain", 1) in profile.top(None, total=True)
        assert profile.top() == [(samples[0].stack[0].name, 1)]
    """)


def test_a_saved_profile_has_the_samples_that_kperfctl_reports(home, start_daemon, alice):
    daemon = start_daemon("[default]\nallow = own, tracepoints\n")
    command = program("known"), "getppid", 30
    alice.kperfctl("record", "-e", "syscalls:sys_enter_getppid", "-g", "-o", "é.kperf", "--", *command)
    daemon.stop()
    rows = alice.kperfctl("report", "é.kperf", "--format", "folded").stdout.splitlines()
    saved = json.loads(run(alice, """
        import json, pathlib
        warnings.simplefilter("ignore")
        profile = kperf_client.load(pathlib.Path("é.kperf"))
        assert "getppid 30" in profile.command and profile.host == os.uname().nodename
        print(json.dumps([[";".join(frame.name for frame in reversed(each.stack)), each.fields] for each in profile]))

        whole = pathlib.Path("é.kperf").read_bytes()
        pathlib.Path("cut.kperf").write_bytes(whole[:-5])
        assert len(kperf_client.load("cut.kperf").warnings) > len(profile.warnings)
    """))
    assert len(saved) == 30 and len(rows) == 1 and rows[0].endswith(f"{saved[0][0]} 30")
    assert saved[0][1] == {"__syscall_nr": saved[0][1]["__syscall_nr"]} and saved[0][1]["__syscall_nr"] > 0


def test_the_manuals_examples_run(home, start_daemon, alice):
    start_daemon("[default]\nallow = own, kernel, self-read\n")
    alice.kperfctl("record", "-g", "-o", "run.kperf", "--", "/usr/bin/python3", "-c", "sum(range(10**7))")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    assert len(examples) == 5
    for example in examples:
        assert python.run(alice, example).strip()
