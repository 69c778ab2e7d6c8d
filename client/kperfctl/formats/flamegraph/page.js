// Draws the profile in #profile. Names are other people's text: they reach the page only through
// textContent and fillText.
//
// A graph's `nodes` has three numbers for each node, from node 1: how far back its parent is, its
// index in `functions`, and its own weight (microseconds if `timed`). Node 0 is the root.
// A box's children are made only when it is first wide enough to draw, which keeps large profiles quick.
"use strict";

const ROW = 18;
const ROWS_MAX = 600; // browsers limit a canvas's height; zooming reaches the rest
const ANCESTORS_MAX = 200;
const NARROWEST = 0.4; // pixels
const MATCH_COLOUR = "#e668e6";
const KINDS = {
  user: { label: "user", hue: 18, spread: 28, saturation: 92 },
  kernel: { label: "kernel", hue: 250, spread: 22, saturation: 70, light: 78 },
  jit: { label: "JIT", hue: 100, spread: 40, saturation: 55 },
  offCpu: { label: "off CPU", hue: 203, spread: 0, saturation: 80 },
  unknown: { label: "unknown", hue: 0, spread: 0, saturation: 0 },
  command: { hue: 215, spread: 0, saturation: 14, light: 80 },
};

const element = (id) => document.getElementById(id);
const data = JSON.parse(element("profile").textContent);
const functions = data.functions.map(([name, module, kind]) => ({ name, module, kind, matches: false }));
const everything = { name: "all", module: "", kind: "command" };
const canvas = element("graph");
const view = { graph: null, inverted: false, root: null, focus: null, rows: [] };

function add(parent, tag, text, className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function kindColour(kind, shade) {
  const { hue, spread, saturation, light = 66 } = KINDS[kind] || KINDS.unknown;
  return `hsl(${hue + spread * shade} ${saturation}% ${light + (spread ? 4 * shade : 0)}%)`;
}

function colour(fn) {
  if (!fn.colour) {
    let hash = 7;
    for (let i = 0; i < fn.name.length; i++) hash = (hash * 31 + fn.name.charCodeAt(i)) % 1009;
    fn.colour = kindColour(fn.kind, hash / 1009);
  }
  return fn.matches ? MATCH_COLOUR : fn.colour;
}

function loadGraph(source) {
  const count = source.nodes.length / 3 + 1;
  const ids = () => new Int32Array(count);
  const weights = () => new Float64Array(count);
  const graph = {
    ...source, count,
    parent: ids(), fn: ids(), child: ids(), sibling: ids(),
    self: weights(), total: weights(), off: weights(),
  };
  for (let node = count - 1; node > 0; node--) {
    const parent = (graph.parent[node] = node - source.nodes[3 * node - 3]);
    graph.fn[node] = source.nodes[3 * node - 2];
    graph.total[node] += graph.self[node] = source.nodes[3 * node - 1];
    if (functions[graph.fn[node]].kind === "offCpu") graph.off[node] = graph.total[node];
    graph.total[parent] += graph.total[node];
    graph.off[parent] += graph.off[node];
    graph.sibling[node] = graph.child[parent];
    graph.child[parent] = node;
  }
  return graph;
}

function callees(box) {
  const { child, sibling, fn, total, self, off } = view.graph;
  const boxes = [];
  for (let node = child[box.node]; node; node = sibling[node]) {
    boxes.push({ fn: functions[fn[node]], node, total: total[node], self: self[node], off: off[node] });
  }
  return boxes;
}

// An inverted box holds pairs: the node that a stack has come up to, and the node where it ended.
function callers(box) {
  const { parent, fn, self, off, child } = view.graph;
  const boxes = new Map();
  for (let i = 0; i < box.stacks.length; i += 2) {
    const node = box.stacks[i];
    const leaf = box.stacks[i + 1];
    if (!node) continue;
    let next = boxes.get(fn[node]);
    if (!next) boxes.set(fn[node], (next = { fn: functions[fn[node]], total: 0, off: 0, stacks: [] }));
    next.total += self[leaf];
    if (!child[leaf]) next.off += off[leaf];
    next.stacks.push(parent[node], leaf);
  }
  box.stacks = null;
  return [...boxes.values()];
}

function children(box) {
  if (!box.children) {
    box.children = (view.inverted ? callers : callees)(box).sort((a, b) => b.total - a.total);
    for (const child of box.children) child.parent = box;
  }
  return box.children;
}

function makeRoot() {
  const { count, self, total, off } = view.graph;
  const root = { fn: everything, node: 0, total: total[0], off: off[0], stacks: [] };
  for (let node = 1; view.inverted && node < count; node++) {
    if (self[node]) root.stacks.push(node, node);
  }
  return root;
}

function layOut(width) {
  const rows = [];
  for (let box = view.focus.parent; box && rows.length < ANCESTORS_MAX; box = box.parent) {
    rows.unshift([{ box, x: 0, width, above: true }]);
  }
  const scale = width / view.focus.total;
  for (let row = [{ box: view.focus, x: 0, width }]; row.length && rows.length < ROWS_MAX; ) {
    rows.push(row);
    const next = [];
    for (let { box, x } of row) {
      for (const child of children(box)) {
        if (!(child.total * scale >= NARROWEST)) break;
        next.push({ box: child, x, width: child.total * scale });
        x += child.total * scale;
      }
    }
    row = next;
  }
  return rows;
}

function drawBox(pen, { box, x, width, above }, y, letterWidth) {
  const inner = width > 2 ? width - 1 : width;
  pen.globalAlpha = above ? 0.55 : 1;
  pen.fillStyle = colour(box.fn);
  pen.fillRect(x, y, inner, ROW - 1);
  if (box.off && box.fn.kind !== "offCpu") {
    pen.fillStyle = kindColour("offCpu", 0);
    pen.fillRect(x, y + ROW - 4, (inner * box.off) / box.total, 3);
  }
  const room = Math.floor((width - 6) / letterWidth);
  if (room < 3) return;
  const { name } = box.fn;
  pen.fillStyle = "#14171a";
  pen.fillText(name.length > room ? name.slice(0, room - 1) + "…" : name, x + 3, y + 12, width - 6);
}

function amount(weight) {
  if (!view.graph.timed) return `${weight.toLocaleString("en")} events`;
  const [factor, unit] = [[1e6, "s"], [1e3, "ms"]].find(([least]) => weight >= least) || [1, "µs"];
  return `${Number((weight / factor).toPrecision(3)).toLocaleString("en")} ${unit}`;
}

function share(weight) {
  return `${((100 * weight) / (view.root.total || 1)).toFixed(1)}% (${amount(weight)})`;
}

function draw() {
  const width = canvas.clientWidth;
  view.rows = layOut(width);
  const height = view.rows.length * ROW;
  const ratio = Math.min(window.devicePixelRatio, 16000 / height);
  canvas.style.height = `${height}px`;
  canvas.width = width * ratio;
  canvas.height = height * ratio;
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  pen.font = "11.5px ui-monospace, Menlo, Consolas, monospace";
  const letterWidth = pen.measureText("m").width;
  view.rows.forEach((row, depth) => row.forEach((cell) => drawBox(pen, cell, depth * ROW, letterWidth)));
  element("reset").disabled = view.focus === view.root;
  element("focus").textContent =
    view.focus === view.root
      ? `Each box is above ${view.inverted ? "its callers" : "what it calls"}, and as wide as its share. Click one to zoom.`
      : `Zoomed to ${view.focus.fn.name}: ${share(view.focus.total)}`;
}

// Text that is part of some name is taken as it is, so that "operator[]" and "a.b" need no escapes.
function matcher(text) {
  const lower = text.toLowerCase();
  const contains = (name) => name.toLowerCase().includes(lower);
  if (functions.some((fn) => contains(fn.name))) return contains;
  try {
    const pattern = new RegExp(text, "i");
    return (name) => pattern.test(name);
  } catch {
    return contains;
  }
}

function search() {
  const text = element("search").value;
  const test = text ? matcher(text) : () => false;
  for (const fn of functions) fn.matches = test(fn.name);
  const { count, parent, fn, self } = view.graph;
  const inside = new Uint8Array(count);
  let weight = 0;
  for (let node = 1; node < count; node++) {
    inside[node] = inside[parent[node]] || functions[fn[node]].matches;
    if (inside[node]) weight += self[node];
  }
  element("matched").textContent = text ? `Matched ${share(weight)}` : "";
  draw();
}

function show(graph, inverted) {
  Object.assign(view, { graph, inverted });
  view.root = view.focus = makeRoot();
  element("invert").setAttribute("aria-pressed", inverted);
  element("about").textContent =
    `${graph.samples.toLocaleString("en")} samples of ${graph.event} over ${data.elapsed}, ` +
    (data.callGraph === "none" ? "without stacks: record with -g to see callers" : `stacks by ${data.callGraph}`);
  search();
}

function zoom(box) {
  view.focus = box;
  element("tip").hidden = true;
  draw();
}

function boxAt({ offsetX, offsetY }) {
  const row = view.rows[Math.floor(offsetY / ROW)] || [];
  return row.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.box;
}

function hover(event) {
  const box = boxAt(event);
  const tip = element("tip");
  tip.hidden = !box;
  if (!box) return;
  tip.replaceChildren();
  add(tip, "div", box.fn.name);
  add(tip, "div", [box.fn.module, KINDS[box.fn.kind]?.label].filter(Boolean).join(", "), "faint");
  add(tip, "div", `Total ${share(box.total)}`);
  if (box.self) add(tip, "div", `Self ${share(box.self)}`);
  if (box.off) add(tip, "div", `Off CPU ${share(box.off)}`);
  const left = Math.min(event.clientX + 12, document.documentElement.clientWidth - tip.offsetWidth - 4);
  const fitsBelow = event.clientY + 16 + tip.offsetHeight < window.innerHeight;
  tip.style.left = `${Math.max(left, 0)}px`;
  tip.style.top = `${fitsBelow ? event.clientY + 16 : event.clientY - tip.offsetHeight - 8}px`;
}

function press(event) {
  const box = element("search");
  if (event.key === "Escape") {
    zoom(view.root);
  } else if (event.target !== box && !event.ctrlKey && !event.metaKey && !event.altKey) {
    if (event.key === "i") element("invert").click();
    if (event.key === "/") {
      event.preventDefault();
      box.focus();
    }
  }
}

function start() {
  document.title = element("title").textContent = `Profile of ${data.subject}`;
  for (const { message } of data.warnings) add(element("warnings"), "p", message);
  if (!data.graphs.length) {
    element("about").textContent = `No samples in ${data.elapsed}.`;
    document.querySelector("nav").hidden = canvas.hidden = true;
    return;
  }
  for (const [kind, { label }] of Object.entries(KINDS)) {
    if (!label || !functions.some((fn) => fn.kind === kind)) continue;
    add(element("legend"), "i", "").style.background = kindColour(kind, 0.5);
    add(element("legend"), "span", label);
  }
  const graphs = data.graphs.map(loadGraph);
  for (const graph of graphs) add(element("event"), "option", graph.event);
  element("event").hidden = graphs.length < 2;
  element("event").onchange = (event) => show(graphs[event.target.selectedIndex], view.inverted);
  element("invert").onclick = () => show(view.graph, !view.inverted);
  element("reset").onclick = () => zoom(view.root);
  element("search").oninput = search;
  canvas.onclick = (event) => zoom(boxAt(event) || view.focus);
  canvas.onmousemove = hover;
  canvas.onmouseleave = () => (element("tip").hidden = true);
  document.onkeydown = press;
  window.onresize = draw;
  show(graphs[0], false);
}

start();
