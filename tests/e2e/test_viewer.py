"""The HTML page, in Chromium."""

import json
import re

import kperf_file
import pytest
from harness import program
from harness.browser import chromium
from test_exports import FAULTS, HOSTILE_NAME, hostile  # noqa: F401


class Page:
    ROW = 18

    def __init__(self, driver, path, view=""):
        self.driver = driver
        driver.get("about:blank")
        driver.get(path.as_uri() + view)

    def element(self, name):
        return self.driver.find_element("id", name)

    def point_at(self, depth, share):
        """The actions that move the mouse to a row of the graph, part of the way across."""
        from selenium.webdriver.common.actions.action_builder import ActionBuilder

        box = self.element("graph").rect
        actions = ActionBuilder(self.driver, duration=0)
        x, y = box["x"] + share * box["width"], box["y"] + (depth + 0.5) * self.ROW
        actions.pointer_action.move_to_location(int(x), int(y))
        return actions

    def hover(self, depth, share=0.3):
        self.point_at(depth, share).perform()
        return self.element("tip").text

    def click(self, depth, share=0.3):
        actions = self.point_at(depth, share)
        actions.pointer_action.click()
        actions.perform()

    def depth_of(self, name):
        return self.driver.execute_script("return view.rows.map(r => r[0].box.fn.name)").index(name)

    def search(self, text):
        self.element("search").clear()
        self.element("search").send_keys(text + "\n")
        return self.element("matched").text

    def press(self, *keys):
        for key in keys:
            self.driver.switch_to.active_element.send_keys(key)

    def drag(self, since, until):
        """Along the timeline, between two fractions of it."""
        from selenium.webdriver.common.actions.action_builder import ActionBuilder

        box = self.element("timeline").rect
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(int(box["x"] + since * box["width"]), int(box["y"] + 40)).pointer_down()
        actions.pointer_action.move_to_location(int(box["x"] + until * box["width"]), int(box["y"] + 40)).pointer_up()
        actions.perform()

    def rows(self, table="table"):
        script = "return [...arguments[0].tBodies[0].rows].map(row => [...row.cells].map(cell => cell.textContent))"
        return self.driver.execute_script(script, self.element(table))

    def ranking(self):
        """Self and Total in nanoseconds or events, by function."""
        return self.driver.execute_script("return Object.fromEntries(view.ranking.map(r => [r.fn.name, [r.self, r.total]]))")


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield driver


def test_a_flame_graph_zooms_searches_and_quotes_markup(daemon, alice, home, hostile, browser):  # noqa: F811
    alice.kperfctl("record", *FAULTS, "-o", "profile.html", *hostile)
    page = Page(browser, home / "profile.html")
    assert "the right 'kernel'" in page.element("warnings").text
    depth = page.depth_of(HOSTILE_NAME)
    assert "(300 events)" in page.hover(depth) and page.hover(depth - 1).startswith("main\n")
    assert HOSTILE_NAME not in page.hover(depth, 0.99)

    page.click(depth)
    assert page.element("focus").text.startswith(f"Zoomed to {HOSTILE_NAME}")
    assert page.hover(depth, 0.99).startswith(HOSTILE_NAME)
    page.element("reset").click()
    assert "Zoomed" not in page.element("focus").text

    assert page.search("script><b").endswith("(300 events)")
    assert page.search("^<.*>$").endswith("(300 events)")
    assert page.search("absent(") == "Matched 0.0% (0 events)"
    page.element("invert").click()
    assert page.hover(1).startswith(HOSTILE_NAME) and page.hover(2).startswith("main\n")
    assert browser.find_elements("tag name", "b") == [] and browser.get_log("browser") == []


def test_a_flame_graph_of_131072_stacks_draws_only_what_is_visible(daemon, alice, home, browser):
    flags = [*FAULTS, "-m", "64M", "-o", "big.html"]
    alice.kperfctl("record", *flags, program("shapes"), "paths", 17)
    page = Page(browser, home / "big.html")
    nodes, drawn = browser.execute_script("return [view.graph.count, view.rows.flat().length]")
    assert nodes > 2**18 and drawn < nodes / 20
    assert page.search("left").endswith(f"({2**17 - 1:,} events)")
    page.click(14)
    assert "Zoomed to" in page.element("focus").text
    page.element("invert").click()
    assert f"({2**17:,} events)" in page.hover(1)


def test_a_flame_graph_tells_kinds_of_frames_apart(start_daemon, alice, home, browser):
    start_daemon("[default]\nallow = own, kernel\n")
    alice.kperfctl("record", "-g", "--off-cpu", "-o", "x.html", program("known"), "sleep", 200)
    page = Page(browser, home / "x.html")
    assert all(kind in page.element("legend").text for kind in ["user", "kernel", "off CPU"])
    assert "Off CPU" in page.hover(page.depth_of("nap"))


def ranking(user, *words):
    """What Page.ranking should be, for samples of 10 ms."""
    rows = json.loads(user.kperfctl("report", "--json", *words).stdout)["top"]
    return {row["function"]: [row["samples"] * 10**7, row["total"] * 10**7] for row in rows}


@pytest.fixture(scope="module")
def night_file():
    return kperf_file.join(kperf_file.sections(list(kperf_file.night())))


@pytest.fixture
def night(alice, home, night_file):
    (home / "night.kperf").write_bytes(night_file)
    alice.kperfctl("report", "night.kperf", "-o", "night.html")
    return home / "night.html"


def test_a_spike_in_an_hour_is_marked_on_the_timeline_and_a_click_selects_it(browser, night):
    page = Page(browser, night, "#tab=table")
    about = page.element("about").text
    assert "./server --port 80" in about and "db7" in about and re.search("2026-12-2[56]", about)
    assert page.element("threads").text.split("\n") == ["All 2 threads", "server 100", "logger 101"]
    inked = browser.execute_script("""
        const canvas = element("timeline"), ink = themeColour("ink").trim();
        const { data } = canvas.getContext("2d").getImageData(0, AXIS + 3, canvas.width, 1);
        const colour = (x) => "#" + [0, 1, 2].map((i) => data[4 * x + i].toString(16).padStart(2, "0")).join("");
        return [...Array(canvas.width).keys()].filter((x) => colour(x) === ink).map((x) => x / canvas.width);""")
    assert len(inked) >= 4 and inked == pytest.approx([0.5] * len(inked), abs=0.01)
    page.drag(0.5, 0.5)
    assert page.rows()[0][2] == "rehash" and float(page.rows()[0][0].rstrip("%")) > 60


def test_a_drag_selects_the_window_that_report_gives_and_the_address_keeps_the_view(alice, browser, night):
    page = Page(browser, night, "#tab=table")
    page.drag(0.52, 0.45)
    window = page.element("flags").text.split()
    assert window[1].startswith("2026-12-26T02:5") and window[3].startswith("2026-12-26T03:0")
    assert page.ranking() == ranking(alice, "night.kperf", *window)
    browser.find_element("xpath", "//button[.='server 100']").click()
    page.element("filter-hide").send_keys("^escape$\n")
    expected = ranking(alice, "night.kperf", *window, "--only-tid=100", "--hide=^escape$")
    assert page.ranking() == expected

    sent = Page(browser, night, "#" + browser.current_url.partition("#")[2])
    assert sent.ranking() == expected and sent.element("filter-hide").get_attribute("value") == "^escape$"
    sent.element("whole").click()
    assert sent.ranking() != expected
    browser.back()
    assert sent.ranking() == expected
    for view in "window=9-1&zoom=x.99&function=1e9&sort=%00&threads=a&event=b&range=.-.", "focus=(&tab=table&function=9999":
        assert Page(browser, night, f"#{view}").element("kept").text.endswith("367,200 samples of cpu-clock")
    assert "Not a regular expression" in page.element("problem").text and browser.get_log("browser") == []


def test_the_pages_stack_filters_are_those_of_report(alice, browser, night):
    for filters in "focus=escape", "ignore=render&hide=serve$", "show=^(main|escape)$", "focus=render&hide=render":
        flags = [f"--{each}" for each in filters.split("&")]
        assert Page(browser, night, f"#tab=table&{filters}").ranking() == ranking(alice, "night.kperf", *flags)


def test_the_page_works_by_keyboard_alone(browser, night):
    from selenium.webdriver.common.keys import Keys

    page = Page(browser, night)
    page.press("g", Keys.DOWN, Keys.DOWN, Keys.DOWN, Keys.DOWN, Keys.RIGHT, Keys.ENTER)
    assert page.element("focus").text.startswith("Zoomed to render")
    page.press(Keys.ESCAPE, "t", Keys.DOWN, Keys.DOWN, Keys.ENTER)
    assert [row[2] for row in page.rows()[:3]] == ["parse", "render", "escape"]
    assert page.rows("callers") == [["14.0%", "render"], ["2.0%", "flush"]]
    browser.find_element("name", "sort-name").send_keys(Keys.ENTER)
    assert [row[2] for row in page.rows()] == sorted(page.ranking())
    page.press(Keys.ENTER)
    assert [row[2] for row in page.rows()] == sorted(page.ranking(), reverse=True)
    browser.find_element("xpath", "//*[@id='callers']//button[.='render']").send_keys(Keys.ENTER)
    assert page.rows("callees") == [["14.0%", "escape"]]
    page.press("n")
    assert max(page.ranking().items(), key=lambda row: row[1][0])[0] == "rehash"
    page.press("a", "w", Keys.RIGHT, Keys.RIGHT)
    assert page.element("flags").text == "--since 2026-12-26T02:31:30.000000Z --until 2026-12-26T02:34:30.000000Z"
    page.press("?")
    assert page.element("keys").is_displayed() and browser.get_log("browser") == []


def test_a_window_has_the_wall_clock_of_after_a_suspend(alice, home, browser):
    clocks = [(0, kperf_file.HALF_PAST_TWO), (kperf_file.SECOND, kperf_file.HALF_PAST_TWO + 3601 * kperf_file.SECOND)]
    kperf_file.write(home / "x.kperf", kperf_file.steady({"main": 300}), clocks=clocks)
    alice.kperfctl("report", "x.kperf", "-o", "x.html")
    flags = Page(browser, home / "x.html", "#window=0.5-2").element("flags").text
    assert flags == "--since 2026-12-26T02:30:00.500000Z --until 2026-12-26T03:30:02.000000Z"


def test_a_differential_flame_graph_colours_what_diff_calls_significant(alice, home, browser):
    before = {"main;parse": 1000, "main;render": 1000, "main;old": 200, "main;near": 300, "main;far": 300}
    after = {"main;parse": 2000, "main;render": 1020, "main;near": 380, "main;far": 400}
    for name, stacks in ("a", before), (HOSTILE_NAME.replace("/", ""), after):
        kperf_file.write(home / f"{name}.kperf", kperf_file.steady(stacks))
    result = alice.kperfctl("diff", "a.kperf", f"{name}.kperf", "-o", "x.html", "-o-", "--json")
    page = Page(browser, home / "x.html")
    assert name in page.element("title").text and "10 s before, 20 s after: +100.0%" in page.hover(2)
    page.press("b")
    colours = browser.execute_script("return Object.fromEntries(view.rows[2].map(({ box }) => [box.fn.name, colour(box)]))")
    hues = {name: "" if colour.startswith("#") else colour.split()[0] for name, colour in colours.items()}
    assert hues == {"parse": "hsl(4", "far": "hsl(4", "old": "hsl(212", "render": "", "near": ""}
    assert {row["name"]: row["significant"] for row in json.loads(result.stdout)["rows"][1:]} == {name: bool(hue) for name, hue in hues.items()}
    page.press("t")
    assert page.rows()[0][:4] == ["10 s", "20 s", "+100.0%", "parse"] and browser.get_log("browser") == []
