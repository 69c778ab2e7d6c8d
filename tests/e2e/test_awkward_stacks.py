"""Plain -g on the kinds of code, stack and file that profilers get wrong."""

import shutil
from pathlib import Path

import pytest

from harness import program, wait_until
from profiles import WORKLOADS, build, record, run, start, stop, x86_only

PLAIN = ["-g", "-F", "999"]


def assert_whole(profile, *callers):
    """Nearly every stack is whole, and has these functions in this order from the leaf."""
    assert (
        profile.share(
            lambda stack: tuple(name for name in dict.fromkeys(stack) if name in callers) == callers
        )
        > 0.9
    )
    assert profile.summary["wholeStacks"] >= 0.95 * profile.summary["stacks"], profile.warnings


def awkward(user, *shape, binary=None):
    return record(user, [binary or program("awkward"), 100, *shape], *PLAIN)


def compiled(home, text, *flags, compiler="gcc"):
    (home / "prog.c").write_text(text)
    run(compiler, "-O2", home / "prog.c", "-o", home / "prog", *flags)
    return home / "prog"


@pytest.mark.parametrize(
    "shape, callers",
    [
        ("large 40", "leaf large_frame large main"),
        ("small 2000", "leaf small_frame small main"),
        ("thread", "leaf thread_routine"),
        ("context", "leaf routine"),
        pytest.param("coroutine", "leaf routine", marks=x86_only),
        pytest.param("assembly", "bare_outer assembly main", marks=x86_only),
        pytest.param("below_sp", "red_zone below_sp main", marks=x86_only),
    ],
)
def test_large_deep_and_hand_written_stacks_are_whole(daemon, alice, shape, callers):
    assert_whole(awkward(alice, *shape.split()), *callers.split())


@pytest.mark.parametrize("shape, callers", [("small", "leaf small main"), ("thread", "leaf thread_routine")])
def test_stacks_go_through_musl(daemon, alice, home, shape, callers):
    binary = build(home / "awkward", "awkward.c", "-static", compiler="musl-gcc")
    assert_whole(awkward(alice, shape, binary=binary), *callers.split())


SORTS = """
#include <stdlib.h>
#include <string.h>
#include <time.h>
char words[500][8];
__attribute__((noinline)) void work(void) {
    for (int i = 0; i < 500; i++) memset(words[i], 1 + rand() % 99, strlen(words[i]) + 1 & 7);
    qsort(words, 500, 8, (int (*)(const void *, const void *))strcmp);
    __asm__ volatile("");
}
int main(void) { while (clock() < CLOCKS_PER_SEC / 5) work(); return 0; }
"""


@pytest.mark.parametrize(
    "compiler, flag", [("musl-gcc", "-static"), ("gcc", "-fuse-ld=lld"), ("gcc", "-fuse-ld=mold")]
)
def test_a_library_or_stub_without_unwind_rules_keeps_its_callers(daemon, alice, home, compiler, flag):
    assert_whole(
        record(alice, [compiled(home, SORTS, "-fno-builtin", flag, compiler=compiler)], *PLAIN),
        "work",
        "main",
    )


def test_openssls_sha512_keeps_its_callers(daemon, alice, home):
    text = """
    #include <time.h>
    void *SHA512(const void *, unsigned long, void *);
    char data[1 << 20], hash[64];
    __attribute__((noinline)) void digest(void) { SHA512(data, sizeof(data), hash); data[0]++; }
    int main(void) { while (clock() < CLOCKS_PER_SEC / 5) digest(); return 0; }
    """
    assert_whole(record(alice, [compiled(home, text, "-l:libcrypto.so.3")], *PLAIN), "digest", "main")


def profile_for_a_while(user, target):
    def ticks():
        return int(Path(f"/proc/{target.pid}/stat").read_text().split()[13])

    session = start(user, target, *PLAIN)
    until = ticks() + 10
    wait_until(lambda: ticks() >= until)
    return stop(user, session)


def test_text_that_was_moved_keeps_its_names(daemon, alice, home):
    binary = build(home / "awkward", "awkward.c", WORKLOADS / "moved_text.c")
    assert_whole(awkward(alice, "small", binary=binary), "leaf", "small", "main")
    target = alice.spawn(binary, 60000, "small")
    maps = Path(f"/proc/{target.pid}/maps")
    wait_until(lambda: "r-xp 00000000 00:00 0 \n" in maps.read_text())
    assert_whole(profile_for_a_while(alice, target), "leaf", "small", "main")


def test_a_file_without_section_headers_has_its_exported_names(daemon, alice, home):
    binary = compiled(home, SORTS, "-rdynamic")
    content = bytearray(binary.read_bytes())
    content[40:48], content[60:64] = bytes(8), bytes(4)
    binary.write_bytes(content)
    assert_whole(record(alice, [binary], *PLAIN), "work", "main")


def test_a_replaced_program_whose_main_thread_has_exited_is_named(daemon, alice, home):
    text = """
    #include <pthread.h>
    volatile long sink;
    void *worker(void *unused) { for (;;) sink++; }
    int main(void) { pthread_t thread; pthread_create(&thread, 0, worker, 0); pthread_exit(0); }
    """
    binary = compiled(home, text, "-static", "-pthread")
    target = alice.spawn(binary)
    wait_until(lambda: "zombie" in Path(f"/proc/{target.pid}/status").read_text())
    Path(shutil.copy(home / "prog.c", home / "new")).rename(binary)
    assert_whole(profile_for_a_while(alice, target), "worker")


def test_rusts_escapes_are_decoded(daemon, alice, home):
    text = SORTS.replace(
        "char words", 'void work(void) __asm__("_ZN4prog13gr$uf6$$udf$e17h0123456789abcdefE");\nchar words'
    )
    assert_whole(record(alice, [compiled(home, text)], *PLAIN), "prog::größe", "main")
