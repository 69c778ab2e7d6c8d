"""Small shared libraries with each kind of symbol table, DWARF and CFI that the symbolizer reads."""

import lzma
import subprocess
import tempfile
from pathlib import Path

SOURCE = r"""
int imported(int);
static inline __attribute__((always_inline)) int inner(int x) { return imported(x) * 3; }
static inline __attribute__((always_inline)) int outer(int x) { return inner(x) + inner(x + 1); }
static __attribute__((noinline)) int local(int x) { volatile char a[x]; return a[0] = outer(x); }
__attribute__((weak)) int exported(int x) { return local(x) + 1; }
static void *choose(void) { return local; }
static int indirect(int) __attribute__((ifunc("choose")));
int caller(int x) { return indirect(x) + 1; }
#define CODE(name, cfi) \
    __asm__(".text\n" name ": .cfi_startproc\n" cfi "\n.fill 32\n.cfi_endproc");
CODE("start", ".cfi_undefined 16\n.cfi_undefined 30")
/* The CFA is *(r7 + 16), register 16 is at r7 + 8, and register 6 is (5 << 1) - 2. */
CODE("trampoline", ".cfi_signal_frame\n.cfi_escape 15,3,0x77,16,6, 16,16,2,0x77,8\n"
                   ".cfi_escape 22,6,5,0x35,0x31,0x24,0x32,0x1c\n.cfi_register 3,12")
"""
SMALL = "-shared -fPIC -nostdlib -O1 -Wl,--build-id,-z,norelro,-z,max-page-size=16"
VARIANTS = [
    "gcc -gdwarf-5 -fno-omit-frame-pointer",
    "gcc -gdwarf-4 -fno-asynchronous-unwind-tables",
    "gcc -gdwarf-2 -gz -fcf-protection -Wl,-z,now",
    "clang -gdwarf-5 -ffunction-sections",
]
# As elf.c reads them: frame records that each point to the next, with return addresses between.
STACK = bytes(byte for i in range(1, 32) for byte in (0x80 + 2 * i, 37 * i % 128)) + b"\0\x80"
MACHINES = [62, 183, 243]  # x86-64, arm64, RISC-V


def libraries():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def make(command):
            subprocess.run([*command.split(), "out"], cwd=folder, check=True)
            return (folder / "out").read_bytes()

        (folder / "a.c").write_text(SOURCE)
        files = [make(f"{variant} {SMALL} a.c -o") for variant in VARIANTS]
        (folder / "full").write_bytes(files[0])
        debug = make("objcopy --only-keep-debug full")
        (folder / "debug").write_bytes(debug)
        (folder / "mini").write_bytes(lzma.compress(make("objcopy -g debug"), lzma.FORMAT_XZ, 0))
        (folder / "id").write_bytes(b"alt\0" + files[0].split(b"GNU\0")[1][:20])
        files += [
            make("objcopy -S full") + debug,
            make("objcopy -S -R .note.gnu.build-id --add-gnu-debuglink=debug full") + debug,
            make("objcopy -S --add-section .gnu_debugdata=mini full"),
            make("objcopy --add-section .gnu_debugaltlink=id full") + debug,
        ]
    files += [files[0][:18] + bytes([machine]) + files[0][19:] for machine in MACHINES]
    return [file + STACK for file in files]
