"""libkperf's PmuTrace and UTrace, through their Python bindings, and saved traces in kperf_client."""

import textwrap

import pytest
from harness import program, python

PRELUDE = """
import os, subprocess, sys, time
import kperf, kperf_client
from kperf import Error
CALLS = sys.argv[1]
def hold(*steps):
    process = subprocess.Popen([CALLS, "--wait", *map(str, steps)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    process.stdout.readline()
    wait_in_read(process)
    return process
def wait_in_read(process):
    while open(f"/proc/{process.pid}/stat").read().rpartition(") ")[2][0] != "S":
        time.sleep(0.005)
def work(process):
    process.stdin.write(b"\\n")
    assert process.stdout.readline() == b"done\\n"
    wait_in_read(process)
def open_syscalls(*funcs, **attr):
    return kperf.trace_open(kperf.PmuTraceType.TRACE_SYS_CALL, kperf.PmuTraceAttr(funcs, **attr))
def open_functions(pid, *sources):
    return kperf.u_trace_open(kperf.UTraceAttr(sources, [pid]))
"""


@pytest.fixture
def run(start_daemon, alice):
    def run(script, rights="own, tracepoints, probes"):
        start_daemon(f"[default]\nallow = {rights}\n")
        python.run(alice, PRELUDE + textwrap.dedent(script), program("calls"))

    return run


def test_system_calls_are_timed_and_one_that_spans_two_reads_is_kept(run):
    run("""
        process = hold("naps", 2, "failures", 3)
        pd = open_syscalls("clock_nanosleep", "fchdir", "read", pidList=[process.pid], callStack=True, symbolMode=kperf.SymbolMode.RESOLVE_ELF)
        start = time.monotonic_ns()
        assert kperf.trace_enable(pd) == 0
        work(process)
        calls = kperf.trace_read(pd)
        assert kperf.get_warn() == Error.KPERF_WARN_UNPAIRED and kperf.get_warn_msg().startswith("1 ")
        assert [each.funcs for each in calls.iter] == ["clock_nanosleep"] * 2 + ["fchdir"] * 3
        assert calls[0].elapsedTime >= 20 and calls[1].elapsedTime >= 40
        assert start < calls[0].startTs < calls[1].startTs - calls[0].elapsedTime * 1e6
        assert (calls[0].pid, calls[0].tid, calls[0].comm) == (process.pid, process.pid, "calls")
        assert calls[0].stack.next.symbol.symbolName == "nap"
        process.communicate(b"\\n")
        assert [each.funcs for each in kperf.trace_read(pd)] == ["read"] and kperf.trace_disable(pd) == 0
        assert not kperf.u_trace_read(pd) and kperf.errorno() == Error.LIBPERF_ERR_INVALID_PD
        assert not kperf.read(pd) and kperf.errorno() == Error.LIBPERF_ERR_INVALID_PD
        kperf.trace_close(pd)
        assert kperf.trace_enable(pd) == -1
    """)


def test_every_listed_call_can_be_traced_and_cpus_choose_among_them(run):
    run("""
        names = list(kperf.sys_call_func_list())
        assert {"read", "fdatasync", "uname"} < set(names) and len(names) > 250
        cpu = min(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cpu])
        lists = [cpu], [-1], [each for each in range(os.cpu_count()) if each != cpu]
        for funcs, cpus, expected in zip((["newuname"], names, ["uname"]), lists, (["newuname"], ["uname"], [])):
            pd = open_syscalls(*funcs, pidList=[0], cpuList=cpus)
            kperf.trace_enable(pd)
            os.uname()
            kperf.trace_disable(pd)
            assert not cpus or [each.funcs for each in kperf.trace_read(pd) if "uname" in each.funcs] == expected
            kperf.trace_close(pd)
    """)


def test_functions_give_their_entries_and_returns_in_order(run):
    run("""
        process = hold("recurse", 2)
        pd = open_functions(process.pid, kperf.SymbolSource(CALLS, "recurse"), (os.path.relpath(CALLS), "nap"))
        assert kperf.u_trace_enable(pd) == 0, kperf.error()
        work(process)
        assert kperf.u_trace_disable(pd) == 0
        records = kperf.u_trace_read(pd)
        kperf.u_trace_close(pd)
        assert " ".join("+-"[each.isRet] + each.func for each in records.iter) == "+recurse +nap -nap +recurse +nap -nap -recurse -recurse"
        assert records[-1].timestamp - records[0].timestamp >= 2_000_000
        assert (records[0].module, records[1].module, records[0].tid) == (CALLS, os.path.relpath(CALLS), process.pid)
        assert f"{records[0].addr:016x} t recurse" in subprocess.check_output(["nm", CALLS], text=True)
    """)


def test_mistakes_get_libkperfs_codes(run):
    run("""
        def code(pd):
            assert pd == -1
            return kperf.errorno()
        assert code(kperf.trace_open(1, kperf.PmuTraceAttr())) == Error.LIBPERF_ERR_INVALID_TRACE_TYPE
        assert code(open_syscalls("reed", pidList=[0])) == Error.LIBPERF_ERR_INVALID_SYSCALL_FUN
        assert code(open_syscalls(pidList=[0], cpuList=[99999])) == Error.LIBPERF_ERR_INVALID_CPULIST
        assert code(open_syscalls()) == Error.LIBPERF_ERR_NO_PERMISSION
        assert code(kperf.u_trace_open(kperf.UTraceAttr([(CALLS, "nap")]))) == Error.LIBPERF_ERR_NULL_POINTER
        assert code(open_functions(0, (CALLS, "nop"))) == Error.LIBPERF_ERR_UTRACE_ELF_SCAN_FAILED
        assert code(open_functions(0, ("[kernel]", "vfs_read"))) == Error.LIBPERF_ERR_KERNEL_TRACE_FAILED
        assert code(open_functions(0, ("java", "La/B;::c"))) == Error.LIBPERF_ERR_UTRACE_JAVA_PROCESS_FAILED
    """)


def test_the_list_of_calls_needs_the_right(run):
    run("""
        assert not list(kperf.sys_call_func_list()) and "tracepoints" in kperf.error()
        assert kperf.errorno() == Error.LIBPERF_ERR_QUERY_SYSCALL_LIST_FAILED
    """, rights="own")


def test_a_saved_trace_is_read_through_the_library(run):
    run(f"""
        subprocess.run([{program("kperfctl")!r}, "trace", "--syscalls=fchdir", "--function=nap", "-o", "t.kperf", "--", CALLS, "naps", "1", "failures", "1"], check=True)
        nap, fchdir = kperf_client.load("t.kperf")
        assert (nap.kind, nap.event) == ("call", "nap") and nap.period >= 20_000_000
        assert (fchdir.kind, fchdir.event, fchdir.fields) == ("failed-call", "fchdir", dict(errno=9))
    """)
