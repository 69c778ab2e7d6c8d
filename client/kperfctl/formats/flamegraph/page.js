// The state in the address, the controls and the keys.

const TYPING_PAUSE_MS = 150;
const computed = new Map();

// Runs a step unless its inputs are what they were the last time.
function refresh(step, inputs, run) {
  const last = computed.get(step);
  if (last?.every((input, index) => input === inputs[index])) return;
  computed.set(step, inputs);
  run();
}

function updateView() {
  const toggles = { inverted: state.invert === "1", before: data.diff && state.widths === "before", table: state.tab === "table" };
  const event = events.includes(state.event) ? state.event : events[0];
  Object.assign(view, toggles, {
    event,
    timed: contexts.find((context) => context.event === event).timed,
    threads: new Set(state.threads?.split(",").map(Number)),
    window: data.hasTimes ? parseSpan(state.window) : null,
    range: parseSpan(state.range) || [0, cells.end],
    opened: toggles.table && /^\d+$/.test(state.function) ? functions[state.function] : undefined,
  });
  refresh("tree", FILTERS.map((name) => state[name]), () => (view.tree = filterStacks()));
  refresh("graph", [view.tree, event, state.threads, state.window, view.before], () => (view.graph = weighTree()));
  refresh("search", [view.tree, state.search], () => {
    const test = state.search ? matcher(state.search) : () => false;
    view.found = markStacks((fn) => (fn.matches = test(fn.name)));
  });
  refresh("marks", [view.found, view.opened], () => {
    view.marked = view.opened ? markStacks((fn) => fn === view.opened) : view.found;
  });
  if (view.table) {
    refresh("ranking", [view.graph], () => (view.ranking = rankFunctions()));
  } else {
    refresh("root", [view.graph, view.inverted], () => Object.assign(view, { root: makeRoot(), cursor: null }));
    view.focus = boxOfPath(state.zoom);
  }
}

function drawControls() {
  const { self, samples, allSamples } = view.graph;
  const invalid = FILTERS.filter((name) => state[name] && !matchFunctions(state[name]));
  const pressed = { "tab-graph": !view.table, "tab-table": view.table, invert: view.inverted, before: view.before };
  const hidden = { graph: view.table, functions: !view.table, invert: view.table, reset: view.table, legend: view.table,
                   before: view.table || !data.diff, event: events.length < 2, time: !data.hasTimes };
  for (const [id, value] of Object.entries(pressed)) element(id).setAttribute("aria-pressed", value);
  for (const [id, value] of Object.entries(hidden)) element(id).hidden = value;
  for (const name of FILTERS) element(`filter-${name}`).setAttribute("aria-invalid", invalid.includes(name));
  element("event").selectedIndex = events.indexOf(view.event);
  element("problem").textContent = invalid.length ? `Not a regular expression, so not applied: ${invalid.join(", ")}` : "";
  element("kept").textContent =
    `${samples === allSamples ? "" : `${grouped(samples)} of `}${grouped(allSamples)} samples of ${view.event}`;
  element("matched").textContent =
    state.search ? `Matched ${share(self.reduce((sum, weight, node) => sum + weight * view.found[node], 0))}` : "";
}

function render() {
  updateView();
  drawControls();
  if (data.hasTimes) {
    const size = [window.innerWidth, window.devicePixelRatio, themeColour("ink")];
    refresh("timeline", [view.marked, view.event, state.range, state.threads, state.tracks, ...size], drawTimeline);
    drawWindow(view.window);
  }
  (view.table ? drawTable : drawGraph)();
}

const fields = () => [["search", element("search")], ...FILTERS.map((name) => [name, element(`filter-${name}`)])];

// Each change is a step in the browser's history, unless it `replaces` the last.
function change(changes, replaces = false) {
  const next = Object.fromEntries(Object.entries({ ...state, ...changes }).filter(([, value]) => value));
  const address = `#${new URLSearchParams(next)}`;
  for (const [name, field] of fields()) if (name in changes && field.value !== changes[name]) field.value = changes[name];
  if (address !== `#${new URLSearchParams(state)}`) {
    try {
      history[replaces ? "replaceState" : "pushState"](null, "", address);
    } catch {
      // A sandboxed frame has no history, and some browsers ration it.
    }
  }
  state = next;
  render();
}

function followAddress() {
  state = Object.fromEntries([...new URLSearchParams(location.hash.slice(1))].filter(([, value]) => value));
  for (const [name, field] of fields()) field.value = state[name] || "";
  render();
}

function showTab(tab) {
  change({ tab });
  (tab ? element("table").querySelector("tbody button") : element("graph"))?.focus({ preventScroll: true });
}

const KEYS = {
  "/": () => element("search").focus(),
  "?": () => element("keys").showModal(),
  f: () => element("filter-focus").focus(),
  g: () => showTab(""),
  t: () => showTab("table"),
  i: () => element("invert").click(),
  b: () => data.diff && element("before").click(),
  w: () => element("timeline").focus(),
  n: selectNextBurst,
  p: selectPeak,
  z: zoomToWindow,
  a: () => element("whole").click(),
  Escape: () => {
    view.cursor = null;
    change(view.table ? { function: "" } : { zoom: "" });
  },
};

function press(event) {
  const { target, key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || element("keys").open) return;
  if (target.matches("input, select")) {
    if (key !== "Escape") return;
    target.blur();
  } else {
    const local = { timeline: pressInTimeline, graph: pressInGraph }[target.id] || (target.closest("table") && pressInTable);
    if (!local?.(event)) {
      if (!KEYS[key]) return;
      KEYS[key]();
    }
  }
  event.preventDefault();
}

function describeRecording() {
  const zone = (date) => new Intl.DateTimeFormat("en", { timeZoneName: "short" }).formatToParts(date).pop().value;
  const facts = [
    data.command && !data.subject.includes(data.command) && `Command: ${data.command}`,
    data.host && `Host: ${data.host}`,
    data.clocks.length && `${clockText(0, 1e6, true)} ${zone(new Date(wallTime(0) / 1000))}`,
    duration(data.elapsedNs),
    data.callGraph === "none" ? "No stacks: record with -g to see callers" : `Stacks by ${data.callGraph}`,
    !data.hasTimes && "No timeline: an aggregating session keeps no times",
    data.tickUs > 1 && `Times are rounded to ${duration(data.tickUs * 1000)}: for finer ones, report with --since and --until`,
  ];
  return facts.filter(Boolean).join("  ·  ");
}

function start() {
  document.title = element("title").textContent = `${data.diff ? "Change from" : "Profile of"} ${data.subject}`;
  element("about").textContent = data.diff ? "Boxes are coloured by how their totals changed." : describeRecording();
  for (const { message } of data.warnings) add(element("warnings"), "p", message);
  if (!cells.count) return element("main").replaceChildren(add(element("main"), "p", "No samples."));
  for (const event of events) add(element("event"), "option", event);
  element("event").onchange = (event) => change({ event: events[event.target.selectedIndex], zoom: "" });
  element("tab-graph").onclick = () => change({ tab: "" });
  element("tab-table").onclick = () => change({ tab: "table" });
  element("invert").onclick = () => change({ invert: view.inverted ? "" : "1", zoom: "" });
  element("before").onclick = () => change({ widths: view.before ? "" : "before" });
  element("reset").onclick = () => change({ zoom: "" });
  element("help").onclick = KEYS["?"];
  for (const [name, field] of fields()) {
    let timer;
    const apply = () => change({ [name]: field.value }, Boolean(state[name]));
    field.onchange = apply;
    field.oninput = () => {
      clearTimeout(timer);
      if (stacks.count + cells.count < 100000) apply();
      else timer = setTimeout(apply, TYPING_PAUSE_MS);
    };
  }
  startTimeline();
  startGraph();
  startTable();
  document.onkeydown = press;
  window.onpopstate = followAddress;
  window.onresize = window.matchMedia("(prefers-color-scheme: dark)").onchange = render;
  followAddress();
}

start();
