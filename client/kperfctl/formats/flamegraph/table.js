// The table of functions, and the callers and callees of the one that is open.

const TABLE_ROWS = 200; // at first, and for each press of the button under it
const NEIGHBOURS_MAX = 15;

const costs = (row) => compare(row.self, row.otherSelf);
const byName = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
const COLUMNS = data.diff
  ? [
      { id: "before", title: "Self before", value: (row) => costs(row).before, text: amount },
      { id: "after", title: "Self after", value: (row) => costs(row).after, text: amount },
      { id: "change", title: "Change", value: (row) => costs(row).after - costs(row).before,
        text: (_, row) => costs(row).text,
        look: (value, row) => (!costs(row).significant ? "faint" : value > 0 ? "grew" : "shrank") },
    ]
  : [
      { id: "self", title: "Self", value: (row) => row.self, text: percent, bar: true },
      { id: "total", title: "Total", value: (row) => row.total, text: percent, bar: true },
    ];
COLUMNS.push(
  { id: "name", title: "Function", value: (row) => row.fn.name },
  { id: "module", title: "Module", value: (row) => row.fn.module },
);

// Visits the tree depth first, without recursion, as a stack can be very deep.
function walk(enter, leave) {
  const { child, sibling, parent } = view.graph;
  for (let node = child[0]; node; ) {
    enter(node);
    if (child[node]) {
      node = child[node];
      continue;
    }
    for (; node && !sibling[node]; node = parent[node]) leave(node);
    if (node) leave(node);
    node = sibling[node];
  }
}

// Recursion counts once, and a wait is the Self of the function that waited.
function rankFunctions() {
  const { fn, parent, self, total, other, otherSelf } = view.graph;
  const rows = functions.map((each) => ({ fn: each, self: 0, total: 0, otherSelf: 0, other: 0, depth: 0 }));
  walk(
    (node) => {
      const row = rows[fn[node]], owner = row.fn.kind === "offCpu" ? rows[fn[parent[node]]] : row;
      owner.self += self[node];
      owner.otherSelf += otherSelf[node];
      if (row.depth++) return;
      row.total += total[node];
      row.other += other[node];
    },
    (node) => rows[fn[node]].depth--,
  );
  return rows.filter((row) => row.fn.isCode && (row.total || row.other));
}

// The weight of the stacks that hold each call to or from a function, each stack counted once.
function neighbours(target) {
  const { fn, parent, total, other } = view.graph;
  const sides = { callers: new Map(), callees: new Map() };
  function visit(node, step) {
    const caller = parent[node] ? functions[fn[parent[node]]] : null, callee = functions[fn[node]];
    const count = (side, neighbour) => {
      if (!side.has(neighbour)) side.set(neighbour, { fn: neighbour, total: 0, other: 0, depth: 0 });
      const edge = side.get(neighbour);
      if (!edge.depth) Object.assign(edge, { total: edge.total + total[node], other: edge.other + other[node] });
      edge.depth += step;
    };
    if (callee === target && caller?.isCode) count(sides.callers, caller);
    if (caller === target) count(sides.callees, callee);
  }
  walk((node) => visit(node, 1), (node) => visit(node, -1));
  const ranked = (side) => [...side.values()].filter((edge) => edge.total || edge.other).sort((a, b) => b.total - a.total);
  return { Callers: ranked(sides.callers), Callees: ranked(sides.callees) };
}

function addShareBar(cell, weight) {
  cell.style.background = `linear-gradient(to left, #f2913d55 ${percent(weight)}, transparent 0)`;
  cell.title = amount(weight);
}

function addFunction(line, fn) {
  const cell = add(line, "td");
  cell.title = fn.name;
  if (!fn.isCode) return add(cell, "span", fn.name);
  line.onclick = () => change({ function: String(fn.index) });
  return Object.assign(add(cell, "button", fn.name), { name: `function-${fn.index}` });
}

function drawDetails() {
  const details = element("details"), row = view.ranking.find(({ fn }) => fn === view.opened);
  details.replaceChildren();
  if (!row) return add(details, "p", "Open a function to see its callers and callees, and when it ran.", "faint");
  add(details, "h2", row.fn.name);
  add(details, "div", [row.fn.path, row.fn.file].filter(Boolean).join(", "), "faint").style.overflowWrap = "anywhere";
  add(details, "div", `Self ${data.diff ? describeChange(row.self, row.otherSelf) : share(row.self)}`);
  add(details, "div", `Total ${data.diff ? describeChange(row.total, row.other) : share(row.total)}`);
  const bar = add(details, "div", "", "bar"), exactly = `^${row.fn.name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`;
  for (const [name, label] of [["focus", "Focus on it"], ["ignore", "Ignore it"], ["hide", "Hide it"]]) {
    const pattern = name !== "focus" && state[name] ? `${state[name]}|${exactly}` : exactly;
    add(bar, "button", label).onclick = () => change({ [name]: pattern });
  }
  for (const [title, edges] of Object.entries(neighbours(row.fn))) {
    add(details, "h2", edges.length ? title : `No ${title.toLowerCase()}`);
    const body = add(Object.assign(add(details, "table"), { id: title.toLowerCase() }), "tbody");
    for (const edge of edges.slice(0, NEIGHBOURS_MAX)) {
      const line = add(body, "tr");
      addShareBar(add(line, "td", percent(edge.total), "number"), edge.total);
      if (data.diff) add(line, "td", compare(edge.total, edge.other).text, "number");
      addFunction(line, edge.fn);
    }
    if (edges.length > NEIGHBOURS_MAX) add(details, "div", `and ${grouped(edges.length - NEIGHBOURS_MAX)} smaller ones`, "faint");
  }
}

// Numbers sort from the largest and text from A; a leading "-" turns that round.
function drawTable() {
  const table = element("table"), focused = element("functions").contains(document.activeElement) && document.activeElement.name;
  const reversed = state.sort?.startsWith("-") ?? false;
  const sorted = COLUMNS.find(({ id }) => id === state.sort?.replace(/^-/, "")) || COLUMNS[data.diff ? 2 : 0];
  const ascending = reversed === Boolean(sorted.text);
  const rows = view.ranking
    .filter(({ fn }) => !state.search || fn.matches)
    .map((row) => ({ row, key: sorted.value(row) }))
    .sort((a, b) => (ascending ? 1 : -1) * byName(a.key, b.key) || b.row.total - a.row.total);
  table.replaceChildren();
  const head = add(add(table, "thead"), "tr"), body = add(table, "tbody");
  for (const column of COLUMNS) {
    const cell = add(head, "th", "", column.text ? "number" : column.id);
    if (data.diff && column.text) cell.style.width = "110px";
    if (column === sorted) cell.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    Object.assign(add(cell, "button", column.title), {
      name: `sort-${column.id}`,
      onclick: () => change({ sort: (column === sorted && !reversed ? "-" : "") + column.id }),
    });
  }
  for (const { row } of rows.slice(0, view.tableRows)) {
    const line = add(body, "tr");
    line.setAttribute("aria-current", row.fn === view.opened);
    for (const { value, text, look, bar } of COLUMNS.filter((column) => column.text)) {
      const cell = add(line, "td", text(value(row), row), `number ${look?.(value(row), row) ?? ""}`);
      if (bar) addShareBar(cell, value(row));
    }
    addFunction(line, row.fn);
    add(line, "td", row.fn.module, "faint");
  }
  element("rest").hidden = rows.length <= view.tableRows;
  element("rest").textContent = `More of the other ${grouped(rows.length - view.tableRows)} functions`;
  element("focus").textContent = `${grouped(rows.length)} function${rows.length === 1 ? "" : "s"}`;
  drawDetails();
  if (focused) (table.querySelector(`[name=${focused}]`) || element("details").querySelector("button"))?.focus();
}

function pressInTable(event) {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  const buttons = [...(event.target.closest("table")?.querySelectorAll("tbody button") ?? [])];
  if (step) buttons[buttons.indexOf(event.target) + step]?.focus();
  return Boolean(step);
}

function startTable() {
  view.tableRows = TABLE_ROWS;
  element("rest").onclick = () => {
    view.tableRows += TABLE_ROWS;
    drawTable();
  };
}
