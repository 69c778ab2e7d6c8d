// The flame graph. A box's children are made only when it is first wide enough to draw, which keeps
// large profiles quick.

const ROW = 18;
const ROWS_MAX = 600; // zooming reaches the rest
const ANCESTORS_MAX = 200;
const NARROWEST = 0.4; // pixels
const KINDS = {
  user: { label: "user", hue: 18, spread: 28, saturation: 92 },
  kernel: { label: "kernel", hue: 250, spread: 22, saturation: 70, light: 78 },
  jit: { label: "JIT", hue: 100, spread: 40, saturation: 55 },
  runtime: { label: "Python or Java", hue: 100, spread: 40, saturation: 55 },
  offCpu: { label: "off CPU", hue: 203, spread: 0, saturation: 80 },
  unknown: { label: "unknown", hue: 0, spread: 0, saturation: 0 },
  command: { hue: 215, spread: 0, saturation: 14, light: 80 },
};
const everything = { name: "all", module: "", kind: "command" };

function kindColour(kind, shade) {
  const { hue, spread, saturation, light = 66 } = KINDS[kind] || KINDS.unknown;
  return `hsl(${hue + spread * shade} ${saturation}% ${light + (spread ? 4 * shade : 0)}%)`;
}

// From -1, half or less, to 1, twice or more.
const changeColour = (size) => (size ? `hsl(${size > 0 ? 4 : 212} 90% ${86 - 22 * Math.abs(size)}%)` : "#d9dce1");

function colour({ fn, total, other }) {
  if (fn.matches) return MATCH_COLOUR;
  if (data.diff) {
    const { before, after, significant } = compare(total, other);
    return changeColour(significant && Math.min(Math.max(Math.log2(after / before), -1), 1));
  }
  if (!fn.colour) {
    let hash = 7;
    for (let i = 0; i < fn.name.length; i++) hash = (hash * 31 + fn.name.charCodeAt(i)) % 1009;
    fn.colour = kindColour(fn.kind, hash / 1009);
  }
  return fn.colour;
}

function callees(box) {
  const { child, sibling, fn, total, self, off, other } = view.graph;
  const boxes = [];
  for (let node = child[box.node]; node; node = sibling[node]) {
    if (!total[node]) continue;
    boxes.push({ fn: functions[fn[node]], node, total: total[node], self: self[node], off: off[node], other: other[node] });
  }
  return boxes;
}

// An inverted box holds pairs: the node that a stack has come up to, and the node where it ended.
function callers(box) {
  const { parent, fn, self, otherSelf } = view.graph;
  const boxes = new Map();
  for (let i = 0; i < box.stacks.length; i += 2) {
    const node = box.stacks[i];
    const leaf = box.stacks[i + 1];
    if (!node) continue;
    let next = boxes.get(fn[node]);
    if (!next) boxes.set(fn[node], (next = { fn: functions[fn[node]], total: 0, off: 0, other: 0, stacks: [] }));
    next.total += self[leaf];
    next.other += otherSelf[leaf];
    if (functions[fn[leaf]].kind === "offCpu") next.off += self[leaf];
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
  const { count, self, total, off, other, otherSelf } = view.graph;
  const root = { fn: everything, node: 0, total: total[0], off: off[0], other: other[0], stacks: [] };
  for (let node = 1; view.inverted && node < count; node++) {
    if (self[node] || otherSelf[node]) root.stacks.push(node, node);
  }
  return root;
}

// A box is named by the functions on the way to it. The way is followed as far as it still goes.
function boxPath(box) {
  const path = [];
  for (; box.parent; box = box.parent) path.push(box.fn.index);
  return path.reverse().join(".");
}

function boxOfPath(path) {
  let box = view.root;
  for (const index of path ? path.split(".") : []) {
    const next = children(box).find((child) => child.total && child.fn.index === Number(index));
    if (!next) break;
    box = next;
  }
  return box;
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
  pen.fillStyle = colour(box);
  pen.fillRect(x, y, inner, ROW - 1);
  if (box.off && box.fn.kind !== "offCpu" && !data.diff) {
    pen.fillStyle = kindColour("offCpu", 0);
    pen.fillRect(x, y + ROW - 4, (inner * box.off) / box.total, 3);
  }
  if (box === view.cursor) pen.strokeRect(x + 1, y + 1, Math.max(inner - 2, 1), ROW - 3);
  const room = Math.floor((width - 6) / letterWidth);
  if (room < 3) return;
  const { name } = box.fn;
  pen.fillStyle = "#14171a";
  pen.fillText(name.length > room ? name.slice(0, room - 1) + "…" : name, x + 3, y + 12, width - 6);
}

function describeChange(weight, other) {
  const { before, after, text, significant } = compare(weight, other);
  return `${amount(before)} before, ${amount(after)} after: ${text}${significant ? "" : ", within the noise"}`;
}

function describeBox(box) {
  return [
    box.fn.name,
    [box.fn.module, KINDS[box.fn.kind]?.label].filter(Boolean).join(", "),
    `Total ${share(box.total)}`,
    box.self && `Self ${share(box.self)}`,
    box.off && `Off CPU ${share(box.off)}`,
    data.diff && describeChange(box.total, box.other),
  ].filter(Boolean);
}

function graphStatus() {
  if (!view.root.total) return "No sample is left: widen the window or the filters.";
  if (view.cursor) return describeBox(view.cursor).join("; ");
  if (view.focus !== view.root) return `Zoomed to ${view.focus.fn.name}: ${share(view.focus.total)}`;
  if (data.diff) return `In all: ${describeChange(view.root.total, view.root.other)}`;
  return `Each box is above ${view.inverted ? "its callers" : "what it calls"}, and as wide as its share. Click one to zoom.`;
}

function drawGraph() {
  const canvas = element("graph");
  view.rows = layOut(canvas.clientWidth);
  const pen = penFor(canvas, view.rows.length * ROW);
  Object.assign(pen, { font: "11.5px ui-monospace, Menlo, Consolas, monospace", strokeStyle: "#14171a", lineWidth: 2 });
  const letterWidth = pen.measureText("m").width;
  view.rows.forEach((row, depth) => row.forEach((cell) => drawBox(pen, cell, depth * ROW, letterWidth)));
  element("reset").disabled = view.focus === view.root;
  element("focus").textContent = graphStatus();
}

function boxAt({ offsetX, offsetY }) {
  const row = view.rows[Math.floor(offsetY / ROW)] || [];
  return row.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.box;
}

function pressInGraph(event) {
  const depthOf = (box) => view.rows.findIndex((row) => row.some((cell) => cell.box === box));
  const box = view.cursor && depthOf(view.cursor) >= 0 ? view.cursor : view.focus;
  const row = view.rows[depthOf(box)].map((cell) => cell.box), index = row.indexOf(box);
  const moves = {
    ArrowLeft: row[index - 1],
    ArrowRight: row[index + 1],
    ArrowUp: box.parent,
    ArrowDown: view.rows[depthOf(box) + 1]?.find((cell) => cell.box.parent === box)?.box,
  };
  if (event.key === "Enter") {
    view.cursor = null;
    change({ zoom: boxPath(box) });
  } else if (event.key in moves) {
    view.cursor = moves[event.key] || box;
    drawGraph();
    const y = element("graph").getBoundingClientRect().top + depthOf(view.cursor) * ROW;
    const top = document.querySelector("nav").getBoundingClientRect().bottom;
    window.scrollBy(0, Math.min(y - top, Math.max(y + 2 * ROW - window.innerHeight, 0)));
  } else {
    return false;
  }
  return true;
}

function drawLegend() {
  const present = Object.entries(KINDS).filter(([kind, { label }]) => label && functions.some((fn) => fn.kind === kind));
  const keys = data.diff
    ? [["more", changeColour(1)], ["less", changeColour(-1)], ["within the noise", changeColour(0)]]
    : present.map(([kind, { label }]) => [label, kindColour(kind, 0.5)]);
  for (const [label, background] of keys) {
    add(element("legend"), "i").style.background = background;
    add(element("legend"), "span", label);
  }
}

function startGraph() {
  const canvas = element("graph");
  canvas.onclick = (event) => {
    view.cursor = null;
    showTip(event, null);
    change({ zoom: boxPath(boxAt(event) || view.focus) });
  };
  canvas.onmousemove = (event) => showTip(event, boxAt(event) && describeBox(boxAt(event)));
  canvas.onmouseleave = (event) => showTip(event, null);
  drawLegend();
}
