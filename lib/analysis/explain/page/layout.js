// Nests the ops in their modules and gives each a place. It knows nothing of the document.
"use strict";

const CHARACTER = 7.3, ROW = 26, ROW_GAP = 24, GAP = 14, MARGIN = 12, MAX_LABEL = 48;
const MAX_LANE_ROWS = 64; // A longer edge is drawn straight.

// An item is an argument, an op, a box of items, or the port by which a value enters a box. Its
// `sources` map the siblings that it reads to the edges from them.
function addItem(parent, fields) {
  const item = { parent, sources: new Map(), ...fields };
  if (item.label.length > MAX_LABEL) item.label = item.label.slice(0, MAX_LABEL - 1) + "\u2026";
  parent?.children.push(item);
  return item;
}

const nameWithin = (box, name) => name.slice(box.module.name.length).replace(/^\./, "");

function addBox(parent, module) {
  const label = parent ? nameWithin(parent, module.name) : "";
  return addItem(parent, { module, label, children: [], latest: new Map(), ports: new Map() });
}

function ancestors(item) {
  return item.parent ? [item.parent, ...ancestors(item.parent)] : [];
}

function childHolding(box, item) {
  while (item && item.parent !== box) item = item.parent;
  return item;
}

// Whether any of the items reads `target`, through any others.
function dependsOn(items, target) {
  const seen = new Set(items.filter((item) => item && item !== target));
  for (const item of seen) for (const source of item.sources.keys()) seen.add(source);
  return seen.has(target);
}

// A module that is called again gets a second box if one box would make a cycle.
function boxFor(box, module, inputs) {
  let child = box.latest.get(module);
  if (!child || dependsOn(inputs.map((x) => childHolding(box, x)), child)) {
    child = addBox(box, module);
    box.latest.set(module, child);
  }
  return child;
}

// An edge joins two siblings, so one from outside a box goes to the box and then on from a port.
function connect(to, edge) {
  const box = to.parent;
  let source = childHolding(box, edge.from) ?? box.ports.get(edge.from);
  if (!source) {
    source = addItem(box, { port: edge.from, label: edge.from.label });
    box.ports.set(edge.from, source);
    connect(box, edge);
  }
  if (!to.sources.has(source)) to.sources.set(source, edge);
}

// Returns the outermost box, and an item for each op. A module of one op gets no box.
function nest(report) {
  const modules = new Map(report.modules.map((module) => [module.name, module]));
  const hasBox = (module) => Object.values(module.reasons).reduce((a, b) => a + b) > 1;
  const path = (x) => (x.parent === null ? [] : [...path(report.modules[x.parent]), x]);
  const root = addBox(null, report.modules[0]);
  root.isOpen = true;
  const inputs = report.arguments.map((argument) =>
    argument.weight ? null : addItem(root, { argument, label: argument.name }));
  const items = [];
  for (const op of report.ops) {
    const edges = op.inputs
      .map((input) => ({ ...input, from: "op" in input ? items[input.op] : inputs[input.argument] }))
      .filter((edge) => edge.from);
    const from = edges.map((edge) => edge.from);
    const box = path(modules.get(op.module)).filter(hasBox)
      .reduce((outer, module) => boxFor(outer, module, from), root);
    const label = [nameWithin(box, op.module), op.name].filter(Boolean).join(": ");
    const item = addItem(box, { op, label, users: [] });
    items.push(item);
    for (const edge of edges) {
      connect(item, edge);
      edge.from.users?.push(item);
    }
  }
  return { root, items };
}

// Each item after its sources.
function inOrder(items) {
  const order = new Set(), entered = new Set(), pending = [...items].reverse();
  while (pending.length) {
    const item = pending.at(-1);
    if (entered.has(item)) order.add(pending.pop());
    else for (const source of item.sources.keys()) if (!entered.has(source)) pending.push(source);
    entered.add(item);
  }
  return [...order];
}

// An item goes as far down as its readers let it, so that a mask is made just above its use.
function assignRows(order) {
  for (const item of order) {
    item.row = 0;
    item.firstReader = Infinity;
    for (const source of item.sources.keys()) item.row = Math.max(item.row, source.row + 1);
  }
  for (const item of [...order].reverse()) {
    if (item.firstReader < Infinity) item.row = item.firstReader - 1;
    for (const x of item.sources.keys()) x.firstReader = Math.min(x.firstReader, item.row);
  }
}

// The rows of items, with a lane in each row that an edge passes. One source's edges share theirs.
function fillRows(box, order) {
  const rows = [], lanes = new Map(order.map((item) => [item, []]));
  box.edges = [];
  for (const item of order) {
    (rows[item.row] ??= []).push(item);
    item.above = [];
    for (const [from, edge] of item.sources) {
      const span = item.row - from.row - 1, lane = lanes.get(from);
      const length = span > MAX_LANE_ROWS ? 0 : span;
      while (lane.length < length) {
        lane.push({ width: 0, above: [lane.at(-1) ?? from] });
        (rows[from.row + lane.length] ??= []).push(lane.at(-1));
      }
      if (length === span) item.above.push(lane[length - 1] ?? from);
      box.edges.push({ ...edge, from, to: item, via: lane.slice(0, length) });
    }
  }
  return rows.filter(Boolean);
}

// Puts each item's middle as near as it can be to `wanted`: neighbours that would overlap become
// one run, placed at their mean.
function spread(row) {
  const runs = [];
  let offset = 0;
  for (const item of row) {
    item.offset = offset + item.width / 2;
    offset += item.width + GAP;
    const run = { sum: item.wanted - item.offset, count: 1 };
    while (runs.length && runs.at(-1).sum / runs.at(-1).count > run.sum / run.count) {
      const last = runs.pop();
      run.sum += last.sum;
      run.count += last.count;
    }
    runs.push(run);
  }
  let next = 0;
  for (const { sum, count } of runs)
    for (const item of row.slice(next, (next += count))) item.x = sum / count + item.offset;
}

// Rows are placed from the last up, each item above its readers, so that side branches gather.
function placeAcross(rows) {
  for (const row of rows) for (const item of row) item.below = [];
  for (const row of [...rows].reverse()) {
    for (const item of row)
      item.wanted = item.below.reduce((sum, x) => sum + x.x / item.below.length, 0);
    spread(row.sort((a, b) => a.wanted - b.wanted));
    for (const item of row) for (const source of item.above) source.below.push(item);
  }
}

// Sets the item's size and, in an open box, each child's middle `x` and top `y` within it.
function layOut(item) {
  item.width = (item.label.length + (item.children ? 2 : 0)) * CHARACTER + 2 * MARGIN;
  item.height = item.children ? ROW + 6 : ROW;
  if (!item.isOpen) return;
  item.children.forEach(layOut);
  const order = inOrder(item.children);
  assignRows(order);
  const rows = fillRows(item, order), all = rows.flat();
  placeAcross(rows);

  const left = all.reduce((x, child) => Math.min(x, child.x - child.width / 2), 0);
  const right = all.reduce((x, child) => Math.max(x, child.x + child.width / 2), 0);
  item.width = Math.max(item.width, right - left + 2 * MARGIN);
  let y = ROW + 4;
  for (const row of rows) {
    const height = row.reduce((most, child) => Math.max(most, child.height ?? 0), 0);
    for (const child of row) {
      child.x += (item.width - left - right) / 2;
      child.y = y;
      child.rowEnd = y + height;
    }
    y += height + ROW_GAP;
  }
  item.height = y - ROW_GAP + MARGIN;
}
