"""kperfctl on a real terminal, which is tmux."""

import re
import shlex
import shutil
import subprocess

import pytest
from harness import TIMEOUT, program, wait_until

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")


class Terminal:
    def __init__(self, user):
        self.user = user

    def tmux(self, *words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.user.home / "tmux", *words]
        options = {"env": self.user.environment, "cwd": self.user.home, "timeout": TIMEOUT}
        return subprocess.run(map(str, command), capture_output=True, text=True, **options).stdout

    def kperfctl(self, *words, width=100, prefix=""):
        command = shlex.join(map(str, self.user.command(program("kperfctl"), *words)))
        script = f"trap : INT; {prefix} {command}; echo status $?; read line"
        self.tmux("new-session", "-d", "-x", width, "-y", 60, "sh", "-c", script)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def shows(self, pattern, *flags):
        def screen():
            text = self.tmux("capture-pane", "-p", *flags)
            return text if re.search(pattern, text, re.M | re.S) else None

        return wait_until(screen, f"{pattern!r} on the screen")


@pytest.fixture
def terminal(daemon, alice):
    terminal = Terminal(alice)
    yield terminal
    print(terminal.tmux("capture-pane", "-p"))
    terminal.tmux("kill-server")


def test_top_sorts_pauses_opens_callers_and_outlives_a_resize_and_its_target(terminal, alice):
    target = alice.known("spin", 400, "pause", 0, "spin", 100)
    terminal.kperfctl("top", "-p", target.pid)
    terminal.shows(r"by self.*q quit")
    target.work()
    terminal.shows(r"Function +Module\n[^\n]* heavy +known\n[^\n]* light +known")

    terminal.press("p")
    terminal.shows(r"^\[paused\]")
    terminal.press("Down", "Enter")
    terminal.shows(r"Callers\n[^\n]*light\n[^\n]*light_caller\n.*main")
    terminal.press("Left", "s")
    terminal.shows(r"by total.*Module\n +0\.0% ")
    terminal.press("s", "s")
    terminal.shows(rf"by thread.* {target.pid} +known$")

    terminal.press("s", "s")
    terminal.tmux("resize-window", "-x", 50, "-y", 12)
    lines = terminal.shows(r"\A([^\n]*\n){11} q quit").splitlines()
    assert any(re.search(r"% .* heavy +known$", line) for line in lines), lines

    terminal.press("p")
    terminal.shows("No samples yet")
    target.work()
    target.finish()
    terminal.shows(r"^\[target exited\].* heavy ")
    terminal.press("q")
    assert "q quit" not in terminal.shows("status 0")


def test_a_bare_top_shows_my_own_processes_and_has_search_and_help(terminal, alice, bob):
    mine, theirs = alice.known("spin", 300), bob.known("clocks", 2_000_000)
    terminal.kperfctl("top")
    terminal.shows(r"^your processes: .*system-sample")
    theirs.work()
    mine.work()
    assert "read_clock" not in terminal.shows(r" heavy +known.* light +known")

    terminal.press("/", "L", "i", "g", "h", "j", "BSpace", "t", "Enter")
    assert "heavy" not in terminal.shows(r"matching 'Light'.* light +known.*q quit")
    terminal.press("/", "q")
    terminal.shows("No row matches")
    terminal.press("Left", "?")
    terminal.shows("Show only the rows")
    terminal.press("x")
    assert "matching" not in terminal.shows(" heavy +known")


def test_progress_shows_and_ctrl_c_replaces_it_with_the_result(terminal):
    terminal.kperfctl("record", "--", "sleep", 600)
    terminal.shows(r"\[\d+ s, \d+ samples?; Ctrl-C ends\]")
    terminal.press("C-c")
    assert "Ctrl-C ends" not in terminal.shows("Profile of 'sleep 600'.*status 130")


@pytest.mark.parametrize("prefix, coloured", [("", True), ("NO_COLOR=1", False)])
def test_a_report_fits_the_width_and_honours_no_color(terminal, prefix, coloured):
    terminal.kperfctl("record", "-g", program("known"), "spin", 100, width=46, prefix=prefix)
    unwrapped = terminal.shows("heavy.*status 0", "-J", "-S", "-100")
    assert max(len(line.rstrip()) for line in unwrapped.splitlines() if "/" not in line) <= 46
    assert ("\033[" in terminal.shows("status 0", "-e")) == coloured
