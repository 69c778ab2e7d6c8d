"""Usage: split.py [SHAPE]. For each line of input, spends a second of CPU time in that shape."""

import ctypes
import fcntl
import json
import mmap
import os
import random
import struct
import sys
import threading
import time


def burn(turns):
    total = 0
    for turn in range(turns):  # LINE: loop
        total ^= turn % 7  # LINE: sum
    return total


def heavy(turns):
    three = 3
    return burn(three * turns)  # LINE: heavy


def light(turns):
    return burn(turns)  # LINE: light


def split():
    turns = random.randrange(50000, 100000)
    heavy(turns)
    light(turns)


def größe(item):
    return burn(2000)


def callback():
    sorted(range(10), key=größe)


def extension():
    json.loads("[" + "1.5," * 20000 + "1]")


def highlighting():
    """Its generators take turns on the native stack with functions that C calls."""
    sys.path.append("/usr/lib/python3/dist-packages")
    from pygments import formatters, highlight, lexers

    with open(random.__file__) as source:
        text, lexer, formatter = source.read(), lexers.PythonLexer(), formatters.HtmlFormatter()
    highlight(text, lexer, formatter)
    return lambda: highlight(text, lexer, formatter)


def descend(depth, functions):
    if depth:
        return descend(depth - 1, functions)
    for function in random.sample(functions, 20):
        function()


def ever_new(depth):
    """Calls many functions at many depths, so that few of its frames are seen twice."""
    source, scope = "def made():\n    for _ in range(1000): pass", {}
    functions = [exec(source, scope) or scope["made"] for _ in range(500)]
    return lambda: descend(depth + random.randrange(40), functions)


def shallow():
    return ever_new(0)


def deep():
    return ever_new(900)


def forking():
    work = deep()
    for _ in range(40):
        if os.fork() == 0:
            repeat(work, 0.025)
            os._exit(0)
        os.wait()


def unloading():
    scope = {"burn": burn}
    number = random.randrange(10**6)
    source = f"def made{number}():\n    return burn(5000)"
    exec(compile(source, f"file{number}", "exec"), scope)
    scope[f"made{number}"]()
    scope.clear()


def scribbling():
    """Overwrites the words of its own code object that the interpreter does not need for running."""
    code = victim.__code__
    size = type(code).__basicsize__
    words = (ctypes.c_uint64 * (size // 8)).from_address(id(code))
    table = getattr(code, "co_linetable", None) or code.co_lnotab
    texts = {id(code.co_name), id(code.co_filename), id(table)}
    spoilt = [i for i, word in enumerate(words) if word in texts]
    while True:
        for i in spoilt:
            words[i] = random.choice([0, 8, 2**64 - 8, id(code), id(words), random.getrandbits(47)])
        yield victim()


def hanging():
    """Points its code object's file name at a page that never arrives: of $HUNG, or of a userfaultfd."""
    if "HUNG" in os.environ:
        page = mmap.mmap(os.open(os.environ["HUNG"], os.O_RDONLY), 4096, mmap.MAP_PRIVATE)
    else:
        page = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    if "HUNG" not in os.environ:
        faults = ctypes.CDLL(None).syscall(323 if os.uname().machine == "x86_64" else 282, 0)
        fcntl.ioctl(faults, 0xC018AA3F, struct.pack("3Q", 0xAA, 0, 0))  # UFFDIO_API
        fcntl.ioctl(faults, 0xC020AA00, struct.pack("4Q", address, 4096, 1, 0))  # UFFDIO_REGISTER
    code = victim.__code__
    words = (ctypes.c_uint64 * (type(code).__basicsize__ // 8)).from_address(id(code))
    words[list(words).index(id(code.co_filename))] = address
    while True:
        yield victim()


def victim():
    total = 0
    for turn in range(20000):
        total += turn
    return total


def repeat(step, seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        step()


def threads():
    workers = [threading.Thread(target=repeat, args=(step, 0.5)) for step in (split, callback)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def forks():
    if os.fork() == 0:
        repeat(callback, 0.5)
        os._exit(0)
    repeat(split, 0.5)
    os.wait()


def execs():
    """Each image runs for a moment, and then becomes the next."""
    left = int(os.environ.get("LEFT", 12))
    repeat(callback if left % 2 else split, 0.03)
    if left:
        os.execve(sys.executable, [sys.executable, *sys.argv], {"LEFT": str(left - 1)})


def main(shape="split"):
    step = globals()[shape]
    if shape in ("scribbling", "hanging"):
        step = step().__next__
    if shape in ("highlighting", "shallow", "deep"):
        step = step()
    if "LEFT" in os.environ:
        execs()
    print("done" if "LEFT" in os.environ else "ready", flush=True)
    while sys.stdin.readline():
        if step in (threads, forks, forking, execs):
            step()
        else:
            repeat(step, 1)
        print("done", flush=True)
    if shape in ("scribbling", "hanging"):
        os._exit(0)


main(*sys.argv[1:])
