"""An ordinary user's profile of a real program, beside the first release's own binaries."""

import re
from collections import Counter
from collections.abc import Iterator

from harness import program
from harness.release import released
from measure import Bench, Figures, Row, column, compare, require, show, tool

OWN = "[default]\nallow = own\n"
TARGET = [
    "/usr/bin/python3",
    "-c",
    "for _ in range(10): sorted({str(n * 7919 % 100003): n for n in range(100000)})",
]
# Two runs of one program differ by chance, too.
LEAST_OVERLAP = 0.9


def shares(profiles: list[Counter]) -> Counter:
    total = sum(profiles, Counter())
    return Counter({name: count / total.total() for name, count in total.items()})


def record(bench: Bench) -> Iterator[Row]:
    bench.daemon.reload(OWN)
    old = Bench(bench.home, bench.runs, OWN, name="release", executable=released("kperfd"))
    profiles: dict[Bench, list[Counter]] = {bench: [], old: []}

    def run(side: Bench, *kperfctl: str) -> Figures:
        flags = ["record", *["--all-frames"] * (side is bench), *"-g --format folded -o out --".split()]
        figures = side.ours(*kperfctl, *flags, tool("timed"), "--target", *TARGET)
        leaves = Counter()
        # The first release names no Python function, so the two are compared by native ones.
        native = re.sub(r";(<\w+>|\[unknown Python frames\])", "", (bench.home / "out").read_text())
        for leaf, count in re.findall(r"([^;\n]*) (\d+)$", native, re.M):
            leaves[leaf.partition("+0x")[0]] += int(count)
        (bench.home / "out").unlink()
        require(leaves["_PyEval_EvalFrameDefault"] > 0, f"no interpreter in {leaves.most_common(9)}")
        profiles[side].append(leaves)
        return figures | {"samples": leaves.total()}

    sides = bench.in_turn(
        lambda: run(bench, "env", program("kperfctl")),
        lambda: run(old, "env", f"LD_LIBRARY_PATH={released('lib')}", released("kperfctl")),
    )
    now, then = shares(profiles[bench]), shares(profiles[old])
    overlap = (now & then).total()
    gaps = ((now - then) + (then - now)).most_common(8)
    worst = ", ".join(f"{name} {now[name]:.1%} beside {then[name]:.1%}" for name, _ in gaps)
    require(overlap >= LEAST_OVERLAP, f"the profiles have only {overlap:.0%} in common: {worst}")

    work = "`record -g` of Python, beside the first release"
    counts = [column(side[1:], "samples") for side in sides]
    yield Row(
        f"{work}: samples",
        *(show(side, "samples") for side in counts),
        f"{overlap:.1%} in the same functions",
    )
    yield compare(f"{work}: CPU", *(column(side, "cpu_ns") for side in sides), 1)
    cold = [column(side[:1], "cpu_ns") for side in sides]
    yield Row(
        f"{work}: CPU of the first run",
        *(show(side, "ns") for side in cold),
        f"{cold[0][0] / cold[1][0]:.3g}×",
    )
