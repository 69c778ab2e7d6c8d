"""Names for the addresses of this very interpreter."""

import ctypes
import os

import ksym

names = ["PyList_Append", "PyDict_Clear"]
addresses = [ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value for name in names]
pid = os.getpid()

ksym.record_module(pid, dwarf=False)
symbol = ksym.get_symbol(pid, addresses[0] + 4)
assert (symbol.symbolName, symbol.offset, symbol.addr) == (names[0], 4, addresses[0] + 4)
assert "python" in symbol.module

stack = ksym.get_stack(pid, addresses)
assert [stack.symbol.symbolName, stack.next.symbol.symbolName] == names
assert not stack.next.next

ksym.free_module(pid)
assert not ksym.get_symbol(pid, addresses[0])
ksym.destroy()
# A script may still hold what the resolver gave it.
assert symbol.symbolName == names[0] and stack.next.symbol.symbolName == names[1]
