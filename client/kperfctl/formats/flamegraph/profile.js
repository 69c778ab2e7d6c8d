// The profile, and what is left of it in the view. Names are other people's text: in every script
// they reach the page only through textContent and fillText.
//
// #numbers has three lists, each after its length:
//   nodes of the call tree, from 1: how far back its parent is, and its index in `functions`
//   entries: a node, and an index in `contexts`
//   cells, in order of time: microseconds since the last; twice its entry, plus 1 if its samples and
//     weight follow, and else they are the last cell's. A timed weight is nanoseconds, and a wait
//     lasts for its weight.
"use strict";

const FILTERS = ["focus", "ignore", "show", "hide"];

const element = (id) => document.getElementById(id);
const data = JSON.parse(element("profile").textContent);
const functions = data.functions.map(([name, path, kind, file], index) => ({
  name, path, kind, file, index,
  module: path.slice(path.lastIndexOf("/") + 1),
  isCode: kind !== "command" && kind !== "offCpu",
}));
const contexts = data.contexts.map(([event, timed, comm, pid, tid, waits, before]) => (
  { event, timed, comm, pid, tid, waits, before }
));
const events = [...new Set(contexts.map((context) => context.event))];
const { stacks, entries, cells } = readNumbers(element("numbers").textContent);

// `state` is what the address holds, all of it text; `view` is what follows from it.
let state = {};
const view = {};

function readNumbers(text) {
  let at = 0;
  function next() {
    for (let value = 0, scale = 1; ; scale *= 32) {
      const digit = text.charCodeAt(at++) - 63;
      value += (digit & 31) * scale;
      if (!(digit >= 32)) return value;
    }
  }
  let count = next() + 1;
  const stacks = { count, parent: new Int32Array(count), fn: new Int32Array(count) };
  for (let node = 1; node < count; node++) {
    stacks.parent[node] = node - next();
    stacks.fn[node] = next();
  }
  count = next();
  const entries = { count, node: new Int32Array(count), context: new Int32Array(count),
                    waits: new Uint8Array(count), weight: new Float64Array(count), samples: new Float64Array(count) };
  for (let entry = 0; entry < count; entry++) {
    entries.node[entry] = next();
    entries.context[entry] = next();
    entries.waits[entry] = contexts[entries.context[entry]].waits;
  }
  count = next();
  const cells = { count, time: new Float64Array(count), entry: new Int32Array(count),
                  samples: new Uint32Array(count), weight: new Float64Array(count), end: data.endUs || 1 };
  for (let cell = 0, time = 0, samples = 0, weight = 0; cell < count; cell++) {
    cells.time[cell] = time += next();
    const code = next();
    const entry = (cells.entry[cell] = code >>> 1);
    if (code & 1) {
      samples = next();
      weight = next();
    }
    entries.samples[entry] += cells.samples[cell] = samples;
    entries.weight[entry] += cells.weight[cell] = weight;
    cells.end = Math.max(cells.end, time + (entries.waits[entry] ? Math.ceil(weight / 1000) : data.tickUs || 1));
  }
  return { stacks, entries, cells };
}

// For each function, whether its name, source file or module matches; null without a valid pattern.
function matchFunctions(pattern) {
  try {
    const expression = pattern && new RegExp(pattern);
    const test = (text) => text !== "" && expression.test(text);
    return expression ? functions.map((fn) => test(fn.name) || test(fn.file) || test(fn.path)) : null;
  } catch {
    return null;
  }
}

// The call tree under pprof's four filters. `of` gives each node's place in it, or 0 if its samples go.
function filterStacks() {
  const [focus, ignore, show, hide] = FILTERS.map((name) => matchFunctions(state[name]));
  const FOCUSED = 1, IGNORED = 2, HAS_CODE = 4;
  const ids = () => new Int32Array(stacks.count);
  const tree = { count: 1, parent: ids(), fn: ids(), child: ids(), sibling: ids(), of: ids() };
  const marks = new Uint8Array(stacks.count), place = ids(), known = new Map();
  for (let node = 1; node < stacks.count; node++) {
    const fn = stacks.fn[node], { isCode } = functions[fn];
    const parent = place[stacks.parent[node]];
    const stays = !isCode || ((!show || show[fn]) && !hide?.[fn]);
    marks[node] = marks[stacks.parent[node]];
    if (isCode) marks[node] |= (!focus || focus[fn] ? FOCUSED : 0) | (ignore?.[fn] ? IGNORED : 0) | (stays ? HAS_CODE : 0);
    place[node] = !stays ? parent : show || hide ? known.get(parent * functions.length + fn) ?? -1 : -1;
    if (place[node] < 0) {
      const made = (place[node] = tree.count++);
      if (show || hide) known.set(parent * functions.length + fn, made);
      tree.parent[made] = parent;
      tree.fn[made] = fn;
      tree.sibling[made] = tree.child[parent];
      tree.child[parent] = made;
    }
    if (marks[node] === (FOCUSED | HAS_CODE)) tree.of[node] = place[node];
  }
  return tree;
}

// Each entry's samples and weight within the window, which cuts the waits that cross its ends.
function weighEntries() {
  if (!view.window) return entries;
  const [since, until] = view.window;
  const weight = new Float64Array(entries.count), samples = new Float64Array(entries.count);
  for (let cell = 0; cell < cells.count && cells.time[cell] < until; cell++) {
    const entry = cells.entry[cell], time = cells.time[cell];
    let part = time >= since ? cells.weight[cell] : 0;
    if (entries.waits[entry]) part = 1000 * (Math.min(time + cells.weight[cell] / 1000, until) - Math.max(time, since));
    if (part > 0) {
      weight[entry] += part;
      samples[entry] += cells.samples[cell];
    }
  }
  return { weight, samples };
}

// The tree with its weights. In a diff, `other` is the side that does not give the widths.
function weighTree() {
  const { tree, event, threads } = view;
  const weights = () => new Float64Array(tree.count);
  const graph = { ...tree, self: weights(), total: weights(), off: weights(), otherSelf: weights(), other: weights(),
                  samples: 0, otherSamples: 0, allSamples: 0 };
  const { weight, samples } = weighEntries();
  for (let entry = 0; entry < entries.count; entry++) {
    const context = contexts[entries.context[entry]], node = tree.of[entries.node[entry]];
    const isOther = Boolean(context.before) !== view.before;
    if (context.event !== event) continue;
    if (!isOther) graph.allSamples += entries.samples[entry];
    if (!node || (threads.size && !threads.has(context.tid))) continue;
    (isOther ? graph.otherSelf : graph.self)[node] += weight[entry];
    if (isOther) graph.otherSamples += samples[entry];
    else graph.samples += samples[entry];
    if (context.waits && !isOther) graph.off[node] += weight[entry];
  }
  for (let node = tree.count - 1; node > 0; node--) {
    const parent = tree.parent[node];
    graph.total[parent] += graph.total[node] += graph.self[node];
    graph.other[parent] += graph.other[node] += graph.otherSelf[node];
    graph.off[parent] += graph.off[node];
  }
  return graph;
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

// For each node of the view's tree, whether its stack holds a function that passes the test.
function markStacks(test) {
  const { count, parent, fn } = view.tree;
  const passes = functions.map(test), inside = new Uint8Array(count);
  for (let node = 1; node < count; node++) inside[node] = inside[parent[node]] || passes[fn[node]];
  return inside;
}

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

const grouped = (number) => Math.round(number).toLocaleString("en");

function duration(ns) {
  const units = [[3600e9, "h"], [60e9, "min"], [1e9, "s"], [1e6, "ms"]];
  const [factor, unit] = units.find(([least]) => ns >= least) || [1e3, "µs"];
  return `${Number((ns / factor).toPrecision(3)).toLocaleString("en")} ${unit}`;
}

const amount = (weight) => (view.timed ? duration(weight) : `${grouped(weight)} events`);
const percent = (weight) => `${((100 * weight) / (view.graph.total[0] || 1)).toFixed(1)}%`;
const share = (weight) => `${percent(weight)} (${amount(weight)})`;

// In a diff: both weights in order, and whether they differ by more than sampling explains, as in
// `kperfctl diff`.
function compare(weight, other) {
  const { total, samples, otherSamples } = view.graph;
  const [before, after] = view.before ? [weight, other] : [other, weight];
  const varianceOf = (part, period, all) =>
    period * part * Math.max(1 - part / (period * all || 1), 0) + period ** 2 + (data.runSpread * part) ** 2;
  const variance = varianceOf(weight, total[0] / (samples || 1), data.sessionSamples[view.before ? 0 : 1]) +
    varianceOf(other, view.graph.other[0] / (otherSamples || 1), data.sessionSamples[view.before ? 1 : 0]);
  const ratio = (100 * (after - before)) / before;
  const text = before ? `${ratio < 0 ? "−" : "+"}${Math.abs(ratio).toFixed(1)}%` : after ? "new" : "";
  const significant = (after - before) ** 2 > data.sigmas ** 2 * variance;
  return { before, after, text, significant };
}

function showTip(event, lines) {
  const tip = element("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren();
  for (const line of lines) if (line) add(tip, "div", line);
  const left = Math.min(event.clientX + 12, document.documentElement.clientWidth - tip.offsetWidth - 4);
  const fitsBelow = event.clientY + 16 + tip.offsetHeight < window.innerHeight;
  tip.style.left = `${Math.max(left, 0)}px`;
  tip.style.top = `${fitsBelow ? event.clientY + 16 : event.clientY - tip.offsetHeight - 8}px`;
}

// Browsers limit a canvas's size, so a tall one is drawn more coarsely.
function penFor(canvas, height) {
  const ratio = Math.min(window.devicePixelRatio, 16000 / height);
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * ratio;
  canvas.height = height * ratio;
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  return pen;
}

const themeColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
