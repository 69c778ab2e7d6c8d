// The timeline: a track for all threads, and one for each of the busiest. A column can stand for
// seconds, so it is cut into slices, and shows both its mean and its highest slice. A slice in which
// a function that is rare in its track takes most of the samples is a burst.

const AXIS = 18, FIRST_TRACK = 46, TRACK = 20, COLUMN = 2; // pixels
const SLICES_MAX = 32; // in a column
const SLICE_SAMPLES = 10; // fewer are noise
const RARE = 0.02;
const TRACKS_AT_FIRST = 6, TRACKS_MAX = 500;
const MATCH_COLOUR = "#e668e6";
const STEPS_MS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500,
  ...[1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].map((seconds) => seconds * 1e3),
  ...[1, 2, 3, 6, 12, 24, 48, 168, 672].map((hours) => hours * 3600e3)];

const timeline = { tracks: [], columns: 1, slices: 1, dragFrom: null };

// Microseconds since 1970.
function wallTime(time) {
  const [from, wall] = data.clocks.filter(([at], index) => !index || at <= time).pop() || [0, 0];
  return wall + time - from;
}

// Local, as precise as `resolution` microseconds call for.
function clockText(time, resolution, withDate = cells.end > 86400e6) {
  const wall = Math.round(wallTime(time)), date = new Date(Math.floor(wall / 1000));
  const local = new Date(date - date.getTimezoneOffset() * 60e3).toISOString();
  const digits = Math.min(6, Math.ceil(6 - Math.log10(resolution)));
  const fraction = digits > 0 ? `.${String(wall % 1e6).padStart(6, "0").slice(0, digits)}` : "";
  return (withDate ? `${local.slice(0, 10)} ` : "") + local.slice(11, resolution >= 60e6 ? 16 : 19) + fraction;
}

function utcText(time) {
  const wall = Math.round(wallTime(time));
  return `${new Date(Math.floor(wall / 1000)).toISOString().slice(0, 19)}.${String(wall % 1e6).padStart(6, "0")}Z`;
}

// The threads that have this event, busiest first, each under the name that it used most.
function listThreads() {
  const threads = new Map(), weights = new Float64Array(contexts.length);
  for (let entry = 0; entry < entries.count; entry++) weights[entries.context[entry]] += entries.weight[entry];
  contexts.forEach(({ event, comm, pid, tid, waits }, index) => {
    if (event !== view.event) return;
    if (!threads.has(tid)) threads.set(tid, { comm, pid, tid, weight: 0, most: 0 });
    const thread = threads.get(tid), weight = waits ? 0 : weights[index];
    thread.weight += weight;
    if (weight > thread.most) Object.assign(thread, { comm, most: weight });
  });
  return [...threads.values()].sort((a, b) => b.weight - a.weight || a.tid - b.tid);
}

function makeTracks() {
  const threads = listThreads();
  const limit = state.tracks === "all" ? TRACKS_MAX : TRACKS_AT_FIRST;
  const shown = threads.length > 1 ? threads.filter(({ tid }, index) => index < limit || view.threads.has(tid)) : [];
  const only = threads.length === 1 ? `${threads[0].comm} ${threads[0].tid}` : `All ${grouped(threads.length)} threads`;
  timeline.threadCount = threads.length;
  timeline.tracks = [
    { name: only, top: AXIS, height: FIRST_TRACK },
    ...shown.map(({ comm, pid, tid }, index) => (
      { name: `${comm} ${tid}`, pid, tid, top: AXIS + FIRST_TRACK + index * TRACK, height: TRACK }
    )),
  ];
}

function closeSlice(track) {
  const { slice, sum, samples, candidate, surplus, bursts } = track;
  const column = Math.floor(slice / timeline.slices);
  if (sum > track.peak[column]) track.peak[column] = sum;
  if (sum > track.highest.sum) track.highest = { sum, first: slice, last: slice };
  if (samples >= SLICE_SAMPLES / 2 && surplus > sum / 2 && track.byFunction.get(candidate) < RARE * track.weight) {
    const previous = bursts[bursts.length - 1];
    if (previous?.fn === candidate && previous.last >= slice - 2) previous.last = slice;
    else bursts.push({ fn: candidate, first: slice, last: slice });
  }
  track.sum = track.samples = track.surplus = 0;
}

// `candidate` and `surplus` are Boyer and Moore's majority vote.
function addSamples(track, slice, cell, fn, marked) {
  const weight = cells.weight[cell], column = Math.floor(slice / timeline.slices);
  if (slice !== track.slice) closeSlice(track);
  track.slice = slice;
  track.sum += weight;
  track.samples += cells.samples[cell];
  track.mean[column] += weight;
  if (marked) track.marked[column] += weight;
  if (fn === track.candidate) {
    track.surplus += weight;
  } else if ((track.surplus -= weight) < 0) {
    track.surplus = -track.surplus;
    track.candidate = fn;
  }
}

function addWait(track, first, last) {
  for (let column = Math.max(Math.floor(first), 0); column < Math.min(last, timeline.columns); column++) {
    track.waited[column] += Math.min(last, column + 1) - Math.max(first, column);
  }
}

function fillTracks() {
  const { tracks } = timeline, { tree, marked } = view, [from, to] = view.range;
  const indexOfThread = new Map(tracks.map(({ tid }, index) => [tid, index]));
  const trackOf = new Int32Array(entries.count).fill(-1);
  let weight = 0, samples = 0;
  for (const track of tracks) Object.assign(track, { weight: 0, byFunction: new Map() });
  for (let entry = 0; entry < entries.count; entry++) {
    const context = contexts[entries.context[entry]], node = tree.of[entries.node[entry]];
    if (context.event !== view.event) continue;
    if (node) trackOf[entry] = indexOfThread.get(context.tid) ?? 0;
    if (context.waits) continue;
    weight += entries.weight[entry];
    samples += entries.samples[entry];
    for (const track of !node ? [] : trackOf[entry] ? [tracks[0], tracks[trackOf[entry]]] : [tracks[0]]) {
      track.weight += entries.weight[entry];
      track.byFunction.set(tree.fn[node], (track.byFunction.get(tree.fn[node]) || 0) + entries.weight[entry]);
    }
  }

  // Nothing is drawn finer than the samples come, or a steady load would look like a comb.
  const period = view.timed && samples ? weight / samples / 1000 : 0;
  const within = (most, least) => Math.max(1, Math.floor(Math.min(most, least)));
  const columns = within(element("timeline").clientWidth / COLUMN, (to - from) / Math.max(4 * period, data.tickUs));
  const shortest = Math.max(SLICE_SAMPLES * (period || cells.end / (samples || 1)), 4 * data.tickUs);
  const slices = within(SLICES_MAX, (to - from) / columns / shortest);
  Object.assign(timeline, { columns, slices });
  for (const track of tracks) {
    for (const name of ["mean", "peak", "marked", "waited"]) track[name] = new Float64Array(columns);
    Object.assign(track, { slice: 0, sum: 0, samples: 0, candidate: -1, surplus: 0, bursts: [], highest: { sum: 0 } });
  }
  for (let cell = 0; cell < cells.count && cells.time[cell] < to; cell++) {
    const entry = cells.entry[cell], index = trackOf[entry];
    const at = ((cells.time[cell] - from) / (to - from)) * columns;
    if (index < 0) continue;
    if (entries.waits[entry]) {
      if (index || timeline.threadCount === 1) addWait(tracks[index], at, at + (cells.weight[cell] / 1000 / (to - from)) * columns);
    } else if (at >= 0) {
      const node = tree.of[entries.node[entry]], slice = Math.floor(at * slices);
      addSamples(tracks[0], slice, cell, tree.fn[node], marked[node]);
      if (index) addSamples(tracks[index], slice, cell, tree.fn[node], marked[node]);
    }
  }
  tracks.forEach(closeSlice);
}

const timeAt = (fraction) => view.range[0] + fraction * (view.range[1] - view.range[0]);
const fractionAt = (time) => (time - view.range[0]) / (view.range[1] - view.range[0]);
const sliceSpan = ({ first, last }) => [first, last + 1].map((slice) => timeAt(slice / timeline.slices / timeline.columns));

function drawAxis(pen, width, height) {
  const [from, to] = view.range;
  const gap = cells.end > 86400e6 ? 170 : 110;
  const step = 1000 * (STEPS_MS.find((ms) => (ms * 1000 * width) / (to - from) >= gap) || (to - from) / 4000);
  const local = wallTime(from) - new Date(wallTime(from) / 1000).getTimezoneOffset() * 60e6;
  pen.font = "11px system-ui, sans-serif";
  for (let time = from + step - (local % step); time < to; time += step) {
    const x = Math.round(fractionAt(time) * width), label = clockText(time, step);
    pen.fillStyle = themeColour("rule");
    pen.fillRect(x, 4, 1, height);
    pen.fillStyle = themeColour("faint");
    if (x + 4 + pen.measureText(label).width < width) pen.fillText(label, x + 4, 12);
  }
}

function drawTrack(pen, track, width, highest) {
  const { columns, slices } = timeline, floor = track.top + track.height - 1, room = track.height - 3;
  const edge = (column) => Math.round((column * width) / columns);
  const layers = [
    ["#6cb8f566", track.waited, 1],
    ["#f7b267", track.peak, highest],
    ["#e2661a", track.mean, highest * slices],
    [MATCH_COLOUR, track.marked, highest * slices],
  ];
  pen.globalAlpha = track.tid !== undefined && view.threads.size && !view.threads.has(track.tid) ? 0.3 : 1;
  for (const [colour, values, full] of layers) {
    pen.fillStyle = colour;
    values.forEach((value, column) => {
      const height = Math.max(1, room * Math.min(1, value / full));
      if (value) pen.fillRect(edge(column), floor - height, edge(column + 1) - edge(column), height);
    });
  }
  for (const burst of track.bursts) {
    const [left, right] = sliceSpan(burst).map((time) => fractionAt(time) * width), y = track.top + 1;
    const mark = new Path2D(`M${left - 5} ${y}H${right + 5}L${right} ${y + 8}H${left}Z`);
    pen.strokeStyle = themeColour("paper");
    pen.fillStyle = themeColour("ink");
    pen.stroke(mark);
    pen.fill(mark);
  }
  pen.globalAlpha = 1;
  pen.fillStyle = themeColour("rule");
  pen.fillRect(0, floor, width, 1);
}

function selectThread(tid, adds) {
  const threads = new Set(adds || (view.threads.size === 1 && view.threads.has(tid)) ? view.threads : []);
  if (tid !== undefined && !threads.delete(tid)) threads.add(tid);
  change({ threads: tid === undefined ? "" : [...threads].join(",") });
}

function drawThreadNames() {
  const names = element("threads"), focused = [...names.children].indexOf(document.activeElement);
  names.replaceChildren();
  names.style.paddingTop = `${AXIS}px`;
  for (const { name, pid, tid, height } of timeline.tracks) {
    const button = add(names, "button", name);
    button.style.height = `${height}px`;
    button.title = tid === undefined ? "Show every thread" : `${name}, of process ${pid}. Click to select; Shift adds`;
    if (tid !== undefined) button.setAttribute("aria-pressed", view.threads.has(tid));
    button.onclick = (event) => selectThread(tid, event.shiftKey || event.ctrlKey || event.metaKey);
  }
  names.children[focused]?.focus();
  element("more").hidden = timeline.threadCount <= TRACKS_AT_FIRST;
  element("more").textContent =
    state.tracks === "all" ? "Fewer threads" : `The busiest ${Math.min(timeline.threadCount, TRACKS_MAX)} threads`;
}

function drawTimeline() {
  makeTracks();
  drawThreadNames();
  const { tracks } = timeline, canvas = element("timeline");
  const height = AXIS + FIRST_TRACK + (tracks.length - 1) * TRACK, pen = penFor(canvas, height);
  fillTracks();
  const ofThreads = Math.max(...tracks.slice(1).map((track) => track.highest.sum));
  drawAxis(pen, canvas.clientWidth, height);
  tracks.forEach((track, index) => drawTrack(pen, track, canvas.clientWidth, index ? ofThreads : track.highest.sum));
}

function drawWindow(span) {
  const [left, right] = (span || [0, 0]).map((time) => Math.min(Math.max(fractionAt(time), 0), 1));
  const length = span && span[1] - span[0];
  element("window").hidden = !span;
  Object.assign(element("window").style, { left: `${100 * left}%`, width: `${100 * (right - left)}%` });
  element("when").textContent = span
    ? `${span.map((time) => clockText(time, Math.min(length / 50, 1e6))).join(" to ")} (${duration(length * 1000)})`
    : "Drag to select a window. Pale bars are peaks; ▼ marks a burst of a rare function.";
  element("flags").textContent = span && data.clocks.length ? `--since ${utcText(span[0])} --until ${utcText(span[1])}` : "";
  element("closer").disabled = !span;
  element("whole").disabled = !span && !state.range;
}

const spanText = (span) => span.map((time) => Math.round(Math.min(Math.max(time, 0), cells.end)) / 1e6).join("-");

function parseSpan(text) {
  const span = /^([\d.]+)-([\d.]+)$/.exec(text || "")?.slice(1).map((seconds) => Math.round(seconds * 1e6));
  return span && span[0] < span[1] && span[1] <= cells.end ? span : null;
}

// Rounded times mean nothing within a tick.
function selectWindow([since, until], replaces) {
  const tick = data.tickUs;
  change({ window: spanText([Math.floor(since / tick) * tick, Math.ceil(until / tick) * tick]) }, replaces);
}

function zoomToWindow() {
  if (!view.window) return;
  const [since, until] = view.window, margin = (until - since) / 4;
  change({ range: spanText([since - margin, until + margin]) });
}

function selectNextBurst() {
  const spans = timeline.tracks.flatMap((track) => track.bursts.map(sliceSpan)).sort((a, b) => a[0] - b[0]);
  const next = spans.find(([since]) => !view.window || since >= view.window[1] - data.tickUs) || spans[0];
  if (next) selectWindow(next);
}

function selectPeak() {
  if (timeline.tracks[0]?.highest.sum) selectWindow(sliceSpan(timeline.tracks[0].highest));
}

function timelineSpot(event) {
  const { left, top, width } = element("timeline").getBoundingClientRect();
  const fraction = Math.min(Math.max((event.clientX - left) / width, 0), 1), time = timeAt(fraction);
  const track = timeline.tracks.find((each) => event.clientY - top < each.top + each.height) || timeline.tracks[0];
  const reach = timeAt(5 / width) - timeAt(0);
  const burst = track.bursts.find((each) => time > sliceSpan(each)[0] - reach && time < sliceSpan(each)[1] + reach);
  return { time, track, burst, column: Math.min(Math.floor(fraction * timeline.columns), timeline.columns - 1) };
}

function describeSpot({ time, track, burst, column }) {
  const length = (timeAt(1) - timeAt(0)) / timeline.columns;
  const rate = (weight) =>
    view.timed ? `${(weight / length / 1000).toFixed(2)} CPUs` : `${grouped((weight / length) * 1e6)} events a second`;
  return [
    `${clockText(time, Math.min(length, 1e6))}, ${track.name}`,
    `Mean ${rate(track.mean[column])} over ${duration(length * 1000)}`,
    timeline.slices > 1 && `Peak ${rate(track.peak[column] * timeline.slices)} over ${duration((length * 1000) / timeline.slices)}`,
    track.waited[column] && `Off CPU for ${Math.round(100 * track.waited[column])}%`,
    burst && `A burst of ${functions[burst.fn].name}: click to select it`,
  ];
}

function draggedSpan(event) {
  if (Math.abs(event.clientX - timeline.dragFrom.x) < 3) return null;
  return [timeline.dragFrom.time, timelineSpot(event).time].sort((a, b) => a - b);
}

function pressInTimeline(event) {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (event.key === "Enter") zoomToWindow();
  else if (event.key === "Escape") change(view.window ? { window: "" } : { range: "" });
  else if (!direction) return false;
  else if (!view.window) selectWindow([timeAt(0), timeAt(0.05)]);
  else {
    const [since, until] = view.window, length = until - since;
    const step = Math.min(Math.max((direction * length) / 2, -since), cells.end - until);
    if (event.shiftKey) selectWindow([since, since + Math.max(length * 1.5 ** direction, 1)], true);
    else selectWindow([since + step, until + step], true);
  }
  return true;
}

function startTimeline() {
  const canvas = element("timeline");
  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    timeline.dragFrom = { x: event.clientX, time: timelineSpot(event).time };
  };
  canvas.onpointermove = (event) => {
    showTip(event, timeline.dragFrom ? null : describeSpot(timelineSpot(event)));
    if (timeline.dragFrom) drawWindow(draggedSpan(event) || view.window);
  };
  canvas.onpointerup = (event) => {
    if (!timeline.dragFrom) return;
    const { burst, column } = timelineSpot(event), dragged = draggedSpan(event);
    timeline.dragFrom = null;
    selectWindow(dragged || (burst ? sliceSpan(burst) : [column, column + 1].map((edge) => timeAt(edge / timeline.columns))));
  };
  canvas.onpointercancel = () => {
    timeline.dragFrom = null;
    drawWindow(view.window);
  };
  canvas.onpointerleave = (event) => showTip(event, null);
  element("closer").onclick = zoomToWindow;
  element("whole").onclick = () => change({ window: "", range: "" });
  element("more").onclick = () => change({ tracks: state.tracks === "all" ? "" : "all" });
}
